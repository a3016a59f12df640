#!/usr/bin/env bats
# --time and --last decode only a part of a trace in detail, and show what a decode of all of it would.
load common
load debug

setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	build_sample -O0
	ulimit -c 0
	ptctl record --source soft -o trace.bin -- ./sample 300 2>/dev/null || true
}

setup() {
	cd "$BATS_FILE_TMPDIR" || return
}

@test "the last instructions are the end of the whole listing" {
	ptdecode trace.bin -f ips >all.txt
	for count in 7 300000; do
		cmp <(tail -n "$count" all.txt) <(ptdecode trace.bin -f ips --last "$count")
	done
	cmp <(ptdecode trace.bin -f insns | tail -n 50) <(ptdecode trace.bin -f insns --last 50)
}

# A trace that comes through a pipe is decoded in detail from its start.
@test "a window of a file has the stacks of the same window of a stream" {
	local first last time window
	read -r first last < <(ptdecode trace.bin -f calls --function work --depth 1 --json | jq -rs '"\(.[1].time) \(.[-1].time)"')
	for time in $((first + (last - first) / 4)) $((first + (last - first) * 3 / 4)); do
		window=$(printf '%d.%09d,' $((time / 10 ** 9)) $((time % 10 ** 9)))
		ptdecode trace.bin -f folded --time "$window" | sort >file.txt
		grep -q '^.*work;library_fold' file.txt
		# shellcheck disable=SC2002 # for a pipe
		cat trace.bin | ptdecode - -f folded --time "$window" | sort | diff file.txt -
	done
}
