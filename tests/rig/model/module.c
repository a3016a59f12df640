// SPDX-License-Identifier: GPL-2.0
/* The module's parameters, and the CPUID leaves that follow from them. */
#include <linux/module.h>

#include "model.h"

#define LEAF_PT 0x14
#define LEAF_TSC 0x15

#define EBX_CR3_FILTER BIT(0)
#define EBX_PSB_CYC BIT(1)
#define EBX_IP_FILTER BIT(2)
#define EBX_MTC BIT(3)
#define EBX_PTWRITE BIT(4)
#define ECX_TOPA BIT(0)
#define ECX_TOPA_MULTIPLE BIT(1)
#define ECX_SINGLE_RANGE BIT(2)

/* Skylake's bitmaps. */
#define MTC_PERIODS 0x249
#define CYCLE_THRESHOLDS 0x3fff
#define PSB_PERIODS 0x3f

struct personality personality = { .ranges = 2 };

module_param_named(broadwell, personality.broadwell, bool, 0444);
module_param_named(single_entry, personality.single_entry, bool, 0444);
module_param_named(ranges, personality.ranges, uint, 0444);
module_param_named(lose_interrupts, personality.lose_interrupts, bool, 0444);
module_param_named(skid, personality.skid, uint, 0444);
module_param_named(lateness, personality.lateness, uint, 0444);
module_param_named(busy_bytes, personality.busy_bytes, uint, 0444);
module_param_named(every_mtc, personality.every_mtc, bool, 0444);
module_param_named(overflow_every, personality.overflow_every, uint, 0444);
module_param_named(feed_only, personality.feed_only, bool, 0444);

/* Moves perf's clock against the TSC by so many nanoseconds, as resuming from suspend does. */
static int step_clock(const char *text, const struct kernel_param *parameter __always_unused)
{
	u64 *offset = driver_kernel_symbol("__sched_clock_offset");
	u64 step;

	if (!offset || kstrtou64(text, 0, &step) < 0)
		return -EINVAL;
	*offset += step;
	return 0;
}

module_param_call(step_clock, step_clock, NULL, NULL, 0200);

void model_cpuid(u32 leaf, u32 subleaf, u32 *eax, u32 *ebx, u32 *ecx, u32 *edx)
{
	*eax = *ebx = *ecx = *edx = 0;
	if (personality.broadwell) {
		if (leaf == LEAF_PT && subleaf == 0) {
			*ebx = EBX_CR3_FILTER;
			*ecx = ECX_TOPA;
		}
	} else if (leaf == LEAF_TSC) {
		*eax = 1;
		*ebx = TSC_PER_CRYSTAL_TICK;
	} else if (leaf == LEAF_PT && subleaf == 0) {
		*eax = 1;
		*ebx = EBX_CR3_FILTER | EBX_PSB_CYC | EBX_MTC | EBX_PTWRITE | (personality.ranges ? EBX_IP_FILTER : 0);
		*ecx = ECX_TOPA | (personality.single_entry ? 0 : ECX_TOPA_MULTIPLE | ECX_SINGLE_RANGE);
	} else if (leaf == LEAF_PT && subleaf == 1) {
		*eax = MTC_PERIODS << 16 | personality.ranges;
		*ebx = PSB_PERIODS << 16 | CYCLE_THRESHOLDS;
	}
}

static int __init model_init(void)
{
	if (personality.ranges > MAX_RANGES)
		return -EINVAL;
	if (personality.broadwell)
		personality.single_entry = true;
	units_init();

	int r = step_init();
	if (r < 0)
		return r;
	r = feed_init();
	if (r < 0)
		goto undo_step;
	r = driver_load();
	if (r < 0)
		goto undo_feed;
	return 0;

undo_feed:
	feed_exit();
undo_step:
	step_exit();
	return r;
}

static void __exit model_exit(void)
{
	driver_unload();
	feed_exit();
	step_exit();
	units_exit();
}

module_init(model_init);
module_exit(model_exit);
MODULE_DESCRIPTION("Software Intel PT unit under the intel_pt driver");
MODULE_LICENSE("GPL");
