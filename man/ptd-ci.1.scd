ptd-ci(1)

# NAME

ptd-ci - record a CI job's tests, and keep and summarise their failures

# SYNOPSIS

*ptd-ci* [_option_...] [*--*] _command_...

# DESCRIPTION

*ptd-ci* runs _command_ under *ptctl record*, in snapshot mode. If it fails, or any of its processes crashes, the trace
of the first such failure is kept. The command's input, output and exit status stay its own.

With *--each* the command is a test harness, and is not recorded. It is to start each test as *ptd-ci* _test_..., and
every test that fails then leaves a trace. The options of the outer *ptd-ci* hold for all of them.

The GitHub action and the GitLab template in _share/ptd/ci_ unpack ptd's tarball and run this program.

# OPTIONS

*-o*, *--output* _dir_
	The folder for the files below, _ptd-failures_ by default. It must be new or empty.

*--summary* _file_
	Also append _summary.md_ to _file_, such as *$GITHUB_STEP_SUMMARY*.

*--each*
	Record each test, and not the command.

*--only* _glob_, *--skip* _glob_, *--timeout* _duration_, *--size* _size_, *--source* _name_
	As for *ptctl record*. With *--each*, the timeout is for each test.

*-h*, *--help*
	Show the options.

# FILES

The folder stays empty when nothing failed.

_NAME.PID.bin.zst_, _NAME.PID.html_
	A failure's trace and its page. A trace that cannot be decoded has _.unreadable_ added to its name.

_report.txt_
	The report of *ptdecode*(1) on the folder: crashes by signature, commonest first, with one example of each.

_summary.md_, _junit.xml_
	The first 500 kB of that, as Markdown and as one JUnit test case.

# ENVIRONMENT

*PTD_CI_FOLDER*, *PTD_CI_OPTIONS*
	Set by *--each* for the *ptd-ci* of each test. That is also put on *PATH*.

# EXIT STATUS

That of _command_, or 128 plus the number of the signal that ended it. 124 after *--timeout*, and 125 when it could not
be recorded. SIGHUP, SIGINT and SIGTERM are passed on, and the summary is still written.

# EXAMPLES

```
ptd-ci -- ./test
ptd-ci --each --timeout 5min -- make check LOG_COMPILER=ptd-ci
```

# SEE ALSO

*ptctl*(1), *ptdecode*(1)
