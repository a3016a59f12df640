#!/usr/bin/env bats
# What ptctl says when ptd dies, and ptd on a system with few users.
load daemon

@test "record says how its ptd ended" {
	converse ptctl record --source soft -- "$CASES" steps 5
	kill -ILL "$(pgrep -x -P "$JOB" ptd)"
	wait_until grep -q 'killed by SIGILL' stderr
}

@test "a client of a ptd that dies says how it ended" {
	# The shell leaves ptd a zombie, as a slow supervisor would.
	run_daemon sh -c '"$@" & echo $! >ptd.pid; exec sleep 60' sh
	started+=("$(<ptd.pid)")
	converse ptctl record --name job --source soft -- "$CASES" steps 5
	kill -KILL "$(<ptd.pid)"
	wait_until grep -q 'killed by SIGKILL' stderr
}

# assert_saves_crash WRAPPER...: with its code embedded and a report, both of which take ptd-helper.
assert_saves_crash() {
	run_daemon "$@"
	cp "$CASES" app
	run -139 ptctl exec web --source soft -- ./app fault
	rm app
	wait_until logged 'Signature SIGSEGV in fault'
}

@test "a root without the user nobody records" {
	((EUID == 0)) && unshare --mount true || skip "needs root, and a mount namespace"
	head -n 1 /etc/passwd >passwd
	echo 'passwd: files' >nsswitch.conf
	assert_saves_crash unshare --mount sh -ec \
		'mount --bind passwd /etc/passwd; mount --bind nsswitch.conf /etc/nsswitch.conf; exec "$@"' sh
}

@test "a root that is the only user of its namespace records" {
	unshare --map-root-user true || skip "needs a user namespace"
	assert_saves_crash unshare --map-root-user
}
