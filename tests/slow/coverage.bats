#!/usr/bin/env bats
# Coverage of many traces, and of a whole test suite, as docs/coverage.md has it.
load ../cli/coverage

@test "forty traces decoded by GNU parallel add up to the one-command result" {
	build_sample fast -O2
	mkdir traces
	seq 40 | HOME=$PWD parallel ptctl record -q --source soft --share-images -o traces/%n.%p.bin.zst -- fast/sample >/dev/null
	assert_equal "$(find traces -name '*.zst' | wc -l)" 40
	add_up_in_parallel traces
	run -0 records_of FNDA sum.info
	assert_line 'coverage-sample.c:main 40'

	sum_stacks() { awk '{ count = $NF; $NF = ""; sums[$0] += count } END { for (s in sums) print s sums[s] }' | sort; }
	diff <(HOME=$PWD parallel ptdecode {} --format folded ::: traces/*.bin.zst | sum_stacks) \
		<(ptdecode traces --format folded | sum_stacks)
}

@test "the recipe for a test suite" {
	cp "$PTD_SOURCE"/examples/ci/* .
	autoreconf -i 2>/dev/null && ./configure -q && make -s sum-test
	sed -n '/^mkdir traces$/,/^genhtml/p' "$PTD_SOURCE/docs/coverage.md" >recipe
	run -0 sh -e recipe
	assert_output --regexp 'functions\.+: 100.0% \(2 of 2 functions\)'
	[[ -s coverage/index.html ]]
}
