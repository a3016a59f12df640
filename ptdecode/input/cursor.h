/* SPDX-License-Identifier: MIT */
/* A cursor over a trace's bytes. */
#pragma once

#include "base/cursor.h"

/* The first PSB packet, or NULL. */
static inline const uint8_t *cursor_find_psb(struct cursor cursor)
{
	static const char psb[] = "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
	return cursor.left ? memmem(cursor.next, cursor.left, psb, sizeof(psb) - 1) : NULL;
}
