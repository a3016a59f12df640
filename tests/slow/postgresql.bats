#!/usr/bin/env bats
# A real server with many processes. When a backend crashes, PostgreSQL kills all the others and starts again.
load ../cli/daemon

teardown_file() {
	rm -rf "${PGHOST:?}"
}

setup_file() {
	PGHOST=$(mktemp -d /tmp/ptd-postgresql.XXXXXX)
	export PGHOST PGUSER=tester PGDATABASE=postgres
}

sql() {
	"$bin/psql" --no-psqlrc --quiet --command "$1"
}

is_ready() {
	sql 'select 1' >/dev/null 2>&1
}

# With the soft source a start takes far longer than wait_until allows.
await_server() {
	for _ in {1..10}; do
		wait_until is_ready && return
	done
	return 1
}

start_server() {
	"${as[@]}" ptctl exec db --source soft --size 256k -- "$bin/postgres" -D "$PGHOST/data" -k "$PGHOST" \
		-c listen_addresses= -c fsync=off -c shared_buffers=1MB -c autovacuum=off -c jit=off 2>>server.log 3>&- &
	SERVER=$!
	started+=("$SERVER")
	await_server
}

stop_server() {
	kill -INT "$SERVER"
	wait "$SERVER"
}

# crash_in FUNCTION: gives one of the server's own functions the number 1 for a pointer.
crash_in() {
	local restarts
	restarts=$(grep -c reinitializing server.log) || true
	sql "create or replace function crash(int) returns int language internal as '$1'"
	run ! sql 'select crash(1)'
	has_restarted() { (($(grep -c reinitializing server.log) > restarts)); }
	wait_until has_restarted
	await_server
}

@test "each of PostgreSQL's segfaults leaves one trace, and its signature names the bug" {
	local bin
	bin=$(compgen -G '/usr/lib/postgresql/*/bin/postgres' | tail -n 1)
	[[ $bin ]] || skip "needs PostgreSQL"
	bin=${bin%/*}
	if ((EUID == 0)); then
		use_public_install
		as=(setpriv --reuid 65534 --regid 65534 --clear-groups)
		chown 65534 "$PGHOST"
	fi
	"${as[@]}" "$bin/initdb" --no-sync --username tester --no-locale "$PGHOST/data" >/dev/null 2>&1
	configure '[daemon]' "group = $("${as[@]}" id -gn)"
	run_daemon

	start_server
	crash_in point_distance
	crash_in circle_radius
	stop_server
	start_server
	crash_in point_distance
	stop_server

	wait_until logged 'the report for' 3
	local path culprits=() signatures
	for path in $(traces .path); do
		culprits+=("$(ptdecode "$path" --json | jq -r '.crash | "\(.signal):\(.culprit)"')")
	done
	assert_equal "${culprits[*]}" 'SIGSEGV:point_distance SIGSEGV:circle_radius SIGSEGV:point_distance'
	mapfile -t signatures < <(ptctl traces --json | jq -r '.traces[].signature')
	assert_equal "${signatures[2]}" "${signatures[0]}"
	[[ ${signatures[1]} != "${signatures[0]}" ]]
	assert_equal "$(traces '.bystanders > 0')" 'true true true'
	assert_equal "$(ptctl show db --json | jq -r .crash.culprit)" point_distance
}
