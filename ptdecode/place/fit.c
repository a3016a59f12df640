/* SPDX-License-Identifier: MIT */
#include "ptdecode/place/fit.h"

#include <errno.h>

#include "ptdecode/flow/instruction.h"
#include "ptdecode/image/lines.h"

#define MAX_CODE_BYTES (1 * GIB)

enum {
	PAGE_BYTES = 4096,
	FUNCTION_ALIGNMENT = 16,
	MISS_BITS = 10,
	MARGIN_BITS = 12, /* beyond what the luckiest of the places tried would get by chance */
	HOPELESS_BITS = -20 * MISS_BITS,
	MIN_HITS = 3,
};

enum spot {
	SPOT_NOTHING,
	SPOT_INSTRUCTION,
	SPOT_LANDING, /* a function's entry, or just after a call or a system call */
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
		uint64_t landings = counts[aligned][SPOT_LANDING],
			 starts = landings + counts[aligned][SPOT_INSTRUCTION];
		uint64_t all = starts + counts[aligned][SPOT_NOTHING];
		chart->bits[aligned][SPOT_NOTHING] = -MISS_BITS;
		chart->bits[aligned][SPOT_INSTRUCTION] = log2_floor(all / MAX(starts, 1));
		chart->bits[aligned][SPOT_LANDING] = log2_floor(all / MAX(landings, 1));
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
		chart_function(chart, image, code.address_bits, address, end,
			       function->kind == FUNCTION_UNKNOWN ? SPOT_INSTRUCTION : SPOT_LANDING);
		address = end;
	}
	weigh_spots(chart);
	return 0;
}

/* With the chart's first page at `start`, which is at or below `*next`. */
static struct candidate try_place(const struct chart *chart, uint64_t start, const uint64_t *next, const uint64_t *end)
{
	struct candidate candidate = { .bias = start - chart->start };
	for (; next < end && *next - start < chart->size && candidate.bits > HOPELESS_BITS; next++) {
		enum spot spot = chart->spots[*next - start];
		candidate.bits += chart->bits[*next % FUNCTION_ALIGNMENT == 0][spot];
		candidate.hits += spot != SPOT_NOTHING;
	}
	return candidate;
}

int fit_image(const struct spaces *spaces, struct image *image, const struct addresses *addresses, struct fit *ret)
{
	struct code_extent code = image_code_extent(image);
	struct fit fit = { FIT_NONE };
	*ret = fit;
	if (addresses->list.count < MIN_HITS || code.start == code.end || code.end - code.start > MAX_CODE_BYTES)
		return 0;
	AUTO(chart_free) struct chart chart = { 0 };
	if (chart_image(&chart, image, code) < 0)
		return -ENOMEM;

	/* Each place is tried with the first address that it covers. */
	uint64_t tried = 0, floor = 0;
	const uint64_t *end = addresses->list.items + addresses->list.count;
	VEC_FOREACH(first, &addresses->list) {
		uint64_t page = *first / PAGE_BYTES, reach = MIN(page, chart.size / PAGE_BYTES - 1);
		bool is_hopeless = end - first < MIN_HITS || first[MIN_HITS - 1] - *first >= chart.size;
		for (uint64_t at = MAX(floor, page - reach); at <= page && !is_hopeless; at++, tried++) {
			uint64_t start = at * PAGE_BYTES;
			struct candidate candidate = try_place(&chart, start, first, end);
			if (candidate.hits < MIN_HITS || candidate.bits <= fit.second.bits ||
			    spaces_is_taken(spaces, start, start + chart.size))
				continue;
			fit.second = candidate.bits > fit.best.bits ? TAKE_AND_SET(fit.best, candidate) : candidate;
		}
		floor = page + 1;
	}

	int64_t enough = log2_floor(tried) + MARGIN_BITS;
	if (fit.best.bits >= enough)
		fit.verdict = fit.best.bits - fit.second.bits < MARGIN_BITS ||
					      (fit.second.bits >= enough && 2 * fit.second.bits >= fit.best.bits)
				      ? FIT_AMBIGUOUS
				      : FIT_FOUND;
	*ret = fit;
	return 0;
}
