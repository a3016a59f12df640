# Loaded by every test in this folder. The tests run on the host; `guest` runs a command where intel_pt is.
# shellcheck source=../cli/common.bash
source "${BASH_SOURCE[0]%/*}/../cli/common.bash"
# shellcheck source=guest.bash
source "${BASH_SOURCE[0]%/*}/guest.bash"

[[ ${PTD_RIG_WORK:-} ]] || { echo "run these tests through tests/rig/run" >&2 && return 1; }

# So that the guest's ordinary users, user1 and user2, can run what `program` builds.
chmod a+rx "$BATS_RUN_TMPDIR"

setup() {
	cd "$BATS_TEST_TMPDIR" || return
}

# For a test that needs the model, or that changes the machine.
need_guest() {
	[[ ${PTD_RIG_GUEST:-} ]] || skip "needs the rig's guest"
}

# personality NAME...: every test that traces says which CPU it wants. Real hardware stands in for "skylake".
personality() {
	[[ -z ${PTD_RIG_GUEST:-} && $* == skylake ]] && return
	need_guest
	set_personality "$@"
}
