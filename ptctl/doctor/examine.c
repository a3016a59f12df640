/* SPDX-License-Identifier: MIT */
#include "ptctl/doctor/examine.h"

#include <stdarg.h>

#include "base/error.h"
#include "base/install.h"
#include "base/units.h"
#include "libptbuf/counter.h"
#include "libptbuf/event.h"
#include "libptbuf/self_test.h"
#include "protocol/soft.h"

PRINTF_LIKE(4, 5)
static void add_finding(struct examination *examination, const char *name, enum verdict verdict, const char *format,
			...)
{
	struct finding *finding = &examination->findings[examination->finding_count++];
	*finding = (struct finding){ .name = name, .verdict = verdict };
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(finding->message, sizeof(finding->message), format, arguments);
	va_end(arguments);
	examination->hw_works &= verdict != VERDICT_FAIL;
}

static void examine_pmu(struct examination *examination, const char *root)
{
	struct ptbuf_error error;
	if (ptbuf_pmu_open(root, &examination->pmu, &error) < 0)
		add_finding(examination, "pmu", VERDICT_FAIL, "%s", error.message);
	else
		add_finding(examination, "pmu", VERDICT_OK, "the kernel offers intel_pt%s",
			    examination->host.is_guest ? ", in a virtual machine" : "");
}

static void examine_permission(struct examination *examination)
{
	const struct host *host = &examination->host;
	struct ptbuf_error error;
	if (host_check_permission(host, false, false, &error) < 0)
		add_finding(examination, "permission", VERDICT_FAIL, "%s", error.message);
	else if (host_check_permission(host, true, false, &error) < 0)
		add_finding(examination, "permission", VERDICT_OK, "you may trace your own processes; %s",
			    error.message);
	else
		add_finding(examination, "permission", VERDICT_OK, "you may trace processes, cgroups and CPUs");
}

static void examine_memory(struct examination *examination)
{
	uint64_t budget = host_memory_budget(&examination->host);
	int cpus = MAX(CPU_COUNT(&examination->host.online_cpus), 1);
	/* A CPU's sideband rings take less than its trace ring, so twice that is always enough. */
	uint64_t ample = 2ULL * EVENT_DEFAULT_AUX_BYTES * cpus;
	if (budget == UINT64_MAX)
		add_finding(examination, "memory", VERDICT_OK, "locked memory is unlimited");
	else if (budget >= ample)
		add_finding(examination, "memory", VERDICT_OK, "the locked-memory budget is %s",
			    format_size(budget).text);
	else
		add_finding(
			examination, "memory", budget / cpus < 4ULL * EVENT_MIN_AUX_BYTES ? VERDICT_FAIL : VERDICT_WARN,
			"the locked-memory budget is %s for %d CPUs, so rings may have to shrink: raise `ulimit -l` to "
			"%llu, or kernel.perf_event_mlock_kb",
			format_size(budget).text, cpus, ample / KIB);
}

static void examine_other_users(struct examination *examination, const char *root)
{
	char names[256];
	if (host_name_tracers(root, names, sizeof(names)))
		add_finding(examination, "other_users", VERDICT_WARN,
			    "Intel PT is in use by %s: their targets, and CPU or cgroup scope, will be refused", names);
	else
		add_finding(examination, "other_users", VERDICT_OK, "no process that you can see is using Intel PT");
}

static void examine_fault_sampling(struct examination *examination, const char *root)
{
	if (host_signal_tracepoint(root, &examination->host))
		add_finding(examination, "faults", VERDICT_OK,
			    "the kernel can save the trace at the moment of a fault");
	else
		add_finding(
			examination, "faults", VERDICT_WARN,
			"a long crash handler may overwrite the moment of a fault: keeping it needs root, or the ptd "
			"service, and tracefs on /sys/kernel/tracing");
}

static void examine_by_trial(struct examination *examination)
{
	struct self_test_result trial;
	struct ptbuf_error error;
	if (self_test_tracing(examination->pmu, &trial, &error) < 0) {
		add_finding(examination, "trial", VERDICT_FAIL, "%s", error.message);
		return;
	}
	if (!trial.made_trace) {
		add_finding(
			examination, "trial", VERDICT_WARN,
			"tracing was accepted but gave no trace: some CPUs cannot trace while a virtual machine runs");
		return;
	}
	add_finding(examination, "trial", VERDICT_OK, "this process was able to trace itself");

	if (trial.interrupts_arrive)
		add_finding(examination, "interrupts", VERDICT_OK, "ToPA interrupts arrive");
	else
		add_finding(examination, "interrupts", VERDICT_WARN,
			    "ToPA interrupts do not arrive, as when a hypervisor does not inject them: full mode will "
			    "flush "
			    "on a timer%s; snapshot mode is unaffected",
			    ptbuf_pmu_capability(examination->pmu, "num_address_ranges") ? ""
											 : ", with a gap each time");

	if (trial.clock_is_tsc)
		add_finding(examination, "clock", VERDICT_OK, "the kernel's clock is the TSC");
	else
		add_finding(examination, "clock", VERDICT_WARN,
			    "the kernel's clock is not the TSC, so threads that share a CPU cannot be told apart: boot "
			    "with "
			    "tsc=reliable and, in a guest, no-kvmclock");
}

static int try_sampling(const struct examination *examination, struct ptbuf_error *error)
{
	struct counter counter;
	int r = counter_parse(NULL, examination->sample_event, &counter, error);
	if (r < 0)
		return r;
	counter.attr.sample_period = NS_PER_S;
	AUTO(closep) int fd = event_syscall(&counter.attr, PTBUF_SCOPE_THREAD, 0, -1);
	return fd < 0 ? event_explain(&examination->host, &counter.attr, PTBUF_SCOPE_THREAD, fd, error) : 0;
}

static void examine_sample_source(struct examination *examination, const char *root)
{
	struct ptbuf_error *error = &examination->sample_refusal;
	examination->sample_event = counter_core_pmu(root) ? "cycles" : "cpu-clock";
	examination->sample_works = host_check_permission(&examination->host, false, false, error) >= 0 &&
				    (root || try_sampling(examination, error) >= 0);
}

void examine(const char *root, struct examination *ret)
{
	bool has_runtime = access(installed_path(PKGLIBEXECDIR "/" SOFT_RUNTIME).text, X_OK) == 0;
	*ret = (struct examination){ .root = root, .hw_works = true, .soft_works = has_runtime };
	host_read(root, &ret->host);
	examine_sample_source(ret, root);
	examine_pmu(ret, root);
	if (!ret->pmu)
		return;
	examine_permission(ret);
	examine_memory(ret);
	examine_other_users(ret, root);
	examine_fault_sampling(ret, root);
	if (!root && ret->hw_works)
		examine_by_trial(ret);
}

void examination_free(struct examination *examination)
{
	ptbuf_pmu_close(examination->pmu);
}
