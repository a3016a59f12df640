/* SPDX-License-Identifier: MIT */
/* A session: one source, the processes that it traces, what is known about them, and when to save it. */
#pragma once

#include "ptd/recording/sideband_store.h"
#include "ptd/session/limit.h"
#include "ptd/session/output.h"
#include "ptd/session/sideband.h"
#include "ptd/session/state.h"
#include "ptd/session/symbols.h"
#include "ptd/session/target.h"
#include "ptd/session/traces.h"
#include "ptd/session/triggers.h"

struct session {
	TAILQ_ENTRY(session) link;
	struct session_manager *manager;
	char name[SESSION_NAME_MAX + 1];
	struct rights rights; /* its owner's */
	struct settings settings;
	struct json_object *configuration; /* its section of the config, when it comes from there */
	bool is_owned;                     /* by a ptctl record: it ends when that client hangs up */
	bool is_quiet;                     /* its client does not want to hear of a fallback to another source */
	bool is_paused, is_stopping;

	struct session_client
		*notice_client; /* gets the notices: the owning client, or one whose request is being served */
	struct session_client *stop_client; /* waits for the session to stop */
	struct rate_limit notice_rate;

	struct sink sink;
	struct source_request request;
	struct source *source; /* NULL until there is something to trace */
	struct sideband_store sideband;

	/* Each of these belongs to the file of its name. */
	struct session_target target;
	struct session_symbols symbols;
	struct session_triggers triggers;
	struct session_limit limit;
	struct session_output output;
	struct session_traces traces;
	struct session_state state;
};

/* Checks the settings and the owner's rights and limits. It traces nothing yet. */
int session_new(struct session_manager *manager, const char *name, const struct rights *owner,
		const struct json_object *settings, struct session **ret, struct ptbuf_error *error);

/* Frees it at once, abandoning the traces that it is writing. */
void session_free(struct session *session);
DEFINE_CLEANUP(struct session *, session_free)

bool session_is_visible(const struct session *session, const struct rights *rights);

/* Names are each user's own. Root finds its own first, and then anybody's. */
struct session *session_find(struct session_manager *manager, const char *name, const struct rights *rights);

/* Ends tracing. The session is freed, and `client` told, when its traces are whole, which may be at once. */
void session_stop(struct session *session, struct session_client *client);

/* Frees the session if it is stopping and its last trace has been written. */
void session_free_if_done(struct session *session);

/* The present time on the sideband's clock, or 0 without a source. */
uint64_t session_now(struct session *session);

/* Callbacks of struct sink_ops. `context` is the session. */
void session_on_notice(void *context, const char *text);
void session_on_short_of_memory(void *context);
