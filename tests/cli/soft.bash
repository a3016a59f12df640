# Shared by the tests of the soft source and of the test wrapper.
load ../cli/common

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	CASES=$(program soft-cases.c -O0)
	export CASES
	ulimit -Sc 0
	started=()
}

teardown() {
	local pid
	for pid in "${started[@]}"; do
		kill -KILL "$pid" 2>/dev/null || true
	done
}

# record [OPTION...] -- COMMAND...
record() {
	timeout 60 ptctl record --source soft "$@"
}

# calls_of FUNCTION [TRACE [OPTION...]]
calls_of() {
	ptdecode "${2:-trace.bin}" "${@:3}" --format profile --json 2>/dev/null |
		jq --arg name "$1" '[.functions[] | select(.name == $name).calls] | add // 0'
}

# stat_of JQ-FILTER [TRACE]
stat_of() {
	ptdecode "${2:-trace.bin}" --format stats --json 2>/dev/null | jq -c "$1"
}

# No gaps, and both engines agree.
assert_exact() {
	run -0 ptdecode "${1:-trace.bin}" --verify --strict --format stats
}

# How many calls the test program's fib(N) makes.
fib_calls() {
	local a=0 b=1 i
	for ((i = 0; i <= $1; i++)); do
		b=$((a + b)) a=$((b - a))
	done
	echo $((2 * a - 1))
}

perf_addresses() {
	perf script -i "$1" --itrace=i1ie -F ip | xargs printf '%16s\n' | tr ' ' 0
}

wait_until() {
	local deadline=$((SECONDS + 30))
	until "$@"; do
		((SECONDS < deadline)) || return 1
		sleep 0.02
	done
}

has_ended() {
	[[ ! -e /proc/$1 ]] || grep -qs '^State:.Z' "/proc/$1/status"
}

start_daemon() {
	export PTD_SOCKET=$BATS_TEST_TMPDIR/ptd.sock
	ptd --config /dev/null --socket "$PTD_SOCKET" --spool "$BATS_TEST_TMPDIR/spool" 2>ptd.log 3>&- &
	DAEMON=$!
	started+=("$DAEMON")
	wait_until ptctl status >/dev/null 2>&1
}

# converse COMMAND...: starts it in the background, and waits until it says "ready PID". Sets JOB and TARGET.
converse() {
	mkfifo to from
	"$@" <to >from 2>stderr 3>&- &
	JOB=$!
	exec {TO}>to {FROM}<from
	started+=("$JOB")
	read -r -t 30 -u "$FROM" _ TARGET
	started+=("$TARGET")
}

# Lets it take one step, and sets REPLY to what it says next.
step() {
	echo >&"$TO"
	read -r -t 30 -u "$FROM"
}

# as_native COMMAND...: the same output and status, which it leaves in $output and $status, and an exact trace.
# shellcheck disable=SC2154 # set by run
as_native() {
	run --separate-stderr "$@"
	((status != 77)) || skip "this machine does not have that"
	local native="$status $output"
	run --separate-stderr record -q -- "$@"
	assert_equal "$status $output" "$native"
	ptdecode trace.bin --verify --strict --format stats
}
