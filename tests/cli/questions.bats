#!/usr/bin/env bats
# Why does it hang, why was that call slow, and who calls this? The program itself knows the right answers.
load common

setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	QUESTIONS=$(program questions.c -O2 -rdynamic -Wl,-z,lazy)
	export QUESTIONS
	ptctl record --source soft -e intel_pt/cyc/u -o slow.bin -- "$QUESTIONS" >waited 2>/dev/null
}

setup() {
	cd "$BATS_FILE_TMPDIR" || return
}

# assert_about NS EXPECTED-NS: the two clocks are read a few instructions apart, on a machine that may be busy.
assert_about() {
	(($1 > $2 * 95 / 100 && $1 < $2 * 3 / 2)) || fail "$1 ns is not about $2 ns"
}

OWN_FRAMES='[.frames[] | select((.image // "" | endswith("questions")) and (.inlined | not)) | .function] - ["_start"] | join(" ")'

@test "threads has the stacks that backtrace() gives, and the stuck threads come before the idle ones" {
	run ptctl record --source soft --timeout 3s -o hang.bin -- "$QUESTIONS" hang
	local expected
	expected=$(grep '^takes_both [a-z]*$' <<<"$output" | sort)
	ptdecode hang.bin --format threads --json >threads.json
	assert_equal "$(jq -r ".threads[:3][] | $OWN_FRAMES" threads.json | sort)" "main"$'\n'"$expected"
	assert_equal "$(jq -r ".threads[3:][] | $OWN_FRAMES" threads.json | uniq -c | xargs)" '8 polls'
	jq -e '.threads | (.[:3] | map(.idle_ns) | min) > (.[3:] | map(.idle_ns) | max)' threads.json

	run -0 ptdecode hang.bin
	assert_line 'Threads, the longest still first'
	assert_equal "$(grep -c "takes_both  *questions.c:$(grep -n stuck "$PTD_SOURCE/tests/programs/questions.c" | cut -d: -f1)" <<<"$output")" 2
	assert_line --regexp '^8 threads: .*, still for '
}

@test "threads at the end of --time shows a wait that is long over, and how long it had lasted" {
	local start
	start=$(ptdecode slow.bin --format calls --json --function fetches | jq -s 'map(select(.function == "fetches"))[1].time - 50e6')
	run -0 ptdecode slow.bin --format threads --json --time "0,$(awk "BEGIN { printf \"%.9f\", $start / 1e9 }")"
	assert_equal "$(jq -r ".threads[] | $OWN_FRAMES" <<<"$output")" 'fetches request main'
	jq -e ".threads[0].idle_ns | . > 100e6 and . < $(<waited)" <<<"$output"
}

@test "slowest finds the one slow request, and where it waited as long as the program measured" {
	ptdecode slow.bin --format slowest --function request --json >slowest.json
	assert_equal "$(jq -r '"\(.calls) \(.breakdown[:3] | map("\(.depth):\(.function):\(.typical_calls)") | join(" "))"' slowest.json)" \
		'9 0:request:1 1:looks_up:1 2:fetches:0'
	assert_about "$(jq '.breakdown[2].duration_ns' slowest.json)" "$(<waited)"
	assert_equal "$(jq '.slowest.duration_ns, .breakdown[0].duration_ns' slowest.json | uniq)" \
		"$(ptdecode slow.bin --format latency --json | jq '.functions[] | select(.name == "request").max_ns')"
	jq -e '.typical.duration_ns < .slowest.duration_ns / 10' slowest.json
	ptdecode slow.bin --format slowest --function request | grep '^Longest .* in .*nanosleep.*, under fetches$'
}

@test "a call lasts until its tail call returns, in every format" {
	local ns
	ns=$(ptdecode slow.bin --format latency --json | jq '.functions[] | select(.name == "looks_up").max_ns')
	assert_about "$ns" "$(<waited)"
	assert_equal "$(ptdecode slow.bin --format latency --json --min-duration 100ms |
		jq '.functions[] | select(.name == "looks_up").max_ns')" "$ns"
	assert_equal "$(ptdecode slow.bin --format slowest --function looks_up --json | jq .slowest.duration_ns)" "$ns"
	assert_equal "$(ptdecode slow.bin --format calls --json |
		jq '.tail_callers[]? | select(.function == "looks_up").duration_ns')" "$ns"

	run -0 ptdecode slow.bin --format calls --function request --min-duration 100ms --depth 2
	assert_equal "$(cut -c27- <<<"$output" | sed 's/[0-9][0-9]* ms/T/' | xargs -d'\n')" \
		'request   looks_up   fetches (tail call)   [fetches took T]   [looks_up took T] [request took T]'
	assert_line --regexp "\[looks_up took ($((ns / 1000000))|$((ns / 1000000 + 1))) ms]"
	instructions() { ptdecode slow.bin --format folded --function fetches "$@" | awk '{ sum += $NF } END { print sum }'; }
	assert_equal "$(instructions --min-duration 100ms)" "$(instructions)"
}

@test "a wait is not charged to the loader, which only found the function that waits" {
	ptdecode slow.bin --format calls --json --function fetches | jq -se 'any(.kind == "tail")'
	run -0 ptdecode slow.bin --format latency --json --function fetches --min-duration 150ms
	assert_equal "$(jq -r '[.functions[].image | sub(".*/"; "")] | unique | join(" ")' <<<"$output")" 'libc.so.6 questions'
}

@test "the report of a slow: trigger breaks the call down" {
	ptctl record --source soft --mode snapshot --on slow:request:150ms -o fired.bin -- "$QUESTIONS" >measured 2>/dev/null
	ptdecode fired.bin --json | jq .slow_call >slow-call.json
	assert_equal "$(jq -r '"\(.slowest.start_lost) \(.breakdown[:3] | map(.function) | join(" "))"' slow-call.json)" \
		'false request looks_up fetches'
	assert_about "$(jq '.breakdown[2].duration_ns' slow-call.json)" "$(<measured)"
	ptdecode fired.bin | grep -A9 '^The slow call' | grep ' fetches$'
}

@test "when the ring has lost a slow call's start, that is said and the rest is used" {
	local function
	for function in long_request hands_over; do
		ptctl record --source soft --mode snapshot --size 64K --on "slow:$function:150ms" -o lost.bin -- \
			"$QUESTIONS" long 2>/dev/null
		run -0 ptdecode lost.bin --format slowest --function "$function"
		assert_line --partial 'its start is not in the trace'
		assert_line --regexp '^Longest .*, under fetches$'
		refute_output --partial 'no function'
		refute_line --regexp ' main$'
	done
}

@test "callers has the stacks that backtrace() gives, with their counts" {
	ptctl record --source soft -o callers.bin -- "$QUESTIONS" callers >stacks 2>/dev/null
	ptdecode callers.bin --format callers --function popular --json >callers.json
	assert_equal "$(jq -r ".callers[] | \"\(.calls) \($OWN_FRAMES)\"" callers.json)" \
		"$(sort stacks | uniq -c | sort -rn | sed 's/^ *//')"
	assert_equal "$(ptdecode callers.bin callers.bin --format callers --function popular --depth 1 --json |
		jq -c '.callers | map([.calls, .stack[]])')" '[[12,"calls_twice"],[12,"descends"]]'

	run -0 ptdecode callers.bin --format callers --function rare
	assert_line --index 0 '3 calls (100.0%)'
	assert_line --index 1 --regexp '^  jumps '
	assert_line --index 2 --regexp '^  main +questions.c:[0-9]+$'
}

@test "slowest and callers need a function that ran" {
	local format
	for format in slowest callers; do
		run -2 ptdecode slow.bin --format "$format"
		assert_output --partial "$format needs --function"
		run -0 ptdecode slow.bin --format "$format" --function absent
		assert_output --partial "no function named 'absent' ran"
	done
}
