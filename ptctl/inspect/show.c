/* SPDX-License-Identifier: MIT */
#include "base/error.h"
#include "base/vec.h"
#include "ptctl/commands.h"
#include "ptctl/inspect/saved_trace.h"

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
	AUTO(saved_trace_clear) struct saved_trace trace = {};
	int r = saved_trace_find(options->words[0], &trace, error);
	if (r < 0)
		return r;
	if (!trace.path && dup2(trace.fd, STDIN_FILENO) < 0)
		return FAIL_ERRNO(error, "cannot pass the trace on");
	return exec_decoder(options, trace.path ?: "-", error);
}

int run_show(const struct options *options)
{
	struct ptbuf_error error;
	return exit_code(show(options, &error), &error);
}
