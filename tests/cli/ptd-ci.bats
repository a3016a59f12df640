#!/usr/bin/env bats
# ptd-ci, the script behind the GitHub action and the GitLab template. tests/slow/tarball.bats runs those.
load soft

kept() {
	find "${1:-ptd-failures}" -type f -printf '%f\n' | sed -E 's/\.[0-9]+\./.N./' | sort | xargs
}

@test "a command that passes keeps its input, output, environment and signals, and leaves nothing" {
	local look='cat; env | grep -v "^\(_\|SHLVL\)=" | sort; grep "^SigIgn" /proc/$$/status'
	local given=(env -i "PATH=$PATH" "PTD_SOCKET=$PTD_SOCKET" status=1 folder=2 command=3 bin=4 pid=5)
	run -0 "${given[@]}" ptd-ci --summary summary sh -c "$look" <<<input
	assert_output "$("${given[@]}" sh -c "$look" <<<input)"
	assert_equal "$(kept)" ''
	assert [ ! -e summary ]
}

@test "a crash leaves its trace and page, and its report is added to the summary as text" {
	local name=$'<b>&\n```'
	cp "$(program three-bugs.c -O0)" "$name"
	echo earlier >summary
	run -139 ptd-ci --output='100% a' --summary summary -- "./$name" 9
	cd '100% a'
	ptdecode ./*.bin.zst --strict | grep '^Culprit  read_field'
	grep -q read_field ./*.html
	assert_equal "$(cat ../summary)" "earlier"$'\n'"$(cat summary.md)"
	assert_equal "$(grep -v '^    \|^$' summary.md)" \
		'### ptd: the command exited with status 139, and left a trace and a page of 1 failure'
	run -0 xmllint --xpath 'string(/testsuite[@failures=1]/testcase/failure)' junit.xml
	assert_line --partial 'Command  ./<b>&'
	assert_line --partial 'Culprit  read_field'
}

@test "--each keeps every test that fails, wherever it runs, and groups them" {
	mkdir sub
	cp "$(program three-bugs.c -O0)" .
	run -3 ptd-ci --each --only './three-*' -- sh -c 'cd sub; for seed in "" 0 8 9; do ptd-ci env ../three-bugs $seed; done; exit 3'
	assert_equal "$(kept)" 'env.N.bin.zst env.N.bin.zst env.N.bin.zst env.N.html env.N.html env.N.html junit.xml report.txt summary.md'
	run -0 cat ptd-failures/summary.md
	assert_line --index 0 --partial 'status 3, and left a trace and a page of each of 3 failures'
	assert_line --index 2 --regexp '^ +2  SIGSEGV in read_field'
	assert_line --index 3 --regexp '^ +1  SIGFPE in share_out'
}

@test "a failure with no trace, an unreadable trace and a huge report are each said in the summary" {
	run -2 ptd-ci --each -o none -- sh -c 'exit 2'
	grep 'no recorded process failed' none/summary.md

	run -139 ptd-ci --each -o damaged -- sh -c "echo rubbish >damaged/a.bin.zst; ptd-ci $(program three-bugs.c -O0) 9"
	grep 'ptdecode: .*a.bin.zst' damaged/summary.md
	grep 'Culprit  read_field' damaged/summary.md
	assert [ -s damaged/a.bin.zst.unreadable ]

	mkdir bin && cp "$(command -v ptd-ci)" bin
	printf '#!/bin/sh\nyes | head -c 2M\n' >bin/ptdecode && chmod +x bin/ptdecode
	bin/ptd-ci --each -o huge -- touch huge/a.bin.zst
	assert [ "$(wc -c <huge/summary.md)" -lt $((1024 * 1024)) ]
	grep 'cut short' huge/summary.md
}

@test "a job that is cancelled passes the signal on, and still gets its summary" {
	# shellcheck disable=SC2016 # for the inner shell
	converse ptd-ci -- sh -c 'echo ready $$; read -r _'
	kill -TERM "$JOB"
	local status=0
	wait "$JOB" || status=$?
	assert_equal $status 143
	grep SIGTERM ptd-failures/summary.md
}

@test "wrong usage and a folder that is in use are refused before anything runs" {
	run -125 ptd-ci --bogus touch ran
	assert_output 'ptd-ci: unknown option --bogus: see ptd-ci --help'
	run -125 ptd-ci --timeout
	assert_output 'ptd-ci: --timeout needs a value'
	run -125 ptd-ci --each
	assert_output --partial 'name a command'
	mkdir ptd-failures && touch ptd-failures/old.bin.zst
	run -125 ptd-ci touch ran
	assert_output --partial 'ptd-failures is not empty'
	assert [ ! -e ran ]
}
