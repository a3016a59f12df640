/* SPDX-License-Identifier: MIT */
#include "ptdecode/options.h"

#include <ctype.h>
#include <getopt.h>

#include "base/units.h"
#include "ptdecode/inputs.h"
#include "ptdecode/output/common/append.h"
#include "ptdecode/output/format.h"
#include "ptdecode/setup_flags.h"

enum {
	MAX_JOBS = 1024,
	MIN_TIMELINE_BYTES = 64 * KIB,
};

enum option_id {
	OPTION_ARGUMENT = 1, /* what getopt calls a word that is no flag */
	OPTION_ATT = 256,
	OPTION_CORE,
	OPTION_DEPTH,
	OPTION_DIFF,
	OPTION_ENGINE,
	OPTION_EXCLUDE,
	OPTION_EXTRACT,
	OPTION_FUNCTION,
	OPTION_GDB,
	OPTION_IMAGE,
	OPTION_INCLUDE,
	OPTION_JSON,
	OPTION_LAST,
	OPTION_MAX_SIZE,
	OPTION_MIN_DURATION,
	OPTION_PACK,
	OPTION_PT,
	OPTION_SETUP,
	OPTION_STRICT,
	OPTION_TID,
	OPTION_TIME,
	OPTION_VERIFY,
};

#define SWITCH(name, id)                    \
	{                                   \
		name, no_argument, NULL, id \
	}
#define VALUE(name, id)                           \
	{                                         \
		name, required_argument, NULL, id \
	}
#define ADDRESS_FILTER(n)                                                                         \
	VALUE("filter:addr" #n "_cfg", OPTION_SETUP), VALUE("filter:addr" #n "_a", OPTION_SETUP), \
		VALUE("filter:addr" #n "_b", OPTION_SETUP)

static const struct option long_options[] = {
	SWITCH("att", OPTION_ATT),
	VALUE("buildid-dir", OPTION_IMAGE),
	VALUE("core", OPTION_CORE),
	VALUE("cpu", OPTION_SETUP),
	VALUE("cpuid-0x15.eax", OPTION_SETUP),
	VALUE("cpuid-0x15.ebx", OPTION_SETUP),
	VALUE("depth", OPTION_DEPTH),
	SWITCH("diff", OPTION_DIFF),
	VALUE("elf", OPTION_IMAGE),
	VALUE("engine", OPTION_ENGINE),
	VALUE("exclude", OPTION_EXCLUDE),
	VALUE("extract", OPTION_EXTRACT),
	ADDRESS_FILTER(0),
	ADDRESS_FILTER(1),
	ADDRESS_FILTER(2),
	ADDRESS_FILTER(3),
	VALUE("format", 'f'),
	VALUE("function", OPTION_FUNCTION),
	SWITCH("gdb", OPTION_GDB),
	VALUE("guest-elf", OPTION_IMAGE),
	VALUE("guest-raw", OPTION_IMAGE),
	SWITCH("help", 'h'),
	VALUE("include", OPTION_INCLUDE),
	VALUE("jobs", 'j'),
	SWITCH("json", OPTION_JSON),
	VALUE("last", OPTION_LAST),
	VALUE("max-size", OPTION_MAX_SIZE),
	VALUE("min-duration", OPTION_MIN_DURATION),
	VALUE("mtc-freq", OPTION_SETUP),
	VALUE("nom-freq", OPTION_SETUP),
	VALUE("output", 'o'),
	SWITCH("pack", OPTION_PACK),
	VALUE("pt", OPTION_PT),
	VALUE("raw", OPTION_IMAGE),
	SWITCH("strict", OPTION_STRICT),
	VALUE("symfs", OPTION_IMAGE),
	VALUE("tid", OPTION_TID),
	VALUE("time", OPTION_TIME),
	SWITCH("verify", OPTION_VERIFY),
	SWITCH("version", 'V'),
	{ 0 },
};

static int parse_positive(const char *text, uint64_t max, uint64_t *ret, struct ptbuf_error *error)
{
	int r = parse_number(text, max, ret, error);
	return r >= 0 && *ret == 0 ? FAIL(error, -EINVAL, "it must be 1 or more") : r;
}

/* Seconds with up to nine decimals, kept exact. Empty text is 0. */
static bool parse_seconds(const char *text, const char *end, uint64_t *ret_ns)
{
	while (text < end && isspace((unsigned char)*text))
		text++;
	while (text < end && isspace((unsigned char)end[-1]))
		end--;

	uint64_t ns = 0;
	for (; text < end && isdigit((unsigned char)*text); text++)
		if (__builtin_mul_overflow(ns, 10, &ns) || __builtin_add_overflow(ns, (*text - '0') * NS_PER_S, &ns))
			return false;
	if (text < end && *text == '.')
		text++;
	for (uint64_t unit = NS_PER_S / 10; unit && text < end && isdigit((unsigned char)*text); text++, unit /= 10)
		if (__builtin_add_overflow(ns, (*text - '0') * unit, &ns))
			return false;
	*ret_ns = ns;
	return text == end;
}

static int parse_time_range(const char *text, struct flow_options *flow, struct ptbuf_error *error)
{
	const char *comma = strchr(text, ',');
	if (!comma || !parse_seconds(text, comma, &flow->from_time) ||
	    !parse_seconds(comma + 1, text + strlen(text), &flow->to_time))
		return FAIL(error, -EINVAL, "'%s' is not FROM,TO in seconds, such as 812.25,812.5 or 812.25,", text);
	if (strpbrk(comma, "0123456789") && (!flow->to_time || flow->to_time < flow->from_time))
		return FAIL(error, -EINVAL, "'%s' ends before it starts", text);
	return 0;
}

static int parse_engine(const char *text, enum flow_engine *ret, struct ptbuf_error *error)
{
	if (strcasecmp(text, "fast") == 0)
		*ret = FLOW_ENGINE_FAST;
	else if (strcasecmp(text, "libipt") == 0)
		*ret = FLOW_ENGINE_LIBIPT;
	else
		return FAIL(error, -EINVAL, "'%s' is neither fast nor libipt", text);
	return 0;
}

static int choose_format(struct decode_request *request, const struct format *format, struct ptbuf_error *error)
{
	if (request->format && request->format != format)
		return FAIL(error, -EINVAL, "%s was already asked for, and one run makes one thing",
			    request->format->name);
	request->format = format;
	return 0;
}

static int parse_format(const char *text, struct decode_request *request, struct ptbuf_error *error)
{
	const struct format *format = format_find(text);
	if (format)
		return choose_format(request, format, error);

	char names[256] = "";
	for (format = formats; format->name; format++)
		TEXT_APPEND(names, "%s%s", *names ? ", " : "", format->name);
	return FAIL(error, -EINVAL, "'%s' is not one of %s", text, names);
}

/* Names are shown without their parameters, which a name pasted from gdb or nm -C has. */
static size_t length_without_parameters(const char *name)
{
	const char *end = strrchr(name, ')');
	if (!end || (end[1] && end[1] != ' '))
		return strlen(name);
	int depth = 0;
	for (;; end--) {
		depth += (*end == ')') - (*end == '(');
		if (!depth || end == name)
			break;
	}

	size_t length = depth ? 0 : (size_t)(end - name), word = strlen("operator");
	bool is_call_operator = length >= word && strncmp(name + length - word, "operator", word) == 0;
	return length && !is_call_operator ? length : strlen(name);
}

static int apply_option(struct decode_request *request, const struct option *option, const char *value,
			struct ptbuf_error *error)
{
	struct request_flag flag = { option->name, value };
	uint64_t number = 0;
	int r = 0;

	switch (option->val) {
	case 'f':
		return parse_format(value, request, error);
	case 'j':
		r = parse_positive(value, MAX_JOBS, &number, error);
		request->decode.flow.jobs = (unsigned)number;
		break;
	case 'o':
		request->output_path = strcmp(value, "-") == 0 ? NULL : value;
		request->names_output = true;
		break;
	case OPTION_ATT:
		request->att_syntax = true;
		break;
	case OPTION_CORE:
		request->core_path = value;
		break;
	case OPTION_DEPTH:
		r = parse_positive(value, INT32_MAX, &number, error);
		request->decode.calls.depth = (uint32_t)number;
		break;
	case OPTION_DIFF:
		return choose_format(request, &diff_action, error);
	case OPTION_ENGINE:
		return parse_engine(value, &request->decode.flow.engine, error);
	case OPTION_EXCLUDE:
		return VEC_PUSH(&request->globs.excludes, value) ? 0 : FAIL_NO_MEMORY(error);
	case OPTION_EXTRACT:
		request->extract_directory = value;
		return choose_format(request, &extract_action, error);
	case OPTION_FUNCTION:
		free((char *)request->decode.calls.function);
		request->decode.calls.function = strndup(value, length_without_parameters(value));
		return request->decode.calls.function ? 0 : FAIL_NO_MEMORY(error);
	case OPTION_GDB:
		return choose_format(request, &gdb_action, error);
	case OPTION_IMAGE:
		return VEC_PUSH(&request->image_flags, flag) ? 0 : FAIL_NO_MEMORY(error);
	case OPTION_INCLUDE:
		return VEC_PUSH(&request->globs.includes, value) ? 0 : FAIL_NO_MEMORY(error);
	case OPTION_JSON:
		request->json = true;
		break;
	case OPTION_LAST:
		return parse_positive(value, INT32_MAX, &request->last, error);
	case OPTION_MAX_SIZE:
		r = parse_size(value, &request->max_bytes, error);
		if (r >= 0 && request->max_bytes < MIN_TIMELINE_BYTES)
			return FAIL(error, -EINVAL, "it must be %s or more", format_size(MIN_TIMELINE_BYTES).text);
		break;
	case OPTION_MIN_DURATION:
		return parse_duration(value, &request->decode.calls.min_ns, error);
	case OPTION_PACK:
		return choose_format(request, &pack_action, error);
	case OPTION_PT:
		return inputs_add(request, value, true, error);
	case OPTION_SETUP:
		if (setup_flag_apply(&(struct trace_pt_setup){ 0 }, flag.name, value, error) < 0)
			return -EINVAL;
		return VEC_PUSH(&request->setup_flags, flag) ? 0 : FAIL_NO_MEMORY(error);
	case OPTION_STRICT:
		request->strict = true;
		break;
	case OPTION_TID:
		r = parse_positive(value, INT32_MAX, &number, error);
		request->decode.flow.tid = (int32_t)number;
		break;
	case OPTION_TIME:
		return parse_time_range(value, &request->decode.flow, error);
	case OPTION_VERIFY:
		request->decode.flow.verify = true;
		break;
	}
	return r;
}

/* Applies a flag, and puts its name before the message of any error. */
static int take_option(struct decode_request *request, int id, int index, struct ptbuf_error *error)
{
	const struct option *option = &long_options[MAX(index, 0)];
	while (option->val != id)
		option++;

	struct ptbuf_error cause = { 0 };
	int r = apply_option(request, option, optarg, &cause);
	if (r >= 0)
		return 0;
	r = r == -ENOMEM ? r : -EINVAL;
	if (strncmp(cause.message, "--", 2) == 0)
		return FAIL(error, r, "%s", cause.message);
	return FAIL(error, r, "--%s: %s", option->name, cause.message);
}

static int refuse_option(int id, char **argv, struct ptbuf_error *error)
{
	const char *word = argv[optind - 1];
	if (id == ':')
		return FAIL(error, -EINVAL, "%s needs a value: see ptdecode --help", word);
	if (strncmp(word, "--", 2) != 0 && optopt > 0 && optopt < OPTION_ATT)
		return FAIL(error, -EINVAL, "unknown option -%c: see ptdecode --help", optopt);
	return FAIL(error, -EINVAL, "unknown option %s: see ptdecode --help", word);
}

static int check_flags_apply(const struct decode_request *request, struct ptbuf_error *error)
{
	const struct {
		bool given;
		enum format_takes needs;
		const char *what;
	} uses[] = {
		{ request->json, TAKES_JSON, "--json" },
		{ request->decode.flow.tid, TAKES_THREAD_AND_TIME, "--tid" },
		{ request->decode.flow.from_time || request->decode.flow.to_time, TAKES_THREAD_AND_TIME, "--time" },
		{ request->decode.calls.function, TAKES_FUNCTION_AND_DEPTH, "--function" },
		{ request->decode.calls.depth, TAKES_FUNCTION_AND_DEPTH, "--depth" },
		{ request->decode.calls.min_ns, TAKES_MIN_DURATION, "--min-duration" },
		{ request->last, TAKES_LAST, "--last" },
		{ request->max_bytes, TAKES_MAX_SIZE, "--max-size" },
		{ request->core_path, TAKES_CORE, "--core" },
		{ request->att_syntax, TAKES_SYNTAX, "--att" },
		{ request->globs.includes.count, TAKES_SOURCE_GLOBS, "--include" },
		{ request->globs.excludes.count, TAKES_SOURCE_GLOBS, "--exclude" },
		{ request->decode.inputs.count > 1, TAKES_MANY_TRACES, "more than one trace" },
	};
	for (size_t i = 0; i < ARRAY_LENGTH(uses); i++) {
		if (!uses[i].given || (request->format->takes & uses[i].needs))
			continue;
		char names[256] = "";
		for (const struct format *format = formats; format->name; format++)
			if (format->takes & uses[i].needs)
				TEXT_APPEND(names, " %s", format->name);
		return FAIL(error, -EINVAL, "%s does not take %s; these formats do:%s", request->format->name,
			    uses[i].what, names);
	}
	return 0;
}

static int check_request(const struct decode_request *request, struct ptbuf_error *error)
{
	if (!request->decode.inputs.count)
		return FAIL(error, -EINVAL, "name a trace, as in ptdecode trace.bin: see ptdecode --help");
	if (request->format->needs_function && !request->decode.calls.function)
		return FAIL(error, -EINVAL, "%s needs --function NAME: --format profile lists the functions that ran",
			    request->format->name);
	if (request->format == &diff_action && request->decode.inputs.count != 2)
		return FAIL(error, -EINVAL, "--diff compares two traces, as in ptdecode --diff good.bin bad.bin");
	if (request->format == &pack_action && !request->names_output)
		return FAIL(error, -EINVAL, "--pack needs -o FILE for the packed copy");
	if (request->format == &extract_action && request->output_path)
		return FAIL(error, -EINVAL, "--extract writes beneath its directory, and does not take -o");
	if (request->format == &gdb_action &&
	    (request->names_output || request->decode.flow.from_time || request->decode.flow.to_time))
		return FAIL(error, -EINVAL, "--gdb gives gdb the whole trace, and takes neither -o nor --time");
	if (request->core_path && request->decode.inputs.count > 1)
		return FAIL(error, -EINVAL, "--core belongs to one crash, so it takes one trace");
	if (request->format->is_binary && !request->output_path && isatty(STDOUT_FILENO))
		return FAIL(error, -EINVAL, "%s is binary: give -o FILE", request->format->name);
	return check_flags_apply(request, error) ?: inputs_check_output(request, error);
}

int options_parse(int argc, char **argv, struct decode_request *ret, struct ptbuf_error *error)
{
	*ret = (struct decode_request){ 0 };
	int r = 0;
	for (int id, index = -1; r >= 0 && (id = getopt_long(argc, argv, "-:f:hj:o:V", long_options, &index)) >= 0;
	     index = -1) {
		if (id == 'h' || id == 'V') {
			id == 'h' ? print_help() : (void)puts("ptdecode " PACKAGE_VERSION);
			return OPTIONS_ANSWERED;
		}
		if (id == OPTION_ARGUMENT)
			r = inputs_add(ret, optarg, false, error);
		else if (id == '?' || id == ':')
			r = refuse_option(id, argv, error);
		else
			r = take_option(ret, id, index, error);
	}
	for (; r >= 0 && optind < argc; optind++)
		r = inputs_add(ret, argv[optind], false, error);
	if (r < 0)
		return r;

	ret->format = ret->format ?: formats;
	return check_request(ret, error);
}

void request_free(struct decode_request *request)
{
	VEC_FOREACH(input, &request->decode.inputs)
		free(input->path);
	free((char *)request->decode.calls.function);
	VEC_FREE(&request->decode.inputs);
	VEC_FREE(&request->image_flags);
	VEC_FREE(&request->setup_flags);
	VEC_FREE(&request->globs.includes);
	VEC_FREE(&request->globs.excludes);
}
