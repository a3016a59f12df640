# How a test reaches the machine that has intel_pt: the guest, or this one when PTD_RIG_GUEST is unset.

# Prints a script that runs "$@" with the caller's folder, functions and exported variables.
job_script() {
	local names
	mapfile -t names < <(compgen -A function | grep -vE '^(_*bats|_*assert|refute|test_|(run|load|skip|fail)$)')
	declare -f "${names[@]}"
	mapfile -t names < <(compgen -e | grep -vE '^(SHELLOPTS|BASHOPTS|TMPDIR|HOME|SHLVL|_)$')
	declare -p "${names[@]}"
	# Walking the environment can be most of what a traced program does.
	echo export -n "${!BATS_@}" "${!PTD_RIG_@}" "${PTD_RIG_INHERITED:-}"
	# Each miss in a shared folder is a question for the host.
	[[ -z ${PTD_RIG_GUEST:-} ]] || printf 'PATH=%q\n' "${PTD_PREFIX:+$PTD_PREFIX/bin:}/usr/bin:/usr/sbin"
	printf 'export HOME=%q\ncd %q || exit\nset -e\n' "$PTD_RIG_WORK/home" "$PWD"
	printf '%q ' "$@"
}

# The line only wakes us. The status is in a file, where a job that was given up on cannot confuse it.
wait_for_job() {
	local job=$1 deadline=$((SECONDS + ${GUEST_SECONDS:-300}))
	until [[ -s $job/status ]]; do
		read -r -t 1 _ <>"$PTD_RIG_GUEST/line.out" && continue
		if ((SECONDS > deadline)) || ! kill -0 "$PTD_RIG_QEMU" 2>/dev/null; then
			echo "the guest did not finish in time, or stopped:" >>"$job/stderr"
			tail -n 10 "$PTD_RIG_GUEST/console" >>"$job/stderr"
			return 124
		fi
	done
	return "$(<"$job/status")"
}

# guest COMMAND [ARGUMENT...]: runs a program, or a shell function under `set -e`, and passes on its output and status.
# It has GUEST_SECONDS to finish. What it puts in the background stays running.
guest() {
	local job status=0
	job=$(mktemp -d "$PTD_RIG_WORK/job.XXXXXX")
	job_script "$@" >"$job/script"
	touch "$job"/{stdout,stderr}
	if [[ ${PTD_RIG_GUEST:-} ]]; then
		echo "$job" 1<>"$PTD_RIG_GUEST/line.in"
		wait_for_job "$job" || status=$?
	else
		timeout "${GUEST_SECONDS:-300}" bash "$job/script" </dev/null >>"$job/stdout" 2>>"$job/stderr" 3>&- || status=$?
	fi
	cat "$job/stdout"
	cat "$job/stderr" >&2
	return $status
}

# wait_until COMMAND...: for use inside a guest function. It gives up before the host does, so that a failed test's
# job does not live on into the next test.
wait_until() {
	local silence deadline=$((SECONDS + ${GUEST_SECONDS:-300} / 2))
	"$@" && return
	# Starting `sleep` would take the guest as long as the nap.
	exec {silence}<> <(:)
	until "$@"; do
		((SECONDS < deadline)) || { echo "gave up waiting for: $*" >&2 && return 1; }
		read -r -t 0.1 -u "$silence" _ || true
	done
	exec {silence}<&-
}

declare -gA PERSONALITIES=(
	[skylake]=''
	[single-entry]='single_entry=1'
	[broadwell]='broadwell=1'
	[no-ranges]='ranges=0'
	[four-ranges]='ranges=4'
	[lost-interrupts]='lose_interrupts=1'
	[skid]='skid=128'
	[late-interrupts]='lateness=10000'
	[every-mtc]='every_mtc=1'
	[busy]='feed_only=1 busy_bytes=4096'
	[overflow]='overflow_every=5000'
	[feed]='feed_only=1'
)

reload_model() {
	# The kernel lets go of a closed event a little later.
	wait_until grep -qx 0 /sys/module/pt_model/refcnt
	/busybox rmmod pt_model
	/busybox insmod /pt_model.ko "$@"
}

# set_personality NAME...: makes the guest's CPU what the names together describe. No PT event may be open.
set_personality() {
	local name words parameters=() state=$PTD_RIG_GUEST/personality current=skylake
	[[ -e $state ]] && current=$(<"$state")
	[[ $current == "$*" ]] && return
	for name; do
		[[ -v PERSONALITIES[$name] ]] || { echo "no personality '$name' among: ${!PERSONALITIES[*]}" >&2 && return 2; }
		read -ra words <<<"${PERSONALITIES[$name]}"
		parameters+=("${words[@]}")
	done
	guest reload_model "${parameters[@]}" || return
	echo "$*" >"$state"
}
