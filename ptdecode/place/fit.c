/* SPDX-License-Identifier: MIT */
#include "ptdecode/place/fit.h"

#include <errno.h>

#include "ptdecode/flow/instruction.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/place/walk.h"

#define MAX_CODE_BYTES (1 * GIB)

enum {
	PAGE_BYTES = 4096,
	FUNCTION_ALIGNMENT = 16,
	MISS_BITS = 10,
	MARGIN_BITS = 12,      /* beyond what the luckiest of the places tried would get by chance */
	FLOW_MARGIN_BITS = 16, /* the same, with the flow's evidence, which is a rougher estimate */
	HOPELESS_BITS = -20 * MISS_BITS,
	MIN_HITS = 3,
	MAX_STEPS = 1 << 24, /* instructions followed, for all the places of one file */
};

enum spot {
	SPOT_NOTHING,
	SPOT_STUB, /* in a PLT: no evidence, since those of all files look alike */
	SPOT_INSTRUCTION,
	SPOT_LANDING, /* a function's entry, or just after a call or a system call */
	SPOT_ENTRY,   /* where the loader enters */
	SPOTS
};

/* Whole pages of an image's code. */
struct chart {
	uint64_t start;
	uint64_t size;
	uint8_t *spots;
	int bits[2][SPOTS]; /* by whether the address is aligned, as functions are in any file */
};

static void chart_free(struct chart *chart)
{
	free(chart->spots);
}

/* A sweep starts afresh at each function, so that data among the code misleads it no further than that. */
static void chart_function(struct chart *chart, struct image *image, unsigned address_bits, uint64_t address,
			   uint64_t end, enum spot spot)
{
	while (address < end) {
		const uint8_t *bytes;
		struct instruction instruction;
		size_t available = image_code(image, address, &bytes);
		if (!available || !instruction_decode(bytes, available, address_bits, &instruction)) {
			address++;
			continue;
		}
		chart->spots[address - chart->start] = spot;
		address += instruction.size;
		bool comes_back = instruction.branch == FLOW_CALL || instruction.branch == FLOW_INDIRECT_CALL ||
				  instruction.branch == FLOW_FAR;
		if (spot != SPOT_STUB)
			spot = comes_back ? SPOT_LANDING : SPOT_INSTRUCTION;
	}
}

static int log2_floor(uint64_t value)
{
	return value ? 63 - __builtin_clzll(value) : 0;
}

static void weigh_spots(struct chart *chart)
{
	uint64_t counts[2][SPOTS] = { 0 };
	for (uint64_t i = 0; i < chart->size; i++)
		counts[i % FUNCTION_ALIGNMENT == 0][chart->spots[i]]++;
	for (int aligned = 0; aligned < 2; aligned++) {
		uint64_t all =
			aligned ? chart->size / FUNCTION_ALIGNMENT : chart->size - chart->size / FUNCTION_ALIGNMENT;
		uint64_t as_good = 0;
		for (enum spot spot = SPOT_ENTRY; spot > SPOT_STUB; spot--) {
			as_good += counts[aligned][spot];
			chart->bits[aligned][spot] = log2_floor(all / MAX(as_good, 1));
		}
		chart->bits[aligned][SPOT_NOTHING] = -MISS_BITS;
	}
}

static int chart_image(struct chart *chart, struct image *image, struct code_extent code)
{
	chart->start = code.start / PAGE_BYTES * PAGE_BYTES;
	chart->size = ALIGN_UP(code.end - chart->start, PAGE_BYTES);
	chart->spots = calloc(chart->size, 1);
	if (!chart->spots)
		return -ENOMEM;
	for (uint64_t address = code.start; address < code.end;) {
		const struct function *function = image_function(image, address);
		if (!function)
			return -ENOMEM;
		uint64_t end = MIN(function->end, code.end);
		enum spot first = function->kind == FUNCTION_PLT_STUB  ? SPOT_STUB
				  : function->kind == FUNCTION_UNKNOWN ? SPOT_INSTRUCTION
								       : SPOT_LANDING;
		chart_function(chart, image, code.address_bits, address, end, first);
		address = end;
	}
	struct entry_points entries = image_entry_points(image);
	for (size_t i = 0; i < ARRAY_LENGTH(entries.addresses); i++)
		if (entries.addresses[i] >= MAX(code.start, 1U) && entries.addresses[i] < code.end)
			chart->spots[entries.addresses[i] - chart->start] = SPOT_ENTRY;
	weigh_spots(chart);
	return 0;
}

struct search {
	const struct spaces *spaces;
	struct image *image;
	struct code_extent code;
	struct chart chart;
	const struct sighting *first, *end;
	bool follows_flow;
	uint64_t steps_left;
};

static int64_t flow_evidence(struct search *search, uint64_t bias, const struct sighting *next,
			     const struct sighting *end)
{
	struct walk walk = { search->image, search->code.address_bits, bias, &search->steps_left, { { 0 } } };
	int64_t bits = 0;
	while (next < end)
		bits += walk_from(&walk, next++);
	return bits;
}

/* With the chart's first page at `start`, which is at or below the address of `first`. */
static struct candidate try_place(struct search *search, uint64_t start, const struct sighting *first)
{
	const struct chart *chart = &search->chart;
	struct candidate candidate = { .bias = start - chart->start };
	const struct sighting *next = first;
	for (; next < search->end && next->address - start < chart->size && candidate.bits > HOPELESS_BITS; next++) {
		enum spot spot = chart->spots[next->address - start];
		candidate.bits += chart->bits[next->address % FUNCTION_ALIGNMENT == 0][spot];
		candidate.hits += spot != SPOT_NOTHING;
	}
	if (search->follows_flow && candidate.hits == (size_t)(next - first))
		candidate.bits += flow_evidence(search, candidate.bias, first, next);
	return candidate;
}

/* Each place is tried with the first address that it covers. */
static struct fit try_all_places(struct search *search)
{
	struct fit fit = { FIT_NONE };
	uint64_t tried = 0, floor = 0, size = search->chart.size;
	ptrdiff_t min_hits = search->follows_flow ? 1 : MIN_HITS;
	for (const struct sighting *first = search->first; first < search->end; first++) {
		uint64_t page = first->address / PAGE_BYTES, reach = MIN(page, size / PAGE_BYTES - 1);
		bool is_hopeless =
			search->end - first < min_hits || first[min_hits - 1].address - first->address >= size;
		for (uint64_t at = MAX(floor, page - reach); at <= page && !is_hopeless; at++, tried++) {
			uint64_t start = at * PAGE_BYTES;
			struct candidate candidate = try_place(search, start, first);
			if (candidate.hits < (size_t)min_hits || candidate.bits <= fit.second.bits ||
			    spaces_is_taken(search->spaces, start, start + size))
				continue;
			fit.second = candidate.bits > fit.best.bits ? TAKE_AND_SET(fit.best, candidate) : candidate;
		}
		floor = page + 1;
	}

	int64_t enough = log2_floor(tried) + (search->follows_flow ? FLOW_MARGIN_BITS : MARGIN_BITS);
	bool has_rival = fit.best.bits - fit.second.bits < MARGIN_BITS ||
			 (fit.second.bits >= enough && 2 * fit.second.bits >= fit.best.bits);
	if (fit.best.bits >= enough)
		fit.verdict = has_rival ? FIT_AMBIGUOUS : FIT_FOUND;
	return fit;
}

int fit_image(const struct spaces *spaces, struct image *image, const struct addresses *addresses, struct fit *ret)
{
	struct code_extent code = image_code_extent(image);
	*ret = (struct fit){ FIT_NONE };
	if (!addresses->list.count || code.start == code.end || code.end - code.start > MAX_CODE_BYTES)
		return 0;
	AUTO(chart_free) struct chart chart = { 0 };
	if (chart_image(&chart, image, code) < 0)
		return -ENOMEM;

	const struct sighting *first = addresses->list.items;
	struct search search = { spaces, image, code, chart, first, first + addresses->list.count, false, MAX_STEPS };
	*ret = try_all_places(&search);
	if (ret->verdict == FIT_FOUND)
		return 0;

	/* If the steps ran out, a rival may not have had its hearing. */
	search.follows_flow = true;
	struct fit closer = try_all_places(&search);
	if (closer.verdict != FIT_NONE && search.steps_left)
		*ret = closer;
	return 0;
}
