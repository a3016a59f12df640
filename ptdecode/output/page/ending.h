/* SPDX-License-Identifier: MIT */
/* The report on the page: its JSON and its text, tied to the timeline and to the source. */
#pragma once

#include "ptdecode/analysis/timeline/slices.h"
#include "ptdecode/output/common/printer.h"

/*
 * Adds to `data` the report's JSON, its `report_text`, and `sources`: by path and line number, the text around every
 * line that it names. Adds to `slices` a place for each of its steps.
 */
int page_add_ending(struct json_object *data, const struct printer *printer, struct slices *slices);

/* After slices_decode(): gives each step its `place`. */
void page_link_ending(struct json_object *data, const struct slices *slices);
