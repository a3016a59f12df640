/* SPDX-License-Identifier: MIT */
/* The requests that only look: status, traces and open. */
#include <fcntl.h>

#include "base/error.h"
#include "ptd/control/requests.h"
#include "ptd/session/session.h"
#include "ptd/spool/spool.h"
#include "ptd/topdown/topdown.h"

static void send_item(struct connection *client, struct json_object *item)
{
	struct message message = message_new("type", "item");
	put_member(message.json, "item", item);
	connection_send(client, &message);
}

static void put_target(struct json_object *item, const struct session *session)
{
	static const char *const keys[] = { "unit", "cgroup", "cpu" };
	char text[PATH_MAX] = "exec";

	if (session->first_pid)
		snprintf(text, sizeof(text), "pid %d", session->first_pid);
	for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
		if (get_text(session->settings.json, keys[i]))
			snprintf(text, sizeof(text), "%s %s", keys[i], get_text(session->settings.json, keys[i]));
	put_untrusted(item, "target", text);
}

static struct json_object *describe_session(struct session *session)
{
	struct json_object *item = json_object_new_object();
	struct source *source = session->source;
	if (source)
		source->type->drain(source, false);
	struct source_counters counters = source ? source->counters : (struct source_counters){ 0 };

	put_text(item, "name", session->name);
	put_number(item, "uid", session->rights.uid);
	put_text(item, "state", session->is_paused ? "paused" : session->is_idle ? "waiting" : "tracing");
	put_target(item, session);
	put_text(item, "source", source ? source->type->name : NULL);
	put_text(item, "mode", session->settings.full_mode ? "full" : "snapshot");
	put_untrusted(item, "event", source ? source->event : session->settings.event);
	put_untrusted(item, "filter", session->filter_text);
	put_member(item, "on", json_object_new_array());
	VEC_FOREACH(trigger, &session->settings.triggers)
		put_item(item, "on", untrusted_string(trigger->text));
	put_number(item, "processes",
		   HASH_COUNT(session->history.processes) - session->history.ended_count -
			   !!history_find(&session->history, 0));
	topdown_put_shares(session->request.topdown, item);
	put_number(item, "rings", counters.rings);
	put_number(item, "ring_bytes", counters.ring_bytes);
	put_number(item, "bytes", session->counts.bytes);
	put_number(item, "wakeups", counters.wakeups);
	put_number(item, "losses", session->counts.losses);
	put_number(item, "snapshots", session->counts.snapshots);
	put_number(item, "suppressed", session->counts.suppressed);
	put_untrusted(item, "last_trace", session->last_trace);
	put_untrusted(item, "error", session->failure ? session->failure_reason.message : NULL);
	return item;
}

int serve_status(struct exchange *exchange, struct ptbuf_error *error)
{
	struct connection *client = exchange->client;
	const char *name = get_text(exchange->request->json, "name");

	if (name && !session_find(client->daemon, name, &client->rights))
		return FAIL(error, -ENOENT, "there is no session '%s'", name);
	for (struct session *session = TAILQ_FIRST(&client->daemon->sessions); session;
	     session = TAILQ_NEXT(session, link))
		if (session_is_visible(session, &client->rights) && (!name || strcmp(name, session->name) == 0))
			send_item(client, describe_session(session));
	return 0;
}

static void listing_clear(struct spool_listing *listing)
{
	VEC_FREE(&listing->entries);
}

static int list_own_traces(const struct connection *client, struct spool_listing *ret, struct ptbuf_error *error)
{
	int r = client->daemon->spool ? spool_list(client->daemon->spool, ret, error) : 0;
	size_t kept = 0;

	VEC_FOREACH(entry, &ret->entries)
		if (rights_cover(&client->rights, entry->owner))
			ret->entries.items[kept++] = *entry;
	ret->entries.count = kept;
	return r;
}

static void put_path(struct json_object *object, const struct spool *spool, const struct spool_entry *entry)
{
	char path[PATH_MAX + NAME_MAX];
	snprintf(path, sizeof(path), "%s/%s", spool_path(spool), entry->name);
	put_text(object, "path", path);
}

int serve_traces(struct exchange *exchange, struct ptbuf_error *error)
{
	AUTO(listing_clear) struct spool_listing listing = { 0 };
	int r = list_own_traces(exchange->client, &listing, error);

	VEC_FOREACH(entry, &listing.entries) {
		struct json_object *item = json_object_new_object();
		put_untrusted(item, "name", entry->name);
		put_path(item, exchange->client->daemon->spool, entry);
		put_untrusted(item, "session", entry->session);
		put_untrusted(item, "trigger", entry->trigger);
		put_number(item, "uid", entry->owner);
		put_number(item, "bytes", entry->bytes);
		put_number(item, "time", entry->time / NS_PER_S);
		send_item(exchange->client, item);
	}
	return MIN(r, 0);
}

int serve_open(struct exchange *exchange, struct ptbuf_error *error)
{
	const char *name = get_text(exchange->request->json, "trace");
	const struct spool *spool = exchange->client->daemon->spool;
	const struct spool_entry *newest = NULL;

	AUTO(listing_clear) struct spool_listing listing = { 0 };
	int r = list_own_traces(exchange->client, &listing, error);
	if (r < 0)
		return r;
	VEC_FOREACH(entry, &listing.entries)
		if (!name || strcmp(name, entry->name) == 0 || strcmp(name, entry->session) == 0)
			newest = entry;
	if (!newest)
		return name ? FAIL(error, -ENOENT, "there is no trace '%s'", name)
			    : FAIL(error, -ENOENT, "no trace has been saved yet");

	AUTO(closep) int fd = openat(spool_folder_fd(spool), newest->name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
	if (fd < 0)
		return FAIL_ERRNO(error, "cannot open %s", newest->name);
	put_path(exchange->ok.json, spool, newest);
	return message_add_fd(&exchange->ok, "trace", fd, error);
}
