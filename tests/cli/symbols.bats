#!/usr/bin/env bats
# Where ptdecode finds code, names and lines, and what it refuses. docs/symbols.md describes the same.
# shellcheck disable=SC2154 # run sets stderr
load symbols

setup_file() {
	record_symbol_sample
}

@test "a trace needs nothing else, and names inlined frames, C++ and Rust" {
	assert_finds_lines "$WHOLE"
	assert_equal "$(jq -r '.crash.frames[:4][] | "\(.inlined) \(.function)"' <<<"$output")" \
		"$(printf '%s\n' 'true shop::basket<int>::'{put,fill} 'false shop::basket<int>::pay' 'false main')"
	run calls_by_name "$WHOLE"
	assert_line '1 core::fmt::write'
	assert_line '1 <till::Drawer>::open'
	for name in 'shop::basket<int>::pay'{,'()'} _ZN4shop6basketIiE3payEv; do
		run ptdecode "$WHOLE" --format folded --function "$name"
		assert_output --regexp '^shop::basket<int>::pay [0-9]+$'
	done
}

@test "each instruction has the line that addr2line gives it" {
	local base address
	base=$(tracefile base "$WHOLE" /app)
	ptdecode "$WHOLE" --format insns --json --function main |
		jq -r 'select(.file // "" | endswith("symbol-sample.cc")) | "\(.address) \(.line)"' | sort -u >decoded
	assert [ "$(wc -l <decoded)" -gt 30 ]
	while read -r address _; do
		printf '%x\n' $((address - base))
	done <decoded | addr2line -e "$BUILT" | sed 's/.*://; s/ .*//' >expected
	cut -d' ' -f2 decoded | diff expected -
}

@test "a missing file is one message, with its build id and the flags that supply it" {
	run -3 --separate-stderr ptdecode "$BARE" --strict --json
	assert_equal "${#stderr_lines[@]}" 1
	assert_told "no code for $GONE (build id $ID)" --elf --symfs --buildid-dir
	assert_equal "$(jq -r .crash.culprit <<<"$output")" app
}

@test "a fault is blamed on its line even when the trace ends in a gap" {
	local pid code
	read -r pid code <"$BARE.printed"
	printf '\xff\xe0' >wrong-code
	run -0 --separate-stderr ptdecode "$BARE" --elf "$BUILT" --raw "wrong-code:$code"
	assert_told '1 gap (bad-trace'
	assert_line --regexp '^Culprit +shop::basket<int>::put at symbol-sample.cc:[0-9]+$'
	assert_output --regexp $'::pay [^\n]*\n +\\[unknown callers\\]\n.*  main '
}

@test "--elf stands for the file with its build id, whatever its name" {
	assert_finds_lines "$BARE" --elf "$BUILT"
	assert_equal "$stderr" ''
}

@test "--symfs, perf's build-id cache and --buildid-dir supply a file" {
	install -D "$BUILT" "root/$GONE"
	assert_finds_lines "$BARE" --symfs root

	perf buildid-cache --add "$BUILT"
	assert_finds_lines "$BARE"
	mv .debug 'their cache'
	run -3 ptdecode "$BARE" --strict
	assert_finds_lines "$BARE" --buildid-dir 'their cache'
}

@test "a file with another build id is refused by name, wherever it is found" {
	local other
	install -D "$(program report-endings.c -O2)" "root/$GONE"
	other=$(build_id "root/$GONE")
	run -3 --separate-stderr ptdecode "$BARE" --strict --symfs root
	assert_told "(build id $ID)" "root$GONE was refused: its build id is $other"

	run -1 --separate-stderr ptdecode "$BARE" --elf "root/$GONE"
	assert_told "root/$GONE is refused: its build id is $other" "had $ID"

	install -D "root/$GONE" ".debug/.build-id/${ID:0:2}/${ID:2}/elf"
	run -3 --separate-stderr ptdecode "$BARE" --strict
	assert_told "/elf was refused: its build id is $other"

	cp "root/$GONE" app
	forge maps "$PWD/app" 0x1000 "$ID" >rebuilt.data
	run -3 --separate-stderr ptdecode rebuilt.data --strict
	assert_told "$PWD/app was refused: its build id is $other"
}

@test "a stripped program has its functions' bounds and its stubs' names" {
	local start size
	split_sample
	ptdecode "$BARE" --elf "$BUILT" --format profile --json >named.json
	ptdecode "$BARE" --elf stripped --format profile --json --strict >stripped.json
	counts() {
		jq -c --arg name "$1" '.functions[] | select(.name == $name) | [.calls, .instructions]' "$2"
	}
	for name in main run_generated; do
		read -r start size _ < <(nm -CS "$BUILT" | grep -E " $name(\(\))?\$")
		assert [ -n "$size" ]
		assert_equal "$(counts "$(printf app+0x%x "0x$start")" stripped.json)" "$(counts "$name" named.json)"
	done
	assert_equal "$(counts getpid@plt stripped.json)" '[1,3]'
}

@test "a name reaches no further than its symbol, and an ifunc's stub has the ifunc's" {
	cat >stubs.s <<-'EOS'
		.globl _start, chosen
		.type _start, @function
		_start: call chosen
		.size _start, . - _start
		ret
		.type chosen, @gnu_indirect_function
		chosen: ret
		.size chosen, . - chosen
	EOS
	gcc -nostdlib -pie stubs.s -o stubs
	local start
	start=0x$(nm stubs | awk '$3 == "_start" { print $1 }')
	forge maps "$PWD/stubs" "$start" >call.data
	run -0 calls_by_name call.data
	assert_line '1 chosen@plt'
	forge maps "$PWD/stubs" $((start + 5)) >beyond.data
	run -0 calls_by_name beyond.data
	assert_output "$(printf '0 stubs+0x%x' $((start + 5)))"
}

@test "a separate debug file is found by build id, by its link, or through --elf" {
	split_sample
	assert_finds_lines "$BARE" --elf stripped --elf app.debug

	install -D stripped "root/$GONE"
	install -D app.debug "root/usr/lib/debug/.build-id/${ID:0:2}/${ID:2}.debug"
	assert_finds_lines "$BARE" --symfs root
	rm -r root/usr

	objcopy --compress-debug-sections app.debug
	objcopy --add-gnu-debuglink=app.debug "root/$GONE"
	for folder in "${GONE%/*}" "${GONE%/*}/.debug" "/usr/lib/debug${GONE%/*}"; do
		install -D app.debug "root$folder/app.debug"
		assert_finds_lines "$BARE" --symfs root
		rm "root$folder/app.debug"
	done
}

@test "a debug file of another build is refused, by its build id or else by the link's checksum" {
	split_sample
	objcopy --add-gnu-debuglink=app.debug stripped
	objcopy --remove-section .note.gnu.build-id stripped anonymous
	forge maps "$PWD/anonymous" "0x$(nm "$BUILT" | awk '$3 == "main" { print $1 }')" >anonymous.data
	run -0 calls_by_name anonymous.data
	assert_line --regexp ' main$'

	objcopy --only-keep-debug "$(program report-endings.c -O2)" app.debug
	run -0 --separate-stderr ptdecode "$BARE" --elf stripped --json
	assert_told "no debug file" "app.debug was refused: its build id is $(build_id app.debug)"
	assert_equal "$(jq .crash.line <<<"$output")" null
	run -0 --separate-stderr calls_by_name anonymous.data
	assert_told "app.debug was refused: it has changed"
	refute_line --regexp ' main$'
}

@test "debuginfod supplies the program and its debug file, and is not believed" {
	local port
	split_sample
	install -D stripped "served/buildid/$ID/executable"
	install -D app.debug "served/buildid/$ID/debuginfo"
	mkfifo announced
	python3 -u -m http.server --bind 127.0.0.1 --directory served 0 >announced 2>requests 3>&- &
	started+=($!)
	read -r -t 60 _ _ _ _ _ port _ <announced
	export DEBUGINFOD_URLS=http://127.0.0.1:$port DEBUGINFOD_CACHE_PATH=$PWD/cache no_proxy=127.0.0.1

	assert_finds_lines "$BARE"
	assert_equal "$(grep -o "GET /buildid/$ID/[a-z]*" requests | sed 's|.*/||' | xargs)" 'executable debuginfo'

	cp "$(program report-endings.c -O2)" "served/buildid/$ID/executable"
	DEBUGINFOD_CACHE_PATH=$PWD/second-cache run -3 --separate-stderr ptdecode "$BARE" --strict
	assert_told "executable was refused: its build id is"
}

@test "a trace that lacks its vdso gets this kernel's, unless the build id differs" {
	python3 -c 'if True:
		start, end = next([int(n, 16) for n in line.split()[0].split("-")]
				  for line in open("/proc/self/maps") if "[vdso]" in line)
		import ctypes
		open("vdso", "wb").write(ctypes.string_at(start, end - start))'
	local entry
	entry=0x$(nm -D vdso | awk '$3 ~ /^__vdso_getcpu/ { print $1 }')
	forge maps '[vdso]' "$entry" "$(build_id vdso)" >same.data
	run -0 --separate-stderr ptdecode same.data --strict --format profile --json
	assert_equal "$stderr" ''
	assert_equal "$(jq -r '.functions[0] | "\(.name) \(.image)"' <<<"$output")" 'getcpu [vdso]'

	forge maps '[vdso]' "$entry" >unsaid.data
	run -0 --separate-stderr ptdecode unsaid.data --strict --format stats
	assert_told "does not say which vdso"

	forge maps '[vdso]' "$entry" "$ID" >other.data
	run -3 --separate-stderr ptdecode other.data --strict --format stats
	assert_told "no code for [vdso] (build id $ID)" "this kernel's was refused"
}

@test "perf-PID.map names generated code, its last word counts, and --pack carries it" {
	local pid code
	read -r pid code <"$BARE.printed"
	install -D "$BUILT" "root/$GONE"
	mkdir -p root/tmp
	printf '%x 2 %s\n' $((code)) stale $((code + 16)) 'LazyCompile:*second one' $((code)) first >"root/tmp/perf-$pid.map"
	ptdecode "$BARE" --symfs root --pack -o packed.bin
	run -0 calls_by_name "$BARE" --symfs root
	assert_line '1 first'
	assert_line '2 LazyCompile:*second one'
	assert_equal "$(calls_by_name packed.bin)" "$output"
}

@test "a large program's code is that in the trace, whatever becomes of its file" {
	gcc -nostdlib -static -o app -x assembler - <<-'END'
		.globl _start
		_start:	jmp far
			.fill 1200000, 1, 0xcc
		far:	.byte 0x90, 0x90, 0x90, 0x90, 0x90
			mov $60, %eax
			xor %edi, %edi
			syscall
	END
	ptctl record --source soft -- ./app
	run -0 ptdecode trace.bin --strict --format ips
	local expected=$output
	assert_equal "${#lines[@]}" 9

	# This makes the five NOPs one MOV, and leaves the size and the build id.
	printf '\xb8' | dd of=app bs=1 conv=notrunc status=none \
		seek="$(LC_ALL=C grep -obUaP '\x90{5}\xb8\x3c' app | cut -d: -f1)"
	run -0 ptdecode trace.bin --strict --format ips
	assert_output "$expected"

	rm app && mkfifo app
	run -0 timeout 10 ptdecode trace.bin --strict --format ips
	assert_output "$expected"
}
