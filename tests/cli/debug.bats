#!/usr/bin/env bats
# ptctl debug and ptdecode --gdb. tests/slow/debug.bats compares them with gdb on a live program.
load common
load debug

setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	build_sample -O0
	ulimit -Sc 0
	ptctl record --source soft -o "a user's trace.bin" -- ./sample 2 2>/dev/null || true
	ptctl record --source soft --mode snapshot --size 64k -o snapshot.bin -- ./sample 30000 2>/dev/null || true
	rm sample libdebug.so
}

setup() {
	cd "$BATS_FILE_TMPDIR" || return
	TRACE="a user's trace.bin"
}

@test "gdb opens at the crash, from the trace's own files, and shows no value" {
	# shellcheck disable=SC2016 # for gdb
	run debug "$TRACE" bt 'print offset' 'print total' 'print $rax' 'print total = 1' continue
	assert_equal "$(functions <<<"$output")" 'fail main'
	assert_line --partial '/* the crash */'
	assert_equal "$(grep -c '^Cannot access memory' <<<"$output")" 3
	assert_line --regexp '^\$1 = <unavailable>$'
	assert_line 'Program received signal SIGSEGV, Segmentation fault.'
}

@test "it runs back into a signal handler and into another thread's library call" {
	run debug "$TRACE" 'tbreak on_signal' reverse-continue bt
	assert_regex "$(functions <<<"$output")" '^on_signal <signal handler called> .*raise main$'
	run debug "$TRACE" 'tbreak second' reverse-continue 'tbreak library_fold thread 2' continue bt reverse-finish bt
	assert_regex "$(functions <<<"$output")" '^library_fold work second .* work second '
}

@test "step goes through the loader into a function that is bound lazily" {
	cd "$BATS_TEST_TMPDIR"
	echo 'int twice(int n) { return 2 * n; }' | gcc -g -shared -fPIC -o twice.so -xc -
	printf '%s\n' 'int twice(int); int main(void) {' 'return twice(0); }' | gcc -g -o lazy -xc - -xnone ./twice.so -Wl,-z,lazy
	ptctl record --source soft -o trace.bin -- ./lazy
	run debug trace.bin 'tbreak main' reverse-continue step bt
	assert_equal "$(functions <<<"$output")" 'twice main'
	refute_output --partial 'dynamic linker'
}

@test "a step back moves the thread that was chosen" {
	run debug "$TRACE" 'tbreak third' reverse-continue 'info threads' 'thread 1' 'info threads' reverse-stepi thread
	assert_line --regexp '^\* 2 .* third '
	assert_line --partial '[Current thread is 1 '
}

@test "the start of a snapshot stops the run, and says so" {
	run debug snapshot.bin reverse-continue bt
	assert_line --partial 'starts here: what came before was overwritten'
	assert_regex "$(functions <<<"$output")" ' work main$'
}

@test "a gap stops the run in either direction, says so, and can be crossed" {
	cd "$BATS_TEST_TMPDIR"
	echo 'int main(void) { for (int i = 0; i < 9000000; i++); return *(volatile int *)8; }' | gcc -g -o long -xc -
	ulimit -c 0
	run ptctl record --source soft -o trace.bin -- ./long
	printf damage | dd of=trace.bin bs=1 seek=$(($(stat -c %s trace.bin) - 600000)) conv=notrunc status=none
	run debug trace.bin reverse-continue reverse-continue continue continue
	assert_equal "$(grep -Eo 'has a gap \(damage\)|No more reverse|Reached end|signal SIGSEGV' <<<"$output" |
		sed 's/No more.*\|Reached.*/start/' | paste -sd,)" 'has a gap (damage),start,has a gap (damage),signal SIGSEGV'
}

@test "gdb with no settings is warned that a returned value is false" {
	run gdb -nx -batch -ex "target remote | ptdecode snapshot.bin --gdb" -ex 'tbreak leaf' -ex reverse-continue -ex finish
	assert_line --partial 'returned values were not recorded'
}

@test "it runs back into a library whose place another has taken, and on into that" {
	cd "$BATS_TEST_TMPDIR"
	local name
	for name in earlier later; do
		echo "int ${name}_read(int *p) { return *p; } int entry(int *p) { return ${name}_read(p) + 1; }" |
			gcc -g -shared -fPIC -o "$name.so" -xc -
	done
	gcc -g -o swap -xc - <<-END
		#include <dlfcn.h>
		int main(int count) {
			void *earlier = dlopen("./earlier.so", RTLD_NOW);
			int (*entry)(int *) = dlsym(earlier, "entry");
			entry(&count);
			dlclose(earlier);
			return entry == dlsym(dlopen("./later.so", RTLD_NOW), "entry") ? entry(0) : 0;
		}
	END
	ulimit -c 0
	run -139 ptctl record --source soft -o trace.bin -- ./swap
	run debug trace.bin 'set breakpoint pending on' 'break earlier_read' reverse-continue bt 'break later_read' continue bt
	assert_equal "$(functions <<<"$output")" 'earlier_read entry main later_read entry main'
}

@test "a file that is no core is refused" {
	run -1 ptdecode "$TRACE" --core snapshot.bin
	assert_output --partial 'snapshot.bin is no core file'
}

# Leaves trace.bin and ./core in the test's own folder.
crash_with_core() {
	cd "$BATS_TEST_TMPDIR" || return
	allow_cores
	gcc -g -o orders "$PTD_SOURCE/examples/orders.c"
	run ptctl record --source soft -o trace.bin -- ./orders
	[[ -e core ]] || mv core.* core
}

@test "a core gives the values at the crash, and at no other moment" {
	crash_with_core
	CORE=core run debug trace.bin 'print cents' up 'print order->cents' reverse-finish 'print total' continue 'print customer'
	# shellcheck disable=SC2016 # gdb's
	assert_equal "$(grep '^\$' <<<"$output" | cut -d= -f2 | paste -sd,)" ' 4200, 4200, (const struct customer *) '
	assert_line --partial 'Cannot access memory'
	assert_equal "$(ptdecode trace.bin --core core --json | jq -r .crash.origin_value)" 0x0
}

@test "a core has the fault's value after a handler ran, and a waiting thread's variables" {
	cd "$BATS_TEST_TMPDIR"
	allow_cores
	gcc -g -pthread -o handled -xc - <<-END
		#include <pthread.h>
		#include <signal.h>
		#include <stdlib.h>
		#include <unistd.h>
		static void on_fault(int signal) { abort(); }
		static void *wait_here(void *mark) { for (;;) pause(); }
		int main(void) {
			pthread_t thread;
			pthread_create(&thread, NULL, wait_here, (void *)77);
			usleep(200000);
			signal(SIGSEGV, on_fault);
			return *(volatile int *)(0x1234L + !thread);
		}
	END
	run ptctl record --source soft -o trace.bin -- ./handled
	assert_equal "$(ptdecode trace.bin --core core* --json | jq -r .crash.origin_value)" 0x1234
	CORE=$(echo core*) run debug trace.bin 'thread 2' 'frame function wait_here' 'print (long)mark'
	assert_line --partial '1 = 77'
}

@test "a core from another run is refused, and ptctl debug takes the right one from systemd-coredump" {
	crash_with_core
	mv core other-core
	crash_with_core
	run -1 ptdecode trace.bin --core other-core
	assert_output --partial 'other-core is from another run'

	mkdir bin
	# shellcheck disable=SC2016 # for the script
	printf '#!/bin/sh\n[ "$2" != dump ] || cat "$KEPT"\n' >bin/coredumpctl
	chmod +x bin/coredumpctl
	KEPT=core PATH=$PWD/bin:$PATH run debug trace.bin 'print cents'
	assert_line --partial '1 = 4200'
	KEPT=other-core PATH=$PWD/bin:$PATH run debug trace.bin 'print cents'
	assert_line --partial 'Cannot access memory'
}

@test "ptctl debug leaves no file and no process, even if gdb never connects" {
	crash_with_core
	folder=$PWD/$(printf 'long name %.0s' {1..15})
	mkdir bin "$folder"
	TMPDIR=$folder run debug trace.bin bt
	assert_line --regexp '^#[0-9]+ +main '
	assert_equal "$(ls -A "$folder")" ''

	# The pipe ends only when ptdecode, which has it for its errors, has ended too.
	printf '#!/bin/sh\nsleep 0.3\n' >bin/gdb
	chmod +x bin/gdb
	PATH=$PWD/bin:$PATH ptctl debug trace.bin 2>&1 | timeout 20 cat

	TMPDIR=$PWD/absent run -1 ptctl debug trace.bin
	assert_output --partial 'absent (No such file or directory): set TMPDIR'
}

@test "gdb's user hears that a trace is cut short before the first command" {
	crash_with_core
	head -c -100 trace.bin >cut.bin
	run debug cut.bin 'echo first command\n'
	assert_output --regexp 'cut.bin .*decoding what is there.*first command'
}
