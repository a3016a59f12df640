# Compares the report's origin with the slice that a single-stepper finds in a run of its own.

line_marked() {
	grep -n "$1" "$PTD_SOURCE/tests/programs/origin-crashes.c" | cut -d: -f1
}

# record_crash NAME FLAG...: leaves trace.bin and report.json, and the program's path in $crashes.
record_crash() {
	crashes=$(program origin-crashes.c -w -fno-stack-protector -U_FORTIFY_SOURCE -fPIE -pie "${@:2}")
	ulimit -c 0
	run ptctl record --source soft -o trace.bin -- "$crashes" "$1"
	ptdecode trace.bin --json >report.json
}

# true_lines KIND: the source lines in slice.txt.
true_lines() {
	sed -n "s/^$1 //p" slice.txt | sort -u | addr2line -i -e "$crashes" | sed 's/.*://; s/ .*//' | sort -u
}

# judge_origin NAME FLAG...: prints how many steps are certain, how many of those are false, how many are not certain,
# and 1 if a true step is at the line that made the value. That is the marked line or, where the optimiser has left no
# instruction of the slice on it, the line of the slice's oldest instruction.
judge_origin() {
	record_crash "$@"
	"$(program true-slice.c -O2 -lZydis)" "$crashes" "$1" >slice.txt 2>/dev/null || return
	local made
	made=$(line_marked "made:.* $1 ")
	{ true_lines value && true_lines pointer; } | grep -qx "$made" ||
		made=$(sed -n 's/^value //p' slice.txt | tail -n 1 | addr2line -e "$crashes" | sed 's/.*://; s/ .*//')
	jq -r --argjson value "[$(true_lines value | grep -v '?' | paste -sd,)]" \
		--argjson pointer "[$(true_lines pointer | grep -v '?' | paste -sd,)]" \
		--argjson made "$made" '
		def is_true: .line as $line | if .follows == "value" then $value else $pointer end | index($line) != null;
		.crash.origin | [
			(map(select(.certain)) | length),
			(map(select(.certain and (is_true | not))) | length),
			(map(select(.certain | not)) | length),
			(if any(.line == $made and is_true) then 1 else 0 end)
		] | join(" ")' report.json
}
