/* SPDX-License-Identifier: MIT */
#include <signal.h>

#include "base/text.h"
#include "ptdecode/flow/pages.h"
#include "ptdecode/options.h"
#include "ptdecode/output/format.h"

enum exit_code {
	EXIT_DECODED = 0,
	EXIT_NOT_DECODED = 1,
	EXIT_USAGE = 2,
	EXIT_INCOMPLETE = 3,
	EXIT_DIFFERENT = 4,
};

static enum exit_code complain(int failure, const struct ptbuf_error *error, enum exit_code code)
{
	tell_user("%s", failure != -ENOMEM && *error->message ? error->message : strerror(-failure));
	return code;
}

static enum exit_code refuse(int failure, const struct ptbuf_error *error)
{
	return complain(failure, error, failure == -EINVAL ? EXIT_USAGE : EXIT_NOT_DECODED);
}

static int write_output(struct job *job)
{
	const struct request *request = job->request;
	const struct format *format = request->format;
	if (format->opens_own_output)
		return format->write(job);

	int r = writer_open(&job->out, request->output_path, format->is_listing ? request->last : 0, &job->error);
	if (r < 0)
		return r;
	r = format->write(job);
	int failure = writer_close(&job->out, r >= 0);
	if (failure < 0)
		return FAIL(&job->error, failure, "cannot write %s: %s", request->output_path ?: "standard output",
			    strerror(-failure));
	return r;
}

static enum exit_code judge(const struct job *job)
{
	if (job->totals.differences) {
		tell_user("the engines differ on %s of %s segments; the first: %s",
			  format_count(job->totals.differences).text, format_count(job->totals.segments).text,
			  job->totals.first_difference.message);
		return EXIT_DIFFERENT;
	}
	if (job->found_difference)
		return EXIT_DIFFERENT;
	return job->request->strict && (job->gaps.count || job->damaged) ? EXIT_INCOMPLETE : EXIT_DECODED;
}

int main(int argc, char **argv)
{
	AUTO(request_free) struct request request;
	struct ptbuf_error error = { 0 };
	int r = options_parse(argc, argv, &request, &error);
	if (r)
		return r == OPTIONS_ANSWERED ? EXIT_DECODED : refuse(r, &error);

	pages_back_heap();
	AUTO(job_free) struct job job;
	r = job_init(&job, &request);
	if (r < 0)
		return refuse(r, &job.error);

	signal(SIGPIPE, SIG_IGN);
	r = write_output(&job);
	job_tell_losses(&job);

	/* A reader that has seen enough is no failure, unless the whole trace was to be checked. */
	if (r == -EPIPE && !request.strict && !request.flow.verify)
		return EXIT_DECODED;
	return r < 0 ? complain(r, &job.error, EXIT_NOT_DECODED) : judge(&job);
}
