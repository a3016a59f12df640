/* SPDX-License-Identifier: MIT */
#include "ptctl/client.h"
#include "ptctl/commands.h"
#include "ptctl/output.h"

static bool can_stream(const struct json_object *sessions)
{
	for (size_t i = 0; i < list_length(sessions); i++) {
		const struct json_object *session = json_object_array_get_idx(sessions, i);
		if (get_text(session, "source") && strcmp(get_text(session, "mode") ?: "", "full") == 0)
			return true;
	}
	return false;
}

int run_stream(const struct options *options)
{
	struct ptbuf_error error;
	AUTO(output_close) struct output output = NO_OUTPUT;
	AUTO(message_clear) struct message check = request_new("status", options->words[0]);
	AUTO(message_clear) struct message request = request_new("stream", options->words[0]);

	/* The answer to "stream" comes only at its end, which is too late to decide whether to replace the file. */
	AUTO(message_clear) struct message status = {};
	int r = call_daemon(&check, &status, &error);
	if (r < 0)
		return session_exit_code(r, &error, options->words[0]);
	r = output_refuse_compression(options->output, &error);
	if (r >= 0)
		r = output_add_to(&output, options->output ?: "-", &request, &error);
	if (r >= 0 && can_stream(get_member(status.json, "items", json_type_array)))
		r = output_commit(&output, &error);
	if (r >= 0)
		r = call_daemon(&request, NULL, &error);
	return exit_code(r == -EPIPE ? 0 : r, &error);
}
