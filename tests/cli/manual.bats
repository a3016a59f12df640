#!/usr/bin/env bats
# The manual against the programs.
load common

flags_in() {
	grep -oP -e '(?<![\w-])(--[a-z][\w:.-]*\w|-[a-zA-Z](?=[ ,*]))' | sort -u
}

# The page as text, with scdoc's emphasis taken out.
page() {
	sed 's/\\_/\x01/g; s/\([[:alnum:]]\)_\([[:alnum:]]\)/\1\x01\2/g; s/[*_]//g; s/\x01/_/g; s/\\-/-/g' "$PTD_SOURCE/man/$1.scd"
}

ptctl_help() {
	local command
	ptctl --help
	for command in $(ptctl --help | sed -n 's/^  \([a-z]\+\) .*/\1/p'); do
		ptctl "$command" --help
	done
}

# assert_described PAGE HELP
assert_described() {
	run -0 flags_in <<<"$2"
	assert_line --help
	assert_equal "$(comm -23 <(echo "$output") <(page "$1" | flags_in))" ''
}

@test "every flag in each --help is in that program's manual page" {
	assert_described ptd.8 "$(ptd --help)"
	assert_described ptctl.1 "$(ptctl_help)"
	assert_described ptdecode.1 "$(ptdecode --help)"
	assert_described ptd-ci.1 "$(ptd-ci --help)"
}

# The commands among a page's examples, less those for a unit, which tests/rig/systemd.bats has.
examples_in() {
	sed -n '/^# EXAMPLES/,/^# SEE/{s/++$//; s/^\t//; /^pt\(ctl\|decode\) /p}' "$PTD_SOURCE/man/$1.scd" | grep -v -e --unit
}

@test "the examples of ptctl(1) and ptdecode(1) run" {
	cd "$BATS_TEST_TMPDIR"
	gcc -g -x c -o app - <<<'int usleep(unsigned); int serve(void) { return usleep(2000); } int main(void) { return serve(); }'
	cp app test
	local name
	for name in ptctl.1 ptdecode.1; do
		run -0 examples_in $name
		run bash -ec "$output"
		assert_success
		assert_output --partial serve
	done
}

# Takes out what differs between runs, machines and compilers, and the lines that go to standard error.
without_particulars() {
	sed -E "/^(ptctl: |Segmentation fault)/d; s,(/tmp/tutorial|$PWD)/,,; s/(pid|thread) [0-9]+/\\1 N/; s/^History .*/History/
		s/^ +[0-9]+\.[0-9]{9} +[0-9]+ +[0-9a-f]+ +(j[a-z]+|cmp al, 0x..) .*  /\\1 /"
}

@test "the tutorial's commands print what it shows" {
	cd -P "$BATS_TEST_TMPDIR"
	cp "$PTD_SOURCE/examples/settings.c" .
	ulimit -c 0
	# shellcheck disable=SC2016 # Markdown's backticks
	sed -n '/^```console/,/^```$/{/^```/!p}' "$PTD_SOURCE/docs/tutorial.md" >shown
	grep -q '^\$ ptdecode --diff' shown
	local command
	sed -n 's/^\$ //p' shown | while read -r command; do
		echo "\$ $command"
		bash -c "$command" </dev/null || true
	done >printed
	diff <(without_particulars <shown) <(without_particulars <printed)
}

@test "every link between the pages of the manual leads somewhere" {
	local page link count=0 broken=
	for page in "$PTD_SOURCE"/*.md "$PTD_SOURCE"/docs/*.md; do
		while read -r link; do
			[[ -e ${page%/*}/$link ]] || broken+="${page##*/}:$link "
			((++count))
		done < <(grep -oP '\]\(\K(?!https?:)[^)#]+' "$page")
	done
	((count > 0))
	assert_equal "$broken" ''
}
