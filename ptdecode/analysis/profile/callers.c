/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/profile/callers.h"

#include <uthash.h>

#include "ptdecode/decoder/selection.h"

enum {
	MAX_DEPTH = 256,
	MAX_FRAMES_KEPT = 1 << 21, /* in all stacks together */
};

/* A frame, and the address in it that the call above returns to. That decides which inlined functions are there. */
struct call_site {
	const struct function *function;
	uint64_t return_address;
	uint64_t guessed;
};

struct seen_stack {
	size_t index; /* in callers.stacks */
	UT_hash_handle hh;
	struct call_site sites[];
};

struct callers_pass {
	struct callers *callers;
	size_t depth;
	struct selector chooser;
	struct tail_callers waiting;
	struct seen_stack *seen;
	size_t frames_kept;
};

static void callers_pass_free(struct callers_pass *pass)
{
	struct seen_stack *seen = pass->seen;
	HASH_CLEAR(hh, pass->seen);
	while (seen)
		free(TAKE_AND_SET(seen, seen->hh.next));
	tail_callers_free(&pass->waiting);
	selector_free(&pass->chooser);
}

/* The function that jumped to the innermost frame, perhaps through a PLT stub. NULL when that frame was called. */
static const struct function *tail_caller_of(const struct callers_pass *pass, const struct call_stack *stack)
{
	const struct frame *top = VEC_LAST(&stack->frames);
	struct tail_chain chain = tail_callers_of(&pass->waiting, stack, stack->frames.count - 1);
	if (chain.count == MAX_TAIL_CALLERS)
		return top->replaced;
	for (size_t i = chain.count; i-- > 0;) {
		const struct frame *frame = &chain.items[i].frame;
		bool follows_stub = frame->replaced && frame->replaced->kind == FUNCTION_PLT_STUB;
		if (frame->function && frame->function->kind != FUNCTION_PLT_STUB &&
		    (!follows_stub || frame->function->kind != FUNCTION_UNKNOWN))
			return frame->function;
	}
	return NULL;
}

static int describe_callers(struct caller_stack *ret, const struct call_stack *stack,
			    const struct function *tail_caller, size_t depth)
{
	ending_frames *frames = &ret->frames;
	if (tail_caller &&
	    !VEC_PUSH(frames, (struct ending_frame){ .name = function_name(tail_caller), .function = tail_caller }))
		return -ENOMEM;

	size_t index = stack->frames.count - 2;
	for (; index > 0 && frames->count < depth; index--) {
		if (!VEC_RESERVE(frames, SOURCE_MAX_FRAMES))
			return -ENOMEM;
		frames->count += describe_frame_at(stack, index, 0, frames->items + frames->count);
	}
	ret->is_cut = index > 0 || frames->count > depth;
	frames->count = frames->capacity = MIN(frames->count, depth);
	if (frames->count)
		frames->items = reallocarray(frames->items, frames->count, sizeof(*frames->items)) ?: frames->items;
	return 0;
}

static int count_call(struct callers_pass *pass, const struct call_stack *stack, const struct function *tail_caller)
{
	struct call_site sites[MAX_DEPTH + 2];
	size_t count = 0;
	sites[count++] = (struct call_site){ .function = tail_caller };
	for (size_t index = stack->frames.count - 2; index > 0 && count <= pass->depth + 1; index--) {
		const struct frame *frame = &stack->frames.items[index];
		sites[count++] = (struct call_site){ frame->function, frame[1].return_address,
						     frame->guessed || index < stack->frames_in_doubt };
	}

	struct callers *callers = pass->callers;
	size_t size = count * sizeof(*sites);
	struct seen_stack *seen;
	HASH_FIND(hh, pass->seen, sites, size, seen);
	callers->calls++;
	if (seen) {
		callers->stacks.items[seen->index].calls++;
		return 0;
	}
	if (pass->frames_kept >= MAX_FRAMES_KEPT) {
		callers->unlisted_calls++;
		return 0;
	}

	pass->frames_kept += count;
	if (!VEC_PUSH(&callers->stacks, (struct caller_stack){ .calls = 1 }) || !(seen = malloc(sizeof(*seen) + size)))
		return -ENOMEM;
	seen->index = callers->stacks.count - 1;
	memcpy(seen->sites, sites, size);
	HASH_ADD_KEYPTR(hh, pass->seen, seen->sites, size, seen);
	return describe_callers(VEC_LAST(&callers->stacks), stack, tail_caller, pass->depth);
}

static int on_enter(void *context, struct call_stack *stack, struct frame *frame)
{
	struct callers_pass *pass = context;
	int chosen = selector_is_chosen(&pass->chooser, frame->function);
	if (chosen <= 0 || frame->origin == FRAME_FOUND)
		return MIN(chosen, 0);
	return count_call(pass, stack, tail_caller_of(pass, stack));
}

static int on_leave(void *context, struct call_stack *stack, UNUSED struct frame *frame, enum frame_end end)
{
	struct callers_pass *pass = context;
	if (end == FRAME_REPLACED)
		return MIN(tail_callers_add(&pass->waiting, stack), 0);
	tail_callers_take(&pass->waiting, stack);
	return 0;
}

static int by_names(const void *first, const void *second)
{
	const struct caller_stack *a = first, *b = second;
	int order = 0;
	for (size_t i = 0; !order && i < MIN(a->frames.count, b->frames.count); i++)
		order = strcmp(a->frames.items[i].name, b->frames.items[i].name)
				?: COMPARE(a->frames.items[i].guessed, b->frames.items[i].guessed);
	return order ?: COMPARE(a->frames.count, b->frames.count);
}

static int most_calls_first(const void *first, const void *second)
{
	const struct caller_stack *a = first, *b = second;
	return COMPARE(b->calls, a->calls) ?: by_names(a, b);
}

/* A line is kept only where all the calls came through it. */
static void merge_into(struct caller_stack *kept, struct caller_stack *same)
{
	kept->calls += same->calls;
	kept->is_cut |= same->is_cut;
	for (size_t i = 0; i < kept->frames.count; i++)
		if (kept->frames.items[i].source.line != same->frames.items[i].source.line)
			kept->frames.items[i].source.line = 0;
	VEC_FREE(&same->frames);
}

static void merge_and_sort(struct callers *callers)
{
	VEC_SORT(&callers->stacks, by_names);
	size_t kept = 0;
	VEC_FOREACH(stack, &callers->stacks) {
		if (kept && by_names(&callers->stacks.items[kept - 1], stack) == 0)
			merge_into(&callers->stacks.items[kept - 1], stack);
		else
			callers->stacks.items[kept++] = *stack;
	}
	callers->stacks.count = kept;
	VEC_SORT(&callers->stacks, most_calls_first);
}

int callers_find(struct callers *callers, struct decoder *decoder)
{
	const struct call_selection *wanted = &decoder->options->calls;
	AUTO(callers_pass_free)
	struct callers_pass pass = { .callers = callers,
				     .depth = MIN(wanted->depth ?: MAX_DEPTH, (uint32_t)MAX_DEPTH),
				     .chooser.selection.function = wanted->function };
	struct call_pass_options options = { .observer = { &pass, on_enter, on_leave, NULL }, .shows_all = true };
	int r = decode_all_calls(decoder, &options);
	if (r < 0)
		return r;
	notify_if_function_never_ran(decoder, &pass.chooser);
	merge_and_sort(callers);
	return 0;
}

void callers_free(struct callers *callers)
{
	VEC_FOREACH(stack, &callers->stacks)
		VEC_FREE(&stack->frames);
	VEC_FREE(&callers->stacks);
}
