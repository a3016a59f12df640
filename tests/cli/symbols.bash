# For the tests of how ptdecode finds code and names.
# shellcheck disable=SC2154 # run sets output and stderr
load ../cli/common

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	export HOME=$BATS_TEST_TMPDIR # for its build-id cache
	started=()
}

teardown() {
	((${#started[@]} == 0)) || kill "${started[@]}"
}

tracefile() {
	python3 "$PTD_SOURCE/tests/cli/tracefile.py" "$@"
}

forge() {
	python3 "$PTD_SOURCE/tests/cli/forge.py" "$@"
}

build_id() {
	readelf -n "$1" 2>/dev/null | awk '/Build ID/ { print $3 }'
}

# Records tests/programs/symbol-sample.cc from GONE, which is then deleted. BUILT is the program, and ID its build id.
# WHOLE holds the code, and BARE only build ids.
record_symbol_sample() {
	export BUILT ID GONE=$BATS_FILE_TMPDIR/gone/app WHOLE=$BATS_FILE_TMPDIR/whole.bin BARE=$BATS_FILE_TMPDIR/bare.bin
	BUILT=$(program symbol-sample.cc -O2) ID=$(build_id "$BUILT")
	install -D "$BUILT" "$GONE"
	ptctl record --source soft -o "$WHOLE" -- "$GONE" &>/dev/null || (($? == 139))
	ptctl record --source soft --embed none -o "$BARE" -- "$GONE" >"$BARE.printed" 2>/dev/null || (($? == 139))
	rm "$GONE"
}

# split_sample: makes the files stripped and app.debug.
split_sample() {
	objcopy --only-keep-debug "$BUILT" app.debug
	objcopy --strip-all "$BUILT" stripped
}

# assert_finds_lines TRACE [FLAG...]: there is no gap, and the crash has its inlined frames and its lines.
assert_finds_lines() {
	local name expected=()
	for name in put fill pay main; do
		expected+=("$name:$(grep -n "/\* in $name " "$PTD_SOURCE/tests/programs/symbol-sample.cc" | cut -d: -f1)")
	done
	run -0 --separate-stderr ptdecode "$@" --json --strict
	assert_equal "$(jq -r '[.crash.frames[:4][] | "\(.function | sub(".*::"; "")):\(.line)"] | join(" ")' <<<"$output")" \
		"${expected[*]}"
}

# assert_told TEXT...: one line on the last run's stderr has all of these, in order.
assert_told() {
	local pattern
	pattern=$(printf '\\Q%s\\E.*' "$@")
	[[ $(grep -cP -- "$pattern" <<<"$stderr") == 1 ]] || fail "no one line says '$*' in: $stderr"
}

# calls_by_name TRACE [FLAG...]: prints "CALLS NAME" for each function.
calls_by_name() {
	ptdecode "$@" --format profile --json | jq -r '.functions[] | "\(.calls) \(.name)"'
}
