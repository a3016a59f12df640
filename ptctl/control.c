/* SPDX-License-Identifier: MIT */
/* The commands that are one request about a session: stop, pause, resume, filter and stream. */
#include "ptctl/client.h"
#include "ptctl/commands.h"
#include "ptctl/output.h"
#include "ptd/control/ranges.h"

/* Prints the path of any trace that it put in the spool. */
static int send_request(const struct options *options, const struct message *request)
{
	struct ptbuf_error error;
	AUTO(message_clear) struct message reply = {};
	int r = call_daemon(request, &reply, &error);
	if (r >= 0 && get_text(reply.json, "path"))
		puts(get_text(reply.json, "path"));
	return conclude_session(r, &error, options->words[0]);
}

static int send_bare(const struct options *options, const char *kind)
{
	AUTO(message_clear) struct message request = request_new(kind, options->words[0]);
	return send_request(options, &request);
}

int run_stop(const struct options *options)
{
	return send_bare(options, "stop");
}

int run_pause(const struct options *options)
{
	return send_bare(options, "pause");
}

int run_resume(const struct options *options)
{
	return send_bare(options, "resume");
}

int run_filter(const struct options *options)
{
	struct ptbuf_error error;
	AUTO(message_clear) struct message request = request_new("filter", options->words[0]);
	put_text(request.json, "filter", options->words[1]);
	int r = message_add_ranges(&request, options->words[1], &error);
	return r < 0 ? conclude(r, &error) : send_request(options, &request);
}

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
		return conclude_session(r, &error, options->words[0]);
	r = output_refuse_compression(options->output, &error);
	if (r >= 0)
		r = output_add_to(&output, options->output ?: "-", &request, &error);
	if (r >= 0 && can_stream(get_member(status.json, "items", json_type_array)))
		r = output_commit(&output, &error);
	if (r >= 0)
		r = call_daemon(&request, NULL, &error);
	return conclude(r == -EPIPE ? 0 : r, &error);
}
