#!/usr/bin/env bats
# How Go, Rust, Java and sanitized programs fail. Each runtime prints where it failed, and the report must agree.
load ../cli/common

setup() {
	cd "$BATS_TEST_TMPDIR" || return
}

# record CAPTURE-FLAG... -- COMMAND...
record() {
	rm -f trace.bin report.json
	ptctl record --source soft -q --no-report -o trace.bin "$@" >printed 2>&1 || true
	[[ ! -e trace.bin ]] || ptdecode trace.bin --json >report.json
}

assert_report() {
	assert_equal "$(jq -r "$1" report.json)" "$2"
}

build_go() {
	command -v go >/dev/null || skip "go is not installed"
	GOCACHE=${GOCACHE:-$BATS_FILE_TMPDIR/cache} GOFLAGS=-buildvcs=false GOPROXY=off CGO_ENABLED=0 \
		go build -o failures "$@" "$PTD_SOURCE/tests/programs/go/failures/main.go"
}

# The function and line in Go's traceback that follow the oldest panic, or failing that the first of the program's.
go_culprit() {
	awk '/^panic\(/ { place = "" }
		/^main\./ && !place { name = $0; sub(/\(.*/, "", name); getline; sub(/.*:/, "", $1); place = name ":" $1 }
		/^goroutine / && place { exit }
		END { print place }' printed
}

@test "Go's faults, panics and fatal errors fire crash, and the culprit is the one in Go's traceback" {
	build_go
	local way
	for way in nil:fault library:fault index:panic panic:panic map:panic again:panic goroutine:panic fatal:fatal-error \
		nil-and-wait:fault panic-and-wait:panic; do
		record --mode snapshot --on crash -- ./failures "${way%:*}"
		assert_report '"\(.exit_code) \(.crash | "\(.cause) \(.culprit):\(.line)")"' "2 ${way#*:} $(go_culprit)"
		assert_report '.crash | "\(.signal) \(.address)"' \
			"$([[ $way == *:fault ]] && echo "SIGSEGV $(grep -o 'addr=0x[0-9a-f]*' printed | cut -c6-)" || echo null null)"
	done
}

@test "the last calls and lines of a Go program are its own, up to the failure, also with -trimpath" {
	local flags way
	for flags in -trimpath=false -trimpath; do
		build_go $flags
		for way in nil-and-wait panic-and-wait library; do
			record -- ./failures $way
			assert_report '.crash | "\(.culprit):\(.line)"' "$(go_culprit)"
			assert_report '.last_lines[-1] | "\(.function):\(.line)"' "$(go_culprit)"
			assert_report '.last_lines | map(.file | sub(".*/"; "")) | unique[]' main.go
		done
		assert_report '.last_calls[-2:] | map(.function) | join(" ")' 'main.misusesLibrary bytes.(*Buffer).WriteString'
	done
}

@test "a stripped Go program that a script runs is reported as well" {
	build_go -ldflags='-s -w'
	local mode
	for mode in full snapshot; do
		record --mode "$mode" -- sh -c './failures nil; exit 0'
		assert_report '.crash | "\(.signal) \(.culprit):\(.line)"' "SIGSEGV $(go_culprit)"
	done
}

@test "a Go program that recovers, and exits with code 2 of its own accord, has not crashed" {
	build_go
	record --mode snapshot --on crash -- ./failures exit
	assert [ ! -e trace.bin ]
	record -- ./failures exit
	assert_report '"\(.exit_code) \(.crash)"' '2 null'
}

build_rust() {
	command -v rustc >/dev/null || skip "rustc is not installed"
	rustc -g -A warnings -o panics "$@" "$PTD_SOURCE/tests/programs/panics.rs"
}

# The lines of the program's panics as Rust printed them, in order.
rust_lines() {
	grep -v '^ *at ' printed | grep -o 'panics\.rs:[0-9]*' | cut -d: -f2
}

@test "each panic of a Rust test binary is shown with its thread, though backtraces fill the ring" {
	build_rust --test
	RUST_BACKTRACE=1 record --mode snapshot --size 256K --on fail -- ./panics --test-threads 1 --nocapture
	assert_report '.panics[].line' "$(rust_lines)"
	assert_report '.panics | map(.shown) | join(" ")' 'true false'
	ptdecode trace.bin | grep -E "^> [0-9]+ (a_fails|panics): panics::a_fails at panics.rs:$(rust_lines | head -1)$"
}

@test "a worker's panic is the culprit, and not the join or the scope that passed it on" {
	build_rust
	local way
	for way in join scope; do
		RUST_BACKTRACE=0 record -- ./panics "$way"
		assert_report .signature "panic in panics::works at panics.rs:$(rust_lines | head -1)"
		assert_report '"\(.panics | length) \(.thread.tid != .thread.pid)"' '2 true'
	done
}

@test "a panic that was caught is listed, and the one that ended the program is the culprit" {
	build_rust
	RUST_BACKTRACE=0 record -- ./panics caught
	assert_report '.panics[].line' "$(rust_lines)"
	assert_report .signature "panic in panics::parse at panics.rs:$(rust_lines | tail -1)"
}

@test "the JVM's fatal fault is the story, and not one that it survived or its abort" {
	command -v javac >/dev/null || skip "no JDK is installed"
	javac -d . "$PTD_SOURCE/tests/programs/WildWrite.java" 2>/dev/null
	ulimit -c 0
	record --mode snapshot --on crash -- java -XX:+UseSerialGC WildWrite
	assert_report '"\(.crash | "\(.cause) \(.signal) \(.address)"), then \(.signal)"' 'fault SIGSEGV 0x8, then SIGABRT'
	assert_report '.crash.frames[0].address[-3:]' "$(sed -n 's/^#  SIGSEGV .* pc=0x[0-9a-f]*\(...\), .*/\1/p' printed)"
	assert_report '.crash.tid' "$(sed -n 's/^#  SIGSEGV .* tid=//p' printed)"
}

@test "AddressSanitizer's report ends the story at the access that it names" {
	record -- "$(program causes.c -O1 -fsanitize=address)" overrun -
	assert_report '.crash | "\(.cause) causes.c:\(.line) in \(.culprit)"' \
		"sanitizer $(sed -n 's/^SUMMARY: AddressSanitizer: .*\///p' printed)"
}
