/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/origin/origin.h"

#include <signal.h>

#include "ptdecode/analysis/origin/steps.h"

enum {
	/* In instructions. The longer window is read only when the shorter leaves something open. */
	SHORT_WINDOW = 1 << 14,
	LONG_WINDOW = 1 << 19,
	NULL_PAGES = 1 << 20, /* a fault below this address is taken for one through a null pointer */
};

struct search {
	struct decoder *decoder;
	const struct origin_query *query;
	struct window_query window_query;
	struct window window;
	struct window_values values;
	struct trail trail;
	struct origin *origin;
};

static void search_free(struct search *search)
{
	window_free(&search->window);
	VEC_FREE(&search->values.releases);
	VEC_FREE(&search->trail.hops);
}

static bool is_near_null(const struct trace_end *crash)
{
	return crash->has_fault_address && crash->fault_address < NULL_PAGES;
}

/* Whether the access cannot be what faulted, short of a stack overflow. */
static bool is_sound(const struct search *search, const struct address_form *form, const struct access *access)
{
	const struct trace_end *crash = search->query->crash;
	if (!form->size)
		return true;
	if (access->region == REGION_FIXED && crash->has_fault_address && crash->fault_address)
		return crash->fault_address - (uint64_t)access->offset >= access->size;
	bool is_frame = form->base == X86_RSP || (form->base == X86_RBP && access->region == REGION_STACK);
	return form->index == X86_NONE && (is_frame || form->is_thread_local);
}

/* Finds what was bad about the window's last instruction. False when it was no operand. */
static bool choose_operand(const struct search *search, bool has_branched, struct watch *ret, bool *ret_is_certain)
{
	const struct trace_end *crash = search->query->crash;
	const struct executed *last = VEC_LAST(&search->window.steps);
	const struct effects *effects = &last->instruction->effects;
	*ret_is_certain = !crash->was_sent;
	if (crash->signal == SIGFPE) {
		*ret = (struct watch){ effects->copies->from, effects->copies->from_offset, effects->copies->size,
				       OPERAND_DIVISOR };
		return effects->operation == OPERATION_DIVIDE;
	}

	/* A branch to an address that is not canonical faults before it is taken, and the kernel gives no address. */
	bool has_address = crash->has_fault_address && crash->fault_address;
	enum memory_region loaded = last->load[READING_LIKELY].region;
	bool load_is_sound = is_sound(search, &effects->load, &last->load[READING_LIKELY]);
	bool target_is_loaded = load_is_sound || loaded > REGION_FIXED || effects->load.base == X86_NONE;
	if (has_branched || (effects->target != X86_NONE && !has_address && target_is_loaded)) {
		*ret = (struct watch){ effects->target, 0, WORD_BYTES,
				       effects->is_return ? OPERAND_RETURN_ADDRESS : OPERAND_TARGET };
		return effects->target != X86_NONE;
	}

	bool store_is_sound = is_sound(search, &effects->store, &last->store[READING_LIKELY]);
	if ((load_is_sound && store_is_sound) || effects->operation == OPERATION_SYSTEM_CALL)
		return false;
	const struct address_form *form = load_is_sound ? &effects->store : &effects->load;
	const uint8_t *traits = search->values.last_traits;
	uint8_t parts[2] = { form->base == X86_NONE ? 0 : traits[form->base],
			     form->index == X86_NONE ? 0 : traits[form->index] };
	bool is_one_of_two = !load_is_sound && !store_is_sound && effects->load.base != effects->store.base;
	*ret_is_certain &= choose_bad_part(form, parts, is_near_null(crash), ret) && !is_one_of_two &&
			   (effects->target == X86_NONE || crash->has_fault_address);
	return true;
}

/* The latest call that freed what `access` lies in, before `step`; or SIZE_MAX. */
static size_t find_release(const struct search *search, const struct access *access, size_t step)
{
	for (size_t i = search->values.releases.count; i-- > 0;) {
		const struct release *release = &search->values.releases.items[i];
		if (release->step < step && release->symbol == access->symbol)
			return release->step;
	}
	return SIZE_MAX;
}

/* Puts the freeing among the hops from `first` on, at its time. */
static int add_release(struct search *search, size_t release, size_t first)
{
	struct trail *trail = &search->trail;
	if (release == SIZE_MAX)
		return 0;
	if (!VEC_RESERVE(&trail->hops, 1))
		return -ENOMEM;
	size_t at = trail->hops.count++;
	for (; at > first && trail->hops.items[at - 1].step < release; at--)
		trail->hops.items[at] = trail->hops.items[at - 1];
	trail->hops.items[at] = (struct hop){ release, ACTION_FREED, X86_NONE, 0, false };
	return 0;
}

/*
 * A value that was loaded from freed memory, or from heap memory with no store to it, says less than the pointer to
 * that memory does. Goes on with the pointer.
 */
static int follow_pointer(struct search *search, size_t *ret_first_hop)
{
	struct trail *trail = &search->trail;
	for (size_t i = 0; i < trail->hops.count; i++) {
		struct hop hop = trail->hops.items[i];
		const struct executed *executed = &search->window.steps.items[hop.step];
		const struct address_form *form = &executed->instruction->effects.load;
		const struct access *load = &executed->load[READING_LIKELY];
		if (hop.from != X86_MEMORY || form->base == X86_NONE || form->base == X86_RSP ||
		    (load->region != REGION_UNKNOWN && load->region != REGION_ALLOCATED))
			continue;
		size_t release = find_release(search, load, hop.step);
		if (release == SIZE_MAX && hop.step != trail->last_load)
			continue;

		/* What the allocator keeps in freed memory is of no interest. */
		search->origin->value_end = trail->end;
		if (release != SIZE_MAX) {
			trail->hops.count = i + 1;
			search->origin->value_end = END_NONE;
		}
		*ret_first_hop = trail->hops.count;
		return trail_follow(trail, &search->window, hop.step,
				    (struct watch){ form->base, 0, WORD_BYTES, OPERAND_POINTER }, hop.is_certain, false)
			       ?: add_release(search, release, *ret_first_hop);
	}
	return 0;
}

/* Ends the window with the instruction to blame. 1 when there is one, else 0 or a negative errno. */
static int read_to_fault(struct search *search, bool *ret_has_branched)
{
	const struct trace_end *crash = search->query->crash;
	struct window *window = &search->window;
	int r = window_read(window, search->decoder, &search->window_query);
	if (r < 0)
		return r;
	while (window->steps.count && VEC_LAST(&window->steps)->thread != window->thread)
		window->steps.count--;
	if (!window->steps.count || !VEC_LAST(&window->steps)->instruction)
		return 0;

	/* The fault may be in fetching the first instruction at a bad address. */
	bool is_concurrent = VEC_LAST(&window->steps)->is_concurrent;
	*ret_has_branched = !space_find(search->query->space, search->query->ip) && crash->signal != SIGFPE &&
			    (!crash->has_fault_address || crash->fault_address == search->query->ip);
	if (window->next_ip != search->query->ip)
		return 0;
	return *ret_has_branched ? 1 : window_append(window, search->query->space, search->query->ip, is_concurrent);
}

static int search_window(struct search *search)
{
	struct origin *origin = search->origin;
	struct trail *trail = &search->trail;
	bool has_branched, is_certain;
	struct watch watch;
	origin_free(origin);
	trail->hops.count = 0;
	int r = read_to_fault(search, &has_branched);
	if (r <= 0 || (r = values_find(&search->window, &search->values)) < 0 ||
	    !choose_operand(search, has_branched, &watch, &is_certain))
		return r < 0 ? r : 0;

	size_t last = search->window.steps.count - 1, first_pointer_hop = SIZE_MAX;
	const struct executed *fault = VEC_LAST(&search->window.steps);
	origin->operand = watch.role;
	origin->operand_register = watch.place < X86_GENERAL_REGISTERS && !watch.offset ? watch.place : -1;
	origin->operand_mask = UINT64_MAX >> 8 * (WORD_BYTES - watch.size);
	if (!VEC_PUSH(&trail->hops, (struct hop){ last, ACTION_USED, watch.place, 0, is_certain }))
		return -ENOMEM;
	const struct access *access = fault->load->size ? fault->load : fault->store;
	size_t release = watch.role == OPERAND_POINTER ? find_release(search, access, last) : SIZE_MAX;
	trail->end = END_CONSTANT;
	if (watch.place != X86_NONE)
		r = trail_follow(trail, &search->window, last, watch, is_certain, is_near_null(search->query->crash))
			    ?: add_release(search, release, 1) ?: follow_pointer(search, &first_pointer_hop);
	origin->end = trail->end;
	return r ?: describe_steps(origin, search->decoder->trace, &search->window, trail, first_pointer_hop);
}

static bool is_settled(const struct search *search)
{
	const struct origin *origin = search->origin;
	return !search->window.is_cut || !origin->steps.count ||
	       (origin->end != END_LIMIT && origin->value_end != END_LIMIT && VEC_LAST(&origin->steps)->is_certain);
}

int origin_find(struct origin *ret, struct decoder *decoder, const struct origin_query *query)
{
	*ret = (struct origin){ 0 };
	int signal = query->crash->signal;
	if ((signal != SIGSEGV && signal != SIGBUS && signal != SIGFPE) || !trace_is_complete(decoder->trace))
		return 0;

	AUTO(search_free)
	struct search search = { .decoder = decoder,
				 .query = query,
				 .window_query = { query->thread, query->position, SHORT_WINDOW, 0 },
				 .origin = ret };
	int r = decoder_index_runs(decoder)
			?: others_ran_until(decoder, query->thread, &search.window_query.others_until)
				   ?: search_window(&search);
	if (r < 0 || is_settled(&search))
		return r;
	search.window_query.length = LONG_WINDOW;
	return search_window(&search);
}

void origin_free(struct origin *origin)
{
	VEC_FREE(&origin->steps);
	*origin = (struct origin){ 0 };
}
