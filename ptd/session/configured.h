/* SPDX-License-Identifier: MIT */
/* The sessions that the config names in its [session NAME] sections. */
#pragma once

#include "ptd/session/manager.h"

/* Finds the mistakes that show only in a whole session, and names their file and line. */
int configured_sessions_check(const struct config *config, bool checks_users, struct ptbuf_error *error);

/* Starts and stops configured sessions so that they match `manager->config`. Those that fail stay in view. */
void configured_sessions_apply(struct session_manager *manager);

/* Starts one that has failed before. */
void configured_session_retry(struct session_manager *manager, const char *name);
