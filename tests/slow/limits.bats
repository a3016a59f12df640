#!/usr/bin/env bats
# A trace at each limit of ptdecode/input/limits.h decodes, and one past it is refused in one line.
# shellcheck disable=SC2154 # run sets stderr_lines
load ../cli/symbols

# assert_limit WHAT LIMIT
assert_limit() {
	forge many "$1" "$2" >trace.data
	run -0 ptdecode trace.data --format stats
	forge many "$1" $(($2 + 1)) >trace.data
	run -1 --separate-stderr ptdecode trace.data --format stats
	rm trace.data
	assert_equal "${#stderr_lines[@]}" 1
	assert_equal "${stderr//,/}" "ptdecode: trace.data has more than $2 $1 which is the limit: record less at a time"
}

@test "events" {
	assert_limit events 4096
	assert_limit 'event ids' $((1 << 20))
}

@test "rings" {
	assert_limit rings $((1 << 18))
}

@test "threads" {
	assert_limit threads $((1 << 20))
}

@test "embedded files" {
	assert_limit 'embedded files' $((1 << 16))
}

@test "patches of the kernel" {
	assert_limit 'patches of the kernel' $((1 << 18))
}

@test "mappings" {
	assert_limit mappings $((1 << 21))
	assert_limit 'overlaps of mappings' $((1 << 24))
}

@test "records" {
	assert_limit records $((1 << 24))
}

@test "a file, or perf's compressed records, may unpack to 256 MiB or to 1,000 times their size" {
	forge many 'unpacked bytes' $((200 << 20)) >trace.data
	run -0 ptdecode trace.data --format stats
	forge many 'unpacked bytes' $((300 << 20)) >trace.data
	run -1 --separate-stderr ptdecode trace.data --format stats
	assert_told 'unpacks to more than 1000 times its size'

	{ printf '\x02\x82%.0s' {1..8} && head -c 300M /dev/zero; } | zstd -q >trace.zst
	TMPDIR=$PWD run -1 --separate-stderr ptdecode trace.zst --format stats
	assert_told 'trace.zst unpacks to more than 1000 times its size' 'zstd -d'
}
