/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptdecode/analysis/timeline/timeline.h"

/* Sentences that say what a timeline leaves out. Each is "" when nothing of its kind was. */
struct dropped_notices {
	char calls[256];
	char instants[256];
};

/* Prints them on stderr, and returns them for the format to show inside its output too. */
struct dropped_notices tell_dropped(const struct timeline_plan *plan);
