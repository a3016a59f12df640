#!/usr/bin/env bats
# Go programs. Stacks are checked against runtime.Callers and tracebacks, and coverage against go test -cover.
load ../cli/common

setup_file() {
	command -v go >/dev/null || skip "go is not installed"
	export GOCACHE=${GOCACHE:-$BATS_FILE_TMPDIR/cache} GOFLAGS=-buildvcs=false GOPROXY=off CGO_ENABLED=0
	cd "$PTD_SOURCE/tests/programs/go" || return
	go build -o "$BATS_FILE_TMPDIR/whole/" ./...
	go build -ldflags='-s -w' -o "$BATS_FILE_TMPDIR/stripped/" ./...
}

setup() {
	cd "$BATS_TEST_TMPDIR" || return
}

# record [OPTION...] -- PROGRAM [ARGUMENT]
record() {
	ptctl record --source soft -q --no-report -o trace.bin "$@" >true-stacks
}

# assert_stacks CONDITION [FLAG...]: a jq condition on go-stacks.py's totals. None may be false.
assert_stacks() {
	ptdecode trace.bin --format folded "${@:2}" -o folded
	python3 "$PTD_SOURCE/tests/slow/go-stacks.py" true-stacks folded >totals
	jq -e ".false == 0 and $1" totals >/dev/null || fail "$(<totals)"
}

# Now and then a leaf has to wait for a lock. Its goroutine then stops again before it has returned from step(), so
# nothing in that turn tells the two apart.
@test "goroutines that wait in one function keep their own stacks, with or without symbols" {
	for build in whole stripped; do
		record -- "$BATS_FILE_TMPDIR/$build/switches" channels
		assert_stacks '.true > 9 * .marked' --strict
		assert_stacks '.true > 9 * .marked' --engine libipt
	done
}

@test "a stack is kept when it grows, when a panic is recovered, and through preemption" {
	for way in growth recovery preemption; do
		record -- "$BATS_FILE_TMPDIR/whole/switches" "$way"
		assert_stacks '.true > 0 and .marked == 0' --strict
	done
	grep -q 'main\.late;main\.spin;runtime\.asyncPreempt' folded
}

@test "a goroutine keeps its stack when the thread that it made a system call in never runs again" {
	record -- "$BATS_FILE_TMPDIR/whole/switches" system-calls
	assert_stacks '.true > 0 and .marked == 0' --strict
	grep -q 'main\.sleepLate;main\.sleep;main\.leafLate' folded
}

@test "goroutines that the trace cannot tell apart are marked" {
	record -- "$BATS_FILE_TMPDIR/whole/switches" twins
	assert_stacks '.marked > 0'
	grep -q '^\[unknown callers\];main\.stay;main\.leaf' folded
}

@test "the scheduler's work stands under no goroutine" {
	record -- "$BATS_FILE_TMPDIR/whole/switches" channels
	ptdecode trace.bin --format folded -o folded
	grep -q '^runtime\.mcall;runtime\.park_m;runtime\.schedule' folded
	run -1 grep 'main\..*runtime\.schedule' folded
}

@test "in an HTTP server under load, 90% of the handlers' instructions have their true stacks, and none a false one" {
	record -- "$BATS_FILE_TMPDIR/whole/server"
	assert_stacks '.true >= 9 * .marked and .true > 1e7' --strict
}

@test "a snapshot of the server has no false stack" {
	record --mode snapshot --size 64k -- "$BATS_FILE_TMPDIR/whole/server"
	assert_stacks '.true + .marked > 0'
}

@test "a crash has the frames and lines of Go's own traceback, with or without DWARF" {
	for build in whole stripped; do
		cp "$BATS_FILE_TMPDIR/$build/crash" .
		run -2 ptctl record --source soft -q --no-report -o trace.bin -- ./crash
		rm crash
		expected=$(awk '/^main\./ { sub(/\([^(]*\)$/, ""); name = $0; getline; print name, $1 }' <<<"$output")
		assert_equal "$(wc -l <<<"$expected")" 4
		assert_equal "$(ptdecode trace.bin --json |
			jq -r '.crash.frames[] | select(.function | startswith("main.")) | "\(.function) \(.file):\(.line)"')" \
			"$expected"
	done
}

@test "lcov from go test -exec has the package's files alone, and agrees with go test -cover" {
	cd "$PTD_SOURCE/tests/programs/go/covered"
	go test -count=1 -coverprofile="$BATS_TEST_TMPDIR/profile"
	go test -count=1 -exec "ptctl record --source soft -q --no-report -o $BATS_TEST_TMPDIR/trace.bin --"
	cd "$BATS_TEST_TMPDIR"
	ptdecode trace.bin --format lcov --strict >all.info
	assert_equal "$(sed -n 's|^SF:.*/tests/programs/go/||p; /^SF:/p' all.info | uniq | xargs)" \
		"covered/covered.go covered/covered_test.go"
	grep -qx 'FNDA:2,example.com/programs/covered.Describe' all.info

	# A block of one statement starts on the line before it, at its brace.
	awk -F'[:., ]' 'NR > 1 && $(NF - 1) == 1 && $(NF - 3) - $(NF - 5) == 2 { print $(NF - 5) + 1, $NF }' profile |
		sort >expected
	sed -n '/^SF:.*covered\.go$/,/^end/s/^DA://p' all.info | awk -F, '{ print $1, ($2 > 0) }' | sort >lines
	assert_equal "$(cut -d' ' -f2 expected | sort -u | xargs)" "0 1"
	assert_equal "$(comm -23 expected lines)" ""
}
