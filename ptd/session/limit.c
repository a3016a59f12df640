/* SPDX-License-Identifier: MIT */
#include "ptd/session/limit.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/signals.h"
#include "ptd/session/session.h"
#include "ptd/spool/save_hooks.h"
#include "ptd/spool/spool.h"

enum {
	NEW_KINDS_PER_INTERVAL = 32, /* a wild jump faults at another address each time */
	MAX_RECENT = 256,
	MAX_CANDIDATES = 8,
	CANDIDATES_PER_MINUTE = 60,
	BYSTANDER_SECONDS = 10, /* PostgreSQL follows its SIGQUIT with SIGKILL after 5 */
	PAGE_OFFSET_MASK = 0xfff,
};

struct site {
	char text[128];
};

struct recent_trace {
	uint64_t time; /* on CLOCK_MONOTONIC */
	struct site site;
	char name[NAME_MAX + 1];
};

struct candidate {
	struct session_client client; /* first, so that its callbacks can cast it */
	LIST_ENTRY(candidate) link;
	struct session *session;
	struct trace_record_trigger trigger;
	struct spool_draft draft;
	uint64_t bytes;
	enum {
		BEING_WRITTEN,
		WRITTEN,
		BEING_EXAMINED
	} stage;
};

/* A signal that a process sends itself, as abort() does, is its own doing. */
static bool is_sent(const struct trace_record_trigger *trigger)
{
	bool is_from_outside = trigger->flags & TRACE_TRIGGER_HAS_CODE && signal_has_sender(trigger->code) &&
			       (trigger->sender ? trigger->sender != trigger->pid : trigger->code != SI_TKILL);
	return trigger->kind == TRACE_TRIGGER_CRASH &&
	       (is_from_outside || trigger->signal == SIGKILL || trigger->signal == SIGQUIT);
}

/* An exit that only the flow can show to be a crash, as a Go program's with code 2. */
static bool is_doubtful(const struct trace_record_trigger *trigger)
{
	return trigger->kind == TRACE_TRIGGER_CRASH && !trigger->signal;
}

static bool is_fault(const struct trace_record_trigger *trigger)
{
	return trigger->kind == TRACE_TRIGGER_CRASH && !is_sent(trigger);
}

/* Of the address, only the place in its page is the same wherever the code is loaded. */
static struct site site_of(const struct trace_record_trigger *trigger, const char *text)
{
	struct site site;
	snprintf(site.text, sizeof(site.text), "%d %d %s", (int)trigger->signal,
		 is_fault(trigger) ? (int)(trigger->ip & PAGE_OFFSET_MASK) : -1, text);
	return site;
}

/* Forgets the traces that are older than the interval, and those that are gone or could not be written. */
static void forget_stale(struct session *session)
{
	struct session_limit *limit = &session->limit;
	uint64_t now = clock_ns(CLOCK_MONOTONIC);
	size_t kept = 0;

	VEC_FOREACH(trace, &limit->recent)
		if (now - trace->time < session->manager->config.rate_interval &&
		    trace + MAX_RECENT > VEC_LAST(&limit->recent) && spool_holds(session->manager->spool, trace->name))
			limit->recent.items[kept++] = *trace;
	limit->recent.count = kept;
}

/* These two return the name of the latest such trace, or NULL. */
static const char *find_by_site(const struct session *session, struct site site)
{
	for (size_t i = session->limit.recent.count; i-- > 0;)
		if (strcmp(session->limit.recent.items[i].site.text, site.text) == 0)
			return session->limit.recent.items[i].name;
	return NULL;
}

static const char *find_by_signature(const struct session *session, const char *signature)
{
	for (size_t i = session->limit.recent.count; i-- > 0;) {
		const char *name = session->limit.recent.items[i].name;
		if (strcmp(spool_note(session->manager->spool, name).signature, signature) == 0)
			return name;
	}
	return NULL;
}

static void remember(struct session *session, const struct trace_record_trigger *trigger, const char *text,
		     const char *name)
{
	struct recent_trace trace = { clock_ns(CLOCK_MONOTONIC), site_of(trigger, text), "" };
	snprintf(trace.name, sizeof(trace.name), "%s", name);
	(void)VEC_PUSH(&session->limit.recent, trace); /* without it, one repeat more is saved */
}

static void point_last_fault_at(struct session *session, const char *name)
{
	snprintf(session->limit.last_fault.trace, sizeof(session->limit.last_fault.trace), "%s", name ?: "");
}

/* `name` may be NULL or empty. */
static void count_against(const struct session *session, const char *name, uint64_t repeats, uint64_t bystanders)
{
	if (!name || !*name)
		return;
	struct trace_note note = spool_note(session->manager->spool, name);
	note.repeats += repeats;
	note.bystanders += bystanders;
	spool_set_note(session->manager->spool, name, &note);
}

static void hold_back(struct session *session, const char *like)
{
	session->traces.counts.suppressed++;
	count_against(session, like, 1, 0);
	if (rate_allows(&session->limit.notice_rate, 1, session->manager->config.rate_interval))
		sink_notice(&session->sink,
			    "triggers fire faster than rate-burst and rate-interval allow: repeats are not saved");
}

/* A server whose worker has crashed ends the others, whose traces show only that they were waiting. */
static bool is_bystander(const struct session *session, const struct trace_record_trigger *trigger)
{
	uint64_t fault_time = session->limit.last_fault.time;
	const struct traced_process *process = sideband_store_find(&session->sideband, trigger->pid);
	return is_sent(trigger) && (trigger->signal == SIGQUIT || trigger->signal == SIGKILL) && fault_time &&
	       clock_ns(CLOCK_MONOTONIC) - fault_time < BYSTANDER_SECONDS * NS_PER_S && !(process && process->is_first);
}

static bool may_examine(struct session *session)
{
	size_t count = 0;
	for (const struct candidate *other = LIST_FIRST(&session->limit.candidates); other;
	     other = LIST_NEXT(other, link))
		count++;
	return count < MAX_CANDIDATES && save_hooks_can_examine(session->manager->save_hooks) &&
	       rate_allows(&session->limit.candidate_rate, CANDIDATES_PER_MINUTE, 60 * NS_PER_S);
}

enum limit_verdict limit_judge(struct session *session, const struct trace_record_trigger *trigger, const char *text)
{
	const struct config *config = &session->manager->config;
	struct session_limit *limit = &session->limit;
	struct save_budget *budget = is_fault(trigger) ? &limit->faults : &limit->others;

	if (is_fault(trigger) && !is_doubtful(trigger)) {
		limit->last_fault.time = clock_ns(CLOCK_MONOTONIC);
		point_last_fault_at(session, NULL);
	}
	if (session->output.fd >= 0 || !session->manager->spool)
		return LIMIT_SAVE;
	forget_stale(session);
	if (config->rate_burst && is_bystander(session, trigger)) {
		session->traces.counts.suppressed++;
		count_against(session, limit->last_fault.trace, 0, 1);
		return LIMIT_HOLD_BACK;
	}

	bool wants_exits = settings_trigger(&session->settings, TRACE_TRIGGER_FAIL) ||
			   settings_trigger(&session->settings, TRACE_TRIGGER_EXIT);
	if (is_doubtful(trigger) && !wants_exits && may_examine(session))
		return LIMIT_EXAMINE;

	const char *like = find_by_site(session, site_of(trigger, text));
	if (rate_allows(&budget->all, config->rate_burst, config->rate_interval) ||
	    (!like && rate_allows(&budget->new_kinds, NEW_KINDS_PER_INTERVAL, config->rate_interval)))
		return LIMIT_SAVE;
	if (is_fault(trigger) && may_examine(session))
		return LIMIT_EXAMINE;
	if (is_fault(trigger))
		point_last_fault_at(session, like);
	hold_back(session, like);
	return LIMIT_HOLD_BACK;
}

static void candidate_free(struct candidate *candidate)
{
	struct session_manager *manager = candidate->session->manager;
	LIST_REMOVE(candidate, link);
	spool_end(manager->spool, &candidate->draft);
	free(candidate);
}

static void on_candidate_notice(struct session_client *client, const char *text)
{
	session_on_notice(((struct candidate *)client)->session, text);
}

static void on_candidate_failed(struct session_client *client, int code, const struct ptbuf_error *error)
{
	struct candidate *candidate = (struct candidate *)client;
	session_note_failure(candidate->session, code, error);
	candidate_free(candidate);
}

static void on_candidate_written(struct session_client *client, UNUSED const char *name, UNUSED const char *path,
				 uint64_t bytes)
{
	struct candidate *candidate = (struct candidate *)client;
	candidate->bytes = bytes;
	candidate->stage = WRITTEN;
}

static struct candidate *oldest_unexamined(const struct session *session)
{
	struct candidate *oldest = NULL;
	for (struct candidate *next = LIST_FIRST(&session->limit.candidates); next; next = LIST_NEXT(next, link))
		if (next->stage != BEING_EXAMINED)
			oldest = next;
	return oldest;
}

void limit_on_trace_done(struct session *session)
{
	struct candidate *candidate;
	while ((candidate = oldest_unexamined(session)) && candidate->stage == WRITTEN &&
	       !session_is_saving_up_to(session, candidate->trigger.time)) {
		struct saved_trace trace = session_describe_trace(session, &candidate->trigger, candidate->draft.path);
		struct ptbuf_error error;

		candidate->stage = BEING_EXAMINED;
		int r = save_hooks_examine(session->manager->save_hooks, &trace, candidate->draft.fd, &error);
		if (r < 0)
			on_candidate_failed(&candidate->client, r, &error);
	}
}

static int start_candidate(struct session *session, struct snapshot_order order, struct ptbuf_error *error)
{
	static const struct session_client_ops ops = { .notice = on_candidate_notice,
						       .saved = on_candidate_written,
						       .failed = on_candidate_failed };
	struct candidate *candidate = malloc(sizeof(*candidate));
	if (!candidate)
		return FAIL_NO_MEMORY(error);
	*candidate =
		(struct candidate){ .client.ops = &ops, .session = session, .trigger = *order.trigger, .draft.fd = -1 };
	LIST_INSERT_HEAD(&session->limit.candidates, candidate, link);

	int r = spool_begin(session->manager->spool, session->name, trigger_kind_name(order.trigger->kind),
			    session->rights.uid, &candidate->draft, error);
	order.fd = candidate->draft.fd;
	order.client = &candidate->client;
	if (r >= 0)
		r = session_start_snapshot(session, &order, NULL, error);
	if (r < 0) {
		candidate_free(candidate);
		return r;
	}
	session->traces.counts.snapshots--; /* until it is kept */
	point_last_fault_at(session, basename(candidate->draft.path));
	return 0;
}

int limit_start_snapshot(struct session *session, enum limit_verdict verdict, const struct snapshot_order *order,
			 const char *text, struct ptbuf_error *error)
{
	const char *path = NULL;
	if (verdict == LIMIT_EXAMINE)
		return start_candidate(session, *order, error);
	int r = session_start_snapshot(session, order, &path, error);
	if (r < 0 || !path)
		return r;

	remember(session, order->trigger, text, basename(path));
	if (is_fault(order->trigger))
		point_last_fault_at(session, basename(path));
	if (is_sent(order->trigger))
		spool_set_note(session->manager->spool, basename(path), &(struct trace_note){ .is_sent = true });
	return 0;
}

static void sign(const struct spool *spool, const char *name, const char *signature)
{
	struct trace_note note = spool_note(spool, name);
	snprintf(note.signature, sizeof(note.signature), "%s", signature);
	spool_set_note(spool, name, &note);
}

static bool keep(struct candidate *candidate, const char *signature)
{
	struct session *session = candidate->session;
	const char *path = candidate->draft.path;
	struct ptbuf_error error;

	sign(session->manager->spool, basename(path), signature);
	int r = spool_commit(session->manager->spool, &candidate->draft, &error);
	if (r < 0) {
		session_note_failure(session, r, &error);
		return false;
	}
	struct saved_trace trace = session_describe_trace(session, &candidate->trigger, path);
	trace.wants_report = false;
	remember(session, &candidate->trigger, "crash", basename(path));
	session->traces.counts.snapshots++;
	session_announce_trace(session, &trace, candidate->bytes);
	return true;
}

/* Returns whether it was kept. */
static bool decide_on(struct candidate *candidate, const char *signature)
{
	struct session *session = candidate->session;
	const char *name = basename(candidate->draft.path);
	const struct config *config = &session->manager->config;
	struct save_budget *budget = &session->limit.faults;

	if (is_doubtful(&candidate->trigger) && signature && !*signature)
		return false;
	signature = signature ?: "";
	forget_stale(session);
	const char *like = *signature ? find_by_signature(session, signature)
				      : find_by_site(session, site_of(&candidate->trigger, "crash"));
	if ((is_doubtful(&candidate->trigger) &&
	     rate_allows(&budget->all, config->rate_burst, config->rate_interval)) ||
	    (!like && rate_allows(&budget->new_kinds, NEW_KINDS_PER_INTERVAL, config->rate_interval)))
		return keep(candidate, signature);

	hold_back(session, like);
	count_against(session, like, 0, spool_note(session->manager->spool, name).bystanders);
	if (strcmp(session->limit.last_fault.trace, name) == 0)
		point_last_fault_at(session, like);
	return false;
}

static struct candidate *find_candidate(const struct session_manager *manager, const char *name)
{
	for (struct session *session = TAILQ_FIRST(&manager->sessions); session; session = TAILQ_NEXT(session, link))
		for (struct candidate *next = LIST_FIRST(&session->limit.candidates); next;
		     next = LIST_NEXT(next, link))
			if (strcmp(basename(next->draft.path), name) == 0)
				return next;
	return NULL;
}

bool limit_on_signature(void *context, const char *name, const char *signature)
{
	struct session_manager *manager = context;
	struct candidate *candidate = find_candidate(manager, name);
	if (!candidate) {
		if (signature && *signature)
			sign(manager->spool, name, signature);
		return true;
	}
	bool is_kept = decide_on(candidate, signature);
	candidate_free(candidate);
	manager_review_soon(manager); /* a session that is stopping waits for its candidates */
	return is_kept;
}

void limit_clear(struct session *session)
{
	while (!LIST_EMPTY(&session->limit.candidates)) {
		struct candidate *candidate = LIST_FIRST(&session->limit.candidates);
		open_traces_forget_client(session->manager, &candidate->client);
		candidate_free(candidate);
	}
	VEC_FREE(&session->limit.recent);
}
