/* SPDX-License-Identifier: MIT */
/* Full mode: reading an event's trace in step with the AUX records that report losses, and restarting it after one. */
#include "base/error.h"
#include "libptbuf/event_state.h"
#include "libptbuf/ring.h"

struct aux_record {
	struct perf_event_header header;
	uint64_t offset, size, flags;
};

static int note_loss(struct ptbuf_event *event, uint64_t position, enum ptbuf_loss cause, struct ptbuf_error *error)
{
	event->needs_restart |= cause == PTBUF_LOSS_RING_FULL;
	return VEC_PUSH(&event->losses, (struct event_loss){ position, cause }) ? 0 : FAIL_NO_MEMORY(error);
}

static int note_aux_record(struct ptbuf_event *event, const struct aux_record *record, struct ptbuf_error *error)
{
	int r = 0;
	event->announced = record->offset + record->size;
	event->missed_interrupts |= record->size >= 2ULL * event->attr.aux_watermark;
	if (record->flags & PERF_AUX_FLAG_PARTIAL) {
		/* Cut here first, so that the intact trace before it is a piece of its own. */
		r = note_loss(event, record->offset, PTBUF_LOSS_NONE, error);
		if (r >= 0)
			r = note_loss(event, event->announced, PTBUF_LOSS_PARTIAL, error);
	}
	if (r >= 0 && record->flags & PERF_AUX_FLAG_TRUNCATED)
		r = note_loss(event, event->announced, PTBUF_LOSS_RING_FULL, error);
	return r;
}

void event_set_start_handler(struct ptbuf_event *event, event_start_handler *handler, void *context)
{
	event->on_start = handler;
	event->handler_context = context;
}

void event_set_restart_handler(struct ptbuf_event *event, event_restart_handler *handler)
{
	event->on_restart = handler;
}

int event_read_records(struct ptbuf_event *event, struct ptbuf_error *error)
{
	const struct perf_event_header *record;
	int r;
	while ((r = ptbuf_ring_next_record(event->ring, &record, error)) > 0) {
		if (record->type == PERF_RECORD_ITRACE_START && event->on_start)
			event->on_start(event->handler_context, record);
		if (record->type == PERF_RECORD_AUX && record->size >= sizeof(struct aux_record) &&
		    event->mode == PTBUF_MODE_FULL)
			r = note_aux_record(event, (const struct aux_record *)record, error);
		if (r < 0)
			break;
	}
	return r;
}

/*
 * The kernel writes an AUX record before it moves the head. So trace beyond the last record means that the data area
 * overflowed, perhaps with the record that said TRUNCATED. The CPU only ever stops at the end of a page.
 * And when the kernel finds no room at all, as it can with single-entry ToPA, it stops without any record.
 */
static int note_unannounced_stop(struct ptbuf_event *event, const struct ptbuf_view *view, struct ptbuf_error *error)
{
	uint64_t head = view->position + view->size;
	uint64_t ring_bytes = ptbuf_ring_aux_bytes(event->ring);
	bool is_full = view->position % RING_PAGE_BYTES + view->size + 1 >= ring_bytes;
	if (head <= event->announced && (!is_full || event->needs_restart))
		return 0;
	event->announced = MAX(event->announced, head);
	bool may_have_stopped = is_full || head % RING_PAGE_BYTES == 0 || view->size >= ring_bytes / 2;
	return may_have_stopped ? note_loss(event, head, PTBUF_LOSS_RING_FULL, error) : 0;
}

static int pass_piece(struct ptbuf_event *event, uint64_t end, enum ptbuf_loss loss, ptbuf_sink *sink, void *context,
		      struct ptbuf_error *error)
{
	struct ptbuf_view view;
	int r = ptbuf_ring_peek(event->ring, &view, error);
	if (r < 0)
		return r;
	ring_view_truncate(&view, end - MIN(end, view.position));
	if (!view.size && (loss == PTBUF_LOSS_NONE || event->ends_in_loss))
		return 0;
	r = sink(context, &view, loss);
	if (r < 0)
		return FAIL(error, r, "the trace was not taken");
	ptbuf_ring_consume(event->ring, view.size);
	event->consumed = view.position + view.size;
	event->ends_in_loss = loss == PTBUF_LOSS_RING_FULL;
	return 0;
}

static int pass_readable(struct ptbuf_event *event, ptbuf_sink *sink, void *context, struct ptbuf_error *error)
{
	struct ptbuf_view view;
	int r = ptbuf_ring_peek(event->ring, &view, error);
	if (r >= 0)
		r = event_read_records(event, error);
	if (r >= 0)
		r = note_unannounced_stop(event, &view, error);
	if (r < 0)
		return r;

	/* A loss beyond the head stays in the list: the wake-up that follows its record will bring us back. */
	uint64_t head = view.position + view.size;
	size_t passed = 0;
	for (; passed < event->losses.count && event->losses.items[passed].position <= head; passed++) {
		const struct event_loss *loss = &event->losses.items[passed];
		r = pass_piece(event, loss->position, loss->cause, sink, context, error);
		if (r < 0)
			break;
	}
	event->losses.count -= passed;
	for (size_t i = 0; i < event->losses.count; i++)
		event->losses.items[i] = event->losses.items[i + passed];
	return r < 0 ? r : pass_piece(event, head, PTBUF_LOSS_NONE, sink, context, error);
}

/*
 * The kernel disables the event of a task that finds the ring full. Only drain, DISABLE, ENABLE, in that order, brings
 * it back on every CPU and kernel. Other tasks may have written on meanwhile, and then the stop is a second loss.
 */
static int restart(struct ptbuf_event *event, ptbuf_sink *sink, void *context, struct ptbuf_error *error)
{
	bool was_enabled = event->enabled;
	int r = 0;
	if (event->on_restart)
		event->on_restart(event->handler_context, false);
	else
		r = ptbuf_event_disable(event, error);
	event->enabled = was_enabled;
	if (r >= 0)
		r = pass_readable(event, sink, context, error);
	if (r >= 0)
		r = pass_piece(event, event->consumed, PTBUF_LOSS_RING_FULL, sink, context, error);
	if (r < 0)
		return r;
	event->needs_restart = false;
	if (was_enabled && event->is_all_off)
		r = ptbuf_event_enable(event, error);
	if (was_enabled && event->on_restart)
		event->on_restart(event->handler_context, true);
	return r;
}

int ptbuf_event_drain(struct ptbuf_event *event, ptbuf_sink *sink, void *context, struct ptbuf_error *error)
{
	int r = pass_readable(event, sink, context, error);
	return r >= 0 && event->needs_restart ? restart(event, sink, context, error) : r;
}

uint64_t event_consumed(const struct ptbuf_event *event)
{
	return event->consumed;
}

bool event_needs_restart(const struct ptbuf_event *event)
{
	return event->needs_restart;
}

bool event_ends_in_loss(const struct ptbuf_event *event)
{
	return event->ends_in_loss;
}

bool event_missed_interrupts(const struct ptbuf_event *event)
{
	return event->missed_interrupts;
}
