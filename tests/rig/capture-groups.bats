#!/usr/bin/env bats
# Groups that intel_pt leads.
# shellcheck disable=SC2154 # capture.bash sets target and daemon
load rig
load capture

sample_at_page_faults() {
	record --mode snapshot --aux-sample=8K -e '{intel_pt/noretcomp/u,page-faults/period=1/u}' -- \
		"$STEPS" cpu=1 fib=15 touch thread=12 release join cpu=2 other=15 touch
}

@test "AUX samples hold the instructions that perf finds in them, thread by thread" {
	personality skylake
	in_guest sample_at_page_faults
	perf_script trace.bin --itrace=i1i -F tid,event,ip | awk '$2 ~ /^instructions/ { print $1, $3 }' >perf.ips
	local tid
	for tid in $(stats trace.bin '.threads[].tid'); do
		ptdecode trace.bin --format ips --tid "$tid" | sed "s/^0*/$tid /"
	done >our.ips
	(($(wc -l <our.ips) > 10000))
	diff <(sort -sk1,1 perf.ips) <(sort -sk1,1 our.ips) | head -n 20 | diff /dev/null -
	# Each `touch` saved the end of what ran before it, and no more.
	(($(calls trace.bin other) > 0 && $(calls trace.bin other) < $(calls_of 15)))
}

ask_for_what_is_missing() {
	start_daemon
	record --aux-sample -e '{intel_pt//u,page-faults:u}' -- "$STEPS" 2>full.log && return 1
	record -e '{intel_pt//u,cycles/aux-output/upp}' -- "$STEPS" 2>pebs.log && return 1
	ptctl doctor --json >doctor.json
}

@test "AUX samples are refused in full mode, a PEBS group names what it needs, and doctor agrees" {
	personality skylake
	need_guest
	in_guest ask_for_what_is_missing
	grep -F -- '--mode snapshot' full.log
	grep 'Tremont.*Linux 5.4' pebs.log
	jq -e '.features | INDEX(.name) | .aux_sample.status == "yes" and .pebs.status == "no"' doctor.json
}
