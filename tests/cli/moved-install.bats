#!/usr/bin/env bats
# An install that is no longer where it was configured to be.
load daemon

# use_copy FOLDER: a copy of the install, which is then first on PATH.
use_copy() {
	[[ -d ${PTD_BUILD:-} ]] || skip "PTD_BUILD is not set"
	COPY=$BATS_TEST_TMPDIR/$1
	install_copy "$COPY"
	PATH=$COPY/bin:$PATH
}

@test "a moved install uses its own runtime, launcher and preloaded library, also through a link" {
	use_copy moved
	ln -s "$COPY/bin/ptctl" link
	run -0 ./link record -q --source soft --only cat -- sh -c 'printenv LD_PRELOAD; cat /proc/self/maps'
	assert_line "$COPY/libexec/ptd/ptsoft-preload.so"
	assert_line --partial "$COPY/libexec/ptd/ptsoft"
	refute_output --partial "$PTD_BUILD"
	assert_exact

	run -0 record -- env cat /proc/self/maps
	assert_line --partial "$COPY/libexec/ptd/ptsoft"
	refute_output --partial "$PTD_BUILD"
}

@test "a moved install starts its own ptd, ptd-helper and ptdecode" {
	use_copy 'with space'
	local file
	for file in bin/ptdecode libexec/ptd/ptd-helper bin/ptd; do
		rm "$COPY/$file"
		run ! record -- false
		assert_output --partial "cannot run $COPY/$file:"
	done
}

@test "a moved install has its config, socket and spool with it" {
	use_copy moved
	unset PTD_SOCKET
	echo nonsense >"$COPY/etc/ptd/ptd.conf"
	run -1 ptd --check
	assert_output --partial "$COPY/etc/ptd/ptd.conf:1"
	run -1 ptctl status
	assert_output --partial "not running at $COPY/var/run/ptd/ptd.sock"
	run -0 ptd --help
	assert_output --partial "$COPY/var/spool/ptd"
}

@test "ptctl copied alone still finds the rest, and --only refuses a path that LD_PRELOAD cannot hold" {
	use_copy 'with space'
	mkdir bin && cp "$COPY/bin/ptctl" bin
	bin/ptctl record --source soft -- "$CASES" mark_a
	assert_equal "$(calls_of mark_a)" 1
	run -125 record --only true -- true
	assert_output --partial 'no space or colon'
}
