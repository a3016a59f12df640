#!/usr/bin/env bats
# The sample source and its decoding. The oracles are the test program's own clock, its page faults, and perf.
# shellcheck disable=SC2154 # sample.bash sets plainly, and run sets stderr
load sample

# perf_count FUNCTION TRACE
perf_count() {
	perf report -i "$2" --stdio --no-children -g none -F sample,sym 2>/dev/null | awk -v name="$1" '$3 == name { print $1 }'
}

first_cpu() {
	sed -n 's/^Cpus_allowed_list:.\([0-9]*\).*/\1/p' /proc/self/status
}

@test "shares of 75% and 25% are found within 5 points, and perf report counts the same" {
	sample -e cpu-clock --embed auto -- "$SHARES" 1000
	run -0 ptdecode trace.bin --json --strict
	jq -e '.samples as $all | .sampled and .event == "cpu-clock/freq=999/u" and
		(.functions[:2] | map(.name)) == ["heavy", "light"] and
		(100 * .functions[0].samples / $all - 75 | fabs) < 5 and
		(100 * .functions[1].samples / $all - 25 | fabs) < 5' <<<"$output"
	assert_equal "$(samples_in heavy)" "$(perf_count heavy trace.bin)"
	assert_equal "$(samples_in light)" "$(perf_count light trace.bin)"
}

@test "perf's own samples are read, from a file and from a pipe" {
	local options=(-q -N --no-bpf-event -g -e page-faults:u -c 1)
	perf record "${options[@]}" -o perf.data "$SHARES" 300 faults
	assert_equal "$(samples_in touch_pages perf.data)" 300
	assert_equal "$(perf record "${options[@]}" -o - "$SHARES" 200 faults | samples_in touch_pages -)" 200

	perf record "${options[@]}" -e minor-faults:u -o two.data "$SHARES" 100 faults
	run -0 ptdecode two.data --format folded
	assert_line --regexp ';main;work_together;work;touch_pages 100$'
	assert_line --partial 'holds several events'
}

@test "each format that reads samples accounts for them and says that they are samples" {
	sample -e "$EACH_FAULT" -- "$SHARES" 700 faults threads fork
	local all
	all=$(perf script -i trace.bin -F tid -G | wc -l)
	assert_equal "$(samples_in touch_pages)" 2800

	run -0 ptdecode trace.bin
	assert_line --regexp "^History  ${all:0:1},${all:1} samples in 4 threads"
	assert_line --partial "sampled on ${EACH_FAULT}u"
	assert_line --regexp '^ +9[0-9]\.[0-9]%  touch_pages'
	assert_equal "$(stat_of '[.sampled, .samples, ([.threads[].samples] | add), .instructions]')" "[true,$all,$all,null]"
	run -0 --separate-stderr ptdecode trace.bin --format profile
	assert_line --index 0 --regexp '^ +samples +share +function$'

	run -0 --separate-stderr ptdecode trace.bin --format folded
	assert_line --regexp ';main;work_together;work;touch_pages 1400$'
	assert_line --regexp ';worker;work;touch_pages 1400$'
	assert_equal "$(awk '{ sum += $NF } END { print sum }' <<<"$output")" "$all"
	assert_regex "$stderr" 'sampled on'

	ptdecode trace.bin --format flamegraph -o graph.svg
	grep -q 'touch_pages (1,400 samples' graph.svg
	grep -q 'this trace is sampled' graph.svg
	ptdecode trace.bin --format html | sed -n 's/.*id="data">\(.*\)<.script>$/\1/p' |
		jq -e --argjson all "$all" '.instructions == $all and .profile_total == $all and .axis_is_time and
			([.functions[] | select(.[0] == "touch_pages")[2]] | add) == 2800 and (.notices[0] | test("sampled"))'

	ptdecode trace.bin --format perfetto |
		protoc --decode Trace -I "$BATS_TEST_DIRNAME" "$BATS_TEST_DIRNAME/perfetto.proto" >timeline
	grep -q 'name: "sampled on' timeline
	grep -q 'name: "touch_pages"' timeline
	assert_equal "$(grep -c SLICE_BEGIN timeline)" "$(grep -c SLICE_END timeline)"
}

@test "--tid, --time, --function and --depth select samples, and traces add up" {
	sample -e "$EACH_FAULT" -- "$SHARES" 100 faults threads
	local thread times
	thread=$(stat_of '[.threads[] | select(.pid != .tid)][0].tid')
	assert_equal "$(samples_in touch_pages trace.bin --tid "$thread")" 100
	assert_equal "$(samples_in touch_pages trace.bin --function worker)" 200
	assert_equal "$(samples_in touch_pages trace.bin --function worker --depth 2)" 0
	assert_equal "$(samples_in touch_pages trace.bin trace.bin)" 600

	mapfile -t times < <(perf script -i trace.bin --ns --tid "$thread" -G -F time,ip,sym | awk -F: '/touch_pages/ { print $1 }')
	assert_equal "$(samples_in touch_pages trace.bin --tid "$thread" --time "${times[10]// /},${times[39]// /}")" 30
}

@test "formats that need the exact flow refuse samples, and samples are never added to instructions" {
	sample -- true
	local format
	for format in calls branches insns ips packets latency lcov; do
		run -1 ptdecode trace.bin --format $format
		assert_output --regexp "^ptdecode: --format $format needs the exact flow, .* --source hw or soft$"
	done
	run -1 ptdecode --diff trace.bin trace.bin
	assert_output --partial '--diff needs the exact flow'
	run -1 ptdecode "$PTD_SOURCE/tests/fixtures/v1/soft.bin" trace.bin --format profile
	assert_output --partial 'do not add up'
}

@test "a sampled trace names its functions once its program is gone, packed or as recorded" {
	cp "$SHARES" app
	sample -e "$EACH_FAULT" -- ./app 50 faults
	ptdecode trace.bin --pack -o packed.bin
	sample -e "$EACH_FAULT" --embed auto -o embedded.bin.zst -- ./app 60 faults
	rm app
	assert_equal "$(samples_in touch_pages packed.bin) $(samples_in touch_pages embedded.bin.zst)" '50 60'
}

# wakeups_for OPTION...: prints the wake-ups and bytes of 16 steps, each of which makes about 10 KiB of samples.
wakeups_for() {
	local before
	rm -f to from
	converse taskset -c "$(first_cpu)" "$SHARES" 100 faults converse
	ptctl start steps --pid "$TARGET" --source sample -e "$EACH_FAULT" --embed none "$@" 2>/dev/null
	before=$(sessions .wakeups)
	for _ in {1..16}; do
		step
		ptctl status >/dev/null
	done
	sessions "\"\(.wakeups - $before) \(.bytes)\"" >counts
	ptctl stop steps >/dev/null
}

@test "ptd wakes each time a quarter of a ring has filled, and never for a snapshot's ring" {
	local kib wakeups bytes
	run_daemon "${plainly[@]}"
	for kib in 64 256; do
		wakeups_for --mode full --size ${kib}K -o $kib.bin
		read -r wakeups bytes <counts
		echo "$kib KiB: $wakeups wake-ups for $bytes bytes"
		assert_equal "$(samples_in touch_pages $kib.bin)" 1600
		((wakeups >= 512 / kib && wakeups * kib * 256 <= bytes && bytes < (wakeups + 1) * kib * 256))
	done
	wakeups_for --mode snapshot --size 64K
	assert_equal "$(cut -d' ' -f1 counts)" 0
}

@test "a crash leaves a snapshot in the spool with the newest samples, and a report in the log" {
	run_daemon "${plainly[@]}"
	run -139 ptctl exec web --source sample --size 16K -e "$EACH_FAULT" -- "$SHARES" 5000 faults crash
	wait_until logged 'Busiest functions'
	run -0 ptctl show --json
	jq -e '.crash.signal == "SIGSEGV" and (.crash.stack_complete | not) and .overwritten and .gap_count == 0 and
		.functions[0].name == "touch_pages" and .samples < 5000' <<<"$output"
	assert_equal "$(perf_count touch_pages "$(traces .path)")" "$(jq '.functions[0].samples' <<<"$output")"
}

@test "fail and exit trigger a snapshot, and nothing is written when no trigger fires" {
	run -3 sample --mode snapshot --on fail -e "$EACH_FAULT" -o failed.bin -- "$SHARES" 10 faults fail
	run -0 sample --mode snapshot --on exit -e "$EACH_FAULT" -o ended.bin -- "$SHARES" 20 faults
	run -0 sample --mode snapshot --on fail --on crash -o passed.bin -- "$SHARES" 30 faults
	assert_equal "$(samples_in touch_pages failed.bin) $(samples_in touch_pages ended.bin)" '10 20'
	assert_equal "$(ptdecode failed.bin --json | jq .exit_code)" 3
	[[ ! -e passed.bin ]]
}

@test "attaching samples old threads and new children, in both modes, and a pause is a gap" {
	run_daemon "${plainly[@]}"
	converse "$SHARES" 100 faults converse threads fork
	step
	local mode
	for mode in full snapshot; do
		ptctl start web --pid "$TARGET" --source sample -e "$EACH_FAULT" --mode $mode --embed none
		step
		ptctl pause web
		step
		ptctl resume web
		step
		[[ $mode == full ]] || ptctl snapshot web
		ptctl stop web
		mv spool/*.bin trace.bin
		assert_equal "$(samples_in touch_pages)" 800
		assert_equal "$(stat_of '[.gaps[].cause]')" '["tracing-off"]'
	done
}

@test "a stream of samples is decoded when it ends" {
	run_daemon "${plainly[@]}"
	converse "$SHARES" 100 faults converse
	ptctl start live --pid "$TARGET" --source sample -e "$EACH_FAULT" --mode full --embed none
	ptctl stream live 3>&- | tee stream.bin 3>&- | samples_in touch_pages - >count 3>&- &
	local reader=$!
	wait_until test -s stream.bin
	step
	ptctl stop live
	wait $reader
	assert_equal "$(<count)" 100
}

@test "samples that a full ring drops are counted, and are a gap" {
	run_daemon "${plainly[@]}"
	converse taskset -c "$(first_cpu)" "$SHARES" 1000 faults converse
	step
	ptctl start small --pid "$TARGET" --source sample -e "$EACH_FAULT" --mode full --size 16K --embed none -o trace.bin
	for _ in 1 2; do
		kill -STOP "$DAEMON"
		step
		kill -CONT "$DAEMON"
		ptctl status >/dev/null
	done
	ptctl stop small

	# The kernel owns up to a loss with its next record, so the second has no count.
	run -3 --separate-stderr ptdecode trace.bin --json --strict
	jq -e '[.gaps[].cause] == ["ring-full", "ring-full"] and (.samples / 2 + .lost_samples - 1000 | fabs) < 5' <<<"$output"
	assert_regex "$stderr" 'larger --size, or sample less often'
}

@test "what sampling cannot do is refused with the way out" {
	run -125 sample --filter "filter main @ $SHARES" -- "$SHARES" 0
	assert_output --partial 'ptdecode --function'
	run -125 sample --only true -- true
	assert_output --partial 'use the soft source'
	run -125 sample -e cpu-clok -- true
	assert_output --partial "no event 'cpu-clok'"
	run -125 sample --mode snapshot --on call:finish -- "$SHARES" 0 finish
	assert_output --partial CAP_BPF
}

@test "a session that is short of locked memory names those whose processes have ended" {
	(($(</proc/sys/kernel/perf_event_paranoid) >= 0)) || skip "locked memory is not limited here"
	((EUID)) || plainly=(setpriv '--bounding-set=-bpf,-sys_admin,-ipc_lock')
	run_daemon prlimit --memlock=$(($(getconf _NPROCESSORS_ONLN) * 2 << 20)) "${plainly[@]}"
	local name pid
	for name in dead next; do
		sleep 60 3>&- &
		pid=$!
		started+=("$pid")
		run -0 ptctl start $name --pid $pid --source sample -e cpu-clock --embed none
		kill $pid
		is_waiting() { [[ $(sessions .state) != *tracing* ]]; }
		wait_until is_waiting
	done
	assert_output --partial 'to free it: ptctl stop dead'
	ptctl snapshot dead
}

@test "a session for a unit says when there is no systemd" {
	[[ ! -e /run/systemd/system ]] || skip "systemd runs here"
	run_daemon "${plainly[@]}"
	run ptctl start web --unit nope --source sample -e cpu-clock
	[[ $output != *'unified cgroup'* ]] || skip "there is no unified cgroup hierarchy here"
	assert_output --partial 'systemd is not running'
}
