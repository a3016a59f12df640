/* SPDX-License-Identifier: MIT */
#include "ptdecode/place/walk.h"

#include "ptdecode/flow/instruction.h"
#include "ptdecode/flow/packet.h"
#include "ptdecode/image/lines.h"

/* Evidence is counted in quarters of a bit. */
enum {
	BIT = 4,
	CONDITIONAL_WORTH = 1, /* most branches that use the trace are conditional */
	RETURN_WORTH = BIT,    /* a compressed return is always "taken" */
	ENDING_WORTH = 2 * BIT,
	TARGET_WORTH = 8 * BIT, /* the code itself names the address that the packet does */
	MAX_RETURN_CREDITS = 4,
	MAX_LENGTH_BITS = 10,
	DISAGREEMENT_BITS = 4,

	RETURN_STACK = 64,
	MAX_WALK_STEPS = 1 << 20,
};

enum outcome {
	GOES_ON,
	AGREES,
	DISAGREES,
};

struct walker {
	struct walk *walk;
	struct packet_reader reader;
	struct packet packet; /* the next that steers; a TNT's `extra` counts down; PAD when there is none */
	uint64_t ip;
	uint64_t bits_used;
	uint64_t returns[RETURN_STACK];
	size_t top, depth;
	int worth;
};

static bool steers(const struct packet *packet)
{
	return packet->type == PACKET_TNT ? packet->extra : packet->type >= PACKET_TIP && packet->type <= PACKET_FUP;
}

static void read_on(struct walker *walker)
{
	while (packet_read(&walker->reader, &walker->packet) == PACKET_OK && walker->packet.type != PACKET_OVF)
		if (steers(&walker->packet))
			return;
	walker->packet.type = PACKET_PAD;
}

static bool take_bit(struct walker *walker)
{
	bool taken = walker->packet.value >> --walker->packet.extra & 1;
	walker->bits_used++;
	if (!walker->packet.extra)
		read_on(walker);
	return taken;
}

static void credit(struct walker *walker, uint32_t key, int worth, uint32_t max_times)
{
	struct credited_branch *branch = &walker->walk->credited[key % WALK_REMEMBERED_BRANCHES];
	if (!branch->times)
		branch->key = key;
	if (branch->key == key && branch->times++ < max_times)
		walker->worth += worth;
}

/* The more bits there were, the less likely it is that other code would use up just those. */
static enum outcome end_here(struct walker *walker, bool names_target)
{
	int length_bits = MIN(63 - __builtin_clzll(walker->bits_used + 1), MAX_LENGTH_BITS);
	credit(walker, ~walker->ip, ENDING_WORTH + length_bits * BIT + (names_target ? TARGET_WORTH : 0), 1);
	return AGREES;
}

static bool names(const struct walker *walker, enum packet_type type, uint64_t address)
{
	return walker->packet.type == type && packet_has_address(&walker->packet) && walker->packet.value == address;
}

static enum outcome follow_return(struct walker *walker)
{
	uint64_t target = walker->returns[walker->top];
	if (walker->packet.type == PACKET_TIP || walker->packet.type == PACKET_TIP_PGD)
		return end_here(walker, walker->depth && names(walker, walker->packet.type, target));
	if (walker->packet.type != PACKET_TNT || !take_bit(walker))
		return DISAGREES;

	credit(walker, walker->ip, RETURN_WORTH, MAX_RETURN_CREDITS);
	if (!walker->depth)
		return AGREES;
	walker->depth--;
	walker->top = (walker->top + RETURN_STACK - 1) % RETURN_STACK;
	walker->ip = target;
	return GOES_ON;
}

static enum outcome follow(struct walker *walker, const struct instruction *instruction)
{
	uint64_t next = walker->ip + instruction->size, target = next + instruction->displacement;
	switch (instruction->branch) {
	case FLOW_NO_BRANCH:
		walker->ip = next;
		return GOES_ON;
	case FLOW_RETURN:
		return follow_return(walker);
	case FLOW_CONDITIONAL:
	case FLOW_JUMP:
	case FLOW_CALL:
		break;
	default:
		return walker->packet.type == PACKET_TIP || walker->packet.type == PACKET_TIP_PGD
			       ? end_here(walker, false)
			       : DISAGREES;
	}

	if (names(walker, PACKET_TIP_PGD, target))
		return end_here(walker, true);
	if (instruction->branch == FLOW_CONDITIONAL) {
		if (walker->packet.type != PACKET_TNT)
			return DISAGREES;
		credit(walker, walker->ip, CONDITIONAL_WORTH, 1);
		target = take_bit(walker) ? target : next;
	} else if (instruction->branch == FLOW_CALL && target != next) {
		walker->top = (walker->top + 1) % RETURN_STACK;
		walker->returns[walker->top] = next;
		walker->depth = MIN(walker->depth + 1, (size_t)RETURN_STACK);
	}
	walker->ip = target;
	return GOES_ON;
}

static enum outcome step(struct walker *walker)
{
	struct walk *walk = walker->walk;
	if (walker->packet.type == PACKET_PAD || !*walk->steps_left)
		return AGREES;
	if (names(walker, PACKET_FUP, walker->ip))
		return walker->bits_used ? end_here(walker, false) : AGREES;

	--*walk->steps_left;
	const uint8_t *bytes;
	struct instruction instruction;
	size_t available = image_code(walk->image, walker->ip - walk->bias, &bytes);
	if (!available || !instruction_decode(bytes, available, walk->address_bits, &instruction))
		return DISAGREES;
	return follow(walker, &instruction);
}

int walk_from(struct walk *walk, const struct sighting *sighting)
{
	if (!sighting->next)
		return 0;
	struct walker walker = {
		.walk = walk,
		.reader = { .next = sighting->next, .end = sighting->end, .last_ip = sighting->address },
		.ip = sighting->address
	};
	read_on(&walker);

	enum outcome outcome = GOES_ON;
	for (int steps = 0; steps < MAX_WALK_STEPS && outcome == GOES_ON; steps++)
		outcome = step(&walker);
	return outcome == DISAGREES ? -DISAGREEMENT_BITS : walker.worth / BIT;
}
