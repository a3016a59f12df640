#!/usr/bin/env bats
# Files that hold more than one trace or less than they claim, and a CPU that has less than ours.
# shellcheck disable=SC2154 # run sets stderr
load soft

@test "a second trace in a file or a stream is reported, with the way to get at it" {
	record -o file.bin -- /bin/true
	record -o - -- /bin/true | cat >stream.bin
	for first in file.bin stream.bin; do
		run -0 ptdecode "$first" --format stats --strict
		cat "$first" stream.bin >both.bin
		zstd -qf both.bin
		for command in 'ptdecode both.bin' 'ptdecode both.bin.zst' 'cat both.bin | ptdecode -'; do
			run -3 --separate-stderr bash -c "$command --format stats --strict"
			assert_regex "$stderr" "holds another trace.*tail -c \+$(($(stat -c %s "$first") + 1))\`"
		done
		echo "a line of a log" | cat "$first" - >both.bin
		run -3 --separate-stderr ptdecode both.bin --format stats --strict
		assert_regex "$stderr" "has other data from offset $(stat -c %s "$first") on"
	done
}

# claim FIELD-OFFSET: sets that field of app's last program header, which is made a segment of code, to nearly 1 GiB.
claim() {
	python3 - "$1" <<-'EOF'
		import struct, sys
		elf = bytearray(open('app', 'rb').read())
		last = 64 + 56 * (elf[56] - 1)
		struct.pack_into('<II5Q', elf, last, 1, 5, 0, 0x8000, 0x8000, 64, 64)
		struct.pack_into('<Q', elf, last + int(sys.argv[1]), 1000 << 20)
		open('claims', 'wb').write(elf)
	EOF
}

@test "a small program that claims 1 GiB of code is placed, or refused, as one of its size is" {
	cp "$(program report-endings.c -O2)" app
	record --embed none -o trace.bin -- ./app segv || true
	python3 "$BATS_TEST_DIRNAME/tracefile.py" raw trace.bin >raw.pt
	local size=32 address=16
	for field in $size $address; do
		claim "$field"
		run bash -c 'ulimit -t 4; ptdecode raw.pt --elf claims --format stats'
		assert_output --regexp 'inferred --elf claims|cannot infer the load address of claims'
	done
}

@test "the demo's crash is recorded and explained on the x86-64 baseline" {
	[[ -z ${PTD_SANITIZED:-} ]] || skip "QEMU cannot map the sanitizers' shadow memory"
	local qemu=(qemu-x86_64 -cpu qemu64)
	gcc -g -o orders "$PTD_SOURCE/examples/orders.c"
	export PTD_SOCKET=$PWD/socket
	"${qemu[@]}" "$(command -v ptd)" --config /dev/null --socket "$PTD_SOCKET" --spool "$PWD/spool" 2>ptd.log 3>&- &
	started+=($!)
	timeout 30 bash -c 'until [[ -S $PTD_SOCKET ]]; do sleep 0.02; done'
	run -139 "${qemu[@]}" "$(command -v ptctl)" record --source soft --no-report -o trace.bin -- ./orders
	run -0 "${qemu[@]}" "$(command -v ptdecode)" trace.bin --strict --verify
	assert_line --regexp '^Culprit '
	assert_output "$(ptdecode trace.bin)"
}
