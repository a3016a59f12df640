#!/usr/bin/env bats
# gzip's tests, two servers under load, and two programs with JIT compilers.
load common
load gzip

teardown() {
	[[ -z ${SERVER:-} ]] || kill "$SERVER" 2>/dev/null || true
	[[ -z ${WORK:-} ]] || rm -rf "$WORK"
}

# serve SOCKET COMMAND...: starts it in the background, and waits until it listens.
serve() {
	local tries
	rm -f "$1"
	"${@:2}" >>server.log 2>&1 3>&- &
	SERVER=$!
	for ((tries = 0; tries < 1200; tries++)); do
		[[ -S $1 ]] && return
		sleep 0.1
	done
	fail "the server did not start: $(<server.log)"
}

await_end() {
	local status=0
	wait "$SERVER" || status=$?
	SERVER=
	echo "status $status"
}

@test "gzip's tests" {
	local tree=$PTD_SOURCE/build/bench/gzip way
	build_gzip "$tree"
	for way in native recorded; do
		[[ $way == native ]] || local wrapper="ptctl record -q --only $tree/gzip -o $PWD/traces/%n.%p.bin --"
		mkdir -p traces
		make -s -C "$tree/tests" check TESTS="$(gzip_tests "$tree")" LOG_COMPILER="${wrapper:-}" |
			sed -nE 's/^([A-Z]+): ([a-z].*)/\2 \1/p' >"$way"
	done
	assert_same_results 20
	assert_exact traces
}

@test "pgbench on PostgreSQL" {
	local bin as=() way
	bin=$(dirname "$(find /usr/lib/postgresql -name initdb | sort | tail -n 1)")
	if ((EUID == 0)); then
		use_public_install
		as=(setpriv --reuid 65534 --regid 65534 --clear-groups)
	fi
	# A socket's path is short, and PostgreSQL does not run as root.
	WORK=$(mktemp -d /tmp/ptd-suites.XXXXXX)
	chmod 777 "$WORK" && cd "$WORK"
	export PGHOST=$WORK PGUSER=tester PGDATABASE=postgres
	for way in native recorded; do
		[[ $way == native ]] || local wrapper=(ptctl record --source soft -q --no-report -o trace.bin --)
		"${as[@]}" "$bin/initdb" --no-sync --username tester --no-locale "$way.data" >/dev/null
		serve .s.PGSQL.5432 "${as[@]}" "${wrapper[@]}" "$bin/postgres" -D "$way.data" -k "$WORK" -h '' -c fsync=off
		until "$bin/pg_isready" -q; do sleep 0.1; done
		{
			"$bin/pgbench" -i -q 2>/dev/null
			"$bin/pgbench" --client 4 --transactions 250 --random-seed 1 | grep '^number of'
			"$bin/psql" -Atc 'select sum(abalance), (select sum(delta) from pgbench_history) from pgbench_accounts'
			kill -INT "$(head -n 1 "$way.data/postmaster.pid")"
			await_end
		} >"$way"
	done
	diff native recorded
	grep 1000/1000 recorded
	assert_exact trace.bin
}

@test "Redis, to its DEBUG SEGFAULT" {
	local way cli=(redis-cli -s server.socket)
	for way in native recorded; do
		[[ $way == native ]] || local wrapper=(recorded --)
		serve server.socket "${wrapper[@]}" redis-server --port 0 --unixsocket server.socket --save '' \
			--enable-debug-command yes
		{
			redis-benchmark -s server.socket -n 5000 -t incr,lpush -q >/dev/null
			printf '%s\n' 'get counter:__rand_int__' 'llen mylist' 'set f 10.5' 'incrbyfloat f 0.1' | "${cli[@]}"
			"${cli[@]}" debug segfault 2>/dev/null || true
			await_end
		} >"$way"
	done
	diff native recorded
	assert_equal "$(xargs <recorded)" '5000 5000 OK 10.6 status 139'
	assert_equal "$(grep -c 'BUG REPORT END' server.log)" 2
	assert_exact
}

@test "node" {
	node "$PTD_SOURCE/bench/workloads/words.js" >native
	recorded -- node "$PTD_SOURCE/bench/workloads/words.js" | cmp native -
	assert_exact
}

@test "javac" {
	javac -d native "$PTD_SOURCE/bench/workloads/Words.java"
	recorded -- javac -d recorded "$PTD_SOURCE/bench/workloads/Words.java"
	cmp {native,recorded}/Words.class
	assert_exact
}
