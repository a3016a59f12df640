/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/libipt/engine.h"

#include "base/macro.h"
#include "ptdecode/flow/core/resync.h"
#include "ptdecode/flow/libipt/code.h"
#include "ptdecode/flow/libipt/input.h"
#include "ptdecode/flow/libipt/returns.h"

/* Reasons to stop libipt that are not among its own codes. */
enum {
	ENDLESS_LOOP = -1000,
	BITS_IN_DOUBT = -1001,
	RETURN_UNKNOWN_TO_LIBIPT = -1002,
	LEFT_FILTERS = -1003,
	SPACE_CHANGED = -1004,
};

struct libipt_state {
	struct result_builder *builder;
	const struct segment *segment;
	struct libipt_input input;
	struct pt_insn_decoder *decoder;
	struct packet_cursor cursor;
	struct code_reader code;

	bool flowing;
	uint64_t ip; /* the next instruction, as far as is known */
	union block_draft draft;
	bool has_resumed; /* after the error in `last_gap` */
	struct flow_gap last_gap;

	/* These two are as in struct resync. */
	bool bits_in_doubt;
	uint64_t resume_ip;

	struct return_stack returns;

	/* Brent's cycle detection, over the blocks since the trace was last used. */
	uint64_t loop_ip;
	uint64_t loop_length;
};

DEFINE_CLEANUP(struct pt_insn_decoder *, pt_insn_free_decoder)

static uint64_t cursor_offset(const struct libipt_state *state)
{
	return (uint64_t)(state->cursor.reader.next - state->segment->bytes);
}

/* Reports the drafted block, if there is one. */
static void finish_block(struct libipt_state *state, enum branch_outcome outcome, uint64_t to)
{
	struct flow_block *block = &state->draft.block;
	if (block->instructions) {
		state->resume_ip = block->branch == FLOW_FAR ? block->end : 0;
		builder_draft(state->builder, block, outcome, to);
	}
	block->instructions = 0;
	block->branch = FLOW_NO_BRANCH;
}

/* Where the kernel is traced too, a thread or guest comes to run with no TIP.PGE: look again at each far transfer. */
static void relocate(struct libipt_state *state)
{
	struct result_builder *builder = state->builder;
	builder->next_in_guest = state->cursor.in_guest;
	if (builder_guest_changes(builder) || builder->follows_kernel)
		builder_locate(builder);
}

/* The flow has arrived at `ip`, with tracing on. */
static void arrive(struct libipt_state *state, uint64_t ip)
{
	const struct flow_block *block = &state->draft.block;
	enum flow_branch branch = block->branch;
	bool taken = branch != FLOW_NO_BRANCH;
	if (branch_uses_trace(block->branch)) {
		bool bit = cursor_branch(&state->cursor, block->branch);
		/* The bit matters only to a branch to the very next instruction. */
		if (block->branch == FLOW_CONDITIONAL)
			taken = block->target == block->end ? bit : ip != block->end;
		builder_tick(state->builder);
		state->loop_length = 0;
		state->bits_in_doubt = state->bits_in_doubt && !cursor_tnt_ended_before_tip(&state->cursor);
	}
	return_stack_follow(&state->returns, block, ip, state->cursor.used_bit);
	finish_block(state, taken ? BRANCHED : FELL_THROUGH, ip);
	state->ip = ip;

	if (branch == FLOW_FAR)
		relocate(state);
	else if (branch == FLOW_JUMP && builder_switches_at(state->builder, ip))
		builder_switch(state->builder);
	if (UNLIKELY(state->builder->time >= state->builder->kernel_change))
		builder_follow_kernel_change(state->builder);

	const struct cpu_records *cpu_records = state->segment->cpu_records;
	if (cpu_records && cpu_records->need_libipt && !state->cursor.bits_left)
		builder_reached(state->builder, cursor_offset(state));
}

/* False when libipt has read the instruction at `ip` from a space that turns out to have been left. */
static bool arrive_in_same_space(struct libipt_state *state, uint64_t ip)
{
	const struct space *space = state->builder->space;
	arrive(state, ip);
	return space == state->builder->space;
}

/* A VM entry or exit changes the address space, which has to be known before libipt reads any code there. */
static void look_past_far_branch(struct libipt_state *state)
{
	struct packet_cursor ahead = state->cursor;
	struct clock unused = *ahead.clock;
	ahead.clock = &unused;
	struct packet packet;
	if (!state->builder->plan->guest_space || !cursor_seek(&ahead, 1U << PACKET_TIP, &packet) ||
	    ahead.in_guest == state->builder->in_guest)
		return;

	cursor_branch(&state->cursor, FLOW_FAR);
	builder_tick(state->builder);
	finish_block(state, BRANCHED, 0);
	state->loop_length = 0;
	state->ip = packet.value;
	relocate(state);
}

static bool is_looping(struct libipt_state *state, uint64_t ip)
{
	if (state->loop_length && state->loop_ip == ip)
		return true;
	state->loop_length++;
	if ((state->loop_length & (state->loop_length - 1)) == 0)
		state->loop_ip = ip;
	return false;
}

static int add_instruction(struct libipt_state *state, const struct pt_insn *insn)
{
	struct flow_block *block = &state->draft.block;
	struct result_builder *builder = state->builder;
	uint8_t address_bits = libipt_address_bits(insn->mode);

	if (!block->instructions || block->branch != FLOW_NO_BRANCH || block->instructions == MAX_BLOCK_INSTRUCTIONS ||
	    insn->ip != block->end || insn->ip >= block_limit(block) || address_bits != block->address_bits) {
		if (!arrive_in_same_space(state, insn->ip))
			return SPACE_CHANGED;
		if (is_looping(state, insn->ip))
			return ENDLESS_LOOP;

		const struct mapping *mapping = code_reader_find(&state->code, insn->ip);
		if (!mapping)
			return -pte_nomap;
		*block = (struct flow_block){
			.ip = insn->ip, .end = insn->ip, .mapping = mapping, .address_bits = address_bits
		};
		if (builder->plan->wants_functions && !(block->function = mapping_function(mapping, insn->ip)))
			return -pte_nomem;
	}
	libipt_append_instruction(block, insn);
	return 0;
}

static void follow_event(struct libipt_state *state, enum packet_type type)
{
	struct packet packet = { 0 };
	cursor_seek(&state->cursor, 1U << type, &packet);
	if (packet.binds_fup)
		cursor_seek(&state->cursor, 1U << PACKET_FUP, &packet);
	state->cursor.bits_left = 0;
	state->bits_in_doubt = false;
	state->loop_length = 0;
}

static void on_enabled(struct libipt_state *state, uint64_t ip)
{
	state->builder->next_in_guest = state->cursor.in_guest;
	builder_enabled(state->builder, cursor_offset(state), ip);
	state->flowing = true;
	state->ip = ip;
}

/* A call that leaves the filters returns unseen, so it is not pushed. From 2.2 on, libipt does push it. */
static void on_disabled(struct libipt_state *state, uint64_t to)
{
	const struct flow_block *block = &state->draft.block;
	if (block->branch == FLOW_CALL || block->branch == FLOW_INDIRECT_CALL)
		state->returns.known_to_libipt = 0;
	follow_event(state, PACKET_TIP_PGD);
	builder_tick(state->builder);
	finish_block(state, outcome_of_leaving(block->branch, block->end, to), to);
	builder_event(state->builder, FLOW_EVENT_DISABLED, to, 0);
	state->flowing = false;
}

/* Where the drafted block's branch went, by the packet that it uses. */
static uint64_t branch_target(const struct libipt_state *state)
{
	const struct flow_block *block = &state->draft.block;
	struct packet_cursor ahead = state->cursor;
	struct clock unused = *ahead.clock;
	ahead.clock = &unused;
	bool taken = cursor_branch(&ahead, block->branch);
	if (block->branch == FLOW_CONDITIONAL)
		return taken ? block->target : block->end;
	return ahead.used_bit ? return_stack_top(&state->returns) : ahead.reader.last_ip;
}

static void on_overflow(struct libipt_state *state, const struct pt_event *event)
{
	/* libipt does not say where the last branch before an overflow went. */
	if (branch_uses_trace(state->draft.block.branch))
		arrive(state, branch_target(state));
	finish_block(state, STOPPED, 0);
	follow_event(state, PACKET_OVF);
	builder_tick(state->builder);
	struct flow_gap gap = { .cause = FLOW_GAP_OVERFLOW, .offset = state->segment->offset + cursor_offset(state) };
	builder_gap(state->builder, 0, &gap);

	return_stack_clear(&state->returns);
	state->flowing = false;
	if (!event->ip_suppressed) {
		struct packet packet;
		cursor_seek(&state->cursor, 1U << PACKET_FUP | 1U << PACKET_TIP, &packet);
		on_enabled(state, event->variant.overflow.ip);
	}
}

static void on_interrupted(struct libipt_state *state, enum packet_type type, uint64_t at, uint64_t target)
{
	arrive(state, at);
	struct packet packet;
	if (!cursor_seek(&state->cursor, 1U << type, &packet))
		return; /* the interrupt that libipt_input_init() added to end the segment */

	state->loop_length = 0;
	state->bits_in_doubt = false;
	builder_tick(state->builder);
	builder_interrupted(state->builder, cursor_offset(state), at, target);
	state->flowing = type == PACKET_TIP;
	state->resume_ip = at;
	state->ip = target;
	if (state->flowing)
		relocate(state);
}

static void on_event(struct libipt_state *state, const struct pt_event *event)
{
	struct result_builder *builder = state->builder;
	const struct flow_block *block = &state->draft.block;
	/* Newer libipt repeats at a PSB whether tracing is on. */
	if (event->status_update && (event->type == ptev_enabled || event->type == ptev_disabled))
		return;

	switch (event->type) {
	case ptev_enabled:
		follow_event(state, PACKET_TIP_PGE);
		on_enabled(state, event->variant.enabled.ip);
		break;
	case ptev_disabled:
		on_disabled(state, event->ip_suppressed ? 0 : event->variant.disabled.ip);
		break;
	case ptev_async_disabled:
		on_interrupted(state, PACKET_TIP_PGD, event->variant.async_disabled.at, 0);
		break;
	case ptev_async_branch:
		on_interrupted(state, PACKET_TIP, event->variant.async_branch.from, event->variant.async_branch.to);
		break;
	case ptev_overflow:
		on_overflow(state, event);
		break;
	case ptev_ptwrite:
		if (block->branch == FLOW_NO_BRANCH)
			finish_block(state, FELL_THROUGH, block->end);
		follow_event(state, PACKET_PTW);
		builder_tick(builder);
		builder_event(builder, FLOW_EVENT_PTWRITE, event->ip_suppressed ? 0 : event->variant.ptwrite.ip,
			      event->variant.ptwrite.payload);
		break;
	case ptev_tsx:
		if (event->status_update || event->ip_suppressed)
			break;
		arrive(state, event->variant.tsx.ip);
		state->loop_length = 0;
		builder_event(builder, FLOW_EVENT_TRANSACTION, event->variant.tsx.ip,
			      event->variant.tsx.aborted       ? FLOW_TRANSACTION_ABORT
			      : event->variant.tsx.speculative ? FLOW_TRANSACTION_BEGIN
							       : FLOW_TRANSACTION_COMMIT);
		break;
	case ptev_exec_mode:
		state->code.address_bits = libipt_address_bits(event->variant.exec_mode.mode);
		break;
	default:
		break;
	}
}

/* Why libipt cannot be left to follow the branch that it has just decoded, with `status`; or 0. */
static int check_branch(const struct libipt_state *state, int status)
{
	const struct flow_block *block = &state->draft.block;
	const struct packet_cursor *cursor = &state->cursor;
	if (state->bits_in_doubt && (block->branch == FLOW_CONDITIONAL || block->branch == FLOW_RETURN))
		return BITS_IN_DOUBT;

	if (block->branch == FLOW_RETURN && !state->returns.known_to_libipt && status != -pte_bad_retcomp &&
	    status != -pte_bad_query && (cursor->bits_left || cursor_peek(cursor).type == PACKET_TNT))
		return RETURN_UNKNOWN_TO_LIBIPT;

	if ((block->branch != FLOW_JUMP && block->branch != FLOW_CALL) || cursor->bits_left ||
	    !trace_has_filters(state->builder->plan->trace))
		return 0;
	struct packet next = cursor_peek(cursor);
	bool leaves = next.type == PACKET_TIP_PGD && next.extra == IP_SUPPRESSED &&
		      builder_leaves_filters(state->builder, block->end, block->target);
	return leaves ? LEFT_FILTERS : 0;
}

/* Runs until libipt stops, and returns why. */
static int run_decoder(struct libipt_state *state)
{
	const struct flow_block *block = &state->draft.block;
	int status = pt_insn_sync_set(state->decoder, 0);
	while (status >= 0) {
		if (status & pts_event_pending) {
			struct pt_event event = { .type = ptev_tick };
			status = pt_insn_event(state->decoder, &event, sizeof(event));
			if (status >= 0)
				on_event(state, &event);
			continue;
		}

		if (block->branch == FLOW_FAR)
			look_past_far_branch(state);

		/* With an error, libipt may still have decoded the instruction, or only know its address. */
		bool past_last_packet = status & pts_eos;
		struct pt_insn insn = { .iclass = ptic_error };
		status = pt_insn_next(state->decoder, &insn, sizeof(insn));
		if (past_last_packet)
			status = -pte_eos; /* nothing says that it ran */
		if (past_last_packet || insn.iclass == ptic_error) {
			if (insn.mode != ptem_unknown && !arrive_in_same_space(state, insn.ip) && !past_last_packet)
				return SPACE_CHANGED;
			continue;
		}
		int r = add_instruction(state, &insn) ?: check_branch(state, status);
		if (r < 0)
			return r;

		/* Newer libipt reads ahead, and tells of code that it cannot read with the instruction before. */
		if ((status == -pte_nomap || status == -pte_bad_insn) && !branch_uses_trace(block->branch))
			arrive(state, block->branch == FLOW_NO_BRANCH ? block->end : block->target);
	}
	return status;
}

static int run_new_decoder(struct libipt_state *state)
{
	struct pt_config config = state->builder->plan->libipt;
	config.begin = state->input.begin;
	config.end = state->input.end;
	AUTO(pt_insn_free_decoderp) struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	if (!decoder)
		return -pte_nomem;
	pt_image_set_callback(pt_insn_get_image(decoder), code_reader_read, &state->code);

	state->decoder = decoder;
	state->returns.known_to_libipt = 0;
	state->loop_length = 0;
	return run_decoder(state);
}

/* Runs until an error or the end. */
static int decode_input(struct libipt_state *state)
{
	const struct flow_block *block = &state->draft.block;
	int status;
	for (;;) {
		status = run_new_decoder(state);
		if (status == LEFT_FILTERS) {
			on_disabled(state, block->target);
		} else if (status == RETURN_UNKNOWN_TO_LIBIPT && state->returns.count) {
			state->builder->out->disputed_returns += state->returns.disputed == state->returns.count;
			arrive(state, return_stack_top(&state->returns));
		} else if (status != SPACE_CHANGED) {
			break;
		}
		libipt_input_restart(&state->input, &state->cursor, state->flowing, state->ip);
	}
	if (block->instructions)
		state->ip = flow_block_last_ip(block);
	finish_block(state, STOPPED, 0);
	return status == RETURN_UNKNOWN_TO_LIBIPT ? -pte_retstack_empty : status;
}

static struct flow_gap describe_error(struct libipt_state *state, int status)
{
	struct flow_gap gap = { .cause = FLOW_GAP_BAD_TRACE };
	if (status == -pte_nomap) {
		gap = resync_missing_code(state->builder, state->ip);
	} else if (status == -pte_bad_insn) {
		gap.cause = FLOW_GAP_UNKNOWN_INSTRUCTION;
		gap.reason = code_reader_has_apx(&state->code, state->ip) ? "an APX instruction" : NULL;
	} else if (status == BITS_IN_DOUBT || (status == -pte_retstack_empty && state->has_resumed)) {
		/* The branch's bit, or the return's call, was lost with the earlier gap. */
		gap = state->last_gap;
	} else {
		gap.reason = status == ENDLESS_LOOP ? "the code loops without a branch that the trace could steer"
						    : pt_errstr(pt_errcode(status));
	}
	return gap;
}

/* Reports the last gap, and any that follow it. True when the cursor has stopped where the flow is at state->ip. */
static bool skip_to_known_code(struct libipt_state *state)
{
	struct resync resync = { .builder = state->builder,
				 .cursor = &state->cursor,
				 .ip = state->ip,
				 .bits_in_doubt = state->bits_in_doubt,
				 .resume_ip = state->resume_ip };
	bool goes_on = resync_skip_gap(&resync, state->last_gap);
	state->ip = resync.ip;
	state->bits_in_doubt = resync.bits_in_doubt;
	if (resync.lost_returns)
		return_stack_clear(&state->returns);
	return goes_on;
}

static void decode_segment(struct libipt_state *state)
{
	struct result_builder *builder = state->builder;
	const struct segment *segment = state->segment;
	struct packet_reader start = { .next = segment->bytes, .end = segment->bytes + segment->size };

	struct psb_header header;
	state->cursor = (struct packet_cursor){ .reader = start, .clock = &builder->clock };
	enum packet_status header_status = psb_header_read(&state->cursor.reader, &builder->clock, &header);
	if (header_status == PACKET_END)
		return;
	if (header_status == PACKET_INVALID)
		state->cursor.reader = start;
	state->code.address_bits = state->cursor.address_bits = header.address_bits;
	state->flowing = header.tracing;
	state->ip = header.ip;
	state->cursor.in_guest = header.in_guest;
	builder_header(builder, &header);
	if (!libipt_input_init(&state->input, segment, &header, state->cursor.reader)) {
		builder->out->out_of_memory = true;
		return;
	}
	if (header.ends_overflow)
		libipt_input_restart(&state->input, &state->cursor, true, header.ip);

	for (;;) {
		int status = decode_input(state);
		builder->out->out_of_memory |= status == -pte_nomem;
		if (builder->out->out_of_memory || status == -pte_eos)
			return;

		state->last_gap = describe_error(state, status);
		state->has_resumed = true;
		state->flowing = false;
		if (!skip_to_known_code(state))
			return;
		state->cursor.bits_left = 0;
		state->code.address_bits = state->cursor.address_bits;
		on_enabled(state, state->ip);
		libipt_input_restart(&state->input, &state->cursor, true, state->ip);
	}
}

void libipt_decode(struct result_builder *builder)
{
	struct libipt_state state = { .builder = builder,
				      .segment = &builder->out->segment,
				      .code = { .space = &builder->space } };
	decode_segment(&state);
	libipt_input_free(&state.input);

	struct packet packet;
	cursor_seek(&state.cursor, 0, &packet);
	builder_end(builder, state.flowing);
	builder->out->by_libipt = true;
}
