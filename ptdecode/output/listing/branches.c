/* SPDX-License-Identifier: MIT */
/* --format branches: each taken branch, and where the flow starts and stops. */
#include <inttypes.h>

#include "base/table.h"
#include "ptdecode/decoder/selection.h"
#include "ptdecode/output/listing/formats.h"
#include "ptdecode/output/listing/listing.h"

enum {
	HALF_SIZE = 2 * LISTING_MAX_NAME + 128 /* JSON's escapes may double the length of a name */
};

static const char *const kinds[] = {
	[FLOW_CONDITIONAL] = "jcc",    [FLOW_JUMP] = "jmp",      [FLOW_CALL] = "call", [FLOW_INDIRECT_JUMP] = "jmp",
	[FLOW_INDIRECT_CALL] = "call", [FLOW_RETURN] = "return", [FLOW_FAR] = "far",
};

/* The source or the target of a branch. */
struct branch_end {
	uint64_t ip;
	const struct mapping *mapping;
	const struct function *function;
};

/* A line is two halves: one says where a branch is, the other where it went. */
struct half_line {
	size_t size;
	char text[HALF_SIZE + COPY_WIDTH];
};

/* The two halves that a block can contribute to a line, formatted once and kept in its `note`. */
struct branch_note {
	uint32_t to_size;   /* the second half of a line that leads to this block */
	uint32_t from_size; /* the first half of a line for its branch, which follows that in `text` */
	char text[];
};

/* A thread's last branch, whose target is not known until its next block or event arrives. */
struct pending_branch {
	struct branch_end place;
	uint64_t end;
	uint8_t branch;
};

struct branch_listing {
	struct listing_writer listing;
	VEC(struct pending_branch) pending; /* by thread index */
	struct pending_branch *current;
	const struct space *space;
};

static struct branch_end place_at(const struct branch_listing *branches, uint64_t ip)
{
	const struct mapping *mapping = ip ? space_find(branches->space, ip) : NULL;
	return (struct branch_end){ ip, mapping, mapping ? mapping_function(mapping, ip) : NULL };
}

static char *append_json_place(char *to, struct writer *out, const struct branch_end *place, const char *key,
			       const char *function_key)
{
	AUTO(json_object_putp) struct json_object *object = json_object_new_object();
	const char *name = NULL;
	int length = place->function ? listing_name(place->function, &name) : 0;
	json_set_address(object, key, place->ip);
	if (name)
		put_member(object, function_key, json_object_new_string_len(name, length));
	else
		put_null(object, function_key);

	size_t size;
	const char *members = json_members(object, &size);
	if (members)
		return mempcpy(to, members, size);
	out->failure = -ENOMEM;
	return to;
}

static char *append_text_place(char *to, const struct branch_end *place)
{
	to += sprintf(to, "%12" PRIx64, place->ip);
	if (!place->function || place->function->kind == FUNCTION_UNKNOWN)
		return to;

	const char *name;
	int length = listing_name(place->function, &name);
	return to +
	       sprintf(to, " %.*s+0x%" PRIx64, length, name, place->ip - place->mapping->bias - place->function->start);
}

static void format_from(struct half_line *half, const struct listing_writer *listing, const char *kind,
			const struct branch_end *place)
{
	bool json = listing->json;
	char *next = half->text + sprintf(half->text, json ? "\"type\":\"branch\",\"kind\":\"%s\"," : "%-6s ", kind);
	next = json ? stpcpy(append_json_place(next, listing->out, place, "from", "from_function"), ",")
		    : stpcpy(append_text_place(next, place), " => ");
	half->size = (size_t)(next - half->text);
}

static void format_to(struct half_line *half, const struct listing_writer *listing, const struct branch_end *place)
{
	char *next = listing->json
			     ? stpcpy(append_json_place(half->text, listing->out, place, "to", "to_function"), "}\n")
			     : stpcpy(append_text_place(half->text, place), "\n");
	half->size = (size_t)(next - half->text);
}

static struct branch_end branch_place(const struct flow_block *block)
{
	return (struct branch_end){ flow_block_last_ip(block), block->mapping, block->function };
}

static __attribute__((noinline)) struct branch_note *make_note(struct flow_block *block,
							       const struct listing_writer *listing)
{
	struct half_line to, from;
	struct branch_end branch = branch_place(block);
	format_to(&to, listing, &(struct branch_end){ block->ip, block->mapping, block->function });
	format_from(&from, listing, kinds[block->branch] ?: "", &branch);

	struct branch_note *note = flow_note_alloc(block, sizeof(*note) + to.size + from.size + COPY_WIDTH);
	if (!note)
		return NULL;
	*note = (struct branch_note){ (uint32_t)to.size, (uint32_t)from.size };
	memcpy(mempcpy(note->text, to.text, to.size), from.text, from.size);
	return block->note = note;
}

static inline void write_line(struct listing_writer *listing, const char *from, size_t from_size, const char *to,
			      size_t to_size)
{
	char *next = listing_begin_line(listing, from_size + to_size);
	listing->out->next = copy_padded(copy_padded(next, from, from_size), to, to_size);
}

static void write_uncached(struct branch_listing *branches, const char *kind, struct branch_end from,
			   struct branch_end to)
{
	struct half_line first, second;
	format_from(&first, &branches->listing, kind, &from);
	format_to(&second, &branches->listing, &to);
	write_line(&branches->listing, first.text, first.size, second.text, second.size);
}

static inline bool was_taken(enum flow_branch branch, uint64_t end, uint64_t next_ip)
{
	return branch != FLOW_NO_BRANCH && (branch != FLOW_CONDITIONAL || next_ip != end);
}

static void complete_pending(void *context, uint64_t ip)
{
	struct branch_listing *branches = context;
	struct pending_branch *pending = branches->current;
	if (was_taken(pending->branch, pending->end, ip))
		write_uncached(branches, kinds[pending->branch], pending->place, place_at(branches, ip));
	pending->branch = FLOW_NO_BRANCH;
}

static int on_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct branch_listing *branches = context;
	if (!count)
		return 0;
	complete_pending(branches, blocks[0]->ip);

	for (size_t i = 1; i < count; i++) {
		struct flow_block *from = blocks[i - 1], *to = blocks[i];
		if (!was_taken(from->branch, from->end, to->ip))
			continue;
		const struct branch_note *first = from->note ?: make_note(from, &branches->listing);
		const struct branch_note *second = to->note ?: make_note(to, &branches->listing);
		if (UNLIKELY(!first || !second))
			return -ENOMEM;
		write_line(&branches->listing, first->text + first->to_size, first->from_size, second->text,
			   second->to_size);
	}

	const struct flow_block *last = blocks[count - 1];
	*branches->current = (struct pending_branch){ branch_place(last), last->end, last->branch };
	return 0;
}

static int on_event(void *context, const struct flow_event *event)
{
	struct branch_listing *branches = context;
	bool ends_flow = event->type == FLOW_EVENT_DISABLED || event->type == FLOW_EVENT_INTERRUPTED;
	bool is_gap = event->type == FLOW_EVENT_GAP || event->type == FLOW_EVENT_OLDEST;
	/*
	 * A gap for missing code is at the target of the pending branch. The exception is a compressed return whose
	 * call was in missing code: its target is unknown, and the gap is at the return itself.
	 */
	bool names_target = event->type == FLOW_EVENT_GAP && event->gap->cause == FLOW_GAP_MISSING_CODE &&
			    event->ip != branches->current->place.ip;
	if (ends_flow || names_target)
		complete_pending(branches, event->ip);
	else if (is_gap)
		branches->current->branch = FLOW_NO_BRANCH;

	listing_event(&branches->listing, event);
	if (event->type == FLOW_EVENT_ENABLED)
		write_uncached(branches, "start", place_at(branches, 0), place_at(branches, event->ip));
	else if (event->type == FLOW_EVENT_INTERRUPTED)
		write_uncached(branches, "async", place_at(branches, event->ip), place_at(branches, event->target));
	return 0;
}

static int on_run(void *context, const struct flow_run *run)
{
	struct branch_listing *branches = context;
	listing_begin_run(&branches->listing, run);
	branches->space = run->space;
	branches->current = TABLE_AT(&branches->pending, run->thread->index);
	return branches->current ? 0 : -ENOMEM;
}

int write_branches(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	struct branch_listing branches = { .listing = { .out = &printer->out, .json = printer->request->json } };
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
	while ((r = decoder_next_trace(decoder)) > 0 && (r = decode_blocks(decoder, &sink, complete_pending)) >= 0)
		branches.pending.count = 0;
	VEC_FREE(&branches.pending);
	return r;
}
