ptd.conf(5)

# NAME

ptd.conf - configuration of ptd

# SYNOPSIS

_/etc/ptd/ptd.conf_++
_/etc/ptd/ptd.conf.d/\*.conf_

# DESCRIPTION

The files are read in that order, the drop-ins by name, and a later value replaces an earlier one. *ptd --check* checks
them, and *systemctl reload ptd* applies them. A mistake is named by file and line: ptd does not start with it, and
a reload keeps the old config. That includes a session whose settings cannot work together, such as a size, event or
target that its source does not take. The files and functions that a session names are looked for only when it starts.

A line is a section's title in brackets, _key_ = _value_, or a comment that starts with # or ;. A comment needs a line of
its own, since commands and filters hold those characters. Keys ignore letter case, and a value may be in quotes.

A _size_ is written as _64M_ or _1.5 GiB_, in powers of 1024. In *[daemon]*, one under 1 MiB needs a unit, unless it
is 0. A _duration_ is as in *systemd.time*(7): _500ms_, _1h 30min_, _30d_, _infinity_, or a plain number of seconds.
_m_ is minutes and _M_ months, of which ptd warns. *spool-max-age* must have its unit. A path may start with _~_, the home
folder of ptd's user, or with _~user_.

# THE DAEMON SECTION

These keys follow *[daemon]*. A change to *socket*, *spool* or *helper-user* needs a restart.

*socket* = _path_, *spool* = _dir_
	As the options of *ptd*(8), which override them. _ptd.service_ lets ptd write only to the default spool, so another
	needs *ReadWritePaths=* in a drop-in for the unit.

*group* = _name_
	Whose members may trace their own processes. Default _ptd_.

*helper-user* = _name_
	Who reads ELF files, decodes traces and runs *on-save*, when ptd is root. Default _nobody_, or the id 65534 where
	there is no such user. In a user namespace that has no user but root, the default is root.

*spool-max-size* = _size_, *spool-max-files* = _count_, *spool-max-age* = _duration_
	Defaults _1G_, _200_ and _30d_; 0 is no limit. To keep within size and count, ptd removes a trace of the
	session that takes most, among those of the user who takes most. It is the oldest that has a later one with the same
	trigger and signature, or else the oldest. The newest of all stays.

*rate-burst* = _count_, *rate-interval* = _duration_
	How many traces a session saves in that time before it holds back repeats. Defaults _5_ and _1min_; a count of 0 is
	no limit. See THE RATE LIMIT in *ptd*(8).

*report-timeout* = _duration_, *report-memory* = _size_
	Limits on the ptdecode that writes a saved trace's report to the log. Defaults _60s_ and _1G_. A timeout of 0 turns
	reports off, and signatures with them.

*on-save* = _command_, *on-save-timeout* = _duration_
	A shell command to run for each trace saved in the spool, one at a time, and how long it may take (_5min_). The
	trace is its standard input; *PTD_TRACE* and *PTD_SESSION* name it. Its output goes to the log.

*user-memory* = _size_, *user-sessions* = _count_, *user-connections* = _count_
	For each user but root: the rings of all their sessions (_256M_), their sessions (_8_), and their connections at
	one time (_32_).

# SESSION SECTIONS

Each *[session* _name_*]* is a session that ptd starts by itself. Its keys mean what the options of the same names mean in
*ptctl*(1). Each line of *on*, *only* and *skip* adds one item. An empty value takes back what earlier lines gave.

*unit* = _unit_, *cgroup* = _path_, *cpu* = _list_, *pid* = _pid_
	The target: at most one. A session without one waits for *ptctl exec* _name_.

*user* = _name_
	The session's owner, whose rights and limits apply; by default ptd's own user. A service that has *User=* can join
	only a session of that user, and need not be in *group* to do so.

*on* = _trigger_
	Default _crash_. A _file_ after @ needs its absolute path, here and in *filter*.

*source* = _list_, *mode* = full|snapshot, *embed* = auto|all|none
	Defaults _auto_, _snapshot_ and _auto_.

*size* = _size_, *memory* = _size_
	Of each ring, and of all the session's rings. A ring holds at most _1G_. Its size is a power of two: *hw* and
	*sample* round up to one, and *soft* takes no other.

*event* = _event_, *filter* = _filter_, *only* = _glob_, *skip* = _glob_
	What to record.

*aux-sample* = _size_, *topdown* = yes|no
	What to record beside the flow.

# EXAMPLES

```
[daemon]
spool-max-size = 4G
on-save = zstd | curl -sST - "https://traces.example.org/$(basename "$PTD_TRACE").zst"

# No change to the unit.
[session web]
unit = nginx.service
on = crash
on = slow:ngx_http_process_request:250ms

# For a unit with User=nobody and ExecStart=ptctl exec jobs -- /usr/bin/worker
[session jobs]
user = nobody
source = hw,soft
size = 16M
```

# SEE ALSO

*ptd*(8), *ptctl*(1)
