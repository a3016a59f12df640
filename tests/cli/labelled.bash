# For constructed traces of programs in which every instruction has a label.

# assert_labels PROGRAMS LABELS ARGUMENT...: both engines must list the instructions with these labels.
assert_labels() {
	local expected engine programs
	read -ra programs <<<"$1"
	expected=$(nm "${programs[@]}" | awk -v labels="$2" '
		!($3 in at) { at[$3] = $1 }
		END { count = split(labels, names); for (i = 1; i <= count; i++) print at[names[i]] }')
	shift 2
	for engine in fast libipt; do
		run -0 --separate-stderr ptdecode "$@" --format ips --engine "$engine" --verify
		assert_output "$expected"
	done
}

# perf_ips FILE [FLAG...]: perf's instructions, as --format ips prints them.
perf_ips() {
	perf script -i "$@" --itrace=i1i -F ip 2>/dev/null | awk '{ print substr("0000000000000000" $1, length($1) + 1) }'
}
