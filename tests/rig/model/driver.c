// SPDX-License-Identifier: GPL-2.0
/* The kernel's intel_pt driver, unmodified. The macros between the headers and its source lead it to the model. */
#include <linux/device.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/slab.h>

#include <asm/cpu_device_id.h>
#include <asm/insn.h>
#include <asm/intel_pt.h>
#include <asm/io.h>
#include <asm/perf_event.h>

#include "model.h"

#define MODEL_BROADWELL 0x3d
#define MODEL_SKYLAKE 0x5e
#define HIGHEST_CPUID_LEAF 0x16

static struct cpuinfo_x86 model_cpu;
static typeof(perf_output_copy_aux) *kernel_copy_aux;
static typeof(perf_event_itrace_started) *kernel_itrace_started;

#undef rdmsrl
#undef wrmsrl
#undef boot_cpu_has
#undef EXPORT_SYMBOL_GPL
#undef arch_initcall
#undef pr_fmt
#define rdmsrl(msr, value) ((value) = unit_read_msr(msr))
#define wrmsrl(msr, value) unit_write_msr(msr, value)
#define rdmsrl_safe_on_cpu(cpu, msr, value) (*(value) = 0, 0)
#define cpuid(leaf, ...) model_cpuid(leaf, 0, __VA_ARGS__)
#define cpuid_count model_cpuid
#define boot_cpu_has(feature) ((feature) == X86_FEATURE_INTEL_PT)
#define boot_cpu_data model_cpu
#define EXPORT_SYMBOL_GPL(symbol)
#define arch_initcall(function)
#define perf_output_copy_aux kernel_copy_aux
#define perf_event_itrace_started kernel_itrace_started

#include <intel/pt.c> /* NOLINT(bugprone-suspicious-include): its functions are static */

/* These keep PT apart from LBR and BTS, which the guest does not have. */
int x86_add_exclusive(unsigned int what __always_unused)
{
	return 0;
}

void x86_del_exclusive(unsigned int what __always_unused)
{
}

static void *unexported_function(const char *name)
{
	struct kprobe probe = { .symbol_name = name, .flags = KPROBE_FLAG_DISABLED };

	if (register_kprobe(&probe) < 0)
		return NULL;
	unregister_kprobe(&probe);
	return probe.addr;
}

void *driver_kernel_symbol(const char *name)
{
	unsigned long (*look_up)(const char *name) = unexported_function("kallsyms_lookup_name");

	return look_up ? (void *)look_up(name) : NULL;
}

int __init driver_load(void)
{
	kernel_copy_aux = unexported_function("perf_output_copy_aux");
	kernel_itrace_started = unexported_function("perf_event_itrace_started");
	if (!kernel_copy_aux || !kernel_itrace_started)
		return -ENOENT;

	model_cpu = cpu_data(0);
	model_cpu.x86_model = personality.broadwell ? MODEL_BROADWELL : MODEL_SKYLAKE;
	model_cpu.cpuid_level = HIGHEST_CPUID_LEAF;
	pt_pmu.pmu.module = THIS_MODULE;
	return pt_init();
}

void driver_unload(void)
{
	perf_pmu_unregister(&pt_pmu.pmu);
}

void driver_interrupt(void)
{
	intel_pt_interrupt();
}
