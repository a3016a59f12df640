# Shared by the tests of damaged traces.
# shellcheck disable=SC2154 # run sets output
load ../cli/soft

# record_threads OPTION...: two threads, with timing packets and many segments.
record_threads() {
	record -q -e intel_pt/cyc,psb_period=0/u "$@" -- "$CASES" threads 2 14
}

# withstands cut|flip COUNT TRACE
withstands() {
	run python3 -B "$PTD_SOURCE/tests/cli/damage.py" "$@"
	assert_success
	assert_output --partial reported
	echo "# $*: $output" >&3
}
