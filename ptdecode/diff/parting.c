/* SPDX-License-Identifier: MIT */
#include "ptdecode/diff/parting.h"

struct search {
	struct parting *parting;
	const path_list *paths;
};

/* Whose lines describe `address`: code that was patched keeps those of its file. NULL where nothing is mapped. */
static struct image *image_at(const struct mapping *mapping, uint64_t address)
{
	const struct function *function = mapping ? mapping_function(mapping, address) : NULL;
	return function ? function->image : NULL;
}

/* The inlined functions at `address`, and then the one that holds them. */
static int add_frames(struct parting *parting, struct step_names *names, const struct mapping *mapping,
		      uint64_t address, const char *name)
{
	struct source_frame sources[SOURCE_MAX_FRAMES] = { 0 };
	struct image *image = image_at(mapping, address);
	size_t count = image ? image_source_frames(image, address - mapping->bias, sources) : 0;
	for (size_t i = 0; i < MAX(count, 1); i++) {
		struct code_place place = { sources[i].function ?: name, sources[i], address, false };
		if (count && !names->lacks_source)
			place.is_own = scope_may_have_image(&names->map->scope, image) &&
				       scope_has(&names->map->scope, image, sources[i].path);
		else
			place.is_own = is_own_code(names, mapping, address);
		if (!VEC_PUSH(&parting->stack, place))
			return -ENOMEM;
	}
	return 0;
}

static int read_stack(struct parting *parting, struct step_names *names, const struct call_stack *stack, uint64_t ip)
{
	int r = 0;
	for (size_t i = stack->frames.count; r >= 0 && i-- > 1;) {
		const struct frame *frame = &stack->frames.items[i];
		r = add_frames(parting, names, ip ? space_find(stack->space, ip) : NULL, ip, frame_name(frame));
		/* Inside the call, since what follows it may belong to the next line. */
		ip = frame->return_address - (frame->return_address && !frame->in_handler);
	}
	if (r >= 0 && !parting->stack.count)
		r = add_frames(parting, names, NULL, ip, "[unknown]");
	for (size_t i = parting->stack.count; i-- > 0;)
		if (parting->stack.items[i].is_own)
			parting->deciding_frame = i;
	return r;
}

static struct turn describe_turn(const struct step_names *names, const struct step *step, const struct mapping *mapping,
				 uint64_t to)
{
	struct turn turn = { .kind = step->key.kind, .to = { .function = step->key.function, .address = to } };
	struct source_frame sources[SOURCE_MAX_FRAMES];
	struct image *image = turn.kind == STEP_CALL ? NULL : image_at(mapping, to);
	size_t count = image ? image_source_frames(image, to - mapping->bias, sources) : 0;
	/* The innermost line that is the program's own, or else the outermost. */
	for (size_t i = count; i-- > 0;)
		if (i + 1 == count || scope_has(&names->map->scope, image, sources[i].path))
			turn.to.source = sources[i];
	return turn;
}

static int part(struct walk *walk, const struct trace_thread *thread, uint32_t number, uint64_t to)
{
	const struct search *search = walk->context;
	const struct path *path = &search->paths->items[thread->index];
	const struct call_stack *stack = stacks_of_thread(walk->stacks, thread);
	const struct step *expected = step_numbered(walk->names, path->expected_step);
	struct parting *parting = search->parting;
	parting->thread = thread;
	parting->steps_in_common = path->steps_in_common;
	parting->good = describe_turn(walk->names, expected, expected->mapping, expected->to);
	parting->bad = describe_turn(walk->names, step_numbered(walk->names, number),
				     to ? space_find(stack->space, to) : NULL, to);
	return read_stack(parting, walk->names, stack, walk->positions.items[thread->index].ip);
}

static int check_step(struct walk *walk, uint32_t number, uint64_t to)
{
	const struct search *search = walk->context;
	const struct path *path = &search->paths->items[walk->run.thread->index];
	if (!path->differs || walk->current->steps != path->steps_in_common)
		return 0;
	return part(walk, walk->run.thread, number, to) ?: FLOW_STOP;
}

static int fatal_signal(const struct trace *trace, const struct trace_thread *thread)
{
	VEC_FOREACH(end, &trace_facts(trace)->ends)
		if (end->tid == thread->tid && end->signal)
			return end->signal;
	return 0;
}

/* When the paths that differ only stop short: the thread that took the others with it, else the oldest. */
static const struct trace_thread *thread_to_blame(const struct trace *trace, const path_list *paths)
{
	const struct trace_thread *blamed = NULL;
	for (size_t i = 0; i < paths->count; i++) {
		const struct trace_thread *thread = trace_thread(trace, i);
		if (paths->items[i].differs &&
		    (!blamed || (fatal_signal(trace, thread) && !fatal_signal(trace, blamed))))
			blamed = thread;
	}
	return blamed;
}

int parting_find(struct parting *ret, const path_list *bad, struct step_names *names, struct job *job)
{
	const struct trace_thread *blamed = thread_to_blame(job->trace, bad);
	if (!blamed)
		return 0;
	AUTO(stacks_freep) struct stacks *stacks = stacks_new(job->trace, NULL);
	if (!stacks)
		return -ENOMEM;
	struct search search = { ret, bad };
	AUTO(walk_free) struct walk walk = { .names = names, .stacks = stacks, .step = check_step, .context = &search };
	int r = walk_trace(&walk, job);
	if (r < 0 || ret->thread)
		return r;

	r = part(&walk, blamed, NO_STEP, 0);
	ret->bad.signal = fatal_signal(job->trace, blamed);
	return r;
}

void parting_free(struct parting *parting)
{
	VEC_FREE(&parting->stack);
}
