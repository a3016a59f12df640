/* SPDX-License-Identifier: MIT */
#include "ptd/spool/followup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/units.h"
#include "ptd/log.h"

enum {
	MAX_WAITING = 64, /* for each kind; each holds its trace open */
	MAX_REPORT_BYTES = 32 * KIB,
	MAX_FIELDS = 6,
};

struct job {
	int trace; /* open, so that trimming the spool cannot take it from under us */
	char *path, *session;
	char *fields[MAX_FIELDS + 1];
};

struct queue {
	struct followups *followups;
	bool is_for_reports;
	VEC(struct job) jobs; /* the first is running while there is a `child` */
	sd_event_source *child;
	pid_t pid;
	int output; /* what a report printed */
};

struct followups {
	sd_event *loop;
	const struct config *config;
	const struct helper_user *helper;
	struct queue reports, commands;
};

static void job_clear(struct job *job)
{
	closep(&job->trace);
	free(job->path);
	free(job->session);
	for (char **field = job->fields; *field; field++)
		free(*field);
}

static void drop_first(struct queue *queue)
{
	queue->child = sd_event_source_disable_unref(queue->child);
	closep(&queue->output);
	queue->output = -1;
	job_clear(queue->jobs.items);
	memmove(queue->jobs.items, queue->jobs.items + 1, --queue->jobs.count * sizeof(*queue->jobs.items));
}

static const char *job_name(const struct queue *queue)
{
	return queue->is_for_reports ? "the report" : "the on-save command";
}

static void describe_failure(const struct queue *queue, const siginfo_t *end, struct ptbuf_error *ret)
{
	if (end->si_code == CLD_EXITED)
		error_describe(ret, 0, "exited with status %d", end->si_status);
	else if (end->si_status == SIGALRM)
		error_describe(ret, 0, "ran out of time: raise %s",
			       queue->is_for_reports ? "report-timeout" : "on-save-timeout");
	else
		error_describe(ret, 0, "was killed by SIG%s", sigabbrev_np(end->si_status) ?: "RT");
}

static void log_outcome(const struct queue *queue, const siginfo_t *end)
{
	const struct job *job = queue->jobs.items;
	bool succeeded = end->si_code == CLD_EXITED && end->si_status == 0;
	if (succeeded && !queue->is_for_reports)
		return;

	char output[MAX_REPORT_BYTES];
	ssize_t size = queue->is_for_reports ? pread(queue->output, output, sizeof(output), 0) : 0;
	while (size > 0 && output[size - 1] == '\n')
		size--;
	struct ptbuf_error failure = { "" };
	if (!succeeded)
		describe_failure(queue, end, &failure);

	char *text;
	if (asprintf(&text, "%s for %s%s%s%s%.*s", job_name(queue), job->path, succeeded ? "" : " ", failure.message,
		     size > 0 ? ":\n" : "", (int)MAX(size, 0), output) < 0)
		return;
	log_entry(succeeded ? LOG_NOTICE : LOG_WARNING, text, (const char *const *)job->fields);
	free(text);
}

/* A helper leads a process group, which takes in whatever a shell command left running. */
static void kill_job(const struct queue *queue)
{
	kill(-queue->pid, SIGKILL);
}

static void start_next(struct queue *queue);

static int on_child_end(UNUSED sd_event_source *source, const siginfo_t *end, void *context)
{
	struct queue *queue = context;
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

static int start_helper(struct queue *queue, const struct job *job, struct ptbuf_error *error)
{
	const struct config *config = queue->followups->config;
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
	return helper_start(queue->followups->helper, &call, &queue->pid, error);
}

static void end_job(const struct queue *queue)
{
	kill_job(queue);
	waitpid(queue->pid, NULL, 0);
}

static int start_first(struct queue *queue, struct ptbuf_error *error)
{
	int r = start_helper(queue, queue->jobs.items, error);
	if (r < 0)
		return r;
	r = sd_event_add_child(queue->followups->loop, &queue->child, queue->pid, WEXITED, on_child_end, queue);
	if (r >= 0)
		return 0;
	end_job(queue);
	return FAIL(error, r, "cannot watch it: %s", strerror(-r));
}

static void start_next(struct queue *queue)
{
	struct ptbuf_error error;
	while (!queue->child && queue->jobs.count && start_first(queue, &error) < 0) {
		log_line(LOG_WARNING, "%s for %s did not start: %s", job_name(queue), queue->jobs.items->path,
			 error.message);
		drop_first(queue);
	}
}

/* A field that there is no memory for is left out. */
PRINTF_LIKE(2, 3) static void add_field(struct job *job, const char *format, ...)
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

static void add_fields(struct job *job, const struct saved_trace *trace)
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

static int enqueue(struct queue *queue, const struct saved_trace *trace, struct ptbuf_error *error)
{
	if (queue->jobs.count >= MAX_WAITING)
		return FAIL(error, -EBUSY, "%d others are waiting", MAX_WAITING);
	AUTO(job_clear) struct job job = { .trace = open(trace->path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK) };
	if (job.trace < 0)
		return FAIL_ERRNO(error, "cannot open it");
	job.path = strdup(trace->path);
	job.session = strdup(trace->session);
	add_fields(&job, trace);
	if (!job.path || !job.session || !VEC_PUSH(&queue->jobs, job))
		return FAIL_NO_MEMORY(error);
	job = (struct job){ .trace = -1 };
	return 0;
}

static void add_to(struct queue *queue, const struct saved_trace *trace)
{
	struct ptbuf_error error;
	if (enqueue(queue, trace, &error) < 0)
		log_line(LOG_WARNING, "%s for %s is skipped: %s", job_name(queue), trace->path, error.message);
	start_next(queue);
}

void followups_add(struct followups *followups, const struct saved_trace *trace)
{
	if (trace->wants_report && followups->config->report_timeout)
		add_to(&followups->reports, trace);
	if (followups->config->on_save)
		add_to(&followups->commands, trace);
}

int followups_new(sd_event *loop, const struct config *config, const struct helper_user *helper, struct followups **ret,
		  struct ptbuf_error *error)
{
	struct followups *followups = malloc(sizeof(*followups));
	if (!followups)
		return FAIL_NO_MEMORY(error);
	*followups = (struct followups){ .loop = loop,
					 .config = config,
					 .helper = helper,
					 .reports = { .followups = followups, .is_for_reports = true, .output = -1 },
					 .commands = { .followups = followups, .output = -1 } };
	*ret = followups;
	return 0;
}

static void queue_clear(struct queue *queue)
{
	if (queue->child)
		end_job(queue);
	while (queue->jobs.count)
		drop_first(queue);
	VEC_FREE(&queue->jobs);
}

void followups_free(struct followups *followups)
{
	if (!followups)
		return;
	queue_clear(&followups->reports);
	queue_clear(&followups->commands);
	free(followups);
}
