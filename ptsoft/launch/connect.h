/* SPDX-License-Identifier: MIT */
#pragma once

/* A close-on-exec connection to the ptd that a selection names, or -1 when the session is over. It needs no libc. */
int selection_connect(const char *selection);
