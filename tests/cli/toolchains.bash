# For the tests that build tests/programs/toolchain-crash.c in many ways, and compare the report with gdb's backtrace.
load ../cli/common

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	export HOME=$BATS_TEST_TMPDIR
}

# compile COMPILER [FLAG...]: makes first.o and second.o.
compile() {
	local source=$PTD_SOURCE/tests/programs/toolchain-crash.c
	"$1" -O2 -g "${@:2}" -c -o first.o "$source"
	"$1" -O2 -g "${@:2}" -c -o second.o -DSECOND_UNIT "$source"
}

# build COMPILER [FLAG...]: makes app. The flags go to the compiler and to the linker.
build() {
	[[ $1 == clang ]] && set -- "$@" -Wno-unused-command-line-argument
	compile "$@"
	"$1" -O2 -g "${@:2}" -o app first.o second.o
}

record_crash() {
	ptctl record --source soft -q --no-report -o trace.bin "$@" -- ./app 2>/dev/null || (($? == 139))
}

# Both print "FUNCTION LINE" for each of the program's own frames. The line is 0 when there is none.
own_frames() {
	sed -E 's/\.(cold|constprop|isra|lto_priv)[.0-9]* / /' | grep -E '^(peek|peek_twice|weigh|check|compare|main) '
}

gdb_frames() {
	gdb -batch -nx -iex 'set debuginfod enabled off' -iex 'set debug-file-directory' -ex 'set width 0' -ex run \
		-ex backtrace "${1:-./app}" 2>/dev/null |
		sed -nE 's/^#[0-9]+ +(0x[0-9a-f]+ in )?([^ ]+) \(.*\)( at .*:([0-9]+))?$/\2 0\4/p' |
		sed -E 's/ 0([0-9])/ \1/; s/\[cold\]//' | own_frames
}

# decoded_frames [TRACE]
decoded_frames() {
	ptdecode "${1:-trace.bin}" --json --strict |
		jq -r '.crash.frames[] | "\(.function) \(.line // 0)\(if .guessed then " guessed" else "" end)"' | own_frames
}

# assert_like_gdb COUNT: gdb finds that many frames in app, and the report has the same.
assert_like_gdb() {
	gdb_frames >expected
	assert_equal "$(wc -l <expected)" "$1"
	record_crash
	assert_equal "$(decoded_frames)" "$(<expected)"
}

# As Fedora does it: the symbols that are not dynamic go into .gnu_debugdata.
add_mini_debug_info() {
	objcopy --only-keep-debug app mini
	objcopy --strip-debug mini
	xz -f mini
	strip app
	objcopy --add-section .gnu_debugdata=mini.xz app
}

# Zeroes e_shoff, e_shnum and e_shstrndx.
drop_section_headers() {
	dd if=/dev/zero of=app bs=1 seek=40 count=8 conv=notrunc status=none
	dd if=/dev/zero of=app bs=1 seek=60 count=4 conv=notrunc status=none
}

# assert_stub_stacks: getpid's stub has its name and its 51 calls, and getpid stands directly on its caller.
assert_stub_stacks() {
	assert_equal "$(ptdecode trace.bin --format profile --json |
		jq '.functions[] | select(.name == "getpid@plt") | .calls')" 51
	assert_equal "$(ptdecode trace.bin --format folded --strict | grep -E ';(__)?getpid [0-9]+$' |
		sed -E 's/.*;([^;]+);[^;]+$/\1/' | sort -u)" weigh
	run -1 grep -E 'unknown|guessed' <(ptdecode trace.bin --format folded)
}
