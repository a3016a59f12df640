/* SPDX-License-Identifier: MIT */
/* Turns what a session reports into the replies of docs/protocol.md. */
#pragma once

#include "ptd/session/client.h"

/* For the `client` member of a struct connection. */
extern const struct session_client_ops reply_ops;
