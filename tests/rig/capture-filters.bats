#!/usr/bin/env bats
# Address filters, and the traps in the kernel's handling of files.
# shellcheck disable=SC2154 # capture.bash sets target and daemon
load rig
load capture

functions_run() {
	ptdecode "$1" --format profile --json | jq -r '[.functions[] | select(.instructions > 0).name] | sort | join(" ")'
}

# In fib a leaf call and an inner one each take a fixed path, so an unfiltered trace is the oracle for the count.
own_instructions() {
	ptdecode "$1" --format profile --json | jq '.functions[] | select(.name == "fib").instructions'
}

record_with_and_without_filter() {
	start_daemon
	mkdir 'a folder'
	cp "$1" 'a folder/steps'
	record -- "$1" other=8 fib=12
	mv trace.bin whole.bin
	record --filter 'filter fib @ a folder/steps' -- 'a folder/steps' other=8 fib=12
}

@test "a filtered trace of a PIE program holds that function's instructions and no others" {
	personality skylake
	in_guest record_with_and_without_filter "$(steps -static-pie)"
	assert_no_gaps trace.bin
	assert_equal "$(functions_run trace.bin)" fib
	assert_equal "$(stats trace.bin .instructions)" "$(own_instructions whole.bin)"
}

# bats test_tags=full
@test "a filter follows a library that is loaded later" {
	personality skylake
	library=$(steps -shared -fPIC -Wl,-Bsymbolic)
	in_guest record --filter "filter fib @ $library" -- "$(steps -DWITH_DLOPEN)" fib=12 "plugin=$library"
	assert_equal "$(functions_run trace.bin)" fib
	assert_equal "$(ptdecode trace.bin --format ips | sort | uniq -c | sort -n | awk 'END { print $1 }')" "$(calls_of 10)"
}

change_filter_live() {
	start_daemon
	start_target "$STEPS" wait fib=8 other=9 wait fib=10 other=11 wait sleeps=1 wait
	ptctl start live --pid "$target" --source hw --mode full -o trace.bin --filter "filter fib @ $STEPS"
	step_target
	ptctl filter live "filter other @ $STEPS"
	ptctl filter live "filter fib @ $STEPS, filter main @ $STEPS, filter spin @ $STEPS, filter feed @ $STEPS, filter flood @ $STEPS" 2>refusal.log && return 1
	step_target
	ptctl filter live "filter * @ $STEPS"
	step_target
	ptctl stop live
}

# entries FUNCTION [PROGRAM]: how often its first instruction ran.
entries() {
	ptdecode trace.bin --format ips | grep -c "^$(nm "${2:-$STEPS}" | awk -v name="$1" '$3 == name { print $1 }')$"
}

# bats test_tags=full
@test "a filter works on a mapped file, can be changed live, and survives a refused change" {
	personality skylake
	in_guest change_filter_live
	assert_no_gaps trace.bin
	assert_equal "$(entries fib) $(entries other) $(entries usleep)" "$(calls_of 8) $(calls_of 11) 1"
	grep -q 'too many address ranges: the filter has 5' refusal.log
}

attach_with_filter() {
	start_daemon
	start_target "$1" wait fib=10 wait
	ptctl start live --pid "$target" --source hw --mode full -o trace.bin --filter "filter fib @ $1" 2>notice.log
	step_target
	ptctl stop live
}

# bats test_tags=full
@test "a function on the first byte of a mapped segment is traced from that byte" {
	personality skylake
	echo 'SECTIONS { .first : ALIGN(4096) { *(.text.fib) } } INSERT BEFORE .init;' >fib-first.ld
	aligned=$(steps -static -ffunction-sections -Wl,-T,fib-first.ld)
	in_guest attach_with_filter "$aligned"
	grep -q pinned notice.log
	assert_equal "$(functions_run trace.bin)" fib
	assert_equal "$(entries fib "$aligned")" "$(calls_of 10)"
}

# bats test_tags=full
@test "a whole-file filter survives the flushes that stand in for interrupts" {
	personality lost-interrupts
	in_guest record --size 64K -e intel_pt/noretcomp/u --filter "filter * @ $STEPS" -- "$STEPS" fib=19
	assert_no_gaps trace.bin
	assert_equal "$(entries fib)" "$(calls_of 19)"
}

# bats test_tags=full
@test "four ranges work where the CPU has them, and none is named as the cause where it has none" {
	personality four-ranges
	in_guest record --filter "filter fib @ $STEPS filter other @ $STEPS filter join_all @ $STEPS filter main @ $STEPS" -- \
		"$STEPS" fib=5 other=5 join
	assert_equal "$(functions_run trace.bin)" "fib join_all main other"
	personality no-ranges
	run -125 in_guest record --filter "filter fib @ $STEPS" -- "$STEPS"
	assert_output --partial "this CPU has no address ranges"
}

filter_cpu_wide() {
	start_daemon
	ptctl start wide --cpu 0 --source hw --filter "filter fib @ $STEPS"
}

# bats test_tags=full
@test "an unknown symbol and a file filter on a CPU are named as such" {
	personality skylake
	need_guest
	run ! in_guest record --filter "filter fob @ $STEPS" -- "$STEPS"
	assert_output --partial "unknown symbol 'fob'"
	run ! in_guest filter_cpu_wide
	assert_output --partial "cannot be used on a CPU-wide scope"
}

@test "libptbuf's example traces itself" {
	personality skylake
	[[ ${PTD_SANITIZED:-} ]] && skip "the sanitized library needs a sanitized program"
	read -ra flags < <(PKG_CONFIG_PATH=$PTD_PREFIX/lib/pkgconfig pkg-config --cflags --libs libptbuf)
	gcc -no-pie -o trace-self "$PTD_SOURCE/examples/trace-self.c" "${flags[@]}" -Wl,-rpath,"$PTD_PREFIX/lib"
	guest bash -c './trace-self >self.pt'
	assert_equal "$(calls self.pt fibonacci --elf trace-self)" "$(calls_of 15)"
}
