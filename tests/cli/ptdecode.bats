#!/usr/bin/env bats
# ptdecode's command line, on traces small enough to work out by hand.
# shellcheck disable=SC2154 # run sets stderr and stderr_lines
load common

FORMATS=(report threads stats profile calls branches insns ips packets folded flamegraph perfetto html)

# The code is "nop; jmp rax" at 0x1000. Each TIP takes it round once more.
setup() {
	cd "$BATS_TEST_TMPDIR" || return
	printf '\x90\xff\xe0' >code
	local psb='\x02\x82\x02\x82\x02\x82\x02\x82' at='\x00\x10\x00\x00\x00\x00'
	local start="$psb$psb\x99\x01\x02\x23\x71$at" round="\x6d$at" overflow="\x02\xf3\x7d$at" stop='\x61\x00\x20\x00\x00\x00\x00'
	printf %b "$start$round$stop" >whole.pt
	printf %b "$start$round$overflow$round$stop" >lossy.pt
	RAW=(--raw code:0x1000)
}

# refuses STATUS TEXT ARGUMENT...
refuses() {
	run --separate-stderr ptdecode "${@:3}"
	assert_failure "$1"
	assert_output ''
	assert_equal "${#stderr_lines[@]}" 1
	[[ $stderr == "ptdecode: "*"$2"* ]] || fail "it said: $stderr"
}

@test "wrong usage gets one line and exit code 2" {
	refuses 2 'name a trace'
	refuses 2 'unknown option --bogus' whole.pt --bogus
	refuses 2 'unknown option -x' whole.pt -x
	refuses 2 '--format needs a value' whole.pt --format
	refuses 2 "'gif' is not one of report, stats" whole.pt --format gif
	refuses 2 '--jobs' whole.pt -j 0
	refuses 2 '--tid' whole.pt --tid many
	refuses 2 '--engine' whole.pt --engine slow
	refuses 2 '--cpu' whole.pt --cpu skylake
	refuses 2 'FROM,TO in seconds' whole.pt --time 12
	refuses 2 'ends before it starts' whole.pt --time 12.5,12.25
	refuses 2 '--min-duration' whole.pt --format calls --min-duration 5
	refuses 2 'ips does not take --json' whole.pt --format ips --json
	refuses 2 'html does not take more than one trace' whole.pt lossy.pt --format html
	refuses 2 '--pack needs -o' whole.pt --pack
}

@test "a file that cannot be decoded gets one line and exit code 1" {
	touch empty
	seq 1000 >foreign
	printf 'PERFILE2\x68\0\0\0\0\0\0\0\x90' >truncated
	mkdir folder
	for name in absent empty foreign truncated folder; do
		refuses 1 "$name" "$name"
	done
	refuses 1 'needs times' whole.pt "${RAW[@]}" --format latency
	refuses 1 'needs times' whole.pt "${RAW[@]}" --time 1,2
	refuses 1 'no thread 5' whole.pt "${RAW[@]}" --format stats --tid 5
	refuses 1 'No space left' whole.pt "${RAW[@]}" -o /dev/full
}

@test "-o loses nothing when the decode fails, and never overwrites an input" {
	echo precious >old
	refuses 1 absent absent -o old
	assert_equal "$(<old)" precious
	refuses 1 absent absent -o new
	assert [ ! -e new ]
	refuses 2 'overwrite an input' whole.pt -o ./whole.pt
	refuses 2 'overwrite an input' whole.pt "${RAW[@]}" -o code

	seq 1000 >old
	ptdecode whole.pt "${RAW[@]}" --format ips --last 1 -o old
	assert_equal "$(<old)" 0000000000001001
}

@test "every flag and format in --help is in the manual page" {
	ptdecode --help >help
	while read -r word; do
		grep -qF -- "*$word*" "$PTD_SOURCE/man/ptdecode.1.scd" || fail "$word is not in the manual page"
	done < <(grep -oE -- '--[a-z][a-zN0-9:._-]*[a-z]' help | sort -u && sed -n '/^Formats/,/^$/s/^  \([a-z]*\) .*/\1/p' help)
}

@test "the listings show each instruction, branch and packet" {
	run ptdecode whole.pt "${RAW[@]}" --format IPS
	assert_output "$(printf '%016x\n' 0x1000 0x1001 0x1000 0x1001)"
	run ptdecode - "${RAW[@]}" --format insns --last 2 --att <whole.pt
	assert_output --regexp $'^ +1000  nop .*\n +1001  jmp \\*?%rax '
	assert_equal "$(ptdecode whole.pt "${RAW[@]}" --format branches --json | jq -r '"\(.kind) \(.from) \(.to)"')" \
		$'start null 0x1000\njmp 0x1001 0x1000\njmp 0x1001 0x2000'
	assert_equal "$(ptdecode --pt whole.pt --format packets --json | jq -r '"\(.offset):\(.type)"' | xargs)" \
		'0:psb 16:mode.exec 18:psbend 20:tip.pge 27:tip 34:tip.pgd'
}

@test "a gap is summed up on stderr in every format, and fails --strict" {
	for format in "${FORMATS[@]}"; do
		ptdecode whole.pt "${RAW[@]}" --format "$format" --strict -o out 2>/dev/null
		run -3 ptdecode lossy.pt "${RAW[@]}" --format "$format" --strict -o out
		assert_line --regexp '^ptdecode: 1 gap \(overflow.*\): the CPU .*; record without cyc'
		case $format in
		stats | calls | branches | insns | packets | perfetto | html) grep -aq overflow out ;;
		report | flamegraph) grep -qi gap out ;;
		esac
	done
}

@test "a gap survives every selection" {
	for format in calls branches insns; do
		run --separate-stderr ptdecode lossy.pt "${RAW[@]}" --format "$format" --function absent --depth 1 --json
		assert_equal "$(jq -r '"\(.type) \(.cause)"' <<<"$output")" 'gap overflow'
	done
}

@test "a frame that a gap puts in doubt is marked" {
	run --separate-stderr ptdecode lossy.pt "${RAW[@]}" --format folded
	assert_line --regexp '^\[unknown callers\];code[^;]* \(guessed\) 4$'
}

@test "a clock that steps back makes no call end before it starts" {
	printf '\xff\xd0\xff\xe0\xc3' >code # call rax; jmp rax; ret
	python3 "$BATS_TEST_DIRNAME/forge.py" timed 5000:0x1000 9000:0x1004 7000:0x1002 9500:0x1000 9600:0x1004 9900:0x1002 >back.data
	run -0 ptdecode back.data "${RAW[@]}" --format calls --json --strict --verify
	assert_equal "$(jq -sc '[(map(.time) | . == sort), map(select(.kind == "return").duration_ns)]' <<<"$output")" \
		'[true,[0,300]]'
	ptdecode back.data "${RAW[@]}" --format perfetto -o back.pftrace
}

@test "a jump out of the filters is found on any CPU, known or not, and --pack keeps the filters" {
	# Under SKL014 the TIP.PGD for a direct jump out of the range has no address. The code is "jmp .+2; nop; jmp rax".
	printf '\xeb\x00\x90\xff\xe0' >code
	{ head -c 27 whole.pt && printf '\x01'; } >left.pt
	local filter=(--filter:addr0_cfg 1 --filter:addr0_a 0x1000 --filter:addr0_b 0x1001)
	assert_equal "$(ptdecode left.pt "${RAW[@]}" --cpu 6/94/3 --format ips | wc -l)" 3
	for cpu in 6/94/3 6/250/1; do
		ptdecode left.pt "${RAW[@]}" "${filter[@]}" --cpu $cpu --pack -o packed.bin
		assert_equal "$(ptdecode packed.bin --format ips --verify)" 0000000000001000
	done
}

@test "several traces, or a directory of them, add up" {
	mkdir 'my traces'
	cp whole.pt 'my traces/a.bin'
	cp whole.pt 'my traces/B.BIN'
	echo notes >'my traces/notes.txt'
	assert_equal "$(ptdecode 'my traces' whole.pt "${RAW[@]}" --format stats --json | jq .instructions)" 12
	assert_equal "$(ptdecode 'my traces' "${RAW[@]}" --format folded | sed 's/.* //')" 8
	assert_equal "$(ptdecode 'my traces' "${RAW[@]}" --json | jq -r .trace)" $'my traces/B.BIN\nmy traces/a.bin'
}

@test "a closed pipe ends the decode quietly" {
	head -c 34 whole.pt >long.pt
	for _ in {1..12}; do
		cat long.pt long.pt >twice
		mv twice long.pt
	done
	run --separate-stderr ptdecode long.pt "${RAW[@]}" --format insns -o >(head -n 1 >first)
	assert_success
	assert_equal "$stderr" ''
}

@test "perf's recordings have the packets that are known to be in them" {
	need_hardware_traces
	count_packets() {
		ptdecode "$PTD_TRACES/perf/$1" --format packets | awk '{ n[$2]++ } END { print n["tnt"], n["tip"], n["mtc"] }'
	}
	assert_equal "$(count_packets perf.data.intel_pt-4.14)" '69516 12039 2802'
	assert_equal "$(count_packets perf.data.piped.intel_pt-4.14)" '69470 11878 3050'
}

@test "missing code is one message for each file" {
	need_hardware_traces
	run --separate-stderr ptdecode "$PTD_TRACES/perf/perf.data.intel_pt-4.14" --format stats --json
	assert_success
	files=$(jq -r '.gaps[].file // empty' <<<"$output" | sort -u)
	assert [ "$(wc -l <<<"$files")" -gt 1 ]
	while read -r file; do
		assert_equal "$(grep missing-code <<<"$stderr" | grep -cF -- "$file")" 1
	done <<<"$files"
}
