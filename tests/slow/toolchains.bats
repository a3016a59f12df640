#!/usr/bin/env bats
# One crash, built by each compiler and linker, with each way of storing DWARF and laying out code. The report has to
# give the frames and lines that gdb gives for the same file.
load ../cli/toolchains

need() {
	for tool; do
		command -v "$tool" >/dev/null || skip "$tool is not installed"
	done
}

# each_toolchain COMMAND...: runs it with a compiler and its flag for a linker added, in a folder of its own.
each_toolchain() {
	need gdb clang ld.gold ld.lld mold
	for compiler in gcc clang; do
		for linker in bfd gold lld mold; do
			cd "$(mktemp -d "$BATS_TEST_TMPDIR/XXXXXX")" || return
			echo "$* $compiler $linker"
			"$@" "$compiler" "-fuse-ld=$linker"
		done
	done
}

# built_with 'FLAGS' COMPILER LINKER
built_with() {
	local flags
	read -ra flags <<<"$1"
	build "${@:2}" "${flags[@]}"
	assert_like_gdb 6
}

with_stubs() {
	built_with "$@"
	assert_stub_stacks
}

# changed_by COUNT COMMAND COMPILER LINKER: the command changes the file, in which gdb then finds COUNT frames.
changed_by() {
	build "${@:3}"
	"$2"
	assert_like_gdb "$1"
}

compress_with_zstd() {
	objcopy --compress-debug-sections=zstd app
}

compress_as_gnu() {
	objcopy --compress-debug-sections=zlib-gnu app
}

move_to_debug_file() {
	objcopy --only-keep-debug --compress-debug-sections=zstd app app.debug
	objcopy --strip-all --add-gnu-debuglink=app.debug app
}

# gdb 13 cannot read a package of DWARF 5, so it speaks for the .dwo files that went into it.
packaged() {
	rm -f app.dwp
	build "${@:2}" -gsplit-dwarf "$1"
	gdb_frames >expected
	assert_equal "$(wc -l <expected)" 6
	llvm-dwp -o app.dwp ./*.dwo
	rm ./*.dwo
	record_crash
	assert_equal "$(decoded_frames)" "$(<expected)"
}

without_section_headers() {
	build "$@" -rdynamic
	drop_section_headers
	record_crash
	assert_equal "$(decoded_frames | grep -v compare | xargs)" "weigh 0 main 0"
	assert_stub_stacks
}

@test "lazy stubs" {
	each_toolchain with_stubs -Wl,-z,lazy
}

@test "stubs that are bound at the start, in a program that is not position-independent" {
	each_toolchain with_stubs '-Wl,-z,now -fno-pie -no-pie'
}

@test "stubs for indirect branch tracking, and lld's retpolines" {
	need gdb ld.lld mold
	with_stubs '-fcf-protection -Wl,-z,ibtplt' gcc -fuse-ld=bfd
	with_stubs '-fcf-protection -Wl,-z,force-ibt' gcc -fuse-ld=lld
	with_stubs -Wl,-z,retpolineplt gcc -fuse-ld=lld
	with_stubs -Wl,-z,retpolineplt,-z,now gcc -fuse-ld=lld
}

@test "no stubs, and static programs" {
	each_toolchain built_with -fno-plt
	each_toolchain built_with -static
}

@test "DWARF 3, 4 and 64-bit DWARF 5" {
	each_toolchain built_with -gdwarf-3
	each_toolchain built_with '-gdwarf-4 -fdebug-types-section'
	built_with '-gdwarf-5 -gdwarf64' gcc
}

@test "compressed DWARF" {
	each_toolchain built_with -gz
	each_toolchain changed_by 6 compress_with_zstd
	each_toolchain changed_by 6 compress_as_gnu
}

@test "a separate debug file, and MiniDebugInfo" {
	each_toolchain changed_by 6 move_to_debug_file
	each_toolchain changed_by 3 add_mini_debug_info
}

@test "split DWARF in .dwo files" {
	each_toolchain built_with '-gsplit-dwarf -gdwarf-4'
	each_toolchain built_with '-gsplit-dwarf -gdwarf-5'
	built_with -gsplit-dwarf=single clang
	built_with '-gsplit-dwarf -gdwarf-4 -ffunction-sections -gz' gcc
}

@test "split DWARF in a package" {
	need llvm-dwp
	each_toolchain packaged -gdwarf-4
	packaged -gdwarf-5 clang
}

@test "a section for each function, with the unused ones dropped" {
	each_toolchain built_with '-ffunction-sections -Wl,--gc-sections'
}

@test "link-time optimisation, and a section for each basic block" {
	need gdb clang ld.lld
	built_with -flto gcc
	built_with -flto=thin clang -fuse-ld=lld
	built_with '-fbasic-block-sections=all -funique-basic-block-section-names -gdwarf-4' clang -fuse-ld=lld
}

@test "no section headers" {
	each_toolchain without_section_headers
}
