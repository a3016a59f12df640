# Packets that no machine here can record, in perf.data files from construct.py. The oracles are the flow that those
# were written for, and perf script.
load common

BEFORE_REQUEST='_start work u_load u_ptwrite u_count u_loop u_load u_ptwrite u_count u_loop u_wait u_worked u_call request'
AFTER_REQUEST='u_check u_fix u_answered u_last'

setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	local story high=-Wl,-Ttext=0xffffffff81000000
	cp "$(program constructed.S -nostdlib -static)" app
	cp "$(program constructed.S -nostdlib -static -DKERNEL "$high")" vmlinux
	cp "$(program constructed.S -nostdlib -static -DGUEST "$high")" guest
	for story in pebs power kernel guest; do
		"$BATS_TEST_DIRNAME/construct.py" "$story" "$story.data"
	done
}

setup() {
	cd "$BATS_FILE_TMPDIR" || return
}

addresses() {
	local label
	for label in $1; do
		nm app vmlinux guest | awk -v label="$label" '$3 == label { print $1; exit }'
	done
}

# assert_flow LABELS ARGUMENT...
assert_flow() {
	local expected engine
	expected=$(addresses "$1")
	shift
	for engine in fast libipt; do
		run -0 --separate-stderr ptdecode "$@" --format ips --engine "$engine" --verify
		assert_output "$expected"
	done
}

perf_flow() {
	perf script -i "$@" --itrace=i1i -F ip 2>/dev/null | awk '{ print substr("0000000000000000" $1, length($1) + 1) }'
}

squeeze() {
	sed -E 's/ +/ /g; s/^ | $//g'
}

# events FILE JQ-FILTER
events() {
	ptdecode "$1" --format calls --json | jq -r "select(.event) | $2"
}

@test "PEBS blocks leave the flow as it is, on the fast engine too" {
	assert_flow "$BEFORE_REQUEST $AFTER_REQUEST" pebs.data --strict
	assert_equal "$(perf_flow pebs.data)" "$output"
	assert_equal "$(ptdecode pebs.data --format stats --json | jq .libipt_segments)" 0
}

@test "the fields of every PEBS group equal perf's" {
	local ours theirs
	# shellcheck disable=SC2016 # for jq
	ours=$(events pebs.data 'select(.event == "pebs") | .fields as $f | [
		"1.00000\($f.tsc - 1e9):", $f.address[2:], $f.latency, $f.instruction_latency // 0, $f.ip[2:], "ABI:2",
		(("ax", "bx", "cx", "dx", "si", "di", "bp", "sp", "ip", "flags") | "\(ascii_upcase):\($f["r" + .])"),
		(range(8; 16) | "R\(.):\($f["r\(.)"])"),
		(range(16) | "XMM\(.):\($f["xmm\(.)_low", "xmm\(.)_high"])"),
		(range(24) | "\($f["lbr\(.)_from"])/\($f["lbr\(.)_to"])/P/-/-/\($f["lbr\(.)_info"][2:] | explode |
			reduce .[] as $digit (0; 16 * . + ($digit - 48) % 39))/")
	] | join(" ")')
	theirs=$(perf script -i pebs.data --itrace=o --ns -F hw:time,ip,addr,weight,ins_lat,iregs,brstack | squeeze)
	assert_equal "$(wc -w <<<"$theirs")" 160
	assert_equal "$ours" "$theirs"
}

@test "a PEBS record stands at its instruction and its time" {
	run -0 events pebs.data 'select(.event == "pebs") | "\(.address) \(.time)"'
	local place
	place=$(printf '0x%x' "0x$(addresses u_ptwrite)")
	assert_output "$place 1000001000"$'\n'"$place 1000002000"
}

@test "PTWRITE and power packets leave the flow as it is" {
	assert_flow "$BEFORE_REQUEST $AFTER_REQUEST" power.data --strict
	assert_equal "$(perf_flow power.data)" "$output"
}

@test "PTWRITE values and power events equal perf's" {
	local ours theirs
	ours=$(events power.data '.fields as $f |
		if .event == "ptwrite" then "ptwrite: IP: 1 payload: \(.value)"
		elif .event == "mwait" then "mwait: hints: \($f.hints) extensions: \($f.extensions)"
		elif .event == "power-entry" then "pwre: hw: \($f.hardware) cstate: \($f.cstate) sub-cstate: \($f.sub_cstate)"
		elif .event == "execution-stop" then "exstop: IP: 1"
		elif .event == "power-exit" then
			"pwrx: deepest cstate: \($f.deepest_cstate) last cstate: \($f.last_cstate) wake reason: \($f.wake_reason)"
		else empty end')
	theirs=$(perf script -i power.data --itrace=pw -F event,synth | grep -vE 'psb:|cbr:' | squeeze)
	assert_equal "$(wc -l <<<"$theirs")" 6
	assert_equal "$ours" "$theirs"
}

@test "--elf vmlinux decodes the kernel's flow, as perf does" {
	assert_flow "$BEFORE_REQUEST entry helper k_return k_enter k_leave $AFTER_REQUEST" kernel.data --elf vmlinux --strict
	assert_equal "$(perf_flow kernel.data --vmlinux vmlinux)" "$output"
}

@test "without the kernel's code there is one labelled gap, and returns to calls before it still decode" {
	assert_flow "$BEFORE_REQUEST $AFTER_REQUEST" kernel.data
	run -0 --separate-stderr ptdecode kernel.data --format stats --json
	assert_equal "$(jq -r '.gaps[] | "\(.cause): \(.reason)"' <<<"$output")" 'missing-code: kernel code'
}

@test "a guest at the kernel's addresses is a labelled gap, and not read as the host" {
	local host='entry helper k_return k_enter k_vmresume k_vmexit k_leave'
	assert_flow "$BEFORE_REQUEST $host $AFTER_REQUEST" guest.data --elf vmlinux
	assert_equal "$(perf_flow guest.data --vmlinux vmlinux | head -n 19)" "$(head -n 19 <<<"$output")"
	run -0 --separate-stderr ptdecode guest.data --elf vmlinux --format stats --json
	assert_equal "$(jq -r '.gaps[] | "\(.cause): \(.reason)"' <<<"$output")" 'missing-code: guest code'
}

@test "--guest-elf decodes the guest between the host's instructions" {
	local both='entry helper k_return k_enter k_vmresume guest g_loop guest g_loop k_vmexit k_leave'
	assert_flow "$BEFORE_REQUEST $both $AFTER_REQUEST" guest.data --elf vmlinux --guest-elf guest --strict
}
