#!/usr/bin/env bats
# The HTML page and the flame graph, as headless Chromium shows them and as a reader works them.
load page/common

setup_file() {
	start_browser chromium chromium chromedriver
}

@test "threads stand in their true order, with and without fine time" {
	check threads_in_order "$(recorded turns)"
	check threads_in_order "$(recorded turns default)"
}

@test "with no times, the page says that the lanes are not aligned" {
	check unaligned_lanes "$(recorded turns tsc=0)"
}

@test "a page of a window of time has the totals that stats gives, and marks the calls that it cuts" {
	check time_window "$(recorded serve)"
	check time_window "$(recorded serve default)"
}

@test "a selected page says what was selected" {
	check selection "$(recorded serve)"
}

@test "search counts the calls that were dropped" {
	check dropped_calls "$(recorded serve)" --max-size 64K
}

@test "the profile holds over 2,000 functions, and says when it has no room for some" {
	{
		printf 'void f%d(void) {}\n' {1..2500}
		echo 'int main(void) {' && printf 'f%d();\n' {1..2500} && echo '}'
	} | gcc -x c -o many -
	ptctl record --source soft -o many.bin -- ./many
	check many_functions many.bin
}

@test "the crash page has what the report has, and opens at the crash" {
	check crash_report "$(recorded assert)"
}

@test "each frame, call, line and thread leads to its place and its source, however short the call" {
	check crash_links "$(recorded assert)"
	check crash_links "$(recorded assert default)" --max-size 64K
}

@test "a page that drops calls keeps all of those just before the crash" {
	check calls_before_crash "$(recorded late default)"
}

@test "the origin's steps lead to their places and their source" {
	check origin "$(recorded null)"
}

@test "on the page of a hang, each stuck thread leads to where it waits" {
	run ptctl record --source soft --timeout 3s -o hang.bin -- "$(program questions.c -O2 -rdynamic)" hang
	check stuck_threads hang.bin
}

@test "the page says how other processes ended, as the report does" {
	# shellcheck disable=SC2016 # for the inner shell
	run ptctl record --source soft -o children.bin -- sh -c 'sh -c "exit 3"; "$0" null' \
		"$(program page-cases.c -O0 -Wl,-z,now)"
	check other_processes children.bin
}

@test "an inlined frame leads to its source, and to the call that it is part of" {
	run ptctl record --source soft -o inlined.bin -- "$(program report-endings.c -O2)" segv
	check inlined_frame inlined.bin
}

@test "the profile sorts by time, and a row leads to the slow call and where its time went" {
	check slow_call "$(recorded serve)"
}

@test "threads out of sight are counted, lanes fold, and titles stay" {
	check lanes "$(recorded workers)"
}

@test "the address holds the view, and Back returns to the one before" {
	check address "$(recorded serve)"
}

@test "the axis is the clock that --time takes" {
	check axis "$(recorded serve)"
}

@test "typing a name does not ask for the layout at each call" {
	check typing "$(recorded serve)"
}

@test "dimmed labels can be read, and a change of theme redraws" {
	check themes "$(recorded serve)"
}

@test "names have room at 800 px" {
	check narrow_window "$(recorded serve)"
}

@test "keys go to the previous match, reset the view and reach the profile's rows" {
	check keys "$(recorded serve)"
}

@test "a match of 0 ns can be seen" {
	check instant_match "$(recorded serve mtc)"
}

@test "the wheel zooms by as much as it turns, a drag moves, and one along the axis zooms" {
	check wheel_and_drag "$(recorded serve)"
}

@test "a long C++ name keeps the function's own name" {
	check long_name "$(recorded serve)"
}

@test "Rust and Go names keep the function's own name, and code with no symbol its offset" {
	cat >names.c <<-'EOF'
		void rust(void) __asm__("_ZN5tokio7runtime9scheduler12multi_thread6worker7Context8run_task17h0123456789abcdefE");
		void go(void) __asm__("\"example.com/shop/internal/store.(*Index).Rebalance\"");
		volatile int sink;
		#define WORK for (int i = 0; i < 100000; i++) sink++
		void rust(void) { WORK; }
		void go(void) { WORK; }
		void unnamed(void) { WORK; }
		int main(void) { rust(), go(), unnamed(); }
	EOF
	gcc -o a-program-with-a-long-name names.c
	strip -N unnamed a-program-with-a-long-name
	ptctl record --source soft -o names.bin -- ./a-program-with-a-long-name
	check other_long_names names.bin
}

@test "names stay text in the page and the flame graph" {
	record_sample .
	NAME=$MARKUP_NAME check markup sample.bin
}

@test "a sampled trace" {
	check_sampled
}

@test "a trace with gaps" {
	check_gaps
}

@test "the flame graph opens at its root, zooms and searches" {
	check flame_graph "$(recorded serve)"
}

@test "the flame graph draws with scripts off" {
	check flame_graph_without_script "$(recorded serve)"
}
