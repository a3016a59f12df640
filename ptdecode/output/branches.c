/* SPDX-License-Identifier: MIT */
/* --format branches: each taken branch, and where the flow starts and stops. */
#include <inttypes.h>

#include "base/table.h"
#include "ptdecode/output/follow.h"
#include "ptdecode/output/format.h"
#include "ptdecode/output/listing.h"

enum {
	HALF_SIZE = 2 * LISTING_MAX_NAME + 128 /* JSON may double a name */
};

static const char *const kinds[] = {
	[FLOW_CONDITIONAL] = "jcc",    [FLOW_JUMP] = "jmp",      [FLOW_CALL] = "call", [FLOW_INDIRECT_JUMP] = "jmp",
	[FLOW_INDIRECT_CALL] = "call", [FLOW_RETURN] = "return", [FLOW_FAR] = "far",
};

struct place {
	uint64_t ip;
	const struct mapping *mapping;
	const struct function *function;
};

/* A line is two halves: one says where a branch is, the other where it went. */
struct half {
	size_t size;
	char text[HALF_SIZE + COPY_STRIDE];
};

struct block_note {
	uint32_t to_size;   /* the second half of a line that leads to this block */
	uint32_t from_size; /* the first half of a line for its branch, which follows that in `text` */
	char text[];
};

/* A thread's last branch, until it shows where it went. */
struct pending {
	struct place place;
	uint64_t end;
	uint8_t branch;
};

struct branches {
	struct listing listing;
	VEC(struct pending) pending; /* by thread index */
	struct pending *current;
	const struct space *space;
};

static struct place place_at(const struct branches *branches, uint64_t ip)
{
	const struct mapping *mapping = ip ? space_find(branches->space, ip) : NULL;
	return (struct place){ ip, mapping, mapping ? mapping_function(mapping, ip) : NULL };
}

static char *put_json_place(char *to, const struct place *place, const char *key, const char *function_key)
{
	AUTO(json_object_putp) struct json_object *object = json_object_new_object();
	const char *name = NULL;
	int length = place->function ? listing_name(place->function, &name) : 0;
	json_set_address(object, key, place->ip);
	json_object_object_add(object, function_key, name ? json_object_new_string_len(name, length) : NULL);

	size_t size;
	const char *members = json_members(object, &size);
	return members ? mempcpy(to, members, size) : to;
}

static char *put_text_place(char *to, const struct place *place)
{
	to += sprintf(to, "%12" PRIx64, place->ip);
	if (!place->function || place->function->kind == FUNCTION_UNKNOWN)
		return to;

	const char *name;
	int length = listing_name(place->function, &name);
	return to +
	       sprintf(to, " %.*s+0x%" PRIx64, length, name, place->ip - place->mapping->bias - place->function->start);
}

static void format_from(struct half *half, bool json, const char *kind, const struct place *place)
{
	char *next = half->text + sprintf(half->text, json ? "\"type\":\"branch\",\"kind\":\"%s\"," : "%-6s ", kind);
	next = json ? stpcpy(put_json_place(next, place, "from", "from_function"), ",")
		    : stpcpy(put_text_place(next, place), " => ");
	half->size = (size_t)(next - half->text);
}

static void format_to(struct half *half, bool json, const struct place *place)
{
	char *next = json ? stpcpy(put_json_place(half->text, place, "to", "to_function"), "}\n")
			  : stpcpy(put_text_place(half->text, place), "\n");
	half->size = (size_t)(next - half->text);
}

static struct place branch_place(const struct flow_block *block)
{
	return (struct place){ flow_block_last_ip(block), block->mapping, block->function };
}

static __attribute__((noinline)) struct block_note *make_note(struct flow_block *block, bool json)
{
	struct half to, from;
	struct place branch = branch_place(block);
	format_to(&to, json, &(struct place){ block->ip, block->mapping, block->function });
	format_from(&from, json, kinds[block->branch] ?: "", &branch);

	struct block_note *note = flow_note_alloc(block, sizeof(*note) + to.size + from.size + COPY_STRIDE);
	if (!note)
		return NULL;
	*note = (struct block_note){ (uint32_t)to.size, (uint32_t)from.size };
	memcpy(mempcpy(note->text, to.text, to.size), from.text, from.size);
	return block->note = note;
}

static inline void write_line(struct listing *listing, const char *from, size_t from_size, const char *to,
			      size_t to_size)
{
	char *next = listing_begin_line(listing, from_size + to_size);
	listing->out->next = copy_padded(copy_padded(next, from, from_size), to, to_size);
}

static void write_slowly(struct branches *branches, const char *kind, struct place from, struct place to)
{
	struct half first, second;
	format_from(&first, branches->listing.json, kind, &from);
	format_to(&second, branches->listing.json, &to);
	write_line(&branches->listing, first.text, first.size, second.text, second.size);
}

static inline bool was_taken(enum flow_branch branch, uint64_t end, uint64_t next_ip)
{
	return branch != FLOW_NO_BRANCH && (branch != FLOW_CONDITIONAL || next_ip != end);
}

static void complete_pending(void *context, uint64_t ip)
{
	struct branches *branches = context;
	struct pending *pending = branches->current;
	if (was_taken(pending->branch, pending->end, ip))
		write_slowly(branches, kinds[pending->branch], pending->place, place_at(branches, ip));
	pending->branch = FLOW_NO_BRANCH;
}

static int on_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct branches *branches = context;
	if (!count)
		return 0;
	complete_pending(branches, blocks[0]->ip);

	bool json = branches->listing.json;
	for (size_t i = 1; i < count; i++) {
		struct flow_block *from = blocks[i - 1], *to = blocks[i];
		if (!was_taken(from->branch, from->end, to->ip))
			continue;
		const struct block_note *first = from->note ?: make_note(from, json);
		const struct block_note *second = to->note ?: make_note(to, json);
		if (UNLIKELY(!first || !second))
			return -ENOMEM;
		write_line(&branches->listing, first->text + first->to_size, first->from_size, second->text,
			   second->to_size);
	}

	const struct flow_block *last = blocks[count - 1];
	*branches->current = (struct pending){ branch_place(last), last->end, last->branch };
	return 0;
}

static int on_event(void *context, const struct flow_event *event)
{
	struct branches *branches = context;
	bool ends_flow = event->type == FLOW_EVENT_DISABLED || event->type == FLOW_EVENT_INTERRUPTED;
	bool is_gap = event->type == FLOW_EVENT_GAP || event->type == FLOW_EVENT_OLDEST;
	/* The gap is at the branch itself when that is a return to a call in missing code, whose target is unknown. */
	bool names_target = event->type == FLOW_EVENT_GAP && event->gap->cause == FLOW_GAP_MISSING_CODE &&
			    event->ip != branches->current->place.ip;
	if (ends_flow || names_target)
		complete_pending(branches, event->ip);
	else if (is_gap)
		branches->current->branch = FLOW_NO_BRANCH;

	listing_event(&branches->listing, event);
	if (event->type == FLOW_EVENT_ENABLED)
		write_slowly(branches, "start", place_at(branches, 0), place_at(branches, event->ip));
	else if (event->type == FLOW_EVENT_INTERRUPTED)
		write_slowly(branches, "async", place_at(branches, event->ip), place_at(branches, event->target));
	return 0;
}

static int on_run(void *context, const struct flow_run *run)
{
	struct branches *branches = context;
	branches->listing.run = *run;
	listing_move(&branches->listing, run->thread->tid, run->time);
	branches->space = run->space;
	branches->current = TABLE_AT(&branches->pending, run->thread->index);
	return branches->current ? 0 : -ENOMEM;
}

int write_branches(struct job *job)
{
	struct branches branches = { .listing = { .out = &job->out, .json = job->request->json } };
	struct flow_sink sink = {
		.detail = FLOW_BLOCKS,
		.wants_functions = true,
		.wants_time = true,
		.context = &branches,
		.run = on_run,
		.event = on_event,
		.blocks = on_blocks,
	};
	int r;
	while ((r = job_next_trace(job)) > 0 && (r = follow_blocks(job, &sink, complete_pending)) >= 0)
		branches.pending.count = 0;
	VEC_FREE(&branches.pending);
	return r;
}
