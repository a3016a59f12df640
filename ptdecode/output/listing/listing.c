/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/listing/listing.h"

#include <inttypes.h>

#define STRINGIFY(value) #value
#define LINE_START(version) "{\"version\":" STRINGIFY(version) ",\"time\":"

enum {
	SECONDS_WIDTH = 6,
	TID_WIDTH = 8,
};

void listing_format_prefix(struct listing_writer *listing)
{
	char *next = listing->prefix;
	if (listing->json) {
		next = append_decimal(stpcpy(next, LINE_START(JSON_VERSION)), listing->time);
		next = stpcpy(next, ",\"tid\":");
		next = listing->tid < 0 ? stpcpy(next, "null") : append_decimal(next, (uint64_t)listing->tid);
		*next++ = ',';
	} else {
		if (listing->time)
			next = append_time(next, listing->time, SECONDS_WIDTH);
		if (listing->tid >= 0)
			next = stpcpy(append_padded_decimal(next, (uint64_t)listing->tid, TID_WIDTH, ' '), " ");
		*next++ = ' ';
	}
	listing->prefix_size = (size_t)(next - listing->prefix);
}

static void write_json_event(struct listing_writer *listing, const struct flow_event *event)
{
	AUTO(json_object_putp) struct json_object *line = json_new_document();
	put_number(line, "time", event->time);
	json_set_id(line, "tid", listing->tid);
	if (event->type == FLOW_EVENT_GAP) {
		struct gap_record record = gap_record_of(&listing->run, event);
		put_text_or_null(line, "type", "gap");
		gap_to_json(&record, line);
	} else if (event->type == FLOW_EVENT_PTWRITE) {
		char value[sizeof("0xffffffffffffffff")];
		snprintf(value, sizeof(value), "0x%" PRIx64, event->value);
		put_text_or_null(line, "type", "ptwrite");
		json_set_address(line, "address", event->ip);
		put_text_or_null(line, "value", value);
	} else {
		put_text_or_null(line, "type", "oldest");
	}
	json_write(listing->out, line);
}

static void write_text_event(struct listing_writer *listing, const struct flow_event *event)
{
	listing->out->next = listing_begin_line(listing, 0);
	if (event->type == FLOW_EVENT_GAP) {
		struct gap_record record = gap_record_of(&listing->run, event);
		writer_printf(listing->out, "[gap: %s]\n", gap_describe(&record).text);
	} else if (event->type == FLOW_EVENT_PTWRITE) {
		writer_printf(listing->out, "[ptwrite 0x%" PRIx64 " at 0x%" PRIx64 "]\n", event->value, event->ip);
	} else {
		writer_text(listing->out, "[the trace starts here, in mid-run]\n");
	}
}

void listing_event(struct listing_writer *listing, const struct flow_event *event)
{
	listing_move(listing, listing->run.thread->tid, event->time);
	if (event->type == FLOW_EVENT_GAP || event->type == FLOW_EVENT_PTWRITE || event->type == FLOW_EVENT_OLDEST)
		(listing->json ? write_json_event : write_text_event)(listing, event);
}

int listing_name(const struct function *function, const char **ret_name)
{
	*ret_name = function_name(function);
	return (int)text_fitting(*ret_name, LISTING_MAX_NAME);
}
