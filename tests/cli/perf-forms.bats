# The forms in which perf record writes, from the real perf. perf script is the oracle.
load common

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	perf record -q -N -e cpu-clock:u -o probe.data true || skip "perf cannot record here"
	rm probe.data
}

# record FLAG...
record() {
	perf record -q -N -B --no-bpf-event -e cpu-clock:u -c 100000 -g -o perf.data "$@" -- \
		awk 'BEGIN { for (i = 0; i < 300000; i++) sum += i }'
}

samples() {
	ptdecode "$@" --format stats --json | jq .samples
}

assert_samples_as_in_perf() {
	local expected
	expected=$(perf script -G -i perf.data -F tid | wc -l)
	((expected > 10))
	assert_equal "$(samples "$1" --strict)" "$expected"
}

@test "the directory of --threads is one trace, compressed or not" {
	record --threads
	assert_samples_as_in_perf perf.data
	assert_samples_as_in_perf perf.data/data
	assert_samples_as_in_perf .
	rm -r perf.data
	record --threads -z
	assert_samples_as_in_perf perf.data
}

@test "such a directory with a part cut short or missing says so" {
	record --threads
	local largest
	largest=$(find perf.data -name 'data.*' -printf '%s %p\n' | sort -n | awk 'END { print $2 }')
	truncate -s -12 "$largest"
	run -3 ptdecode perf.data --format stats --strict
	assert_output --partial "$largest is damaged or truncated"
	run -1 ptdecode perf.data --pack -o packed.data
	assert_output --partial '--pack cannot join the files of perf.data'
	cp perf.data/data header
	run -1 ptdecode header
	assert_output --partial 'only the header of a perf record --threads'
}

@test "a directory's files with a timestamp are traces" {
	record --timestamp-filename
	assert_equal "$(samples .)" "$(perf script -G -i perf.data.[0-9]* -F tid | wc -l)"
}
