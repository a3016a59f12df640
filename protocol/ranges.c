/* SPDX-License-Identifier: MIT */
#include "protocol/ranges.h"

#include "base/error.h"
#include "libptbuf/filter.h"
#include "objfile/demangle.h"

int message_add_ranges(struct message *message, const char *filter_text, struct ptbuf_error *error)
{
	AUTO(ptbuf_filter_closep) struct ptbuf_filter *filter = NULL;
	int r = filter_parse(filter_text, demangle_symbol, &filter, error);
	if (r < 0)
		return r;

	size_t count;
	const struct ptbuf_range *ranges = ptbuf_filter_ranges(filter, &count);
	for (size_t i = 0; r == 0 && i < count; i++) {
		struct json_object *range = json_object_new_object();
		put_text(range, "action", ranges[i].action == PTBUF_RANGE_STOP ? "stop" : "filter");
		put_number(range, "start", ranges[i].start);
		put_number(range, "size", ranges[i].size);
		if (ranges[i].fd >= 0) {
			char name[32];
			snprintf(name, sizeof(name), "range%zu", i);
			put_text(range, "file", name);
			r = message_add_fd(message, name, ranges[i].fd, error);
		}
		put_item(message->json, "ranges", range);
	}
	return r;
}
