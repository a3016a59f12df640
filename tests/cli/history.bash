# For tests that compare traces of random-history.c with the truth. PTD_SEED sets the first seed.
# shellcheck disable=SC2034 # for the files that load this
FIRST_SEED=${PTD_SEED:-1}

# Builds the program and its plugins in the present folder.
build_history() {
	local number
	cp "$(program random-history.c -O1 -static)" .
	for number in 4 5 6 7; do
		cp "$(program random-history.c -O1 -g0 -shared -nostdlib -DPLUGIN=$number -e plugin_$number)" plugin_$number.so
	done
}

# check_history TRUTH TRACE: sets `seen` and `made`, the calls in each, and `causes`, of the gaps.
check_history() {
	local result
	result=$(python3 "$PTD_SOURCE/tests/cli/history.py" "$1" "$2") || return
	echo "$2: $result"
	# shellcheck disable=SC2034 # used by the tests
	read -r seen made causes <<<"$result"
}
