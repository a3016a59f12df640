# A foreground ptd, and programs that wait to be told. A file's tests share one ptd, and call their session "test".

# Loading common.bash for each test has undone what setup_daemon exported.
[[ -z ${SCRATCH:-} ]] || PTD_SOCKET=$SCRATCH/socket

setup_daemon() {
	[[ ${PTD_RIG_GUEST:-} || $EUID == 0 ]] || skip "needs root, for BPF"
	SCRATCH=$(guest mktemp -d /tmp/ptd-test.XXXXXX)
	export SCRATCH PTD_SOCKET=$SCRATCH/socket SPOOL=$SCRATCH/spool
	guest run_daemon
}

teardown_daemon() {
	[[ -z ${SCRATCH:-} ]] || guest remove_daemon
}

# crash_of TRACE JQ-FILTER: reads a field of the decoded crash.
crash_of() {
	ptdecode "$1" --json | jq -r ".crash | $2"
}

# calls_in TRACE FUNCTION
calls_in() {
	ptdecode "$1" --format profile --json | jq --arg name "$2" '[.functions[] | select(.name == $name).calls] | add // 0'
}

# gaps_in TRACE: their causes, on one line. The engines must agree.
gaps_in() {
	ptdecode "$1" --format stats --json --verify | jq -r '"[" + ([.gaps[].cause] | unique | join(" ")) + "]"'
}

assert_trace_count() {
	assert_equal "$(find . -name '*.bin' | wc -l)" "$1"
}

# The functions below run through `guest`.

# run_daemon [WRAPPER...]
run_daemon() {
	chmod 755 "$SCRATCH"
	printf '%s\n' '[daemon]' 'report-timeout = 0' >"$SCRATCH/ptd.conf"
	rm -f "$PTD_SOCKET"
	"$@" ptd --config "$SCRATCH/ptd.conf" --socket "$PTD_SOCKET" --spool "$SPOOL" >>"$SCRATCH/log" 2>&1 &
	echo $! >"$SCRATCH/ptd.pid"
	wait_until test -S "$PTD_SOCKET"
}

has_ended() {
	local state
	! read -r _ _ state _ 2>/dev/null <"/proc/$1/stat" || [[ $state == Z ]]
}

end_process() {
	kill -KILL "$1" 2>/dev/null || true
	wait_until has_ended "$1"
}

kill_daemon() {
	end_process "$(<"$SCRATCH/ptd.pid")"
}

remove_daemon() {
	kill_daemon
	rm -r "$SCRATCH"
}

# Leaves ptd with no session and an empty spool, and prints what it has logged.
reset_daemon() {
	local pid
	: >>"$SCRATCH/pids"
	kill -CONT "$(<"$SCRATCH/ptd.pid")"
	ptctl stop test 2>/dev/null || true
	while read -r pid; do
		end_process "$pid"
	done <"$SCRATCH/pids"
	echo "$(<"$SCRATCH/log")"
	: >"$SCRATCH/log"
	rm -f "$SCRATCH/pids" "$SPOOL"/*.bin
}

is_reading_input() {
	[[ $(<"/proc/$1/syscall") == '0 0x0 '* ]]
}

# spawn COMMAND...: starts it with `go` for its input, and sets `pid`. Its output goes to $SCRATCH/output.
spawn() {
	mkfifo "$SCRATCH/input.$BASHPID.$((++spawned))"
	exec 7<>"$SCRATCH/input.$BASHPID.$spawned"
	"$@" <&7 >"$SCRATCH/output" &
	pid=$!
	echo "$pid" >>"$SCRATCH/pids"
}

go() {
	echo >&7
}

# has_said TEXT [TIMES]
has_said() {
	local line count=0
	while read -r line; do
		[[ $line != "$1"* ]] || count=$((count + 1))
	done <"$SCRATCH/output"
	((count >= ${2:-1}))
}

# attach 'CAPTURE-OPTIONS' COMMAND...: starts it, and traces it from where it waits for `go`.
attach() {
	local options
	read -ra options <<<"$1"
	spawn "${@:2}"
	wait_until is_reading_input "$pid"
	ptctl start test --pid "$pid" --source hw "${options[@]}"
}

# Lets a program run to its end while ptd cannot, as on a machine too busy to wake it in time.
go_while_daemon_sleeps() {
	local daemon=${1:-$(<"$SCRATCH/ptd.pid")}
	kill -STOP "$daemon"
	go
	wait "$pid" || true
	kill -CONT "$daemon"
}

spool_holds() {
	local traces=("$SPOOL"/*.bin)
	[[ -e ${traces[0]} ]] && ((${#traces[@]} >= $1))
}

# copy_traces: copies the spool's traces to the test's folder as N.bin, by session and then by age.
copy_traces() {
	local path n=0
	for path in "$SPOOL"/*.bin; do
		cp "$path" $((++n)).bin
	done
}

# collect_traces COUNT: waits for that many, and then ends the session, so that one too many would be there as well.
collect_traces() {
	wait_until spool_holds "$1"
	ptctl stop test >&2
	copy_traces
}
