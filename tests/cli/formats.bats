#!/usr/bin/env bats
# The formats and selections, on a run whose calls are known by arithmetic: fib(n) makes 2 F(n + 1) - 1 calls.
load common
load format-sample

FIB_15_CALLS=1973
FIB_12_CALLS=465

setup_file() {
	record_sample "$BATS_FILE_TMPDIR"
}

setup() {
	cd "$BATS_TEST_TMPDIR" || return
}

decode() {
	ptdecode "$BATS_FILE_TMPDIR/sample.bin" --format "$@"
}

# field FUNCTION KEY: from the JSON table on stdin.
field() {
	jq --arg name "$1" ".functions[] | select(.name == \$name) | .$2"
}

sum_last_column() {
	awk '{ sum += $NF } END { print sum }'
}

@test "profile, latency and calls count the same calls" {
	calls=$((FIB_15_CALLS + FIB_12_CALLS))
	assert_equal "$(decode profile --json | field fib calls)" $calls
	assert_equal "$(decode latency --json | field fib timed_calls)" $calls
	assert_equal "$(decode calls | grep -c ' fib$')" $calls
	assert_equal "$(decode branches | grep -c ' call .* => .* fib+0x0$')" $calls
}

@test "every format accounts for every instruction" {
	total=$(decode stats --json | jq .instructions)
	assert_equal "$(decode ips | wc -l)" "$total"
	assert_equal "$(decode insns --function main | wc -l)" "$(decode folded --function main | sum_last_column)"
	assert_equal "$(decode profile --json | jq '[.functions[].instructions] | add')" "$total"
	assert_equal "$(decode folded | sum_last_column)" "$total"
	assert_equal "$(decode folded --depth 3 | sum_last_column)" "$total"
	assert_equal "$(decode folded --min-duration 1ms | sum_last_column)" "$total"
}

@test "PLT stubs have their callee's name" {
	run decode calls --function serve --depth 2
	assert_line --regexp '   usleep@plt$'
	assert_line --regexp '   usleep \(tail call\)$'
}

@test "--function, --depth and --last select" {
	assert_equal "$(decode profile --json --function "$MARKUP_NAME" | field fib calls)" $FIB_12_CALLS
	assert_equal "$(decode folded --function fib --depth 2 | sed 's/ .*//' | xargs)" 'fib fib;fib'
	assert_equal "$(decode ips --function fib | wc -l)" "$(decode profile --json | field fib instructions)"
	assert_equal "$(decode ips --last 20000)" "$(decode ips | tail -n 20000)"
	run decode calls --function absent
	assert_output --partial "no function named 'absent' ran"
}

@test "latency finds the slow call, and --time and --min-duration lead into it" {
	decode latency --json --function serve >latency.json
	assert_equal "$(field serve calls <latency.json)" 100
	assert [ "$(field serve max_ns <latency.json)" -ge 50000000 ]

	# The percentiles are those of the listing's durations, to within the width of a bucket.
	decode calls --json --function serve --depth 1 | jq -s 'map(.duration_ns // empty) | sort' >durations.json
	jq -e --slurpfile all durations.json '.functions[] | select(.name == "serve") | $all[0] as $ns |
		.max_ns == $ns[99] and .total_ns == ($ns | add) and
		((.p50_ns - $ns[49]) | fabs) <= $ns[49] / 64 and ((.p99_ns - $ns[98]) | fabs) <= $ns[98] / 64' latency.json

	assert_equal "$(decode latency --function serve | awk '/#/ { calls += $(NF - 1) } END { print calls }')" 100

	run decode calls --function serve --min-duration 50ms
	assert_line --regexp '   usleep \(tail call\)$'
	start=$(awk '$3 == "usleep" { print $1 }' <<<"$output")
	run decode folded --time "$start,"
	assert_line --regexp ';main;serve;usleep;'
	refute_line --regexp ';main;fib'
	run decode folded --time ",$start"
	assert_line --regexp ';main;fib'
	refute_line --partial script
}

@test "time never goes backwards, and each call that is listed ends" {
	decode calls --json | jq -se '(map(.time) | . == sort) and
		(map(select(.type == "call")) | length) == (map(select(.type == "return")) | length)'
}

@test "the output is the same for every number of jobs" {
	for format in calls profile folded report; do
		cmp <(decode $format -j 1) <(decode $format -j 3)
	done
}

# Prints each slice as its depth and name, and fails unless all fields are known and the slices nest in time order.
read_perfetto() {
	protoc --decode=Trace -I "$BATS_TEST_DIRNAME" perfetto.proto <"$1" | awk '
		$1 ~ /^[0-9]/ { exit 1 }
		$1 == "timestamp:" { if ($2 < time) exit 1; time = $2 }
		$1 == "type:" { type = $2 }
		$1 == "name_iid:" { label = $2 }
		$1 == "iid:" { iid = $2; getline; sub(/^ *name: /, ""); name[iid] = $0 }
		$1 == "uuid:" { described[$2] }
		$1 == "track_uuid:" && !($2 in described) { exit 1 }
		$0 == "}" && type == "TYPE_SLICE_BEGIN" { if (!(label in name)) exit 1; print depth++, name[label] }
		$0 == "}" && type == "TYPE_SLICE_END" && --depth < 0 { exit 1 }
		$0 == "}" { type = "" }
		END { if (depth) exit 1 }'
}

@test "the Perfetto file parses, and its slices nest" {
	decode perfetto -o trace.pftrace
	read_perfetto trace.pftrace >slices
	assert_equal "$(grep -c '"fib"' slices)" $((FIB_15_CALLS + FIB_12_CALLS))
	cmp <(cut -d' ' -f1 slices) <(decode calls --json | jq 'select(.type == "call") | .depth')
	grep -qF "\"$MARKUP_NAME\"" slices
}

@test "a timeline keeps within its size by dropping the shortest calls, and says so" {
	run decode perfetto --max-size 64k -o small.pftrace
	assert_output --regexp 'dropped the shortest [0-9,]+ of [0-9,]+ calls'
	assert [ "$(stat -c %s small.pftrace)" -le 65536 ]
	read_perfetto small.pftrace >slices
	grep -q '"usleep"' slices
}

@test "the page is the same from whole calls as from libipt, which gives every transfer" {
	ptctl record --source soft -e intel_pt//u -o coarse.bin -- "$BATS_FILE_TMPDIR/sample" abort || (($? == 134))
	for trace in "$BATS_FILE_TMPDIR/sample.bin" coarse.bin; do
		ptdecode "$trace" --format html --max-size 64K --engine libipt -o expected.html
		ptdecode "$trace" --format html --max-size 64K -o found.html
		cmp expected.html found.html
	done
}

@test "names stay text in every format" {
	for format in report profile latency calls branches insns folded flamegraph perfetto html; do
		selection=(--function main)
		[[ $format == report ]] && selection=()
		decode $format "${selection[@]}" -o $format
		# It never returns, so it has no latency.
		[[ $format == latency ]] || grep -aq 'x1b\[31mred' $format
		refute grep -aqF "$ESCAPE_NAME" $format
	done
	refute grep -qF '<b>' html flamegraph
	xmllint --xpath '//*[local-name() = "title"]/text()' flamegraph | grep -qF '&lt;/script&gt;&lt;b&gt;&amp;;&lt;!--'
	grep -qF ';</script><b>&:<!--;fib ' folded

	for format in profile latency calls branches insns; do
		decode $format --function "$MARKUP_NAME" --depth 1 --json | jq -r '.. | strings' | grep -qxF "$MARKUP_NAME"
	done
	assert_equal "$(decode report --json | jq -r .crash.culprit)" '\x1b[31mred\xff'
}
