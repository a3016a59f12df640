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
