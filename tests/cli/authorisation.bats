#!/usr/bin/env bats
# What ordinary users may do with root's ptd. They are numbers that no account has; "daemon" stands for ptd's group.
load daemon

ALICE=61001 BOB=61002

# be UID [GROUP]: from now on ptctl runs as that user.
be() {
	as=(setpriv --reuid "$1" --regid "$1" --groups "${2:-daemon}")
}

# serve [CONFIG-LINE...]
serve() {
	((EUID == 0)) || skip "only root can act as several users"
	be $ALICE
	use_public_install
	chmod 1777 .
	"${as[@]}" test -x "$CASES" || skip "other users cannot reach $CASES"
	configure '[daemon]' 'group = daemon' 'report-timeout = 0' "$@"
	run_daemon
}

# sleeper SETPRIV-OPTION...: sets SLEEPER to a process with those ids.
sleeper() {
	setpriv --clear-groups "$@" sleep 600 3>&- &
	SLEEPER=$!
	started+=("$SLEEPER")
	wait_until grep -q sleep "/proc/$SLEEPER/comm"
}

@test "a user is refused another's process, a setuid, setgid or privileged one, and wider scopes" {
	serve
	sleeper --reuid $BOB --regid $BOB
	refused 1 'belongs to another user' start job --pid "$SLEEPER"
	sleeper --ruid $ALICE --euid $BOB --regid $ALICE
	refused 1 setuid start job --pid "$SLEEPER"
	sleeper --reuid $ALICE --rgid $ALICE --egid $BOB
	refused 1 setgid start job --pid "$SLEEPER"
	sleeper --reuid $ALICE --regid $ALICE --inh-caps +kill --ambient-caps +kill
	refused 1 privileged start job --pid "$SLEEPER"
	refused 1 'only root' start job --cpu 0
	refused 1 'only root' start job --cgroup /
	refused 1 'only root' start job --unit web
	assert_equal "$(sessions .name)" ''

	# Her own gets as far as the source.
	sleeper --reuid $ALICE --regid $ALICE
	refused 1 'soft' start job --source soft --pid "$SLEEPER"
}

@test "a user sees only her own sessions and traces, and root sees all" {
	serve
	run -139 "${as[@]}" ptctl exec job --source soft -- "$CASES" fault
	wait_until logged 'job: saved'
	local path
	path=$(traces .path)
	assert_equal "$("${as[@]}" ptctl show --json | jq -r '.crash.stack[0]')" fault

	be $BOB
	assert_equal "$(sessions .name)$(traces .name)" ''
	for command in status snapshot stop pause resume stream; do
		refused 1 "no session 'job'" "$command" job
	done
	refused 1 "no session 'job'" filter job ''
	refused 1 'no such session' snapshot job on exit
	refused 1 'no trace' show
	refused 1 'no trace' show job
	refused 1 'no trace' show "$path"
	run ! "${as[@]}" cat "$path"
	run ! "${as[@]}" ls spool

	# The same name makes a session of his own.
	empty_session job
	as=()
	assert_equal "$(sessions .uid) $(traces .uid)" "$ALICE $BOB $ALICE"
}

@test "someone outside the group may only join a session that the config gives them" {
	serve '[session given]' 'user = nobody' 'source = soft' 'only = nothing'
	be "$(id -u nobody)" $BOB
	refused 1 "group 'daemon'" status
	refused 125 "group 'daemon'" exec other --source soft -- true
	"${as[@]}" ptctl exec given -- true
	refused 1 "group 'daemon'" stop given
	be $BOB $BOB
	refused 125 "group 'daemon'" exec given -- true
	"${as[@]}" ptctl record --embed none -- true
}

@test "a user's memory and sessions are limited, and not by what others use" {
	serve 'user-memory = 8M' 'user-sessions = 2'
	refused 125 user-memory exec big --source soft --memory 9M -- true
	empty_session one --memory 6M
	refused 125 user-memory exec two --source soft --size 4M -- true
	empty_session two
	refused 125 user-sessions exec three --source soft -- true
	be $BOB
	empty_session one --memory 8M
	as=()
	empty_session one --memory 1G
}

@test "a user's connections are limited" {
	serve 'user-connections = 2'
	empty_session job --mode full
	for name in one two; do
		"${as[@]}" ptctl stream job -o "$name.bin" 3>&- &
		started+=($!)
		wait_until test -s "$name.bin"
	done
	refused 1 user-connections status
	be $BOB
	"${as[@]}" ptctl status
}

@test "ptd reads and writes nothing for a user that she could not" {
	serve
	install -m 700 "$CASES" private
	refused 125 'Permission denied' exec job --source soft --on call:mark_a@private -- true
	empty_session job
	refused 1 'Permission denied' filter job 'filter mark_a @ ./private'
	refused 1 'Permission denied' snapshot job -o spool/trace.bin
	refused 1 device snapshot job -o /dev/full
}

@test "on-save runs without privileges" {
	# shellcheck disable=SC2016 # for ptd's shell
	serve 'on-save = echo "ran as $(id -u), $(id -G)," $(grep -E "CapEff|NoNewPrivs" /proc/self/status)'
	empty_session job
	"${as[@]}" ptctl snapshot
	wait_until logged 'ran as'
	logged "ran as $(id -u nobody), $(id -g nobody), CapEff: 0000000000000000 NoNewPrivs: 1"
}
