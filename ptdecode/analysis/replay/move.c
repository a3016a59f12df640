/* SPDX-License-Identifier: MIT */
/* Moves the cursor. Far breakpoints are found from counts of blocks, which come several times faster than their order.
 */
#include "ptdecode/analysis/replay/replay.h"

enum {
	MAX_SCANNED_INSTRUCTIONS = 1 << 21,
	SPAN_GROWTH = 8,
};

static bool is_before(struct replay_cursor a, struct replay_cursor b)
{
	return a.run < b.run || (a.run == b.run && a.offset < b.offset);
}

static struct replay_stop stop_with(struct replay *replay, struct replay_stop stop)
{
	replay->announced = stop.gap;
	return stop;
}

static const struct replay_gap *gap_at(const struct replay *replay, const struct replay_thread *thread,
				       uint64_t position)
{
	VEC_FOREACH(gap, &replay->gaps)
		if (gap->thread == thread && gap->position == position)
			return gap;
	return NULL;
}

/* Just before the instruction of the thread that has this position. */
static struct replay_cursor cursor_of(const struct replay *replay, const struct replay_thread *thread,
				      uint64_t position)
{
	size_t low = 0, high = thread->runs.count;
	while (high - low > 1) {
		size_t middle = (low + high) / 2;
		*(replay_run(replay, thread->runs.items[middle])->position <= position ? &low : &high) = middle;
	}
	return (struct replay_cursor){ thread->runs.items[low],
				       position - replay_run(replay, thread->runs.items[low])->position };
}

struct replay_stop replay_step(struct replay *replay, struct replay_thread *thread, bool backwards)
{
	uint64_t position = replay_position(replay, thread);
	const struct replay_gap *gap = backwards ? gap_at(replay, thread, position) : NULL;
	if (backwards && position == thread->checkpoints.items->position)
		return stop_with(replay, (struct replay_stop){ STOP_AT_START, thread, gap });
	if (!backwards && position == thread->end)
		return stop_with(replay, (struct replay_stop){ STOP_AT_END, thread, NULL });

	if (!gap || gap == replay->announced) {
		replay->cursor = cursor_of(replay, thread, position - backwards);
		replay->cursor.offset += !backwards;
		gap = backwards ? NULL : gap_at(replay, thread, position + 1);
	}
	return stop_with(replay, (struct replay_stop){ gap ? STOP_AT_GAP : STOP_STEPPED, thread, gap });
}

struct search {
	struct replay *replay;
	const struct replay_move *move;
	struct replay_cursor from, to; /* a hit is at or after the first, and before the second */
	struct replay_cursor hit;
	bool is_found;
};

static bool holds_breakpoint(const struct replay_move *move, uint64_t start, uint64_t end)
{
	for (size_t i = 0; i < move->breakpoint_count; i++)
		if (move->breakpoints[i] - start < end - start)
			return true;
	return false;
}

static void scan_block(struct search *search, const struct flow_block *block, struct replay_cursor cursor)
{
	uint64_t ip = block->ip, length = replay_run_length(search->replay, cursor.run);
	for (unsigned i = 0; i < block->instructions && cursor.offset < length;
	     ip += block->sizes[i++], cursor.offset++) {
		if (!holds_breakpoint(search->move, ip, ip + 1) || is_before(cursor, search->from) ||
		    !is_before(cursor, search->to) || (search->is_found && !search->move->backwards))
			continue;
		search->hit = cursor;
		search->is_found = true;
	}
}

static int scan(struct search *search, const size_t *runs, size_t count)
{
	struct excerpt *excerpt = &search->replay->scanned;
	int r = excerpt_read(excerpt, search->replay->decoder, runs, count);
	for (size_t i = 0; r >= 0 && i < count; i++) {
		struct replay_cursor cursor = { runs[i], 0 };
		for (size_t n = excerpt->runs.items[i].first_item; n < excerpt->runs.items[i].end_item; n++) {
			const struct flow_block *block = excerpt->items.items[n].block;
			if (block && holds_breakpoint(search->move, block->ip, block->end))
				scan_block(search, block, cursor);
			cursor.offset += block ? block->instructions : 0;
		}
	}
	return r;
}

struct count_test {
	const struct replay_move *move;
	bool may_hit;
};

static int test_block(void *context, const struct flow_block *block, uint64_t executed, UNUSED uint64_t taken)
{
	struct count_test *test = context;
	test->may_hit |= executed && holds_breakpoint(test->move, block->ip, block->end);
	return test->may_hit ? FLOW_STOP : 0;
}

static int search_in_spans(struct search *search, const size_t *runs, size_t count, size_t span, size_t growth);

static int search_span(struct search *search, const size_t *runs, size_t count)
{
	uint64_t instructions = 0;
	for (size_t i = 0; i < count; i++)
		instructions += replay_run(search->replay, runs[i])->instructions;
	if (count == 1 || instructions <= MAX_SCANNED_INSTRUCTIONS)
		return scan(search, runs, count);

	struct count_test test = { .move = search->move };
	struct flow_sink sink = { .detail = FLOW_COUNTS, .context = &test, .count = test_block };
	int r = decode_segments_of(search->replay->decoder, runs, count, &sink);
	return r < 0 || !test.may_hit
		       ? r
		       : search_in_spans(search, runs, count, (count + SPAN_GROWTH - 1) / SPAN_GROWTH, 1);
}

/* Takes `span` runs at a time, and then `growth` times as many, in the direction of the move. */
static int search_in_spans(struct search *search, const size_t *runs, size_t count, size_t span, size_t growth)
{
	int r = 0;
	for (size_t done = 0; r >= 0 && done < count && !search->is_found; done += span, span *= growth) {
		span = MIN(span, count - done);
		r = search_span(search, runs + (search->move->backwards ? count - done - span : done), span);
	}
	return r;
}

static const struct replay_gap *next_gap(const struct replay *replay, const struct replay_move *move)
{
	const struct replay_gap *found = NULL;
	VEC_FOREACH(gap, &replay->gaps) {
		if (gap == replay->announced || (move->is_alone && gap->thread != move->thread))
			continue;
		bool is_ahead = is_before(replay->cursor, gap->cursor);
		if (move->backwards ? !is_ahead : is_ahead && !found && !gap->is_oldest)
			found = gap;
	}
	return found;
}

static struct replay_stop stop_at_either_end(struct replay *replay, const struct replay_move *move)
{
	struct replay_thread *thread = move->thread;
	if (move->backwards) {
		size_t first = move->is_alone || !replay->runs.count ? *thread->runs.items : *replay->runs.items;
		replay->cursor = (struct replay_cursor){ first, 0 };
		thread = &replay->threads.items[replay_run(replay, first)->thread->index];
		return (struct replay_stop){ STOP_AT_START, thread,
					     gap_at(replay, thread, replay_position(replay, thread)) };
	}
	struct replay_cursor last = cursor_of(replay, thread, thread->end);
	if (!move->is_alone)
		replay->cursor = (struct replay_cursor){ replay->decoder->index.runs.count, 0 };
	else if (is_before(replay->cursor, last))
		replay->cursor = last;
	return (struct replay_stop){ STOP_AT_END, move->is_alone ? thread : replay->subject, NULL };
}

/* The nearest place in the next period of files that the move comes to. False when there is none. */
static bool find_next_period(const struct replay *replay, const struct replay_move *move, struct replay_cursor *ret)
{
	const struct file_period *period = replay_period(replay);
	const run_numbers *own = &move->thread->runs;
	if (period == (move->backwards ? replay->files.periods.items : VEC_LAST(&replay->files.periods)))
		return false;
	size_t run = move->backwards ? period->first_moment - 1 : period[1].first_moment;
	*ret = (struct replay_cursor){ run, move->backwards ? replay_run_length(replay, run) : 0 };
	return !move->is_alone || (move->backwards ? *own->items <= run : *VEC_LAST(own) >= run);
}

int replay_continue(struct replay *replay, const struct replay_move *move, struct replay_stop *ret)
{
	const struct replay_gap *gap = next_gap(replay, move);
	struct replay_cursor bound =
		gap ? gap->cursor : (struct replay_cursor){ move->backwards ? 0 : SIZE_MAX - 1, 0 };
	struct replay_cursor next_period;
	bool leaves_period = find_next_period(replay, move, &next_period) &&
			     (move->backwards ? is_before(bound, next_period) : is_before(next_period, bound));
	if (leaves_period)
		bound = next_period;
	struct search search = { .replay = replay,
				 .move = move,
				 .from = move->backwards ? bound : replay->cursor,
				 .to = move->backwards ? replay->cursor : bound };

	const run_numbers *runs = move->is_alone ? &move->thread->runs : &replay->runs;
	size_t first = count_runs_before(runs, search.from.run), end = count_runs_before(runs, search.to.run + 1);
	int r = move->breakpoint_count && first < end
			? search_in_spans(&search, runs->items + first, end - first, 1, SPAN_GROWTH)
			: 0;
	if (r < 0)
		return r;

	if (search.is_found) {
		replay->cursor = search.hit;
		*ret = (struct replay_stop){ STOP_AT_BREAKPOINT,
					     &replay->threads.items[replay_run(replay, search.hit.run)->thread->index],
					     NULL };
	} else if (leaves_period) {
		replay->cursor = next_period;
		*ret = (struct replay_stop){ STOP_IN_NEXT_PERIOD, move->thread, NULL };
	} else if (gap) {
		replay->cursor = gap->cursor;
		bool is_first = move->backwards && gap->position == gap->thread->checkpoints.items->position;
		*ret = (struct replay_stop){ is_first ? STOP_AT_START : STOP_AT_GAP, gap->thread, gap };
	} else {
		*ret = stop_at_either_end(replay, move);
	}
	replay->announced = ret->gap;
	return 0;
}
