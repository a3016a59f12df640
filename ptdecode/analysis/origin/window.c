/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/origin/window.h"

#include <uthash.h>

#include "base/table.h"
#include "ptdecode/calls/roles.h"
#include "ptdecode/flow/pages.h"

enum {
	MAX_THREADS_EXAMINED = 32,
	/* A timestamp that so few instructions follow is taken as the time of the system call that ends them. */
	INSTRUCTIONS_AT_ONE_TIME = 16,
};

struct block_instructions {
	struct instructions_key {
		const struct mapping *mapping;
		uint64_t ip, end;
	} key;
	UT_hash_handle hh;
	bool is_decoded;
	struct known_instruction instructions[];
};

static enum heap_role heap_role_of(const struct function *function)
{
	static const struct {
		const char *symbol;
		enum heap_role role;
	} roles[] = {
		{ "malloc", HEAP_ALLOCATE },    { "_Znwm", HEAP_ALLOCATE },
		{ "_Znam", HEAP_ALLOCATE },     { "calloc", HEAP_ALLOCATE_ARRAY },
		{ "realloc", HEAP_REALLOCATE }, { "free", HEAP_FREE },
		{ "cfree", HEAP_FREE },
	};
	const char *symbol = function->kind == FUNCTION_NAMED ? function_symbol(function) : NULL;
	if (symbol && strncmp(symbol, "__libc_", strlen("__libc_")) == 0)
		symbol += strlen("__libc_");
	for (size_t i = 0; symbol && i < ARRAY_LENGTH(roles); i++)
		if (strcmp(symbol, roles[i].symbol) == 0)
			return roles[i].role;
	return HEAP_NONE;
}

static bool decode_block(const struct flow_block *block, struct known_instruction *instructions)
{
	const struct function *function = block->function;
	bool is_runtime = function->kind == FUNCTION_PLT_STUB || function_is_runtime(function);
	bool is_library = is_runtime || function_is_standard(function);
	bool is_in_loader = function_is_in_loader(function);
	uint64_t ip = block->ip;
	for (unsigned i = 0; i < block->instructions; ip += block->sizes[i++]) {
		instructions[i] = (struct known_instruction){ .ip = ip,
							      .mapping = block->mapping,
							      .function = function,
							      .is_runtime = is_runtime,
							      .is_in_loader = is_in_loader,
							      .is_library = is_library };
		const uint8_t *bytes;
		size_t size = mapping_code(block->mapping, ip, &bytes);
		if (!size || block->address_bits != 64 || !effects_decode(bytes, size, ip, &instructions[i].effects))
			return false;
	}
	if (is_runtime && block->ip - block->mapping->bias == function->start)
		instructions->heap_role = heap_role_of(function);
	return true;
}

static const struct block_instructions *instructions_of(struct window *window, const struct flow_block *block)
{
	struct instructions_key key = { block->mapping, block->ip, block->end };
	struct block_instructions *known;
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): uthash reads the key as bytes */
	HASH_FIND(hh, window->blocks, &key, sizeof(key), known);
	if (known)
		return known;

	known = calloc(1, sizeof(*known) + block->instructions * sizeof(*known->instructions));
	if (!known)
		return NULL;
	known->key = key;
	known->is_decoded = decode_block(block, known->instructions);
	HASH_ADD(hh, window->blocks, key, sizeof(key), known);
	if (known->hh.tbl)
		return known;
	free(known);
	return NULL;
}

/* Where a thread's flow must go on, for its registers to be as it left them. */
struct continuation {
	bool has_ip; /* it has none after a branch, which may go anywhere */
	uint64_t ip;
	bool is_broken;
};

static void follow_event(struct continuation *next, const struct flow_event *event)
{
	bool misses_kernel =
		event->type == FLOW_EVENT_GAP && event->gap->cause == FLOW_GAP_MISSING_CODE && event->ip >> 63;
	if (event->type == FLOW_EVENT_INTERRUPTED && !(event->ip >> 63)) {
		next->is_broken |= next->has_ip && next->ip != event->ip;
		next->has_ip = true;
		next->ip = event->ip;
	} else if (event->type == FLOW_EVENT_DISABLED) {
		next->is_broken |= !next->has_ip;
	} else if (event->type == FLOW_EVENT_TRANSACTION) {
		next->is_broken |= event->value == FLOW_TRANSACTION_ABORT;
	} else {
		next->is_broken |= (event->type == FLOW_EVENT_GAP && !misses_kernel) ||
				   event->type == FLOW_EVENT_OLDEST || event->type == FLOW_EVENT_GUEST;
	}
}

/* Adds the instructions of `block` from `first` up to `end`. */
static int add_block(struct window *window, const struct flow_block *block, struct executed model,
		     struct continuation *next, uint64_t first, uint64_t end)
{
	if (block->ip >> 63)
		return 0; /* the kernel leaves the program's registers as they were */
	const struct block_instructions *known = first < end ? instructions_of(window, block) : NULL;
	if (first < end && (!known || !VEC_RESERVE(&window->steps, end - first + 1)))
		return -ENOMEM;

	if (known && (next->is_broken || (next->has_ip && next->ip != block->ip) || !known->is_decoded))
		window->steps.items[window->steps.count++] = model;
	model.position += first;
	for (uint64_t i = first; known && known->is_decoded && i < end; i++, model.position++) {
		model.instruction = &known->instructions[i];
		window->steps.items[window->steps.count++] = model;
	}
	*next = (struct continuation){ .has_ip = block->branch == FLOW_FAR, .ip = block->end };
	return 0;
}

struct window_pass {
	const struct window_query *query;
	struct excerpt excerpt;
	run_numbers runs;
	VEC(struct continuation) threads;
};

static void window_pass_free(struct window_pass *pass)
{
	excerpt_free(&pass->excerpt);
	VEC_FREE(&pass->runs);
	VEC_FREE(&pass->threads);
}

static int add_run(struct window *window, struct window_pass *pass, const struct indexed_run *run,
		   const struct excerpt_run *items)
{
	const struct window_query *query = pass->query;
	bool is_own = run->thread == query->thread;
	uint64_t first = is_own && query->end > query->length ? query->end - query->length : 0;
	uint64_t end = is_own ? query->end : UINT64_MAX, position = run->position;
	struct executed model = { .thread = run->thread->index,
				  .is_concurrent = query->others_until && run->time <= query->others_until };
	struct continuation *next = TABLE_AT(&pass->threads, run->thread->index);
	if (!next)
		return -ENOMEM;

	for (size_t i = items->first_item; i < items->end_item; i++) {
		const struct excerpt_item *item = &pass->excerpt.items.items[i];
		if (!item->block) {
			struct flow_event event = excerpt_event(&pass->excerpt, item);
			if (position < end || !next->has_ip)
				follow_event(next, &event);
			continue;
		}
		if (position >= end)
			break;
		model.position = position;
		int r = add_block(window, item->block, model, next, first > position ? first - position : 0,
				  MIN(end - position, item->block->instructions));
		if (r < 0)
			return r;
		position += item->block->instructions;
	}
	return 0;
}

/* The thread's runs that hold the window, and the latest that other threads of its process had meanwhile. */
static int choose_runs(struct window *window, struct window_pass *pass, const struct run_index *index)
{
	const struct window_query *query = pass->query;
	uint64_t others = 0;
	const struct space *space = NULL;
	window->is_cut = false;
	for (size_t i = index->runs.count; i-- > 0 && !window->is_cut;) {
		const struct indexed_run *run = &index->runs.items[i];
		bool is_own = run->thread == query->thread;
		if (is_own ? run->position > query->end || (run->position == query->end && run->instructions)
			   : !space || run->thread->process != query->thread->process)
			continue;
		if (space && space_exec_count(run->space) != space_exec_count(space))
			break;
		space = run->space;
		others += is_own ? 0 : run->instructions;
		if ((is_own || others <= query->length) && !VEC_PUSH(&pass->runs, i))
			return -ENOMEM;
		window->is_cut = is_own && query->end - run->position > query->length;
	}
	for (size_t i = 0; i < pass->runs.count / 2; i++) {
		size_t *other = VEC_LAST(&pass->runs) - i;
		pass->runs.items[i] = TAKE_AND_SET(*other, pass->runs.items[i]);
	}
	return 0;
}

int window_read(struct window *window, struct decoder *decoder, const struct window_query *query)
{
	AUTO(window_pass_free) struct window_pass pass = { .query = query };
	window->thread = query->thread->index;
	window->end = query->end;

	/* A long window has tens of megabytes of steps. Growing into them would take as long as using them. */
	VEC_FREE(&window->steps);
	if (!VEC_RESERVE(&window->steps, MIN(query->length, query->end) * 9 / 8))
		return -ENOMEM;
	pages_prefer_huge(window->steps.items, window->steps.capacity * sizeof(*window->steps.items));

	int r = choose_runs(window, &pass, &decoder->index)
			?: excerpt_read(&pass.excerpt, decoder, pass.runs.items, pass.runs.count);
	for (size_t i = 0; r >= 0 && i < pass.runs.count; i++)
		r = add_run(window, &pass, &decoder->index.runs.items[pass.runs.items[i]], &pass.excerpt.runs.items[i]);

	const struct continuation *next = TABLE_AT(&pass.threads, window->thread);
	if (r < 0 || !next)
		return r ?: -ENOMEM;
	window->next_ip = next->is_broken || !next->has_ip ? UINT64_MAX : next->ip;
	return 0;
}

int window_append(struct window *window, const struct space *space, uint64_t ip, bool is_concurrent)
{
	const struct mapping *mapping = space_find(space, ip);
	if (!mapping)
		return 0;
	union {
		struct flow_block block;
		uint8_t room[sizeof(struct flow_block) + 1];
	} lone = { .block = { .ip = ip,
			      .end = ip,
			      .mapping = mapping,
			      .function = mapping_function(mapping, ip),
			      .address_bits = 64,
			      .instructions = 1 } };
	const struct block_instructions *known = lone.block.function ? instructions_of(window, &lone.block) : NULL;
	if (known && !known->is_decoded)
		return 0;
	return known && VEC_PUSH(&window->steps, (struct executed){ .instruction = known->instructions,
								    .position = window->end,
								    .thread = window->thread,
								    .is_concurrent = is_concurrent })
		       ? 1
		       : -ENOMEM;
}

void window_free(struct window *window)
{
	struct block_instructions *known = window->blocks;
	HASH_CLEAR(hh, window->blocks);
	while (known)
		free(TAKE_AND_SET(known, known->hh.next));
	VEC_FREE(&window->steps);
}

struct last_activity {
	const struct trace_thread *thread;
	bool is_current;
	bool has_left; /* its last event took it out of the program */
	uint64_t time;
	uint64_t instructions; /* since `time` */
};

static int note_run(void *context, const struct flow_run *run)
{
	struct last_activity *last = context;
	last->is_current = run->thread == last->thread;
	return 0;
}

static int note_event(void *context, const struct flow_event *event)
{
	struct last_activity *last = context;
	if (last->is_current && event->time > last->time) {
		last->time = event->time;
		last->instructions = 0;
	}
	if (last->is_current && event->type != FLOW_EVENT_TIME)
		last->has_left = event->type == FLOW_EVENT_DISABLED;
	return 0;
}

static int note_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct last_activity *last = context;
	for (size_t i = 0; last->is_current && i < count; i++) {
		last->instructions += blocks[i]->instructions;
		last->has_left = false;
	}
	return 0;
}

/* A thread that is blocked to the end of the trace did nothing after its last system call. */
static int find_blocking_time(struct decoder *decoder, const struct trace_thread *thread, uint64_t *ret)
{
	const struct run_index *index = &decoder->index;
	size_t run = index->runs.count;
	while (run && index->runs.items[run - 1].thread != thread)
		run--;
	*ret = UINT64_MAX;
	if (!run--)
		return 0;

	struct last_activity last = { .thread = thread };
	struct flow_sink sink = { .detail = FLOW_BLOCKS,
				  .wants_time = true,
				  .context = &last,
				  .run = note_run,
				  .event = note_event,
				  .blocks = note_blocks };
	int r = decode_segments_of(decoder, &run, 1, &sink);
	if (last.has_left && last.time && last.instructions <= INSTRUCTIONS_AT_ONE_TIME)
		*ret = last.time;
	return r;
}

int others_ran_until(struct decoder *decoder, const struct trace_thread *thread, uint64_t *ret)
{
	size_t examined = 0;
	*ret = 0;
	for (size_t i = 0; i < trace_thread_count(decoder->trace) && *ret != UINT64_MAX; i++) {
		const struct trace_thread *other = trace_thread(decoder->trace, i);
		if (other == thread || other->process != thread->process)
			continue;
		uint64_t time = UINT64_MAX;
		int r = examined++ < MAX_THREADS_EXAMINED ? find_blocking_time(decoder, other, &time) : 0;
		if (r < 0)
			return r;
		*ret = MAX(*ret, MIN(time, other->exit_time ?: UINT64_MAX));
	}
	return 0;
}
