# Shared by the tests of a running ptd. They use the soft source, which works on any machine.
load ../cli/soft

teardown() {
	local pid
	for pid in "${started[@]}"; do
		{ kill -KILL "$pid" && wait "$pid"; } 2>/dev/null || true
	done
	[[ ${BATS_TEST_COMPLETED:-} || ! -e ptd.log ]] || grep '^ptd: ' ptd.log | tail
}

# run_daemon [WRAPPER...]: starts ptd on the test's ptd.conf, with its log in ptd.log and its traces in spool/.
run_daemon() {
	export PTD_SOCKET=$BATS_TEST_TMPDIR/ptd.sock
	touch ptd.conf
	: >ptd.log
	"$@" ptd --config ptd.conf --socket "$PTD_SOCKET" --spool spool 2>>ptd.log 3>&- &
	DAEMON=$!
	started+=("$DAEMON")
	wait_until logged 'ready; saving'
}

# configure LINE...
configure() {
	printf '%s\n' "$@" >ptd.conf
}

# logged TEXT [COUNT]: on at least that many lines.
logged() {
	(($(grep -cF -e "$1" ptd.log) >= ${2:-1}))
}

# Returns once ptd has taken or refused the config.
reload() {
	local before
	before=$(config_verdicts)
	kill -HUP "$DAEMON"
	wait_until has_more_config_verdicts_than "$before"
}

config_verdicts() {
	grep -c 'the \(old \)\?config' ptd.log || true
}

has_more_config_verdicts_than() {
	(($(config_verdicts) > $1))
}

# refused STATUS WORDS ARGUMENT...: ptctl prints one line, which has those words.
refused() {
	run "-$1" "${as[@]}" ptctl "${@:3}"
	# shellcheck disable=SC2154 # run sets it
	assert_equal "${#lines[@]}" 1
	assert_output --partial -- "$2"
}

# sessions JQ-FILTER: applied to each session, on one line.
sessions() {
	"${as[@]}" ptctl status --json | jq -r ".sessions | map($1) | join(\" \")"
}

# traces JQ-FILTER: likewise.
traces() {
	"${as[@]}" ptctl traces --json | jq -r ".traces | map($1) | join(\" \")"
}

# empty_session NAME [OPTION...]: one that has a source, but has recorded nothing.
empty_session() {
	"${as[@]}" ptctl exec "$1" --source soft --only nothing "${@:2}" -- true
}

descriptors() {
	find "/proc/$DAEMON/fd" -type l | wc -l
}

# has_descriptors COUNT: at most that many.
has_descriptors() {
	(($(descriptors) <= $1))
}

# What ptctl is run under by the functions above.
as=()
