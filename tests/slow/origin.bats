#!/usr/bin/env bats
# The origin of every crash in origin-crashes.c, against the true slice.
load ../cli/common
load ../cli/origin

@test "no certain step is false, and four in five trails reach the line that made the value" {
	cd "$BATS_TEST_TMPDIR" || return
	local level name verdict
	for level in -O0 -O2; do
		for name in $("$(program origin-crashes.c -w)"); do
			verdict=$(judge_origin "$name" "$level")
			echo "$name $level $verdict"
		done
	done >verdicts
	cat verdicts
	awk '{ certain += $3; wrong += $4; likely += $5; reached += $6 }
		END { printf "# %d crashes: %d reach the line; %d certain steps, %d false; %d likely\n", NR, reached, certain, wrong, likely
		      exit !(NR >= 40 && !wrong && reached >= 0.8 * NR) }' verdicts >&3
}
