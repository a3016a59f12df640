/* SPDX-License-Identifier: MIT */
#include "libptbuf/host.h"

#include <dirent.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/proc.h"

DEFINE_CLEANUP(DIR *, closedir)

static FILE *open_below(const char *root, const char *path)
{
	char full[PATH_MAX];
	snprintf(full, sizeof(full), "%s/%s", root ? root : "", path);
	return fopen(full, "re");
}

int host_read_line(const char *root, const char *path, char *buffer, size_t size)
{
	AUTO(fclosep) FILE *file = open_below(root, path);
	if (!file)
		return -errno;
	if (!fgets(buffer, size, file))
		return -ENODATA;
	buffer[strcspn(buffer, "\n")] = '\0';
	return 0;
}

/* What follows `key` on the first line that starts with it, less the separator; "" without one. The caller frees. */
static char *read_field(const char *root, const char *path, const char *key)
{
	AUTO(fclosep) FILE *file = open_below(root, path);
	AUTO(freep) char *line = NULL;
	size_t capacity = 0;
	while (file && getline(&line, &capacity, file) > 0) {
		if (strncmp(line, key, strlen(key)) != 0)
			continue;
		const char *value = line + strlen(key);
		value += strspn(value, " \t:");
		return strndup(value, strcspn(value, "\n"));
	}
	return strdup("");
}

static uint64_t read_number_field(const char *root, const char *path, const char *key, int base)
{
	AUTO(freep) char *value = read_field(root, path, key);
	if (value && strncmp(value, "unlimited", strlen("unlimited")) == 0)
		return UINT64_MAX;
	return value ? strtoull(value, NULL, base) : 0;
}

static void read_cpu(const char *root, struct host *host)
{
	const char *path = "proc/cpuinfo";
	AUTO(freep) char *vendor = read_field(root, path, "vendor_id");
	AUTO(freep) char *name = read_field(root, path, "model name");
	AUTO(freep) char *flags = read_field(root, path, "flags");
	snprintf(host->vendor, sizeof(host->vendor), "%s", vendor ? vendor : "");
	snprintf(host->model_name, sizeof(host->model_name), "%s", name ? name : "");
	host->family = read_number_field(root, path, "cpu family", 10);
	host->model = read_number_field(root, path, "model\t", 10);
	host->stepping = read_number_field(root, path, "stepping", 10);
	for (char *rest = flags, *flag; (flag = strsep(&rest, " "));) {
		host->has_pt_flag |= strcmp(flag, "intel_pt") == 0;
		host->is_guest |= strcmp(flag, "hypervisor") == 0;
	}
}

void host_read_cpus(const char *root, const char *path, cpu_set_t *cpus)
{
	AUTO(freep) char *list = read_field(root, path, "");
	CPU_ZERO(cpus);
	for (char *rest = list, *range; (range = strsep(&rest, ",")) && *range;) {
		unsigned long first = strtoul(range, &range, 10);
		unsigned long last = *range == '-' ? strtoul(range + 1, NULL, 10) : first;
		for (unsigned long cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
			CPU_SET(cpu, cpus);
	}
}

static bool may_open_own_event(void)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.size = sizeof(attr),
					.config = PERF_COUNT_SW_DUMMY,
					.disabled = 1,
					.exclude_kernel = 1 };
	AUTO(closep) int fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
	return fd >= 0;
}

static void read_privileges(const char *root, struct host *host)
{
	host->paranoid = (int)read_number_field(root, "proc/sys/kernel/perf_event_paranoid", "", 10);
	host->mlock_bytes_per_cpu = read_number_field(root, "proc/sys/kernel/perf_event_mlock_kb", "", 10) * KIB;
	host->memlock_limit = read_number_field(root, "proc/self/limits", "Max locked memory", 10);

	uint64_t effective = read_number_field(root, "proc/self/status", "CapEff", 16);
	host->has_sys_admin = effective >> CAP_SYS_ADMIN & 1;
	host->has_perfmon = effective >> CAP_PERFMON & 1;
	host->has_ipc_lock = effective >> CAP_IPC_LOCK & 1;
	host->ignores_high_paranoid =
		host->paranoid >= HOST_DEBIAN_PARANOID && (!root || !*root) && may_open_own_event();
}

void host_read(const char *root, struct host *ret)
{
	*ret = (struct host){ 0 };
	read_cpu(root, ret);
	host_read_cpus(root, HOST_ONLINE_CPUS, &ret->online_cpus);
	ret->memory_bytes = read_number_field(root, "proc/meminfo", "MemTotal", 10) * KIB;
	read_privileges(root, ret);
}

int host_explain_no_pt(const struct host *host, struct ptbuf_error *error)
{
	if (host->vendor[0] && strcmp(host->vendor, "GenuineIntel") != 0)
		return FAIL(error, -ENODEV, "this CPU is not Intel's (%s), so it has no Intel PT", host->vendor);
	if (host->has_pt_flag)
		return FAIL(error, -ENODEV,
			    "this CPU has Intel PT but the kernel offers no intel_pt PMU: it needs CONFIG_PERF_EVENTS, "
			    "and /sys must be mounted");
	if (host->is_guest)
		return FAIL(error, -ENODEV,
			    "this is a virtual machine whose hypervisor hides Intel PT: use a bare-metal host");
	return FAIL(error, -ENODEV,
		    "this CPU does not report Intel PT: it needs Broadwell or later, with Processor Trace enabled in "
		    "the firmware");
}

int host_check_permission(const struct host *host, bool cpu_wide, bool kernel, struct ptbuf_error *error)
{
	if (host->has_sys_admin)
		return 0;
	int needed = cpu_wide ? 0 : kernel ? 1 : 2;
	if (host->paranoid >= HOST_DEBIAN_PARANOID && !host->ignores_high_paranoid)
		return FAIL(error, -EACCES,
			    "kernel.perf_event_paranoid is %d, which allows perf events to CAP_SYS_ADMIN alone: run "
			    "`sysctl kernel.perf_event_paranoid=%d` as root, or use the ptd service",
			    host->paranoid, host->has_perfmon ? 2 : needed);
	if (MIN(host->paranoid, 2) > needed && !host->has_perfmon)
		return FAIL(error, -EACCES,
			    "kernel.perf_event_paranoid is %d, and tracing %s needs CAP_PERFMON or `sysctl "
			    "kernel.perf_event_paranoid=%d`",
			    host->paranoid, cpu_wide ? "a CPU or a cgroup" : "the kernel", needed);
	return 0;
}

uint64_t host_memory_budget(const struct host *host)
{
	if (host->has_ipc_lock || host->paranoid < 0 || host->memlock_limit == UINT64_MAX)
		return UINT64_MAX;
	return host->mlock_bytes_per_cpu * CPU_COUNT(&host->online_cpus) + host->memlock_limit;
}

uint64_t host_signal_tracepoint(const char *root, const struct host *host)
{
	if (!host->has_sys_admin && !host->has_perfmon)
		return 0;
	return read_number_field(root, "sys/kernel/tracing/events/signal/signal_deliver/id", "", 10);
}

/* An AUX area is the only perf mapping that does not start at offset 0. */
static bool has_aux_mapping(const char *root, long pid)
{
	AUTO(proc_maps_close) struct proc_maps maps = proc_maps_open(root, pid);
	for (struct proc_mapping mapping; proc_maps_next(&maps, &mapping);)
		if (strcmp(mapping.path, "anon_inode:[perf_event]") == 0 && mapping.file_offset)
			return true;
	return false;
}

bool host_name_tracers(const char *root, char *buffer, size_t size)
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%s/proc", root ? root : "");
	AUTO(closedirp) DIR *proc = opendir(path);
	size_t length = 0;
	buffer[0] = '\0';
	for (const struct dirent *entry; proc && length < size && (entry = readdir(proc));) {
		char name[32];
		long pid = strtol(entry->d_name, NULL, 10);
		snprintf(path, sizeof(path), "proc/%ld/comm", pid);
		if (pid > 0 && has_aux_mapping(root, pid) && host_read_line(root, path, name, sizeof(name)) == 0)
			length += snprintf(buffer + length, size - length, "%s%s (pid %ld)", length ? ", " : "", name,
					   pid);
	}
	return length > 0;
}
