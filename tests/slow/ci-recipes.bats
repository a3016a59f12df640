#!/usr/bin/env bats
# The recipes in docs/ci.md, run as written, and the soft source on larger programs.
load ../cli/soft

WRAPPER='ptctl record --mode snapshot --on fail --on crash -o %n.%p.bin --'

# check_recipe FOLDER-OF-TRACES COMMAND...
check_recipe() {
	local folder=$1
	shift
	run -0 "$@"
	assert_equal "$(find . -name 'sum-test.*.bin')" ''
	BREAK_SUM=1 run ! "$@"
	assert_output --partial sum_to
	assert_equal "$(calls_of sum_to "$folder"/sum-test.*.bin)" 1
}

copy_example() {
	cp "$PTD_SOURCE"/examples/ci/* .
	grep -qF -- "$1" "$PTD_SOURCE/docs/ci.md"
}

@test "Automake" {
	copy_example "LOG_COMPILER='$WRAPPER'"
	autoreconf -i 2>/dev/null && ./configure -q CFLAGS=-g
	check_recipe . make check VERBOSE=1 LOG_COMPILER="$WRAPPER"
}

@test "CTest" {
	copy_example "-DTEST_WRAPPER='${WRAPPER// /;}'"
	cmake -B build -DTEST_WRAPPER="${WRAPPER// /;}" && cmake --build build
	check_recipe build ctest --test-dir build --output-on-failure
}

@test "Meson" {
	copy_example "--wrapper '$WRAPPER'"
	meson setup build
	check_recipe build meson test -C build --print-errorlogs --wrapper "$WRAPPER"
}

@test "of a hundred execs, only the one under test is translated" {
	# shellcheck disable=SC2016 # for the inner shell
	record --only soft-cases -- sh -c 'for i in $(seq 100); do readlink /proc/self/exe; cat /proc/self/maps; done >seen
		"$CASES" mark_a'
	assert_equal "$(grep -c '^/.*/readlink$' seen) $(grep -c '/ptsoft$' seen)" '100 0'
	assert_equal "$(calls_of mark_a) $(stat_of '.threads | length')" '1 1'
}

@test "threaded python3 is exact on both engines, with timing and interrupts too" {
	for terms in '' mtc,cyc,interrupts=4; do
		record -e "intel_pt/$terms/u" -- /usr/bin/python3 -c 'import threading
for _ in range(3): threading.Thread(target=lambda: sorted(map(str, range(9999)))).start()'
		assert_exact
		assert_equal "$(perf script -i trace.bin --itrace=e 2>&1)" ''
	done
}

@test "a real JIT compiler is exact" {
	seq 3000 >numbers
	run -0 --separate-stderr record -- grep -cP '^(\d)\1+$' numbers
	assert_output 20
	assert_exact
}
