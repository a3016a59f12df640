#!/usr/bin/env bats
# Programs that fork, exec, start threads, move between CPUs and replace code at random: each stretch of a trace
# without a gap is what they did. The hw source does not record generated code, so there are always gaps.
# shellcheck disable=SC2154 # history.bash sets seen, made and causes
load rig
load capture
load ../cli/history

# record_history FOLDER SEED ENDING OPTION...
record_history() {
	cp "$1"/{random-history,plugin_?.so} .
	# shellcheck disable=SC2086 # an empty ending is no argument
	record --no-report "${@:4}" -- ./random-history "$2" 150 $3
	head -c $((32 << 16)) truth >truth.bin
}

# assert_history SEED ENDING OPTION...
assert_history() {
	in_guest record_history "$PWD" "$@"
	check_history truth.bin trace.bin
	[[ $causes =~ ^(missing-code)?\ ?(other-cpu)?\ ?(tracing-off)?$ ]]
}

# bats test_tags=full
@test "a full trace is the true run" {
	personality skylake
	build_history
	assert_history "$FIRST_SEED" ''
	((seen > made / 2))
}

# bats test_tags=full
@test "a snapshot of wrapped rings is the true run" {
	personality skylake
	build_history
	assert_history $((FIRST_SEED + 1)) '' --mode snapshot --size 16K
	((seen > 0 && seen < made))
}

# bats test_tags=full
@test "so is one of rings of any size, and one of a child's crash" {
	local seed=$((FIRST_SEED + 1)) size
	personality skylake
	build_history
	for size in 8K 32K 256K; do
		assert_history $((++seed)) '' --mode snapshot --size $size
		assert_history $((++seed)) crash --on crash --size $size
	done
	((seen > 0))
}
