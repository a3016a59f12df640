ptctl(1)

# NAME

ptctl - record what programs do, with Intel Processor Trace

# SYNOPSIS

*ptctl record* [_option_...] *--* _command_...++
*ptctl start* _name_ _target_ [_option_...]++
*ptctl exec* _name_ [_option_...] *--* _command_...++
*ptctl snapshot* [_name_] [*-o* _file_]++
*ptctl snapshot* [_name_] *on* _trigger_... [_target_]++
*ptctl stop*|*pause*|*resume* _name_++
*ptctl stream* _name_ [*-o* _file_]++
*ptctl filter* _name_ _filter_++
*ptctl status* [_name_] | *traces* | *show* [_trace_] | *debug* [_trace_ [_core_]] | *doctor*

# DESCRIPTION

ptctl is the client of *ptd*(8). It starts sessions, which trace a command or something that already runs, and has them
write trace files for *ptdecode*(1) and *perf-script*(1).

# COMMANDS

*record*
	Runs _command_, traces it with its threads and children, writes _trace.bin_, and exits as _command_ did. It uses
	the running ptd where it may, and otherwise starts one for itself. The default is full mode. In snapshot mode it
	writes the file when the first trigger fires (by default *exit*), and nothing if none does. When _command_
	fails, the trace's report goes to standard error. SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2 and SIGALRM
	are passed on.

	There is one snapshot, and triggers that come too late for it are named on standard error. Tests often kill their
	helpers, so a SIGKILL that ends any process but the first gives way to a later trigger. Its snapshot is written if
	there is none, or if _command_ exits 137, as a shell does whose child was killed.

*start*
	Starts a session on _target_ and returns once tracing is armed. The default is snapshot mode with *--on crash*,
	saving to ptd's spool.

*exec*
	Joins session _name_, starting it as *start* would if there is none, and then becomes _command_ with the same
	pid. It is made for *ExecStart=*, and misses no instruction. If ptd is down, _command_ runs untraced.

*snapshot*
	Saves the rings now and prints the file's path. _name_ may be left out when there is one session.

*snapshot on*
	Adds triggers to a session. With a _target_ it starts the session if need be, and names it after the target.

*stop*
	Ends a session, and returns once its traces are whole. Until then one from *start* or *exec* outlasts a restart of
	ptd, and one on a unit a reboot. A session that could not be started or resumed is listed as _failed_ until it is
	stopped.

*pause*, *resume*
	Switch tracing off and on. The time between is a gap in the trace.

*filter*
	Replaces the session's address filter. An empty _filter_ removes it.

*stream*
	Writes a full-mode session's trace as it comes: to standard output, for *ptdecode -*, or to the _file_ of *-o*.

	Decoding can start only at a PSB packet. The *soft* source writes one for each thread when a stream starts. With
	*hw*, each CPU's part starts at its next one, up to 16 KiB of trace later by default, which can be a long time in
	a quiet program. What ran before is in the session's own trace, but is neither in the stream nor a gap in it.
	_-e intel_pt/psb_period=0/u_ shortens the wait to 2 KiB.

*status*, *traces*
	List the sessions with their counters, and the traces in the spool. A crash has its signature once ptd has made its
	report, and the number of repeats and bystanders that the rate limit held back: see *ptd*(8).

*show*
	Runs ptdecode on a file or folder, on a trace in the spool, on a session's newest trace, or on the newest of all. Where
	the newest is of a signal that was sent within a minute of a fault in the same session, it takes the fault's. Words
	after *--* go to ptdecode.

*debug* [_trace_ [_core_]]
	Starts gdb on a trace, which is found as for *show*. It opens at the crash, and *reverse-step*, *reverse-continue*
	and the like go back from there. Variables can be read only at the crash, and only with a _core_. Without one, it
	takes the one that systemd-coredump kept, if any. Words after *--* go to gdb.

*doctor* [*--json*] [*--root* _dir_]
	Says whether hardware tracing works here and, if not, what to change. It exits 1 when it does not. *--root*
	examines another machine's _/proc_ and _/sys_, copied below _dir_.

# TARGETS

*--pid* _pid_
	A running process, with its present and future threads and children. When all have ended the session keeps its
	rings, for *snapshot*, until *stop*. A later session that is short of locked memory names such sessions.

*--unit* _unit_
	A systemd unit, by its name or an alias, again after each restart. Its first instructions are missed; *exec* misses
	none. A unit that systemd does not have is warned of, and waited for.

*--cgroup* _path_, *--cpu* _list_
	Everything in a cgroup, or on CPUs such as _0,2-3_. These lock out tracing of processes on the whole machine.

# CAPTURE OPTIONS

*--source* auto|hw|soft|sample|_list_
	*hw* is the CPU's Intel PT. *soft* translates a command's code as it runs, a few times slower, on any x86-64 machine.
	*sample* keeps call chains from the perf event that *-e* names: by default _cycles_, or else _cpu-clock_, at 999 Hz.
	*auto* is *hw*, and only *record* falls back from it to *soft*. A list such as _hw,soft_ is tried in order.

*--mode* full|snapshot
	Keep the whole trace, or keep the newest in rings and save it on a trigger.

*--on* _trigger_
	May be repeated. See TRIGGERS.

*--embed* auto|all|none
	*auto* stores each mapped file's code, symbols and unwind tables, and its DWARF up to 32 MiB. *all* has no such
	limit. *none* stores build ids only. No program data is stored.

*--size* _size_, *--memory* _size_
	Of each ring, and of all rings together: _4M_, _64MiB_. A ring holds at most _1G_. With *hw* and
	*sample*, all rings together take by default no more than a 64th of the machine's memory, or 64 MiB if that is more.

*--only* _glob_, *--skip* _glob_
	Record only, or never, the programs that match; each may be repeated. A glob with a slash is matched against the
	program's path, and any other against its name. A script counts as its interpreter. The others run at native speed.
	Only *soft* takes these.

*-e*, *--event* _event_
	As perf spells it: _intel_pt/cyc,noretcomp/u_.

*--filter* _filter_
	As perf spells it: _'filter main @ ./app'_. A function may also be named as *ptdecode* prints it. Put a name
	that has a slash in quotes: _'filter "net/http.Get" @ ./app'_.

*--aux-sample*[*=*_size_]
	With a group such as _-e '{intel_pt//u,branch-misses:u}'_, keeps the last _size_ of trace (4K, at most 60K) in
	each sample of the second event. It needs snapshot mode and the *hw* source.

*--topdown*
	Also counts where the CPU's pipeline slots go, for *status* and the report. It needs Ice Lake, Tremont or later.

*-o*, *--output* _file_
	Write there, not to _trace.bin_ or the spool; *-* is standard output, and _command_'s own then goes to standard
	error. An older file is never written into: the new one is renamed over it when a snapshot is whole, or when a
	full-mode trace starts. A program is refused as _file_, and so is any file but a trace that _command_ names.
	*record* and *snapshot* compress a _file_ that ends in _.zst_. For *record*, *%n*
	stands for the command's name, *%p* for its pid and *%%* for a percent sign.

	With *start* and *exec* in snapshot mode, _file_ takes the first trace that a trigger saves, and later ones go to
	the spool. So does the first, if _file_ has been removed or written to by then, its older trace moved aside, or if
	no file can be made beside it. An *exec* that joins a session leaves _file_ alone.

# OPTIONS OF RECORD

*--name* _name_
	Names the session, so that other commands can act on it.

*--timeout* _duration_
	After this long, save the trace, end the command and its descendants with SIGTERM and two seconds later with
	SIGKILL, and exit 124. If the trace goes to a pipe whose reader then takes nothing for three seconds, the rest is
	given up. The duration is as in *systemd.time*(7), with a unit.

*--wait-all*
	Wait for the processes that outlive the command. Without it they are named, and run on untraced.

*--skip-unavailable*
	Exit 77, a skipped test, when the source cannot be had.

*--share-images*
	Store embedded files once, in _ptd-images/_ beside the trace. The folder must then travel with it.

*--no-report*
	Print no report when the command fails.

*-q*, *--quiet*
	Do not say where the trace went, nor that *soft* or another source stands in for the first choice.

# OTHER OPTIONS

*--json*
	For *snapshot*, *status*, *traces*, *show* and *doctor*. *status* lists its items under *sessions*, and *traces* under
	*traces*, with the members that _protocol.md_ gives.

*-h*, *--help*, *--version*
	Every command takes *--help*.

# TRIGGERS

*crash*
	A core-dumping signal or SIGKILL ends any traced process, or it ends inside a fault's handler, or it is a Go program
	that ends in a panic or a fatal error. The session goes on.

*fail*, *exit*
	The first process ends: not with status 0, or in any way.

*call:*_symbol_[*@*_file_]
	Any thread enters that function.

*slow:*_symbol_[*@*_file_]*:*_duration_
	A call of it returns after at least that long, such as _20ms_.

A C++ or Rust _symbol_ is written as ptdecode prints it, _call:shop::total_, or mangled. An overload takes its
parameters, _'call:shop::add(int)'_; a name that several functions share is refused with a list of them. A filter takes
a name in the same way, in double quotes if need be. A session has at most 8 *call:* and *slow:* triggers, and with *hw*
only as many as a thread's four breakpoints allow.

# EXIT STATUS

*record* and *exec* exit as _command_ did, or with 125 for a failure of their own, 126 when _command_ cannot be run and
127 when it is not found. The other commands exit 0 on success, 1 on failure and 2 for a wrong command line.

# ENVIRONMENT

*PTD_SOCKET*
	The socket of ptd, in place of the installed default.

*TMPDIR*
	A writable folder, where *debug* makes gdb's socket and keeps its temporary files.
	The default is _/var/tmp_.

# EXAMPLES

```
ptctl record -- ./app && ptdecode trace.bin --format calls
ptctl snapshot on crash --unit web
ptctl record --mode snapshot --on fail --on crash -o %n.%p.bin -- ./test
```

# SEE ALSO

*ptd*(8), *ptd.conf*(5), *ptdecode*(1), *ptd-ci*(1), *perf-intel-pt*(1)
