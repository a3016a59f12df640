/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/core/plan.h"

#include "base/macro.h"
#include "ptdecode/flow/packet/packet.h"
#include "ptdecode/input/facts.h"

enum erratum {
	SKD022 = 1 << 0, /* a VM entry that turns tracing off looks like an interrupt */
	APL11 = 1 << 1,  /* an overflow may be followed by a stray TIP.PGD */
	SKZ84 = 1 << 2,  /* VMX TSC scaling corrupts packets */
};

/* The CPUs that are newer than libipt 2.0.5, from Intel's specification updates as libipt 2.2 lists them. */
static const struct {
	uint16_t family;
	uint8_t models[16];
	unsigned errata;
} newer_cpus[] = {
	{ 0x06, { 0x8f, 0xcf, 0xad, 0xae }, SKD022 | SKZ84 },
	{ 0x06, { 0x8c, 0x8d, 0xa7, 0xa8 }, SKD022 },
	{ 0x06, { 0x97, 0x9a, 0xb5, 0xb7, 0xba, 0xbd, 0xbf, 0xaa, 0xac, 0xc5, 0xc6, 0xcc, 0xd5 }, SKD022 | APL11 },
	{ 0x06, { 0x86, 0x96, 0x9c, 0xaf, 0xb6, 0xbe, 0xdd }, APL11 },
	{ 0x12, { 0x01, 0x03 }, SKD022 | APL11 },
	{ 0x13, { 0x01 }, SKD022 | SKZ84 },
};

static void find_errata(struct pt_errata *errata, const struct pt_cpu *cpu)
{
	if (pt_cpu_errata(errata, cpu) < 0)
		*errata = (struct pt_errata){ 0 };

	for (size_t i = 0; i < ARRAY_LENGTH(newer_cpus); i++) {
		if (cpu->family != newer_cpus[i].family || !cpu->model ||
		    !memchr(newer_cpus[i].models, cpu->model, sizeof(newer_cpus[i].models)))
			continue;
		errata->skd022 |= !!(newer_cpus[i].errata & SKD022);
		errata->apl11 |= !!(newer_cpus[i].errata & APL11);
		errata->skz84 |= !!(newer_cpus[i].errata & SKZ84);
	}

	/* Nearly every CPU has BDM70, users rarely know which CPU made a trace, and the workaround harms none. */
	errata->bdm70 = 1;
}

static bool starts_in_guest(const struct trace *trace)
{
	if (!trace_stream_count(trace) || !trace_stream(trace, 0)->chunks.count)
		return false;
	const struct trace_chunk *chunk = trace_stream(trace, 0)->chunks.items;
	struct packet_reader reader = { .end = chunk->bytes + chunk->size };
	reader.next = packet_find_psb(chunk->bytes, reader.end) ?: reader.end;

	struct packet packet;
	while (packet_read(&reader, &packet) == PACKET_OK && packet.type != PACKET_TNT)
		if (packet.type == PACKET_PIP)
			return packet.extra;
	return false;
}

/*
 * A raw trace that starts in a guest comes with that guest's code given as the ordinary code, so it needs no separate
 * guest space.
 */
static const struct space *guest_space(const struct trace *trace, const struct spaces *spaces)
{
	bool guest_is_subject = trace_facts(trace)->origin == TRACE_FROM_RAW_BYTES && !spaces_have_guest_code(spaces) &&
				starts_in_guest(trace);
	return guest_is_subject ? NULL : spaces_guest(spaces);
}

/* VBMI2 also leaves out the first processors with AVX-512, which slow their clock for it. */
enum flow_vectors widest_vectors(void)
{
	if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
	    __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi") &&
	    __builtin_cpu_supports("avx512vbmi2"))
		return FLOW_VECTORS_AVX512;
	return __builtin_cpu_supports("avx2") ? FLOW_VECTORS_AVX2 : FLOW_VECTORS_NONE;
}

void plan_init(struct plan *plan, struct trace *trace, const struct spaces *spaces, const struct flow_options *options,
	       const struct flow_sink *sink)
{
	const struct trace_pt_setup *setup = trace_pt_setup(trace);
	*plan = (struct plan){
		.trace = trace,
		.spaces = spaces,
		.guest_space = guest_space(trace, spaces),
		.setup = setup,
		.options = *options,
		.detail = sink->detail,
		.wants_functions = sink->detail == FLOW_CALLS || (sink->wants_functions && sink->detail != FLOW_TOTALS),
		.wants_time = sink->wants_time && sink->detail >= FLOW_CALLS && setup->has_time,
		.wants_targets = sink->detail == FLOW_COUNTS && sink->target,
		.call_form = sink->is_skippable && sink->detail == FLOW_CALLS ? sink->call_form : FLOW_NO_WHOLE_CALLS,
		.counts_with_calls = sink->detail == FLOW_CALLS && sink->wants_counts,
		.wants_tallies = sink->wants_tallies,
		.switch_address = spaces_switch_address(spaces),
		.is_skippable = sink->is_skippable,
		.without_whole_calls = sink->without_whole_calls,
	};
	plan->options.vectors = MAX(options->vectors, widest_vectors());
	if (!options->to_time)
		plan->options.to_time = UINT64_MAX;

	pt_config_init(&plan->libipt);
	plan->libipt.cpu = (struct pt_cpu){ setup->cpu_family ? pcv_intel : pcv_unknown, setup->cpu_family,
					    setup->cpu_model, setup->cpu_stepping };
	find_errata(&plan->libipt.errata, &plan->libipt.cpu);
}
