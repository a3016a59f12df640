#!/usr/bin/env bats
# A recorded program runs on the machine as it is. The oracle is the same program run natively.
load soft

machine() {
	program soft-machine.c -lm
}

@test "long doubles, rounding modes and floating-point traps" {
	as_native "$(machine)" floating_point
	assert_line 10.60000000000000000
	assert_failure $((128 + 8))
}

@test "AVX-512" {
	as_native "$(machine)" avx512
	assert_output '1 4 3 8 5 6 7 8 '
}

@test "the program's path, the CPU's features, and a limit that it raises" {
	ulimit -Sn 256
	as_native "$(machine)" identity
	assert_output --partial "$(machine) $(machine)"
}

@test "the recorder's memory cannot be taken for the program's own" {
	findmnt -n -o OPTIONS -T /dev/zero | grep -qv noexec || skip "/dev is mounted noexec"
	as_native "$(machine)" list_anonymous_memory
}

@test "the recorder makes room when the program lowers its limit on memory" {
	as_native "$(machine)" lower_memory_limit
	assert_output allocated
}

@test "a child that has no room for a ring runs natively, and leaves its parent's alone" {
	run -0 record -- sh -c 'ulimit -v 4000; (echo child); exit'
	assert_line child
	refute_output --partial overwritten
	run -3 ptdecode trace.bin --verify --strict --format stats
}

@test "the recorder takes no descriptor from under a program that starts threads" {
	as_native "$(machine)" descriptors_beside_threads
	assert_output 0
}

@test "the clock is read in the vdso, which is in the trace" {
	as_native "$(machine)" vdso
	assert_equal "$(ptdecode trace.bin --format profile --json |
		jq '[.functions[] | select(.name | test("^(__vdso_)?clock_gettime$")).calls] | max')" 100
	ptdecode trace.bin --format profile | grep -F '[vdso]'
}

@test "a thread that waits in io_uring, or spins, does not hold up another" {
	as_native "$(machine)" spinning_threads
	assert_output 6
	as_native "$(machine)" io_uring
	assert_output x
}

@test "a core file has the program's own registers, in every thread" {
	allow_cores
	run -139 record -- "$(machine)" dump_core
	# shellcheck disable=SC2016 # gdb's registers
	run -0 gdb -nx -batch -ex 'printf "%x %x %x\n", $r11, $rcx, $xmm3.v2_int64[0]' -ex 'x/i $pc' -ex bt \
		-ex 'thread 2' -ex bt "$(machine)" core*
	assert_line '1234 5678 5678'
	assert_line --regexp 'movb +.0x0,0x8'
	assert_line --regexp '^#2 .* in main '
	assert_line --regexp '^#1 .*count_for_ever '
}

@test "a program that does what cannot be translated goes on natively, and is named" {
	local case reason
	while read -r case reason; do
		run -42 record -- "$(machine)" "$case"
		assert_output --partial "soft-machine runs untraced: it $reason"
		assert_equal "$(calls_of "$case")" 1
		run -3 ptdecode trace.bin --strict --format stats
	done <<-'END'
		use_gs uses the GS segment
		use_seccomp restricts its own system calls
		far_return uses far branches
	END
}

@test "code is linked and invalidated while other threads run it" {
	run -0 --separate-stderr record -- "$(program soft-rewrites.c -O0)" 300 3
	assert_equal "$(calls_of fib) $(calls_of mark)" "$output"
	assert_exact
}
