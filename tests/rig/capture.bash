# What the tests of the hw source share. The functions below `in_guest` run where intel_pt is.

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	STEPS=$(steps -static)
	export STEPS
}

# steps FLAG...: builds the workload.
steps() {
	program capture-steps.c -O1 -fno-inline "$@"
}

# How often fib(N) calls itself, the first call included: 2 fib(N + 1) - 1.
calls_of() {
	local n=$1 a=1 b=1
	for (( ; n > 0; n--)); do
		((b += a, a = b - a))
	done
	echo $((2 * a - 1))
}

# calls TRACE FUNCTION [PTDECODE-OPTION...]
calls() {
	ptdecode "$1" --format profile --json "${@:3}" 2>/dev/null |
		jq --arg name "$2" '[.functions[] | select(.name == $name).calls] | add // 0'
}

stats() {
	ptdecode "$1" --format stats --json 2>/dev/null | jq -r "$2"
}

# perf_script TRACE OPTION...
perf_script() {
	HOME=$PWD perf script -f -i "$@"
}

assert_perf_counts_the_same() {
	assert_equal "$(perf_script "$1" --itrace=i1i -F ip | wc -l)" "$(stats "$1" .instructions)"
}

assert_no_gaps() {
	assert_equal "$(stats "$1" '.gaps | tojson')" '[]'
}

# assert_gaps TRACE REGEX: there are gaps, and their causes all match.
assert_gaps() {
	assert_regex "$(stats "$1" '[.gaps[].cause] | unique | join(" ")')" "^($2)( ($2))*$"
}

# assert_fib_per_thread TRACE N...: the threads that ran fib called it as fib(N) does, in any order.
assert_fib_per_thread() {
	local trace=$1 tid n
	shift
	assert_equal "$(for tid in $(stats "$trace" '.threads[].tid'); do calls "$trace" fib --tid "$tid"; done |
		grep -vx 0 | sort -n | xargs)" "$(for n; do calls_of "$n"; done | sort -n | xargs)"
}

# in_guest COMMAND...: runs it in a fresh local folder, since sockets and rings' worth of writes do not suit the shared
# one. Afterwards it ends what was left running and brings back the traces and the JSON files.
in_guest() {
	guest with_scratch_folder "$@"
}

with_scratch_folder() {
	results=$PWD
	cd "$(mktemp -d)" || return
	chmod 777 .
	trap leave_scratch_folder EXIT
	# A program's start-up takes 500 traps for each variable that it inherits.
	local name
	for name in $(compgen -e); do
		[[ $name == PATH || $name == PTD_SOCKET || $name == *SAN_OPTIONS ]] || export -n "${name?}"
	done
	"$@"
}

leave_scratch_folder() {
	local status=$? job
	set +e
	for job in $(jobs -p); do
		kill -KILL "$job"
	done 2>/dev/null
	wait 2>/dev/null
	((status == 0)) || cat ./*.log >&2
	cp ./*.bin ./*.json ./*.log "$results" 2>/dev/null
	rm -rf "$PWD"
	exit "$status"
}

record() {
	ptctl record --source hw -o trace.bin "$@"
}

# start_daemon [NAME]
start_daemon() {
	local name=${1:-ptd}
	export PTD_SOCKET=$PWD/$name.socket
	ptd --config /dev/null --socket "$PTD_SOCKET" --spool "$PWD/$name.spool" 2>"$name.log" &
	# shellcheck disable=SC2034 # used by the tests
	daemon=$!
	wait_until test -S "$PTD_SOCKET"
}

# start_target COMMAND...: sets `target`, and returns once that has said "waiting".
start_target() {
	mkfifo input output
	exec {to_target}<>input {from_target}<>output
	"$@" <input >output &
	# shellcheck disable=SC2034 # used by the tests
	target=$!
	await_target
}

await_target() {
	read -r -u "$from_target" _
}

# Lets the target past a `wait` step, up to its next "waiting".
step_target() {
	echo >&"$to_target"
	await_target
}

as_user() {
	setpriv --reuid user1 --regid user1 --clear-groups "$@"
}

# with_paranoid LEVEL COMMAND...
with_paranoid() {
	local file=/proc/sys/kernel/perf_event_paranoid before status=0
	before=$(<$file)
	echo "$1" >$file
	"${@:2}" || status=$?
	echo "$before" >$file
	return $status
}
