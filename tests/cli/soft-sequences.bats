#!/usr/bin/env bats
# tests/slow/sequences.bats has the other settings, and the paths through the runtime.
load sequences

@test "a signal at every translated instruction finds the native registers, stack and path" {
	signal_everywhere far quick
}

@test "a fault in each kind of sequence has the native context" {
	local place options
	for place in "${!PLACES[@]}"; do
		"$(sequences "$place")" fault | tail -n +2 >native
		assert_equal "$(grep -c ^signal native)" 36
		for options in '' '-e intel_pt/noretcomp,cyc/u' '--filter filter\ 0x1000/1'; do
			# shellcheck disable=SC2162 # the backslash joins two words
			read -a options <<<"$options"
			record -q "${options[@]}" -- "$(sequences "$place")" fault | tail -n +2 | diff native -
		done
		record -q -- "$(sequences "$place")" fault writable | tail -n +2 | diff native -
	done
}
