#!/usr/bin/env bats
# ptd left to itself: its config, its spool, and what it does about a crash.
load daemon

# crash SESSION [OPTION...]
crash() {
	run -139 ptctl exec "$1" "${@:2}" -- "$CASES" fault
}

@test "a crash in a configured session leaves a trace, a report in the log and a run of on-save" {
	# shellcheck disable=SC2016 # for ptd's shell
	configure '[daemon]' 'on-save = echo "uploaded $(wc -c) $PTD_SESSION $PTD_TRACE"' '[session web]' 'source = soft'
	run_daemon
	assert_equal "$(sessions '.name + " " + .state')" 'web waiting'
	crash web
	wait_until logged 'the report for'
	wait_until logged uploaded
	local path
	path=$(traces .path)
	assert_regex "$path" '/spool/web\.[0-9]{8}-[0-9]{6}\.[0-9]{3}\.crash\.bin$'
	assert_equal "$(stat -c %a "$path")" 600
	logged "uploaded $(stat -c %s "$path") web $path"
	run -0 sed -n '/the report for/,$p' ptd.log
	assert_output --regexp 'SIGSEGV.*fault'
	assert_equal "$(ptctl show --json | jq -r '.crash.stack[0]')" fault
	assert_equal "$(sessions '"\(.snapshots) \(.losses) \(.last_trace)"')" "1 0 $path"
}

@test "ptd calls no ELF parser, while ptctl does" {
	local parser='lib(elf|dw)\.so| UND (g?elf|dwarf)_'
	run -0 readelf --wide --dynamic --dyn-syms "$(command -v ptctl)"
	assert_output --regexp "$parser"
	run -0 readelf --wide --dynamic --dyn-syms "$(command -v ptd)"
	assert_output --partial libsystemd.so
	refute_output --regexp "$parser"
}

@test "a crash loop is held to the rate limit" {
	configure '[daemon]' 'rate-burst = 2' 'rate-interval = 1h' 'report-timeout = 0'
	run_daemon
	for _ in 1 2 3 4; do
		run -1 ptctl exec loop --source soft --only false --embed none --on fail -- false
	done
	has_judged_all() { [[ $(sessions '"\(.snapshots) \(.suppressed)"') == '2 2' ]]; }
	wait_until has_judged_all
	ptctl stop loop
	assert_equal "$(traces .trigger)" 'fail fail'
	assert_equal "$(grep -c rate-burst ptd.log)" 1
}

@test "the spool keeps to its limits at the cost of the session that takes most" {
	configure '[daemon]' 'spool-max-files = 3' 'report-timeout = 0'
	run_daemon
	echo mine >spool/notes.bin
	empty_session quiet
	empty_session busy
	ptctl snapshot quiet
	for _ in 1 2 3 4; do ptctl snapshot busy; done
	assert_equal "$(traces .session)" 'quiet busy busy'

	configure '[daemon]' 'spool-max-size = 1K' 'report-timeout = 0'
	reload
	assert_equal "$(traces .session)" busy
	configure '[daemon]' 'spool-max-age = 1s'
	reload
	holds_only_notes() { [[ $(ls spool) == notes.bin ]]; }
	wait_until holds_only_notes
}

@test "a reload follows the drop-ins, and leaves unchanged sessions running" {
	configure '[session kept]' 'source = soft' '[session changed]' 'on = crash' '[session dropped]'
	mkdir ptd.conf.d
	run_daemon
	empty_session kept
	empty_session manual
	configure '[session kept]' 'source = soft' '[session changed]' 'on = crash'
	printf '[session changed]\r\nOn =\r\nOn = FAIL\r\n[session added]\r\n' >ptd.conf.d/10-more.conf
	echo nonsense >ptd.conf.d/10-more.conf.dpkg-old
	reload
	assert_equal "$(sessions '"\(.name):\(.source):\(.on[])"')" 'kept:soft:crash manual:soft:crash changed:null:fail added:null:crash'
}

@test "a bad line is named by file and number, and a bad reload keeps the old config" {
	configure '[daemon]' 'spool-max-files = 1' 'report-timeout = 0' '[session old]' 'source = soft'
	run_daemon
	configure '[daemon]' 'spool-max-files = 9' '[session new]' 'size = huge'
	reload
	logged "keeping the old config: ptd.conf:4: "
	assert_equal "$(sessions .name)" old
	empty_session old
	ptctl snapshot && ptctl snapshot
	assert_equal "$(traces .session)" old

	run -1 ptd --config ptd.conf --check
	assert_output --regexp "^ptd: ptd.conf:4: .*'huge'"
	run -1 ptd --config ptd.conf --socket other.sock --spool other
	[[ ! -e other && ! -e other.sock ]]
	configure '[daemon]' 'group = no-such-group'
	run -0 ptd --config ptd.conf --check
	assert_output --partial "there is no group 'no-such-group'"
	configure '[session web]' 'user = no-such-user'
	run -1 ptd --config ptd.conf --check
	assert_output --partial no-such-user
	run -0 ptd --config "$PTD_SOURCE/ptd/ptd.conf" --check
}

@test "a second ptd takes neither the socket nor the spool, and a killed one blocks neither" {
	run_daemon
	run -1 ptd --config ptd.conf --socket "$PTD_SOCKET" --spool other
	assert_output --partial 'another ptd'
	run -1 ptd --config ptd.conf --socket other.sock --spool spool
	assert_output --partial 'another ptd'
	kill -KILL "$DAEMON"
	wait "$DAEMON" || true
	run_daemon
	ptctl status
}

@test "a program that is replaced and then deleted while it runs still decodes" {
	run_daemon
	cp "$CASES" app
	converse ptctl exec job --source soft -- ./app steps 10
	cp /bin/true new && mv new app
	step
	rm app
	ptctl snapshot -o trace.bin
	assert_equal "$(calls_of fib)" "$(fib_calls 10)"
}

@test "SIGTERM finishes a full-mode trace, and the program runs on" {
	run_daemon
	converse ptctl exec job --source soft --mode full -- "$CASES" steps 10
	step
	kill -TERM "$DAEMON"
	wait "$DAEMON"
	step
	step
	wait "$JOB"
	assert_equal "$(calls_of fib spool/job.*.full.bin)" "$(fib_calls 10)"
	assert_exact spool/job.*.full.bin
}

@test "after kill -9 the program runs on, saved traces are whole, and the next ptd keeps the full-mode one" {
	run_daemon
	crash web --source soft
	wait_until logged 'web: saved'
	converse ptctl exec job --source soft --mode full --size 64k -- "$CASES" steps 27
	step
	has_flushed() { (($(calls_of fib spool/job.*.part) > 0)); }
	wait_until has_flushed
	kill -KILL "$DAEMON"
	step
	step
	wait "$JOB"
	run_daemon
	assert_equal "$(traces '"\(.session).\(.trigger)"')" 'web.crash job.full'
	assert_exact spool/web.*.bin
	assert_equal "$(calls_of mark_a spool/job.*.bin)" 1
	assert_equal "$(stat_of '.gaps | map(.cause)' spool/job.*.bin)" '["truncated"]'
}

@test "ptd tells its supervisor when it is ready, and feeds the watchdog" {
	configure '[session web]'
	export PTD_SOCKET=ptd.sock
	run -0 python3 "$PTD_SOURCE/tests/programs/supervisor.py" ptd --config ptd.conf --spool spool
	assert_line 'READY=1 with web'
	assert_line WATCHDOG=1
	assert_line STOPPING=1
}

# example PAGE: the text of its code blocks.
example() {
	sed -n '/^```/,/^```/{/^```/!p}' "$PTD_SOURCE/man/$1.scd"
}

@test "the manual pages' examples work" {
	example ptd.conf.5 >example.conf
	ptd --config example.conf --check
	# shellcheck disable=SC2016 # for the inner shell
	run -0 timeout 60 bash -ec 'trap "kill \$!; wait" EXIT; '"$(example ptd.8 | sed 's|^ptd |&--config /dev/null |')"
	assert_output --regexp 'traces/job\..*\.request\.bin'
}

@test "every config key is in the manual" {
	local word
	# shellcheck disable=SC2013 # each line is one word
	for word in $(sed -n 's/^\t{ "\([a-z-]*\)", .*/\1/p' "$PTD_SOURCE"/{ptd/config/config.c,protocol/settings.c}); do
		grep -qF -e "*$word* =" "$PTD_SOURCE/man/ptd.conf.5.scd" || fail "$word is missing"
	done
}

@test "-o keeps an older file until a crash, and a restart neither wipes that crash nor loses the next" {
	configure '[daemon]' 'report-timeout = 0'
	run_daemon
	echo old >web.bin
	empty_session idle -o web.bin
	ptctl stop idle
	run -0 ptctl exec web --source soft -o web.bin -- true
	assert_equal "$(<web.bin)" old
	crash web -o web.bin
	refute_output --partial ignored
	wait_until logged "web: saved $PWD/web.bin"
	assert_exact web.bin
	cp web.bin first.bin

	crash web -o web.bin
	assert_output --partial 'saves to the spool'
	wait_until logged "web: saved $PWD/spool/"
	cmp web.bin first.bin
	assert_equal "$(ptctl show web --json | jq -r '.crash.stack[0]')" fault
	ptctl exec web -o other.bin -- true
	[[ ! -e other.bin ]]
}

@test "a trace goes to the spool when its output has been moved aside or removed" {
	configure '[daemon]' 'report-timeout = 0'
	run_daemon
	echo old >moved.bin
	local name
	for name in moved removed; do
		ptctl exec $name --source soft --only false --embed none --on fail -o $name.bin -- true
	done
	mv moved.bin kept.bin
	rm removed.bin
	for name in moved removed; do
		run -1 ptctl exec $name -- false
		wait_until logged "$name: saved $PWD/spool/"
	done
	assert_equal "$(<kept.bin)" old
}

@test "a session that could never trace is refused by file and line, and the working one stays" {
	# refuses LINE...: the last is to blame.
	refuses() {
		configure '[session web]' "$@"
		run -1 ptd --config ptd.conf --check
		assert_output --regexp "^ptd: ptd.conf:$(($# + 1)): "
	}
	refuses 'event = intel_pt/bogus/u'
	refuses 'filter = nonsense'
	refuses 'filter = filter main'
	refuses 'size = 1T'
	refuses 'memory = 1M' 'size = 2M'
	refuses 'aux-sample = 4K'
	refuses 'source = sample' 'event = cpu-clok'
	refuses 'source = sample' 'only = web'
	refuses 'source = soft' 'unit = web'
	refuses 'source = soft' 'event = intel_pt//k'
	refuses '[daemon]' 'spool-max-size = 4'
	assert_output --partial 'give a unit'
	configure '[session a]' 'source = soft' 'size = 3M' 'unit = web' 'source = soft,sample' \
		'[session b]' 'size = 3M' 'event = intel_pt/tsc=0/k' 'filter = filter main @ /not/yet'
	ptd --config ptd.conf --check

	configure '[session web]' 'source = soft' 'only = nothing'
	run_daemon
	refuses 'source = soft' 'size = 3M'
	reload
	logged 'keeping the old config: ptd.conf:3: '
	run -7 ptctl exec web -- sh -c 'exit 7'
}
