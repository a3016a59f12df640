#!/usr/bin/env bats
# ptdecode --diff
load soft

# runs PROGRAM CASE GOOD-INPUT BAD-INPUT
runs() {
	record -q -o good.bin -- "$1" "$2" "$3" >/dev/null
	record -q --no-report -o bad.bin -- "$1" "$2" "$4" >/dev/null || true
}

# found JQ-FILTER [OPTION...]
found() {
	ptdecode --diff good.bin bad.bin --json "${@:2}" | jq -r "$1"
}

line_of() {
	grep -n "$1" "$PTD_SOURCE/tests/programs/${2:-diff-bugs.c}" | cut -d: -f1
}

# decides CASE GOOD-INPUT BAD-INPUT STACK
decides() {
	runs "$(program diff-bugs.c -O2)" "$1" "$2" "$3"
	run -4 ptdecode --diff good.bin bad.bin
	assert_line --index 0 --regexp "^The runs part in ${4%% *} at /.*/diff-bugs.c:$(line_of "decides $1"), "
	assert_line --index 1 --partial "/* decides $1 */"
	assert_regex "$(found '[.parting.stack[].function] | join(" ")')" "^$4 "
}

@test "a condition in an inlined function, and the lines that only one run has" {
	decides leap 2024 2000 'days_in_february leap main'
	assert_equal "$(found '.only_bad.lines[0].line')" "$(line_of 'a century')"
	assert_equal "$(found '.only_good.lines[0].line')" "$(line_of 'year % 4')"
}

@test "a boundary, late in a long loop" {
	decides boundary 70001 70000 'boundary main'
	(($(found .parting.steps_in_common) > 140000))
}

@test "a jump table" {
	decides table '+*,+,' '+*,-,' 'table main'
	assert_line --regexp "bad +jumps to line $(line_of 'value -= ')\$"
}

@test "a function pointer, and the functions that only one run has" {
	decides pointer 1 2 'pointer main'
	assert_line --regexp 'good +calls save$'
	assert_line --regexp 'bad +calls erase$'
	assert_equal "$(found '[.only_good, .only_bad | .functions[].function] | join(" ")')" 'save erase'
}

@test "a crash with no branch before it" {
	decides crash a:b ab 'crash main'
	assert_line --regexp 'bad +ends here, killed by SIGSEGV$'
}

@test "one thread of several" {
	decides thread 18 17 admit
	assert_equal "$(found .threads_differing)" 1
}

@test "the same input in two builds" {
	record -q -o good.bin -- "$(program diff-bugs.c -O2)" thread 18
	# With a line more at the top, under another name.
	sed '1a #define ADULT_AGE 19' "$PTD_SOURCE/tests/programs/diff-bugs.c" >changed.c
	gcc -g -O2 -pthread -o changed changed.c
	record -q -o bad.bin -- ./changed thread 18
	assert_equal "$(found '"\(.builds_differ) \(.parting.file) \(.parting.line)"')" \
		"true $PWD/changed.c $(($(line_of 'decides thread') + 1))"
	assert_equal "$(found '[.only_good, .only_bad | .functions[], .lines[]] | length')" 0
}

@test "neither load addresses, nor the loader, nor the length of a string is a difference" {
	local bugs loader=/lib64/ld-linux-x86-64.so.2
	bugs=$(program diff-bugs.c -O2)
	record -q -o good.bin -- "$bugs" echo a >first
	LD_BIND_NOW=1 record -q -o bad.bin -- "$loader" --preload libm.so.6 "$bugs" echo "$(seq 9000)" >second
	where() { ptdecode "$1" --format ips --function main | head -n 1; }
	[[ $(where good.bin) != "$(where bad.bin)" ]]
	run -0 ptdecode --diff good.bin bad.bin
	assert_output --regexp '^The runs take the same path, of [1-9][0-9]+ steps.$'

	run -4 ptdecode --diff good.bin bad.bin --include '*/libc.so*'
}

@test "two runs with threads and the same input do not differ" {
	runs "$(program diff-bugs.c -O2)" thread 18 18
	assert_equal "$(found '"\(.same) \(.parting)"')" 'true null'
}

@test "nor does what C++'s library has inlined" {
	local strings
	strings=$(program diff-strings.cc -O2)
	record -q -o good.bin -- "$strings" ab
	record -q -o long.bin -- "$strings" abcdefghijklmnopqrstuvwxyz
	record -q -o bad.bin -- "$strings" -abcdefghijklmnopqrstuvwxyz
	ptdecode --diff good.bin long.bin
	assert_equal "$(found .parting.line)" "$(line_of 'decides option' diff-strings.cc)"
}

@test "a stripped program is compared by its addresses" {
	strip -o stripped "$(program diff-bugs.c -O2)"
	runs ./stripped pointer 1 2
	run -4 ptdecode --diff good.bin bad.bin
	assert_output --partial 'The runs part in stripped+0x'
	assert_output --partial 'build with -g'
}

@test "what cannot be compared is refused" {
	record -q -o good.bin -- "$CASES" mark_a
	record -q -o bad.bin --mode snapshot --size 16k -- "$CASES" steps 23 </dev/null >/dev/null
	run -1 ptdecode --diff good.bin bad.bin
	assert_output --partial 'record with --mode full'
	run -1 ptdecode --diff good.bin good.bin --include no-such-file.c
	assert_output --partial 'no code that ran passes --include'
	run -2 ptdecode --diff good.bin
	run -1 ptdecode --diff good.bin missing.bin
}
