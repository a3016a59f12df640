/* SPDX-License-Identifier: MIT */
#include "ptctl/doctor/doctor.h"

#include <getopt.h>
#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "ptctl/doctor/features.h"

enum {
	EXIT_USAGE = 2
};

static const char usage[] = "Usage: ptctl doctor [--json] [--root DIR]\n"
			    "\n"
			    "Says whether hardware tracing works here and, if not, what to change.\n"
			    "\n"
			    "  --json      print the findings as JSON\n"
			    "  --root DIR  examine another machine's /proc and /sys, copied below DIR\n"
			    "\n"
			    "Exits 0 when the hw source is usable, and 1 when it is not.\n";

static const char *const verdict_names[] = { [VERDICT_OK] = "ok", [VERDICT_WARN] = "warn", [VERDICT_FAIL] = "fail" };

static const char *const availability_names[] = { [AVAILABLE] = "yes", [MISSING] = "no", [UNKNOWN] = "unknown" };

static void describe_default_event(const struct ptbuf_pmu *pmu, char *buffer, size_t size)
{
	struct ptbuf_config config;
	buffer[0] = '\0';
	if (ptbuf_pmu_parse_event(pmu, NULL, &config, NULL) >= 0)
		pmu_describe_config(pmu, &config, buffer, size);
}

static bool is_bitmap(const char *capability)
{
	return strstr(capability, "_periods") || strstr(capability, "_thresholds");
}

static void print_capabilities(const struct ptbuf_pmu *pmu)
{
	printf("\nCapabilities:\n");
	const char *name;
	for (size_t i = 0; (name = ptbuf_pmu_capability_name(pmu, i)); i++) {
		uint64_t value = ptbuf_pmu_capability(pmu, name);
		printf("  %-22s", name);
		if (!is_bitmap(name))
			printf(" %" PRIu64, value);
		else if (!value)
			printf(" none");
		for (; is_bitmap(name) && value; value &= value - 1)
			printf(" %d", __builtin_ctzll(value));
		printf("\n");
	}
	char event[256];
	describe_default_event(pmu, event, sizeof(event));
	printf("\nDefault event: %s\n", event);
}

static void print_sources(const struct examination *examination)
{
	printf("\nSources:\n");
	printf("  hw      %s\n", examination->hw_works ? "usable" : "not usable");
	printf("  soft    %s\n", examination->soft_works ? "usable for commands that ptctl starts; it slows them down"
							 : "not usable: ptsoft is not installed");
	if (examination->sample_works)
		printf("  sample  usable; it takes samples of %s, and no exact flow\n", examination->sample_event);
	else
		printf("  sample  not usable: %s\n", examination->sample_refusal.message);
}

static void print_text(const struct examination *examination, const struct feature *features)
{
	const struct host *host = &examination->host;
	AUTO(freep) char *cpu = text_printable(host->model_name, sizeof(host->model_name));
	printf("CPU: %s (family %u, model %#x, stepping %u), %d online\n\n", cpu && *cpu ? cpu : "unknown",
	       host->family, host->model, host->stepping, CPU_COUNT(&host->online_cpus));
	for (size_t i = 0; i < examination->finding_count; i++) {
		const struct finding *finding = &examination->findings[i];
		AUTO(freep) char *message = text_printable(finding->message, sizeof(finding->message));
		printf("%-4s  %-11s  %s\n", verdict_names[finding->verdict], finding->name, message ? message : "");
	}
	if (examination->pmu)
		print_capabilities(examination->pmu);

	printf("\nHardware features:\n");
	for (const struct feature *feature = features; feature < features + FEATURE_COUNT; feature++) {
		AUTO(freep) char *remark = text_printable(feature->remark.message, sizeof(feature->remark.message));
		printf("  %-12s  %-7s  %s\n", feature->name, availability_names[feature->availability], remark ?: "");
	}
	print_sources(examination);
}

static void put_cpu(struct json_object *cpu, const struct host *host)
{
	put_untrusted(cpu, "vendor", host->vendor);
	put_untrusted(cpu, "name", host->model_name);
	put_number(cpu, "family", host->family);
	put_number(cpu, "model", host->model);
	put_number(cpu, "stepping", host->stepping);
	put_number(cpu, "online", CPU_COUNT(&host->online_cpus));
	put_flag(cpu, "hypervisor", host->is_guest);
}

static void put_finding(struct json_object *document, const char *list, const char *name, const char *status,
			const char *message)
{
	struct json_object *finding = json_object_new_object();
	put_text(finding, "name", name);
	put_text(finding, "status", status);
	put_untrusted(finding, "message", message);
	put_item(document, list, finding);
}

static void print_json(const struct examination *examination, const struct feature *features)
{
	AUTO(json_object_putp) struct json_object *document = json_object_new_object();
	put_number(document, "version", 1);
	put_cpu(put_object(document, "cpu"), &examination->host);
	for (size_t i = 0; i < examination->finding_count; i++) {
		const struct finding *finding = &examination->findings[i];
		put_finding(document, "checks", finding->name, verdict_names[finding->verdict], finding->message);
	}
	for (const struct feature *feature = features; feature < features + FEATURE_COUNT; feature++)
		put_finding(document, "features", feature->name, availability_names[feature->availability],
			    feature->remark.message);

	struct json_object *capabilities = put_object(document, "capabilities");
	const char *name;
	char event[256];
	for (size_t i = 0; examination->pmu && (name = ptbuf_pmu_capability_name(examination->pmu, i)); i++)
		put_number(capabilities, name, ptbuf_pmu_capability(examination->pmu, name));
	if (examination->pmu)
		describe_default_event(examination->pmu, event, sizeof(event));
	put_text_or_null(document, "default_event", examination->pmu ? event : NULL);

	put_list(document, "sources");
	if (examination->hw_works)
		put_item(document, "sources", json_object_new_string("hw"));
	if (examination->soft_works)
		put_item(document, "sources", json_object_new_string("soft"));
	if (examination->sample_works)
		put_item(document, "sources", json_object_new_string("sample"));
	puts(json_object_to_json_string_ext(document, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE));
}

int doctor_main(int argc, char **argv)
{
	static const struct option options[] = { { "json", no_argument, NULL, 'j' },
						 { "root", required_argument, NULL, 'r' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	const char *root = NULL;
	bool json = false;
	optind = 0;
	for (int option; (option = getopt_long(argc, argv, "-:h", options, NULL)) != -1;) {
		if (option == 'h') {
			fputs(usage, stdout);
			return EXIT_SUCCESS;
		}
		if (option != 'j' && option != 'r') {
			tell_user("doctor takes only --json and --root DIR, not '%s'", argv[optind - 1]);
			return EXIT_USAGE;
		}
		json |= option == 'j';
		root = option == 'r' ? optarg : root;
	}
	char line[64];
	if (root && host_read_line(root, "proc/cpuinfo", line, sizeof(line)) < 0) {
		tell_user("%s has no proc/cpuinfo: --root needs a folder with copies of /proc and /sys", root);
		return EXIT_USAGE;
	}

	AUTO(examination_free) struct examination examination;
	examine(root, &examination);
	struct feature features[FEATURE_COUNT];
	features_examine(&examination, features);
	(json ? print_json : print_text)(&examination, features);
	return examination.hw_works ? EXIT_SUCCESS : EXIT_FAILURE;
}
