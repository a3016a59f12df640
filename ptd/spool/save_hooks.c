/* SPDX-License-Identifier: MIT */
#include "ptd/spool/save_hooks.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/process.h"
#include "base/units.h"
#include "ptd/spool/spool.h"
#include "ptd/system/log.h"

#define SIGNATURE_LABEL "\nSignature "

enum {
	MAX_WAITING = 64, /* for each kind; each holds its trace open */
	MAX_REPORT_BYTES = 32 * KIB,
	MAX_FIELDS = 6,
};

struct hook_job {
	int trace; /* open, so that trimming the spool cannot take it from under us */
	char *path, *session;
	char *fields[MAX_FIELDS + 1];
};

struct hook_queue {
	struct save_hooks *hooks;
	bool is_for_reports;
	VEC(struct hook_job) jobs; /* the first is running while there is a `child` */
	sd_event_source *child;
	pid_t pid;
	int output; /* what a report printed */
};

struct save_hooks {
	sd_event *loop;
	const struct config *config;
	const struct helper_user *helper;
	struct signature_callback callback;
	struct hook_queue reports, commands;
};

static void job_clear(struct hook_job *job)
{
	closep(&job->trace);
	free(job->path);
	free(job->session);
	for (char **field = job->fields; *field; field++)
		free(*field);
}

static void drop_first(struct hook_queue *queue)
{
	queue->child = sd_event_source_disable_unref(queue->child);
	closep(&queue->output);
	queue->output = -1;
	job_clear(queue->jobs.items);
	memmove(queue->jobs.items, queue->jobs.items + 1, --queue->jobs.count * sizeof(*queue->jobs.items));
}

static const char *job_name(const struct hook_queue *queue)
{
	return queue->is_for_reports ? "the report" : "the on-save command";
}

static void describe_failure(const struct hook_queue *queue, const siginfo_t *end, struct ptbuf_error *ret)
{
	if (end->si_code == CLD_EXITED)
		error_describe(ret, 0, "exited with status %d", end->si_status);
	else if (end->si_status == SIGALRM)
		error_describe(ret, 0, "ran out of time: raise %s",
			       queue->is_for_reports ? "report-timeout" : "on-save-timeout");
	else
		error_describe(ret, 0, "was killed by SIG%s", sigabbrev_np(end->si_status) ?: "RT");
}

/* Passes on the signature in the first job's report. Returns whether that is to be logged. */
static bool tell_of_signature(const struct hook_queue *queue, const char *report, bool succeeded)
{
	const char *line = strstr(report, SIGNATURE_LABEL);
	const char *text = line ? line + strlen(SIGNATURE_LABEL) : "";
	char signature[SIGNATURE_SIZE];

	text += strspn(text, " ");
	snprintf(signature, sizeof(signature), "%.*s", (int)strcspn(text, "\n"), text);
	const struct signature_callback *callback = &queue->hooks->callback;
	return callback->call(callback->context, basename(queue->jobs.items->path),
			      line || succeeded ? signature : NULL);
}

static void log_outcome(const struct hook_queue *queue, const siginfo_t *end)
{
	bool succeeded = end->si_code == CLD_EXITED && end->si_status == 0;
	if (succeeded && !queue->is_for_reports)
		return;

	char output[MAX_REPORT_BYTES + 1] = "";
	ssize_t size = queue->is_for_reports ? pread(queue->output, output, MAX_REPORT_BYTES, 0) : 0;
	if (queue->is_for_reports && !tell_of_signature(queue, output, succeeded))
		return;
	while (size > 0 && output[size - 1] == '\n')
		size--;
	struct ptbuf_error failure = { "" };
	if (!succeeded)
		describe_failure(queue, end, &failure);

	const struct hook_job *job = queue->jobs.items;
	char *text;
	if (asprintf(&text, "%s for %s%s%s%s%.*s", job_name(queue), job->path, succeeded ? "" : " ", failure.message,
		     size > 0 ? ":\n" : "", (int)MAX(size, 0), output) < 0)
		return;
	log_entry(succeeded ? LOG_NOTICE : LOG_WARNING, text, (const char *const *)job->fields);
	free(text);
}

/* A helper leads a process group, which takes in whatever a shell command left running. */
static void kill_job(const struct hook_queue *queue)
{
	kill(-queue->pid, SIGKILL);
}

static void start_next(struct hook_queue *queue);

static int on_child_end(UNUSED sd_event_source *source, const siginfo_t *end, void *context)
{
	struct hook_queue *queue = context;
	if (end->si_code != CLD_EXITED)
		kill_job(queue);
	log_outcome(queue, end);
	drop_first(queue);
	start_next(queue);
	return 0;
}

static struct short_text decimal(uint64_t number)
{
	struct short_text text;
	snprintf(text.text, sizeof(text.text), "%" PRIu64, number);
	return text;
}

static int start_helper(struct hook_queue *queue, const struct hook_job *job, struct ptbuf_error *error)
{
	const struct config *config = queue->hooks->config;
	uint64_t timeout = queue->is_for_reports ? config->report_timeout : config->on_save_timeout;
	struct short_text seconds = decimal(timeout / NS_PER_S + (timeout % NS_PER_S > 0));
	struct short_text memory = decimal(config->report_memory ?: UINT64_MAX);
	struct helper_call call;
	if (queue->is_for_reports) {
		queue->output = memfd_create("ptd-report", MFD_CLOEXEC);
		if (queue->output < 0)
			return FAIL_ERRNO(error, "cannot make a file for it");
		call = (struct helper_call){
			{ "report", seconds.text, memory.text }, job->trace, queue->output, queue->output
		};
	} else if (config->on_save) {
		call = (struct helper_call){ { "run", seconds.text, config->on_save, job->session, job->path },
					     job->trace,
					     STDERR_FILENO,
					     STDERR_FILENO };
	} else {
		return FAIL(error, -ECANCELED, "it is no longer configured");
	}
	return helper_start(queue->hooks->helper, &call, &queue->pid, error);
}

static void end_job(const struct hook_queue *queue)
{
	kill_job(queue);
	waitpid(queue->pid, NULL, 0);
}

static int start_first(struct hook_queue *queue, struct ptbuf_error *error)
{
	int r = start_helper(queue, queue->jobs.items, error);
	if (r < 0)
		return r;
	r = sd_event_add_child(queue->hooks->loop, &queue->child, queue->pid, WEXITED, on_child_end, queue);
	if (r >= 0)
		return 0;
	end_job(queue);
	return FAIL(error, r, "cannot watch it: %s", strerror(-r));
}

static void start_next(struct hook_queue *queue)
{
	struct ptbuf_error error;
	while (!queue->child && queue->jobs.count && start_first(queue, &error) < 0) {
		log_line(LOG_WARNING, "%s for %s did not start: %s", job_name(queue), queue->jobs.items->path,
			 error.message);
		if (queue->is_for_reports)
			tell_of_signature(queue, "", false);
		drop_first(queue);
	}
}

/* A field that there is no memory for is left out. */
PRINTF_LIKE(2, 3) static void add_field(struct hook_job *job, const char *format, ...)
{
	char **field = job->fields;
	while (*field)
		field++;
	va_list arguments;
	va_start(arguments, format);
	if (vasprintf(field, format, arguments) < 0)
		*field = NULL;
	va_end(arguments);
}

static void add_fields(struct hook_job *job, const struct saved_trace *trace)
{
	add_field(job, "PTD_SESSION=%s", trace->session);
	add_field(job, "PTD_TRACE=%s", trace->path);
	add_field(job, "PTD_TRIGGER=%s", trace->trigger);
	if (trace->pid)
		add_field(job, "PTD_PID=%d", trace->pid);
	if (trace->signal && sigabbrev_np(trace->signal))
		add_field(job, "PTD_SIGNAL=SIG%s", sigabbrev_np(trace->signal));
	if (trace->unit)
		add_field(job, "OBJECT_SYSTEMD_UNIT=%s", trace->unit);
}

static int enqueue(struct hook_queue *queue, const struct saved_trace *trace, int fd, struct ptbuf_error *error)
{
	if (queue->jobs.count >= MAX_WAITING)
		return FAIL(error, -EBUSY, "%d others are waiting", MAX_WAITING);
	AUTO(job_clear)
	struct hook_job job = { .trace = fd < 0 ? open(trace->path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)
						: open(own_fd_path(fd).text, O_RDONLY | O_CLOEXEC) };
	if (job.trace < 0)
		return FAIL_ERRNO(error, "cannot open it");
	job.path = strdup(trace->path);
	job.session = strdup(trace->session);
	add_fields(&job, trace);
	if (!job.path || !job.session || !VEC_PUSH(&queue->jobs, job))
		return FAIL_NO_MEMORY(error);
	job = (struct hook_job){ .trace = -1 };
	return 0;
}

static void add_to(struct hook_queue *queue, const struct saved_trace *trace)
{
	struct ptbuf_error error;
	if (enqueue(queue, trace, -1, &error) < 0)
		log_line(LOG_WARNING, "%s for %s is skipped: %s", job_name(queue), trace->path, error.message);
	start_next(queue);
}

void save_hooks_add(struct save_hooks *hooks, const struct saved_trace *trace)
{
	if (trace->wants_report && hooks->config->report_timeout)
		add_to(&hooks->reports, trace);
	if (hooks->config->on_save)
		add_to(&hooks->commands, trace);
}

bool save_hooks_can_examine(const struct save_hooks *hooks)
{
	return hooks->config->report_timeout && hooks->reports.jobs.count < MAX_WAITING / 2;
}

int save_hooks_examine(struct save_hooks *hooks, const struct saved_trace *trace, int fd, struct ptbuf_error *error)
{
	int r = enqueue(&hooks->reports, trace, fd, error);
	if (r >= 0)
		start_next(&hooks->reports);
	return r;
}

int save_hooks_new(sd_event *loop, const struct config *config, const struct helper_user *helper,
		   struct signature_callback callback, struct save_hooks **ret, struct ptbuf_error *error)
{
	struct save_hooks *hooks = malloc(sizeof(*hooks));
	if (!hooks)
		return FAIL_NO_MEMORY(error);
	*hooks = (struct save_hooks){ .loop = loop,
				      .config = config,
				      .helper = helper,
				      .callback = callback,
				      .reports = { .hooks = hooks, .is_for_reports = true, .output = -1 },
				      .commands = { .hooks = hooks, .output = -1 } };
	*ret = hooks;
	return 0;
}

static void queue_clear(struct hook_queue *queue)
{
	if (queue->child)
		end_job(queue);
	while (queue->jobs.count)
		drop_first(queue);
	VEC_FREE(&queue->jobs);
}

void save_hooks_free(struct save_hooks *hooks)
{
	if (!hooks)
		return;
	queue_clear(&hooks->reports);
	queue_clear(&hooks->commands);
	free(hooks);
}
