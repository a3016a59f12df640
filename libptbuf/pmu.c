/* SPDX-License-Identifier: MIT */
#include "libptbuf/pmu.h"

#include <dirent.h>
#include <limits.h>
#include <string.h>

#include "base/error.h"
#include "libptbuf/pmu_state.h"
#include "libptbuf/terms.h"
#include "tracefile/format.h"

#define PMU_FOLDER HOST_PMUS "/intel_pt"

DEFINE_CLEANUP(DIR *, closedir)

static const struct pmu_value architectural_terms[] = {
	{ "branch", 1ULL << 13 },       { "cyc", 1ULL << 1 },        { "cyc_thresh", 0xfULL << 19 },
	{ "event", 1ULL << 31 },        { "fup_on_ptw", 1ULL << 5 }, { "mtc", 1ULL << 9 },
	{ "mtc_period", 0xfULL << 14 }, { "noretcomp", 1ULL << 11 }, { "notnt", 1ULL << 55 },
	{ "psb_period", 0xfULL << 24 }, { "pt", 1ULL << 0 },         { "ptw", 1ULL << 12 },
	{ "pwr_evt", 1ULL << 4 },       { "tsc", 1ULL << 10 },
};

static uint64_t look_up(const struct pmu_values *values, const char *name)
{
	VEC_FOREACH(entry, &values->list)
		if (strcmp(entry->name, name) == 0)
			return entry->value;
	return 0;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct pmu_value *)a)->name, ((const struct pmu_value *)b)->name);
}

/* Capabilities are hexadecimal with no prefix. */
static bool parse_capability(const char *text, uint64_t *ret)
{
	char *end;
	*ret = strtoull(text, &end, 16);
	return end != text && !*end;
}

/* All of intel_pt's terms lie in `config`. */
static bool parse_format(const char *text, uint64_t *ret_mask)
{
	struct term_format format;
	if (!term_parse_format(text, &format) || format.word)
		return false;
	*ret_mask = format.mask;
	return true;
}

/* A file that `parse` does not understand is left out, so that a newer kernel's additions do no harm. */
static int read_values(const char *root, const char *folder, bool (*parse)(const char *, uint64_t *),
		       struct pmu_values *values, struct ptbuf_error *error)
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%s/" PMU_FOLDER "/%s", root ? root : "", folder);
	AUTO(closedirp) DIR *directory = opendir(path);
	if (!directory)
		return FAIL_ERRNO(error, "cannot read %s", path);

	for (const struct dirent *entry; (entry = readdir(directory));) {
		struct pmu_value value = { 0 };
		char text[64];
		if (strlen(entry->d_name) >= sizeof(value.name) ||
		    host_read_line(path, entry->d_name, text, sizeof(text)) < 0 || !parse(text, &value.value))
			continue;
		memcpy(value.name, entry->d_name, strlen(entry->d_name) + 1);
		if (!VEC_PUSH(&values->list, value))
			return FAIL_NO_MEMORY(error);
	}
	VEC_SORT(&values->list, compare_names);
	return 0;
}

static void read_timing(const char *root, struct ptbuf_pmu *pmu)
{
	char text[64], *end;
	if (host_read_line(root, PMU_FOLDER "/max_nonturbo_ratio", text, sizeof(text)) == 0)
		pmu->max_nonturbo_ratio = strtoull(text, NULL, 10);
	if (host_read_line(root, PMU_FOLDER "/tsc_art_ratio", text, sizeof(text)) == 0) {
		pmu->tsc_ctc_numerator = strtoul(text, &end, 10);
		pmu->tsc_ctc_denominator = *end == ':' ? strtoul(end + 1, NULL, 10) : 0;
	}
}

int ptbuf_pmu_open(const char *root, struct ptbuf_pmu **ret, struct ptbuf_error *error)
{
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = calloc(1, sizeof(*pmu));
	if (!pmu)
		return FAIL_NO_MEMORY(error);
	host_read(root, &pmu->host);

	char type[32];
	if (host_read_line(root, PMU_FOLDER "/type", type, sizeof(type)) < 0)
		return host_explain_no_pt(&pmu->host, error);
	pmu->type = strtoul(type, NULL, 10);
	read_timing(root, pmu);

	int r = read_values(root, "caps", parse_capability, &pmu->capabilities, error);
	if (r >= 0)
		r = read_values(root, "format", parse_format, &pmu->terms, error);
	if (r >= 0)
		*ret = TAKE(pmu);
	return r;
}

static bool copy_values(struct pmu_values *values, const struct pmu_value *from, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!VEC_PUSH(&values->list, from[i]))
			return false;
	return true;
}

int pmu_emulate(const struct pmu_value *capabilities, size_t count, struct ptbuf_pmu **ret, struct ptbuf_error *error)
{
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = calloc(1, sizeof(*pmu));
	if (!pmu || !copy_values(&pmu->capabilities, capabilities, count) ||
	    !copy_values(&pmu->terms, architectural_terms, ARRAY_LENGTH(architectural_terms)))
		return FAIL_NO_MEMORY(error);
	*ret = TAKE(pmu);
	return 0;
}

void ptbuf_pmu_close(struct ptbuf_pmu *pmu)
{
	if (!pmu)
		return;
	VEC_FREE(&pmu->capabilities.list);
	VEC_FREE(&pmu->terms.list);
	free(pmu);
}

uint32_t ptbuf_pmu_type(const struct ptbuf_pmu *pmu)
{
	return pmu->type;
}

uint64_t ptbuf_pmu_capability(const struct ptbuf_pmu *pmu, const char *name)
{
	return look_up(&pmu->capabilities, name);
}

const char *ptbuf_pmu_capability_name(const struct ptbuf_pmu *pmu, size_t index)
{
	return index < pmu->capabilities.list.count ? pmu->capabilities.list.items[index].name : NULL;
}

uint64_t ptbuf_pmu_term_mask(const struct ptbuf_pmu *pmu, const char *term)
{
	return look_up(&pmu->terms, term);
}

uint64_t pmu_term_value(const struct ptbuf_pmu *pmu, uint64_t bits, const char *term)
{
	return term_get(bits, ptbuf_pmu_term_mask(pmu, term));
}

bool pmu_add_term(struct ptbuf_pmu *pmu, struct pmu_value term)
{
	return VEC_PUSH(&pmu->terms.list, term);
}

const struct host *pmu_host(const struct ptbuf_pmu *pmu)
{
	return &pmu->host;
}

void pmu_fill_pt_info(const struct ptbuf_pmu *pmu, uint64_t *info)
{
	info[PERF_PT_PMU_TYPE] = pmu->type;
	info[PERF_PT_TSC_BIT] = ptbuf_pmu_term_mask(pmu, "tsc");
	info[PERF_PT_NORETCOMP_BIT] = ptbuf_pmu_term_mask(pmu, "noretcomp");
	info[PERF_PT_MTC_BIT] = ptbuf_pmu_term_mask(pmu, "mtc");
	info[PERF_PT_MTC_FREQ_BITS] = ptbuf_pmu_term_mask(pmu, "mtc_period");
	info[PERF_PT_TSC_CTC_N] = pmu->tsc_ctc_numerator;
	info[PERF_PT_TSC_CTC_D] = pmu->tsc_ctc_denominator;
	info[PERF_PT_CYC_BIT] = ptbuf_pmu_term_mask(pmu, "cyc");
	info[PERF_PT_MAX_NONTURBO_RATIO] = pmu->max_nonturbo_ratio;
}

uint64_t ptbuf_pmu_memory_budget(const struct ptbuf_pmu *pmu)
{
	return host_memory_budget(&pmu->host);
}

int pmu_check_ranges(const struct ptbuf_pmu *pmu, const struct ptbuf_range *ranges, size_t count, bool per_task,
		     struct ptbuf_error *error)
{
	size_t available = ptbuf_pmu_capability(pmu, "num_address_ranges");
	if (count && !available)
		return FAIL(error, -EOPNOTSUPP,
			    "this CPU has no address ranges, so it cannot filter: that takes " PMU_SINCE_SKYLAKE);
	if (count > available)
		return FAIL(error, -EOPNOTSUPP, "too many address ranges: the filter has %zu and this CPU has %zu",
			    count, available);
	for (const struct ptbuf_range *range = ranges; range < ranges + count; range++) {
		if (!range->size || (range->action != PTBUF_RANGE_FILTER && range->action != PTBUF_RANGE_STOP))
			return FAIL(error, -EINVAL, "an address range needs an action and a size");
		if (range->fd >= 0 && !per_task)
			return FAIL(error, -EOPNOTSUPP,
				    "a filter that names a file cannot be used on a CPU-wide scope (CPUs or a cgroup): "
				    "trace a process or a unit, or give virtual addresses");
	}
	return 0;
}
