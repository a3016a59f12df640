/* SPDX-License-Identifier: MIT */
#include <sys/socket.h>

#include "base/error.h"
#include "base/text.h"
#include "ptctl/client.h"
#include "ptctl/commands.h"
#include "ptctl/output.h"
#include "ptctl/session.h"
#include "ptctl/soft_client.h"

/* Well inside the time that systemd gives a service to start. */
static const struct timeval reply_timeout = { .tv_sec = 30 };

/* *ret_selection stays NULL unless the session uses the soft source. */
static int join(const struct options *options, const char *program, char **ret_selection, struct ptbuf_error *error)
{
	AUTO(client_close) struct client client = NO_CLIENT;
	AUTO(output_close) struct output output = NO_OUTPUT;
	AUTO(message_clear) struct message request = request_new("start", options->words[0]);
	AUTO(message_clear) struct message reply = {};
	AUTO(closep) int channel = soft_listen(error);
	put_flag(request.json, "join", true);

	int r = channel < 0 ? channel : request_add_settings(&request, options, error);
	if (r >= 0)
		r = request_add_command(&request, getpid(), options->command, program, channel, error);
	if (r >= 0)
		r = output_refuse_compression(options->output, error);
	if (r >= 0)
		r = output_refuse_command(options->output, options->command, program, error);
	if (r >= 0)
		r = output_leave_to(&output, options->output, &request, error);
	if (r >= 0)
		r = client_connect(&client, error);
	if (r < 0)
		return r;

	setsockopt(client.socket, SOL_SOCKET, SO_RCVTIMEO, &reply_timeout, sizeof(reply_timeout));
	r = client_call(&client, &request, &reply, error);
	if (r >= 0 && (!get_flag(reply.json, "joined") || get_flag(reply.json, "took_output")))
		r = output_commit(&output, error);
	if (r < 0 || !uses_soft_source(&reply))
		return r;
	return make_selection(channel, get_member(reply.json, "settings", json_type_object), ret_selection, error);
}

int run_exec(const struct options *options)
{
	char program[PATH_MAX];
	int code = find_command(options->command, program);
	if (code)
		return code;

	struct ptbuf_error error;
	AUTO(freep) char *selection = NULL;
	int r = join(options, program, &selection, &error);
	/* Under systemd the socket stays, and the next ptd answers. */
	if (r == -ESHUTDOWN)
		r = join(options, program, &selection, &error);
	if (r < 0 && r != -EPTD_DOWN && r != -ESHUTDOWN) {
		tell_user("%s", error.message);
		return EXIT_OWN_FAILURE;
	}
	if (r < 0)
		tell_user("running %s untraced: %s", options->command[0], error.message);
	if (names_standard_output(options->output))
		dup2(STDERR_FILENO, STDOUT_FILENO);
	return become_command(options->command, selection);
}
