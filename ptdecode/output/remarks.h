/* SPDX-License-Identifier: MIT */
/* What a trace tells beside its flow, in words and in JSON: PTWRITE values, asides, and a guest's coming and going. */
#pragma once

#include "ptdecode/flow/flow.h"
#include "ptdecode/output/json.h"

static inline bool is_remark(const struct flow_event *event)
{
	return event->type == FLOW_EVENT_PTWRITE || event->type == FLOW_EVENT_ASIDE || event->type == FLOW_EVENT_GUEST;
}

/* Static: "ptwrite", "pebs", "mwait", "guest", ... */
const char *remark_name(const struct flow_event *event);

struct remark_text {
	char text[320];
};

/* "mwait hints=0x21 extensions=0x1 at 0x40101e". Of many fields, only the first are given. */
struct remark_text remark_describe(const struct flow_event *event);

/* Adds `type`, `event`, `address`, and a PTWRITE's `value` or the others' `fields`. */
void remark_to_json(const struct flow_event *event, struct json_object *object);
