/* SPDX-License-Identifier: MIT */
#include "ptctl/options.h"

#include <getopt.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/home.h"
#include "protocol/settings.h"

enum {
	FIRST_LONG_FLAG = 256,
	PLAIN_WORD = 1, /* what getopt makes of one, when its string starts with - */
};

#define FIELD(name) offsetof(struct options, name), NULL
#define SETTING(implied) 0, implied

static const struct flag {
	const char *name;
	char letter;
	enum option_group group;
	const char *value; /* what --help calls it; NULL for a switch */
	const char *help;
	size_t field;        /* in struct options; 0 for a setting of the session */
	const char *implied; /* the value of a setting that is given without one */
} flags[] = {
	{ "pid", 0, TAKES_TARGET, "PID", "a running process, with its threads and children", SETTING(NULL) },
	{ "unit", 0, TAKES_TARGET, "UNIT", "a systemd unit, across its restarts", SETTING(NULL) },
	{ "cgroup", 0, TAKES_TARGET, "PATH", "a cgroup; no other tracing can run beside it", SETTING(NULL) },
	{ "cpu", 0, TAKES_TARGET, "LIST", "CPUs, such as 0,2-3; likewise", SETTING(NULL) },
	{ "source", 0, TAKES_CAPTURE, "LIST", "auto, hw, soft, sample, or a list to try in order", SETTING(NULL) },
	{ "mode", 0, TAKES_CAPTURE, "MODE", "full keeps everything; snapshot keeps the last ringful", SETTING(NULL) },
	{ "on", 0, TAKES_CAPTURE, "TRIGGER", "crash, fail, exit, call:SYMBOL or slow:SYMBOL:DURATION", SETTING(NULL) },
	{ "embed", 0, TAKES_CAPTURE, "WHAT", "how much of each mapped file to store: auto, all or none",
	  SETTING(NULL) },
	{ "size", 0, TAKES_CAPTURE, "SIZE", "of each ring, such as 4M", SETTING(NULL) },
	{ "memory", 0, TAKES_CAPTURE, "SIZE", "of all rings together, such as 64M", SETTING(NULL) },
	{ "only", 0, TAKES_CAPTURE, "GLOB", "record only these programs", SETTING(NULL) },
	{ "skip", 0, TAKES_CAPTURE, "GLOB", "do not record these programs", SETTING(NULL) },
	{ "event", 'e', TAKES_CAPTURE, "EVENT", "as in perf: intel_pt/cyc,noretcomp/u", SETTING(NULL) },
	{ "filter", 0, TAKES_CAPTURE, "FILTER", "as in perf: 'filter main @ ./app'", SETTING(NULL) },
	{ "aux-sample", 0, TAKES_CAPTURE, "SIZE", "with -e '{intel_pt//u,EVENT}': keep 4K of trace at each EVENT",
	  SETTING("4K") },
	{ "topdown", 0, TAKES_CAPTURE, NULL, "also count where the CPU's pipeline slots go", SETTING("yes") },
	{ "output", 'o', TAKES_OUTPUT, "FILE", "write the trace there; - is standard output", FIELD(output) },
	{ "name", 0, TAKES_RECORD, "NAME", "of the session, for other commands to act on", FIELD(name) },
	{ "timeout", 0, TAKES_RECORD, "DURATION", "then save the trace, end COMMAND and exit 124", FIELD(timeout) },
	{ "wait-all", 0, TAKES_RECORD, NULL, "wait for the processes that outlive COMMAND", FIELD(wait_all) },
	{ "skip-unavailable", 0, TAKES_RECORD, NULL, "exit 77 when the source cannot be had", FIELD(skip_unavailable) },
	{ "share-images", 0, TAKES_RECORD, NULL, "store embedded files once, in ptd-images/ beside FILE",
	  FIELD(share_images) },
	{ "no-report", 0, TAKES_RECORD, NULL, "print no report when COMMAND fails", FIELD(no_report) },
	{ "quiet", 'q', TAKES_RECORD, NULL, "do not say where the trace went, or which source stands in",
	  FIELD(quiet) },
	{ "json", 0, TAKES_JSON, NULL, "print JSON", FIELD(json) },
	{ "help", 'h', 0, NULL, NULL, FIELD(help) },
};

void print_flags(unsigned groups)
{
	for (const struct flag *flag = flags; flag < flags + ARRAY_LENGTH(flags); flag++) {
		if (!(flag->group & groups))
			continue;
		int width = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");
		width += printf(flag->value && flag->implied ? "--%s[=%s]" : "--%s %s", flag->name, flag->value ?: "");
		printf("%*s%s\n", 27 - width, "", flag->help);
	}
}

/* Where a relative path starts in the value, or NULL. A cgroup that is no folder here is left to ptd to look up. */
static const char *relative_path_in(const char *key, const char *value)
{
	const char *path = NULL;
	if (strcmp(key, "cgroup") == 0 && access(value, F_OK) == 0)
		path = value;
	if (strcmp(key, "on") == 0 && strchr(value, '@'))
		path = strchr(value, '@') + 1 + strspn(strchr(value, '@') + 1, " \t");
	return path && *path != '/' && *path != '~' ? path : NULL;
}

int options_set(const struct options *options, const char *key, const char *value, struct ptbuf_error *error)
{
	struct ptbuf_error warning;
	if (setting_deserves_warning(key, value, &warning))
		tell_user("%s", warning.message);
	const char *path = relative_path_in(key, value);
	if (!path)
		return settings_put(options->settings, key, value, error);
	AUTO(freep) char *folder = getcwd(NULL, 0);
	char *text;
	if (!folder || asprintf(&text, "%.*s%s/%s", (int)(path - value), value, folder, path) < 0)
		return FAIL_ERRNO(error, "cannot tell where %s is", path);
	AUTO(freep) char *absolute = text;
	return settings_put(options->settings, key, absolute, error);
}

bool options_have_target(const struct options *options)
{
	for (const struct flag *flag = flags; flag < flags + ARRAY_LENGTH(flags); flag++)
		if (flag->group == TAKES_TARGET && get_text(options->settings, flag->name))
			return true;
	return false;
}

static int take_timeout(struct options *options, const char *value, struct ptbuf_error *error)
{
	struct ptbuf_error warning;
	if (duration_deserves_warning(value, &warning))
		tell_user("%s", warning.message);
	return parse_duration(value, &options->timeout, error);
}

static int take_flag(struct options *options, const struct flag *flag, const char *value, struct ptbuf_error *error)
{
	void *field = (char *)options + flag->field;
	if (!flag->field)
		return options_set(options, flag->name, value ?: flag->implied, error);
	if (field == &options->timeout)
		return take_timeout(options, value, error);
	if (field == &options->output && *value) {
		free(TAKE(options->output));
		return expand_home(value, &options->output, error);
	}
	if (!flag->value)
		*(bool *)field = true;
	else if (*value)
		*(const char **)field = value;
	else
		return FAIL(error, -EINVAL, "--%s needs a value", flag->name);
	return 0;
}

static const struct flag *flag_for(int code)
{
	for (size_t i = 0; code && i < ARRAY_LENGTH(flags); i++)
		if (code == FIRST_LONG_FLAG + (int)i || code == flags[i].letter)
			return &flags[i];
	return NULL;
}

static int take_word(struct options *options, const struct syntax *syntax, const char *word, struct ptbuf_error *error)
{
	if (options->word_count == syntax->max_words)
		return FAIL(error, -EINVAL, "'%s' is one word too many: ptctl %s %s", word, syntax->name,
			    syntax->synopsis);
	options->words[options->word_count++] = word;
	return 0;
}

static int take_code(struct options *options, const struct syntax *syntax, int code, const char *typed,
		     struct ptbuf_error *error)
{
	const struct flag *flag = flag_for(code == ':' ? optopt : code);
	if (code == PLAIN_WORD)
		return take_word(options, syntax, optarg, error);
	if (!flag || (flag->group && !(flag->group & syntax->groups)))
		return FAIL(error, -EINVAL, "%s does not take '%s': see ptctl %s --help", syntax->name, typed,
			    syntax->name);
	if (code == ':')
		return FAIL(error, -EINVAL, "--%s needs a value: %s", flag->name, flag->help);
	return take_flag(options, flag, optarg, error);
}

int options_parse(struct options *options, const struct syntax *syntax, int argc, char **argv,
		  struct ptbuf_error *error)
{
	struct option long_flags[ARRAY_LENGTH(flags) + 1] = {};
	for (size_t i = 0; i < ARRAY_LENGTH(flags); i++) {
		int takes = !flags[i].value ? no_argument : flags[i].implied ? optional_argument : required_argument;
		long_flags[i] = (struct option){ flags[i].name, takes, NULL, FIRST_LONG_FLAG + i };
	}
	options->settings = json_object_new_object();

	int r = 0;
	for (int at = 1, code; r >= 0 && (code = getopt_long(argc, argv, "-:e:o:qh", long_flags, NULL)) != -1;
	     at = optind) {
		if (code == PLAIN_WORD && syntax->groups & TAKES_COMMAND && options->word_count == syntax->min_words) {
			optind = at;
			break;
		}
		r = take_code(options, syntax, code, argv[at], error);
	}
	while (r >= 0 && optind < argc && !(syntax->groups & (TAKES_COMMAND | TAKES_REST)))
		r = take_word(options, syntax, argv[optind++], error);
	options->command = argv + optind;
	if (r < 0 || options->help)
		return r;
	if (options->word_count < syntax->min_words || (syntax->groups & TAKES_COMMAND && !*options->command))
		return FAIL(error, -EINVAL, "%s is missing: ptctl %s %s",
			    options->word_count >= syntax->min_words ? "the command"
			    : options->word_count                    ? "a word"
								     : "the session's name",
			    syntax->name, syntax->synopsis);
	return 0;
}

void options_clear(struct options *options)
{
	json_object_put(TAKE(options->settings));
	free(TAKE(options->output));
}
