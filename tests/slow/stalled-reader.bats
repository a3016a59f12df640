#!/usr/bin/env bats
# ptctl record -o - when the reader of its trace is slow, or has stopped.
load ../cli/soft

@test "--timeout ends the command and ptctl when nothing reads the trace" {
	mkfifo pipe
	exec {stalled}<>pipe
	# shellcheck disable=SC2016 # for the inner shell
	run -124 bash -c 'exec timeout -s KILL 30 ptctl record --source soft --timeout 3s -o - -- sh -c "$0" >pipe' \
		'echo $$ >pid; while :; do :; done'
	assert_output --partial 'nothing reads it'
	has_ended "$(<pid)"
	exec {stalled}<&-
}

@test "--timeout waits for a reader that is only slow" {
	slowly() {
		for _ in 1 2 3 4 5; do
			dd bs=16k count=1 status=none
			sleep 0.9
		done
		cat
	}
	record --timeout 200ms -o - -- "$CASES" steps 1 < <(sleep 5 3>&-) | slowly >trace.bin
	assert_exact
}
