#!/usr/bin/env bats
# The report on a folder of many failures.
load ../cli/soft

@test "a thousand traces of three bugs give three groups, commonest first, with one example of each" {
	local bugs
	bugs=$(program three-bugs.c -O0 -static-pie)
	mkdir traces
	# shellcheck disable=SC2016 # for the inner shell
	seq 0 999 | xargs -P 2 -n 500 sh -c 'for seed; do
		ptctl record -q --no-report --source soft --mode snapshot --size 64K --on crash --embed none \
			-o "traces/$seed.bin" -- "$0" "$seed"
	done 2>/dev/null; true' "$bugs"
	assert_equal "$(find traces -name '*.bin' | wc -l)" 1000

	run -0 --separate-stderr ptdecode traces
	assert_line --index 1 --regexp '^ +500  SIGSEGV in read_field at three-bugs.c:[0-9]+$'
	assert_line --index 2 --regexp '^ +300  SIGABRT in check_balance at three-bugs.c:[0-9]+$'
	assert_line --index 3 --regexp '^ +200  SIGFPE in share_out at three-bugs.c:[0-9]+$'
	assert_line --index 4 --regexp '^== One of 500: SIGSEGV'
	assert_equal "$(sed -n 's/^Culprit *\([a-z_]*\) .*/\1/p' <<<"$output" | xargs)" 'read_field check_balance share_out'
}
