#!/usr/bin/env bats
# Programs as GCC and binutils make them. tests/slow/toolchains.bats has the other compilers and linkers.
# shellcheck disable=SC2154 # run sets stderr
load toolchains

# The recorder reads .dwo files as a user without privileges.
open_folder_to_all() {
	chmod a+rx "$BATS_RUN_TMPDIR" "${BATS_TEST_TMPDIR%/*}" "$BATS_TEST_TMPDIR"
	((EUID != 0)) || others_can_run "$BATS_TEST_TMPDIR" || skip "other users cannot enter TMPDIR"
}

@test "compressed DWARF gives gdb's frames, and --extract leaves it readable" {
	build gcc
	assert_like_gdb 6
	mv app plain
	for way in zlib zlib-gnu zstd; do
		objcopy --compress-debug-sections=$way plain app
		record_crash
		assert_equal "$(decoded_frames)" "$(<expected)"
	done
	ptdecode trace.bin --extract root
	assert_equal "$(readelf --debug-dump=decodedline "root/$PWD/app" | tail -n 20)" \
		"$(readelf --debug-dump=decodedline plain | tail -n 20)"
}

@test "DWARF that cannot be decompressed is named as the cause of missing lines" {
	build gcc -gz
	offset=$(readelf -SW app | sed -nE 's/.*\.debug_line +PROGBITS +[0-9a-f]+ ([0-9a-f]+) .*/\1/p')
	printf '\x7' | dd of=app bs=1 seek=$((0x$offset)) conv=notrunc status=none
	record_crash
	run --separate-stderr ptdecode trace.bin --format lcov
	assert_failure
	[[ $stderr == *"no source lines for $PWD/app: its DWARF is damaged, or not compressed with zlib or zstd"* ]]
}

@test "a trace carries its .dwo files" {
	open_folder_to_all
	build gcc -gsplit-dwarf
	assert_like_gdb 6
	rm app ./*.dwo
	assert_equal "$(decoded_frames)" "$(<expected)"
}

@test "a .dwo file that is missing, stale or a FIFO is reported, and --pack adds one that turns up" {
	build gcc -gsplit-dwarf
	gdb_frames >expected
	mv first.dwo first.kept
	mv second.dwo second.kept
	mkfifo first.dwo
	compile gcc -O1 -gsplit-dwarf -dumpbase stale
	cp stale.dwo second.dwo
	record_crash
	run -0 --separate-stderr timeout 60 ptdecode trace.bin
	[[ $stderr == *"inlined frames of $PWD/app are missing"* ]]
	refute_output --partial '(inlined)'

	mv first.kept first.dwo
	mv second.kept second.dwo
	ptdecode trace.bin --pack -o packed.bin
	rm app ./*.dwo
	assert_equal "$(decoded_frames packed.bin)" "$(<expected)"
}

@test "a .dwp package gives gdb's frames" {
	build gcc -gsplit-dwarf -gdwarf-4
	dwp -e app
	rm ./*.dwo
	assert_like_gdb 6
}

@test "MiniDebugInfo gives gdb's names" {
	build gcc
	add_mini_debug_info
	assert_like_gdb 3
}

@test "a unit that states no addresses has the lines of its line table" {
	cat >app.s <<-'EOF'
		.file 1 "hand.s"
		.globl main
		.type main, @function
		main: .loc 1 7
		nop
		.loc 1 8
		movl 0, %eax
		.size main, . - main
		.section .debug_abbrev
		.byte 1, 0x11, 0, 0x10, 0x17, 0, 0, 0 # a compilation unit with DW_AT_stmt_list alone
		.section .debug_info
		.long 12; .short 4; .long .debug_abbrev; .byte 8, 1; .long .debug_line
		.section .debug_line
		.section .note.GNU-stack
	EOF
	gcc -o app app.s
	record_crash
	assert_equal "$(decoded_frames)" "main 8"
}

@test "a program with no section headers has its functions, dynamic symbols and stubs" {
	build gcc -rdynamic
	strip app
	gdb_frames | grep -v compare >expected
	drop_section_headers
	record_crash
	rm app
	assert_equal "$(decoded_frames | grep -v compare)" "$(<expected)"
	assert_equal "$(xargs <expected)" "weigh 0 main 0"
	assert_stub_stacks
}

@test "functions that the linker folded answer to each name, with a note" {
	cat >app.cc <<-'EOF'
		volatile int sink;
		namespace shop {
		__attribute__((noinline)) int used(int x) { return x * 7 + sink; }
		__attribute__((noinline)) int twin(int x) { return x * 7 + sink; }
		}
		int main(int count, char **) { sink = shop::twin(count); sink = shop::used(count); }
	EOF
	g++ -O1 -fno-ipa-icf -ffunction-sections -fuse-ld=gold -Wl,--icf=all -o app app.cc
	assert_equal "$(nm app | grep shop | cut -d' ' -f1 | uniq | wc -l)" 1
	ptctl record --source soft -q -o trace.bin -- ./app
	for name in shop::twin _ZN4shop4usedEi shop::used; do
		run -0 --separate-stderr ptdecode trace.bin --format calls --function $name
		assert_equal "${#lines[@]}" 2
	done
	[[ $stderr == *"shop::used has the same code as shop::twin"* ]]
}

@test "a library that is loaded where another was keeps the stack" {
	echo 'int NAME(int *p) { return *p; } int entry(int *p) { return NAME(p) + 1; }' >plugin.c
	cat >app.c <<-'EOF'
		#include <dlfcn.h>
		int main(int count, char **words) {
			void *first = dlopen("./first.so", RTLD_NOW);
			((int (*)(int *))dlsym(first, "entry"))(&count);
			dlclose(first);
			return ((int (*)(int *))dlsym(dlopen("./second.so", RTLD_NOW), "entry"))(0);
		}
	EOF
	gcc -O1 -shared -fPIC -DNAME=alpha -o first.so plugin.c
	gcc -shared -fPIC -DNAME=beta -o second.so plugin.c
	gcc -o app app.c
	record_crash
	ptdecode trace.bin --format folded --strict -o folded
	grep -q ';main;entry;beta [0-9]*$' folded
	run -1 grep -E 'unknown|guessed' folded
}

@test "text that a program moves to anonymous memory keeps its names and lines" {
	cp "$(program moved-text.c -O0)" app
	assert_like_gdb 2
}

# As the kernel reports it: the trace has an anonymous mapping over the file's, and none of its bytes.
@test "huge pages over a file's code are taken to be a copy, and other memory there is a gap" {
	echo '.text; .globl weigh; .type weigh, @function; weigh: nop; jmp *%rax; .size weigh, 3' | gcc -shared -nostdlib -o lib.so -x assembler -
	cat >write.py <<-'EOF'
		import struct, sys
		from forge import *
		fields = struct.pack('<iiQQQ24xII', PID, PID, BASE, int(sys.argv[2]), 0, 5, 2)
		sys.stdout.buffer.write(header() + mapping(sys.argv[1]) + record(MMAP2, fields + text('//anon'), FROM_USER) +
		                        visits(BASE + int(sys.argv[3], 16)))
	EOF
	for size in 2097152 8192; do
		PYTHONPATH=$PTD_SOURCE/tests/cli python3 -B write.py "$PWD/lib.so" $size "$(nm lib.so | awk '/weigh/ { print $1 }')" >$size.bin
	done
	run -0 --separate-stderr ptdecode 2097152.bin --format folded --strict
	assert_output --regexp 'weigh 2$'
	[[ $stderr == *"replaced by huge pages"* ]]
	run ptdecode 8192.bin --format folded
	assert_output --partial missing-code
	refute_output --partial weigh
}

@test "lcov has a path's own bytes, unless they could forge a record, and the report shows its source" {
	latin1=$(printf 'k\366ln.c')
	echo 'int main(void) { return *(volatile int *)0; }' >"$latin1"
	echo 'int other(void) { return 1; }' >$'two\nlines.c'
	gcc -g -o app "$latin1" two*.c
	record_crash
	assert_equal "$(ptdecode trace.bin --format lcov | grep -a ^SF:)" "SF:$PWD/$latin1"$'\n'"SF:$PWD/two\\x0alines.c"
	run -0 ptdecode trace.bin
	assert_output --partial 'k\xf6ln.c:1'
	assert_output --partial 'return *(volatile int *)0;'
}

@test "--filter takes a name as it is printed" {
	cat >app.cc <<-'EOF'
		namespace {
		template <class A, class B> struct pair { int operator/(int x) { return x; } static int get() { return 0; } };
		}
		int main() { return pair<int, long>() / 0 + pair<int, long>::get(); }
	EOF
	g++ -o app app.cc
	for name in '(anonymous namespace)::pair<int, long>::'{get,operator/} '"main"'; do
		ptctl record --source soft -q --filter "filter $name @ ./app" -o trace.bin -- ./app
		assert_equal "$(ptdecode trace.bin --format profile --json | jq -r '.functions[].name')" "${name//\"/}"
	done
}

# The work is counted by recording ptdecode itself.
@test "a longjmp costs no more at the bottom of a deep stack" {
	[[ ! ${PTD_SANITIZED:-} ]] || skip "the sanitizers' own work would be counted"
	cat >app.c <<-'EOF'
		#include <setjmp.h>
		#include <stdlib.h>
		jmp_buf back;
		void bottom(void) { for (volatile int i = 0; i < 3000; i++) if (!setjmp(back)) longjmp(back, 1); }
		void down(int depth) { if (depth) down(depth - 1); else bottom(); }
		int main(int count, char **words) { down(atoi(words[1])); }
	EOF
	gcc -o app app.c
	for depth in 100 10000; do
		ptctl record --source soft -q -o trace.bin -- ./app $depth
		ptctl record --source soft -q --embed none -o work.bin -- \
			ptdecode trace.bin --format calls --function bottom --depth 1 -j 1 >/dev/null
		work[depth]=$(ptdecode work.bin --format stats --json | jq .instructions)
	done
	# Reading the stack at each longjmp takes several instructions for each of 30 million frames.
	((work[10000] - work[100] < 30000000)) || fail "${work[*]}"
}
