/* SPDX-License-Identifier: MIT */
#include "libptbuf/counter.h"

#include <asm/perf_regs.h>
#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/units.h"
#include "libptbuf/host.h"
#include "libptbuf/terms.h"

#define SOFTWARE_PMU "software"
/* The segment registers are not in a PEBS record. */
#define PEBS_REGISTERS (((1ULL << PERF_REG_X86_64_MAX) - 1) & ~((1ULL << PERF_REG_X86_R8) - (1ULL << PERF_REG_X86_CS)))

static const struct generic_event {
	const char *name, *alias;
	uint32_t type;
	uint64_t config;
} generic_events[] = {
	{ "cycles", "cpu-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES },
	{ "instructions", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS },
	{ "cache-references", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES },
	{ "cache-misses", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES },
	{ "branches", "branch-instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS },
	{ "branch-misses", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES },
	{ "bus-cycles", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_BUS_CYCLES },
	{ "stalled-cycles-frontend", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND },
	{ "stalled-cycles-backend", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_BACKEND },
	{ "ref-cycles", NULL, PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES },
	{ "cpu-clock", NULL, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK },
	{ "task-clock", NULL, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK },
	{ "page-faults", "faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS },
	{ "minor-faults", NULL, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN },
	{ "major-faults", NULL, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ },
	{ "context-switches", "cs", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES },
	{ "cpu-migrations", "migrations", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_MIGRATIONS },
};

/* The kernel chooses the groups of an adaptive PEBS record by what a sample would hold. */
static const struct pebs_group {
	const char *name;
	uint64_t sample_type, registers, branches;
} pebs_groups[] = {
	{ "memory", PERF_SAMPLE_ADDR | PERF_SAMPLE_WEIGHT | PERF_SAMPLE_DATA_SRC, 0, 0 },
	{ "registers", PERF_SAMPLE_REGS_INTR, PEBS_REGISTERS, 0 },
	{ "xmm", PERF_SAMPLE_REGS_INTR, PERF_REG_EXTENDED_MASK, 0 },
	{ "lbr", PERF_SAMPLE_BRANCH_STACK, 0, PERF_SAMPLE_BRANCH_ANY },
};

int counter_read_pmu_file(const char *root, const char *pmu, const char *file, char *buffer, size_t size)
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), HOST_PMUS "/%s/%s", pmu, file);
	return host_read_line(root, path, buffer, size);
}

static bool read_type(const char *root, const char *pmu, uint32_t *ret)
{
	char text[32];
	if (counter_read_pmu_file(root, pmu, "type", text, sizeof(text)) < 0)
		return false;
	*ret = strtoul(text, NULL, 10);
	return true;
}

const char *counter_core_pmu(const char *root)
{
	uint32_t type;
	if (read_type(root, "cpu", &type))
		return "cpu";
	return read_type(root, "cpu_core", &type) ? "cpu_core" : NULL;
}

void counter_pmu_cpus(const char *root, const char *pmu, cpu_set_t *ret)
{
	char path[PATH_MAX];
	cpu_set_t own;
	snprintf(path, sizeof(path), HOST_PMUS "/%s/cpus", pmu);
	host_read_cpus(root, path, &own);
	host_read_cpus(root, HOST_ONLINE_CPUS, ret);
	if (CPU_COUNT(&own))
		CPU_AND(ret, ret, &own);
}

/* The first line of FOLDER/NAME in the counter's PMU. */
static bool look_up(const char *root, const struct counter *counter, const char *folder, const char *name, char *buffer,
		    size_t size)
{
	char file[NAME_MAX];
	snprintf(file, sizeof(file), "%s/%s", folder, name);
	return counter_read_pmu_file(root, counter->pmu, file, buffer, size) == 0;
}

static __u64 *config_word(struct perf_event_attr *attr, const char *name)
{
	if (strcmp(name, "config") == 0)
		return &attr->config;
	if (strcmp(name, "config1") == 0)
		return &attr->config1;
	return strcmp(name, "config2") == 0 ? &attr->config2 : NULL;
}

static int apply_format(struct perf_event_attr *attr, const char *name, const char *format_text, const char *text,
			struct ptbuf_error *error)
{
	__u64 *words[] = { &attr->config, &attr->config1, &attr->config2 };
	struct term_format format;
	uint64_t value;
	if (!term_parse_format(format_text, &format))
		return FAIL(error, -EINVAL, "the term %s has a format that ptd does not know", name);
	int r = term_parse_value(name, text, term_max(format.mask), &value, error);
	if (r >= 0)
		*words[format.word] = term_set(*words[format.word], format.mask, value);
	return r;
}

static int apply_pebs_groups(struct perf_event_attr *attr, char *names, struct ptbuf_error *error)
{
	do {
		const char *name = strsep(&names, "+") ?: "";
		const struct pebs_group *group = pebs_groups;
		while (strcmp(group->name, name) != 0)
			if (++group == pebs_groups + ARRAY_LENGTH(pebs_groups))
				return FAIL(error, -EINVAL,
					    "the term pebs takes some of memory+registers+xmm+lbr, not '%s'", name);
		attr->sample_type |= group->sample_type;
		attr->sample_regs_intr |= group->registers;
		attr->branch_sample_type |= group->branches;
	} while (names);
	return 0;
}

static int apply_rate(struct perf_event_attr *attr, const char *name, const char *text, struct ptbuf_error *error)
{
	uint64_t value;
	if (!text || parse_number(text, INT64_MAX, &value, NULL) < 0 || !value)
		return FAIL(error, -EINVAL, "the term %s takes a number above 0, not '%s'", name, text ?: "");
	attr->freq = strcmp(name, "freq") == 0;
	attr->sample_period = value;
	return 0;
}

/* The terms that every PMU has. Returns 1 for any other. */
static int apply_common_term(struct perf_event_attr *attr, const char *name, char *text, struct ptbuf_error *error)
{
	if (strcmp(name, "period") == 0 || strcmp(name, "freq") == 0)
		return apply_rate(attr, name, text, error);
	if (strcmp(name, "pebs") == 0)
		return apply_pebs_groups(attr, text, error);

	uint64_t value = 0;
	__u64 *word = config_word(attr, name);
	int r = 1;
	if (word) {
		r = term_parse_value(name, text, UINT64_MAX, &value, error);
		*word = value;
	} else if (strcmp(name, "aux-output") == 0) {
		r = term_parse_value(name, text, 1, &value, error);
		attr->aux_output = value;
	} else if (strcmp(name, "aux-sample-size") == 0) {
		r = parse_size(text ?: "", &value, error);
		attr->aux_sample_size = MIN(value, UINT32_MAX);
	}
	return r;
}

static int apply_term(const char *root, struct counter *counter, char *text, struct ptbuf_error *error)
{
	char format[64];
	const char *name = strsep(&text, "=");
	int r = apply_common_term(&counter->attr, name, text, error);
	if (r <= 0)
		return r;
	if (look_up(root, counter, "format", name, format, sizeof(format)))
		return apply_format(&counter->attr, name, format, text, error);
	return FAIL(error, -ENOENT, "the PMU %s has no event or term '%s': see /" HOST_PMUS "/%s", counter->pmu, name,
		    counter->pmu);
}

/* A term, or the name of an event, which stands for a list of terms. */
static int apply_word(const char *root, struct counter *counter, char *word, struct ptbuf_error *error)
{
	char definition[256];
	if (!look_up(root, counter, "events", word, definition, sizeof(definition)))
		return apply_term(root, counter, word, error);
	int r = 0;
	for (char *rest = definition, *term; r >= 0 && (term = strsep(&rest, ","));)
		r = apply_term(root, counter, term, error);
	return r;
}

static const struct generic_event *find_generic(const char *name)
{
	for (const struct generic_event *event = generic_events; event < generic_events + ARRAY_LENGTH(generic_events);
	     event++)
		if (strcmp(name, event->name) == 0 || (event->alias && strcmp(name, event->alias) == 0))
			return event;
	return NULL;
}

static bool is_raw(const char *name)
{
	size_t digits = name[0] == 'r' ? strspn(name + 1, "0123456789abcdef") : 0;
	return digits && digits <= 16 && !name[digits + 1];
}

/* Returns 1 when there is no such event. */
static int apply_name(const char *root, struct counter *counter, char *name, struct ptbuf_error *error)
{
	struct perf_event_attr *attr = &counter->attr;
	const struct generic_event *generic = find_generic(name);
	if (generic && generic->type == PERF_TYPE_SOFTWARE) {
		strcpy(counter->pmu, SOFTWARE_PMU);
		attr->type = generic->type;
		attr->config = generic->config;
		return 0;
	}

	const char *core = counter_core_pmu(root);
	if (!core && (generic || is_raw(name)))
		return FAIL(error, -ENODEV,
			    "the event %s needs a CPU with hardware counters, which most virtual machines hide", name);
	char definition[8];
	snprintf(counter->pmu, sizeof(counter->pmu), "%s", core ?: "cpu");
	read_type(root, counter->pmu, &attr->type);
	if (generic) {
		/* On a hybrid CPU the upper half says which PMU is meant. */
		bool is_hybrid = strcmp(counter->pmu, "cpu") != 0;
		attr->config = generic->config | (is_hybrid ? (uint64_t)attr->type << PERF_PMU_TYPE_SHIFT : 0);
		attr->type = generic->type;
	} else if (is_raw(name)) {
		attr->config = strtoull(name + 1, NULL, 16);
	} else if (look_up(root, counter, "events", name, definition, sizeof(definition))) {
		return apply_word(root, counter, name, error);
	} else {
		return 1;
	}
	return 0;
}

/* What stands before the first slash or colon is a PMU or an event. */
static int apply_head(const char *root, struct counter *counter, char *head, bool has_terms, struct ptbuf_error *error)
{
	if (has_terms && strlen(head) < sizeof(counter->pmu) && read_type(root, head, &counter->attr.type)) {
		memcpy(counter->pmu, head, strlen(head) + 1);
		return 0;
	}
	int r = apply_name(root, counter, head, error);
	if (r <= 0)
		return r;
	if (has_terms && (strcmp(head, "ibs_op") == 0 || strcmp(head, "ibs_fetch") == 0))
		return FAIL(error, -ENODEV,
			    "%s needs an AMD CPU with IBS (family 10h or later), which most virtual machines hide",
			    head);
	if (has_terms)
		return FAIL(error, -ENODEV, "this machine has no PMU or event '%s': see /" HOST_PMUS, head);
	return FAIL(error, -ENOENT,
		    "there is no event '%s': use a generic one such as cycles or cpu-clock, or write PMU/TERMS/", head);
}

static int apply_modifiers(struct counter *counter, const char *text, struct ptbuf_error *error)
{
	struct event_modifiers modifiers;
	int r = terms_parse_modifiers(text, true, &modifiers, error);
	if (r < 0)
		return r;
	counter->names_modes = modifiers.names_modes;
	counter->attr.precise_ip = modifiers.precision;
	counter->attr.exclude_kernel = !modifiers.kernel;
	counter->attr.exclude_user = !modifiers.user;
	counter->attr.exclude_hv = 1;
	return 0;
}

int counter_parse(const char *root, const char *text, struct counter *ret, struct ptbuf_error *error)
{
	AUTO(freep) char *copy = terms_normalize(text);
	if (!copy)
		return FAIL_NO_MEMORY(error);
	struct event_parts parts;
	if (!terms_split(copy, &parts) || !isalpha((unsigned char)*parts.name))
		return FAIL(error, -EINVAL, "'%s' is not an event: write NAME:MODIFIERS or PMU/TERMS/MODIFIERS", text);

	struct counter counter = { .attr.size = sizeof(counter.attr) };
	int r = apply_head(root, &counter, parts.name, parts.terms != NULL, error);
	for (char *word; r >= 0 && (word = terms_next(&parts.terms));)
		r = apply_word(root, &counter, word, error);
	if (r >= 0)
		r = apply_modifiers(&counter, parts.modifiers, error);
	if (r >= 0)
		*ret = counter;
	return r;
}
