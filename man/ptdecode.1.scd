ptdecode(1)

# NAME

ptdecode - show what a program did, from its Intel PT trace

# SYNOPSIS

*ptdecode* _TRACE_... [*--format* _FORMAT_] [_OPTION_...]

*ptdecode* *--diff* _GOOD_ _BAD_

*ptdecode* _TRACE_ *--pack* *-o* _FILE_

*ptdecode* _TRACE_ *--extract* _DIR_

*ptdecode* _TRACE_ *--gdb* [*--core* _FILE_]

# DESCRIPTION

*ptdecode* rebuilds every instruction that a traced program ran, and shows the
result as a crash report, a profile, a listing or a picture. It runs on any
x86-64 CPU.

_TRACE_ is a file from *ptctl*(1), a perf.data file in either layout, raw PT
bytes, or *-* for standard input. The directory that *perf record* writes with
*--kcore* or *--threads* is one trace. Any other stands for the traces in it whose
names end in _.bin_, _.data_ or _.data.TIMESTAMP_, with or without _.zst_. Tables and flame graphs
add several traces up; reports and listings take them in turn. The text report of
a directory groups its failures by signature, with one example of each.

A sampled trace, from *ptctl*'s *sample* source or a plain *perf record*, is read
by *report*, *stats*, *profile*, *folded*, *flamegraph*, *perfetto* and *html*,
which count samples where they would count instructions. The other formats and
*--diff* refuse it.

Decoding goes on after a gap, which is a stretch that was lost or cannot be
decoded. Gaps show in the output where the format has a place for them, and are
always summed up on standard error. When the reader of a pipe goes away, the
decode ends.

# FORMATS

*report*
	The default. One screen: how the program ended, the culprit, its stack, the
	last calls and source lines, and where the other threads were. For a trace
	recorded with *--topdown*, also the shares of the pipeline's slots. A failure
	has a signature, which is the same for each crash of one bug. The report of a
	hang leads with *threads*, and that of a *slow:* trigger with *slowest*.

	The report stops where the program went wrong: at the fault whose handler never
	came back, at the panic of a Go or Rust program, or at the access that a sanitizer
	reported. A signal that was sent has a sender, and no culprit.

	For a fault it also shows where the bad value came from. With *--json* that is
	*crash.origin*, from the fault back. Each step has *function*, *file*, *line*,
	*certain*, *action*, *variable*, *callee*, *tid*, *at_instruction* and *text*, and
	*follows* the _value_ or the _pointer_ through which it was loaded.
	*origin_operand* says what the value was used as, *origin_end* why the trail ends,
	and *origin_omitted* how many steps were left out of its middle.

	An *action* is _used_, _copied_, _restored_, _offset_, _loaded_, _stored_, _passed_,
	_returned_, _set_, _computed_, _chosen_, _received_, _overwritten_ or _freed_. The
	operand is _pointer_, _index_, _target_, _return-address_ or _divisor_. The end is
	_zero_, _constant_, _address_, _return-address_, _computed_, _choice_, _system-call_,
	_library_, _overwritten_, _no-store_, _untraced_, _trace-start_ or _limit_.

*threads*
	Each living thread's stack at the end, or at the end of *--time*. Equal stacks
	stand together, and the threads that have been still the longest come first.

*stats*
	Instructions, segments, the span of time, gaps and threads.

*profile*
	Each function's calls and its own instructions, counted exactly. PEBS records
	are summed for each function and line.

*latency*
	For each function, the total, median, 99th percentile and longest time from
	entry to return, and when the longest call began. With *--function*, also a
	histogram.

*slowest*
	With *--function*: where its slowest call spent the time, beside a typical
	call.

*callers*
	With *--function*: each stack from which it was called, with its count.

*calls*
	A line for each call: its time, thread and name, indented by depth. A call of
	10 us or more, or of *--min-duration*, has its duration where it returns. It also
	shows PTWRITE values, PEBS records, power and event-trace events, and where a
	guest ran, as *perfetto* and *html* do.

*branches*
	A line for each taken branch, and for each start and interruption.

*insns*
	A line for each instruction: disassembly, function and source line.

*ips*
	Each instruction's address as 16 hexadecimal digits, and nothing else.

*packets*
	The PT packets of each ring. It needs no code.

*folded*
	_main;f;g COUNT_ for each stack, where _COUNT_ is instructions.

*flamegraph*
	The same as an SVG picture, with the root at the top. In a browser, a click
	zooms and */* searches.

*perfetto*
	A timeline in Perfetto's native format, with a track for each thread.

*html*
	One page that works offline: the report with its source, a timeline to zoom
	and search, and the profile with times. Each row of the report or the profile
	leads to its call in the timeline, and the address holds the view.

*lcov*
	Line, function and branch coverage, as an lcov tracefile, summed over all the
	traces. From a snapshot, or a trace with gaps or a filter, it is a lower bound
	and has the test name *lower_bound*.

*bolt*
	How often each edge of one program or library was taken, summed over all the
	traces, for *llvm-bolt -data*. The file needs its symbol table.

*llvm-sample*
	How often each source line ran and what it called, summed over all the traces,
	for *clang -fprofile-sample-use*. The file needs its debug information.

# OPTIONS

A flag that the chosen format has no use for is refused.

## Output

*-f*, *--format* _FORMAT_
	One of the formats above.

*--json*
	For *report*, *threads*, *stats*, *profile*, *latency*, *slowest*,
	*callers* and *--diff*, a JSON document. For *calls*,
	*branches*, *insns* and *packets*, JSON Lines. Every object at the top level
	has _"version": 1_. Addresses are hexadecimal strings, and times nanoseconds.

*-o*, *--output* _FILE_
	Write to _FILE_ instead of standard output.

*--att*
	Disassemble in AT&T syntax instead of Intel's.

*--max-size* _SIZE_
	Drop the shortest calls until the timeline fits in _SIZE_, such as _20M_. The
	default is 95 MiB for *perfetto* and 8 MiB for *html*, whose profile may add
	a quarter as much again.

*--diff*
	Show the first branch, call or return of the program's own code at which the
	two runs part, its stack, and the functions and lines that only one of them ran.
	Exit with 4 if they differ. Both traces must hold their runs from the start.

*--pack*
	Write a copy of the trace that holds all the code that it needs, so that it
	decodes on another machine. It needs *-o*, which may be *-*.

*--extract* _DIR_
	Write the files that the trace holds beneath _DIR_, for perf's *--symfs* and
	gdb's _sysroot_.

*--gdb*
	Speak gdb's remote protocol on standard input and output, for *target remote |*
	or *ptctl debug*. gdb opens at the crash and runs both ways. Data is unavailable,
	and stack addresses are stand-ins. Give gdb *set print finish off*, or it prints
	zero for each returned value. *--tid* picks the thread and its process. If
	standard input is a listening socket, it reads the trace and then accepts gdb there.

*--core* _FILE_
	Take the registers and memory at the crash from this core file, for *--gdb* and
	the report. A core of another run is refused. With *--json*, *crash* gains
	*registers* and *origin_value*.

## Selection

*--tid* _N_
	Only thread _N_.

*--time* _A_,_B_
	Only from _A_ to _B_, in seconds as the listings and *stats* print them.
	Either may be empty. A report shows the program as it stood at _B_.

*--function* _NAME_
	Only calls of _NAME_, and all that they call. _NAME_ is a symbol or a
	demangled name, whose parameters are ignored. An inlined function has no calls.

*--depth* _N_
	Only _N_ levels of calls, counted from the outermost or from *--function*.

*--min-duration* _D_
	Only calls that took at least _D_, such as _20us_. The instructions of a call
	that is too short or too deep count as its caller's.

*--last* _N_
	Only the last _N_ lines of a listing. In a report, the number of calls and of
	source lines, 8 by default.

*--include* _GLOB_, *--exclude* _GLOB_
	In *lcov* and *--diff*, only the code whose source file, program or library
	matches an *--include*, if there is one, and no *--exclude*. Either may be
	repeated. A folder stands for all beneath it, and a relative _GLOB_ may match
	from any folder of a path on. The C, C++, Rust and Go runtime libraries and
	the loader are left out unless they are named.

	In *bolt* and *llvm-sample* they choose whole programs and libraries. With no
	*--include*, those are the programs that ran, less the system's own.

## Code

*--elf* _FILE_[:_BASE_]
	Use this program or library. It replaces the mapping with the same build id or
	name. For raw bytes, _BASE_ is where its lowest segment was loaded, and is
	inferred when it is not given, as are those of the libraries that it needs. A
	separate debug file may be given in the same way.

*--raw* _FILE_[:_FROM_[-_TO_]]:_BASE_
	Use these bytes of _FILE_ as the code at _BASE_.

*--guest-elf* _FILE_[:_BASE_], *--guest-raw* _FILE_[:_FROM_[-_TO_]]:_BASE_
	The same for the code that a virtual machine ran. It is kept apart from the
	host's, so the two may use the same addresses.

*--symfs* _DIR_
	Look for files beneath _DIR_.

*--buildid-dir* _DIR_
	Look in this build-id cache instead of _~/.debug_.

## Raw traces

These are spelt as in *ptxed*.

*--pt* _FILE_[:_FROM_[-_TO_]]
	Read these bytes of _FILE_ as raw PT.

*--cpu* _F_/_M_[/_S_]
	The recording CPU's family, model and stepping, for its errata; or *none*.

*--filter:addrN_cfg* _V_, *--filter:addrN_a* _V_, *--filter:addrN_b* _V_
	Address filter N, from 0 to 3, as it was recorded.

*--mtc-freq* _N_, *--nom-freq* _N_, *--cpuid-0x15.eax* _N_, *--cpuid-0x15.ebx* _N_
	The recording CPU's clocks.

## Decoding

*-j*, *--jobs* _N_
	Decode on _N_ threads; by default, one for each CPU, up to 8. The output is
	the same for every _N_.

*--engine* *fast*|*libipt*
	Which decoder follows the flow. The default is *fast*.

*--verify*
	Run both engines, and compare them instruction by instruction.

*--strict*
	Exit with 3 when the trace has gaps or damage.

*-h*, *--help*
	Show the flags.

*-V*, *--version*
	Show the version.

# EXIT STATUS

*0*
	Decoded, perhaps with gaps.

*1*
	Could not decode, or could not write the output.

*2*
	Wrong usage.

*3*
	Gaps or damage, under *--strict*.

*4*
	A difference was found.

# ENVIRONMENT

*DEBUGINFOD_URLS*
	Servers to ask for files and debug information that are not on this machine.

*LD_LIBRARY_PATH*
	For raw bytes, further folders in which to look for a program's libraries.

*NO_COLOR*
	When set, a report on a terminal has no colour.

*TMPDIR*
	Where a trace from a pipe, or a compressed one, is kept while it is decoded.
	The default is _/var/tmp_.

# FILES

_~/.debug_
	perf's build-id cache.

_/usr/lib/debug_
	Separate debug files.

_/tmp/perf-PID.map_
	Names for the code that process _PID_ generated.

# EXAMPLES

See why a program crashed:

	ptctl record -- ./app++
ptdecode trace.bin

Find the slowest call of _serve_, then look inside it:

	ptdecode trace.bin --format latency --function serve++
ptdecode trace.bin --format calls --function serve --min-duration 1ms

Draw a flame graph:

	ptdecode trace.bin --format flamegraph -o flame.svg

# SEE ALSO

*ptctl*(1), *ptd-ci*(1), *ptd*(8), *perf-intel-pt*(1)
