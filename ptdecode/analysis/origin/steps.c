/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/origin/steps.h"

#include <string.h>

#include "ptdecode/analysis/origin/variables.h"
#include "ptdecode/calls/roles.h"

enum {
	MAX_STEPS = 32,
	MAX_DESCRIBED_HOPS = 512, /* half from each end of a longer trail */
	MAX_LIBRARY_DEPTH = 32,
	MAX_POINTER_DISTANCE = 8, /* instructions between the load of a pointer and its use */
	MAX_POINTER_DEPTH = 3,
};

struct describer {
	struct origin *origin;
	const struct trace *trace;
	const struct window *window;
	struct frame_rules rules;
};

static const struct known_instruction *instruction_at(const struct describer *describer, size_t step)
{
	return describer->window->steps.items[step].instruction;
}

static struct code_place place_of(const struct known_instruction *instruction)
{
	return (struct code_place){ instruction->function->image, instruction->ip - instruction->mapping->bias };
}

static bool find_in_memory(struct describer *describer, size_t step, const struct address_form *form, unsigned depth,
			   struct variable *ret);

/* Unoptimised code has no variable in a register, but has just loaded one. */
static bool find_in_register(struct describer *describer, size_t step, uint8_t number, unsigned depth,
			     struct variable *ret)
{
	if (number >= X86_GENERAL_REGISTERS)
		return false;
	if (variable_in_register(place_of(instruction_at(describer, step)), x86_dwarf_number(number), ret))
		return true;

	const struct executed *steps = describer->window->steps.items;
	for (size_t i = step; depth < MAX_POINTER_DEPTH && i-- > 0 && step - i <= MAX_POINTER_DISTANCE;) {
		const struct effects *effects = steps[i].instruction ? &steps[i].instruction->effects : NULL;
		if (!effects || steps[i].thread != steps[step].thread || effects->is_call || effects->is_return)
			break;
		if (!(effects->writes & REGISTER_BIT(number)))
			continue;
		if (effects->operation != OPERATION_COPY || effects->copy_count != 1 || effects->stack_change)
			break;
		return effects->copies->from == X86_MEMORY
			       ? find_in_memory(describer, i, &effects->load, depth + 1, ret)
			       : find_in_register(describer, i, effects->copies->from, depth + 1, ret);
	}
	return false;
}

static bool find_in_memory(struct describer *describer, size_t step, const struct address_form *form, unsigned depth,
			   struct variable *ret)
{
	const struct known_instruction *instruction = instruction_at(describer, step);
	struct code_place place = place_of(instruction);
	if (form->index != X86_NONE || form->is_opaque || form->is_thread_local)
		return false;
	if (form->base == X86_NONE)
		return variable_at_address(place, (uint64_t)form->displacement - instruction->mapping->bias, form->size,
					   ret);
	return variable_in_frame(place, &describer->rules, x86_dwarf_number(form->base), form->displacement, form->size,
				 ret) ||
	       (find_in_register(describer, step, form->base, depth, ret) &&
		variable_dereference(ret, form->displacement, form->size));
}

static bool find_variable(struct describer *describer, const struct hop *hop, struct variable *ret)
{
	const struct effects *effects = &instruction_at(describer, hop->step)->effects;
	bool is_made = hop->action >= ACTION_SET && hop->action <= ACTION_OVERWRITTEN;
	if ((hop->action == ACTION_STORED || is_made) && effects->store.size)
		return !effects->stack_change && find_in_memory(describer, hop->step, &effects->store, 0, ret);
	if (hop->from == X86_MEMORY)
		return !effects->is_return && find_in_memory(describer, hop->step, &effects->load, 0, ret);
	return find_in_register(describer, hop->step, hop->from, 0, ret);
}

/* Names the function that the call at `step` entered, as the program spelt it. */
static void name_callee(const struct describer *describer, size_t step, struct origin_step *ret)
{
	const struct executed *call = &describer->window->steps.items[step], *next = call + 1;
	while (next <= VEC_LAST(&describer->window->steps) && next->thread != call->thread)
		next++;
	if (next > VEC_LAST(&describer->window->steps) || !next->instruction)
		return;
	snprintf(ret->callee, sizeof(ret->callee), "%s", function_name(next->instruction->function));
	if (next->instruction->function->kind == FUNCTION_PLT_STUB && *ret->callee != '@')
		*strchrnul(ret->callee, '@') = '\0';
}

/* The program's own call that a library's step belongs to; or the step itself. */
static size_t find_own_step(const struct describer *describer, size_t step)
{
	size_t call = step;
	for (unsigned depth = 0; call != SIZE_MAX && depth < MAX_LIBRARY_DEPTH; depth++) {
		if (!instruction_at(describer, call)->is_library)
			return call;
		call = find_call(describer->window, call);
	}
	return step;
}

static struct origin_step locate(const struct describer *describer, const struct hop *hop, size_t step)
{
	size_t own = find_own_step(describer, step);
	const struct known_instruction *instruction = instruction_at(describer, own);
	struct origin_step located = {
		.action = hop->action,
		.function = instruction->function->whole,
		.function_name = function_name(instruction->function->whole),
		.tid = trace_thread(describer->trace, describer->window->steps.items[own].thread)->tid,
		.thread_index = describer->window->steps.items[own].thread,
		.at_instruction = describer->window->steps.items[own].position,
		.is_certain = hop->is_certain,
	};
	if (instruction->effects.is_call && (own != step || hop->action == ACTION_PASSED))
		name_callee(describer, own, &located);

	struct source_frame frames[SOURCE_MAX_FRAMES];
	struct code_place place = place_of(instruction);
	size_t count = image_source_frames(place.image, place.address, frames), shown = 0;
	while (shown + 1 < count && path_is_system_header(frames[shown].path))
		shown++;
	if (count) {
		located.source = frames[shown];
		located.function_name = frames[shown].function ?: located.function_name;
	}
	return located;
}

/* A function's `ret` has the line of its closing brace. The `return` is where it got the value. */
static size_t find_return_statement(const struct describer *describer, const struct hop *hop, const struct hop *next)
{
	if (!next || instruction_at(describer, hop->step)->is_library)
		return hop->step;
	if (next->action == ACTION_RETURNED)
		return MIN(find_call(describer->window, next->step), hop->step);
	return next->depth == hop->depth ? next->step : hop->step;
}

static bool is_same_line(const struct origin_step *a, const struct origin_step *b)
{
	return a->function == b->function && a->source.path == b->source.path && a->source.line == b->source.line &&
	       a->tid == b->tid && a->follows_pointer == b->follows_pointer;
}

/* Whether a hop only carries out what its neighbours tell: a move between registers, or to or from a frame. */
static bool is_plumbing(const struct describer *describer, const struct hop *hop, const struct hop *end,
			const struct variable *variable)
{
	const struct executed *executed = &describer->window->steps.items[hop->step];
	const struct effects *effects = &executed->instruction->effects;
	if (hop->action == ACTION_COPIED || hop->action == ACTION_RESTORED)
		return true;
	if (executed->instruction->is_library)
		return hop->action == ACTION_LOADED || hop->action == ACTION_OFFSET || hop->action == ACTION_PASSED ||
		       (hop->action == ACTION_STORED && executed->store->region == REGION_STACK &&
			(effects->store.base == X86_RSP || effects->store.base == X86_RBP));
	if (hop->action == ACTION_LOADED)
		return effects->load.base == X86_RSP ||
		       (effects->load.base == X86_RBP &&
			(variable->is_local || executed->load->region == REGION_STACK));
	if (hop->action != ACTION_STORED)
		return false;

	const struct hop *next = hop + 1;
	while (next < end && next->action == ACTION_COPIED)
		next++;
	return effects->stack_change || (effects->store.base == X86_RSP && !*variable->name) ||
	       (variable->is_parameter && next < end && next->action == ACTION_PASSED);
}

/* Of the things that one line did, the step tells the one that stands latest here. */
static int rank_of(enum origin_action action)
{
	static const int ranks[] = {
		[ACTION_OFFSET] = 1,   [ACTION_LOADED] = 2,      [ACTION_PASSED] = 3,   [ACTION_STORED] = 4,
		[ACTION_RETURNED] = 5, [ACTION_SET] = 2,         [ACTION_COMPUTED] = 2, [ACTION_CHOSEN] = 2,
		[ACTION_RECEIVED] = 6, [ACTION_OVERWRITTEN] = 6, [ACTION_FREED] = 7,    [ACTION_USED] = 8
	};
	return ranks[action];
}

static void merge(struct origin_step *step, const struct origin_step *earlier, bool is_shown)
{
	if (is_shown && rank_of(earlier->action) > rank_of(step->action)) {
		if (earlier->action != ACTION_RETURNED)
			memcpy(step->variable, earlier->variable, sizeof(step->variable));
		step->action = earlier->action;
		memcpy(step->callee, earlier->callee, sizeof(step->callee));
	}
	/* These name the value itself, where the others name a place that it went to or came from. */
	bool names_value =
		step->action == ACTION_USED || step->action == ACTION_PASSED || step->action == ACTION_RETURNED;
	if (names_value && !*step->variable && step->is_certain == earlier->is_certain)
		memcpy(step->variable, earlier->variable, sizeof(step->variable));
}

/* Without lines, all of a function would be one step. And the use of a library's result would not say whose it is. */
static bool stands_alone(const struct origin_step *previous, const struct origin_step *step)
{
	return previous->is_certain != step->is_certain || (!step->source.line && step->action != previous->action) ||
	       (previous->action == ACTION_USED && step->action == ACTION_RETURNED && *step->callee);
}

static int add_step(struct origin *origin, const struct origin_step *step, bool is_shown, bool is_last)
{
	struct origin_step *previous = origin->steps.count ? VEC_LAST(&origin->steps) : NULL;
	if (previous && is_same_line(previous, step) && previous->action != ACTION_FREED &&
	    !(is_shown && stands_alone(previous, step))) {
		merge(previous, step, is_shown);
		return 0;
	}
	/* A loop is told once. */
	VEC_FOREACH(other, &origin->steps)
		is_shown &= is_last || other->action != step->action || !is_same_line(other, step);
	return !is_shown || VEC_PUSH(&origin->steps, *step) ? 0 : -ENOMEM;
}

static void omit_middle(struct origin *origin)
{
	if (origin->steps.count <= MAX_STEPS)
		return;
	origin->omitted_at = MAX_STEPS / 2;
	origin->omitted_steps = origin->steps.count - MAX_STEPS;
	memmove(origin->steps.items + origin->omitted_at,
		origin->steps.items + origin->omitted_at + origin->omitted_steps,
		(MAX_STEPS - origin->omitted_at) * sizeof(*origin->steps.items));
	origin->steps.count = MAX_STEPS;
}

int describe_steps(struct origin *origin, const struct trace *trace, const struct window *window,
		   const struct trail *trail, size_t first_pointer_hop)
{
	struct describer describer = { origin, trace, window, { { 0 } } };
	const struct hop *end = trail->hops.items + trail->hops.count;
	int r = 0;
	for (size_t i = 0; r >= 0 && i < trail->hops.count; i++) {
		if (i == MAX_DESCRIBED_HOPS / 2)
			i = MAX(i, trail->hops.count - MAX_DESCRIBED_HOPS / 2);
		const struct hop *hop = &trail->hops.items[i];
		bool is_last = hop + 1 == end || i + 1 == first_pointer_hop;
		struct variable variable = { .name = "" };
		if (instruction_at(&describer, hop->step)->is_library || !find_variable(&describer, hop, &variable))
			variable = (struct variable){ .name = "" };

		struct origin_step step =
			locate(&describer, hop,
			       hop->action == ACTION_RETURNED
				       ? find_return_statement(&describer, hop, is_last ? NULL : hop + 1)
				       : hop->step);
		step.follows_pointer = i >= first_pointer_hop;
		memcpy(step.variable, variable.name, sizeof(step.variable));
		r = add_step(origin, &step, is_last || !is_plumbing(&describer, hop, end, &variable), is_last);
	}
	frame_rules_free(&describer.rules);
	omit_middle(origin);
	return r;
}
