/* SPDX-License-Identifier: MIT */
#include "libptbuf/event.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/error.h"
#include "base/units.h"
#include "libptbuf/event_state.h"
#include "libptbuf/options.h"
#include "libptbuf/ring.h"
#include "tracefile/format.h"

int event_syscall_in_group(const struct perf_event_attr *attr, enum ptbuf_scope scope, int target, int cpu,
			   int leader_fd)
{
	unsigned long flags = PERF_FLAG_FD_CLOEXEC | (scope == PTBUF_SCOPE_CGROUP ? PERF_FLAG_PID_CGROUP : 0);
	struct perf_event_attr copy = *attr; /* the kernel may write to it */
	int fd = syscall(SYS_perf_event_open, &copy, scope == PTBUF_SCOPE_CPU ? -1 : target,
			 scope == PTBUF_SCOPE_THREAD ? -1 : cpu, leader_fd, flags);
	return fd < 0 ? -errno : fd;
}

int event_syscall(const struct perf_event_attr *attr, enum ptbuf_scope scope, int target, int cpu)
{
	return event_syscall_in_group(attr, scope, target, cpu, -1);
}

static bool is_per_task(enum ptbuf_scope scope)
{
	return scope == PTBUF_SCOPE_THREAD || scope == PTBUF_SCOPE_FAMILY;
}

static int explain_busy(enum ptbuf_scope scope, struct ptbuf_error *error)
{
	const char *rule = is_per_task(scope) ? "the target is already traced, or CPU-wide tracing is on"
					      : "CPU-wide tracing needs Intel PT to itself";
	char owners[256];
	if (host_name_tracers(NULL, owners, sizeof(owners)))
		return FAIL(error, -EBUSY, "%s: Intel PT is in use by %s", rule, owners);
	return FAIL(error, -EBUSY, "%s: another user's process holds Intel PT, or LBR or BTS, which exclude it", rule);
}

int event_explain(const struct host *host, const struct perf_event_attr *attr, enum ptbuf_scope scope, int code,
		  struct ptbuf_error *error)
{
	switch (code) {
	case -EBUSY:
		return explain_busy(scope, error);
	case -EACCES:
		if (host_check_permission(host, !is_per_task(scope), !attr->exclude_kernel, error) < 0)
			return code;
		return FAIL(error, code, "the kernel refuses to trace this target: another user's needs CAP_PERFMON");
	case -EPERM:
		return FAIL(error, code,
			    "perf_event_open is blocked here, as by a container's seccomp filter or lockdown");
	case -ESRCH:
		return FAIL(error, code, "the target has ended");
	case -EMFILE:
		return FAIL(error, code,
			    "out of descriptors: each thread takes several for each CPU, so raise `ulimit -n`");
	default:
		return FAIL(error, code, "cannot open a perf event: %s", strerror(-code));
	}
}

/* In full mode each switch away from the CPU adds an AUX record. In snapshot mode nobody needs those. */
static uint64_t data_bytes_for(uint64_t aux_bytes, enum ptbuf_mode mode)
{
	return mode == PTBUF_MODE_FULL ? MIN(MAX(aux_bytes / 16, 16 * KIB), 256 * KIB) : RING_PAGE_BYTES;
}

uint64_t event_memory(uint64_t aux_bytes, enum ptbuf_mode mode)
{
	return RING_PAGE_BYTES + data_bytes_for(aux_bytes, mode) + aux_bytes;
}

static int complete_options(const struct ptbuf_pmu *pmu, struct ptbuf_event_options *options,
			    struct ptbuf_config *config, struct ptbuf_error *error)
{
	if (options->scope > PTBUF_SCOPE_CPU || options->mode > PTBUF_MODE_SNAPSHOT ||
	    options->flags & ~(uint64_t)PTBUF_EVENT_ENABLE_ON_EXEC)
		return FAIL(error, -EINVAL, "the event's options have an unknown scope, mode or flag");
	if (!options->aux_bytes) {
		options->aux_bytes = EVENT_DEFAULT_AUX_BYTES;
		while (options->aux_bytes > EVENT_MIN_AUX_BYTES &&
		       event_memory(options->aux_bytes, options->mode) > ptbuf_pmu_memory_budget(pmu))
			options->aux_bytes /= 2;
	}
	if (options->aux_bytes < EVENT_MIN_AUX_BYTES || options->aux_bytes != power_of_two_floor(options->aux_bytes))
		return FAIL(error, -EINVAL, "a ring's size must be a power of two and at least %s, not %s",
			    format_size(EVENT_MIN_AUX_BYTES).text, format_size(options->aux_bytes).text);
	if (!options->config)
		return pmu_parse_event_for_ring(pmu, NULL, options->aux_bytes, config, error);
	*config = *options->config;
	return pmu_check_config(pmu, config, error);
}

static struct perf_event_attr make_attr(const struct ptbuf_pmu *pmu, const struct ptbuf_event_options *options,
					const struct ptbuf_config *config)
{
	return (struct perf_event_attr){
		.type = ptbuf_pmu_type(pmu),
		.size = sizeof(struct perf_event_attr),
		.config = config->bits,
		.sample_period = 1,
		.sample_type = TRACE_SAMPLE_TYPE,
		.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING,
		.sample_id_all = 1,
		.disabled = 1, /* one that starts enabled records nothing until its task is next switched in */
		.enable_on_exec = !!(options->flags & PTBUF_EVENT_ENABLE_ON_EXEC),
		.inherit = options->scope == PTBUF_SCOPE_FAMILY,
		.exclude_user = !config->user,
		.exclude_kernel = !config->kernel,
		.exclude_hv = 1,
		.aux_watermark = options->mode == PTBUF_MODE_FULL ? options->aux_bytes / EVENT_WAKEUPS_PER_RING : 0,
	};
}

static int open_descriptor(struct ptbuf_event *event, const struct perf_event_attr *attr, int target,
			   struct ptbuf_error *error)
{
	if (!VEC_RESERVE(&event->fds, 1))
		return FAIL_NO_MEMORY(error);
	int fd = event_syscall(attr, event->scope, target, event->cpu);
	if (fd == -EINVAL && pmu_term_value(event->pmu, attr->config, "pt") &&
	    !pmu_term_value(event->pmu, attr->config, "branch"))
		return FAIL(error, fd, "branch=0 is not supported: this CPU must trace branches");
	if (fd < 0)
		return event_explain(pmu_host(event->pmu), attr, event->scope, fd, error);
	event->fds.items[event->fds.count++] = fd;
	return fd;
}

static int map_ring(struct ptbuf_event *event, uint64_t aux_bytes, struct ptbuf_error *error)
{
	struct ptbuf_ring_options options = { .size = sizeof(options),
					      .data_bytes = data_bytes_for(aux_bytes, event->mode),
					      .aux_bytes = aux_bytes,
					      .mode = event->mode };
	int r = ptbuf_ring_map(event->fds.items[0], &options, &event->ring, error);
	if (r == -ENOMEM && !ptbuf_pmu_capability(event->pmu, "topa_multiple_entries"))
		return FAIL(
			error, r,
			"this CPU has single-entry ToPA, so a ring must be physically contiguous, and %s could not be "
			"had: ask for less",
			format_size(aux_bytes).text);
	return r;
}

int ptbuf_event_open(const struct ptbuf_pmu *pmu, const struct ptbuf_event_options *options, struct ptbuf_event **ret,
		     struct ptbuf_error *error)
{
	struct ptbuf_event_options complete;
	struct ptbuf_config config;
	int r = options_copy(&complete, sizeof(complete), options, error);
	if (r >= 0)
		r = complete_options(pmu, &complete, &config, error);
	if (r < 0)
		return r;

	AUTO(ptbuf_event_closep) struct ptbuf_event *event = malloc(sizeof(*event));
	if (!event)
		return FAIL_NO_MEMORY(error);
	*event = (struct ptbuf_event){ .pmu = pmu,
				       .attr = make_attr(pmu, &complete, &config),
				       .scope = complete.scope,
				       .mode = complete.mode,
				       .cpu = complete.cpu,
				       .enabled = complete.flags & PTBUF_EVENT_ENABLE_ON_EXEC };
	r = open_descriptor(event, &event->attr, complete.target, error);
	if (r >= 0)
		r = map_ring(event, complete.aux_bytes, error);
	if (r >= 0)
		*ret = TAKE(event);
	return r;
}

static void close_all(int *fds, size_t count)
{
	for (size_t i = 0; i < count; i++)
		close(fds[i]);
	free(fds);
}

void ptbuf_event_close(struct ptbuf_event *event)
{
	if (!event)
		return;
	ptbuf_ring_close(event->ring);
	close_all(event->fds.items, event->fds.count);
	close_all(event->filter_files.items, event->filter_files.count);
	VEC_FREE(&event->losses);
	free(event);
}

int event_add_thread(struct ptbuf_event *event, pid_t tid, bool enable_on_exec, struct ptbuf_error *error)
{
	struct perf_event_attr attr = event->attr;
	attr.enable_on_exec = enable_on_exec;
	int fd = open_descriptor(event, &attr, tid, error);
	if (fd < 0)
		return fd;
	if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, event->fds.items[0]) < 0 ||
	    (event->filter[0] && ioctl(fd, PERF_EVENT_IOC_SET_FILTER, event->filter) < 0)) {
		int r = FAIL_ERRNO(error, "cannot join thread %d to the ring of CPU %d", tid, event->cpu);
		event_remove_thread(event, fd);
		return r;
	}
	return fd;
}

void event_start_thread(struct ptbuf_event *event, int fd, bool enabled, bool at_exec)
{
	event->enabled = enabled;
	if (enabled && !at_exec)
		ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
}

void event_remove_thread(struct ptbuf_event *event, int fd)
{
	for (size_t i = event->fds.count - 1; i > 0; i--) {
		if (event->fds.items[i] != fd)
			continue;
		close(fd);
		event->fds.items[i] = event->fds.items[--event->fds.count];
		return;
	}
}

int ptbuf_event_fd(const struct ptbuf_event *event)
{
	return event->fds.items[0];
}

struct ptbuf_ring *ptbuf_event_ring(const struct ptbuf_event *event)
{
	return event->ring;
}

const struct perf_event_attr *event_attr(const struct ptbuf_event *event)
{
	return &event->attr;
}

bool event_is_enabled(const struct ptbuf_event *event)
{
	return event->enabled;
}

static int control(struct ptbuf_event *event, unsigned long request, const char *argument, const char *verb,
		   struct ptbuf_error *error)
{
	VEC_FOREACH(fd, &event->fds)
		if (ioctl(*fd, request, argument) < 0)
			return FAIL_ERRNO(error, "cannot %s Intel PT", verb);
	return 0;
}

int ptbuf_event_enable(struct ptbuf_event *event, struct ptbuf_error *error)
{
	event->enabled = true;
	/* Enabling a full ring leaves a hidden pending disable in the kernel, so the next drain does it instead. */
	if (event->needs_restart)
		return 0;
	event->is_all_off = false;
	return control(event, PERF_EVENT_IOC_ENABLE, NULL, "enable", error);
}

int ptbuf_event_disable(struct ptbuf_event *event, struct ptbuf_error *error)
{
	event->enabled = false;
	event->is_all_off = true;
	return control(event, PERF_EVENT_IOC_DISABLE, NULL, "disable", error);
}

/* Setting a filter, even the same or none, stops and restarts the event within one interrupt of its CPU. */
int event_flush(struct ptbuf_event *event, struct ptbuf_error *error)
{
	return control(event, PERF_EVENT_IOC_SET_FILTER, event->filter, "set the address filter of", error);
}

void event_flush_thread(struct ptbuf_event *event, int fd)
{
	ioctl(fd, PERF_EVENT_IOC_SET_FILTER, event->filter);
}

/* The kernel's syntax has no quoting, so files are named by descriptor. Ours are kept for later threads and flushes. */
static int spell_filter(struct ptbuf_event *draft, const struct ptbuf_range *ranges, size_t count,
			struct ptbuf_error *error)
{
	size_t length = 0, size = sizeof(draft->filter);
	for (const struct ptbuf_range *range = ranges; range < ranges + count; range++) {
		char file[32] = "";
		if (range->fd >= 0) {
			AUTO(closep) int fd = fcntl(range->fd, F_DUPFD_CLOEXEC, 0);
			if (fd < 0 || !VEC_PUSH(&draft->filter_files, fd))
				return FAIL_ERRNO(error, "cannot keep the filter's file open");
			snprintf(file, sizeof(file), "@/proc/self/fd/%d", TAKE_FD(fd));
		}
		length += snprintf(draft->filter + length, size - length, "%s%s %#" PRIx64 "/%#" PRIx64 "%s",
				   length ? "," : "", range->action == PTBUF_RANGE_STOP ? "stop" : "filter",
				   range->start, range->size, file);
		if (length >= size)
			return FAIL(error, -E2BIG, "the address filter is too long");
	}
	return 0;
}

int ptbuf_event_set_filter(struct ptbuf_event *event, const struct ptbuf_range *ranges, size_t count,
			   struct ptbuf_error *error)
{
	int r = pmu_check_ranges(event->pmu, ranges, count, is_per_task(event->scope), error);
	if (r < 0 || (!count && !event->filter[0]))
		return r;

	struct ptbuf_event draft = { .fds = event->fds };
	r = spell_filter(&draft, ranges, count, error);
	if (r >= 0)
		r = event_flush(&draft, error);
	if (r < 0) {
		(void)event_flush(event, NULL);
		close_all(draft.filter_files.items, draft.filter_files.count);
		return r;
	}
	close_all(event->filter_files.items, event->filter_files.count);
	event->filter_files = draft.filter_files;
	memcpy(event->filter, draft.filter, sizeof(event->filter));
	return 0;
}
