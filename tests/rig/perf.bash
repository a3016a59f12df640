# Stock perf, as the judge of the model and of ptdecode.

# The workload is fibonacci 15, whose every thread calls fib this often: 2 fib(16) - 1.
# shellcheck disable=SC2034 # used by the tests
FIB_CALLS=1973

TSC_PER_CRYSTAL_TICK=500 # as in model/model.h

# Writing to the shared folder causes context switches, which perf would record and write without end.
perf_record_through_tmpfs() {
	local scratch
	scratch=$(mktemp -d)
	${PERF_CPUS:+taskset -c "$PERF_CPUS"} perf record --quiet --no-bpf-event --no-buildid --no-buildid-cache \
		--synth=no -o "$scratch/perf.data" "$@"
	cp "$scratch/perf.data" .
	rm -r "$scratch"
}

# perf_record PERF-OPTION... -- WORKLOAD-WORD...: makes perf.data, on the CPUs in PERF_CPUS if that is set.
# WORKLOAD in an option stands for the program's path.
perf_record() {
	local options=() workload
	while [[ $1 != -- ]]; do
		options+=("$1")
		shift
	done
	workload=$(program rig/fibonacci.c -static)
	guest perf_record_through_tmpfs "${options[@]//WORKLOAD/$workload}" -- "$workload" 15 "${@:2}"
	[[ -z ${PTD_RIG_GUEST:-} ]] || python3 "$BATS_TEST_DIRNAME/set-crystal.py" perf.data "$TSC_PER_CRYSTAL_TICK"
}

# function_range NAME: as a file offset and a size, which spares perf from reading all of the kernel's symbols.
function_range() {
	local address size load_address=0x400000
	read -r address size _ < <(nm -S "$(program rig/fibonacci.c -static)" | grep " $1$")
	printf '%#x/%#x\n' $((0x$address - load_address)) "0x$size"
}

perf_script() {
	HOME=$BATS_TEST_TMPDIR perf script -f -i perf.data "$@"
}

assert_perf_finds_no_errors() {
	run --separate-stderr perf_script --itrace=e -F ip
	assert_success
	assert_output ''
}

# Prints, for each thread that did, how often it entered fib.
fib_entries_by_perf() {
	perf_script --itrace=i1i -F tid,ip,sym,symoff | awk '$3 == "fib+0x0" { n[$1]++ } END { for (t in n) print n[t] }'
}

# count_packets NAME
count_packets() {
	perf_script -D | grep -cE "^\. +[0-9a-f]+: [0-9a-f ]+ $1( |$)"
}
