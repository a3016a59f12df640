# Sourced by demo, check and the benchmarks: installs what is missing, and builds into build/NAME.

PTD_SOURCE=$(cd "${BASH_SOURCE[0]%/*}/.." && pwd)

# packages GROUP...: the Debian packages that scripts/packages lists for these groups.
packages() {
	local group
	for group; do
		sed -n "s/^$group:[[:space:]]*//p" "$PTD_SOURCE/scripts/packages"
	done | xargs -n 1
}

install_missing() {
	local package missing=() as_root=()
	if ! command -v dpkg-query >/dev/null; then
		echo "This is not Debian: install the equivalents of what scripts/packages lists under: $*" >&2
		return
	fi
	for package in $(packages "$@"); do
		[[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0

	echo "Installing ${missing[*]}" >&2
	if ((EUID != 0)); then
		if ! command -v sudo >/dev/null; then
			echo "There is no sudo. As root, run: apt-get install ${missing[*]}" >&2
			return 1
		fi
		as_root=(sudo)
	fi
	"${as_root[@]}" apt-get update -qq >&2 &&
		"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
			"${missing[@]}" >/dev/null
}

# build NAME [CONFIGURE-FLAG...]: builds in build/NAME and installs into build/NAME/stage. Shows the log on failure.
build() {
	local tree=$PTD_SOURCE/build/$1
	shift
	mkdir -p "$tree" "$PTD_SOURCE/m4"
	if ! (
		cd "$tree" &&
			{ [[ -e ../../configure ]] || autoreconf -fi ../..; } &&
			{ [[ -e Makefile && $(cat flags 2>/dev/null) == "$*" ]] || ../../configure --prefix="$tree/stage" "$@"; } &&
			echo "$*" >flags &&
			make -j "$(nproc)" install
	) >"$tree/build.log" 2>&1; then
		tail -n 40 "$tree/build.log" >&2
		echo "The build failed; all of its output is in $tree/build.log" >&2
		return 1
	fi
}

# use_build NAME: puts that build's programs first on PATH.
use_build() {
	export PTD_BUILD=$PTD_SOURCE/build/$1
	export PATH=$PTD_BUILD/stage/bin:$PATH
}
