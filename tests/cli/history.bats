#!/usr/bin/env bats
# Programs that fork, exec, start threads and replace code at random: what a trace shows is what they did.
# shellcheck disable=SC2154 # history.bash sets seen, made and causes
load soft
load history

STEPS=${PTD_HISTORY_STEPS:-150}

# record_history SEED OPTION...
record_history() {
	rm -f truth
	record -o "seed-$1.bin" "${@:2}" -- ./random-history "$1" "$STEPS" 2>/dev/null
	check_history truth "seed-$1.bin"
}

@test "a full trace has every call of every thread" {
	build_history
	record_history "$FIRST_SEED"
	assert_equal "$seen $causes" "$made "
}

@test "a snapshot has the end of each thread's run, whatever the size of the rings" {
	local seed=$FIRST_SEED size
	build_history
	for size in 16K 64K 4M; do
		record_history $((++seed)) --mode snapshot --size $size
		assert_equal "$causes" ''
		((seen > made / 4))
	done
	assert_equal "$seen" "$made"
}
