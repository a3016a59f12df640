#!/usr/bin/env bats
# The threaded code under ThreadSanitizer: ptdecode's jobs, and the threads on which ptd writes traces.
load ../cli/soft

setup_file() {
	# shellcheck source=../../scripts/setup.bash
	source "$PTD_SOURCE/scripts/setup.bash"
	build tsan --enable-sanitizers=thread CFLAGS='-O0 -g' 3>&-
	use_build tsan

	# This ThreadSanitizer cannot start under the address randomisation of newer kernels.
	mkdir "$BATS_FILE_TMPDIR/bin"
	for name in ptd ptctl ptdecode; do
		printf '#!/bin/bash\nexec setarch -R %q "$@"\n' "$(command -v "$name")" >"$BATS_FILE_TMPDIR/bin/$name"
	done
	chmod +x "$BATS_FILE_TMPDIR"/bin/*
	export PATH=$BATS_FILE_TMPDIR/bin:$PATH TSAN_OPTIONS=log_path=race
}

# ThreadSanitizer writes race.PID for any process in which it finds something.
assert_no_races() {
	assert_equal "$(cat race.* 2>/dev/null)" ''
}

@test "a race is noticed" {
	run setarch -R "$(program race.c -fsanitize=thread)"
	grep -q 'data race' race.*
}

@test "ptdecode's threads do not race, at any level of detail, on a file or a live stream" {
	record -e intel_pt/cyc,psb_period=0/u -o - -- "$(program fib-threads.c -O0)" | tee trace.bin |
		ptdecode - -j 4 --format profile >live
	(($(stat_of .segments) > 100))
	for options in stats 'stats --verify' 'stats --engine libipt' profile lcov calls ips report; do
		# shellcheck disable=SC2086 # split on purpose
		ptdecode trace.bin -j 4 --strict --format $options >/dev/null
	done
	assert_equal "$(ptdecode trace.bin -j 1 --format profile)" "$(<live)"
	assert_no_races
}

@test "ptdecode's threads do not race while their caches still grow" {
	record -e intel_pt/psb_period=0/u -- /usr/bin/python3 -I -S -c pass
	for format in calls branches report folded perfetto html; do
		ptdecode trace.bin -j 4 --strict --format $format >/dev/null
	done
	assert_no_races
}

@test "ptd's writers do not race with its loop, or each other over the files that they share" {
	start_daemon
	local name snapshots=()
	for name in one two three; do
		ptctl exec "$name" --source soft -- "$(program fib-threads.c -O0)" forever >"$name.out" 3>&- &
		started+=("$!")
	done
	for name in one two three; do
		wait_until test -s "$name.out"
	done
	for name in one two three one two three; do
		ptctl snapshot "$name" -o "$name.${#snapshots[@]}.bin" 3>&- &
		snapshots+=("$!")
	done
	wait "${snapshots[@]}"
	ptctl snapshot one
	record -- "$CASES" mark_a
	kill "$DAEMON"
	wait "$DAEMON"

	for name in *.bin spool/*.bin; do
		(($(stat_of .instructions "$name") > 0))
	done
	assert_no_races
}
