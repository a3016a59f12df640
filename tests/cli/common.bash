# Loaded by every bats file. The programs under test come from PATH, where scripts/check puts a fresh install.
# PTD_BUILD is the build tree of that install, and PTD_SANITIZED is set when it was built with ASan and UBSan.
bats_require_minimum_version 1.5.0
bats_load_library bats-support
bats_load_library bats-assert

PTD_SOURCE=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd)

# Never talk to a daemon that the test did not start, nor to a debuginfod server.
export PTD_SOCKET=$BATS_RUN_TMPDIR/no-daemon.sock
unset DEBUGINFOD_URLS

# program SOURCE [FLAG...]: builds tests/programs/SOURCE once for each set of flags, and prints the program's path.
program() {
	local source=$1 compiler=gcc folder
	shift
	[[ $source == *.cc ]] && compiler=g++
	folder=$BATS_RUN_TMPDIR/programs/$(cksum <<<"$source $*" | cut -d' ' -f1)
	local name=${source##*/}
	local path=$folder/${name%.*}
	if [[ ! -e $path ]]; then
		mkdir -p "$folder"
		"$compiler" -g -pthread -D_GNU_SOURCE -o "$path.$BASHPID" "$PTD_SOURCE/tests/programs/$source" "$@" || return
		mv "$path.$BASHPID" "$path"
	fi
	echo "$path"
}

need_hardware_traces() {
	[[ -d ${PTD_TRACES:-} ]] || skip "set PTD_TRACES to a folder of traces from Intel hardware"
}
