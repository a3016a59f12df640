/* SPDX-License-Identifier: MIT */
#include "ptd/control/replies.h"

#include "base/process.h"
#include "ptd/control/server.h"
#include "ptd/session/session.h"

enum {
	MAX_SURVIVORS = 64
};

static struct connection *connection_of(struct session_client *client)
{
	return (struct connection *)client;
}

static void on_notice(struct session_client *client, const char *text)
{
	connection_notify(connection_of(client), text);
}

static void on_saved(struct session_client *client, const char *session, const char *spool_path, uint64_t bytes)
{
	struct message ok = message_new("type", "ok");
	put_number(ok.json, "bytes", bytes);
	put_text(ok.json, "name", session);
	put_text(ok.json, "path", spool_path);
	connection_answer(connection_of(client), &ok);
}

/* The processes that were traced and still run. */
static void list_survivors(const struct session *session, struct json_object *reply)
{
	size_t count = 0;

	put_member(reply, "survivors", json_object_new_array());
	for (const struct traced_process *process = session->sideband.processes; process; process = process->hh.next) {
		if (process->has_ended || count == MAX_SURVIVORS || !process_is_alive(process->pid))
			continue;
		struct json_object *item = json_object_new_object();
		put_number(item, "pid", process->pid);
		put_untrusted(item, "comm", process->comm);
		count += put_item(reply, "survivors", item);
	}
}

static void on_stopped(struct session_client *client, const struct session *session)
{
	struct message ok = message_new("type", "ok");
	put_text(ok.json, "name", session->name);
	put_flag(ok.json, "saved", session->output.is_set && session->traces.saved_bytes > 0);
	put_number(ok.json, "bytes", session->traces.saved_bytes);
	put_number(ok.json, "losses", session->traces.counts.losses);
	if (session->triggers.first.kind)
		put_text(ok.json, "trigger", trigger_kind_name(session->triggers.first.kind));
	if (session->settings.full_mode)
		put_text(ok.json, "path", session->traces.last_path);
	list_survivors(session, ok.json);
	connection_answer(connection_of(client), &ok);
}

static void on_failed(struct session_client *client, int code, const struct ptbuf_error *error)
{
	connection_refuse(connection_of(client), code, error);
}

const struct session_client_ops reply_ops = {
	.notice = on_notice,
	.saved = on_saved,
	.stopped = on_stopped,
	.failed = on_failed,
};
