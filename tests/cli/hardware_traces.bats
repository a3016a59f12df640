# Raw traces from Intel CPUs, against the answers of libipt's instruction decoder.
load common

# decode NAME FLAG...
decode() {
	local code
	cd "$PTD_TRACES/$1" || return
	read -r -d '' -a code <args || true
	ptdecode trace.pt "${code[@]}" "${@:2}"
}

# assert_addresses NAME SHA256
assert_addresses() {
	local engine
	need_hardware_traces
	for engine in fast libipt; do
		assert_equal "$(decode "$1" --format ips --engine "$engine" | sha256sum)" "$2  -"
	done
}

@test "unzip: a filtered range, with PIP and VMCS" {
	assert_addresses unzip 78b0864e7b0371baae4c370a314415267bfe5800ddb739fc9953c3cae0cbf883
	assert_equal "$(decode unzip --format stats --json | jq -c '[.instructions, .gaps, .libipt_segments]')" '[149576,[],0]'
}

@test "mruby: an interpreter, whose overflow is a gap" {
	assert_addresses mruby b7e8009af38d96cc9453be87841b14a548e4c6217e5245d7de7002d945d3ff47
	assert_equal "$(decode mruby --format stats --json | jq -c '[.instructions, [.gaps[].cause]]')" '[6334131,["overflow"]]'
}

@test "icelake: a FUP in a PSB before tracing is on needs no --cpu" {
	assert_addresses icelake 6777938164843ff9bb0a3e43d126aa7ec4ade142aa6d13b0f53e94f7e262ea1a
}

@test "dyn: missing pages are gaps that name the address" {
	need_hardware_traces
	for engine in fast libipt; do
		run -0 --separate-stderr decode dyn --format stats --json --engine "$engine"
		jq -e '.instructions >= 870 and (.gaps | length > 0 and all(.cause == "missing-code" and (.address | test("^0x"))))' <<<"$output"
	done
}
