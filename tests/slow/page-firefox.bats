#!/usr/bin/env bats
# The main paths of page.bats, in headless Firefox.
load page/common

setup_file() {
	start_browser firefox firefox-esr
}

@test "Firefox: the crash page opens at the crash, and its rows lead to their places" {
	check crash_report "$(recorded assert)"
	check crash_links "$(recorded assert)"
}

@test "Firefox: the profile leads to the slow call" {
	check slow_call "$(recorded serve)"
}

@test "Firefox: lanes" {
	check lanes "$(recorded workers)"
}

@test "Firefox: the address and Back" {
	check address "$(recorded serve)"
}

@test "Firefox: keys" {
	check keys "$(recorded serve)"
}

@test "Firefox: a sampled trace" {
	check_sampled
}

@test "Firefox: a trace with gaps" {
	check_gaps
}

@test "Firefox: the flame graph" {
	check flame_graph "$(recorded serve)"
}
