/* SPDX-License-Identifier: MIT */
/* The events that is_instant() accepts, in words and in JSON. Perfetto calls them instant events. */
#pragma once

#include "ptdecode/flow/flow.h"
#include "ptdecode/output/common/json.h"

/* Static: "ptwrite", "pebs", "mwait", "guest", ... */
const char *instant_name(const struct flow_event *event);

struct instant_text {
	char text[320];
};

/* "mwait hints=0x21 extensions=0x1 at 0x40101e". Of many fields, only the first are given. */
struct instant_text instant_describe(const struct flow_event *event);

/* Adds `type`, `event`, `address`, and a PTWRITE's `value` or the others' `fields`. */
void instant_to_json(const struct flow_event *event, struct json_object *object);
