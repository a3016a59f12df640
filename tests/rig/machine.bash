# Boots and stops a guest. It sees the host's /usr, the install and this tree read-only, and PTD_RIG_WORK for writing,
# each at the path that it has on the host.

declare -A GUEST_CPUS=([plain]=4 [systemd]=4 [wide]=32)
BOOT_SECONDS=300

KERNEL_OPTIONS=(
	console=ttyS0 loglevel=5 panic=-1 oops=panic nokaslr
	# A busy host is no fault of the guest's.
	tsc=reliable no_timer_check nowatchdog rcupdate.rcu_cpu_stall_suppress=1
	# For speed.
	mitigations=off cryptomgr.notests rcupdate.rcu_expedited=1 init_on_alloc=0 acpi=noirq audit=0 lsm=yama
	norandmaps # or QEMU would translate libc anew for each process
)

write_etc() {
	local etc=$1/etc
	mkdir "$etc"
	cp -a /etc/alternatives /etc/ld.so.cache "$etc"
	cp -L /etc/os-release "$etc"
	printf '%s\n' root:x:0:0::/root:/bin/bash nobody:x:65534:65534::/:/bin/false \
		user1:x:1001:1001::/tmp:/bin/bash user2:x:1002:1002::/tmp:/bin/bash >"$etc/passwd"
	printf '%s\n' root:x:0: nogroup:x:65534: user1:x:1001: user2:x:1002: >"$etc/group"
}

# /usr is the host's, so guest/start points systemd away from it, at these units alone.
write_systemd_etc() {
	local systemd=$1/etc/systemd
	mkdir -p "$systemd/system"
	echo 0123456789abcdef0123456789abcdef >"$1/etc/machine-id"
	printf '%s\n' '[Journal]' ReadKMsg=no >"$systemd/journald.conf"
	printf '%s\n' '[Manager]' DefaultTimeoutStartSec=infinity >"$systemd/system.conf"
	cp /lib/systemd/system/{{basic,sysinit,sockets,shutdown}.target,systemd-journald.{service,socket}} \
		"$RIG/guest/rig.service" "$systemd/system"
}

# share TAG PATH ro|rw: adds to `qemu_shares`, and prints the line by which the guest mounts it.
share() {
	local option=local,mount_tag=$1,path=${2//,/,,},security_model=none,multidevs=remap
	if [[ $3 == ro ]]; then
		qemu_shares+=(-virtfs "$option,readonly=on")
		echo "$1 ro,cache=loose $2"
	else
		qemu_shares+=(-virtfs "$option")
		echo "$1 cache=mmap $2"
	fi
}

# The guest counts the host's TSC, and could not measure its rate while the host is busy.
tsc_khz() {
	awk '/^cpu MHz/ { printf "%d", $4 * 1000; exit }' /proc/cpuinfo
}

# start_guest KERNEL plain|systemd|wide: sets PTD_RIG_GUEST, the folder through which the guest is reached.
# shellcheck disable=SC2154 # prepare_kernel sets vmlinux and initramfs
start_guest() {
	local qemu_shares=() reply=
	prepare_kernel "$1"
	export PTD_RIG_GUEST=$PTD_RIG_WORK/$1-$2
	local folder=$PTD_RIG_GUEST
	mkdir "$folder"
	cp "$RIG"/guest/{start,agent} "$folder"
	write_etc "$folder"
	[[ $2 != systemd ]] || write_systemd_etc "$folder"
	tar -C "$folder" --owner=0 --group=0 --mode=a+rX --remove-files -cf "$folder/etc.tar" etc
	mkfifo "$folder"/line.{in,out}
	share work "$folder" rw >/dev/null
	{
		share usr /usr ro
		share source "${RIG%/tests/rig}" ro
		[[ -z ${PTD_BUILD:-} ]] || share build "$PTD_BUILD" ro
		[[ -z $PTD_PREFIX ]] || share prefix "$PTD_PREFIX" ro
		share tests "$PTD_RIG_WORK" rw
	} >"$folder/shares"

	# One thread runs all CPUs in turn, so a busy host slows them alike, and none spins while another waits for a core.
	# perf records no trace unless the CPU's vendor is Intel.
	# The guest's clock is ahead, or a program that the host has just built could seem to have changed after it started.
	qemu-system-x86_64 -accel tcg,thread=single -cpu Westmere -smp "${GUEST_CPUS[$2]}" -m 1536 -nodefaults \
		-nic none -display none -no-reboot -serial "file:$folder/console" -serial "pipe:$folder/line" "${qemu_shares[@]}" \
		-rtc "base=$(date -u -d '1 minute' +%FT%T)" \
		-kernel "$vmlinux" -initrd "$initramfs" -append "${KERNEL_OPTIONS[*]} tsc_early_khz=$(tsc_khz)" \
		</dev/null >"$folder/qemu.log" 2>&1 &
	export PTD_RIG_QEMU=$!

	local deadline=$((SECONDS + BOOT_SECONDS))
	until read -r -t 1 reply <>"$folder/line.out" && [[ $reply == *ready ]]; do
		if ((SECONDS > deadline)) || ! kill -0 "$PTD_RIG_QEMU" 2>/dev/null; then
			tail -n 30 "$folder/qemu.log" "$folder/console" | sed 's/^/# /'
			return 1
		fi
	done
}

stop_guest() {
	[[ ${PTD_RIG_QEMU:-} ]] || return 0
	kill "$PTD_RIG_QEMU" 2>/dev/null || true
	wait "$PTD_RIG_QEMU" || true
	unset PTD_RIG_QEMU PTD_RIG_GUEST
}
