#!/usr/bin/env bats
# Large traces: the decoder stays exact, and its memory follows neither their size nor what is in them.
load ../cli/soft

LIMIT_KIB=$((256 * 1000 * 1000 / 1024))

# decode_within_limit ARGUMENT...: decodes into the file "decoded", and watches the process's anonymous memory.
decode_within_limit() {
	local peak=0 now job
	ptdecode -j 1 --strict -o decoded "$@" <&0 &
	job=$!
	while now=$(awk '/^RssAnon|^RssShmem/ { sum += $2 } END { print sum }' "/proc/$job/status" 2>/dev/null) && [[ $now ]]; do
		((now < peak)) || peak=$now
		sleep 0.02
	done
	wait "$job"
	echo "# $((peak / 1024)) MiB for $*" >&3
	((peak > 0 && peak < LIMIT_KIB))
}

calls_decoded() {
	jq --arg name "$1" '.functions[] | select(.name == $name).calls' decoded
}

@test "a trace of 1 GB decodes in under 256 MB, from a file and from a pipe" {
	local rounds=100000000
	ptctl record --source soft -e intel_pt/noretcomp/u -- "$(program scale.c -O1)" far $rounds
	(($(stat -c %s trace.bin) > 1000 * 1000 * 1000))

	decode_within_limit trace.bin --format profile --json
	assert_equal "$(calls_decoded toascii)" $rounds
	decode_within_limit - --format profile --json < <(cat trace.bin)
	assert_equal "$(calls_decoded toascii)" $rounds
	decode_within_limit trace.bin --format folded
	decode_within_limit trace.bin --format perfetto
	rm trace.bin
}

# The page's slices, and each function's name, frames and times.
page_times() {
	grep 'id="slices"' "$1"
	sed -n 's/^<script type="application\/json" id="data">\(.*\)<\/script>$/\1/p' "$1" | jq -c '[.functions[] | del(.[1, 2, 3])] | sort'
}

@test "a timeline keeps only so much of its first pass, and decodes the rest again" {
	ptctl record --source soft -e intel_pt/cyc/u -- "$(program scale.c -O1)" far 40000000
	decode_within_limit trace.bin --format html
	ptdecode trace.bin --format html --depth 1000 -o on-stacks
	page_times decoded | grep -q '"toascii",40000000,'
	cmp <(page_times decoded) <(page_times on-stacks)
	rm trace.bin
}

@test "one stack may have more instructions than 32 bits hold" {
	ptctl record --source soft -- "$(program call-bounds.c -O2)" 2500000
	assert_equal "$(ptdecode trace.bin --format folded | sed -n 's/.*;slide //p')" $((2500000 * 2021))
}

@test "calls are whole only among the first two million functions, and right beyond those" {
	awk 'BEGIN { for (i = 0; i < 1100000; i++) printf ".type f%d, @function\nf%d: ret\n.size f%d, 1\nnop\n", i, i, i
		print ".globl _start\n.type _start, @function\n_start: mov $1000, %ebx"
		print "1: call f5; call f1099999; dec %ebx; jnz 1b\nmov $231, %eax; xor %edi, %edi; syscall"
		print ".size _start, . - _start" }' >many.s
	gcc -nostartfiles -Wl,--no-as-needed,-z,noexecstack -o many many.s
	ptctl record --source soft -e intel_pt/mtc/u -- ./many
	assert_equal "$(ptdecode trace.bin --format folded | grep -o ';f[0-9]* .*' | sort | xargs)" ';f1099999 1000 ;f5 1000'
	ptdecode trace.bin --format latency --json -o decoded
	assert_equal "$(calls_decoded f5) $(calls_decoded f1099999)" '1000 1000'
}

@test "random branches cannot blow up the caches" {
	local rounds=300
	ptctl record --source soft -- "$(program scale.c -O1)" random $rounds

	decode_within_limit trace.bin --format profile --json
	assert_equal "$(calls_decoded branch_at_random)" $rounds
	total=$(jq .instructions decoded)
	decode_within_limit trace.bin --format folded
	assert_equal "$(awk '{ sum += $NF } END { print sum }' decoded)" "$total"
	assert_equal "$(ptdecode trace.bin --engine libipt --format stats --json | jq .instructions)" "$total"
}

@test "the engines agree on python3, in counts and in calls, for any number of jobs" {
	record -e intel_pt/psb_period=0/u -- /usr/bin/python3 -I -S -c pass
	for format in profile calls; do
		ptdecode trace.bin --verify --strict --format $format -j 2 -o verified
		ptdecode trace.bin --format $format -j 1 | cmp - verified
	done
}
