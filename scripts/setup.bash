# Sourced by demo, check and the benchmarks: installs what is missing, and builds into build/NAME.

PTD_SOURCE=$(cd "${BASH_SOURCE[0]%/*}/.." && pwd)

# packages GROUP...: the Debian packages that scripts/packages lists for these groups.
packages() {
	local group release
	release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
	for group; do
		sed -nE "s,^$group(/$release)?:[[:space:]]*,,p" "$PTD_SOURCE/scripts/packages"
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

# What configure finds depends on these, so a tree is configured again when one is installed or upgraded.
installed_versions() {
	# shellcheck disable=SC2016 # dpkg-query's own syntax
	packages build test | xargs dpkg-query -W -f '${Package} ${Version}\n' 2>/dev/null || true
}

# build NAME [CONFIGURE-FLAG...]: builds in build/NAME and installs into build/NAME/stage. Shows the log on failure.
build() {
	local tree=$PTD_SOURCE/build/$1 inputs
	shift
	local flags=(--prefix="$tree/stage" "$@")
	inputs=$(echo "${flags[*]}" && installed_versions)
	mkdir -p "$tree" "$PTD_SOURCE/m4"
	if ! (
		cd "$tree" &&
			{ [[ -e ../../configure ]] || autoreconf -fi ../..; } &&
			{ [[ -e Makefile && $(cat configured-with 2>/dev/null) == "$inputs" ]] || ../../configure "${flags[@]}"; } &&
			echo "$inputs" >configured-with &&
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

# debian_source PACKAGE FOLDER: unpacks the makers' own source of a package there, unless that folder exists. It comes
# from the archive that this machine uses, through lists of its own, since few machines have those of sources.
debian_source() (
	[[ ! -d $2 ]] || exit 0
	download=$(realpath -m "$2.download")
	mkdir -p "$download"/{lists/partial,none,unpacked} && cd "$download" || exit
	# shellcheck disable=SC2016 # apt's own syntax
	apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Origin: Debian' 'Label: Debian' \
		'Created-By: Packages' | sort -u >sources.list
	options=(-qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o "Dir::Etc::SourceParts=$PWD/none"
		-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/lists" -o "APT::Sandbox::User=$(id -un)")
	apt-get "${options[@]}" update && apt-get "${options[@]}" source --download-only "$1" >/dev/null &&
		tar -xf "$1"_*.orig.tar.?z -C unpacked --strip-components 1 &&
		mv unpacked "${download%.download}" && rm -r "$download"
)
