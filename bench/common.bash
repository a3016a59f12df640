# What the benchmarks share: the build, the workloads, the stopwatch and the table.
# shellcheck source=../scripts/setup.bash
source "${BASH_SOURCE[0]%/*}/../scripts/setup.bash"

# shellcheck disable=SC2034 # for the scripts that source this
PROGRAMS=(gzip python3 cc1 sqlite3)
work=$PTD_SOURCE/build/bench

start_benchmark() {
	install_missing build bench
	if [[ -z ${PTD_BUILD:-} ]]; then
		build release --enable-werror
		use_build release
	fi
	mkdir -p "$work"
	export LC_ALL=C PYTHONHASHSEED=1
	echo "$(sed -n 's/^model name\s*: //p' /proc/cpuinfo | head -n 1), $(nproc) CPUs"
}

# preprocess_pinned FILE: a file of this project as it was released, so that cc1's work stays the same.
preprocess_pinned() {
	local commit=6739c8a pinned=$work/pinned-source
	if [[ ! -d $pinned ]]; then
		mkdir -p "$pinned.part"
		git -C "$PTD_SOURCE" archive $commit | tar -x -C "$pinned.part" ||
			{ echo "bench: cc1's input is from commit $commit: run this in a clone with its history" >&2 && return 1; }
		mv "$pinned.part" "$pinned"
	fi
	(cd "$pinned" && gcc -E -D_GNU_SOURCE -I . "$1")
}

# run_workload PROGRAM [WRAPPER...]: about 900 million instructions, or about a tenth of that with SHORT set.
# TENTHS scales all but cc1.
run_workload() {
	local program=$1 cc1 tenths=${TENTHS:-10} unit=(ptdecode/flow/walker.c -O2)
	shift
	[[ ${SHORT:-} ]] && tenths=1 unit=(ptdecode/flow/heap.c -O1)
	cc1=$(gcc -print-prog-name=cc1)
	case $program in
	gzip) head -c $((400 * tenths))K "$cc1" | "$@" gzip ;;
	python3) "$@" /usr/bin/python3 "$PTD_SOURCE/bench/workloads/mixed.py" $((2 * tenths)) ;;
	sqlite3) "$@" sqlite3 -cmd ".parameter set @rows $((5500 * tenths))" <"$PTD_SOURCE/bench/workloads/orders.sql" ;;
	cc1) preprocess_pinned "${unit[0]}" | "$@" "$cc1" -quiet -fpreprocessed "${unit[1]}" -o /dev/stdout ;;
	esac >/dev/null
}

# seconds COMMAND...: the best wall time of RUNS runs (7), or of as many as start within PATIENCE seconds (5).
seconds() {
	local best='' started=$SECONDS run before took
	for ((run = 0; run < ${RUNS:-7} && SECONDS - started < ${PATIENCE:-5}; run++)); do
		before=${EPOCHREALTIME/./}
		"$@" >/dev/null 2>"$work/stderr" || { cat "$work/stderr" >&2 && return 1; }
		took=$((${EPOCHREALTIME/./} - before))
		[[ $best && $best -le $took ]] || best=$took
	done
	printf '%d.%06d\n' $((best / 1000000)) $((best % 1000000))
}

# table TITLE: formats lines of "NAME OURS THEIRS [REMARK]".
table() {
	awk -v title="$1" 'BEGIN { printf "\n%s\n  %-10s %10s %10s %8s\n", title, "", "ours, s", "theirs, s", "ratio" }
		{ name = $1; ours = $2; theirs = $3; $1 = $2 = $3 = ""; sub(/^ +/, "")
		  printf "  %-10s %10.4f %10.4f %8.1f  %s\n", name, ours, theirs, theirs / ours, $0; fflush()
		  logs += log(theirs / ours) }
		END { if (NR > 1) printf "  %-32s %8.1f\n", "geometric mean", exp(logs / NR) }'
}
