#!/usr/bin/env bats
# The fast engine hands over most calls whole. libipt's puts each on a stack, and the answers must be the same.
load common

setup() {
	cd "$BATS_TEST_TMPDIR" || return
}

# same_by_both_engines FORMAT [OPTION...]
same_by_both_engines() {
	ptdecode trace.bin --strict --engine libipt --format "$@" -o expected 2>/dev/null
	ptdecode trace.bin --strict --format "$@" -j $((++decodes % 2 + 1)) 2>/dev/null | cmp - expected
}

record_bounds() {
	ptctl record --source soft -e "$1" -o trace.bin -- "$(program call-bounds.c -O2)"
}

@test "deep, long and distant calls, and long chains of tail calls, are as on a stack" {
	record_bounds intel_pt/cyc,psb_period=9/u
	same_by_both_engines folded
	grep -Eq '(;recurse[^;]*){286} ' expected
	same_by_both_engines latency --json
	assert_equal "$(jq '[.functions[] | select(.name | test("^p[io]ng")).calls] | add' expected)" $((16 * 190 + 40))
	same_by_both_engines calls
}

@test "without fine times, the line of a call is the same at every depth and for every length of name" {
	ptctl record --source soft -e intel_pt//u -o trace.bin -- "$(program call-lines.c -O2)"
	same_by_both_engines calls
	same_by_both_engines calls
	assert_equal "$(grep -c ' f (tail call)$' expected)" 1101
	assert_equal "$(grep -Ec ' (name_of_thirty_two_characters___){64}$' expected)" 1101
	grep -q ' \[1100\] descend$' expected
}

@test "returns that are not compressed are as on a stack, wherever they go" {
	record_bounds intel_pt/noretcomp,mtc/u
	same_by_both_engines folded
	grep -q ';main;be_jumped_to ' expected
	same_by_both_engines latency --json
}

# With --verify, no pass keeps anything for another, and the page's profile has a pass of its own.
@test "a timeline is the same from the results that its first pass kept" {
	local format
	ptctl record --source soft -e intel_pt/mtc/u -o trace.bin -- "$(program stack-shapes.c -O2)" >/dev/null
	for format in perfetto html; do
		ptdecode trace.bin --format $format --max-size 64K --verify -o expected 2>notices
		grep -q 'dropped the shortest' notices
		ptdecode trace.bin --format $format --max-size 64K 2>/dev/null | cmp - expected
	done
}
