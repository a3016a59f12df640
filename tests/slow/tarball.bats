#!/usr/bin/env bats
# The tarball on this machine, and the CI templates on it. tests/release-check has it on other releases of Debian.
load ../cli/daemon

setup_file() {
	[[ -d ${PTD_BUILD:-} && -z ${PTD_SANITIZED:-} ]] || skip "it is made from a PTD_BUILD without sanitizers"
	TARBALL=$("$PTD_SOURCE/scripts/tarball" "$BATS_FILE_TMPDIR")
	UNPACKED="$BATS_FILE_TMPDIR/a b:c"
	mkdir "$UNPACKED"
	tar -xzf "$TARBALL" -C "$UNPACKED" --strip-components 1
	export TARBALL UNPACKED
}

use_tarball() {
	mkdir bin && ln -s "$UNPACKED"/bin/* bin
	PATH=$PWD/bin:$PATH
}

# The Python that Debian's modules are for.
ci_job() {
	/usr/bin/python3 "$BATS_TEST_DIRNAME/ci-job.py" "$@"
}

@test "its programs use none of the machine's libraries, and keep their names" {
	use_tarball
	run_daemon
	assert_equal "$(cat "/proc/$DAEMON/comm")" ptd
	grep -q bundled/libc.so.6 "/proc/$DAEMON/maps"
	assert_equal "$(grep ' /' "/proc/$DAEMON/maps" | grep -vF "$UNPACKED/")" ''
}

@test "its daemon saves a crash, and ptd-helper embeds the code and makes the report" {
	use_tarball
	chmod a+x "$BATS_RUN_TMPDIR" "$BATS_FILE_TMPDIR" "$BATS_FILE_TMPDIR/.."
	run_daemon
	cp "$(program three-bugs.c -O0)" .
	run -139 ptctl exec job --source soft --on crash -- ./three-bugs 9
	wait_until logged 'SIGSEGV in read_field'
	rm three-bugs
	run -0 ptctl show
	assert_line --partial 'Culprit  read_field'
}

@test "the loader's variables reach the recorded program as they were, and mean nothing to ptd's own" {
	mkdir libraries
	echo 'not a library' >libraries/libzstd.so.1
	gcc -shared -x c -o announce.so - <<<'long write(int, const void *, long);
		__attribute__((constructor)) static void announce(void) { write(2, "loaded\n", 7); }'
	local given=(env -i "LD_PRELOAD=$PWD/announce.so" odd.name=1 "LD_LIBRARY_PATH=$PWD/libraries" "PTD_SOCKET=$PTD_SOCKET")
	run -0 "${given[@]}" "$UNPACKED/bin/ptctl" record -q -- /usr/bin/env
	assert_output "$("${given[@]}" /usr/bin/env 2>&1)"
}

@test "it has the licence of each library" {
	local library package count=0
	for library in "$UNPACKED"/libexec/ptd/bundled/lib*; do
		package=$(dpkg-query -S "*/x86_64-linux-gnu/${library##*/}" | sed -n '1s/:.*//p')
		cmp "$UNPACKED/share/doc/ptd/licences/$package" "/usr/share/doc/$package/copyright"
		grep -q "^$package .*=" "$UNPACKED/share/doc/ptd/licences/README"
		((++count))
	done
	((count > 10))
	cmp "$UNPACKED/share/doc/ptd/LICENSE" "$PTD_SOURCE/LICENSE"
	assert [ -s "$UNPACKED/share/doc/ptd/licences/common-licenses/LGPL-2.1" ]
}

@test "the GitHub action's steps wrap Automake's tests" {
	cp "$PTD_SOURCE"/examples/ci/* .
	autoreconf -i 2>/dev/null && ./configure -q CFLAGS=-g
	export RUNNER_TEMP=$PWD GITHUB_STEP_SUMMARY=$PWD/summary PATH=/usr/bin:/bin
	local job=(ci_job github "$PTD_SOURCE/ci/action.yml" "tarball=file://$TARBALL" 'options=--each --only sum-*'
		'run=make check LOG_COMPILER=ptd-ci') sum
	sum=$(sha256sum <"$TARBALL")
	run -0 "${job[@]}" "sha256=${sum%% *}"
	assert [ ! -e summary ]

	BREAK_SUM=1 run -2 "${job[@]}"
	grep '^    Signature SIGABRT in main at sum-test.c' summary
	ls "$(sed -n 's/^artifact //p' <<<"$output")"/sum-test.*.{bin.zst,html}

	run -1 "${job[@]}" "sha256=$(printf %064d 0)"
	assert_output --partial 'did NOT match'
}

@test "the GitLab template's script wraps a command" {
	cp "$(program three-bugs.c -O0)" .
	PATH=/usr/bin:/bin PTD_TARBALL=$TARBALL PTD_OPTIONS='--only three-*' PTD_RUN='./three-bugs && ./three-bugs 3 | cat' \
		run -134 ci_job gitlab "$PTD_SOURCE/ci/ptd.gitlab-ci.yml"
	assert_line 'artifact ptd-failures/'
	assert_line 'artifact ptd-failures/junit.xml'
	xmllint --xpath 'string(//failure)' ptd-failures/junit.xml | grep 'Culprit  check_balance'
	ls ptd-failures/*.{bin.zst,html}
}

@test "actionlint passes the example workflow and the action's steps" {
	command -v actionlint || skip "actionlint is not installed; Debian does not have it, and conda-forge does"
	git init -q
	mkdir -p .github/{workflows,actions/ptd}
	cp "$PTD_SOURCE/ci/action.yml" .github/actions/ptd
	cp "$PTD_SOURCE/examples/ci/github-actions.yml" .github/workflows
	ci_job workflow "$PTD_SOURCE/ci/action.yml" >.github/workflows/steps.yml
	run -0 actionlint

	sed -i 's/tarball:/tarbell:/' .github/workflows/github-actions.yml
	run -1 actionlint
	assert_output --partial 'missing input "tarball"'
}
