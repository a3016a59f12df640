#!/usr/bin/env bats
# --topdown from the counters to the report, and what is said where a feature is missing.
# shellcheck disable=SC2154 # sample.bash sets plainly, and run sets stderr
load sample

PMUS=/sys/bus/event_source/devices

# fake_pmu NAME EVENT=CONFIG...: a core PMU whose events are the kernel's software ones, so that their counts are known.
fake_pmu() {
	local folder=pmus/$1 event
	mkdir -p "$folder/events" "$folder/format"
	echo 1 >"$folder/type"
	echo config:0-7 >"$folder/format/event"
	for event in "${@:2}"; do
		echo "event=${event#*=}" >"$folder/events/${event%=*}"
	done
}

FAULTS=2 MINOR_FAULTS=5 NOTHING=9

@test "top-down shares are the same in ptctl status, the trace and the report, for each kind of core" {
	unshare -rm mount --bind . $PMUS || skip "needs a mount namespace, for a sysfs of its own"
	fake_pmu cpu_core slots=$FAULTS topdown-{retiring,be-bound}=$FAULTS topdown-{bad-spec,fe-bound}=$NOTHING \
		topdown-mem-bound=$MINOR_FAULTS topdown-{heavy-ops,br-mispredict,fetch-lat}=$NOTHING
	fake_pmu cpu_atom topdown-{retiring,bad-spec,fe-bound,be-bound}=$FAULTS
	# shellcheck disable=SC2016 # for that shell
	run_daemon unshare -rm sh -c 'mount --bind pmus "$0" && exec "$@"' $PMUS
	local beside_daemon=(nsenter --target "$DAEMON" --user --preserve-credentials)
	converse "${beside_daemon[@]}" "$SHARES" 5000 faults converse threads
	ptctl start why --pid "$TARGET" --source sample -e cpu-clock --topdown --mode full --embed none -o trace.bin
	step

	local listed='[.topdown[] | "\(.pmu) \(.name) \(.percent | round)"] | join(", ")'
	local expected='cpu_core retiring 50, cpu_core heavy_operations 0, cpu_core light_operations 50, '
	expected+='cpu_core bad_speculation 0, cpu_core branch_mispredicts 0, cpu_core machine_clears 0, '
	expected+='cpu_core frontend_bound 0, cpu_core fetch_latency 0, cpu_core fetch_bandwidth 0, '
	expected+='cpu_core backend_bound 50, cpu_core memory_bound 50, cpu_core core_bound 0, '
	expected+='cpu_atom retiring 25, cpu_atom bad_speculation 25, cpu_atom frontend_bound 25, cpu_atom backend_bound 25'
	assert_equal "$(sessions "$listed")" "$expected"
	run -0 ptctl status
	assert_line --regexp '^  top-down +50.0% retiring on cpu_core'

	ptctl stop why
	assert_equal "$(ptdecode trace.bin --json | jq -r "$listed")" "$expected"
	run -0 ptdecode trace.bin
	assert_line 'Top-down  50.0% retiring on cpu_core  (0.0% heavy_operations)  (50.0% light_operations)'
	assert_line '          25.0% backend_bound on cpu_atom'

	"${beside_daemon[@]}" ptctl exec launched --source sample -e cpu-clock --topdown --on exit --embed none -- \
		"$SHARES" 5000 faults fork
	wait_until logged 'the report for'
	assert_equal "$(ptctl show launched --json | jq -r "$listed")" "$expected"
}

# needs FEATURE WORDS OPTION...: record and doctor both name what the feature needs.
needs() {
	run -125 timeout 60 "${plainly[@]}" ptctl record "${@:3}" -- true
	assert_output --partial "$2"
	run -1 ptctl doctor
	assert_line --regexp "^  $1 +no .*$2"
}

@test "a missing feature is refused with the CPU or kernel that it needs, and doctor lists it" {
	[[ ! -e $PMUS/intel_pt ]] || skip "this machine has Intel PT: tests/rig examines it"
	needs pebs 'Tremont' -e '{intel_pt//u,cycles/aux-output/upp}'
	needs aux_sample 'Linux 5.5' --mode snapshot --aux-sample -e '{intel_pt//u,cpu-clock:u}'
	needs power_events 'Goldmont Plus' -e intel_pt/pwr_evt/u
	needs event_trace 'Gracemont' -e intel_pt/event/u
	compgen -G "$PMUS/cpu*/events/topdown-retiring" || needs topdown 'Ice Lake' --source sample --topdown
}
