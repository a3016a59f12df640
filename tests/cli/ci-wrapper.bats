#!/usr/bin/env bats
# ptctl record as a test wrapper.
load soft

recorded_programs() {
	stat_of '[.threads[] | select(.instructions > 0).comm] | unique | join(" ")' "$@" | tr -d '"'
}

@test "--only catches a program beneath a native make, shell and env -i" {
	printf 'all:\n\t%s mark_a\n\tcd / && env -i /bin/sh -c "%s mark_a"\n' "$CASES" "$CASES" >Makefile
	record --only 'soft-*' -- make -s
	assert_exact
	assert_equal "$(recorded_programs) $(calls_of mark_a)" 'soft-cases 2'
}

@test "--only takes a relative path, and catches a static program and one that system() starts" {
	mkdir 'a [dir]' && cd 'a [dir]'
	cp "$(program every-branch.S -nostdlib -static)" .
	record --only './every-*' -- sh -c "cd / && '$PWD/every-branch'"
	assert_equal "$(recorded_programs)" every-branch
	record --only sh -- "$CASES" through_system 'exit 0'
	assert_equal "$(recorded_programs)" sh
}

@test "--skip leaves programs alone between recorded ones, which see nothing of that" {
	run -0 record --skip /bin/sh --skip "$(realpath /bin/sh)" -- "$CASES" through_system 'env; true'
	refute_output --partial ptsoft-preload
	refute_output --partial PTSOFT_SELECTION
	assert_equal "$(recorded_programs)" 'env soft-cases'
}

@test "a program's own LD_PRELOAD passes through" {
	run -0 --separate-stderr record --only printenv -- env LD_PRELOAD=libm.so.6 sh -c 'printenv LD_PRELOAD'
	assert_output libm.so.6
}

@test "a pattern that matches nothing is pointed out" {
	run -0 record --only misspelt -- true
	assert_output --partial 'nothing was recorded'
}

@test "tests in parallel name their traces apart and share their embedded files" {
	local pids=() pid
	for _ in 1 2 3; do
		record --share-images -o '%n.%p.bin.zst' -- "$CASES" threads 1 10 &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		wait "$pid"
	done
	record -- "$CASES" threads 1 10
	mkdir moved
	mv soft-cases.*.bin.zst ptd-images moved
	assert_equal "$(ls)" $'moved\ntrace.bin'
	assert_equal "$(find moved/ptd-images -type f | wc -l) $(find moved -name '*.zst' | wc -l)" '4 3' # with the vdso
	for trace in moved/*.zst; do
		zstd -qt "$trace"
		(($(stat -c %s "$trace") * 10 < $(stat -c %s trace.bin)))
		assert_exact "$trace"
		assert_equal "$(calls_of fib "$trace")" "$(fib_calls 10)"
	done
	zstd -qd "$trace" -o plain.bin
	assert_equal "$(perf script -i plain.bin --itrace=i1ie -F tid | wc -l)" "$(stat_of .instructions "$trace")"
}

@test "shared files are what decodes a deleted program, and a damaged one is put right" {
	cp "$CASES" doomed
	record --share-images -- ./doomed mark_a
	truncate -s 100 ptd-images/*
	record --share-images -o second.bin -- ./doomed mark_a
	rm doomed
	assert_exact
	assert_equal "$(calls_of mark_a)" 1
}

@test "--timeout saves a hung test's trace before ending it" {
	run record --mode snapshot --timeout 2s -- "$CASES" spin
	assert_equal "$status" 124
	assert_output --partial spin
	has_ended "$(awk '$1 == "ready" { print $2 }' <<<"$output")"
	assert_equal "$(calls_of mark_b)" 1
}

@test "a signal to the wrapper reaches the test" {
	converse ptctl record --source soft -- "$CASES" steps 1
	kill -TERM "$JOB"
	wait "$JOB" || assert_equal $? 143
	has_ended "$TARGET"
	assert_equal "$(calls_of pause_at)" 1
}

@test "a failed test's report is in the log, and a passed one leaves nothing" {
	local test
	test=$(program ../../examples/ci/sum-test.c)
	run -0 record --mode snapshot --on fail --on crash -- "$test"
	assert_output ''
	[[ ! -e trace.bin ]]
	BREAK_SUM=1 run -134 record --mode snapshot --on fail --on crash -- "$test"
	assert_output --partial SIGABRT
	assert_output --partial sum_to
}

@test "--skip-unavailable makes a missing PT a skipped test" {
	[[ ! -e /sys/bus/event_source/devices/intel_pt ]] || skip "this machine has Intel PT"
	run -77 ptctl record --source hw --skip-unavailable -- touch ran
	[[ ! -e ran ]]
}

@test "an unprivileged user needs no daemon" {
	((EUID == 0)) || skip "every other test has just shown it"
	local as_nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups) folder
	use_public_install
	folder=$(mktemp -d -p /tmp)
	cp "$CASES" "$folder" && chmod 777 "$folder" && cd "$folder"
	run "${as_nobody[@]}" sh -c 'ptctl record --only soft-cases --share-images -o %n.bin.zst -- env ./soft-cases mark_a &&
		ptdecode env.bin.zst --strict --format profile'
	rm -r "$folder"
	assert_success
	assert_output --partial mark_a
}

@test "a killed helper gives way to the failure that follows, and is kept when it is all there is" {
	# after_kill SCRIPT: runs it once a helper has been killed.
	after_kill() {
		rm -f trace.bin pipe && mkfifo pipe
		record --mode snapshot --on fail --on crash --no-report -- \
			sh -c "$CASES spin >pipe & read -r _ <pipe; kill -9 \$!; wait \$!; $1"
	}
	signal() { ptdecode trace.bin --json | jq -r .crash.signal; }
	run -139 after_kill "$CASES fault; exit"
	assert_output --partial 'died of SIGKILL, but the snapshot is of a later trigger'
	assert_output --partial "'fail' also fired"
	assert_equal "$(signal)" SIGSEGV
	run -3 after_kill "$CASES mark_a; exit 3"
	assert_equal "$(calls_of mark_a)" 2 # the helper makes one
	run -137 after_kill exit
	assert_equal "$(signal) $(stat_of '.threads | length')" 'SIGKILL 1'
	run -0 after_kill true
	assert_equal "$(signal)" SIGKILL
	assert_exact
}
