/* SPDX-License-Identifier: MIT */
/* The input is a byte whose bits take capabilities away from the CPU, and then an event as -e takes it. */
#include "libptbuf/pmu.h"
#include "tests/fuzz/fuzz.h"

static struct ptbuf_pmu *pmu_without(uint8_t missing)
{
	struct pmu_value capabilities[] = {
		{ "cycle_thresholds", 0x3fff }, { "event_trace", 1 },       { "mtc", 1 },
		{ "mtc_periods", 0x249 },       { "power_event_trace", 1 }, { "psb_cyc", 1 },
		{ "psb_periods", 0x3f },        { "ptwrite", 1 },
	};
	for (size_t i = 0; i < ARRAY_LENGTH(capabilities); i++)
		if (missing >> i & 1)
			capabilities[i].value = 0;

	struct ptbuf_pmu *pmu = NULL;
	REQUIRE(pmu_emulate(capabilities, ARRAY_LENGTH(capabilities), &pmu, NULL) == 0);
	return pmu;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size == 0)
		return 0;
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = pmu_without(data[0]);
	AUTO(freep) char *text = text_of(data + 1, size - 1);

	struct ptbuf_config config, again;
	struct ptbuf_error error = { 0 };
	if (ptbuf_pmu_parse_event(pmu, text, &config, &error) < 0) {
		REQUIRE(error.message[0]);
		return 0;
	}

	/* A trace and `ptctl status` name the event in force, and that name must give the same event again. */
	char description[256];
	pmu_describe_config(pmu, &config, description, sizeof(description));
	REQUIRE(ptbuf_pmu_parse_event(pmu, description, &again, &error) == 0);
	REQUIRE(again.bits == config.bits && again.user == config.user && again.kernel == config.kernel);
	return 0;
}
