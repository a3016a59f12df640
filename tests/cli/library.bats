#!/usr/bin/env bats
# libptbuf as another project sees it: the installed header, library, pkg-config file and manual.
load common

setup() {
	prefix=$(sed -n 's/^prefix = //p' "$PTD_BUILD/Makefile")
	export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
	cd "$BATS_TEST_TMPDIR" || return
}

declared_functions() {
	grep -oE '\bptbuf_[a-z_]+\(' "$prefix/include/ptbuf.h" | tr -d '(' | grep -vx ptbuf_sink | sort -u
}

@test "the library exports exactly the header's functions, with versions" {
	run nm -D --defined-only --format=just-symbols "$prefix/lib/libptbuf.so"
	assert_line ptbuf_event_open@@LIBPTBUF_0.1
	assert_equal "$(grep -v ^LIBPTBUF <<<"$output" | cut -d@ -f1 | sort)" "$(declared_functions)"
}

@test "the manual describes every function" {
	run -0 declared_functions
	assert_line ptbuf_pmu_open
	for name in "${lines[@]}"; do
		grep -qw -e "$name" -e "fB$name" "$prefix/share/man/man3/libptbuf.3" || fail "$name is missing"
	done
}

@test "the header stands alone in C99 and in C++" {
	gcc -std=c99 -Wall -Wextra -Werror -fsyntax-only "$prefix/include/ptbuf.h"
	g++ -Wall -Wextra -Werror -fsyntax-only -x c++ "$prefix/include/ptbuf.h"
}

@test "the installed example builds with pkg-config, and says why when there is no Intel PT" {
	read -ra flags < <(pkg-config --cflags --libs libptbuf)
	gcc ${PTD_SANITIZED:+-fsanitize=address,undefined} -o trace-self "$prefix/share/doc/ptd/examples/trace-self.c" \
		"${flags[@]}" -Wl,-rpath,"$prefix/lib"
	[[ -d /sys/bus/event_source/devices/intel_pt ]] && skip "this machine has Intel PT: tests/rig runs the example"
	run -1 ./trace-self
	assert_output --regexp '^trace-self: .*Intel PT'
}
