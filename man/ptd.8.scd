ptd(8)

# NAME

ptd - flight recorder for programs, on Intel Processor Trace

# SYNOPSIS

*ptd* [*--config* _file_] [*--socket* _path_] [*--spool* _dir_]++
*ptd* [*--config* _file_] *--check*

# DESCRIPTION

ptd keeps the latest control flow of the programs that it is pointed at. When one crashes, it saves a trace in its spool
and logs the last calls. Sessions come from *ptd.conf*(5) and from *ptctl*(1).

It runs in the foreground, and is usually started as _ptd.service_. Under systemd it takes its socket from _ptd.socket_,
reports readiness once its sessions are armed, feeds the watchdog and logs to the journal. Otherwise it logs to
standard error.

ptd parses no trace, ELF or DWARF. Children that have given up their privileges do that.

# OPTIONS

*--config* _file_
	Read _file_, and then each _file_.d/\*.conf by name.

*--socket* _path_
	Listen there. Clients find it through *PTD_SOCKET*. A socket from systemd takes its place.

*--spool* _dir_
	Save traces there. It is created if need be, and only one ptd can use it.

*--check*
	Read the config, print its first error if there is one, and exit.

*--private*
	Serve the one client whose socket is standard input, with no config and no spool. *ptctl record* starts ptd so.

*-h*, *--help*, *--version*
	Show the options, or the version.

# SIGNALS

*SIGHUP*
	Read the config again. Sessions whose sections are unchanged run on. A config with an error is logged and ignored.

*SIGTERM*, *SIGINT*
	Stop every session, give their traces up to 20 seconds to be written, and exit.

However ptd ends, the traced programs run on, and the next ptd with that spool resumes the sessions, with empty rings.
Those on a unit also outlast a reboot. What cannot be resumed is logged, and shown by *ptctl status*.

# THE RATE LIMIT

A _fault_ is a crash of the program's own making, such as a bad access or an abort. A SIGKILL, a SIGQUIT, and a signal from
another process are _sent_. Each session has one limit of *rate-burst* traces for its faults and another for all its other
triggers, so that nothing else can use up the first.

Past a limit, a trigger is still saved if the interval has no trace of its kind: the same trigger, signal and faulting
instruction. Many bugs fault at one instruction, as in *abort*(3). So ptd also has the other faults decoded, and keeps
those with a new _signature_, which is ptdecode's short name for a bug. It keeps at most 32 new kinds for each limit in an
interval, and decodes at most 60 such faults a minute and 8 at a time. The rest are _repeats_, counted with the latest
trace of their kind.

A server whose worker has crashed often kills the others. For 10 seconds after a fault, a SIGQUIT or SIGKILL that ends any
process but a first one saves no trace, and is counted with the fault as a _bystander_. *ptctl traces* shows the signatures
and both counts. With *rate-burst = 0* everything is saved.

# ACCESS

Root may do everything, and so may the user that ptd runs as. When that is root, members of the group *ptd* may trace
their own processes in user mode, and see their own sessions and traces. They are refused units, cgroups and CPUs, and any
process that is setuid, setgid, not dumpable or has capabilities.

# JOURNAL FIELDS

A trace's report is one entry, with these fields:

*PTD_SESSION*, *PTD_TRACE*, *PTD_TRIGGER*
	The session's name, the trace's path, and the kind of trigger.

*PTD_PID*, *PTD_SIGNAL*, *OBJECT_SYSTEMD_UNIT*
	The process, the signal and the unit, where they apply.

# FILES

These are the places for a system-wide install; *ptd --help* shows this build's.

_/etc/ptd/ptd.conf_, _/etc/ptd/ptd.conf.d/\*.conf_
	The config.

_/run/ptd/ptd.sock_
	The socket.

_/var/spool/ptd/SESSION.YYYYMMDD-HHMMSS.mmm.TRIGGER.bin_
	A trace, named in UTC and readable by its session's owner alone. While it is being written its name ends in _.part_.
	Other users cannot list the folder: ptd takes that right away, or warns if the folder also holds other files.

_/var/spool/ptd/.sessions/_
	The sessions, for the next ptd.

_/var/spool/ptd/.notes/_
	Each trace's signature and counts.

# EXIT STATUS

0 after a signal to stop or a clean *--check*, 1 when ptd cannot start, and 2 for a wrong command line.

# EXAMPLES

A ptd of one's own, which needs no privileges:

```
export PTD_SOCKET=$PWD/ptd.sock
ptd --socket "$PTD_SOCKET" --spool traces &
until ptctl status; do sleep 0.1; done
ptctl exec job --source soft -- ls
ptctl snapshot job
ptctl show
```

# SEE ALSO

*ptd.conf*(5), *ptctl*(1), *ptdecode*(1)
