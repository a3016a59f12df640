#!/usr/bin/env bats
# A failure at each step of a snapshot in turn, and a disk that fills.
load ../cli/daemon

# A new session each time, so that the snapshot also has the program's image to compress.
fresh_session() {
	ptctl exec job --source soft --size 16k -- "$(program every-branch.S -nostdlib -static)" >/dev/null
}

# A snapshot is whole, or is refused in one line; ptd serves on, and leaves no draft or descriptor behind.
fail_each_operation() {
	fresh_session
	local expected before n refusals=0
	expected=$(ptdecode "$(ptctl snapshot)" --format ips)
	ptctl stop job
	wait_until logged 'the report for'
	before=$(descriptors)
	for ((n = 1; ; n++)); do
		rm -f fired
		fresh_session
		echo $n >plan
		run --separate-stderr timeout 30 ptctl snapshot
		ptctl stop job || fail "ptd did not survive the failure of operation $n, $(<fired)"
		[[ -e fired ]] || break
		# shellcheck disable=SC2154 # run sets them
		if ((status == 0)); then
			[[ $(ptdecode "$output" --strict --format ips) == "$expected" ]] || fail "operation $n, $(<fired): $stderr"
		else
			assert_equal "$n, $(<fired): $status ${#stderr_lines[@]}" "$n, $(<fired): 1 1"
			refusals=$((refusals + 1))
		fi
	done
	echo "# $((n - 1)) operations failed in turn; $refusals snapshots were refused" >&3
	((refusals > 10))
	wait_until has_descriptors "$before" || fail "$(ls -l "/proc/$DAEMON/fd")"
	for path in spool/*; do
		ptdecode "$path" --strict --format stats >/dev/null
	done
	assert_equal "$(compgen -G 'spool/*.part')" ''
}

@test "each allocation of a snapshot may fail" {
	[[ -z ${PTD_SANITIZED:-} ]] || skip "ASan has an allocator of its own"
	configure '[daemon]' 'spool-max-files = 3'
	cp "$(program fault-allocation.c -shared -fPIC)" faults.so
	run_daemon env LD_PRELOAD=./faults.so
	fail_each_operation
}

@test "each system call of a snapshot may fail" {
	[[ -z ${PTD_SANITIZED:-} ]] || skip "ASan gives up when its own system calls fail"
	configure '[daemon]' 'spool-max-files = 3'
	run_daemon "$(program fault-syscall.c)"
	DAEMON=$(pgrep -P "$DAEMON")
	fail_each_operation
}

# ptd gets a spool of SIZE in a mount namespace of its own, which the test reaches as $SPOOL.
run_daemon_on_small_disk() {
	local namespace=(unshare --mount)
	((EUID == 0)) || namespace+=(--map-current-user --keep-caps)
	mkdir spool
	"${namespace[@]}" mount -t tmpfs tmpfs spool || skip "this user may not mount a tmpfs in a namespace"
	run_daemon "${namespace[@]}" sh -c "mount -t tmpfs -o size=$1 tmpfs spool && exec \"\$@\"" sh
	SPOOL=/proc/$DAEMON/cwd/spool
}

@test "on a full disk snapshots are refused by name, saved ones stay, and saving resumes" {
	run_daemon_on_small_disk 8M
	converse ptctl exec job --source soft --on call:mark_b -- "$CASES" steps 5
	local saved
	saved=$(ptctl snapshot)
	run -1 dd if=/dev/zero of="$SPOOL/filler" bs=4k

	refused 1 'No space left on device; make room in' snapshot
	step
	wait_until logged 'job: cannot write the trace: No space left'
	assert_regex "$(sessions .error)" 'No space left'
	assert_equal "$(ls "$SPOOL")" "filler"$'\n'"${saved##*/}"
	assert_exact "$SPOOL/${saved##*/}"
	ptctl snapshot -o elsewhere.bin
	assert_equal "$(calls_of mark_a elsewhere.bin)" 1

	rm "$SPOOL/filler"
	step
	wait_until logged 'call.bin ('
	assert_equal "$(sessions 'has("error")') $(calls_of mark_a "$SPOOL"/*.call.bin)" 'false 2'
}

@test "a full-mode trace that fills the disk is kept as far as it got, and the program runs on" {
	run_daemon_on_small_disk 3M
	ptctl exec job --source soft --mode full --size 64k -- "$CASES" threads 1 34
	refused 1 'No space left' stop job
	(($(calls_of fib "$SPOOL"/job.*.full.bin) > 0))
	assert_equal "$(stat_of '.gaps | map(.cause) | unique' "$SPOOL"/job.*.full.bin)" '["truncated"]'
}
