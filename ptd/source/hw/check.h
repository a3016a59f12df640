/* SPDX-License-Identifier: MIT */
/* What the hw source refuses: in a config before anything is opened, and in a request when it opens. */
#pragma once

#include "ptd/source/hw/state.h"

/* The `check` of struct source_type. */
int hw_check(struct source_check *check, struct ptbuf_error *error);

/* Parses the request's event into hw->group and hw->config, and checks that the client and ptd may trace that. */
int hw_check_request(struct hw *hw, struct ptbuf_error *error);
