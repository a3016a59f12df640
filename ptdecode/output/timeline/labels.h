/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptdecode/analysis/timeline/timeline.h"

/* A small number for each distinct label, from 1, in the order in which they were first asked for. */
struct timeline_labels {
	VEC(uint32_t) numbers;
	uint32_t count;
};

/* 0 when memory ran out. `ret_text` gets the label if it is new, to be freed, and otherwise NULL. */
uint32_t timeline_label(struct timeline_labels *labels, const struct frame *frame, char **ret_text);
