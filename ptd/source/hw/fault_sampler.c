/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/fault_sampler.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>

#include <asm/perf_regs.h>

#include "base/error.h"
#include "base/signals.h"
#include "base/units.h"
#include "base/vec.h"
#include "libptbuf/event.h"
#include "libptbuf/ring.h"

#define TRACEPOINT_ID_PATH "/sys/kernel/tracing/events/signal/signal_deliver/id"

enum {
	SAMPLE_TRACE_BYTES = 60 * 1024,
	/* It keeps the newest three samples: a handler that aborts takes more of them after the fault's own. */
	SAMPLE_RING_BYTES = FAULT_SAMPLER_LOCKED_BYTES - RING_PAGE_BYTES,
	MARK_BYTES = 256,
};

/* perf_event_attr.aux_action, which older headers lack. */
enum aux_action {
	AUX_ACTION_NONE = 0,
	AUX_ACTION_PAUSE = 1 << 1,
	AUX_ACTION_RESUME = 1 << 2,
};

struct fault_sample {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t time;
	uint64_t registers_abi, ip;
	uint64_t size;
	uint8_t trace[];
};

/* The last bytes of a fault's sample. Searching a copy of the ring for them finds the fault's place in it. */
struct fault_mark {
	pid_t tid;
	uint64_t ip;
	uint64_t time;
	size_t size;
	uint8_t bytes[MARK_BYTES];
};

struct fault_cpu {
	struct fault_sampler *sampler;
	int cpu;
	int fd; /* of the event that owns `samples` */
	struct ptbuf_ring *samples;
	sd_event_source *wakeup;
	uint64_t head_seen;
	struct fault_mark marks[FAULT_PAUSES_MAX]; /* circular */
	size_t mark_count;
};

struct fault_sampler {
	sd_event *loop;
	uint64_t tracepoint;
	char filter[256];
	bool pauses; /* until the kernel says that it cannot */
	VEC(struct fault_cpu *) cpus;
};

/* The samples of one CPU, oldest first. */
struct fault_samples {
	uint8_t *bytes;
	size_t size;
};

#define FOREACH_SAMPLE(name, copy) \
	for (const struct fault_sample *(name) = next_sample(copy, NULL); (name); (name) = next_sample(copy, name))

static void fault_samples_free(struct fault_samples *copy)
{
	free(copy->bytes);
}

static struct fault_samples copy_samples(const struct fault_cpu *cpu)
{
	bool wrapped;
	uint8_t *bytes = malloc(SAMPLE_RING_BYTES);
	return (struct fault_samples){ bytes, bytes ? ring_copy_backward(cpu->samples, bytes, &wrapped) : 0 };
}

static const struct fault_sample *next_sample(const struct fault_samples *copy, const struct fault_sample *previous)
{
	size_t offset = previous ? (const uint8_t *)previous - copy->bytes + previous->header.size : 0;
	while (offset + sizeof(struct fault_sample) <= copy->size) {
		const struct fault_sample *sample = (const struct fault_sample *)(copy->bytes + offset);
		if (sample->header.type == PERF_RECORD_SAMPLE && sample->header.size > sizeof(*sample) &&
		    sample->size && sample->size <= sample->header.size - sizeof(*sample))
			return sample;
		offset += sample->header.size;
	}
	return NULL;
}

/* A ring that has not wrapped yet gives a sample that starts with its unwritten pages. */
static size_t written_size(const struct fault_sample *sample)
{
	size_t start = 0;
	while (start < sample->size && !sample->trace[start])
		start++;
	return sample->size - start;
}

static const struct fault_mark *nth_newest(const struct fault_cpu *cpu, size_t n)
{
	if (n >= MIN(cpu->mark_count, FAULT_PAUSES_MAX))
		return NULL;
	return &cpu->marks[(cpu->mark_count - 1 - n) % FAULT_PAUSES_MAX];
}

static void note_new_samples(struct fault_cpu *cpu)
{
	uint64_t head = __atomic_load_n(&ptbuf_ring_control_page(cpu->samples)->data_head, __ATOMIC_RELAXED);
	if (head == cpu->head_seen)
		return;
	cpu->head_seen = head;

	AUTO(fault_samples_free) struct fault_samples copy = copy_samples(cpu);
	FOREACH_SAMPLE(sample, &copy)
	{
		const struct fault_mark *newest = nth_newest(cpu, 0);
		if (newest && sample->time <= newest->time)
			continue;
		struct fault_mark *mark = &cpu->marks[cpu->mark_count++ % FAULT_PAUSES_MAX];
		*mark = (struct fault_mark){ .tid = sample->tid, .ip = sample->ip, .time = sample->time };
		mark->size = MIN(written_size(sample), MARK_BYTES);
		memcpy(mark->bytes, sample->trace + sample->size - mark->size, mark->size);
	}
}

static void *do_nothing(void *unused)
{
	return unused;
}

/* Starts an empty thread on that CPU. Moving the event loop's own thread there could make it wait. */
static void cause_context_switch(int cpu)
{
	pthread_attr_t attributes;
	pthread_t thread;
	cpu_set_t only;
	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	pthread_attr_init(&attributes);
	pthread_attr_setaffinity_np(&attributes, sizeof(only), &only);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_create(&thread, &attributes, do_nothing, NULL);
	pthread_attr_destroy(&attributes);
}

static int on_sample(sd_event_source *source UNUSED, int fd UNUSED, uint32_t events UNUSED, void *userdata)
{
	struct fault_cpu *cpu = userdata;
	note_new_samples(cpu);
	if (cpu->sampler->pauses)
		cause_context_switch(cpu->cpu);
	return 0;
}

static void fault_cpu_free(struct fault_cpu *cpu)
{
	sd_event_source_disable_unref(cpu->wakeup);
	ptbuf_ring_close(cpu->samples);
	closep(&cpu->fd);
	free(cpu);
}

DEFINE_CLEANUP(struct fault_cpu *, fault_cpu_free)

static struct fault_cpu *find_cpu(const struct fault_sampler *sampler, int number)
{
	VEC_FOREACH(cpu, &sampler->cpus)
		if ((*cpu)->cpu == number)
			return *cpu;
	return NULL;
}

static int redirect_samples(struct fault_sampler *sampler, int number, int fd, struct ptbuf_error *error)
{
	const struct fault_cpu *known = find_cpu(sampler, number);
	if (known)
		return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, known->fd) < 0 ? FAIL_ERRNO(error, "cannot share a ring")
									   : 0;

	AUTO(fault_cpu_freep) struct fault_cpu *cpu = malloc(sizeof(*cpu));
	if (!cpu)
		return FAIL_NO_MEMORY(error);
	*cpu = (struct fault_cpu){ .sampler = sampler, .cpu = number, .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0) };
	int r = ring_map_backward(cpu->fd, SAMPLE_RING_BYTES, &cpu->samples, error);
	if (r < 0)
		return r;
	/* Edge-triggered, since the event stays hung up once its own task has gone. */
	r = sd_event_add_io(sampler->loop, &cpu->wakeup, cpu->fd, EPOLLIN | EPOLLET, on_sample, cpu);
	if (r < 0)
		return FAIL(error, r, "cannot watch for faults");
	sd_event_source_set_priority(cpu->wakeup, SD_EVENT_PRIORITY_IDLE);
	return VEC_PUSH(&sampler->cpus, TAKE(cpu)) ? 0 : FAIL_NO_MEMORY(error);
}

int fault_sampler_new(sd_event *loop, struct fault_sampler **ret, struct ptbuf_error *error)
{
	char id[32];
	struct fault_sampler sampler = { .loop = loop, .pauses = true };
	AUTO(fclosep) FILE *file = fopen(TRACEPOINT_ID_PATH, "re");
	if (!file || !fgets(id, sizeof(id), file))
		return FAIL_ERRNO(error, "cannot read " TRACEPOINT_ID_PATH);
	int r = parse_number(id, UINT32_MAX, &sampler.tracepoint, error);
	if (r < 0)
		return r;

	size_t length = 0;
	for (int signal = 1; signal < NSIG; signal++)
		if (signal_dumps_core(signal))
			length += snprintf(sampler.filter + length, sizeof(sampler.filter) - length, "%ssig == %d",
					   length ? " || " : "", signal);

	*ret = malloc(sizeof(sampler));
	if (!*ret)
		return FAIL_NO_MEMORY(error);
	**ret = sampler;
	return 0;
}

void fault_sampler_free(struct fault_sampler *sampler)
{
	if (!sampler)
		return;
	VEC_FOREACH(cpu, &sampler->cpus)
		fault_cpu_free(*cpu);
	VEC_FREE(&sampler->cpus);
	free(sampler);
}

/* Both members fire inside the kernel, so neither may exclude it. */
static int open_member(const struct fault_leader *leader, struct perf_event_attr attr, uint32_t action)
{
	attr.size = sizeof(attr);
	attr.sample_period = 1;
	attr.inherit = leader->attr->inherit;
	attr.use_clockid = leader->attr->use_clockid;
	attr.clockid = leader->attr->clockid;
	memcpy((char *)&attr + offsetof(struct perf_event_attr, aux_sample_size) + sizeof(attr.aux_sample_size),
	       &action, sizeof(action));
	return event_syscall_in_group(&attr, leader->scope, leader->target, leader->cpu, leader->fd);
}

int fault_sampler_join(struct fault_sampler *sampler, const struct fault_leader *leader,
		       int ret_fds[static FAULT_SAMPLER_FDS], struct ptbuf_error *error)
{
	struct perf_event_attr on_switch = { .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CONTEXT_SWITCHES };
	struct perf_event_attr on_signal = {
		.type = PERF_TYPE_TRACEPOINT,
		.config = sampler->tracepoint,
		.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_AUX,
		.sample_regs_user = 1ULL << PERF_REG_X86_IP,
		.aux_sample_size = SAMPLE_TRACE_BYTES,
		.write_backward = 1,
		.wakeup_events = 1,
	};

	AUTO(closep) int resumer_fd = sampler->pauses ? open_member(leader, on_switch, AUX_ACTION_RESUME) : -1;
	if (sampler->pauses && (resumer_fd == -EINVAL || resumer_fd == -EOPNOTSUPP))
		sampler->pauses = false;
	AUTO(closep)
	int sampler_fd = open_member(leader, on_signal, resumer_fd < 0 ? AUX_ACTION_NONE : AUX_ACTION_PAUSE);
	if (sampler_fd < 0 || ioctl(sampler_fd, PERF_EVENT_IOC_SET_FILTER, sampler->filter) < 0)
		return FAIL_ERRNO(error, "cannot sample the trace at faults");
	int r = redirect_samples(sampler, leader->cpu, sampler_fd, error);
	if (r < 0)
		return r;
	ret_fds[0] = TAKE_FD(sampler_fd);
	ret_fds[1] = TAKE_FD(resumer_fd);
	return 0;
}

/* The offset just past a mark, or 0 if the trace does not have it. */
static size_t locate(const struct fault_mark *mark, const uint8_t *trace, size_t size)
{
	const uint8_t *found = memmem(trace, size, mark->bytes, mark->size);
	return found ? found - trace + mark->size : 0;
}

static uint64_t time_apart(const struct fault_mark *mark, const struct process_fault *fault)
{
	uint64_t time = fault->time ?: UINT64_MAX;
	return MAX(time, mark->time) - MIN(time, mark->time);
}

/* One place can take several signals: a handler that raises its signal again gets it where the fault was. */
static const struct fault_mark *find_fault(const struct fault_sampler *sampler, const struct process_fault *fault,
					   const struct fault_cpu **ret_cpu)
{
	const struct fault_mark *best = NULL, *mark;
	VEC_FOREACH(cpu, &sampler->cpus) {
		note_new_samples(*cpu);
		for (size_t n = 0; (mark = nth_newest(*cpu, n)); n++)
			if (mark->tid == fault->tid && mark->ip == fault->ip &&
			    (!best || time_apart(mark, fault) < time_apart(best, fault))) {
				best = mark;
				*ret_cpu = *cpu;
			}
	}
	return best;
}

size_t fault_sampler_recover(struct fault_sampler *sampler, int cpu, const struct process_fault *fault, void *trace,
			     size_t size, size_t capacity)
{
	const struct fault_cpu *faulted = NULL;
	const struct fault_mark *mark = find_fault(sampler, fault, &faulted);
	if (!mark || faulted->cpu != cpu)
		return 0;

	AUTO(fault_samples_free) struct fault_samples copy = copy_samples(faulted);
	FOREACH_SAMPLE(sample, &copy)
	{
		size_t kept = MIN(written_size(sample), capacity);
		if (sample->time == mark->time && kept > locate(mark, trace, size)) {
			memcpy(trace, sample->trace + sample->size - kept, kept);
			return kept;
		}
	}
	return 0;
}

size_t fault_sampler_pauses(struct fault_sampler *sampler, int cpu, const void *trace, size_t size,
			    struct fault_pause ret[static FAULT_PAUSES_MAX])
{
	struct fault_cpu *found = sampler->pauses ? find_cpu(sampler, cpu) : NULL;
	if (!found)
		return 0;
	note_new_samples(found);

	size_t count = 0;
	for (size_t n = MIN(found->mark_count, FAULT_PAUSES_MAX); n-- > 0;) {
		const struct fault_mark *mark = nth_newest(found, n);
		size_t offset = locate(mark, trace, size);
		if (offset > (count ? ret[count - 1].offset : 0) && offset < size)
			ret[count++] = (struct fault_pause){ offset, mark->time };
	}
	return count;
}
