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
}

@test "every link between the pages of the manual leads somewhere" {
	local page link count=0
	for page in "$PTD_SOURCE"/README.md "$PTD_SOURCE"/docs/*.md; do
		while read -r link; do
			[[ -e ${page%/*}/$link ]] || fail "${page##*/} links to $link"
			((++count))
		done < <(grep -oP '\]\(\K(?!https?:)[^)#]+' "$page")
	done
	((count > 0))
}
