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
	rm trace.bin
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
