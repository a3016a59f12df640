# What the tests of gdb on a trace share.

# build_sample [FLAG...]: makes ./sample and its library here, where a test may remove them.
build_sample() {
	gcc -g -fPIC -shared "$@" -o libdebug.so "$PTD_SOURCE/tests/programs/debug-library.c"
	gcc -g -fPIE -pie -pthread "$@" -o sample "$PTD_SOURCE/tests/programs/debug-sample.c" "$PWD/libdebug.so"
}

# debug TRACE COMMAND...: runs gdb's commands on the trace. CORE names a core.
debug() {
	local trace=$1 command options=()
	shift
	for command; do options+=(-ex "$command"); done
	ptctl debug "$trace" ${CORE:+"$CORE"} -- -nx -batch -ex 'set print address off' "${options[@]}" 2>&1
}

# Reads gdb's output, and prints the functions of its backtraces on one line.
functions() {
	sed -n 's/^#[0-9]* *\(<[^>]*>\|[^ ]*\).*/\1/p' | paste -sd' '
}

# write_script BEGIN: 34 random stops in each thread. BEGIN takes gdb from anywhere to the breakpoint that BREAK sets.
write_script() {
	local start stop
	RANDOM=18
	printf '%s\n' 'set print address off' 'set print frame-arguments presence' 'set print entry-values no' \
		'set print finish off' 'set confirm off' 'handle SIGUSR1 nostop'
	for start in first second third; do
		printf '%s\n' "${1/BREAK/tbreak $start}" 'set scheduler-locking on'
		for ((stop = 0; stop < 34; stop++)); do
			case $((stop ? RANDOM % 5 : 4)) in
			0 | 1) echo "stepi $((RANDOM % 60 + 1))" ;;
			2) echo "step $((RANDOM % 4 + 1))" ;;
			3) printf '%s\n' 'tbreak mix' continue "next $((RANDOM % 3 + 1))" ;;
			4) printf '%s\n' 'tbreak leaf' continue finish ;;
			esac
			# shellcheck disable=SC2016 # for gdb
			printf '%s\n' 'echo STOP\n' bt 'info symbol $pc'
		done
		echo 'set scheduler-locking off'
	done
}

# libc starts a thread by clone or by clone3, whichever it is allowed. Nothing returns there, so a snapshot lacks it.
stops() {
	grep -E '^(STOP|#|.* in section )' | grep -Ev '^#[0-9]+ +(__GI_)?(__)?clone3? ' | sed 's/target://; s/ of \/.*//'
}

# compare_with_live_gdb ARGUMENT...: for a trace.bin of ./sample with those arguments.
compare_with_live_gdb() {
	write_script $'BREAK\nrun '"$*" >live.gdb
	write_script $'continue\nBREAK\nreverse-continue' >replay.gdb
	gdb -nx -batch -x live.gdb ./sample 2>&1 | stops >live.txt
	rm sample libdebug.so
	debug trace.bin 'source replay.gdb' | stops >replay.txt
	assert_equal "$(grep -c STOP live.txt)" 102
	assert_equal "$(diff live.txt replay.txt | head -n 20)" ''
}

# In trace.bin, goes forward and back by steps, and then by running to the end.
check_round_trips() {
	# shellcheck disable=SC2016 # for gdb
	local place=('echo STOP\n' bt 'info symbol $pc' 'info symbol $sp')
	debug trace.bin 'tbreak second' reverse-continue 'set scheduler-locking on' 'break leaf' 'ignore 2 50' continue \
		delete "${place[@]}" 'stepi 300' 'reverse-stepi 300' "${place[@]}" \
		continue 'tbreak second' reverse-continue 'break leaf' 'ignore 4 50' continue "${place[@]}" | stops >stops.txt
	csplit -sz stops.txt '/STOP/' '{*}'
	assert_regex "$(functions <xx00)" '^leaf .*library_fold work second '
	diff xx00 xx01
	diff xx00 xx02
}
