#!/usr/bin/env bats
# Traces that are cut short or damaged. tests/slow/damage.bats tries many more places.
load damage

tracefile() {
	python3 "$BATS_TEST_DIRNAME/tracefile.py" "$@"
}

@test "a cut or a flipped byte gives the same flow, or says that it does not" {
	cp "$PTD_SOURCE/tests/fixtures/v1/soft.bin" .
	withstands cut 40 soft.bin
	withstands flip 60 soft.bin
}

@test "damage is reported with its offset, and the other threads are still exact" {
	record_threads
	local offset size reported threads='[.threads[] | select(.instructions > 0) | [.tid, .instructions]]'
	read -r offset size < <(tracefile spans trace.bin | sort -k2n | tail -n 1)
	tracefile flip trace.bin $((offset + size / 2)) >flipped.bin

	run -0 ptdecode flipped.bin --format stats
	reported=$(grep -oP 'flipped.bin is damaged at offset \K\d+' <<<"$output")
	assert_equal "$reported" $((offset - 48)) # its AUXTRACE record
	run -3 ptdecode flipped.bin --format stats --strict
	assert_equal "$(jq -n "$(stat_of "$threads") - $(stat_of "$threads" flipped.bin) | length")" 1
	assert_equal "$(stat_of "$threads | length")" 3
}

@test "other jobs check the later parts of a large file, and find the same damage" {
	record -e intel_pt/noretcomp/u -- "$(program scale.c -O1)" far 800000
	local size place
	size=$(stat -c %s trace.bin)
	((size > 8 << 20))
	read -r place _ < <(tracefile spans trace.bin | awk -v half=$((size / 2)) '$1 > half { print $1 + $2 + 20; exit }')
	for place in $((size * 2 / 5)) $((size * 9 / 10)) "$place"; do # the last is in a checksum record
		tracefile flip trace.bin "$place" >flipped.bin
		ptdecode flipped.bin --format stats -j 1 >expected 2>&1
		grep -q 'is damaged at offset' expected
		ptdecode flipped.bin --format stats -j 3 2>&1 | cmp - expected
	done
}
