# A signal, or a fault, at every place in the translator's sequences. The oracle is the same program run natively.
load ../cli/soft

# Where a program lies decides how its operands and return addresses are translated.
declare -gA PLACES=([near]=-pie [low]=-no-pie [far]='-pie -Wl,-Ttext-segment=0x20aa00000000')

sequences() {
	# shellcheck disable=SC2086 # several flags
	program sequences-main.c "$PTD_SOURCE/tests/programs/sequences.S" -Wl,-z,now ${PLACES[$1]}
}

# signal_everywhere PLACE 'GROUP [writable]' [RECORD-OPTION...]
signal_everywhere() {
	local command
	# shellcheck disable=SC2206 # one or two words
	command=("$(program signal-everywhere.c)" "$(sequences "$1")" $2)
	"${command[@]}" >native.out 2>native.err
	timeout 300 ptctl record --source soft --only sequences-main "${@:3}" -- "${command[@]}" >recorded.out 2>recorded.err
	assert_exact
	if [[ $* == *--filter* ]]; then
		python3 "$PTD_SOURCE/tests/cli/same-sequences.py"
	else
		python3 "$PTD_SOURCE/tests/cli/same-sequences.py" <(ptdecode trace.bin --format ips)
	fi
}
