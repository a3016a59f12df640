# Packets that no machine here can record, in perf.data files from construct.py. The oracles are the flow that those
# were written for, and perf script.
load common
load labelled

BEFORE_REQUEST='_start work u_load u_ptwrite u_count u_loop u_load u_ptwrite u_count u_loop u_wait u_worked u_call request'
AFTER_REQUEST='u_check u_fix u_answered u_last'

setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	local story high=-Wl,-Ttext=0xffffffff81000000
	cp "$(program constructed.S -nostdlib -static)" app
	cp "$(program constructed.S -nostdlib -static -DKERNEL "$high")" vmlinux
	cp "$(program constructed.S -nostdlib -static -DGUEST "$high")" guest
	for story in pebs power events kernel guest; do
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
	assert_labels 'app vmlinux guest' "$@"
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
	assert_equal "$(perf_ips pebs.data)" "$output"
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
	theirs=${theirs//\/\/-//} # newer perf ends each branch with its speculation, which PT does not give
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
	assert_equal "$(perf_ips power.data)" "$output"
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
	assert_equal "$(perf_ips kernel.data --vmlinux vmlinux)" "$output"
}

@test "without the kernel's code there is one labelled gap, and returns to calls before it still decode" {
	assert_flow "$BEFORE_REQUEST $AFTER_REQUEST" kernel.data
	run -0 --separate-stderr ptdecode kernel.data --format stats --json
	assert_equal "$(jq -r '.gaps[] | "\(.cause): \(.reason)"' <<<"$output")" 'missing-code: kernel code'
}

@test "a guest at the kernel's addresses is a labelled gap, and not read as the host" {
	local host='entry helper k_return k_enter k_vmresume k_vmexit k_leave'
	assert_flow "$BEFORE_REQUEST $host $AFTER_REQUEST" guest.data --elf vmlinux
	assert_equal "$(perf_ips guest.data --vmlinux vmlinux | head -n 19)" "$(head -n 19 <<<"$output")"
	run -0 --separate-stderr ptdecode guest.data --elf vmlinux --format stats --json
	assert_equal "$(jq -r '.gaps[] | "\(.cause): \(.reason)"' <<<"$output")" 'missing-code: guest code'
}

@test "--guest-elf decodes the guest between the host's instructions" {
	local both='entry helper k_return k_enter k_vmresume guest g_loop guest g_loop k_vmexit k_leave'
	assert_flow "$BEFORE_REQUEST $both $AFTER_REQUEST" guest.data --elf vmlinux --guest-elf guest --strict
}

@test "a stack stays known through a kernel or a guest, with their code or without" {
	local user=$'_start 3\n_start;request 4' work='_start;work 11' file
	for file in kernel.data guest.data; do
		run -0 --separate-stderr ptdecode "$file" --format folded
		assert_output "$user"$'\n'"$work"
	done
	run -0 --separate-stderr ptdecode guest.data --elf vmlinux --format folded
	assert_line '_start;request;entry 5'
	run -0 --separate-stderr ptdecode guest.data --elf vmlinux --guest-elf guest --format folded
	assert_line '_start;request;entry 5'
	assert_line '_start;request;entry;[unknown callers];guest 4'
}

@test "kernel and guest gaps are summed up apart, each with its own cure" {
	run -0 ptdecode guest.data --format stats
	assert_line --regexp '^ptdecode: .*kernel code.*--elf vmlinux'
	assert_line --regexp '^ptdecode: 1 gap .*guest code.*--guest-elf'
}

@test "a kernel file that is shorter than the kernel's mapping is read to its last byte" {
	cp "$(program constructed.S -nostdlib -static -DKERNEL -DUNPADDED -Wl,-Ttext=0xffffffff81000000)" short
	assert_flow "$BEFORE_REQUEST entry helper k_return k_enter k_leave $AFTER_REQUEST" kernel.data --elf short --strict
}

@test "calls shows each event within its function, and --function leaves out those of others" {
	run -0 ptdecode power.data --format calls
	assert_line --index 1 --regexp '4242    work$'
	assert_line --index 2 --regexp '4242      \[ptwrite 0xc0ffee01 at 0x[0-9a-f]+]$'
	assert_line --index 4 --regexp '4242      \[mwait hints=0x21 extensions=0x1 at 0x[0-9a-f]+]$'
	run -0 ptdecode power.data --format calls --function request
	assert_equal "${#lines[@]}" 1
	run -0 ptdecode guest.data --elf vmlinux --guest-elf guest --format calls --json
	assert_equal "$(jq -r '.event // empty' <<<"$output" | xargs)" 'guest host'
}

@test "profile sums PEBS records for the function and the line that caused them" {
	local line
	line=$(grep -n '^u_load:' "$PTD_SOURCE/tests/programs/constructed.S" | cut -d: -f1)
	run -0 ptdecode pebs.data pebs.data --format profile --json
	jq -e --argjson line "$line" '.pebs | .records == 4 and
		(.functions | map([.name, .records, .latency])) == [["work", 4, 200]] and
		(.lines | map([.function, .line, .records, .latency])) == [["work", $line, 4, 200]]' <<<"$output"
	run -0 ptdecode pebs.data --format profile --function work
	assert_line --regexp "^ +2 100.00% +50  constructed.S:$line  work$"
	run -0 ptdecode pebs.data --format profile --function request
	refute_output --partial PEBS
}

# instants FILE [OPTION...]: a line for each instant in the Perfetto file, with its name and its arguments.
instants() {
	ptdecode "$@" --format perfetto 2>/dev/null |
		protoc --decode Trace -I "$BATS_TEST_DIRNAME" "$BATS_TEST_DIRNAME/perfetto.proto" |
		awk '/^packet/ { arguments = "" }
			/^      (uint|pointer)_value:/ { value = $2 }
			/^      name:/ { arguments = arguments " " $2 "=" value }
			/^    name:/ { sub(/ *name: /, ""); print $0 arguments }' | tr -d '"'
}

page_data() {
	ptdecode "$@" --format html 2>/dev/null | sed -n 's/.*id="data">\(.*\)<.script>$/\1/p'
}

@test "perfetto and html mark PTWRITE values, power events and PEBS records" {
	run -0 instants power.data
	assert_line "ptwrite at=$((0x$(addresses u_ptwrite))) value=$((0xc0ffee02))"
	assert_line 'power-exit deepest_cstate=2 last_cstate=5 wake_reason=1'
	assert_equal "$(instants pebs.data | awk '$1 == "pebs" { print NF - 2 }')" \
		"$(events pebs.data '.fields | length')"
	assert_equal "$(page_data power.data | jq -r '.remarks[].text')" \
		"$(ptdecode power.data --format calls | sed -n 's/.*\[\(.*\)]$/\1/p')"
}

@test "a timeline with too many markers keeps the first, stays within its size, and says so" {
	"$BATS_TEST_DIRNAME/construct.py" markers markers.data
	run -0 ptdecode markers.data --format perfetto --max-size 64K -o markers.pftrace
	assert_line --regexp 'dropped the last [0-9,]+ of 5,000 markers'
	(($(stat -c %s markers.pftrace) <= 65536))
	instants markers.data --max-size 64K | grep -m1 ^ptwrite | grep -q "value=$((0xc0ffee01))$"
	page_data markers.data --max-size 64K | jq -e '(.remarks | length) > 50 and (.notices[0] | test("markers"))'
	assert_equal "$(instants markers.data | grep -c ^ptwrite)" 5000
}

@test "event-trace records stand in an unchanged flow, and equal perf's" {
	assert_flow "$BEFORE_REQUEST $AFTER_REQUEST" events.data --strict
	assert_equal "$(perf_ips events.data)" "$output"
	run -0 events events.data 'select(.type == "event-trace") | "\(.event) \(.fields.vector) \(.fields.fault_address)"'
	assert_output 'interrupt 14 0x7ffc1234'
	run -0 --separate-stderr perf script -i events.data --itrace=I -F event,synth
	assert_line --regexp 'cfe: INTR .*vector: 14 PFA: 0x7ffc1234'
	assert_equal "$(instants events.data | grep ^interrupt)" \
		"interrupt at=$((0x$(addresses u_wait))) fault_address=$((0x7ffc1234)) vector=14"
	page_data events.data | jq -e '.remarks[0].text | startswith("interrupt fault_address=0x7ffc1234 vector=14")'
}
