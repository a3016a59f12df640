#!/usr/bin/env bats
# CPython's own tests.
load common

results_in() {
	/usr/bin/python3 -c 'import sys, xml.etree.ElementTree as tree
for case in tree.parse(sys.argv[1]).iter("testcase"):
    print(case.get("name"), ",".join(sorted({part.tag for part in case if not part.tag.startswith("system")})))' "$1"
}

# compare MODULE LEAST
compare() {
	local command=(/usr/bin/python3 -m test "test_$1" --junit-xml)
	"${command[@]}" "$PWD/native.xml" </dev/null || true
	recorded -- "${command[@]}" "$PWD/recorded.xml" </dev/null || true
	results_in native.xml >native
	results_in recorded.xml >recorded
	assert_same_results "$2"
	assert_exact
}

@test "CPython: signal" {
	compare signal 40
}

@test "CPython: threading" {
	compare threading 150
}

@test "CPython: subprocess" {
	compare subprocess 300
}

@test "CPython: os" {
	compare os 300
}

@test "CPython: mmap" {
	compare mmap 30
}

@test "CPython: math" {
	compare math 70
}

@test "CPython: ctypes" {
	compare ctypes 400
}
