/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/origin/trail.h"

#define ARGUMENT_REGISTERS                                                                               \
	(REGISTER_BIT(X86_RDI) | REGISTER_BIT(X86_RSI) | REGISTER_BIT(X86_RDX) | REGISTER_BIT(X86_RCX) | \
	 REGISTER_BIT(X86_R8) | REGISTER_BIT(X86_R9))

enum {
	MAX_HOPS = 1 << 18,
	MAX_NESTED_RETURNS = 16,
	LOWEST_ADDRESS = 1 << 16, /* that Linux lets a program map */
};

struct walk {
	struct trail *trail;
	const struct window *window;
	size_t step; /* the watched bytes are as they were just before it */
	uint32_t thread;
	struct watch watch;
	int32_t depth;
	bool is_certain;
	bool is_near_null;
	bool has_left_expression; /* the value has come through memory or a call */
	bool is_out_of_memory;

	/* The latest store of the program's own that the trail passed over, though it could have hit the value. */
	size_t passed_store;
	size_t hops_before_it;
};

static const struct executed *step_at(const struct walk *walk, size_t step)
{
	return &walk->window->steps.items[step];
}

static void add_hop(struct walk *walk, size_t step, enum origin_action action, uint8_t from)
{
	walk->is_out_of_memory |=
		!VEC_PUSH(&walk->trail->hops, (struct hop){ step, action, from, walk->depth, walk->is_certain });
}

static enum origin_end end_with(struct walk *walk, enum origin_action action, enum origin_end end)
{
	add_hop(walk, walk->step, action, X86_NONE);
	return end;
}

size_t find_call(const struct window *window, size_t step)
{
	uint32_t thread = window->steps.items[step].thread;
	for (size_t depth = 0; step-- > 0;) {
		const struct executed *executed = &window->steps.items[step];
		if (executed->thread != thread)
			continue;
		if (!executed->instruction)
			break;
		depth += executed->instruction->effects.is_return;
		if (executed->instruction->effects.is_call && depth-- == 0)
			return step;
	}
	return SIZE_MAX;
}

bool choose_bad_part(const struct address_form *form, const uint8_t traits[2], bool is_near_null, struct watch *ret)
{
	static const int like_pointer[] = { [TRAIT_INTEGER] = 0,
					    [TRAIT_SMALL_INTEGER] = 1,
					    [TRAIT_UNKNOWN] = 2,
					    [TRAIT_ALLOCATED] = 3,
					    [TRAIT_GOOD_POINTER] = 3 };
	const uint8_t places[2] = { form->base, form->index };
	*ret = (struct watch){ .place = form->base, .size = WORD_BYTES, .role = OPERAND_POINTER };
	if (form->base == X86_NONE || form->index == X86_NONE) {
		bool is_index = form->base == X86_NONE || (form->displacement >= LOWEST_ADDRESS && !is_near_null &&
							   like_pointer[traits[0]] < like_pointer[TRAIT_UNKNOWN]);
		ret->place = form->base == X86_NONE ? form->index : form->base;
		ret->role = is_index ? OPERAND_INDEX : OPERAND_POINTER;
		return true;
	}

	bool swapped = form->scale == 1 && like_pointer[traits[1]] > like_pointer[traits[0]];
	if (form->scale == 1 && is_near_null && traits[!swapped] == TRAIT_SMALL_INTEGER &&
	    traits[swapped] == TRAIT_UNKNOWN) {
		ret->place = places[swapped];
		return false; /* a null constant plus an unknown index looks the same */
	}
	enum value_trait pointer = traits[swapped], index = traits[!swapped];
	bool is_sound = pointer == TRAIT_GOOD_POINTER || (pointer == TRAIT_ALLOCATED && !is_near_null);
	if (is_sound && index != TRAIT_SMALL_INTEGER) {
		*ret = (struct watch){ .place = places[!swapped], .size = WORD_BYTES, .role = OPERAND_INDEX };
		return true;
	}
	ret->place = places[swapped];
	return (is_near_null && (form->scale > 1 || pointer != index)) || index == TRAIT_SMALL_INTEGER;
}

static enum origin_action action_of_copy(const struct walk *walk, const struct effects *effects,
					 const struct byte_copy *copy)
{
	if (copy->to == X86_MEMORY) {
		bool was_popped = VEC_LAST(&walk->trail->hops)->action == ACTION_RESTORED;
		return effects->stack_change && !was_popped ? ACTION_PASSED : ACTION_STORED;
	}
	if (copy->from != X86_MEMORY)
		return ACTION_COPIED;
	return effects->stack_change || effects->is_leave ? ACTION_RESTORED : ACTION_LOADED;
}

static enum origin_end pass_copy(struct walk *walk, const struct effects *effects, uint8_t place, int64_t offset)
{
	struct watch *watch = &walk->watch;
	for (const struct byte_copy *copy = effects->copies; copy < effects->copies + effects->copy_count; copy++) {
		bool moves_all = effects->is_repeated && copy->from == X86_MEMORY;
		int64_t within = effects->is_repeated && !moves_all ? offset % copy->size : offset - copy->to_offset;
		if (copy->to != place || within < 0 || (within >= copy->size && !moves_all))
			continue;
		if (copy->from == X86_CONSTANT)
			return end_with(walk, ACTION_SET, effects->constant ? END_CONSTANT : END_ZERO);

		add_hop(walk, walk->step, action_of_copy(walk, effects, copy), copy->from);
		*watch = (struct watch){ copy->from, copy->from_offset + within,
					 moves_all ? watch->size : MIN(watch->size, copy->size - within), watch->role };
		return END_NONE;
	}
	return end_with(walk, ACTION_COMPUTED, END_COMPUTED);
}

static enum origin_end pass_sum(struct walk *walk, const struct executed *executed)
{
	const struct address_form *sum = &executed->instruction->effects.sum;
	struct watch *watch = &walk->watch;
	bool has_two = sum->base != X86_NONE && sum->index != X86_NONE && sum->base != sum->index;
	if (sum->base == X86_NONE && sum->index == X86_NONE)
		return end_with(walk, ACTION_SET, END_ADDRESS);
	if (!has_two && executed->traits[0] == TRAIT_GOOD_POINTER && (sum->base == X86_RSP || sum->base == X86_RBP))
		return end_with(walk, ACTION_SET, END_ADDRESS);

	if (watch->role == OPERAND_POINTER) {
		add_hop(walk, walk->step, ACTION_OFFSET, X86_NONE);
		walk->is_certain &= choose_bad_part(sum, executed->traits, walk->is_near_null, watch);
		return END_NONE;
	}
	/* Only the scaling within a subscript leaves an index the same number to the programmer. */
	if (watch->role != OPERAND_INDEX || has_two || walk->has_left_expression)
		return end_with(walk, ACTION_COMPUTED, END_COMPUTED);
	add_hop(walk, walk->step, ACTION_OFFSET, X86_NONE);
	*watch = (struct watch){ sum->base == X86_NONE ? sum->index : sum->base, 0, watch->size, watch->role };
	return END_NONE;
}

/* The step wrote the watched bytes, at `offset` in `place`. Watches what they came from, or ends the trail. */
static enum origin_end pass_writer(struct walk *walk, uint8_t place, int64_t offset)
{
	const struct executed *executed = step_at(walk, walk->step);
	const struct effects *effects = &executed->instruction->effects;
	struct watch *watch = &walk->watch;
	walk->is_certain &= !effects->may_not_write;
	switch (effects->operation) {
	case OPERATION_COPY:
	case OPERATION_EXTEND:
		return pass_copy(walk, effects, place, offset);
	case OPERATION_SUM:
		return pass_sum(walk, executed);
	case OPERATION_SCALE:
		if (watch->role != OPERAND_INDEX || walk->has_left_expression)
			break;
		add_hop(walk, walk->step, ACTION_OFFSET, X86_NONE);
		*watch = (struct watch){ effects->sum.index, 0, effects->result_size, watch->role };
		return END_NONE;
	case OPERATION_SELECT:
		return end_with(walk, ACTION_CHOSEN, END_CHOICE);
	case OPERATION_SYSTEM_CALL:
		return end_with(walk, ACTION_RECEIVED, END_SYSTEM_CALL);
	default:
		break;
	}
	if (effects->is_call && place == X86_MEMORY)
		return end_with(walk, ACTION_STORED, END_RETURN_ADDRESS);
	return end_with(walk, ACTION_COMPUTED, END_COMPUTED);
}

static enum origin_end end_at_start(const struct walk *walk)
{
	return walk->window->is_cut ? END_LIMIT : END_TRACE_START;
}

/* Returns that the value may have come out with. One counts only if its function turns out to write the register. */
struct open_returns {
	size_t steps[MAX_NESTED_RETURNS];
	size_t count;
};

static enum origin_end add_returns(struct walk *walk, const struct open_returns *returns)
{
	if (walk->watch.place != X86_RAX && walk->watch.place != X86_RDX)
		return END_NONE;
	int32_t depth = walk->depth;
	for (size_t i = 0; i < MIN(returns->count, (size_t)MAX_NESTED_RETURNS); i++) {
		size_t step = returns->steps[i], next = step + 1;
		while (step_at(walk, next)->thread != walk->thread)
			next++;
		walk->depth = depth - (int32_t)(returns->count - 1 - i);
		walk->has_left_expression = true;
		add_hop(walk, step, ACTION_RETURNED, X86_NONE);
		if (step_at(walk, step)->instruction->is_runtime && !step_at(walk, next)->instruction->is_runtime)
			return END_LIBRARY;
	}
	return END_NONE;
}

static enum origin_end follow_register(struct walk *walk)
{
	struct watch *watch = &walk->watch;
	struct open_returns returns = { .count = 0 };
	if (watch->place == X86_RSP)
		return END_ADDRESS;
	while (walk->step-- > 0) {
		const struct executed *executed = step_at(walk, walk->step);
		if (executed->thread != walk->thread)
			continue;
		if (!executed->instruction)
			return END_UNTRACED;

		const struct effects *effects = &executed->instruction->effects;
		int64_t first = MAX(watch->offset, effects->first_written);
		int64_t end = MIN(watch->offset + watch->size, effects->end_written);
		if (effects->writes & REGISTER_BIT(watch->place) && first < end) {
			watch->size = (uint8_t)(end - first);
			return add_returns(walk, &returns) ?: pass_writer(walk, watch->place, first);
		}

		walk->depth += effects->is_return - effects->is_call;
		if (effects->is_return && returns.count++ < MAX_NESTED_RETURNS)
			returns.steps[returns.count - 1] = walk->step;
		if (effects->is_call && returns.count) {
			returns.count--;
		} else if (effects->is_call && ARGUMENT_REGISTERS & REGISTER_BIT(watch->place)) {
			add_hop(walk, walk->step, ACTION_PASSED, watch->place);
			walk->has_left_expression = true;
		}
	}
	return end_at_start(walk);
}

static struct access watched_part(struct access load, const struct watch *watch)
{
	load.offset = (int64_t)((uint64_t)load.offset + (uint64_t)watch->offset);
	load.size = watch->size;
	return load;
}

static int64_t distance(const struct access *from, const struct access *to)
{
	return (int64_t)((uint64_t)to->offset - (uint64_t)from->offset);
}

/* A return address was changed, and no store is known to have hit it: blame the last that could have. */
static enum origin_end blame_suspect(struct walk *walk, size_t suspect, size_t near_suspect)
{
	if (MIN(suspect, near_suspect) == SIZE_MAX)
		return END_NO_STORE;
	walk->step = near_suspect != SIZE_MAX ? near_suspect : suspect;
	walk->is_certain = false;
	return end_with(walk, ACTION_OVERWRITTEN, END_OVERWRITTEN);
}

static enum origin_end follow_memory(struct walk *walk)
{
	const struct executed *loader = step_at(walk, walk->step);
	struct access likely = watched_part(loader->load[READING_LIKELY], &walk->watch);
	struct access proven = watched_part(loader->load[READING_PROVEN], &walk->watch);
	bool is_return_address = loader->instruction->effects.is_return;
	bool is_saved = loader->instruction->is_in_loader && loader->instruction->effects.load.base == X86_RSP &&
			!is_return_address;
	size_t load = walk->step, suspect = SIZE_MAX, near_suspect = SIZE_MAX;
	walk->is_certain &= !loader->is_concurrent;
	walk->has_left_expression = true;

	while (walk->step-- > 0) {
		const struct executed *executed = step_at(walk, walk->step);
		const struct access *store = &executed->store[READING_LIKELY],
				    *proof = &executed->store[READING_PROVEN];
		bool is_own = executed->thread == walk->thread;
		walk->is_certain &= executed->instruction && (!is_own || !executed->is_concurrent);
		if (!executed->instruction)
			continue;
		const struct effects *effects = &executed->instruction->effects;
		walk->depth += is_own ? effects->is_return - effects->is_call : 0;

		if (!store->size || store->symbol != likely.symbol || !accesses_overlap(store, &likely)) {
			walk->is_certain &= !is_own || is_saved || !access_may_hit(proof, &proven);
			if (!walk->passed_store && store->size >= likely.size && store->region <= REGION_NEAR_STACK &&
			    !executed->instruction->is_runtime && !walk->is_certain) {
				walk->passed_store = walk->step;
				walk->hops_before_it = walk->trail->hops.count;
			}
			if (store->size && store->region == REGION_NEAR_STACK && near_suspect == SIZE_MAX)
				near_suspect = walk->step;
			if (store->size && store->region == REGION_UNKNOWN && suspect == SIZE_MAX)
				suspect = walk->step;
			continue;
		}
		if (is_return_address && effects->is_call)
			return blame_suspect(walk, suspect, near_suspect);
		/* xsave writes far less than all that lies above its address. */
		if (store->size == UNKNOWN_EXTENT && !effects->is_repeated &&
		    effects->operation != OPERATION_SYSTEM_CALL) {
			walk->is_certain &= is_saved;
			continue;
		}

		int64_t offset = distance(store, &likely);
		walk->is_certain &= is_own && proof->symbol == proven.symbol && distance(proof, &proven) == offset &&
				    proof->size == store->size && proof->size != UNKNOWN_EXTENT;
		walk->thread = executed->thread;
		walk->watch.size = (uint8_t)(offset < 0 ? MIN(likely.size + offset, store->size) : likely.size);
		return pass_writer(walk, X86_MEMORY, MAX(offset, 0));
	}
	if (is_return_address)
		return blame_suspect(walk, suspect, near_suspect);
	walk->trail->last_load = load;
	return walk->window->is_cut ? END_LIMIT : END_NO_STORE;
}

static enum origin_end follow_to_end(struct walk *walk, enum origin_end end)
{
	while (!end && !walk->is_out_of_memory && walk->trail->hops.count < MAX_HOPS)
		end = walk->watch.place == X86_MEMORY ? follow_memory(walk) : follow_register(walk);
	return end ?: END_LIMIT;
}

int trail_follow(struct trail *trail, const struct window *window, size_t step, struct watch watch, bool is_certain,
		 bool is_near_null)
{
	struct walk walk = { .trail = trail,
			     .window = window,
			     .step = step,
			     .thread = window->steps.items[step].thread,
			     .watch = watch,
			     .is_certain = is_certain,
			     .is_near_null = is_near_null };
	trail->last_load = SIZE_MAX;
	trail->end = follow_to_end(&walk, END_NONE);

	/* The address of a variable is not null, so some store on the way did hit the value. */
	if (trail->end == END_ADDRESS && is_near_null && walk.passed_store) {
		trail->hops.count = walk.hops_before_it;
		walk.step = walk.passed_store;
		walk.thread = step_at(&walk, walk.step)->thread;
		walk.watch = (struct watch){ X86_MEMORY, 0, WORD_BYTES, watch.role };
		trail->end = follow_to_end(&walk, pass_writer(&walk, X86_MEMORY, 0));
	}
	return walk.is_out_of_memory ? -ENOMEM : 0;
}
