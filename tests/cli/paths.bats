#!/usr/bin/env bats
# Paths and limits as users write them, and the files that a slip must not cost.
load daemon

@test "-o overwrites neither the program, by any of its names, nor a file that it is given" {
	cp /bin/true app
	ln -s app link
	echo 'exit 0' >script
	chmod +x script
	run_daemon
	empty_session web
	refused 125 'overwrite the program' record --source soft -o app -- ./app
	refused 125 'overwrite the program' record --source soft -o %n -- ./link
	refused 125 'overwrite the program' record --source soft -o script -- ./script
	refused 125 'overwrite a file that the command is given' record --source soft -o script -- sh script
	refused 125 'overwrite a program' record --source soft -o app -- sh -c 'exec ./app'
	refused 125 'overwrite the program' exec job --source soft -o link -- ./app
	refused 1 'overwrite a program' snapshot web -o app
	refused 1 'overwrite a program' start job --pid $$ -o app
	cmp app /bin/true
	assert_equal "$(<script)" 'exit 0'

	record --only nothing -o trace.bin -- true
	record --only nothing -o trace.bin -- ls trace.bin
}

@test "a session's -o takes the older file's name and mode, and does not write into it" {
	configure '[daemon]' 'report-timeout = 0'
	run_daemon
	local mode
	for mode in snapshot full; do
		echo old >$mode.bin
		chmod 640 $mode.bin
		ln $mode.bin $mode.link
		run -139 ptctl exec $mode --source soft --mode $mode -o $mode.bin -- "$CASES" fault
		ptctl stop $mode
		assert_exact $mode.bin
		assert_equal "$(<$mode.link) $(stat -c %a $mode.bin)" 'old 640'
	done
}

@test "when the new trace cannot be written, a session's -o still holds the older one" {
	run_daemon
	echo old >web.bin
	converse ptctl exec web --source soft -o web.bin -- "$CASES" steps 1
	prlimit --pid "$DAEMON" --fsize=1000
	kill -SEGV "$TARGET"
	wait "$JOB" || true
	refused 1 'File too large' stop web
	assert_equal "$(<web.bin) $(compgen -G '.ptd-*')" 'old '
}

@test "~ is a home folder wherever a path is taken" {
	# shellcheck disable=SC2088 # for ptctl to expand
	export HOME=$PWD/home PTD_SOCKET='~/socket'
	mkdir home
	cp "$CASES" home/app
	configure '[daemon]' 'spool = ~/traces' 'report-timeout = 0'
	ptd --config ptd.conf --socket=~/socket 2>ptd.log 3>&- &
	started+=($!)
	wait_until logged "saving traces to $HOME/traces"
	# shellcheck disable=SC2088 # for ptctl to expand
	ptctl exec web --source soft --only '~/none' --on 'call:fib@~/app' --filter 'filter fib @ ~/app' -- true
	assert_equal "$(sessions '.on[0] + " " + .filter')" "call:fib@$HOME/app filter fib @ $HOME/app"
	ptctl snapshot --output=~/trace.bin
	[[ -s home/trace.bin && ! -e '~' ]]

	configure '[daemon]' 'spool = ~no-such-user/traces'
	run -1 ptd --config ptd.conf --check
	assert_output --partial "ptd.conf:2: '~no-such-user'"
}

@test "1M is a month, with a warning, and an age needs its unit" {
	mkdir spool
	local age
	for age in '20 days' '40 days'; do
		touch "spool/${age// /}.$(date -u -d "$age ago" +%Y%m%d-%H%M%S).000.crash.bin"
	done
	configure '[daemon]' 'spool-max-age = 1M' 'report-timeout = 90' 'on-save-timeout = infinity' 'rate-interval = 1h 30min'
	run_daemon
	assert_equal "$(traces .session)" 20days
	assert_equal "$(grep -c 'M means months' ptd.log)" 1
	logged 'ptd.conf:2: '

	configure '[daemon]' 'spool-max-age = 30'
	run -1 ptd --config ptd.conf --check
	run -0 record --only nothing --timeout 5M -- true
	assert_output --partial 'M means months'
}

@test "others cannot list the spool, unless it is a folder with other uses, which ptd warns of" {
	mkdir -m 755 spool
	run_daemon
	assert_equal "$(stat -c %a spool)" 711
	kill "$DAEMON"
	wait "$DAEMON"

	chmod 755 spool
	touch spool/letter.txt
	run_daemon
	assert_equal "$(stat -c %a spool)" 755
	logged 'every user can list'
}
