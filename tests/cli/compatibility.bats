#!/usr/bin/env bats
# What version 1 stored and spoke. Nothing in tests/fixtures/v1 may ever be changed to make these pass.
load soft

V1=$PTD_SOURCE/tests/fixtures/v1

# The counts follow from countdown.c.
assert_countdown() {
	assert_exact "$1"
	assert_equal "$(calls_of step "$1") $(calls_of odd "$1") $(calls_of even "$1")" '100 50 50'
	run -0 ptdecode "$1" --json
	assert_equal "$(jq -c '[.version, .crash.signal, .crash.culprit, .crash.stack[:2]]' <<<"$output")" \
		'[1,"SIGSEGV","lift_off",["lift_off","countdown"]]'
	run -0 ptdecode "$1"
	assert_output --partial 'lift_off at countdown.c:32'
}

@test "version 1 traces from the soft and hw sources open whole" {
	assert_countdown "$V1/soft.bin"
	assert_countdown "$V1/soft-1.1.bin"
	assert_countdown "$V1/hw.bin" # recorded in the rig
}

@test "so does one from the sample source, with as many samples as perf finds" {
	run -0 ptdecode "$V1/sample.bin" --strict --format profile --json
	assert_equal "$(jq -c '[.samples, .functions[0].name]' <<<"$output")" \
		"[$(perf script -f -i "$V1/sample.bin" -G -F tid | wc -l),\"even\"]"
	run -0 ptdecode "$V1/sample.bin"
	assert_output --partial 'lift_off at countdown.c:32'
}

@test "a trace of a later major version is refused by name, and one of a later minor version is read" {
	python3 "$BATS_TEST_DIRNAME/tracefile.py" version "$V1/soft.bin" 2 0 >major.bin
	run -1 ptdecode major.bin
	assert_output --regexp 'version 2.*ptdecode'
	python3 "$BATS_TEST_DIRNAME/tracefile.py" version "$V1/soft.bin" 1 9 >minor.bin
	assert_countdown minor.bin
}

@test "a version 1 config, spool and client work as they did" {
	mkdir spool
	cp "$V1/soft.bin" spool/old.20260102-030405.678.crash.bin
	export PTD_SOCKET=$BATS_TEST_TMPDIR/ptd.sock
	ptd --config "$V1/ptd.conf" --socket "$PTD_SOCKET" --spool spool 2>ptd.log 3>&- &
	started+=("$!")
	wait_until ptctl status >/dev/null 2>&1
	ptctl exec web -- "$(program fib-threads.c -O0)" ready >said 3>&- &
	started+=("$!")
	wait_until test -s said

	run -0 python3 "$PTD_SOURCE/tests/fixtures/converse.py" <"$V1/socket.txt"
	assert_output 'the whole transcript was followed'
	run -0 ptctl show old
	assert_output --partial lift_off
}

@test "libptbuf only adds to the ABI of its first release" {
	[[ ! ${PTD_SANITIZED:-} ]] || skip "the release build is the one that is compared"
	local prefix=$PTD_BUILD/stage
	abidiff --no-added-syms --headers-dir2 "$prefix/include" --drop-private-types \
		"$V1/libptbuf.abi" "$prefix/lib/libptbuf.so"
}
