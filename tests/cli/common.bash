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

# The kernel checks setpriv's own exec with root's capabilities, so it takes a second program to find out.
others_can_run() {
	setpriv --reuid 65534 --regid 65534 --clear-groups test -x "$1"
}

# install_copy PREFIX: copies the install of PTD_BUILD there.
install_copy() {
	cp -a "$PTD_BUILD/stage" "$1" && chmod -R a+rX "$1"
}

# For root's tests that act as another user: puts an install on PATH that every user can run, as one under /root is not.
use_public_install() {
	local prefix=$BATS_RUN_TMPDIR/public
	chmod 711 "$BATS_RUN_TMPDIR"
	others_can_run "$BATS_RUN_TMPDIR" || skip "other users cannot enter TMPDIR"
	others_can_run "$(command -v ptctl)" && return
	[[ -d ${PTD_BUILD:-} ]] || skip "other users cannot run $(command -v ptctl), and PTD_BUILD is not set"
	[[ -d $prefix ]] || install_copy "$prefix"
	PATH=$prefix/bin:$PATH
}

allow_cores() {
	local pattern
	pattern=$(</proc/sys/kernel/core_pattern)
	[[ $pattern == core ]] || skip "this machine's core_pattern is '$pattern', so it does not write ./core"
	ulimit -c unlimited || skip "core files are not allowed here"
	# A sanitized ptctl would set the limit back to 0, for its child too.
	export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}disable_coredump=0
}
