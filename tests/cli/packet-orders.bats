# Orders of packets and sideband that real CPUs and kernels give, in files from packet-orders.py. The oracles are the
# flow that each was written for, and perf script.
load common
load labelled

setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	cp "$(program packet-orders.S -nostdlib -static)" app
	python3 -B "$BATS_TEST_DIRNAME/packet-orders.py"
}

setup() {
	cd "$BATS_FILE_TMPDIR" || return
}

@test "a return after a retpoline goes where perf says, and --verify tells that libipt would differ" {
	assert_labels app '_start outer thunk target returned' retpoline.data
	assert_equal "$(perf_ips retpoline.data)" "$output"
	# shellcheck disable=SC2154 # set by run
	assert_regex "$stderr" '1 compressed return.* libipt'
	run -0 --separate-stderr ptdecode retpoline.data --format ips --engine libipt
	assert_equal "$stderr" ''
}

@test "the FUP that ends an overflow may come after a PSB" {
	assert_labels app 'returned outside outside_call' overflow.data
	assert_equal "$(perf_ips overflow.data)" "$output"
	assert_regex "$stderr" '^ptdecode: 1 gap \(overflow\)'
}

@test "perf's filter string says which jump a TIP.PGD without an address belongs to" {
	local name
	for name in file address typed; do
		assert_labels app 'filtered came_back' "$name-filter.data" --strict
		assert_equal "$stderr" ''
	done
	assert_equal "$(perf_ips file-filter.data)" "$output"
	assert_equal "$(ptdecode file-filter.data --format stats --json | jq .libipt_segments)" 0
}

@test "a filter follows its file to each address, and is inherited" {
	local name engine
	for name in perf ptd; do
		for engine in fast libipt; do
			run -0 ptdecode "$name-moving-filter.data" --format ips --engine "$engine" --verify
			assert_output "$(printf '%016x\n' 0x401040 0x401045 0x5401040 0x5401045 0x401040 0x401045)"
		done
	done
	assert_equal "$(perf_ips perf-moving-filter.data)" "$output"
}

@test "a filter that cannot be used is a warning" {
	run -0 ptdecode unmapped-filter.data --format ips
	assert_output --partial 'has a filter on /lib/other.so, but maps no such code'
	run -0 ptdecode unreadable-filter.data --format ips
	assert_output --partial "has a filter that cannot be read, 'filter main'"
}

@test "threads that the timing packets cannot tell apart are a warning" {
	local name
	for name in no-mtc slow-mtc; do
		run -0 ptdecode "$name.data" --format stats
		assert_output --partial 'too coarsely for 1 of its context switches'
	done
	for name in quick-mtc cyc; do
		run -0 --separate-stderr ptdecode "$name.data" --format stats
		assert_equal "$stderr" ''
	done
}

@test "a clock that starts again is followed where the trace says so, and is a warning either way" {
	run -0 --separate-stderr ptdecode suspend.data --format stats --json
	assert_equal "$(jq -c '[.first_time, .last_time]' <<<"$output")" '[5000000000,9000001000]'
	assert_regex "$stderr" 'the clock of suspend.data was reset'
	run -0 ptdecode silent-suspend.data --format stats
	assert_output --partial 'time goes back in silent-suspend.data'
}
