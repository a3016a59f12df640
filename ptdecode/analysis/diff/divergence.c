/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/diff/divergence.h"

struct divergence_search {
	struct divergence *divergence;
	const path_list *paths;
};

/* The image whose lines describe `address`, which for patched code is the original file. NULL if nothing is mapped. */
static struct image *image_at(const struct mapping *mapping, uint64_t address)
{
	const struct function *function = mapping ? mapping_function(mapping, address) : NULL;
	return function ? function->image : NULL;
}

/* The inlined functions at `address`, and then the one that holds them. */
static int add_frames(struct divergence *divergence, struct step_table *table, const struct mapping *mapping,
		      uint64_t address, const char *name)
{
	struct source_frame sources[SOURCE_MAX_FRAMES] = { 0 };
	struct image *image = image_at(mapping, address);
	size_t count = image ? image_source_frames(image, address - mapping->bias, sources) : 0;
	for (size_t i = 0; i < MAX(count, 1); i++) {
		struct diff_location location = { sources[i].function ?: name, sources[i], address, false };
		if (count && !table->lacks_source)
			location.is_own = scope_may_have_image(&table->map->scope, image) &&
					  scope_has(&table->map->scope, image, sources[i].path);
		else
			location.is_own = is_own_code(table, mapping, address);
		if (!VEC_PUSH(&divergence->stack, location))
			return -ENOMEM;
	}
	return 0;
}

static int read_stack(struct divergence *divergence, struct step_table *table, const struct call_stack *stack,
		      uint64_t ip)
{
	int r = 0;
	for (size_t i = stack->frames.count; r >= 0 && i-- > 1;) {
		const struct frame *frame = &stack->frames.items[i];
		r = add_frames(divergence, table, ip ? space_find(stack->space, ip) : NULL, ip, frame_name(frame));
		/* Inside the call, since what follows it may belong to the next line. */
		ip = frame->return_address - (frame->return_address && !frame->in_handler);
	}
	if (r >= 0 && !divergence->stack.count)
		r = add_frames(divergence, table, NULL, ip, "[unknown]");
	for (size_t i = divergence->stack.count; i-- > 0;)
		if (divergence->stack.items[i].is_own)
			divergence->deciding_frame = i;
	return r;
}

static struct next_step describe_step(const struct step_table *table, const struct path_step *step,
				      const struct mapping *mapping, uint64_t to)
{
	struct next_step next = { .kind = step->key.kind, .to = { .function = step->key.function, .address = to } };
	struct source_frame sources[SOURCE_MAX_FRAMES];
	struct image *image = next.kind == STEP_CALL ? NULL : image_at(mapping, to);
	size_t count = image ? image_source_frames(image, to - mapping->bias, sources) : 0;
	/* The innermost line that is the program's own, or else the outermost. */
	for (size_t i = count; i-- > 0;)
		if (i + 1 == count || scope_has(&table->map->scope, image, sources[i].path))
			next.to.source = sources[i];
	return next;
}

static int record_divergence(struct step_decoder *steps, const struct trace_thread *thread, uint32_t number,
			     uint64_t to)
{
	const struct divergence_search *search = steps->context;
	const struct thread_path *path = &search->paths->items[thread->index];
	const struct call_stack *stack = stacks_of_thread(steps->stacks, thread);
	const struct path_step *expected = step_numbered(steps->table, path->expected_step);
	struct divergence *divergence = search->divergence;
	divergence->thread = thread;
	divergence->steps_in_common = path->steps_in_common;
	divergence->good = describe_step(steps->table, expected, expected->mapping, expected->to);
	divergence->bad = describe_step(steps->table, step_numbered(steps->table, number),
					to ? space_find(stack->space, to) : NULL, to);
	return read_stack(divergence, steps->table, stack, steps->positions.items[thread->index].ip);
}

static int check_step(struct step_decoder *steps, uint32_t number, uint64_t to)
{
	const struct divergence_search *search = steps->context;
	const struct thread_path *path = &search->paths->items[steps->run.thread->index];
	if (!path->differs || steps->current->steps != path->steps_in_common)
		return 0;
	return record_divergence(steps, steps->run.thread, number, to) ?: FLOW_STOP;
}

static int fatal_signal(const struct trace *trace, const struct trace_thread *thread)
{
	VEC_FOREACH(end, &trace_facts(trace)->ends)
		if (end->tid == thread->tid && end->signal)
			return end->signal;
	return 0;
}

/* The thread to report if every differing path merely ends early: one that died of a signal, else the oldest. */
static const struct trace_thread *first_to_stop(const struct trace *trace, const path_list *paths)
{
	const struct trace_thread *stopped = NULL;
	for (size_t i = 0; i < paths->count; i++) {
		const struct trace_thread *thread = trace_thread(trace, i);
		if (paths->items[i].differs &&
		    (!stopped || (fatal_signal(trace, thread) && !fatal_signal(trace, stopped))))
			stopped = thread;
	}
	return stopped;
}

int divergence_find(struct divergence *ret, const path_list *bad, struct step_table *table, struct decoder *decoder)
{
	const struct trace_thread *stopped = first_to_stop(decoder->trace, bad);
	if (!stopped)
		return 0;
	AUTO(stacks_freep) struct stacks *stacks = decoder_new_stacks(decoder, NULL);
	if (!stacks)
		return -ENOMEM;
	struct divergence_search search = { ret, bad };
	AUTO(step_decoder_free)
	struct step_decoder steps = { .table = table, .stacks = stacks, .step = check_step, .context = &search };
	int r = step_decoder_run(&steps, decoder);
	if (r < 0 || ret->thread)
		return r;

	r = record_divergence(&steps, stopped, NO_STEP, 0);
	ret->bad.signal = fatal_signal(decoder->trace, stopped);
	return r;
}

void divergence_free(struct divergence *divergence)
{
	VEC_FREE(&divergence->stack);
}
