/* SPDX-License-Identifier: MIT */
/* The requests that only look: status, traces and open. */
#include <fcntl.h>

#include "base/error.h"
#include "ptd/control/requests.h"
#include "ptd/session/resume.h"
#include "ptd/session/session.h"
#include "ptd/spool/spool.h"
#include "ptd/topdown/topdown.h"
#include "tracefile/topdown.h"

static void put_topdown(const struct topdown *topdown, struct json_object *object)
{
	if (!topdown || !put_member(object, "topdown", json_object_new_array()))
		return;
	for (size_t i = 0; i < topdown_pmu_count(topdown); i++) {
		struct trace_record_topdown totals;
		const char *pmu = topdown_read(topdown, i, &totals);
		struct topdown_share shares[TOPDOWN_MAX_SHARES];
		size_t count = topdown_shares(&totals, shares);
		for (const struct topdown_share *share = shares; share < shares + count; share++) {
			struct json_object *item = json_object_new_object();
			put_text(item, "pmu", pmu);
			put_text(item, "name", share->name);
			put_number(item, "level", share->level);
			put_member(item, "percent", json_object_new_double(share->percent));
			put_item(object, "topdown", item);
		}
	}
}

static void send_item(struct connection *connection, struct json_object *item)
{
	struct message message = message_new("type", "item");
	put_member(message.json, "item", item);
	connection_send(connection, &message);
}

static void put_warnings(struct json_object *item, const struct session *session)
{
	struct ptbuf_error doubt = { "" };
	session_doubts_unit(session, &doubt);
	const struct ptbuf_error *warnings[] = { &doubt, &session->target.refusal, &session->state.not_resumed,
						 &session->state.write_failure };
	if (session->state.has_lost_output)
		put_item(item, "warnings", json_object_new_string(LOST_OUTPUT_WARNING));
	for (size_t i = 0; i < ARRAY_LENGTH(warnings); i++)
		if (warnings[i]->message[0])
			put_item(item, "warnings", untrusted_string(warnings[i]->message));
}

static struct json_object *describe_failure(const struct failed_session *failure)
{
	static const char *const counts[] = { "processes", "rings",  "ring_bytes", "bytes",
					      "wakeups",   "losses", "snapshots",  "suppressed" };
	struct json_object *item = json_object_new_object();
	put_text(item, "name", failure->name);
	put_number(item, "uid", failure->owner);
	put_text(item, "state", "failed");
	put_untrusted(item, "target", failure->target.text);
	put_list(item, "on");
	for (size_t i = 0; i < ARRAY_LENGTH(counts); i++)
		put_number(item, counts[i], 0);
	put_untrusted(item, "error", failure->reason.message);
	return item;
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
	put_text(item, "state", session->is_paused ? "paused" : session->target.is_idle ? "waiting" : "tracing");
	put_untrusted(item, "target", describe_target(session->settings.json, session->target.first_pid).text);
	put_text(item, "source", source ? source->type->name : NULL);
	put_text(item, "mode", session->settings.full_mode ? "full" : "snapshot");
	put_untrusted(item, "event", source ? source->event : session->settings.event);
	put_untrusted(item, "filter", session->symbols.filter_text);
	put_member(item, "on", json_object_new_array());
	VEC_FOREACH(trigger, &session->settings.triggers)
		put_item(item, "on", untrusted_string(trigger->text));
	put_number(item, "processes",
		   HASH_COUNT(session->sideband.processes) - session->sideband.ended_count -
			   !!sideband_store_find(&session->sideband, 0));
	put_topdown(session->request.topdown, item);
	put_number(item, "rings", counters.rings);
	put_number(item, "ring_bytes", counters.ring_bytes);
	put_number(item, "bytes", session->traces.counts.bytes);
	put_number(item, "wakeups", counters.wakeups);
	put_number(item, "losses", session->traces.counts.losses);
	put_number(item, "snapshots", session->traces.counts.snapshots);
	put_number(item, "suppressed", session->traces.counts.suppressed);
	put_untrusted(item, "last_trace", session->traces.last_path);
	put_untrusted(item, "error", session->traces.failure ? session->traces.failure_reason.message : NULL);
	put_warnings(item, session);
	return item;
}

int serve_status(struct exchange *exchange, struct ptbuf_error *error)
{
	struct connection *connection = exchange->connection;
	const char *name = get_text(exchange->request->json, "name");

	if (name && !session_find(connection->manager, name, &connection->rights) &&
	    !failed_session_find(connection->manager, name, &connection->rights))
		return FAIL(error, -ENOENT, "there is no session '%s'", name);
	for (struct session *session = TAILQ_FIRST(&connection->manager->sessions); session;
	     session = TAILQ_NEXT(session, link))
		if (session_is_visible(session, &connection->rights) && (!name || strcmp(name, session->name) == 0))
			send_item(connection, describe_session(session));
	for (const struct failed_session *failure = LIST_FIRST(&connection->manager->failed); failure;
	     failure = LIST_NEXT(failure, link))
		if (rights_cover(&connection->rights, failure->owner) && (!name || strcmp(name, failure->name) == 0))
			send_item(connection, describe_failure(failure));
	return 0;
}

static int list_own_traces(const struct connection *connection, struct spool_listing *ret, struct ptbuf_error *error)
{
	int r = connection->manager->spool ? spool_list(connection->manager->spool, ret, error) : 0;
	size_t kept = 0;

	VEC_FOREACH(entry, &ret->entries)
		if (rights_cover(&connection->rights, entry->owner))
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
	AUTO(spool_listing_clear) struct spool_listing listing = { 0 };
	int r = list_own_traces(exchange->connection, &listing, error);

	VEC_FOREACH(entry, &listing.entries) {
		struct json_object *item = json_object_new_object();
		put_untrusted(item, "name", entry->name);
		put_path(item, exchange->connection->manager->spool, entry);
		put_untrusted(item, "session", entry->session);
		put_untrusted(item, "trigger", entry->trigger);
		put_number(item, "uid", entry->owner);
		put_number(item, "bytes", entry->bytes);
		put_number(item, "time", entry->time / NS_PER_S);
		put_untrusted(item, "signature", entry->note.signature[0] ? entry->note.signature : NULL);
		put_number(item, "repeats", entry->note.repeats);
		put_number(item, "bystanders", entry->note.bystanders);
		send_item(exchange->connection, item);
	}
	return MIN(r, 0);
}

/* The session's latest fault in the minute before a signal that was sent, which is likely to have come of it. */
static const struct spool_entry *fault_before(const struct spool_listing *listing, const struct spool_entry *sent)
{
	const struct spool_entry *fault = NULL;
	VEC_FOREACH(entry, &listing->entries)
		if (entry < sent && sent->time - entry->time < 60 * NS_PER_S && entry->owner == sent->owner &&
		    strcmp(entry->session, sent->session) == 0 && strcmp(entry->trigger, "crash") == 0 &&
		    !entry->note.is_sent)
			fault = entry;
	return fault;
}

int serve_open(struct exchange *exchange, struct ptbuf_error *error)
{
	const char *name = get_text(exchange->request->json, "trace");
	const struct spool *spool = exchange->connection->manager->spool;
	const struct spool_entry *newest = NULL;

	AUTO(spool_listing_clear) struct spool_listing listing = { 0 };
	int r = list_own_traces(exchange->connection, &listing, error);
	if (r < 0)
		return r;
	VEC_FOREACH(entry, &listing.entries)
		if (!name || strcmp(name, entry->name) == 0 || strcmp(name, entry->session) == 0)
			newest = entry;
	if (!newest)
		return name ? FAIL(error, -ENOENT, "there is no trace '%s'", name)
			    : FAIL(error, -ENOENT, "no trace has been saved yet");
	if (newest->note.is_sent && strcmp(name ?: "", newest->name) != 0 && fault_before(&listing, newest)) {
		newest = fault_before(&listing, newest);
		connection_notify(
			exchange->connection,
			"this is the latest fault; ptctl traces also lists the processes that were killed after it");
	}

	AUTO(closep) int fd = openat(spool_folder_fd(spool), newest->name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
	if (fd < 0)
		return FAIL_ERRNO(error, "cannot open %s", newest->name);
	put_path(exchange->ok.json, spool, newest);
	return message_add_fd(&exchange->ok, "trace", fd, error);
}
