#!/usr/bin/env bats
# --pack and --extract, and traces whose paths are not what they should be.
# shellcheck disable=SC2154 # run sets stderr
load symbols

setup_file() {
	record_symbol_sample
}

@test "--pack makes a trace whole, with its separate debug file, and perf still reads it" {
	split_sample
	ptdecode "$BARE" --elf stripped --elf app.debug --pack -o packed.bin
	rm stripped app.debug
	assert_finds_lines packed.bin
	cmp <(ptdecode packed.bin --format ips) <(ptdecode "$BARE" --elf "$BUILT" --format ips)
	cmp <(perf script -i packed.bin --show-mmap-events --itrace=q) <(perf script -i "$BARE" --show-mmap-events --itrace=q)

	ptdecode packed.bin --pack -o again.bin
	cmp packed.bin again.bin
}

@test "DWARF that dwz has shared is read, named when it is missing, and packed" {
	cp "$BUILT" app
	cp "$BUILT" twin
	dwz --multifile "$PWD/shared.debug" app twin
	ptdecode "$BARE" --elf app --pack -o packed.bin
	rm shared.debug
	assert_finds_lines packed.bin
	run -0 --separate-stderr ptdecode "$BARE" --elf app
	assert_told 'no source lines' "they need $PWD/shared.debug (build id"
}

@test "--pack says what it could not find, and a second --pack adds it" {
	run -0 --separate-stderr ptdecode "$BARE" --pack -o first.bin
	assert_told "no code for $GONE (build id $ID)"
	ptdecode - --elf "$BUILT" --pack -o - <first.bin | cat >second.bin
	assert_finds_lines second.bin
}

@test "--pack takes raw bytes with their code, and perf's pipe layout" {
	tracefile raw "$WHOLE" >raw.pt
	cp "$BUILT" app
	ptdecode raw.pt --elf app --format ips >raw.expected
	ptdecode raw.pt --elf app --pack -o raw.bin

	forge maps "$PWD/app" "0x$(nm app | awk '$3 == "main" { print $1 }')" >perf.data
	ptdecode perf.data --format insns --strict >perf.expected
	ptdecode perf.data --pack -o perf.bin
	rm app
	ptdecode raw.bin --format ips | cmp - raw.expected
	ptdecode perf.bin --format insns --strict | cmp - perf.expected
	grep -q symbol-sample.cc perf.expected
}

@test "--pack keeps every packet of perf's own files" {
	need_hardware_traces
	for name in perf.data.intel_pt-4.14 perf.data.piped.intel_pt-4.14; do
		printf '\x90\xc3' >code
		ptdecode "$PTD_TRACES/perf/$name" --raw code:0x1000 --pack -o packed.data 2>/dev/null
		cmp <(ptdecode packed.data --format packets) <(ptdecode "$PTD_TRACES/perf/$name" --format packets)
		assert [ "$(stat -c %s packed.data)" -gt "$(stat -c %s "$PTD_TRACES/perf/$name")" ]
	done
}

@test "what --extract writes serves perf, binutils and --symfs" {
	ptdecode "$WHOLE" --extract root
	assert_equal "$(build_id "root/$GONE")" "$ID"
	cmp <(objdump -dl "root/$GONE" | tail -n +3) <(objdump -dl "$BUILT" | tail -n +3)
	assert_finds_lines "$BARE" --symfs root
	grep -qF '%d %p' "$BUILT"
	refute grep -qF '%d %p' "root/$GONE" # a trace holds no program data
	if ptdecode "$WHOLE" --format profile | grep -qF '[vdso]'; then
		# perf finds no vdso under --symfs, and a newer glibc calls it before main. Only the packets' addresses are left.
		perf script -i "$WHOLE" --symfs root --itrace=qi1i -F ip,sym | grep -qw main
	else
		perf script -i "$WHOLE" --symfs root --itrace=c -F addr,sym | grep -q run_generated
	fi

	run -0 ptdecode "$WHOLE" --extract root
	assert_output ''
}

@test "no name makes --extract write outside its directory, or over a file" {
	mkdir -p work/root outside
	echo precious | tee outside/file >work/root/taken
	ln -s ../../outside work/root/folder-link
	ln -s ../../outside/file work/root/file-link
	ln -s ../../outside/new work/root/dangling-link
	mkfifo work/root/fifo
	forge holds ../up /../up /a/../../up /a/.. .. /folder-link/new /file-link /dangling-link /taken /taken/below /fifo \
		/ . /a/ "/$(printf %0300d 0)" "$PWD/outside/new" '/..a/b..' //fine/./name >hostile.data

	run -0 --separate-stderr timeout 60 ptdecode hostile.data --extract work/root
	assert_equal "$(grep -c 'left out' <<<"$stderr")" 15
	assert_told "left out /a/../../up: its path has '..' in it"
	assert_told "left out /folder-link/new: a file or a symbolic link is in its way"
	assert_equal "$(find work outside -type f | sort)" \
		"$(printf '%s\n' outside/file work/root/{taken,..a/b..,fine/name} "work/root$PWD/outside/new" | sort)"
	assert_equal "$(cat outside/file work/root/taken)" $'precious\nprecious'
}

@test "a trace cannot make --pack or --extract copy a file that is not code" {
	echo 'a password' >secret
	forge maps "$PWD/secret" >prying.data
	run -0 --separate-stderr ptdecode prying.data --pack -o packed.data
	assert_told "left out $PWD/secret: it is not an ELF file"
	cmp prying.data packed.data
	run -0 ptdecode prying.data --extract root
	assert_equal "$(find root -type f)" ''
}

# Sets TERMINAL to a device on which a read would wait for ever.
open_terminal() {
	mkfifo announced
	python3 -uc 'import os, signal; print(os.ttyname(os.openpty()[1])); signal.pause()' >announced 3>&- &
	started+=($!)
	read -r -t 60 TERMINAL <announced
}

@test "a FIFO or a device, as a mapped or a shared file, is refused unopened" {
	mkfifo fifo
	open_terminal
	ln -s "$TERMINAL" terminal
	for name in fifo terminal; do
		forge maps "$PWD/$name" >mapped.data
		for action in '--format stats' '--pack -o packed.data' '--extract root'; do
			# shellcheck disable=SC2086 # an action is several words
			run -0 --separate-stderr timeout 60 ptdecode mapped.data $action
			assert_told "cannot read $PWD/$name: not a regular file"
		done
		run -1 --separate-stderr timeout 60 ptdecode mapped.data --elf $name
		assert_told "$name is not a regular file"

		forge shares $name >shared.data
		run -3 --separate-stderr timeout 60 ptdecode shared.data --strict
		assert_told "cannot read the shared copy" "/$name: not a regular file"
	done
	run -1 --separate-stderr timeout 60 ptdecode terminal
	assert_told 'terminal is a terminal, not a trace'
}

@test "nor does ptdecode wait on a FIFO that a program's own sections name" {
	cp "$PTD_SOURCE/tests/programs/report-endings.c" source.c
	gcc -O2 -g -gsplit-dwarf -pthread source.c -o split
	rm ./*.dwo source.c
	mkfifo split-source.dwo source.c fifo
	{ printf '%s\0' "$PWD/fifo" && printf %020d 0; } >altlink
	objcopy --add-section .gnu_debugaltlink=altlink split shared
	printf 'fifo\0\0\0\0crc!' >debuglink
	objcopy --strip-debug --add-section .gnu_debuglink=debuglink split linked

	local main
	main=0x$(nm split | awk '$3 == "main" { print $1 }')
	for name in shared linked split; do
		forge maps "$PWD/$name" "$main" >$name.data
		for format in insns lcov html report; do
			run timeout 60 ptdecode $name.data --format $format
			((status <= 1))
		done
	done
	assert_output --regexp 'source.c:[0-9]+ +in main'
}
