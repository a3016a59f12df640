#!/usr/bin/env bats
# What the soft source records is what ran.
load soft

stepped() {
	BRANCHES=$(program every-branch.S -nostdlib -static)
	local known=$BATS_FILE_TMPDIR/stepped
	[[ -e $known ]] || "$(program single-step.c)" "$BRANCHES" >"$known"
	cp "$known" stepped
	(($(wc -l <stepped) > 5000))
}

@test "every kind of branch and fault decodes as ptrace steps it, in ptdecode and in perf" {
	stepped
	for terms in psb_period=0 noretcomp,tsc=0 mtc,mtc_period=0,cyc,interrupts=64,psb_period=0; do
		record -e "intel_pt/$terms/u" -- "$BRANCHES"
		ptdecode trace.bin --verify --strict --format ips | diff stepped -
		perf_addresses trace.bin | diff stepped -
	done
}

@test "the terms change the packets" {
	stepped
	count() { ptdecode trace.bin --format packets | grep -ciwE "$1" || true; }
	record -- "$BRANCHES"
	assert_equal "$(count 'mtc|cyc|tma') $(count psb)" '0 1'
	local tips fups
	tips=$(count tip) fups=$(count fup)
	record -e intel_pt/noretcomp,psb_period=0/u -- "$BRANCHES"
	(($(count tip) > tips + 1200 && $(count psb) > 2))
	record -e intel_pt/interrupts=64/u -- "$BRANCHES"
	(($(count fup) > fups + 20))
	record -e intel_pt/mtc,cyc/u -- "$BRANCHES"
	(($(count mtc) > 0 && $(count cyc) > 500 && $(count tma) > 0 && $(count cbr) > 0))
}

@test "terms that software cannot honour are refused by name" {
	for event in intel_pt/pwr_evt/u:pwr_evt intel_pt/mtc,tsc=0/u:tsc intel_pt/branch=0/u:branch intel_pt//k:kernel; do
		run -125 record -e "${event%:*}" -- true
		assert_output --partial "${event#*:}"
	done
}

@test "a pipeline with execs is exact, and perf counts the same instructions" {
	record -- sh -c 'ls / | wc -l' >/dev/null
	assert_exact
	assert_equal "$(perf script -i trace.bin --itrace=i1ie -F tid | wc -l)" "$(stat_of .instructions)"
	assert_equal "$(stat_of '.threads | length')" 3
}

@test "threads lose nothing through rings far smaller than their trace" {
	record --size 16k -- "$CASES" threads 3 25
	assert_exact
	assert_equal "$(calls_of fib)" $((3 * $(fib_calls 25)))
}

@test "a hundred threads fit in the memory limit" {
	record --memory 16M -- "$CASES" threads 100 5
	assert_equal "$(calls_of fib)" $((100 * $(fib_calls 5)))
}

@test "a thread for which there is no memory is reported" {
	run -0 record --size 16k --memory 32k -- "$CASES" threads 3 5
	assert_output --partial 'raise --memory'
}

@test "children are traced in the code that they inherited" {
	record -- "$CASES" forks 4 12
	assert_exact
	assert_equal "$(calls_of fib)" $((4 * $(fib_calls 12)))
}

@test "timer signals and longjmp" {
	local ticks
	ticks=$(record -- "$CASES" timers)
	assert_exact
	assert_equal "$(calls_of mark_a)" "$ticks"
	assert_equal "$(perf script -i trace.bin --itrace=e 2>&1)" ''
}

@test "a library that takes the addresses of one that was closed" {
	run -0 record -- "$CASES" plugins "$(program soft-plugin.c -O2 -shared -fPIC -DCALLS=2)" \
		"$(program soft-plugin.c -O2 -shared -fPIC -DCALLS=5)"
	assert_equal "${lines[0]}" "${lines[1]}"
	assert_exact
	assert_equal "$(calls_of mark_a)" 7
	assert_equal "$(perf script -i trace.bin --itrace=e 2>&1)" ''
}

@test "generated code, rewritten in place, behind a second mapping and over the program's text" {
	record -- "$CASES" jit
	assert_exact
	assert_equal "$(calls_of mark_a)" 18
}

@test "the vsyscall page, which cannot be read" {
	grep -q vsyscall /proc/self/maps || skip "this kernel has no vsyscall page"
	record -- "$CASES" vsyscall
	assert_exact
	assert_equal "$(calls_of mark_a)" 1
}

@test "a crash ends just before the faulting instruction, and decodes once the program is gone" {
	cp "$(program soft-cases.c -O0 -no-pie)" doomed
	local store
	store=$(nm doomed | awk '$3 == "faulting_store" { print $1 }')
	run -139 record -- ./doomed fault
	rm doomed
	assert_exact
	assert_equal "$(ptdecode trace.bin --format ips | tail -n 1)" "$(printf %016x $((16#$store - 1)))"
	run -0 ptdecode trace.bin
	assert_output --partial 0x123
}

@test "a filter keeps a function's instructions and no others" {
	stepped
	for name in recurse many_targets conditions; do
		local start size
		read -r start size _ < <(nm -S "$BRANCHES" | grep " $name\$")
		record --filter "filter $name @ $BRANCHES" -- "$BRANCHES"
		awk -v from="x$start" -v to="$(printf x%016x $((16#$start + 16#$size)))" \
			'"x" $1 >= from && "x" $1 < to' stepped >expected
		[[ -s expected ]]
		ptdecode trace.bin --verify --strict --format ips | diff expected -
	done
}

@test "a range may start and end inside a block, and tracestop ends the trace" {
	stepped
	local from to stop
	from=$(sed -n 2p stepped) to=$(nm "$BRANCHES" | awk '$3 == "catch" { print $1 }')
	record --filter "filter 0x$from/5, filter $((16#$to + 5))/7" -- "$BRANCHES"
	grep -e "$from" -e "$(printf %016x $((16#$to + 5)))" stepped >expected
	ptdecode trace.bin --verify --strict --format ips | diff expected -

	stop=$(nm "$BRANCHES" | awk '$3 == "recurse" { print $1 }')
	record --filter "tracestop recurse @ $BRANCHES" -- "$BRANCHES"
	ptdecode trace.bin --verify --format ips | diff <(sed "/$stop/,\$d" stepped) -
}

@test "a filter follows a position-independent library that is loaded later" {
	local plugin
	plugin=$(program soft-plugin.c -O2 -shared -fPIC -DCALLS=5)
	record --filter "filter plugin_run @ $plugin" -- "$CASES" plugins "$plugin" "$plugin" >/dev/null
	assert_exact
	run -0 ptdecode trace.bin --format profile --json
	assert_equal "$(jq -c '[.functions[] | select(.instructions > 0).name]' <<<"$output")" '["plugin_run"]'
}

@test "libipt and perf place each call between the program's own readings of the TSC" {
	local marks oracle setting
	marks=$(program timed-marks.c -static) oracle=$(program libipt-times.c -I"$PTD_SOURCE" -lipt)
	# TERMS:TICKS by which a time may be early, for rounding or by one period of MTC
	for setting in cyc:8 mtc:2056 mtc,mtc_period=0,cyc,interrupts=20:264; do
		record -e "intel_pt/${setting%:*}/u" -- "$marks" >readings
		"$oracle" trace.bin "$marks" "$(nm "$marks" | awk '$3 == "mark" { print $1 }')" >libipt
		perf script -i trace.bin -D | awk '/Time Shift/ { shift = $3 } /Time Mul/ { print 2 ^ shift, $3 }' >scale
		perf script -i trace.bin --itrace=b --ns -F time,ip,sym,addr | grep 'main =>.* mark$' |
			awk 'BEGIN { getline <"scale"; scale = $1 / $2 } { printf "%.0f\n", $1 * 1e9 * scale }' >by-perf
		run -0 awk -v slack="${setting#*:}" 'function inside(t) { return t >= $1 - slack && t <= $2 + 8 }
			inside($3) && inside($4) { right++ } END { print right + 0 }' <(paste readings libipt by-perf)
		assert_output 40
	done
}

@test "ptmark() reaches the trace in order, for perf too, and does nothing where it is not traced" {
	markers=$(program markers.c -O1 -I"$PTD_SOURCE/libptbuf")
	run -0 record -- "$markers"
	assert_line available
	assert_exact
	expected=$(printf '0x%x\n' $(seq 0 3000) 0xfedcba9876543210)
	assert_equal "$(ptdecode trace.bin --format calls --json | jq -r 'select(.event == "ptwrite").value')" "$expected"
	assert_equal "$(perf script -i trace.bin --itrace=w -F synth | grep -oP 'payload: \K\w+' | xargs printf '0x%x\n')" "$expected"
	run -0 "$markers"
}

# Its many segments and new branches keep all lanes busy while the cache changes under them.
@test "counts and calls add up to the total on python3" {
	record -e intel_pt/psb_period=0/u -- /usr/bin/python3 -I -S -c pass
	total=$(stat_of .instructions)
	assert_equal "$(ptdecode trace.bin --format profile --json -j 1 | jq '[.functions[].instructions] | add')" "$total"
	assert_equal "$(ptdecode trace.bin --format folded -j 1 | awk '{ sum += $NF } END { print sum }')" "$total"
}

@test "PSBs are further apart in a large ring, unless the event says how far" {
	segments() {
		record -q "$@" -- "$CASES" threads 1 30
		ptdecode trace.bin --format stats --json | jq .segments
	}
	local usual
	usual=$(segments -e intel_pt/psb_period=3/u)
	((usual > 60))
	assert_equal "$(segments --size 1M)" "$usual"
	(($(segments) * 10 / usual == 5))
	(($(segments --mode snapshot --size 16M) * 10 / usual == 2))
}
