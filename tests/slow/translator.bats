#!/usr/bin/env bats
# The translator at and past its bounds. The programs count their own calls.
load ../cli/soft

# rewrites ROUNDS THREADS [WRAPPER...]
rewrites() {
	run -0 --separate-stderr timeout 600 ptctl record --source soft -- "${@:3}" "$(program soft-rewrites.c -O0)" "$1" "$2"
	assert_equal "$(calls_of fib) $(calls_of mark)" "$output"
	assert_exact
}

@test "code is linked and invalidated thousands of times while other threads run it" {
	rewrites 8000 4
}

@test "the cache fills and is replaced under running threads" {
	# This limit leaves room for 10,922 superblocks, and each round adds several.
	rewrites 8000 2 prlimit --as=$((200 << 20))
}

@test "100,000 rewrites of a page cost far less than a page each" {
	rewrites 100000 0
	# A round takes up to 405 bytes: 192 of trace, and two changes of code, each with a checksum if ptd keeps up.
	(($(stat -c %s trace.bin) < 100000 * 4096 / 8))
}

@test "3,000 threads at once are counted exactly" {
	record -- "$CASES" threads 3000 5
	assert_exact
	assert_equal "$(calls_of fib)" $((3000 * $(fib_calls 5)))
}

@test "a segfault among 100 busy threads always ends the program with SIGSEGV" {
	for _ in {1..20}; do
		run -139 record -q --mode snapshot -- "$(program soft-machine.c -lm)" crash_among_threads
	done
}

@test "ASan, LSan, UBSan and TSan find their bugs, and no others, in a program that is recorded" {
	local sanitizer bug message built
	export UBSAN_OPTIONS=halt_on_error=1 ASAN_OPTIONS=symbolize=0 TSAN_OPTIONS=symbolize=0
	while read -r sanitizer bug message; do
		built=$(program soft-sanitized.c "-fsanitize=$sanitizer")
		as_native "$built"
		assert_success
		assert_equal "$(calls_of count)" 1
		as_native "$built" "$bug"
		# shellcheck disable=SC2154 # set by run
		assert_regex "$stderr" "$message"
	done <<-'END'
		address overrun heap-buffer-overflow
		address leak 8 byte.s. leaked
		undefined overflow signed integer overflow
		thread race data race
	END
}

@test "of more pauses than ptd remembers, none is left without its gap" {
	start_daemon
	converse ptctl exec job --source soft -- "$CASES" steps 1 200
	for _ in {1..70}; do
		step
		ptctl pause job
		step
		ptctl resume job
	done
	step
	ptctl snapshot job -o trace.bin
	assert_equal "$(stat_of '.gaps | length') $(calls_of mark_a)" '64 65'
}
