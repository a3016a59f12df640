# Each test runs a real program twice, natively and recorded, and compares what the two runs say.
load ../cli/common
# shellcheck source=../../scripts/setup.bash
source "$PTD_SOURCE/scripts/setup.bash"

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	ulimit -Sc 0
}

# recorded [OPTION...] -- COMMAND...
recorded() {
	ptctl record --source soft -q --no-report -o "$BATS_TEST_TMPDIR/trace.bin" "$@"
}

# shellcheck disable=SC2154 # set by run
assert_exact() {
	run -0 ptdecode "${1:-$BATS_TEST_TMPDIR/trace.bin}" --strict --verify --format stats
	echo "# $(grep -m 1 instructions <<<"$output")" >&3
}

# assert_same_results LEAST: the files native and recorded have a line "TEST RESULT" for at least so many tests. They
# may differ only in the tests that the manual names.
assert_same_results() {
	local test
	assert [ "$(wc -l <native)" -ge "$1" ]
	for test in $(sort native recorded | uniq -u | cut -d' ' -f1 | sort -u); do
		grep -qF "\`$test\`" "$PTD_SOURCE/docs/soft-source.md" || fail "$(grep -F "$test " native recorded)"
	done
	echo "# $(wc -l <native) tests" >&3
}
