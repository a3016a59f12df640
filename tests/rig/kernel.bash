# Fetches Debian's kernels and builds the model for them, in a cache that several trees can share.
# A kernel is "default", the one that this Debian release installs, or "newest", the latest series that it offers.

RIG_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/ptd/rig

# What it takes to mount the host's folders, in loading order. A kernel that has one built in ships no file for it.
BOOT_MODULES=(virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci netfs fscache 9pnet
	9pnet_virtio 9p)

# cached FOLDER COMMAND...: unless FOLDER exists, runs COMMAND in an empty folder and renames that to FOLDER.
cached() {
	local folder=$1
	shift
	[[ -d $folder ]] && return
	mkdir -p "${folder%/*}"
	(
		flock 9
		[[ -d $folder ]] && exit
		rm -rf "$folder.new"
		mkdir "$folder.new"
		cd "$folder.new" || exit
		"$@" >&2
		mv "$folder.new" "$folder"
	) 9>"$folder.lock"
}

# The machine's own package lists may be stale, and only root can refresh them, so a download brings its own.
with_lists() {
	"$1" -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/lists" -o "APT::Sandbox::User=$(id -un)" \
		-o Acquire::Languages=none -o Acquire::Retries=3 "${@:2}"
}

# dependency PACKAGE PATTERN: the dependency of PACKAGE whose name matches.
dependency() {
	with_lists apt-cache depends "$1" | sed -n 's/^ *|\?Depends: //p' | grep -E -e "$2" | sed -n 1p
}

# Prints the part of a metapackage's name that follows "linux-image-".
kernel_flavour() {
	if [[ $1 == newest ]]; then
		with_lists apt-cache pkgnames linux-image- | sed -nE 's/^linux-image-([0-9]+\.[0-9]+-amd64)$/\1/p' |
			sort -V | tail -n 1 | grep . && return
	fi
	echo amd64
}

header_field() {
	od -An -t "u$3" -j "$2" -N "$3" "$1" | tr -d ' '
}

# QEMU boots the ELF file inside a bzImage in half the time. The offsets are those of the x86 boot protocol.
unpack_vmlinux() {
	local setup_sectors payload_offset payload_length size_trailer=4
	setup_sectors=$(header_field "$1" $((0x1f1)) 1)
	payload_offset=$(header_field "$1" $((0x248)) 4)
	payload_length=$(header_field "$1" $((0x24c)) 4)
	dd if="$1" bs=1M iflag=skip_bytes,count_bytes skip=$(((setup_sectors + 1) * 512 + payload_offset)) \
		count=$((payload_length - size_trailer)) status=none | zstd -dcq
}

unpack_image() {
	local name file
	dpkg-deb --fsys-tarfile "$1" | tar -x --wildcards './boot/vmlinuz-*' '*/kernel/drivers/virtio' '*/kernel/net/9p' \
		'*/kernel/fs' --one-top-level=image
	unpack_vmlinux image/boot/vmlinuz-* >vmlinux
	mkdir modules
	for name in "${BOOT_MODULES[@]}"; do
		file=$(find image -name "$name.ko*")
		[[ $file ]] || continue
		zstd -dcfq "$file" >"modules/$name.ko"
		echo "$name" >>modules/order
	done
}

# The source package holds one big tarball. Reading stops once the driver has gone by.
unpack_driver() {
	local series=$1
	dpkg-deb -x linux-source-*.deb source
	mkdir driver
	tar -xf "source/usr/src/linux-source-$series.tar.xz" -C driver --strip-components=4 --occurrence=1 \
		"linux-source-$series/arch/x86/events/"{perf_event.h,perf_event_flags.h,intel/pt.c,intel/pt.h}
}

fetch_kernel() {
	local flavour image headers common kbuild release series package
	echo "# fetching Debian's $1 kernel into $RIG_CACHE (about 250 MB, once)"
	mkdir -p lists/partial
	with_lists apt-get -qq update
	flavour=$(kernel_flavour "$1")
	image=$(dependency "linux-image-$flavour" '^linux-image-')
	release=${image#linux-image-}
	series=$(cut -d. -f1,2 <<<"$release")
	headers=linux-headers-$release
	common=$(dependency "$headers" -common)
	kbuild=$(dependency "$headers" '^linux-kbuild-')
	with_lists apt-get -qq download "$image" "$headers" "$common" "$kbuild" "linux-source-$series" busybox-static

	unpack_image "$image"_*.deb
	unpack_driver "$series"
	for package in "$headers" "$common" "$kbuild"; do
		dpkg-deb -x "$package"_*.deb tree
	done
	ln -s "tree/usr/src/$headers" headers
	ln -s "tree/usr/src/$common" common
	# Debian's Makefile is one line that includes the real one by its installed path.
	echo "include $RIG_CACHE/$1/common/Makefile" >headers/Makefile
	dpkg-deb -x busybox-static_*.deb image
	find image -type f -name busybox -exec mv {} . \;
	rm -rf ./*.deb lists image source
}

build_initramfs() {
	local kernel=$1
	cp -r "$RIG/model" model
	env -u MAKEFLAGS -u CC -u CFLAGS make -s -j "$(nproc)" -C "$kernel/headers/" M="$PWD/model" \
		DRIVER="$kernel/driver" CONFIG_DEBUG_INFO_BTF_MODULES= modules
	mkdir root
	cp -r "$kernel/modules" "$kernel/busybox" "$RIG/guest/init" root
	strip --strip-debug model/*.ko
	cp model/*.ko root/modules
	(cd root && find . | ./busybox cpio -o -H newc -R 0:0 2>/dev/null) >initramfs
	rm -rf model root
}

# prepare_kernel KERNEL: sets `vmlinux` and `initramfs`.
# shellcheck disable=SC2034 # read by the caller
prepare_kernel() {
	local kernel=$RIG_CACHE/$1 digest
	cached "$kernel" fetch_kernel "$1"
	digest=$(cat "$RIG"/model/* "$RIG/guest/init" | sha256sum | cut -c 1-16)
	cached "$kernel/builds/$digest" build_initramfs "$kernel"
	vmlinux=$kernel/vmlinux
	initramfs=$kernel/builds/$digest/initramfs
}
