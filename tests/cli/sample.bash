# Shared by the tests of the sample source, which run for real on the kernel's software events.
# shellcheck disable=SC2034 # the tests use these variables
load ../cli/daemon

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	SHARES=$(program sample-shares.c -O0)
	started=()

	# Root gives up BPF, so that every user gets the same. tests/rig/sample.bats has what needs it.
	plainly=()
	((EUID)) || plainly=(setpriv '--bounding-set=-bpf,-sys_admin')
	"${plainly[@]}" perf record -q -N -B --no-bpf-event -e dummy:u -o /dev/null true 2>/dev/null ||
		skip "perf_event_open is not allowed here"
}

# sample [OPTION...] -- COMMAND...: waits first, since ptd doubts a file written within two ticks of a short run.
sample() {
	sleep 0.03
	timeout 60 "${plainly[@]}" ptctl record --source sample --embed none "$@"
}

# samples_in FUNCTION [TRACE [OPTION...]]
samples_in() {
	ptdecode "${2:-trace.bin}" "${@:3}" --format profile --json 2>/dev/null |
		jq --arg name "$1" '[.functions[] | select(.name == $name).samples] | add // 0'
}

# A sample at each page fault gives counts that are known exactly.
EACH_FAULT=page-faults/period=1/
