/* SPDX-License-Identifier: MIT */
#include "ptdecode/place/fit.h"

#include <errno.h>

#include "ptdecode/flow/instruction.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/place/flow_check.h"

#define MAX_CODE_BYTES (1 * GIB)
#define MAX_PADDING_BYTES (8 * MIB) /* in memory between a file's segments of code, as for huge pages */

enum {
	PAGE_BYTES = 4096,
	FUNCTION_ALIGNMENT = 16,
	MISS_BITS = 10,
	MARGIN_BITS = 12,      /* over the best score that chance gives among the addresses tried */
	FLOW_MARGIN_BITS = 16, /* MARGIN_BITS when the flow is checked, which is a rougher estimate */
	HOPELESS_BITS = -20 * MISS_BITS,
	MIN_HITS = 3,
	UNDOUBTED_HITS = 32,
	MAX_INSTRUCTIONS = 1 << 24, /* that flow checks may follow, over all addresses tried for one file */
};

/* What starts at a byte of code, from the weakest evidence for a load address to the strongest. */
enum byte_kind {
	BYTE_NO_INSTRUCTION,
	BYTE_PLT_STUB, /* in a PLT: no evidence, since those of all files look alike */
	BYTE_INSTRUCTION,
	BYTE_LIKELY_TARGET, /* a function's entry, or just after a call or a system call */
	BYTE_ENTRY_POINT,   /* where the loader enters */
	BYTE_KINDS
};

/* The enum byte_kind of each byte of an image's code, rounded out to whole pages. */
struct code_map {
	uint64_t start;
	uint64_t size;
	uint8_t *kinds;
	int bits[2][BYTE_KINDS]; /* the score of a hit, by whether it is aligned as functions are, and by kind */
};

static void code_map_free(struct code_map *map)
{
	free(map->kinds);
}

/* Disassembly starts afresh at each function, so that data among the code misleads it no further than that. */
static void classify_function(struct code_map *map, struct image *image, unsigned address_bits, uint64_t address,
			      uint64_t end, enum byte_kind kind)
{
	while (address < end) {
		const uint8_t *bytes;
		struct instruction instruction;
		size_t available = image_code(image, address, &bytes);
		if (!available || !instruction_decode(bytes, available, address_bits, &instruction)) {
			address++;
			continue;
		}
		map->kinds[address - map->start] = kind;
		address += instruction.size;
		bool comes_back = instruction.branch == FLOW_CALL || instruction.branch == FLOW_INDIRECT_CALL ||
				  instruction.branch == FLOW_FAR;
		if (kind != BYTE_PLT_STUB)
			kind = comes_back ? BYTE_LIKELY_TARGET : BYTE_INSTRUCTION;
	}
}

static int log2_floor(uint64_t value)
{
	return value ? 63 - __builtin_clzll(value) : 0;
}

/* A hit scores -log2 of the chance that a random address hits a byte of that kind or a stronger one. */
static void weigh_kinds(struct code_map *map)
{
	uint64_t counts[2][BYTE_KINDS] = { 0 };
	for (uint64_t i = 0; i < map->size; i++)
		counts[i % FUNCTION_ALIGNMENT == 0][map->kinds[i]]++;
	for (int aligned = 0; aligned < 2; aligned++) {
		uint64_t all = aligned ? map->size / FUNCTION_ALIGNMENT : map->size - map->size / FUNCTION_ALIGNMENT;
		uint64_t as_good = 0;
		for (enum byte_kind kind = BYTE_ENTRY_POINT; kind > BYTE_PLT_STUB; kind--) {
			as_good += counts[aligned][kind];
			map->bits[aligned][kind] = log2_floor(all / MAX(as_good, 1));
		}
		map->bits[aligned][BYTE_NO_INSTRUCTION] = -MISS_BITS;
	}
}

static int classify_image(struct code_map *map, struct image *image, struct code_bounds code)
{
	map->start = code.start / PAGE_BYTES * PAGE_BYTES;
	map->size = ALIGN_UP(code.end - map->start, PAGE_BYTES);
	map->kinds = calloc(map->size, 1);
	if (!map->kinds)
		return -ENOMEM;
	for (uint64_t address = code.start; address < code.end;) {
		const struct function *function = image_function(image, address);
		if (!function)
			return -ENOMEM;
		uint64_t end = MIN(function->end, code.end);
		enum byte_kind first = function->kind == FUNCTION_PLT_STUB  ? BYTE_PLT_STUB
				       : function->kind == FUNCTION_UNKNOWN ? BYTE_INSTRUCTION
									    : BYTE_LIKELY_TARGET;
		classify_function(map, image, code.address_bits, address, end, first);
		address = end;
	}
	struct entry_points entries = image_entry_points(image);
	for (size_t i = 0; i < ARRAY_LENGTH(entries.addresses); i++)
		if (entries.addresses[i] >= MAX(code.start, 1U) && entries.addresses[i] < code.end)
			map->kinds[entries.addresses[i] - map->start] = BYTE_ENTRY_POINT;
	weigh_kinds(map);
	return 0;
}

struct fit_search {
	const struct spaces *spaces;
	struct image *image;
	struct code_bounds code;
	struct code_map map;
	const struct traced_address *first, *end;
	bool follows_flow;
	uint64_t instructions_left;
};

static int64_t flow_evidence(struct fit_search *search, uint64_t bias, const struct traced_address *next,
			     const struct traced_address *end)
{
	struct flow_check check = {
		search->image, search->code.address_bits, bias, &search->instructions_left, { { 0 } }
	};
	int64_t bits = 0;
	while (next < end)
		bits += flow_check_from(&check, next++);
	return bits;
}

/* Scores the load address that puts the map's first page at `start`, which is at or below the address of `first`. */
static struct fit_candidate try_address(struct fit_search *search, uint64_t start, const struct traced_address *first)
{
	const struct code_map *map = &search->map;
	struct fit_candidate candidate = { .bias = start - map->start };
	const struct traced_address *next = first;
	for (; next < search->end && next->address - start < map->size && candidate.bits > HOPELESS_BITS; next++) {
		enum byte_kind kind = map->kinds[next->address - start];
		candidate.bits += map->bits[next->address % FUNCTION_ALIGNMENT == 0][kind];
		candidate.hits += kind != BYTE_NO_INSTRUCTION;
	}
	if (search->follows_flow && candidate.hits == (size_t)(next - first)) {
		int64_t evidence = flow_evidence(search, candidate.bias, first, next);
		candidate.bits = evidence < 0 ? HOPELESS_BITS : candidate.bits + evidence;
	}
	return candidate;
}

/* A few addresses can all start functions by chance, as those of another file's aligned routines do. */
static bool flow_refutes(struct fit_search *search, const struct fit_candidate *candidate)
{
	uint64_t start = candidate->bias + search->map.start;
	const struct traced_address *first = search->first, *end;
	if (candidate->hits >= UNDOUBTED_HITS)
		return false;
	while (first < search->end && first->address < start)
		first++;
	for (end = first; end < search->end && end->address - start < search->map.size;)
		end++;
	return flow_evidence(search, candidate->bias, first, end) < 0;
}

/* Tries each page boundary at which the code would cover a traced address, once, and keeps the best two. */
static struct fit try_all_addresses(struct fit_search *search)
{
	struct fit fit = { FIT_NONE };
	uint64_t tried = 0, floor = 0, size = search->map.size;
	ptrdiff_t min_hits = search->follows_flow ? 1 : MIN_HITS;
	for (const struct traced_address *first = search->first; first < search->end; first++) {
		uint64_t page = first->address / PAGE_BYTES, reach = MIN(page, size / PAGE_BYTES - 1);
		bool is_hopeless =
			search->end - first < min_hits || first[min_hits - 1].address - first->address >= size;
		for (uint64_t at = MAX(floor, page - reach); at <= page && !is_hopeless; at++, tried++) {
			uint64_t start = at * PAGE_BYTES;
			struct fit_candidate candidate = try_address(search, start, first);
			if (candidate.hits < (size_t)min_hits || candidate.bits <= fit.second.bits ||
			    spaces_is_taken(search->spaces, start, start + size))
				continue;
			fit.second = candidate.bits > fit.best.bits ? TAKE_AND_SET(fit.best, candidate) : candidate;
		}
		floor = page + 1;
	}

	int64_t enough = log2_floor(tried) + (search->follows_flow ? FLOW_MARGIN_BITS : MARGIN_BITS);
	bool is_ambiguous = fit.best.bits - fit.second.bits < MARGIN_BITS ||
			    (fit.second.bits >= enough && 2 * fit.second.bits >= fit.best.bits);
	if (fit.best.bits >= enough)
		fit.verdict = is_ambiguous ? FIT_AMBIGUOUS : FIT_FOUND;
	return fit;
}

int fit_image(const struct spaces *spaces, struct image *image, const struct addresses *addresses, struct fit *ret)
{
	struct code_bounds code = image_code_bounds(image);
	*ret = (struct fit){ FIT_NONE };
	/* The search takes time for each byte that the headers claim, whether or not the file has it. */
	uint64_t most = MIN(code.file_size + MAX_PADDING_BYTES, MAX_CODE_BYTES);
	if (!addresses->list.count || code.start == code.end || code.end - code.start > most)
		return 0;
	AUTO(code_map_free) struct code_map map = { 0 };
	if (classify_image(&map, image, code) < 0)
		return -ENOMEM;

	const struct traced_address *first = addresses->list.items;
	struct fit_search search = { spaces, image,           code, map, first, first + addresses->list.count,
				     false,  MAX_INSTRUCTIONS };
	*ret = try_all_addresses(&search);
	if (ret->verdict == FIT_FOUND && !flow_refutes(&search, &ret->best))
		return 0;
	if (ret->verdict == FIT_FOUND)
		*ret = (struct fit){ FIT_NONE };

	/* If the instructions ran out, later addresses were not fully checked, so the result is not used. */
	search.follows_flow = true;
	struct fit closer = try_all_addresses(&search);
	if (closer.verdict != FIT_NONE && search.instructions_left)
		*ret = closer;
	return 0;
}
