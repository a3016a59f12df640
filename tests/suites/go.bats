#!/usr/bin/env bats
# The tests of Go's standard library. The compiler, which they start, runs natively.
load common

results() {
	sed -nE 's/^--- (PASS|FAIL|SKIP): ([^ ]+) .*/\2 \1/p' "$1.log" >"$1"
}

# compare PACKAGE LEAST [RECORD-OPTION...]
compare() {
	local command=("$PWD/package.test" -test.short -test.v)
	export GOCACHE=$PTD_SOURCE/build/go-cache GOPROXY=off
	go test -c -o package.test "$1"
	(cd "$(go list -f '{{.Dir}}' "$1")" && "${command[@]}") >native.log 2>&1 || true
	(cd "$(go list -f '{{.Dir}}' "$1")" && recorded --skip '/usr/*' "${@:3}" -- "${command[@]}") >recorded.log 2>&1 || true
	results native
	results recorded
	assert_same_results "$2"
	assert_exact
}

@test "Go: runtime" {
	compare runtime 350
}

@test "Go: sync" {
	compare sync 30
}

@test "Go: os/signal" {
	compare os/signal 10
}

@test "Go: net/http" {
	compare net/http 500
}
