#!/usr/bin/env bats
# Which crashes get a trace when many come at once.
load daemon

# serve END...: runs a server whose children end in those ways. Returns once ptd has decided on them all.
serve() {
	ptctl exec web --source soft --size 64k -- "$(program crash-kinds.c -O0 -static)" "$@" 2>/dev/null
	SUPPRESSED=$(sessions .suppressed)
	ptctl stop web
}

# limited_to BURST [LINE...]
limited_to() {
	configure '[daemon]' "rate-burst = $1" 'rate-interval = 1h' "${@:2}"
	run_daemon
}

# summary_is TEXT: each trace as SIGNATURE/REPEATS/BYSTANDERS, where a signature is cut to its bug or else its signal.
summary_is() {
	local signature='(.signature // "none" | match("store|load|check_[a-z]+").string // split(" ")[0])'
	[[ $(traces "$signature"' + "/\(.repeats)/\(.bystanders)"' | tee summary) == "$1" ]]
}

await_summary() {
	wait_until summary_is "$1" || fail "expected '$1', not '$(<summary)'"
}

shown_culprit() {
	ptctl show "$@" --json 2>/dev/null | jq -r .crash.culprit
}

@test "helpers that a server kills do not use up the limit of its faults" {
	limited_to 2
	serve KILL KILL KILL KILL QUIT store store
	await_summary 'SIGKILL/0/0 SIGKILL/2/0 SIGQUIT/0/0 store/0/0 store/0/0'
	assert_equal "$(shown_culprit web)" store
}

@test "past the limit a new fault is saved, also where it shares its address with an old one" {
	limited_to 1
	serve size size name size load name
	await_summary 'check_size/2/0 check_name/1/0 load/0/0'
	assert_equal "$(grep -c 'the report for' ptd.log) $(compgen -G 'spool/*.part')" '3 '
	run -0 ptctl traces
	assert_line --regexp '^  SIGABRT.*check_size.*; 2 repeats held back$'
}

@test "with reports off, faults are told apart by their address" {
	limited_to 1 'report-timeout = 0'
	serve store store load store
	await_summary 'none/2/0 none/0/0'
	assert_equal "$SUPPRESSED" 2
}

@test "workers that are killed after a fault are counted with it, and show prefers it to a later sent signal" {
	limited_to 5
	serve store QUIT QUIT KILL load QUIT ABRT
	await_summary 'store/0/3 load/0/1 SIGABRT/0/0'
	assert_equal "$(shown_culprit) $(shown_culprit web)" 'load load'
	run -0 ptctl show "$(ptctl traces --json | jq -r '.traces[2].name')"
	assert_output --partial SIGABRT

	kill -TERM "$DAEMON"
	wait "$DAEMON"
	run_daemon
	await_summary 'store/0/3 load/0/1 SIGABRT/0/0'
}

@test "without a limit every death is saved" {
	limited_to 0 'report-timeout = 0'
	serve store QUIT store
	await_summary 'none/0/0 none/0/0 none/0/0'
}

@test "a full spool gives up a bug's repeats before another bug's only trace" {
	limited_to 5
	serve load store store
	await_summary 'load/0/0 store/0/0 store/0/0'
	configure '[daemon]' 'spool-max-files = 2'
	reload
	await_summary 'load/0/0 store/0/0'
	assert_equal "$(find spool/.notes -type f | wc -l)" 2
}
