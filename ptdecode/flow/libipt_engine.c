/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/libipt_engine.h"

#include "base/macro.h"
#include "ptdecode/flow/libipt_code.h"
#include "ptdecode/flow/libipt_input.h"

enum {
	REMEMBERED_CALLS = 64,
	/* Not one of libipt's codes. */
	ENDLESS_LOOP = -1000,
};

struct decoding {
	struct narrator *narrator;
	const struct segment *segment;
	struct libipt_input input;
	struct pt_insn_decoder *decoder;
	struct follower follower;
	struct code_reader code;

	bool flowing;
	uint64_t ip; /* the next instruction, as far as is known */
	union block_draft draft;
	bool has_resumed; /* after an error, which was this: */
	struct flow_gap last_gap;

	/*
	 * libipt forgets its return addresses at an error. These outlast a gap from which the thread comes back to
	 * `way_back`, as it does from a system call or an interrupt whose code is missing.
	 */
	uint64_t returns[REMEMBERED_CALLS];
	unsigned return_top;
	unsigned return_count;
	const struct trace_thread *caller;
	uint64_t way_back;

	/* Brent's cycle detection, over the blocks since the trace was last used. */
	uint64_t loop_ip;
	uint64_t loop_length;
};

DEFINE_CLEANUP(struct pt_insn_decoder *, pt_insn_free_decoder)

static uint64_t follower_offset(const struct decoding *decoding)
{
	return (uint64_t)(decoding->follower.reader.next - decoding->segment->bytes);
}

static uint64_t expected_return(const struct decoding *decoding)
{
	bool known = decoding->return_count && decoding->caller == decoding->narrator->thread;
	return known ? decoding->returns[decoding->return_top % REMEMBERED_CALLS] : 0;
}

static void remember_calls(struct decoding *decoding, const struct flow_block *block, uint64_t to)
{
	decoding->way_back = block->branch == FLOW_FAR ? block->end : 0;
	if (block->branch == FLOW_RETURN) {
		decoding->return_count = to && to == expected_return(decoding) ? decoding->return_count - 1 : 0;
		decoding->return_top--;
	} else if (block->branch == FLOW_INDIRECT_CALL || (block->branch == FLOW_CALL && to != block->end)) {
		decoding->return_count =
			expected_return(decoding) ? MIN(decoding->return_count + 1, REMEMBERED_CALLS) : 1;
		decoding->returns[++decoding->return_top % REMEMBERED_CALLS] = block->end;
		decoding->caller = decoding->narrator->thread;
	}
}

/* Tells the drafted block, if there is one. */
static void finish_block(struct decoding *decoding, enum outcome outcome, uint64_t to)
{
	struct flow_block *block = &decoding->draft.block;
	if (block->instructions) {
		remember_calls(decoding, block, to);
		narrator_draft(decoding->narrator, block, outcome, to);
	}
	block->instructions = 0;
	block->branch = FLOW_NO_BRANCH;
}

/* The flow has arrived at `ip`, with tracing on. */
static void arrive(struct decoding *decoding, uint64_t ip)
{
	const struct flow_block *block = &decoding->draft.block;
	bool taken = block->branch != FLOW_NO_BRANCH;
	if (branch_uses_trace(block->branch)) {
		bool bit = follower_branch(&decoding->follower, block->branch);
		/* The bit matters only to a branch to the very next instruction. */
		if (block->branch == FLOW_CONDITIONAL)
			taken = block->target == block->end ? bit : ip != block->end;
		narrator_tick(decoding->narrator);
		decoding->loop_length = 0;
	}
	finish_block(decoding, taken ? BRANCHED : FELL_THROUGH, ip);
	decoding->ip = ip;

	const struct asides *asides = decoding->segment->asides;
	if (asides && asides->need_libipt && !decoding->follower.bits_left)
		narrator_reached(decoding->narrator, follower_offset(decoding));
}

/* Where the kernel is traced too, a thread or guest comes to run with no TIP.PGE: look again at each far transfer. */
static void relocate(struct decoding *decoding)
{
	struct narrator *narrator = decoding->narrator;
	narrator->next_in_guest = decoding->follower.in_guest;
	if (narrator_is_changing_side(narrator) ||
	    (narrator->plan->setup->traces_kernel && !narrator->context_is_fixed))
		narrator_locate(narrator);
}

/* After a VM entry the code is another's, which has to be known before libipt reads any. */
static void look_past_far_branch(struct decoding *decoding)
{
	struct follower ahead = decoding->follower;
	struct clock unused = *ahead.clock;
	ahead.clock = &unused;
	struct packet packet;
	if (!decoding->narrator->plan->guest_space || !follower_seek(&ahead, 1U << PACKET_TIP, &packet) ||
	    ahead.in_guest == decoding->narrator->in_guest)
		return;

	follower_branch(&decoding->follower, FLOW_FAR);
	narrator_tick(decoding->narrator);
	finish_block(decoding, BRANCHED, 0);
	decoding->loop_length = 0;
	decoding->ip = packet.value;
	relocate(decoding);
}

static bool is_looping(struct decoding *decoding, uint64_t ip)
{
	if (decoding->loop_length && decoding->loop_ip == ip)
		return true;
	decoding->loop_length++;
	if ((decoding->loop_length & (decoding->loop_length - 1)) == 0)
		decoding->loop_ip = ip;
	return false;
}

static int add_instruction(struct decoding *decoding, const struct pt_insn *insn)
{
	struct flow_block *block = &decoding->draft.block;
	struct narrator *narrator = decoding->narrator;
	uint8_t address_bits = libipt_address_bits(insn->mode);

	if (!block->instructions || block->branch != FLOW_NO_BRANCH || block->instructions == MAX_BLOCK_INSTRUCTIONS ||
	    insn->ip != block->end || insn->ip >= block_limit(block) || address_bits != block->address_bits) {
		bool after_far_branch = block->branch == FLOW_FAR;
		arrive(decoding, insn->ip);
		if (after_far_branch)
			relocate(decoding);
		if (is_looping(decoding, insn->ip))
			return ENDLESS_LOOP;

		const struct mapping *mapping = code_reader_find(&decoding->code, insn->ip);
		if (!mapping)
			return -pte_nomap;
		*block = (struct flow_block){
			.ip = insn->ip, .end = insn->ip, .mapping = mapping, .address_bits = address_bits
		};
		if (narrator->plan->wants_functions && !(block->function = mapping_function(mapping, insn->ip)))
			return -pte_nomem;
	}
	libipt_append_instruction(block, insn);
	return 0;
}

static void follow_event(struct decoding *decoding, enum packet_type type)
{
	struct packet packet;
	follower_seek(&decoding->follower, 1U << type, &packet);
	decoding->follower.bits_left = 0;
	decoding->loop_length = 0;
}

static void on_enabled(struct decoding *decoding, uint64_t ip)
{
	decoding->narrator->next_in_guest = decoding->follower.in_guest;
	narrator_enabled(decoding->narrator, follower_offset(decoding), ip);
	decoding->flowing = true;
	decoding->ip = ip;
}

static void on_overflow(struct decoding *decoding, const struct pt_event *event)
{
	/* libipt keeps to itself where the last branch went, but a conditional one's bit tells. */
	const struct flow_block *block = &decoding->draft.block;
	if (block->branch == FLOW_CONDITIONAL) {
		bool taken = follower_branch(&decoding->follower, block->branch);
		finish_block(decoding, taken ? BRANCHED : FELL_THROUGH, taken ? block->target : block->end);
	}
	finish_block(decoding, STOPPED, 0);
	follow_event(decoding, PACKET_OVF);
	narrator_tick(decoding->narrator);
	struct flow_gap gap = { .cause = FLOW_GAP_OVERFLOW,
				.offset = decoding->segment->offset + follower_offset(decoding) };
	narrator_gap(decoding->narrator, 0, &gap);

	decoding->return_count = 0;
	decoding->flowing = false;
	if (!event->ip_suppressed) {
		struct packet packet;
		follower_seek(&decoding->follower, 1U << PACKET_FUP | 1U << PACKET_TIP, &packet);
		on_enabled(decoding, event->variant.overflow.ip);
	}
}

static void on_interrupted(struct decoding *decoding, enum packet_type type, uint64_t at, uint64_t target)
{
	arrive(decoding, at);
	struct packet packet;
	if (!follower_seek(&decoding->follower, 1U << type, &packet))
		return; /* the made-up one that ends the segment */

	decoding->loop_length = 0;
	narrator_tick(decoding->narrator);
	narrator_interrupted(decoding->narrator, follower_offset(decoding), at, target);
	decoding->flowing = type == PACKET_TIP;
	decoding->way_back = at;
	decoding->ip = target;
	if (decoding->flowing)
		relocate(decoding);
}

static void on_event(struct decoding *decoding, const struct pt_event *event)
{
	struct narrator *narrator = decoding->narrator;
	const struct flow_block *block = &decoding->draft.block;
	/* Newer libipt repeats at a PSB whether tracing is on. */
	if (event->status_update && (event->type == ptev_enabled || event->type == ptev_disabled))
		return;

	switch (event->type) {
	case ptev_enabled:
		follow_event(decoding, PACKET_TIP_PGE);
		on_enabled(decoding, event->variant.enabled.ip);
		break;
	case ptev_disabled: {
		uint64_t to = event->ip_suppressed ? 0 : event->variant.disabled.ip;
		follow_event(decoding, PACKET_TIP_PGD);
		narrator_tick(narrator);
		finish_block(decoding, outcome_of_leaving(block->branch, block->end, to), to);
		narrator_event(narrator, FLOW_EVENT_DISABLED, to, 0);
		decoding->flowing = false;
		break;
	}
	case ptev_async_disabled:
		on_interrupted(decoding, PACKET_TIP_PGD, event->variant.async_disabled.at, 0);
		break;
	case ptev_async_branch:
		on_interrupted(decoding, PACKET_TIP, event->variant.async_branch.from, event->variant.async_branch.to);
		break;
	case ptev_overflow:
		on_overflow(decoding, event);
		break;
	case ptev_ptwrite:
		if (block->branch == FLOW_NO_BRANCH)
			finish_block(decoding, FELL_THROUGH, block->end);
		follow_event(decoding, PACKET_PTW);
		narrator_tick(narrator);
		narrator_event(narrator, FLOW_EVENT_PTWRITE, event->ip_suppressed ? 0 : event->variant.ptwrite.ip,
			       event->variant.ptwrite.payload);
		break;
	case ptev_tsx:
		if (event->status_update || event->ip_suppressed)
			break;
		arrive(decoding, event->variant.tsx.ip);
		decoding->loop_length = 0;
		narrator_event(narrator, FLOW_EVENT_TRANSACTION, event->variant.tsx.ip,
			       event->variant.tsx.aborted       ? FLOW_TRANSACTION_ABORT
			       : event->variant.tsx.speculative ? FLOW_TRANSACTION_BEGIN
								: FLOW_TRANSACTION_COMMIT);
		break;
	case ptev_exec_mode:
		decoding->code.address_bits = libipt_address_bits(event->variant.exec_mode.mode);
		break;
	default:
		break;
	}
}

/* Runs until libipt stops, and returns why. */
static int run_decoder(struct decoding *decoding)
{
	const struct flow_block *block = &decoding->draft.block;
	int status = pt_insn_sync_set(decoding->decoder, 0);
	while (status >= 0) {
		if (status & pts_event_pending) {
			struct pt_event event = { .type = ptev_tick };
			status = pt_insn_event(decoding->decoder, &event, sizeof(event));
			if (status >= 0)
				on_event(decoding, &event);
			continue;
		}

		if (block->branch == FLOW_FAR)
			look_past_far_branch(decoding);

		/* With an error, libipt may still have decoded the instruction, or only know its address. */
		bool past_last_packet = status & pts_eos;
		struct pt_insn insn = { .iclass = ptic_error };
		status = pt_insn_next(decoding->decoder, &insn, sizeof(insn));
		if (past_last_packet)
			status = -pte_eos; /* nothing says that it ran */
		if (past_last_packet || insn.iclass == ptic_error) {
			if (insn.mode != ptem_unknown)
				arrive(decoding, insn.ip);
			continue;
		}
		int r = add_instruction(decoding, &insn);
		if (r < 0)
			return r;

		/* Newer libipt reads ahead, and tells of code that it cannot read with the instruction before. */
		if ((status == -pte_nomap || status == -pte_bad_insn) && !branch_uses_trace(block->branch))
			arrive(decoding, block->branch == FLOW_NO_BRANCH ? block->end : block->target);
	}
	return status;
}

static int run_new_decoder(struct decoding *decoding)
{
	struct pt_config config = decoding->narrator->plan->libipt;
	config.begin = decoding->input.begin;
	config.end = decoding->input.end;
	AUTO(pt_insn_free_decoderp) struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	if (!decoder)
		return -pte_nomem;
	pt_image_set_callback(pt_insn_get_image(decoder), code_reader_read, &decoding->code);

	decoding->decoder = decoder;
	decoding->loop_length = 0;
	return run_decoder(decoding);
}

/* Runs until an error or the end. */
static int decode_input(struct decoding *decoding)
{
	const struct flow_block *block = &decoding->draft.block;
	int status;
	while ((status = run_new_decoder(decoding)) == -pte_retstack_empty && decoding->has_resumed &&
	       block->branch == FLOW_RETURN && expected_return(decoding)) {
		arrive(decoding, expected_return(decoding));
		libipt_input_restart(&decoding->input, &decoding->follower, decoding->ip);
	}
	if (block->instructions)
		decoding->ip = flow_block_last_ip(block);
	finish_block(decoding, STOPPED, 0);
	return status;
}

static const char *whose_code(const struct decoding *decoding)
{
	return decoding->narrator->in_guest ? "guest code" : decoding->ip >> 63 ? "kernel code" : NULL;
}

static struct flow_gap describe_error(struct decoding *decoding, int status)
{
	struct flow_gap gap = { .cause = FLOW_GAP_BAD_TRACE };
	if (status == -pte_nomap) {
		const struct mapping *mapping = code_reader_find(&decoding->code, decoding->ip);
		gap = (struct flow_gap){ .cause = FLOW_GAP_MISSING_CODE,
					 .image = mapping ? mapping->image : NULL,
					 .reason = whose_code(decoding) };
	} else if (status == -pte_bad_insn) {
		gap.cause = FLOW_GAP_UNKNOWN_INSTRUCTION;
		gap.reason = code_reader_has_apx(&decoding->code, decoding->ip) ? "an APX instruction" : NULL;
	} else if (status == -pte_retstack_empty && decoding->has_resumed) {
		/* The call was lost with the earlier gap. */
		gap = decoding->last_gap;
	} else {
		gap.reason = status == ENDLESS_LOOP ? "the code loops without a branch that the trace could steer"
						    : pt_errstr(pt_errcode(status));
	}
	gap.offset = decoding->segment->offset + follower_offset(decoding);
	return gap;
}

enum landmark {
	SEGMENT_END,
	KNOWN_CODE,
	ANOTHER_THREAD, /* or a guest or its host, in code that is missing too */
	OVERFLOW,
};

/* Moves past the next packet that ends a gap. `fup_is_free` says that the next FUP starts no interrupt. */
static enum landmark find_landmark(struct decoding *decoding, bool fup_is_free, uint64_t *ret_ip)
{
	struct narrator *narrator = decoding->narrator;
	const struct trace_thread *thread = narrator->thread;
	bool in_guest = narrator->in_guest;
	struct packet packet;
	while (follower_seek(&decoding->follower, UINT32_MAX, &packet)) {
		if (packet.type == PACKET_OVF)
			return OVERFLOW;
		fup_is_free |= packet.binds_fup || (packet.type == PACKET_MODE_TSX && !packet.extra);
		bool names_flow = packet.type == PACKET_TIP || packet.type == PACKET_TIP_PGE ||
				  (packet.type == PACKET_FUP && fup_is_free);
		if (!names_flow || packet.extra == IP_SUPPRESSED)
			continue;

		fup_is_free = false;
		narrator->next_in_guest = decoding->follower.in_guest;
		if (packet.type == PACKET_TIP_PGE || narrator->plan->setup->traces_kernel ||
		    narrator_is_changing_side(narrator))
			narrator_locate(narrator);
		*ret_ip = packet.value;
		if (code_reader_has(&decoding->code, packet.value))
			return KNOWN_CODE;
		if (thread != narrator->thread || in_guest != narrator->in_guest)
			return ANOTHER_THREAD;
	}
	return SEGMENT_END;
}

/* Tells the gap, and any that follow it. True when the follower has stopped where the flow is at decoding->ip. */
static bool skip_to_known_code(struct decoding *decoding, struct flow_gap gap)
{
	struct transcript *out = decoding->narrator->out;
	for (;;) {
		/* It is told now, as the thread that met it, and sized after. */
		size_t gaps_before = out->gaps.count;
		narrator_gap(decoding->narrator, gap.cause == FLOW_GAP_OVERFLOW ? 0 : decoding->ip, &gap);

		/* After packets that do not fit, no address can be trusted until the next PSB. */
		enum landmark landmark =
			gap.cause == FLOW_GAP_BAD_TRACE
				? SEGMENT_END
				: find_landmark(decoding, gap.cause == FLOW_GAP_OVERFLOW, &decoding->ip);
		uint64_t offset = decoding->segment->offset +
				  (landmark == SEGMENT_END ? decoding->segment->size : follower_offset(decoding));
		if (out->gaps.count > gaps_before)
			VEC_LAST(&out->gaps)->bytes = offset - gap.offset;

		if (landmark == OVERFLOW || (landmark == KNOWN_CODE && decoding->ip != decoding->way_back))
			decoding->return_count = 0;
		if (landmark == SEGMENT_END || landmark == KNOWN_CODE)
			return landmark == KNOWN_CODE;
		gap = landmark == OVERFLOW ? (struct flow_gap){ .cause = FLOW_GAP_OVERFLOW, .offset = offset }
					   : describe_error(decoding, -pte_nomap);
	}
}

static void decode_segment(struct decoding *decoding)
{
	struct narrator *narrator = decoding->narrator;
	const struct segment *segment = decoding->segment;
	struct packet_reader start = { .next = segment->bytes, .end = segment->bytes + segment->size };

	struct psb_header header;
	decoding->follower = (struct follower){ .reader = start, .clock = &narrator->clock };
	enum packet_status header_status = psb_header_read(&decoding->follower.reader, &narrator->clock, &header);
	if (header_status == PACKET_END)
		return;
	if (header_status == PACKET_INVALID)
		decoding->follower.reader = start;
	decoding->code.address_bits = decoding->follower.address_bits = header.address_bits;
	decoding->flowing = header.tracing;
	decoding->ip = header.ip;
	decoding->follower.in_guest = header.in_guest;
	narrator_header(narrator, &header);
	if (!libipt_input_init(&decoding->input, segment, &header, decoding->follower.reader)) {
		narrator->out->out_of_memory = true;
		return;
	}

	for (;;) {
		int status = decode_input(decoding);
		narrator->out->out_of_memory |= status == -pte_nomem;
		if (narrator->out->out_of_memory || status == -pte_eos)
			return;

		decoding->last_gap = describe_error(decoding, status);
		decoding->has_resumed = true;
		decoding->flowing = false;
		if (!skip_to_known_code(decoding, decoding->last_gap))
			return;
		decoding->follower.bits_left = 0;
		decoding->code.address_bits = decoding->follower.address_bits;
		on_enabled(decoding, decoding->ip);
		libipt_input_restart(&decoding->input, &decoding->follower, decoding->ip);
	}
}

void libipt_decode(struct narrator *narrator)
{
	struct decoding decoding = { .narrator = narrator,
				     .segment = &narrator->out->segment,
				     .code = { .space = &narrator->space } };
	decode_segment(&decoding);
	libipt_input_free(&decoding.input);

	struct packet packet;
	follower_seek(&decoding.follower, 0, &packet);
	narrator_end(narrator, decoding.flowing);
	narrator->out->by_libipt = true;
}
