#!/usr/bin/env bats
# Real servers. A crash must name the function that gdb names for the same crash, and a slow request what made it slow.
load ../cli/common

setup() {
	command -v gdb >/dev/null || skip "needs gdb"
	# A socket's path is short, and PostgreSQL runs as another user.
	WORK=$(mktemp -d /tmp/ptd-servers.XXXXXX)
	chmod 777 "$WORK"
	cd "$WORK" || return
	as=()
}

teardown() {
	[[ -z ${SERVER:-} ]] || kill "$SERVER" 2>/dev/null || true
	[[ -z ${WORK:-} ]] || rm -rf "$WORK"
}

# under_gdb COMMAND...: the name of the innermost frame outside libc at the first fault is what gdb_names() gives.
under_gdb() {
	"${as[@]}" gdb -nx -batch -iex 'set debuginfod enabled off' -ex run -ex backtrace --args "$@" >gdb.log 2>&1
}

gdb_names() {
	grep '^#' gdb.log | grep -v 'libc\.so\| at \.\./sysdeps' | sed -E 's/^#[0-9]+ +(0x[0-9a-f]+ in )?//; s/ .*//; q'
}

# record CAPTURE-FLAG... -- COMMAND...
record() {
	"${as[@]}" ptctl record --source soft -q --no-report -o trace.bin "$@" >server.log 2>&1
}

# serve FUNCTION ARGUMENT...: runs it in the background, until there is a server.socket.
serve() {
	rm -f server.socket
	"$@" 3>&- &
	SERVER=$!
	local tries
	for ((tries = 0; tries < 1200; tries++)); do
		[[ -S server.socket ]] && return
		sleep 0.1
	done
	fail "the server did not start: $(cat ./*.log)"
}

await_end() {
	STATUS=0
	wait "$SERVER" || STATUS=$?
	SERVER=
}

assert_crash_as_in_gdb() {
	assert [ -n "$(gdb_names)" ]
	refute [ "$(gdb_names)" = '??' ]
	assert_equal "$(ptdecode trace.bin --json | jq -r '.crash | "\(.cause) \(.signal) \(.culprit)"')" "fault SIGSEGV $(gdb_names)"
}

# share_of FUNCTION CALLEE: the percentage of FUNCTION's slowest call that went to CALLEE, under the caller where that took longest.
share_of() {
	ptdecode trace.bin --format slowest --function "$1" --json |
		jq --arg name "$2" '100 * (.breakdown | map(select(.function == $name))[0].duration_ns) / .slowest.duration_ns | floor'
}

@test "Redis's DEBUG SEGFAULT is told at the fault, and not in the memory test that its handler runs" {
	command -v redis-server >/dev/null || skip "needs redis-server"
	local redis=(redis-server --port 0 --unixsocket server.socket --save '' --enable-debug-command yes) way
	for way in under_gdb 'record --mode snapshot --on crash --'; do
		# shellcheck disable=SC2086 # a function and its flags
		serve $way "${redis[@]}"
		redis-cli -s server.socket debug segfault 2>/dev/null || true
		await_end
	done
	assert_crash_as_in_gdb
	assert_equal "$STATUS $(ptdecode trace.bin --json | jq -r .signal)" '139 SIGSEGV'
}

use_postgresql() {
	local bin
	bin=$(compgen -G '/usr/lib/postgresql/*/bin/postgres' | tail -n 1)
	[[ $bin ]] || skip "needs PostgreSQL"
	if ((EUID == 0)); then
		use_public_install
		as=(setpriv --reuid 65534 --regid 65534 --clear-groups)
	fi
	"${as[@]}" "${bin%/*}/initdb" --no-sync --username tester --no-locale data >/dev/null 2>&1
	postgres=("$bin" --single -D data -c fsync=off -c shared_buffers=1MB -c jit=off postgres)
}

@test "a PostgreSQL backend's crash names the function that gdb names" {
	use_postgresql
	"${as[@]}" "${postgres[@]}" >/dev/null <<<"create function crash(int) returns int language internal as 'circle_radius'"
	under_gdb "${postgres[@]}" <<<'select crash(1)'
	record --mode snapshot --on crash -- "${postgres[@]}" <<<'select crash(1)' || true
	assert_crash_as_in_gdb
}

@test "slowest names pg_sleep for PostgreSQL's one slow query" {
	use_postgresql
	printf 'select %s\n' 1 2 'pg_sleep(1)' 3 4 | record -e intel_pt/cyc/u -- "${postgres[@]}"
	assert [ "$(share_of PortalRun pg_sleep)" -ge 80 ]
	ptdecode trace.bin --format slowest --function PortalRun | grep '^Longest .*epoll_wait, under Wait'
}

use_nginx() {
	PATH+=:/usr/sbin
	command -v nginx >/dev/null || skip "needs nginx"
	cat >nginx.conf <<-END
		daemon off; master_process off; pid nginx.pid; error_log error.log;
		events {}
		http {
			access_log off;
			client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
			server { listen unix:$WORK/server.socket; location / { root .; gzip on; gzip_types *; } }
		}
	END
	nginx=(nginx -p "$WORK" -c nginx.conf -e error.log)
}

fetch() {
	curl --silent --unix-socket server.socket "${@:2}" "http://localhost/$1"
}

@test "a crash in nginx names the function that gdb names" {
	use_nginx
	gcc -shared -fPIC -o spoiler.so "$PTD_SOURCE/tests/programs/wild-memory.c"
	local way
	for way in under_gdb 'record --mode snapshot --on crash --'; do
		# shellcheck disable=SC2086 # a function and its flags
		serve $way env LD_PRELOAD="$WORK/spoiler.so" "${nginx[@]}"
		fetch absent >/dev/null
		touch spoil
		fetch absent || true
		await_end
		rm spoil
	done
	assert_crash_as_in_gdb
}

@test "slowest names the deflate calls for nginx compressing a large file" {
	use_nginx
	# It is small once compressed, so the server does not wait for its client to read.
	yes "$(seq 1000)" | head -c 32M >large
	echo small >small
	serve record -e intel_pt/cyc/u -- "${nginx[@]}"
	local file
	for file in small small large small; do
		fetch "$file" --compressed | cmp - "$file"
	done
	kill -QUIT "$(<nginx.pid)"
	await_end
	assert [ "$(share_of ngx_http_core_run_phases deflate)" -ge 50 ]
	ptdecode trace.bin --format slowest --function ngx_http_core_run_phases | grep '^Longest .* in deflate '
}
