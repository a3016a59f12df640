/* SPDX-License-Identifier: MIT */
#include "ptdecode/place/flow_check.h"

#include "ptdecode/flow/instruction.h"
#include "ptdecode/flow/packet/packet.h"
#include "ptdecode/image/lines.h"

/* Evidence is counted in quarters of a bit. */
enum {
	BIT = 4,
	CONDITIONAL_SCORE = 1, /* most branches that use the trace are conditional */
	RETURN_SCORE = BIT,    /* a compressed return is always "taken" */
	ENDING_SCORE = 2 * BIT,
	TARGET_SCORE = 8 * BIT, /* the code itself names the address that the packet does */
	MAX_RETURN_CREDITS = 4,
	MAX_LENGTH_BITS = 10,
	DISAGREEMENT_BITS = 4,

	RETURN_STACK = 64,
	MAX_CHECKED_INSTRUCTIONS = 1 << 20,
};

enum check_outcome {
	UNDECIDED,
	AGREES,
	DISAGREES,
};

struct check_state {
	struct flow_check *check;
	struct packet_reader reader;
	struct packet packet; /* the next TNT, TIP or FUP, or PAD for none; a TNT's `extra` counts down */
	uint64_t ip;
	uint64_t bits_used;
	uint64_t returns[RETURN_STACK];
	size_t top, depth;
	int score;
};

static bool is_flow_packet(const struct packet *packet)
{
	return packet->type == PACKET_TNT ? packet->extra : packet->type >= PACKET_TIP && packet->type <= PACKET_FUP;
}

static void next_flow_packet(struct check_state *state)
{
	while (packet_read(&state->reader, &state->packet) == PACKET_OK && state->packet.type != PACKET_OVF)
		if (is_flow_packet(&state->packet))
			return;
	state->packet.type = PACKET_PAD;
}

static bool take_bit(struct check_state *state)
{
	bool taken = state->packet.value >> --state->packet.extra & 1;
	state->bits_used++;
	if (!state->packet.extra)
		next_flow_packet(state);
	return taken;
}

/* Adds to the score, for at most `max_times` visits to one branch. */
static void credit(struct check_state *state, uint32_t key, int score, uint32_t max_times)
{
	struct credited_branch *branch = &state->check->credited[key % CHECK_REMEMBERED_BRANCHES];
	if (!branch->times)
		branch->key = key;
	if (branch->key == key && branch->times++ < max_times)
		state->score += score;
}

/*
 * The code needs an address just where the trace has one. The more TNT bits came first, the less likely it is that
 * other code would use up exactly those.
 */
static enum check_outcome end_here(struct check_state *state, bool target_matches)
{
	int length_bits = MIN(63 - __builtin_clzll(state->bits_used + 1), MAX_LENGTH_BITS);
	credit(state, ~state->ip, ENDING_SCORE + length_bits * BIT + (target_matches ? TARGET_SCORE : 0), 1);
	return AGREES;
}

static bool next_packet_is(const struct check_state *state, enum packet_type type, uint64_t address)
{
	return state->packet.type == type && packet_has_address(&state->packet) && state->packet.value == address;
}

static enum check_outcome follow_return(struct check_state *state)
{
	uint64_t target = state->returns[state->top];
	if (state->packet.type == PACKET_TIP || state->packet.type == PACKET_TIP_PGD)
		return end_here(state, state->depth && next_packet_is(state, state->packet.type, target));
	if (state->packet.type != PACKET_TNT || !take_bit(state))
		return DISAGREES;

	credit(state, state->ip, RETURN_SCORE, MAX_RETURN_CREDITS);
	if (!state->depth)
		return AGREES;
	state->depth--;
	state->top = (state->top + RETURN_STACK - 1) % RETURN_STACK;
	state->ip = target;
	return UNDECIDED;
}

static enum check_outcome follow(struct check_state *state, const struct instruction *instruction)
{
	uint64_t next = state->ip + instruction->size, target = next + instruction->displacement;
	switch (instruction->branch) {
	case FLOW_NO_BRANCH:
		state->ip = next;
		return UNDECIDED;
	case FLOW_RETURN:
		return follow_return(state);
	case FLOW_CONDITIONAL:
	case FLOW_JUMP:
	case FLOW_CALL:
		break;
	default:
		return state->packet.type == PACKET_TIP || state->packet.type == PACKET_TIP_PGD ? end_here(state, false)
												: DISAGREES;
	}

	if (next_packet_is(state, PACKET_TIP_PGD, target))
		return end_here(state, true);
	if (instruction->branch == FLOW_CONDITIONAL) {
		if (state->packet.type != PACKET_TNT)
			return DISAGREES;
		credit(state, state->ip, CONDITIONAL_SCORE, 1);
		target = take_bit(state) ? target : next;
	} else if (instruction->branch == FLOW_CALL && target != next) {
		state->top = (state->top + 1) % RETURN_STACK;
		state->returns[state->top] = next;
		state->depth = MIN(state->depth + 1, (size_t)RETURN_STACK);
	}
	state->ip = target;
	return UNDECIDED;
}

static enum check_outcome check_instruction(struct check_state *state)
{
	struct flow_check *check = state->check;
	if (state->packet.type == PACKET_PAD || !*check->instructions_left)
		return AGREES;
	if (next_packet_is(state, PACKET_FUP, state->ip))
		return state->bits_used ? end_here(state, false) : AGREES;

	--*check->instructions_left;
	const uint8_t *bytes;
	struct instruction instruction;
	size_t available = image_code(check->image, state->ip - check->bias, &bytes);
	if (!available || !instruction_decode(bytes, available, check->address_bits, &instruction))
		return DISAGREES;
	return follow(state, &instruction);
}

int flow_check_from(struct flow_check *check, const struct traced_address *traced)
{
	if (!traced->next)
		return 0;
	struct check_state state = { .check = check,
				     .reader = { .next = traced->next, .end = traced->end, .last_ip = traced->address },
				     .ip = traced->address };
	next_flow_packet(&state);

	enum check_outcome outcome = UNDECIDED;
	for (int count = 0; count < MAX_CHECKED_INSTRUCTIONS && outcome == UNDECIDED; count++)
		outcome = check_instruction(&state);
	return outcome == DISAGREES ? -DISAGREEMENT_BITS : state.score / BIT;
}
