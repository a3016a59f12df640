/* SPDX-License-Identifier: MIT */
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/vec.h"
#include "ptctl/client.h"
#include "ptctl/commands.h"

static int exec_decoder(const struct options *options, const char *trace, struct ptbuf_error *error)
{
	VEC(const char *) argv = {};
	bool fits = VEC_PUSH(&argv, "ptdecode") && (!options->json || VEC_PUSH(&argv, "--json"));
	for (char **word = options->command; fits && *word; word++)
		fits = VEC_PUSH(&argv, *word);
	if (fits && VEC_PUSH(&argv, trace) && VEC_PUSH(&argv, NULL))
		execv(DECODER, (char **)argv.items);
	int r = FAIL_ERRNO(error, "cannot run %s", DECODER);
	VEC_FREE(&argv);
	return r;
}

static int show(const struct options *options, struct ptbuf_error *error)
{
	/* A file here that is named like a session is more likely the program than a trace. */
	const char *trace = options->words[0];
	bool seems_file = trace && (strchr(trace, '/') || strstr(trace, ".bin"));
	if (seems_file && access(trace, R_OK) == 0)
		return exec_decoder(options, trace, error);

	AUTO(message_clear) struct message request = request_new("open", NULL);
	AUTO(message_clear) struct message reply = {};
	put_text(request.json, "trace", trace ? basename(trace) : NULL);
	int r = call_daemon(&request, &reply, error);
	struct stat status;
	if (r < 0 && trace && stat(trace, &status) == 0 && S_ISDIR(status.st_mode))
		return exec_decoder(options, trace, error);
	if (r == -EPTD_DOWN && seems_file && access(trace, R_OK) < 0)
		return FAIL_ERRNO(error, "cannot read %s", trace);
	if (r < 0)
		return r;
	const char *path = get_text(reply.json, "path");
	if (path && access(path, R_OK) == 0)
		return exec_decoder(options, path, error);
	if (dup2(message_fd(&reply, "trace"), STDIN_FILENO) < 0)
		return FAIL_ERRNO(error, "ptd sent no trace");
	return exec_decoder(options, "-", error);
}

int run_show(const struct options *options)
{
	struct ptbuf_error error;
	return conclude(show(options, &error), &error);
}
