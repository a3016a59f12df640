#!/usr/bin/env bats
# Code at an address is the code that was there then, and what is not known is a gap.
load soft

forge() {
	python3 "$BATS_TEST_DIRNAME/forge.py" "$@"
}

@test "generated code decodes exactly from records that overlap and that split instructions" {
	forge rewrites 1500 2 3 expected >trace.bin
	ptdecode trace.bin --format ips --verify --strict | sed 's/^0*//' | cmp - expected
	run -0 ptdecode trace.bin --format stats
	assert_output --partial '(0 decoded by libipt)'
}

@test "a thread that got no ring is a gap in every format" {
	forge loses 7 >trace.bin
	for format in report stats profile calls branches insns ips packets folded flamegraph perfetto html; do
		run -3 ptdecode trace.bin --format "$format" --strict -o out
		assert_line --regexp '^ptdecode: 1 gap \(no-ring\): .*raise --memory'
	done
	assert_equal "$(stat_of '.gaps | map(.tid)')" '[4243]'
}

# Builds one.so and two.so, which have the same size, layout and times, and no build id to tell them by.
build_libraries() {
	local name
	for name in one two; do
		echo "void $name(void) {} void entry(void) { $name(); }" |
			gcc -shared -fPIC -Wl,--build-id=none -xc - -o $name.so
	done
	touch -r one.so two.so
	OVERWRITE=$(program overwrite-library.c)
}

@test "a library that is overwritten in place decodes with the contents of each time" {
	build_libraries
	for mode in full snapshot; do
		record --mode $mode -o trace.bin -- "$OVERWRITE" one.so two.so one.so one.so two.so
		assert_exact
		assert_equal "$(calls_of one) $(calls_of two)" '3 2'
	done
}

@test "one too large to copy is a gap, and not the code that took its place" {
	build_libraries
	truncate -s 65M one.so
	record --mode snapshot -o trace.bin -- "$OVERWRITE" one.so two.so
	cp two.so library.so
	assert_equal "$(calls_of one) $(calls_of two)" '0 1'
	run -3 ptdecode trace.bin --format stats --strict
	assert_output --regexp 'no code for .*library.so .* replaced while it was being traced'
}

@test "without time, code that was replaced is a gap" {
	build_libraries
	record -e intel_pt/tsc=0/u -o trace.bin -- "$OVERWRITE" one.so two.so
	assert_equal "$(calls_of one) $(calls_of two)" '0 0'
	run -3 ptdecode trace.bin --format stats --strict
	assert_output --partial 'the trace has no time to tell which ran'
}

@test "a snapshot has the code of every child whose trace it holds" {
	echo 'int fork(void), wait(int *); void leaf(void) {}
		int main(void) { for (int i = 0; i < 300; i++) { if (!fork()) return leaf(), 0; wait(0); } }' |
		gcc -static -xc - -o forks
	record --mode snapshot -o trace.bin -- ./forks
	assert_exact
	assert_equal "$(calls_of leaf)" 300
}
