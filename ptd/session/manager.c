/* SPDX-License-Identifier: MIT */
#include "ptd/session/manager.h"

#include "ptd/session/resume.h"
#include "ptd/session/session.h"
#include "ptd/spool/save_hooks.h"
#include "ptd/spool/spool.h"
#include "ptd/trigger/crash.h"

enum {
	REVIEW_SECONDS = 10
};

void manager_exit_if_done(struct session_manager *manager)
{
	if (manager->is_closing && TAILQ_EMPTY(&manager->sessions) && LIST_EMPTY(&manager->open_traces))
		sd_event_exit(manager->loop, 0);
}

static int on_review_timer(UNUSED sd_event_source *timer, UNUSED uint64_t time, void *context)
{
	struct session_manager *manager = context;

	manager->review_timer = sd_event_source_disable_unref(manager->review_timer);
	for (struct session *session = TAILQ_FIRST(&manager->sessions), *next; session; session = next) {
		next = TAILQ_NEXT(session, link);
		if (session_retry_unit(session))
			manager_review_later(manager);
		session_free_if_done(session);
	}
	if (!manager->is_closing)
		failed_sessions_retry(manager);
	manager_exit_if_done(manager);
	return 0;
}

void manager_review_soon(struct session_manager *manager)
{
	manager->review_timer = sd_event_source_disable_unref(manager->review_timer);
	sd_event_add_time_relative(manager->loop, &manager->review_timer, CLOCK_MONOTONIC, 0, 1, on_review_timer,
				   manager);
}

void manager_review_later(struct session_manager *manager)
{
	if (!manager->review_timer)
		sd_event_add_time_relative(manager->loop, &manager->review_timer, CLOCK_MONOTONIC,
					   REVIEW_SECONDS * NS_PER_S / NS_PER_US, 0, on_review_timer, manager);
}

void manager_close(struct session_manager *manager)
{
	if (manager->crash_monitor)
		crash_monitor_flush(manager->crash_monitor); /* the next ptd cannot know of these crashes */
	manager->is_closing = true;
	for (struct session *session = TAILQ_FIRST(&manager->sessions), *next; session; session = next) {
		next = TAILQ_NEXT(session, link);
		session_stop(session, NULL);
	}
	manager_exit_if_done(manager);
}

void manager_forget_client(struct session_manager *manager, const struct session_client *client)
{
	open_traces_forget_client(manager, client);
	for (struct session *session = TAILQ_FIRST(&manager->sessions), *next; session; session = next) {
		next = TAILQ_NEXT(session, link);
		if (session->stop_client == client)
			session->stop_client = NULL;
		if (session->notice_client == client) {
			session->notice_client = NULL;
			/* It has tired of waiting for a pipe's reader. */
			if (session->is_stopping && session->output.is_set && !S_ISREG(session->output.status.st_mode))
				session_free(session);
			else
				session_stop(session, NULL);
		}
	}
}

void manager_clear(struct session_manager *manager)
{
	while (!TAILQ_EMPTY(&manager->sessions))
		session_free(TAILQ_FIRST(&manager->sessions));
	while (!LIST_EMPTY(&manager->failed))
		failed_session_free(LIST_FIRST(&manager->failed));
	while (!LIST_EMPTY(&manager->open_traces))
		open_trace_free(LIST_FIRST(&manager->open_traces));
	if (manager->crash_monitor)
		crash_monitor_free(manager->crash_monitor);
	if (manager->save_hooks)
		save_hooks_free(manager->save_hooks);
	if (manager->spool)
		spool_close(manager->spool);
	sd_event_source_disable_unref(manager->review_timer);
	config_clear(&manager->config);
	sd_event_unref(manager->loop);
}
