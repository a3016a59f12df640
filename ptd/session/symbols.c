/* SPDX-License-Identifier: MIT */
#include "ptd/session/symbols.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/process.h"
#include "ptd/session/session.h"
#include "ptd/trigger/probe.h"

enum {
	MAX_SEARCHED_FILES = 256,
	MAPPING_QUIET_MS = 100, /* a new process has mapped its libraries when it maps nothing for this long */
};

static void filters_free(struct filters *filters)
{
	for (size_t i = 0; filters && i < filters->count; i++) {
		closep(&filters->items[i].fd);
		free((char *)filters->items[i].path);
	}
	free(filters);
}
DEFINE_CLEANUP(struct filters *, filters_free)

static void probes_free(struct probes *probes)
{
	for (size_t i = 0; probes && i < probes->count; i++) {
		closep(&probes->items[i].fd);
		free((char *)probes->items[i].path);
	}
	free(probes);
}
DEFINE_CLEANUP(struct probes *, probes_free)

void session_symbols_clear(struct session_symbols *symbols)
{
	filters_free(symbols->filters);
	probes_free(symbols->probes);
	free(symbols->filter_text);
}

static int read_range(struct source_filter *filter, const struct json_object *range, const struct message *resolved,
		      struct ptbuf_error *error)
{
	const char *file = get_text(range, "file");
	*filter = (struct source_filter){
		.kind = strcmp(get_text(range, "action") ?: "", "stop") == 0 ? TRACE_FILTER_STOP : TRACE_FILTER_ONLY,
		.fd = -1,
		.start = get_number(range, "start"),
		.size = get_number(range, "size"),
	};
	if (filter->size == 0 || filter->start + filter->size < filter->start)
		return FAIL(error, -EINVAL, "a filter's range is empty, or runs past the end of memory");
	if (!file)
		return 0;

	filter->fd = fcntl(message_fd(resolved, file), F_DUPFD_CLOEXEC, 0);
	if (!is_readable_file(filter->fd))
		return FAIL(error, -EBADF, "a filter's file must be a regular one, open for reading");
	filter->path = realpath(own_fd_path(filter->fd).text, NULL) ?: strdup("the filter's file");
	return 0;
}

int session_set_filter(struct session *session, const char *text, const struct message *resolved,
		       struct ptbuf_error *error)
{
	const struct json_object *ranges = get_member(resolved->json, "ranges", json_type_array);
	AUTO(filters_freep) struct filters *filters = calloc(1, sizeof(*filters));
	if (!filters)
		return FAIL_NO_MEMORY(error);
	if (list_length(ranges) > ARRAY_LENGTH(filters->items))
		return FAIL(error, -E2BIG, "the filter has %zu ranges, far more than any CPU", list_length(ranges));

	int r = 0;
	for (size_t i = 0; r == 0 && i < list_length(ranges); i++)
		r = read_range(&filters->items[filters->count++], json_object_array_get_idx(ranges, i), resolved,
			       error);
	if (r == 0 && session->source)
		r = session->source->type->set_filters(session->source, filters->items, filters->count, error);
	if (r < 0)
		return r;
	free(TAKE_AND_SET(session->symbols.filter_text, text && filters->count > 0 ? strdup(text) : NULL));
	filters = TAKE_AND_SET(session->symbols.filters, filters);
	return 0;
}

/* Runs a job that answers with one message. */
static int ask_helper(struct session *session, struct helper_call call, struct message *ret, struct ptbuf_error *error)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return FAIL_ERRNO(error, "cannot talk to ptd-helper");
	AUTO(closep) int ours = ends[0];
	AUTO(closep) int theirs = ends[1];

	call.output = theirs;
	int r = helper_run(&session->manager->files.helper, &call, error);
	return r < 0 ? r : message_receive(ours, ret, error);
}

int session_resolve_filter(struct session *session, const char *text, struct ptbuf_error *error)
{
	AUTO(message_clear) struct message resolved = { 0 };
	int r = ask_helper(session, (struct helper_call){ { "filter", text }, .input = -1 }, &resolved, error);
	return r < 0 ? r : session_set_filter(session, text, &resolved, error);
}

/* 1 when the file has the function, and then `probe` holds it. A NULL symbol stands for where its panics start. */
static int search_file(struct session *session, const char *symbol, int fd, const char *path,
		       struct source_probe *probe, struct ptbuf_error *error)
{
	AUTO(message_clear) struct message found = { 0 };
	struct helper_call call = { { symbol ? "symbol" : "panic", symbol ?: path, symbol ? path : NULL },
				    .input = fd };
	int r = ask_helper(session, call, &found, error);
	if (r < 0 || !get_member(found.json, "offset", json_type_int))
		return MIN(r, 0);

	probe->file_offset = get_number(found.json, "offset");
	probe->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	probe->path = strdup(path);
	return probe->fd < 0 || !probe->path ? FAIL_ERRNO(error, "cannot hold %s open", path) : 1;
}

/* The path is the traced process's, whose view of the file system may not be ours. */
static int search_path(struct session *session, const char *symbol, pid_t pid, const char *path,
		       struct source_probe *probe, struct ptbuf_error *error)
{
	char in_root[PATH_MAX + sizeof(struct proc_path)];
	snprintf(in_root, sizeof(in_root), "/proc/%d/root/%s", pid, path);

	AUTO(closep) int fd = rights_open(&session->rights, in_root);
	if (fd < 0 && (fd = rights_open(&session->rights, path)) < 0)
		return FAIL(error, -EINVAL, "cannot look for '%s' in %s: %s", symbol ?: "panics", path, strerror(-fd));
	return search_file(session, symbol, fd, path, probe, error);
}

static int search_mapped_files(struct session *session, const char *symbol, struct source_probe *probe,
			       struct ptbuf_error *error)
{
	AUTO(record_queue_clear) struct record_queue sideband = { 0 };
	const struct mapped_file *searched[MAX_SEARCHED_FILES];
	size_t count = 0;
	int outcome = 0;

	sideband_store_mappings(&session->sideband, 0, &sideband);
	VEC_FOREACH(entry, &sideband.entries) {
		const struct mapped_file *file = entry->file;
		size_t seen = 0;
		while (seen < count && searched[seen] != file)
			seen++;
		if (!file || seen < count || count == MAX_SEARCHED_FILES)
			continue;
		searched[count++] = file;
		int r = search_file(session, symbol, file->fd, file->path, probe, outcome ? NULL : error);
		if (r > 0 || probe->fd >= 0)
			return r > 0 ? r : FAIL_NO_MEMORY(error);
		outcome = outcome ?: r;
		if (r == -EIO) /* the helper was ended, and the event loop cannot wait for that once for each file */
			break;
	}
	return outcome;
}

static int find_function(struct session *session, const struct trigger *trigger, pid_t pid, const char *program,
			 struct source_probe *probe, struct ptbuf_error *error)
{
	const char *path = trigger->file ?: program;
	*probe = (struct source_probe){ .fd = -1, .min_duration = trigger->min_duration };

	int r = path ? search_path(session, trigger->symbol, pid ?: session->target.first_pid, path, probe, error)
		     : search_mapped_files(session, trigger->symbol, probe, error);
	if (r != 0)
		return MIN(r, 0);
	return FAIL(error, -EINVAL, "%s: there is no function '%s' in %s%s", trigger->text, trigger->symbol,
		    path ?: "the files that are mapped",
		    trigger->file ? "" : "; for one in another file, write SYMBOL@FILE");
}

static void on_hit(void *context, const struct probe_hit *hit, uint64_t age)
{
	struct probe_hit timed = *hit;
	timed.time = session_now(context) - age;
	session_on_probe(context, &timed);
}

static void on_drain(void *context)
{
	struct session *session = context;
	session->source->type->drain(session->source, false);
}

static void on_notice(void *context, const char *message)
{
	session_on_notice(context, message);
}

static int watch_probes(struct session *session, const struct probes *probes, struct ptbuf_error *error)
{
	static const struct probe_callbacks callbacks = { .hit = on_hit, .drain = on_drain, .notice = on_notice };
	struct probe_watcher *watcher;

	int r = probe_watcher_new(session->manager->loop, probes->items, probes->count, &callbacks, session, &watcher,
				  error);
	if (r < 0)
		return r;
	if (session->symbols.probe_watcher)
		probe_watcher_free(session->symbols.probe_watcher);
	session->symbols.probe_watcher = watcher;

	AUTO(record_queue_clear) struct record_queue sideband = { 0 };
	sideband_store_mappings(&session->sideband, 0, &sideband);
	VEC_FOREACH(entry, &sideband.entries) {
		for (size_t offset = 0; offset < entry->records.bytes.count;) {
			const struct perf_event_header *record = (const void *)(entry->records.bytes.items + offset);
			if (record->type == PERF_RECORD_MMAP2)
				probe_watcher_sideband(watcher, record);
			offset += record->size;
		}
	}
	return 0;
}

/* Nobody asked for this one, so a program that cannot be searched simply goes without. */
static void add_panic_probe(struct session *session, pid_t pid, const char *program, struct probes *probes)
{
	if (!program || probes->count == SESSION_MAX_PROBES || !panics_are_watched(session))
		return;
	struct source_probe probe = { .fd = -1 };
	struct ptbuf_error ignored;
	if (search_path(session, NULL, pid, program, &probe, &ignored) > 0) {
		probes->triggers[probes->count] = PANIC_PROBE;
		probes->items[probes->count++] = probe;
	} else {
		closep(&probe.fd);
		free((char *)probe.path);
	}
}

int session_arm_probes(struct session *session, pid_t pid, const char *program, struct ptbuf_error *error)
{
	AUTO(probes_freep) struct probes *probes = calloc(1, sizeof(*probes));
	if (!probes)
		return FAIL_NO_MEMORY(error);

	for (size_t i = 0; i < session->settings.triggers.count; i++) {
		const struct trigger *trigger = &session->settings.triggers.items[i];
		if (!trigger->symbol)
			continue;
		if (probes->count == SESSION_MAX_PROBES)
			return FAIL(error, -E2BIG, "a session can watch at most %d functions", SESSION_MAX_PROBES);
		probes->triggers[probes->count] = i;
		int r = find_function(session, trigger, pid, program, &probes->items[probes->count++], error);
		if (r < 0)
			return r;
	}
	add_panic_probe(session, pid, program, probes);
	if (probes->count == 0)
		return 0;

	struct source *source = session->source;
	int r = source->type->watches_processes ? source->type->set_probes(source, probes->items, probes->count, error)
						: watch_probes(session, probes, error);
	if (r >= 0)
		probes = TAKE_AND_SET(session->symbols.probes, probes);
	return r;
}

static int on_probe_timer(UNUSED sd_event_source *source, UNUSED uint64_t time, void *context)
{
	struct session *session = context;
	struct ptbuf_error error;

	session->source->type->drain(session->source, false);
	session->symbols.probe_timer = sd_event_source_disable_unref(session->symbols.probe_timer);
	if (!session->target.is_idle && session_arm_probes(session, 0, NULL, &error) < 0)
		sink_notice(&session->sink, "%s", error.message);
	return 0;
}

void session_arm_probes_soon(struct session *session)
{
	if (!settings_trigger(&session->settings, TRACE_TRIGGER_CALL) &&
	    !settings_trigger(&session->settings, TRACE_TRIGGER_SLOW))
		return;
	session->symbols.probe_timer = sd_event_source_disable_unref(session->symbols.probe_timer);
	sd_event_add_time_relative(session->manager->loop, &session->symbols.probe_timer, CLOCK_MONOTONIC,
				   MAPPING_QUIET_MS * NS_PER_MS / NS_PER_US, 1, on_probe_timer, session);
}

void session_unwatch_probes(struct session *session)
{
	if (session->symbols.probe_watcher)
		probe_watcher_free(TAKE(session->symbols.probe_watcher));
	session->symbols.probe_timer = sd_event_source_disable_unref(session->symbols.probe_timer);
}
