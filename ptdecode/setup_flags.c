/* SPDX-License-Identifier: MIT */
#include "ptdecode/setup_flags.h"

#include <string.h>

#include "base/units.h"
#include "ptdecode/input/setup.h"

#define APPLY_NUMBER(field, max)                                  \
	({                                                        \
		uint64_t number;                                  \
		int r = parse_number(value, max, &number, error); \
		if (r >= 0)                                       \
			(field) = number;                         \
		r;                                                \
	})

int setup_flag_apply(struct trace_pt_setup *setup, const char *flag, const char *value, struct ptbuf_error *error)
{
	enum {
		MAX_MTC_PERIOD = 15,
		MAX_RANGE_KIND = 2
	};
	static const char filter[] = "filter:addr";

	if (strcmp(flag, "cpu") == 0)
		return trace_pt_setup_parse_cpu(setup, value, error);
	if (strcmp(flag, "mtc-freq") == 0)
		return APPLY_NUMBER(setup->mtc_period, MAX_MTC_PERIOD);
	if (strcmp(flag, "nom-freq") == 0)
		return APPLY_NUMBER(setup->max_nonturbo_ratio, UINT8_MAX);
	if (strcmp(flag, "cpuid-0x15.eax") == 0)
		return APPLY_NUMBER(setup->tsc_ctc_denominator, UINT32_MAX);
	if (strcmp(flag, "cpuid-0x15.ebx") == 0)
		return APPLY_NUMBER(setup->tsc_ctc_numerator, UINT32_MAX);

	const char *digit = strncmp(flag, filter, strlen(filter)) == 0 ? flag + strlen(filter) : "";
	if (*digit >= '0' && *digit < '0' + TRACE_MAX_ADDRESS_RANGES) {
		struct trace_address_range *range = &setup->address_ranges[*digit - '0'];
		if (strcmp(digit + 1, "_cfg") == 0)
			return APPLY_NUMBER(range->kind, MAX_RANGE_KIND);
		if (strcmp(digit + 1, "_a") == 0)
			return APPLY_NUMBER(range->first, UINT64_MAX);
		if (strcmp(digit + 1, "_b") == 0)
			return APPLY_NUMBER(range->last, UINT64_MAX);
	}
	return FAIL(error, -EINVAL, "there is no flag --%s", flag);
}
