# One browser, and each trace, serve all the tests of a file. The checks themselves are in checks.py.
load ../cli/common
load ../cli/format-sample
export PYTHONPATH=$PTD_SOURCE/bench PYTHONDONTWRITEBYTECODE=1

# start_browser chromium|firefox PROGRAM...: the programs are those that it needs.
start_browser() {
	local needed
	for needed in "${@:2}"; do
		command -v "$needed" >/dev/null || { export MISSING=$needed && return; }
	done
	python3 -m browser "$1" "$BATS_FILE_TMPDIR/browser" 3>&-
}

teardown_file() {
	python3 -m browser stop "$BATS_FILE_TMPDIR/browser"
}

setup() {
	[[ -z ${MISSING:-} ]] || skip "install $MISSING to test the page in that browser"
	cd "$BATS_FILE_TMPDIR" || return
}

# recorded RUN [TERMS]: prints the path of a trace of that run of page-cases.c. The terms "default" give no -e.
recorded() {
	local terms=${2:-cyc}
	local trace=$BATS_RUN_TMPDIR/page-$1-$terms.bin event=(-e "intel_pt/$terms/u")
	[[ $terms != default ]] || event=()
	[[ -e $trace ]] || ptctl record --source soft "${event[@]}" -o "$trace" -- \
		"$(program page-cases.c -O0 -Wl,-z,now)" "$1" &>/dev/null || true
	echo "$trace"
}

# check NAME ARGUMENT...: runs that function of checks.py, on what ptdecode makes of the arguments.
check() {
	python3 "$PTD_SOURCE/tests/slow/page/checks.py" "$BATS_FILE_TMPDIR/browser" "$@"
}

check_sampled() {
	ptctl record --source sample -e cpu-clock -o sampled.bin -- "$(program sample-shares.c -O0)" 200 2>/dev/null ||
		skip "perf_event_open is not allowed here"
	check sampled_trace sampled.bin
}

# The code is "nop; jmp rax" at 0x1000, and the CPU overflows between two of its rounds.
check_gaps() {
	printf '\x90\xff\xe0' >code
	local psb='\x02\x82\x02\x82\x02\x82\x02\x82' at='\x00\x10\x00\x00\x00\x00'
	printf %b "$psb$psb\x99\x01\x02\x23\x71$at\x6d$at\x02\xf3\x7d$at\x6d$at\x61\x00\x20\x00\x00\x00\x00" >lossy.pt
	check trace_with_gaps lossy.pt --raw code:0x1000
}
