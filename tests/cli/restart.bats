#!/usr/bin/env bats
# Sessions across the end of one ptd and the start of the next. tests/rig/systemd.bats has the same under systemd.
# shellcheck disable=SC2154 # sample.bash sets plainly
load sample

SAMPLED=(--source sample -e "$EACH_FAULT" --embed none)

# restart_daemon SIGNAL [COMMAND...]: runs the command while there is no ptd.
restart_daemon() {
	kill "-$1" "$DAEMON"
	wait "$DAEMON" 2>/dev/null || true
	"${@:2}"
	run_daemon "${plainly[@]}"
}

# As far as ptd can tell.
reboot() {
	sed -i 's/"boot":"[^"]*"/"boot":"earlier"/' spool/.sessions/*
}

end_target() {
	kill -KILL "$TARGET"
	wait "$JOB" 2>/dev/null || true
}

# assert_traced SESSION: it has the next step of the program, and none from before the restart.
assert_traced() {
	step
	ptctl snapshot "$1" -o trace.bin
	assert_equal "$(samples_in touch_pages)" 100
}

need_unit_watch() {
	[[ -e /sys/fs/cgroup/cgroup.procs || -e /sys/fs/cgroup/unified/cgroup.procs ]] || skip "needs the unified cgroup hierarchy"
}

@test "a session on a pid outlasts SIGTERM and SIGKILL, with what was done to it, until it is stopped" {
	run_daemon "${plainly[@]}"
	converse "$SHARES" 100 faults converse
	ptctl start web --pid "$TARGET" "${SAMPLED[@]}"
	restart_daemon TERM
	assert_traced web
	ptctl snapshot web on exit
	ptctl pause web
	restart_daemon KILL
	assert_equal "$(sessions '"\(.name) \(.state) \(.target) \(.on)"')" "web paused pid $TARGET [\"crash\",\"exit\"]"
	step
	ptctl resume web
	assert_traced web
	ptctl stop web
	restart_daemon KILL
	assert_equal "$(sessions .name)" ''
}

@test "a script may start its session again after a restart, and a bad try loses nothing" {
	run_daemon "${plainly[@]}"
	converse "$SHARES" 100 faults converse
	ptctl start web --pid "$TARGET" "${SAMPLED[@]}"
	restart_daemon TERM
	run ! ptctl start web --pid "$TARGET" --source sample -e no-such-event
	assert_equal "$(sessions '"\(.name) \(.on)"')" 'web ["crash"]'
	ptctl start web --pid "$TARGET" "${SAMPLED[@]}" --on exit
	assert_equal "$(sessions '"\(.name) \(.on)"')" 'web ["exit"]'
	assert_traced web
	run ! ptctl start web --pid "$TARGET" "${SAMPLED[@]}"
	assert_output --partial already
}

@test "a command is picked up again, whether its session came from ptctl exec or from the config" {
	configure '[session configured]' 'source = sample' "event = $EACH_FAULT" 'embed = none'
	run_daemon "${plainly[@]}"
	local name
	for name in configured made; do
		converse ptctl exec $name "${SAMPLED[@]}" -- "$SHARES" 100 faults converse
		restart_daemon KILL
		assert_traced $name
		end_target
		rm to from
	done
	restart_daemon TERM configure
	assert_equal "$(sessions '.name + " " + .state')" 'made waiting'
}

@test "so is a daemon whose first process has ended" {
	run_daemon "${plainly[@]}"
	# shellcheck disable=SC2016 # for the inner shell
	converse ptctl exec web "${SAMPLED[@]}" -- sh -c 'exec 9<&0; "$0" 100 faults converse <&9 &' "$SHARES"
	wait_until grep -q "\"pid\":$TARGET," spool/.sessions/*
	restart_daemon KILL
	assert_traced web
}

@test "what cannot be resumed is logged, and shown until it is stopped or replaced" {
	run_daemon "${plainly[@]}"
	converse "$SHARES" 100 faults converse
	ptctl start gone --pid "$TARGET" "${SAMPLED[@]}"
	ptctl exec saver "${SAMPLED[@]}" -o saver.bin -- true
	echo '{"version":' >spool/.sessions/0.damaged.json
	restart_daemon KILL end_target

	logged "gone: cannot resume: process $TARGET is not traced: it had ended when ptd came back"
	logged 'cannot resume .sessions/0.damaged.json'
	run -0 ptctl status
	assert_line 'gone: failed'
	assert_line --regexp '^  error .* had ended when ptd came back'
	assert_line --regexp "^  warning .* saves to the spool, not to the file of -o"
	refused 1 'has failed' snapshot gone
	ptctl stop gone
	assert_equal "$(sessions .name)" saver

	ptctl exec saver -o again.bin -- true
	[[ $(ptctl status) != *spool* ]]
	[[ -e again.bin ]]
}

@test "a pid that has passed to another process is not traced" {
	run_daemon "${plainly[@]}"
	converse "$SHARES" 100 faults converse
	ptctl start web --pid "$TARGET" "${SAMPLED[@]}"
	restart_daemon TERM sed -i 's/"started":/&1/' spool/.sessions/*
	assert_equal "$(sessions .state)" failed
	ptctl start web --pid "$TARGET" "${SAMPLED[@]}"
	assert_equal "$(sessions .state)" tracing
}

@test "descriptions that another user could have written are not resumed" {
	run_daemon "${plainly[@]}"
	ptctl exec web "${SAMPLED[@]}" -- true
	restart_daemon TERM chmod 777 spool/.sessions
	assert_equal "$(sessions .name)" ''
}

@test "only a session on a unit outlasts a reboot" {
	need_unit_watch
	run_daemon "${plainly[@]}"
	converse "$SHARES" 100 faults converse
	ptctl start pid --pid "$TARGET" "${SAMPLED[@]}"
	ptctl start unit --unit "ptd-test-$$" "${SAMPLED[@]}"
	ptctl exec command "${SAMPLED[@]}" -- true
	restart_daemon TERM reboot
	assert_equal "$(sessions '.name + " " + .state')" 'unit waiting pid failed'
	logged 'command: not resumed'
	restart_daemon TERM reboot
	assert_equal "$(sessions .name)" unit
}

@test "a unit is known by its aliases, and a misspelt or masked one is warned of by name" {
	need_unit_watch
	mkdir units elsewhere
	touch units/ptd-{real,worker@}.service elsewhere/text.service
	ln -s ptd-real.service units/ptd-alias.service
	ln -s "$PWD/units/ptd-alias.service" units/ptd-far.service
	ln -s ptd-worker@.service units/ptd-hand@.service
	ln -s ../elsewhere/text.service units/ptd-linked.service
	ln -s /dev/null units/ptd-masked.service
	SYSTEMD_UNIT_PATH=$PWD/units run_daemon "${plainly[@]}"

	# watches GIVEN NAME
	watches() {
		run -0 ptctl start "$1" --unit "$1" "${SAMPLED[@]}"
		assert_line --partial "ptctl: $2 is not being traced yet"
	}
	watches ptd-far ptd-real.service
	watches ptd-hand@1.service ptd-worker@1.service
	watches ptd-linked ptd-linked.service
	refused 1 "ptd-real.service is already traced by session 'ptd-far'" start again --unit ptd-alias "${SAMPLED[@]}"

	run -0 ptctl snapshot on crash --unit ptd-rael "${SAMPLED[@]}"
	assert_output --partial 'systemd has no unit ptd-rael.service'
	ptctl start masked --unit ptd-masked "${SAMPLED[@]}"
	assert_regex "$(sessions '.warnings[]?')" '^systemd has no unit ptd-rael.service.* ptd-masked.service is masked'
}

@test "a configured session whose target another holds starts when that one stops" {
	run_daemon "${plainly[@]}"
	converse "$SHARES" 100 faults converse
	ptctl start holder --pid "$TARGET" "${SAMPLED[@]}"
	configure '[session web]' "pid = $TARGET" 'source = sample' "event = $EACH_FAULT"
	reload
	assert_regex "$(sessions '.error // empty')" "already traced by session 'holder'"
	ptctl stop holder
	is_tracing() { [[ $(sessions .state) == tracing ]]; }
	wait_until is_tracing
	assert_traced web
}

@test "the next ptd listens where the processes of a soft session look for it, and keeps their filter" {
	run_daemon
	converse ptctl exec job --source soft --filter "filter fib @ $(program soft-cases.c -O0)" -- "$(program soft-cases.c -O0)" steps 1
	local channel
	channel=$(jq -r '.processes[0].channel' spool/.sessions/*)
	restart_daemon KILL
	grep -q " @$channel\$" /proc/net/unix
	assert_regex "$(sessions '"\(.source) \(.filter) \(.warnings)"')" '^soft filter fib @ .* null$'
}
