#!/usr/bin/env bats
# The installed units under systemd as PID 1. The tests share one running ptd.
# shellcheck disable=SC2154 # spawn sets pid
load rig
load daemon

# write_unit NAME LINE...
write_unit() {
	printf '%s\n' '[Service]' "${@:2}" >"/etc/systemd/system/$1.service"
}

install_ptd() {
	local folder
	for folder in etc var; do
		cp -r "$PTD_PREFIX/$folder" "/tmp/$folder"
		mount --bind "/tmp/$folder" "$PTD_PREFIX/$folder"
	done
	cp "$PTD_PREFIX"/lib/systemd/system/* /etc/systemd/system
	systemd-sysusers "$PTD_PREFIX/lib/sysusers.d/ptd.conf"
	mkdir -p "$SCRATCH" /opt "$DROP_INS" /etc/systemd/system/ptd.service.d
	# A host that is busy must not look like a ptd that hangs.
	printf '%s\n' '[Service]' WatchdogSec=10min >/etc/systemd/system/ptd.service.d/patience.conf
	cp "$@" /opt
	mkfifo /run/flaky.input

	write_unit flaky "ExecStart=$CRASHES when-told" StandardInput=file:/run/flaky.input Restart=on-failure User=user1
	write_unit doomed "ExecStart=$PTD_PREFIX/bin/ptctl exec doomed -- $CRASHES at-once"
	write_unit steady Type=notify "ExecStart=$PTD_PREFIX/bin/ptctl exec steady -- /opt/service" \
		'ExecReload=kill -HUP $MAINPID' "StandardOutput=truncate:$SCRATCH/output" User=user1 SupplementaryGroups=ptd
	printf '%s\n' '[session doomed]' 'unit = doomed.service' 'size = 256K' >"$DROP_INS/doomed.conf"
	systemctl start ptd
}

setup_file() {
	need_guest
	export SCRATCH=/tmp/scratch SPOOL=$PTD_PREFIX/var/spool/ptd DROP_INS=$PTD_PREFIX/etc/ptd/ptd.conf.d
	export CRASHES=/opt/crashes
	cd "$BATS_FILE_TMPDIR" || return
	guest install_ptd "$(program rig/crashes.c -static)" "$(program rig/service.c -static)"
}

setup() {
	unset PTD_SOCKET
	cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
	[[ ${BATS_TEST_COMPLETED:-} ]] || guest journalctl --no-pager -n 60
}

main_pid() {
	systemctl show --property MainPID --value "$1"
}

# await_journal COUNT PATTERN: prints that many lines of ptd's that match, once they are there.
await_journal() {
	local journal
	exec {journal}< <(exec journalctl -u ptd --follow --lines all --output cat)
	grep -m "$1" -E "$2" <&"$journal"
	kill $!
	exec {journal}<&-
}

crash_three_times() {
	local crash
	exec 7<>/run/flaky.input
	systemctl start flaky
	ptctl snapshot on crash --unit flaky >&2
	for crash in 1 2 3; do
		await_journal $crash 'flaky: attached' >&2
		if ((crash == 2)); then
			systemctl start doomed
			ptctl record --source hw -o recorded.trace -- "$CRASHES" survive
		fi
		go
	done
	await_journal 4 '^Culprit'
	systemctl stop flaky
	ptctl stop flaky >&2
	copy_traces
	journalctl -u ptd PTD_SIGNAL=SIGSEGV --output json >entries.json
	ptctl show flaky >shown
}

@test "a service that crashes three times leaves three traces, while another unit and a command are traced too" {
	run -0 --separate-stderr guest crash_three_times
	assert_equal "$(grep -c write_to_nowhere <<<"$output")" 4
	assert_equal "$(jq -r '"\(.PTD_SESSION):\(.OBJECT_SYSTEMD_UNIT)"' entries.json | sort | xargs)" \
		"doomed:doomed.service flaky:flaky.service flaky:flaky.service flaky:flaky.service"
	grep -q '^Culprit .*write_to_nowhere' shown

	assert_trace_count 4
	assert_equal "$(for trace in {2,3,4}.bin; do crash_of "$trace" '"\(.culprit) \(.pid)"'; done | sort -u |
		grep -c write_to_nowhere)" 3
	assert_equal "$(crash_of 1.bin '"\(.stack | first) \(.stack | last)"')" "write_to_nowhere _start"
	assert_equal "$(calls_in recorded.trace recover)" 1
}

@test "systemd-analyze finds nothing wrong with the units, and gives the documented score" {
	run -0 systemd-analyze verify --man=no "$PTD_PREFIX"/lib/systemd/system/ptd.{service,socket}
	assert_output ''
	run -0 systemd-analyze security --offline=yes --no-pager "$PTD_PREFIX/lib/systemd/system/ptd.service"
	[[ $output =~ exposure\ level\ for\ ptd.service:\ ([0-9.]+) ]]
	local score=${BASH_REMATCH[1]} version page=$PTD_SOURCE/docs/systemd.md
	version=$(systemd-analyze --version | awk '{ print $2; exit }')
	grep -qF " in systemd $version" "$page" || skip "each systemd scores in its own way, and the manual has no score for $version"
	grep -qF " $score in systemd $version" "$page"
}

start_and_reload() {
	systemctl start steady
	systemctl reload steady
	wait_until has_said reloaded
	ptctl snapshot steady -o steady.bin
	systemctl stop steady
	ptctl stop steady
}

@test "ptctl exec keeps Type=notify and reload working, and misses no instruction" {
	guest start_and_reload
	assert_equal "$(calls_in steady.bin main) $(calls_in steady.bin notify) $(calls_in steady.bin reload)" "1 1 1"
	assert_equal "$(gaps_in steady.bin)" '[]'
}

reload_config() {
	printf '%s\n' '[session added]' 'unit = added.service' 'size = 64K' >"$DROP_INS/added.conf"
	systemctl reload ptd
	await_journal 1 'reloaded the config'
	echo 'sise = 1M' >>"$DROP_INS/added.conf"
	refused failed systemctl reload ptd
	await_journal 1 'added.conf.*sise'
	rm "$DROP_INS/added.conf"
	ptctl status added
	ptctl stop added
}

# bats test_tags=full
@test "systemctl reload adds a session, and keeps it when the config has gone bad" {
	guest reload_config
}

sandboxed_triggers() {
	cp "$CRASHES" /tmp/short-lived
	ptctl record --name sandboxed --source "$1" --mode snapshot --on call:recover -o trace.bin -- /tmp/short-lived survive
}

# bats test_tags=full
@test "the sandbox lets ptd set breakpoints" {
	guest sandboxed_triggers hw
	assert_equal "$(calls_in trace.bin write_to_nowhere)" 1
}

# bats test_tags=full
@test "the sandbox lets ptd use the soft source" {
	guest sandboxed_triggers soft
	assert_equal "$(calls_in trace.bin write_to_nowhere)" 1
}

switches_of() {
	awk '/ctxt_switches/ { sum += $2 } END { print sum }' "/proc/$1"/task/*/status
}

wake_by_socket() {
	local daemon before
	systemctl stop ptd.service
	spawn "$CRASHES" when-told
	wait_until is_reading_input "$pid"
	ptctl start quiet --pid "$pid" >&2
	ptctl stop doomed >&2
	daemon=$(main_pid ptd)
	before=$(switches_of "$daemon")
	sleep 3
	echo $(($(switches_of "$daemon") - before)) "$(awk '/^Rss/ { sum += $2 } END { print sum }' "/proc/$daemon/status")" \
		"$(awk '/perf_event/ { ring = 1 } /^Rss:/ { sum += ring * $2; ring = 0 } END { print sum }' "/proc/$daemon/smaps")"
	ptctl stop quiet >&2
}

# bats test_tags=full
@test "the socket starts ptd, which with one quiet session sleeps, and holds under 16 MB beside its rings" {
	run -0 --separate-stderr guest wake_by_socket
	read -r switches kilobytes ring_kilobytes <<<"$output"
	((switches <= 1)) # the watchdog's turn may have come
	((kilobytes - ring_kilobytes < 16000))
}

# as USER COMMAND...: as a member of the ptd group.
as() {
	setpriv --reuid "$1" --regid "$1" --groups ptd "${@:2}"
}

# refused PATTERN COMMAND...
refused() {
	local message
	if message=$("${@:2}" 2>&1) || [[ ! $message =~ $1 ]]; then
		echo "${*:2} was not refused with '$1', and said: $message"
		return 1
	fi
}

spawn_as() {
	spawn setpriv --reuid "$1" --regid "$1" --clear-groups "$2" when-told
	wait_until is_reading_input "$pid"
}

overreach() {
	local own setuid trace
	install -m 4755 -o user1 "$CRASHES" /opt/setuid
	spawn_as user2 /opt/setuid
	setuid=$pid
	spawn_as user2 "$CRASHES"
	own=$pid
	spawn_as user1 "$CRASHES"
	as user1 ptctl start private --pid "$pid" --size 64K
	trace=$(as user1 ptctl snapshot private)
	as user1 ptctl traces | grep -q private

	refused 'another user' as user2 ptctl start theirs --pid "$pid"
	refused setuid as user2 ptctl start setuid --pid "$setuid"
	refused root as user2 ptctl start cpus --cpu 0
	refused kernel as user2 ptctl start kernel --pid "$own" -e intel_pt//k
	refused group setpriv --reuid user2 --regid user2 --clear-groups ptctl start outsider --pid "$own"
	for command in snapshot stop pause stream status; do
		refused private as user2 ptctl $command private
	done
	refused . as user2 ptctl show "${trace##*/}"
	refused denied as user2 cat "$trace"
	[[ $(as user2 ptctl traces && as user2 ptctl status) != *private* ]]

	as user2 ptctl start own --pid "$own" --size 64K
	as user1 ptctl stop private
}

@test "a user traces their own process, but not another's, a setuid one or a CPU, and sees no other's traces" {
	guest overreach
}

# each_service COMMAND...: adds the name of each service that outlast_daemon runs.
each_service() {
	local name
	for name in by-unit by-alias by-exec; do
		"$@" $name
	done
}

is_traced() {
	[[ $(ptctl status "$1") == "$1: tracing"* ]]
}

start_waiting() {
	systemctl start "$1"
	wait_until is_reading_input "$(main_pid "$1")"
}

has_traces() {
	local traces=("$SPOOL/$2".*.bin)
	[[ -e ${traces[0]} ]] && ((${#traces[@]} >= $1))
}

# crash_service COUNT NAME: waits for it to have that many traces.
crash_service() {
	is_traced "$2"
	echo >"/run/$2.input"
	wait_until has_traces "$1" "$2"
}

write_waiting_unit() {
	local prefix='' writer
	[[ $1 != by-exec ]] || prefix="$PTD_PREFIX/bin/ptctl exec by-exec --size 64K -- "
	mkfifo "/run/$1.input"
	# A writer that stays lets the service open it, and wait there.
	# shellcheck disable=SC2034
	exec {writer}<>"/run/$1.input"
	write_unit "$1" "ExecStart=$prefix$CRASHES when-told" "StandardInput=file:/run/$1.input" \
		User=user1 SupplementaryGroups=ptd
}

outlast_daemon() {
	local killed
	rm -f "$SPOOL"/*.bin
	each_service write_waiting_unit
	ln -s by-alias.service /etc/systemd/system/other-name.service
	ptctl snapshot on crash --unit by-unit --size 64K
	ptctl start by-alias --unit other-name --size 64K

	each_service start_waiting
	systemctl restart ptd
	each_service crash_service 1

	each_service start_waiting
	killed=$(main_pid ptd)
	kill -KILL "$killed"
	wait_until has_ended "$killed"
	each_service crash_service 2

	each_service ptctl stop
	copy_traces
}

# bats test_tags=full
@test "a service's crash leaves a trace after a restart of ptd and after kill -9, by unit, alias or ptctl exec" {
	guest outlast_daemon
	assert_trace_count 6
	local trace
	for trace in {1..6}.bin; do
		assert_equal "$(crash_of "$trace" .culprit)" write_to_nowhere
	done
}

hold_then_release() {
	write_waiting_unit held
	start_waiting held
	ptctl start holder --pid "$(main_pid held)" --size 64K
	echo old >/tmp/held.bin
	install -d -o user2 /tmp/theirs
	mv /tmp/held.bin /tmp/theirs
	ptctl start held --unit held --size 64K -o /tmp/theirs/held.bin
	ptctl status held | grep "warning .* already traced by session 'holder'"
	ptctl stop holder
	wait_until is_traced held
	echo >/run/held.input
	await_journal 1 'held: saved /tmp/theirs/held.bin'
	ptctl stop held
	cp /tmp/theirs/held.bin .
}

# bats test_tags=full
@test "a unit whose process another session held is traced once that stops, and the sandbox lets -o be replaced" {
	guest hold_then_release
	assert_equal "$(crash_of held.bin .culprit)" write_to_nowhere
}

trace_kernel() {
	spawn "$CRASHES" when-told
	wait_until is_reading_input "$pid"
	ptctl start kernel --pid "$pid" --source hw --size 64K -e intel_pt//uk 2>start.log
	stat -c '%U %a' "$(ptctl snapshot kernel)"
	ptctl snapshot kernel -o trace.bin >&2
	ptctl stop kernel >&2
}

# bats test_tags=full
@test "the sandbox lets ptd embed the kernel and its modules, in a trace that only root can read" {
	run -0 --separate-stderr guest trace_kernel
	assert_output --regexp '^root [46]00$'
	assert_equal "$(<start.log)" ''
	ptdecode trace.bin --extract code
	find code -type f -exec nm {} + >symbols
	grep -q ' do_syscall_64$' symbols
	grep -q ' packets_retired$' symbols
}
