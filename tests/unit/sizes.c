/* SPDX-License-Identifier: MIT */
/* Default ring sizes on large machines, which are the figures of docs/hardware.md. */
#include "ptd/source/percpu/sizes.h"
#include "libptbuf/event.h"
#include "tests/unit/unit.h"

static int accept_sizes(UNUSED struct percpu *percpu, UNUSED struct ptbuf_error *error)
{
	return 0;
}

static uint64_t default_ring(int cpus, uint64_t memory_bytes, bool is_root)
{
	static const struct percpu_ops ops = { .fit_to_sizes = accept_sizes };
	static const struct source_request request = { .snapshot_mode = true };
	struct percpu percpu = percpu_for_request(NULL, &ops, NULL, NULL, &request);
	percpu.host = (struct host){ .memory_bytes = memory_bytes,
				     .paranoid = 2,
				     .mlock_bytes_per_cpu = 516 * KIB,
				     .memlock_limit = 8 * MIB,
				     .has_ipc_lock = is_root };
	for (int cpu = 0; cpu < cpus; cpu++)
		CPU_SET(cpu, &percpu.host.online_cpus);
	assert_int_equal(percpu_add_cpus(&percpu, NULL), 0);
	assert_int_equal(sizes_choose(&percpu, EVENT_DEFAULT_AUX_BYTES, NULL), 0);
	percpu_clear(&percpu);
	return percpu.sizes.trace;
}

static void rings_follow_the_memory_of_the_machine(UNUSED void **state)
{
	assert_int_equal(default_ring(8, 2 * GIB, true), 4 * MIB);
	assert_int_equal(default_ring(128, 32 * GIB, true), 4 * MIB);
	assert_int_equal(default_ring(128, 16 * GIB, true), 2 * MIB);
	assert_int_equal(default_ring(128, 0, true), 512 * KIB);
}

static void rings_follow_the_locked_memory_of_a_user(UNUSED void **state)
{
	assert_int_equal(default_ring(8, 256 * GIB, false), 1 * MIB);
	assert_int_equal(default_ring(32, 256 * GIB, false), 256 * KIB);
	assert_int_equal(default_ring(128, 256 * GIB, false), 256 * KIB);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rings_follow_the_memory_of_the_machine),
		cmocka_unit_test(rings_follow_the_locked_memory_of_a_user),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
