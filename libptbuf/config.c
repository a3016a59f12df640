/* SPDX-License-Identifier: MIT */
/* The config of an intel_pt event: the defaults that suit a CPU, and the rules by which the driver refuses one. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "libptbuf/group.h"
#include "libptbuf/pmu_state.h"
#include "libptbuf/terms.h"

enum {
	PREFERRED_PERIOD = 3,        /* perf's choice for both mtc_period and psb_period */
	SHORTEST_PSB_SPACING = 2048, /* each step of psb_period doubles it */
	PSBS_PER_RING = 16,
	MAX_PERIOD = 15,
};

#define SINCE_GRACEMONT "a recent CPU, such as a Gracemont Atom, and Linux 5.18 or later"

/* A term needs its capability once it is not zero. Its value must then be in the bitmap `allowed`, if it has one. */
static const struct term_rule {
	const char *term, *capability, *allowed, *feature, *needs;
} rules[] = {
	{ "cyc", "psb_cyc", NULL, "cycle-accurate mode", PMU_SINCE_SKYLAKE },
	{ "cyc_thresh", "psb_cyc", "cycle_thresholds", "cycle-accurate mode", PMU_SINCE_SKYLAKE },
	{ "psb_period", "psb_cyc", "psb_periods", "a choice of PSB periods", PMU_SINCE_SKYLAKE },
	{ "mtc", "mtc", NULL, "MTC packets", PMU_SINCE_SKYLAKE },
	{ "mtc_period", "mtc", "mtc_periods", "MTC packets", PMU_SINCE_SKYLAKE },
	{ "pwr_evt", "power_event_trace", NULL, "power event trace", "a CPU such as a Goldmont Plus Atom" },
	{ "event", "event_trace", NULL, "event trace", SINCE_GRACEMONT },
	{ "notnt", "tnt_disable", NULL, "a way to disable TNT packets", SINCE_GRACEMONT },
	{ "ptw", "ptwrite", NULL, "PTWRITE", "a CPU such as Goldmont Plus, Alder Lake or Sapphire Rapids" },
};

static void set_term(const struct ptbuf_pmu *pmu, uint64_t *bits, const char *term, uint64_t value)
{
	*bits = term_set(*bits, ptbuf_pmu_term_mask(pmu, term), value);
}

/* The highest allowed period up to `preferred`, else the lowest. */
static unsigned pick_period(uint64_t allowed, unsigned preferred)
{
	uint64_t up_to_preferred = allowed & ((2ULL << preferred) - 1);
	if (up_to_preferred)
		return 63 - __builtin_clzll(up_to_preferred);
	return allowed ? __builtin_ctzll(allowed) : 0;
}

static uint64_t default_bits(const struct ptbuf_pmu *pmu, uint64_t ring_bytes)
{
	uint64_t bits = 0;
	set_term(pmu, &bits, "tsc", 1);
	set_term(pmu, &bits, "pt", 1);
	set_term(pmu, &bits, "branch", 1);

	uint64_t mtc_periods = ptbuf_pmu_capability(pmu, "mtc_periods");
	if (ptbuf_pmu_capability(pmu, "mtc") && mtc_periods) {
		set_term(pmu, &bits, "mtc", 1);
		set_term(pmu, &bits, "mtc_period", pick_period(mtc_periods, PREFERRED_PERIOD));
	}
	if (ptbuf_pmu_capability(pmu, "psb_cyc")) {
		unsigned period = PREFERRED_PERIOD;
		while (period && ((uint64_t)SHORTEST_PSB_SPACING << period) * PSBS_PER_RING > ring_bytes)
			period--;
		set_term(pmu, &bits, "psb_period", pick_period(ptbuf_pmu_capability(pmu, "psb_periods"), period));
	}
	return bits;
}

uint64_t pmu_psb_spacing(const struct ptbuf_pmu *pmu, uint64_t bits)
{
	return (uint64_t)SHORTEST_PSB_SPACING << pmu_term_value(pmu, bits, "psb_period");
}

static bool is_broadwell(const struct host *host)
{
	return host->family == 6 &&
	       (host->model == 0x3d || host->model == 0x47 || host->model == 0x4f || host->model == 0x56);
}

static int check_rule(const struct ptbuf_pmu *pmu, uint64_t bits, const struct term_rule *rule,
		      struct ptbuf_error *error)
{
	uint64_t value = pmu_term_value(pmu, bits, rule->term);
	/* Unlike the other periods, MTC's is checked even when it is 0. */
	bool in_use = value || (strcmp(rule->term, "mtc_period") == 0 && pmu_term_value(pmu, bits, "mtc"));
	if (!in_use)
		return 0;
	if (!ptbuf_pmu_capability(pmu, rule->capability))
		return FAIL(error, -EINVAL, "the term %s needs %s, which this CPU lacks (caps/%s is 0): that takes %s",
			    rule->term, rule->feature, rule->capability, rule->needs);

	uint64_t allowed = rule->allowed ? ptbuf_pmu_capability(pmu, rule->allowed) : UINT64_MAX;
	if (value <= MAX_PERIOD && allowed >> value & 1)
		return 0;
	char list[80] = "none";
	size_t length = 0;
	for (unsigned period = 0; period <= MAX_PERIOD; period++)
		if (allowed >> period & 1)
			length += snprintf(list + length, sizeof(list) - length, "%s%u", length ? ", " : "", period);
	return FAIL(error, -EINVAL, "%s=%" PRIu64 " is not supported: this CPU allows %s", rule->term, value, list);
}

int pmu_check_config(const struct ptbuf_pmu *pmu, const struct ptbuf_config *config, struct ptbuf_error *error)
{
	uint64_t bits = config->bits, unknown = bits;
	VEC_FOREACH(term, &pmu->terms.list)
		unknown &= ~term->value;
	if (unknown)
		return FAIL(error, -EINVAL, "the config bits %#" PRIx64 " belong to no intel_pt term", unknown);
	if (!config->user && !config->kernel)
		return FAIL(error, -EINVAL, "the event traces neither user nor kernel mode");

	for (size_t i = 0; i < ARRAY_LENGTH(rules); i++) {
		int r = check_rule(pmu, bits, &rules[i], error);
		if (r < 0)
			return r;
	}

	bool pt = pmu_term_value(pmu, bits, "pt"), branch = pmu_term_value(pmu, bits, "branch");
	if (pmu_term_value(pmu, bits, "fup_on_ptw") && !pmu_term_value(pmu, bits, "ptw"))
		return FAIL(error, -EINVAL, "the term fup_on_ptw needs ptw as well");
	if (branch && !pt)
		return FAIL(error, -EINVAL, "the term branch needs pt: drop pt=0, or add branch=0");
	if (pt && !branch && is_broadwell(&pmu->host))
		return FAIL(error, -EINVAL, "branch=0 is not supported: Broadwell CPUs must trace branches");
	return 0;
}

const char *pmu_term_needs(const char *term)
{
	for (const struct term_rule *rule = rules; rule < rules + ARRAY_LENGTH(rules); rule++)
		if (strcmp(rule->term, term) == 0)
			return rule->needs;
	return NULL;
}

static int explain_unknown_term(const struct ptbuf_pmu *pmu, const char *name, struct ptbuf_error *error)
{
	if (pmu_term_needs(name))
		return FAIL(error, -EINVAL, "this kernel has no term %s: that takes %s", name, pmu_term_needs(name));

	char list[256] = "";
	size_t length = 0;
	VEC_FOREACH(term, &pmu->terms.list)
		if (length < sizeof(list))
			length +=
				snprintf(list + length, sizeof(list) - length, "%s%s", length ? ", " : "", term->name);
	return FAIL(error, -EINVAL, "intel_pt has no term '%s': it has %s", name, list);
}

static int apply_term(const struct ptbuf_pmu *pmu, char *text, uint64_t *bits, struct ptbuf_error *error)
{
	const char *name = strsep(&text, "=");
	uint64_t mask = strcmp(name, "config") == 0 ? UINT64_MAX : ptbuf_pmu_term_mask(pmu, name);
	if (!mask)
		return explain_unknown_term(pmu, name, error);

	uint64_t value;
	int r = term_parse_value(name, text, term_max(mask), &value, error);
	if (r >= 0)
		*bits = term_set(*bits, mask, value);
	return r;
}

int pmu_parse_event_for_ring(const struct ptbuf_pmu *pmu, const char *text, uint64_t ring_bytes,
			     struct ptbuf_config *ret, struct ptbuf_error *error)
{
	AUTO(freep) char *copy = terms_normalize(text ? text : "");
	if (!copy)
		return FAIL_NO_MEMORY(error);
	if (*copy == '{')
		return FAIL(error, -EINVAL,
			    "only the hw source records a group: AUX samples need " GROUP_SAMPLES_NEED
			    ", and aux-output needs " GROUP_PEBS_NEEDS);
	bool is_blank = !*copy;
	struct event_parts parts;
	bool is_closed = terms_split(copy, &parts);
	if (!is_blank && (!is_closed || strcmp(parts.name, "intel_pt") != 0 || (parts.modifiers && !parts.terms)))
		return FAIL(error, -EINVAL,
			    "'%s' is not an Intel PT event: write intel_pt/TERMS/u, as in intel_pt/cyc/u", text);

	struct event_modifiers modifiers;
	int r = terms_parse_modifiers(parts.modifiers, false, &modifiers, error);
	if (r < 0)
		return r;
	struct ptbuf_config config = { default_bits(pmu, ring_bytes), modifiers.user, modifiers.kernel };
	for (char *term; r >= 0 && (term = terms_next(&parts.terms));)
		r = apply_term(pmu, term, &config.bits, error);
	if (r >= 0)
		r = pmu_check_config(pmu, &config, error);
	if (r >= 0)
		*ret = config;
	return r;
}

int ptbuf_pmu_parse_event(const struct ptbuf_pmu *pmu, const char *text, struct ptbuf_config *ret,
			  struct ptbuf_error *error)
{
	return pmu_parse_event_for_ring(pmu, text, UINT64_MAX, ret, error);
}

void pmu_describe_config(const struct ptbuf_pmu *pmu, const struct ptbuf_config *config, char *buffer, size_t size)
{
	uint64_t defaults = default_bits(pmu, UINT64_MAX);
	size_t length = snprintf(buffer, size, "intel_pt/");
	const char *separator = "";
	VEC_FOREACH(term, &pmu->terms.list) {
		uint64_t value = pmu_term_value(pmu, config->bits, term->name);
		if (length >= size || !((config->bits | defaults) & term->value))
			continue;
		if (value == 1 && __builtin_popcountll(term->value) == 1)
			length += snprintf(buffer + length, size - length, "%s%s", separator, term->name);
		else
			length +=
				snprintf(buffer + length, size - length, "%s%s=%" PRIu64, separator, term->name, value);
		separator = ",";
	}
	if (length < size)
		snprintf(buffer + length, size - length, "/%s%s", config->user ? "u" : "", config->kernel ? "k" : "");
}
