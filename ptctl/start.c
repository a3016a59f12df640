/* SPDX-License-Identifier: MIT */
#include "ptctl/start.h"

#include "base/text.h"
#include "ptctl/client.h"
#include "ptctl/commands.h"
#include "ptctl/output.h"
#include "ptctl/session.h"

int start_session(const char *name, const struct options *options, struct ptbuf_error *error)
{
	AUTO(output_close) struct output output = NO_OUTPUT;
	AUTO(message_clear) struct message request = request_new("start", name);
	int r = request_add_settings(&request, options, error);
	if (r >= 0)
		r = output_refuse_compression(options->output, error);
	if (r >= 0)
		r = output_leave_to(&output, options->output, &request, error);
	if (r >= 0)
		r = call_daemon(&request, NULL, error);
	return r < 0 ? r : output_commit(&output, error);
}

int run_start(const struct options *options)
{
	struct ptbuf_error error;
	if (options_have_target(options))
		return exit_code(start_session(options->words[0], options, &error), &error);
	tell_user("a target is missing: give --pid, --unit, --cgroup or --cpu, or run: ptctl exec %s -- COMMAND",
		  options->words[0]);
	return EXIT_USAGE;
}
