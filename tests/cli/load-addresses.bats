#!/usr/bin/env bats
# Raw PT bytes with --elf and no base. The oracle is the sideband of the recording that the bytes were taken from.
# shellcheck disable=SC2154 # run sets stderr
load symbols

setup_file() {
	ptctl record --source soft -q -o "$BATS_FILE_TMPDIR/true.bin" -- true
	ptdecode "$BATS_FILE_TMPDIR/true.bin" --extract "$BATS_FILE_TMPDIR" >/dev/null
}

# A newer glibc calls the vdso as it starts, at too few addresses to place it.
vdso_with_base() {
	echo "$BATS_FILE_TMPDIR/[vdso]:$(tracefile base trace.bin '[vdso]')"
}

# record_raw COMMAND...: makes trace.bin and raw.pt.
record_raw() {
	ptctl record --source soft --embed none -o trace.bin -- "$@" &>/dev/null || true
	tracefile raw trace.bin >raw.pt
}

# assert_placed PROGRAM [FLAG...]: every instruction is right, and so is what ptdecode says that it inferred.
assert_placed() {
	readelf -h "$1" | grep -q 'Type: *DYN'
	run -0 --separate-stderr ptdecode raw.pt --elf "$@" --elf "$(vdso_with_base)" --format ips --strict -o placed
	assert_told "inferred --elf $1:$(tracefile base trace.bin "/${1##*/}") from"
	ptdecode trace.bin --format ips | cmp - placed
}

@test "an optimised program, libc and the loader are placed" {
	record_raw "$(program report-endings.c -O2)" segv
	assert_placed "$(program report-endings.c -O2)"
	assert_told "libc.so.6:$(tracefile base trace.bin /libc.so.6) from"
}

@test "so is a stripped program of the distribution's" {
	record_raw gzip --version
	assert_placed "$(command -v gzip)"
}

@test "so are a C++ program and its libraries, and a library that is not found is named" {
	mkdir lib
	gcc -shared -fPIC "$PTD_SOURCE/tests/programs/coverage-library.c" -o lib/libextra.so
	# shellcheck disable=SC2016 # $ORIGIN is for the loader
	g++ -O2 -pthread "$PTD_SOURCE/tests/programs/stack-exceptions.cc" -o app \
		-Llib -Wl,--no-as-needed -lextra -Wl,-rpath,'$ORIGIN/lib'
	record_raw ./app
	assert_placed app
	assert_told 'inferred --elf' 'libstdc++.so.6:'
	assert_told "libextra.so:$(tracefile base trace.bin /libextra.so) from"

	rm lib/libextra.so
	mkfifo lib/libextra.so
	run -0 --separate-stderr timeout 60 ptdecode raw.pt --elf app --format stats
	assert_told 'cannot find the library libextra.so'
}

@test "a filtered trace that names few addresses is placed by its flow" {
	local app
	app=$(program format-sample.c -O1)
	ptctl record --source soft --filter "filter fib @ $app" -o trace.bin -- "$app"
	tracefile raw trace.bin >raw.pt
	assert_placed "$app"
	assert_told 'from 1 address'
}

@test "a trace that is too short, of other code, or of two copies is refused, and a base settles it" {
	local app base
	app=$(program format-sample.c -O1)
	record_raw "$app"
	assert_placed "$app"
	base=$(tracefile base trace.bin /format-sample)

	run -1 --separate-stderr ptdecode raw.pt --elf "$(program report-endings.c -O2)"
	assert_told 'cannot infer the load address of' 'report-endings' '--elf FILE:BASE'

	# visiting ADDRESS...: packets in which tracing comes on at each address, and goes off at the next branch.
	visiting() {
		python3 -c 'import sys; sys.stdout.buffer.write(b"\x02\x82" * 8 + b"\x99\x01\x02\x23" +
			b"".join(b"\x71" + int(address).to_bytes(6, "little") + b"\x01" for address in sys.argv[1:]))' "$@"
	}
	local offset here=() there=()
	for offset in $(nm "$app" | awk '$2 ~ /^[tT]$/ { print $1 }'); do
		here+=($((base + 16#$offset))) there+=($((0x70000000 + 16#$offset)))
	done
	visiting "${here[@]:0:2}" >short.pt
	run -1 --separate-stderr ptdecode short.pt --elf "$app" --format ips
	assert_output ''
	assert_told 'cannot infer the load address of' 'too short'
	run -0 --separate-stderr ptdecode short.pt --elf "$app:$base" --format ips
	assert_line --index 0 "$(printf %016x "${here[0]}")"

	visiting "${here[@]}" "${there[@]}" >twice.pt
	run -1 --separate-stderr ptdecode twice.pt --elf "$app"
	assert_told "is ambiguous, since 0x70000000 and $base both fit"
}
