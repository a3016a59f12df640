/* SPDX-License-Identifier: MIT */
#include "ptd/trigger/loader.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/error.h"

enum {
	BATCH_PER_WAKEUP = 64,
	BATCH_PER_FLUSH = 4096,
};

#define EMBED(name)                                                                                                    \
	extern const char name##_start[], name##_end[];                                                                \
	__asm__(".pushsection .rodata\n.balign 8\n" #name "_start:\n.incbin \"ptd/trigger/bpf/" #name ".bpf\"\n" #name \
		"_end:\n.popsection")

EMBED(crash);
EMBED(probe);

static const struct {
	const char *name;
	const char *start, *end;
} objects[] = {
	[PROGRAM_CRASH] = { "ptd_crash", crash_start, crash_end },
	[PROGRAM_PROBE] = { "ptd_probe", probe_start, probe_end },
};

static int deliver(void *userdata, void *event, size_t size UNUSED)
{
	struct loaded_program *program = userdata;
	program->handler(program->userdata, event);
	return --program->batch_left ? 0 : -EAGAIN; /* the event counts as consumed either way */
}

static void consume(struct loaded_program *program, unsigned limit)
{
	program->batch_left = limit;
	ring_buffer__consume(program->events);
}

void loader_flush(struct loaded_program *program)
{
	consume(program, BATCH_PER_FLUSH);
}

static int on_wakeup(sd_event_source *source UNUSED, int fd UNUSED, uint32_t events UNUSED, void *userdata)
{
	consume(userdata, BATCH_PER_WAKEUP);
	return 0;
}

static int load(struct loaded_program *program, enum program_id id, struct ptbuf_error *error)
{
	LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = objects[id].name);

	libbpf_set_print(NULL);
	program->object = bpf_object__open_mem(objects[id].start, objects[id].end - objects[id].start, &options);
	if (program->object && bpf_object__load(program->object) == 0)
		return 0;
	if (errno == EPERM)
		return FAIL(error, -EPERM, "loading a BPF program needs root, or CAP_BPF and CAP_PERFMON");
	if (errno == ESRCH)
		return FAIL(error, -ESRCH, "loading a BPF program needs a kernel built with CONFIG_DEBUG_INFO_BTF");
	return FAIL_ERRNO(error, "cannot load the BPF program %s", objects[id].name);
}

int loader_open(struct loaded_program *program, enum program_id id, sd_event *loop, loader_event_handler *handler,
		void *userdata, struct ptbuf_error *error)
{
	struct stat namespace;
	if (stat("/proc/self/ns/pid", &namespace) < 0)
		return FAIL_ERRNO(error, "cannot read /proc/self/ns/pid");
	*program =
		(struct loaded_program){ .pid_namespace = namespace.st_ino, .handler = handler, .userdata = userdata };

	int r = load(program, id, error);
	if (r < 0)
		return r;
	int fd = loader_map(program, "events");
	program->events = ring_buffer__new(fd, deliver, program, NULL);
	if (!program->events)
		return FAIL_ERRNO(error, "cannot map the events of %s", objects[id].name);
	r = sd_event_add_io(loop, &program->wakeup, fd, EPOLLIN, on_wakeup, program);
	if (r < 0)
		return FAIL(error, r, "cannot watch the events of %s", objects[id].name);
	/* Until a trigger is handled, the trace that it is about is being overwritten. */
	sd_event_source_set_priority(program->wakeup, SD_EVENT_PRIORITY_IMPORTANT);
	return 0;
}

void loader_close(struct loaded_program *program)
{
	sd_event_source_disable_unref(program->wakeup);
	ring_buffer__free(program->events);
	bpf_object__close(program->object);
	*program = (struct loaded_program){ 0 };
}

int loader_map(const struct loaded_program *program, const char *name)
{
	return bpf_object__find_map_fd_by_name(program->object, name);
}

int loader_configure(const struct loaded_program *program, const void *settings, struct ptbuf_error *error)
{
	if (bpf_map_update_elem(loader_map(program, "settings"), &(uint32_t){ 0 }, settings, BPF_ANY) < 0)
		return FAIL_ERRNO(error, "cannot configure a BPF program");
	return 0;
}

uint64_t loader_age(uint64_t event_time)
{
	uint64_t ns = clock_ns(CLOCK_MONOTONIC);
	return ns - MIN(ns, event_time);
}
