#!/usr/bin/env bats
# Each time a program reaches marker(), the decoded stack must be the one that backtrace() gave it there.
load common

setup() {
	cd "$BATS_TEST_TMPDIR" || return
}

# Both sides name the program's own functions and call every other frame "-". The frames that start a process, a thread
# or a coroutine are left out.
tidy_stacks() {
	sed -E 's/^((-|_start) )*//; s/ $//'
}

# true_stacks PROGRAM: turns the program's output into names.
true_stacks() {
	tr ' ' '\n' <printed | grep ^0x | sort -u >addresses
	addr2line -C -f -e "$1" <addresses | sed -n 's/[ (].*//; s/\.cold$//; p; n' >functions
	paste addresses functions >names
	awk 'NR == FNR { name[$1] = $2; next } { for (i = 1; i <= NF; i++) printf "%s ", $i == "0" ? "-" : name[$i]; print "" }' \
		names printed | tidy_stacks
}

# decoded_stacks PROGRAM: replays the call listing. backtrace() also shows the trampoline that a handler returns to.
decoded_stacks() {
	nm -C --defined-only "$1" | sed -E 's/^[^ ]+ . //; s/[ (].*//' >own
	ptdecode trace.bin --format calls --strict | awk '
		NR == FNR { own[$1]; next }
		{
			match(substr($0, 27), /^ */)
			level = RLENGTH / 2
			name = $3
			sub(/\(.*/, "", name)
			frame[$2, level] = (/\(handler\)$/ ? "- " : "") (name in own ? name : "-") (/guessed/ ? "?" : "")
			if (name != "marker")
				next
			for (i = 0; i <= level; i++)
				printf "%s ", frame[$2, i]
			print ""
		}' own - | tidy_stacks
}

# check_stacks SOURCE MARKS FLAG...
check_stacks() {
	local path
	path=$(program "$1" "${@:3}")
	ptctl record --source soft -o trace.bin -- "$path" >printed
	true_stacks "$path" >expected
	decoded_stacks "$path" >decoded
	assert_equal "$(wc -l <expected)" "$2"
	diff expected decoded
	check_reports
}

# The fast engine leaves calls that returned out of the report's first pass, and libipt does not.
check_reports() {
	local time
	for time in $(ptdecode trace.bin --format calls | awk '$3 ~ /^marker/ && marks++ % 3 == 0 { print $1 }'); do
		diff <(ptdecode trace.bin --json --time ",$time") <(ptdecode trace.bin --json --time ",$time" --engine libipt)
	done
}

@test "stacks are true through PLT and ifunc stubs, signals, longjmp, swapcontext and fork, at -O0" {
	check_stacks stack-shapes.c 47 -O0
}

@test "stacks are true through those, tail calls and cold parts, at -O2" {
	check_stacks stack-shapes.c 47 -O2
	nm "$(program stack-shapes.c -O2)" | grep -q has_cold_part.cold
	assert_equal "$(head -n 1 decoded)" "main leaf marker"
}

@test "stacks are true through retpolines and return thunks" {
	check_stacks stack-shapes.c 47 -O0 -fcf-protection=none -mindirect-branch=thunk -mfunction-return=thunk
}

# GCC's unwind tables are wrong around an inline thunk, so backtrace() speaks for the same source built without them.
@test "stacks are true through inline retpolines" {
	plain=$(program stack-shapes.c -O2)
	"$plain" >printed
	true_stacks "$plain" >expected
	path=$(program stack-shapes.c -O2 -fcf-protection=none -mindirect-branch=thunk-inline -fno-plt -DCANNOT_UNWIND)
	ptctl record --source soft -o trace.bin -- "$path"
	decoded_stacks "$path" >decoded
	assert_equal "$(wc -l <expected)" 47
	diff expected decoded
}

@test "stacks are true through exceptions, at -O0" {
	check_stacks stack-exceptions.cc 7 -O0
}

@test "stacks are true through exceptions, at -O2, and every instruction is in one of them" {
	check_stacks stack-exceptions.cc 7 -O2
	total=$(ptdecode trace.bin --format stats --json | jq .instructions)
	assert_equal "$(ptdecode trace.bin --format folded | awk '{ sum += $NF } END { print sum }')" "$total"
	assert_equal "$(ptdecode trace.bin --format profile --json | jq '[.functions[].instructions] | add')" "$total"
}

@test "depth stays bounded when a scheduler switches stacks by hand" {
	ptctl record --source soft -o trace.bin -- "$(program stack-switches.c -O0 -fcf-protection=none)"
	ptdecode trace.bin --format folded | awk -F';' '/;schedule [0-9]+$/ { seen = 1; if (NF > 30) exit 1 } END { if (!seen) exit 1 }'
}
