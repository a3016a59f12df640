/* SPDX-License-Identifier: MIT */
#include "ptd/trigger/keeper.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <asm/perf_regs.h>

#include "base/error.h"
#include "base/units.h"
#include "base/vec.h"
#include "libptbuf/ring.h"
#include "ptd/trigger/bpf/events.h"

#define TRACEPOINT_ID_PATH "/sys/kernel/tracing/events/signal/signal_deliver/id"

enum {
	SAMPLE_TRACE_BYTES = 60 * 1024,
	SAMPLE_RING_BYTES = 256 * 1024, /* the newest three: a handler that aborts adds to the fault's own */
	LANDMARK_BYTES = 256,
};

/* perf_event_attr.aux_action, which older headers lack. */
enum aux_action {
	AUX_ACTION_NONE = 0,
	AUX_ACTION_PAUSE = 1 << 1,
	AUX_ACTION_RESUME = 1 << 2,
};

struct sample {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t time;
	uint64_t registers_abi, ip;
	uint64_t size;
	uint8_t trace[];
};

/* A fault's place in the trace is known by the bytes before it. */
struct landmark {
	pid_t tid;
	uint64_t ip;
	uint64_t time;
	size_t size;
	uint8_t bytes[LANDMARK_BYTES];
};

struct cpu_keeper {
	struct fault_keeper *keeper;
	int cpu;
	int fd; /* of the event that owns `samples` */
	struct ptbuf_ring *samples;
	sd_event_source *wakeup;
	uint64_t head_seen;
	struct landmark landmarks[FAULT_PAUSES_MAX]; /* circular */
	size_t landmark_count;
};

struct fault_keeper {
	sd_event *loop;
	uint64_t tracepoint;
	char filter[256];
	bool pauses; /* until the kernel says that it cannot */
	VEC(struct cpu_keeper *) cpus;
};

/* The samples of one CPU, oldest first. */
struct sample_copy {
	uint8_t *bytes;
	size_t size;
};

#define FOREACH_SAMPLE(name, copy) \
	for (const struct sample *(name) = next_sample(copy, NULL); (name); (name) = next_sample(copy, name))

static void sample_copy_free(struct sample_copy *copy)
{
	free(copy->bytes);
}

static struct sample_copy copy_samples(const struct cpu_keeper *cpu)
{
	bool wrapped;
	uint8_t *bytes = malloc(SAMPLE_RING_BYTES);
	return (struct sample_copy){ bytes, bytes ? ring_copy_backward(cpu->samples, bytes, &wrapped) : 0 };
}

static const struct sample *next_sample(const struct sample_copy *copy, const struct sample *previous)
{
	size_t offset = previous ? (const uint8_t *)previous - copy->bytes + previous->header.size : 0;
	while (offset + sizeof(struct sample) <= copy->size) {
		const struct sample *sample = (const struct sample *)(copy->bytes + offset);
		if (sample->header.type == PERF_RECORD_SAMPLE && sample->header.size > sizeof(*sample) &&
		    sample->size && sample->size <= sample->header.size - sizeof(*sample))
			return sample;
		offset += sample->header.size;
	}
	return NULL;
}

/* A ring that has not wrapped yet gives a sample that starts with its unwritten pages. */
static size_t written_size(const struct sample *sample)
{
	size_t start = 0;
	while (start < sample->size && !sample->trace[start])
		start++;
	return sample->size - start;
}

static const struct landmark *nth_newest(const struct cpu_keeper *cpu, size_t n)
{
	if (n >= MIN(cpu->landmark_count, FAULT_PAUSES_MAX))
		return NULL;
	return &cpu->landmarks[(cpu->landmark_count - 1 - n) % FAULT_PAUSES_MAX];
}

static void note_new_samples(struct cpu_keeper *cpu)
{
	uint64_t head = __atomic_load_n(&ptbuf_ring_control_page(cpu->samples)->data_head, __ATOMIC_RELAXED);
	if (head == cpu->head_seen)
		return;
	cpu->head_seen = head;

	AUTO(sample_copy_free) struct sample_copy copy = copy_samples(cpu);
	FOREACH_SAMPLE(sample, &copy)
	{
		const struct landmark *newest = nth_newest(cpu, 0);
		if (newest && sample->time <= newest->time)
			continue;
		struct landmark *landmark = &cpu->landmarks[cpu->landmark_count++ % FAULT_PAUSES_MAX];
		*landmark = (struct landmark){ .tid = sample->tid, .ip = sample->ip, .time = sample->time };
		landmark->size = MIN(written_size(sample), LANDMARK_BYTES);
		memcpy(landmark->bytes, sample->trace + sample->size - landmark->size, landmark->size);
	}
}

static void *do_nothing(void *unused)
{
	return unused;
}

/* A thread of ours does it by running there. The event loop itself might have to wait for that CPU. */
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
	struct cpu_keeper *cpu = userdata;
	note_new_samples(cpu);
	if (cpu->keeper->pauses)
		cause_context_switch(cpu->cpu);
	return 0;
}

static void cpu_keeper_free(struct cpu_keeper *cpu)
{
	sd_event_source_disable_unref(cpu->wakeup);
	ptbuf_ring_close(cpu->samples);
	closep(&cpu->fd);
	free(cpu);
}

DEFINE_CLEANUP(struct cpu_keeper *, cpu_keeper_free)

static struct cpu_keeper *find_cpu(const struct fault_keeper *keeper, int number)
{
	VEC_FOREACH(cpu, &keeper->cpus)
		if ((*cpu)->cpu == number)
			return *cpu;
	return NULL;
}

static int direct_samples(struct fault_keeper *keeper, int number, int fd, struct ptbuf_error *error)
{
	const struct cpu_keeper *known = find_cpu(keeper, number);
	if (known)
		return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, known->fd) < 0 ? FAIL_ERRNO(error, "cannot share a ring")
									   : 0;

	AUTO(cpu_keeper_freep) struct cpu_keeper *cpu = malloc(sizeof(*cpu));
	if (!cpu)
		return FAIL_NO_MEMORY(error);
	*cpu = (struct cpu_keeper){ .keeper = keeper, .cpu = number, .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0) };
	int r = ring_map_backward(cpu->fd, SAMPLE_RING_BYTES, &cpu->samples, error);
	if (r < 0)
		return r;
	/* Edge-triggered, since the event stays hung up once its own task has gone. */
	r = sd_event_add_io(keeper->loop, &cpu->wakeup, cpu->fd, EPOLLIN | EPOLLET, on_sample, cpu);
	if (r < 0)
		return FAIL(error, r, "cannot watch for faults");
	sd_event_source_set_priority(cpu->wakeup, SD_EVENT_PRIORITY_IDLE);
	return VEC_PUSH(&keeper->cpus, TAKE(cpu)) ? 0 : FAIL_NO_MEMORY(error);
}

int fault_keeper_new(sd_event *loop, struct fault_keeper **ret, struct ptbuf_error *error)
{
	char id[32];
	struct fault_keeper keeper = { .loop = loop, .pauses = true };
	AUTO(fclosep) FILE *file = fopen(TRACEPOINT_ID_PATH, "re");
	if (!file || !fgets(id, sizeof(id), file))
		return FAIL_ERRNO(error, "cannot read " TRACEPOINT_ID_PATH);
	int r = parse_number(id, UINT32_MAX, &keeper.tracepoint, error);
	if (r < 0)
		return r;

	size_t length = 0;
	for (int signal = 1; signal < NSIG; signal++)
		if ((CORE_DUMPING_SIGNALS >> (signal - 1)) & 1)
			length += snprintf(keeper.filter + length, sizeof(keeper.filter) - length, "%ssig == %d",
					   length ? " || " : "", signal);

	*ret = malloc(sizeof(keeper));
	if (!*ret)
		return FAIL_NO_MEMORY(error);
	**ret = keeper;
	return 0;
}

void fault_keeper_free(struct fault_keeper *keeper)
{
	if (!keeper)
		return;
	VEC_FOREACH(cpu, &keeper->cpus)
		cpu_keeper_free(*cpu);
	VEC_FREE(&keeper->cpus);
	free(keeper);
}

struct group {
	int leader;
	const struct perf_event_attr *leader_attr;
	pid_t pid;
	int cpu;
	unsigned long flags;
};

/* Both members fire inside the kernel, so neither may exclude it. */
static int open_member(const struct group *group, struct perf_event_attr attr, uint32_t action)
{
	attr.size = sizeof(attr);
	attr.sample_period = 1;
	attr.inherit = group->leader_attr->inherit;
	attr.use_clockid = group->leader_attr->use_clockid;
	attr.clockid = group->leader_attr->clockid;
	memcpy((char *)&attr + offsetof(struct perf_event_attr, aux_sample_size) + sizeof(attr.aux_sample_size),
	       &action, sizeof(action));
	return syscall(SYS_perf_event_open, &attr, group->pid, group->cpu, group->leader,
		       group->flags | PERF_FLAG_FD_CLOEXEC);
}

int fault_keeper_join(struct fault_keeper *keeper, int pt_fd, const struct perf_event_attr *pt_attr, pid_t pid, int cpu,
		      unsigned long flags, struct fault_members *ret, struct ptbuf_error *error)
{
	struct group group = { pt_fd, pt_attr, pid, cpu, flags };
	struct perf_event_attr on_switch = { .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CONTEXT_SWITCHES };
	struct perf_event_attr on_signal = {
		.type = PERF_TYPE_TRACEPOINT,
		.config = keeper->tracepoint,
		.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_AUX,
		.sample_regs_user = 1ULL << PERF_REG_X86_IP,
		.aux_sample_size = SAMPLE_TRACE_BYTES,
		.write_backward = 1,
		.wakeup_events = 1,
	};

	*ret = (struct fault_members){ { -1, -1 } };
	AUTO(closep) int resumer = keeper->pauses ? open_member(&group, on_switch, AUX_ACTION_RESUME) : -1;
	if (keeper->pauses && resumer < 0 && (errno == EINVAL || errno == EOPNOTSUPP))
		keeper->pauses = false;
	AUTO(closep) int sampler = open_member(&group, on_signal, resumer < 0 ? AUX_ACTION_NONE : AUX_ACTION_PAUSE);
	if (sampler < 0 || ioctl(sampler, PERF_EVENT_IOC_SET_FILTER, keeper->filter) < 0)
		return FAIL_ERRNO(error, "cannot sample the trace at faults");
	int r = direct_samples(keeper, cpu, sampler, error);
	if (r >= 0)
		*ret = (struct fault_members){ { TAKE_FD(sampler), TAKE_FD(resumer) } };
	return r;
}

void fault_members_close(struct fault_members *members)
{
	for (size_t i = 0; i < ARRAY_LENGTH(members->fds); i++)
		closep(&members->fds[i]);
	*members = (struct fault_members){ { -1, -1 } };
}

/* The offset just past a landmark, or 0 if the trace does not have it. */
static size_t locate(const struct landmark *landmark, const uint8_t *trace, size_t size)
{
	const uint8_t *found = memmem(trace, size, landmark->bytes, landmark->size);
	return found ? found - trace + landmark->size : 0;
}

static uint64_t time_apart(const struct landmark *landmark, const struct process_fault *fault)
{
	uint64_t time = fault->time ?: UINT64_MAX;
	return MAX(time, landmark->time) - MIN(time, landmark->time);
}

/* One place can take several signals: a handler that raises its signal again gets it where the fault was. */
static const struct landmark *find_fault(const struct fault_keeper *keeper, const struct process_fault *fault,
					 const struct cpu_keeper **ret_cpu)
{
	const struct landmark *best = NULL, *landmark;
	VEC_FOREACH(cpu, &keeper->cpus) {
		note_new_samples(*cpu);
		for (size_t n = 0; (landmark = nth_newest(*cpu, n)); n++)
			if (landmark->tid == fault->tid && landmark->ip == fault->ip &&
			    (!best || time_apart(landmark, fault) < time_apart(best, fault))) {
				best = landmark;
				*ret_cpu = *cpu;
			}
	}
	return best;
}

size_t fault_keeper_rescue(struct fault_keeper *keeper, int cpu, const struct process_fault *fault, void *trace,
			   size_t size, size_t capacity)
{
	const struct cpu_keeper *faulted = NULL;
	const struct landmark *landmark = find_fault(keeper, fault, &faulted);
	if (!landmark || faulted->cpu != cpu)
		return 0;

	AUTO(sample_copy_free) struct sample_copy copy = copy_samples(faulted);
	FOREACH_SAMPLE(sample, &copy)
	{
		size_t kept = MIN(written_size(sample), capacity);
		if (sample->time == landmark->time && kept > locate(landmark, trace, size)) {
			memcpy(trace, sample->trace + sample->size - kept, kept);
			return kept;
		}
	}
	return 0;
}

size_t fault_keeper_pauses(struct fault_keeper *keeper, int cpu, const void *trace, size_t size,
			   struct fault_pause ret[static FAULT_PAUSES_MAX])
{
	struct cpu_keeper *found = keeper->pauses ? find_cpu(keeper, cpu) : NULL;
	if (!found)
		return 0;
	note_new_samples(found);

	size_t count = 0;
	for (size_t n = MIN(found->landmark_count, FAULT_PAUSES_MAX); n-- > 0;) {
		const struct landmark *landmark = nth_newest(found, n);
		size_t offset = locate(landmark, trace, size);
		if (offset > (count ? ret[count - 1].offset : 0) && offset < size)
			ret[count++] = (struct fault_pause){ offset, landmark->time };
	}
	return count;
}
