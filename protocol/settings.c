/* SPDX-License-Identifier: MIT */
#include "protocol/settings.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "base/error.h"
#include "base/units.h"
#include "protocol/home.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.@:+"

enum {
	MAX_AUX_SAMPLE_BYTES = 60 * KIB /* a sample is one perf record */
};

static const char *const trigger_names[] = {
	[TRACE_TRIGGER_REQUEST] = "request", [TRACE_TRIGGER_CRASH] = "crash", [TRACE_TRIGGER_FAIL] = "fail",
	[TRACE_TRIGGER_EXIT] = "exit",       [TRACE_TRIGGER_CALL] = "call",   [TRACE_TRIGGER_SLOW] = "slow",
	[TRACE_TRIGGER_TIMEOUT] = "timeout",
};

const char *trigger_kind_name(enum trace_trigger_kind kind)
{
	return trigger_names[kind];
}

int check_session_name(const char *name, struct ptbuf_error *error)
{
	size_t length = strlen(name);
	if (length == 0 || length > SESSION_NAME_MAX || strchr("-.", name[0]) || strspn(name, NAME_CHARACTERS) < length)
		return FAIL(
			error, -EINVAL,
			"'%s' cannot name a session: use up to %d letters, digits and _-.@:+, not starting with - or .",
			name, SESSION_NAME_MAX);
	return 0;
}

static char *trimmed_copy(const char *text, size_t length)
{
	for (; length > 0 && isspace((unsigned char)*text); length--)
		text++;
	while (length > 0 && isspace((unsigned char)text[length - 1]))
		length--;
	return strndup(text, length);
}

static void trigger_clear(struct trigger *trigger)
{
	free(trigger->symbol);
	free(trigger->file);
}

/* SYMBOL[@FILE], and for slow: a duration after the last colon, since C++ names have colons of their own. */
static int parse_function(struct trigger *trigger, const char *text, struct ptbuf_error *error)
{
	size_t length = strlen(text);
	if (trigger->kind == TRACE_TRIGGER_SLOW) {
		const char *colon = strrchr(text, ':');
		if (!colon)
			return FAIL(error, -EINVAL, "'%s' needs a duration, as in slow:%s:10ms", trigger->text, text);
		int r = parse_duration(colon + 1, &trigger->min_duration, error);
		if (r < 0)
			return r;
		trigger->min_duration = MAX(trigger->min_duration, 1);
		length = colon - text;
	}

	const char *at = memchr(text, '@', length);
	trigger->symbol = trimmed_copy(text, at ? (size_t)(at - text) : length);
	trigger->file = at ? trimmed_copy(at + 1, text + length - at - 1) : NULL;
	if (!trigger->symbol || (at && !trigger->file))
		return FAIL_NO_MEMORY(error);
	if (!trigger->symbol[0])
		return FAIL(error, -EINVAL, "'%s' names no function", trigger->text);
	return 0;
}

static int parse_trigger(struct trigger *trigger, struct ptbuf_error *error)
{
	size_t length = strcspn(trigger->text, ":");
	const char *rest = trigger->text + length;

	for (enum trace_trigger_kind kind = TRACE_TRIGGER_CRASH; kind <= TRACE_TRIGGER_SLOW; kind++) {
		bool takes_function = kind >= TRACE_TRIGGER_CALL;
		if (strlen(trigger_names[kind]) != length ||
		    strncasecmp(trigger->text, trigger_names[kind], length) != 0 || takes_function != (*rest == ':'))
			continue;
		trigger->kind = kind;
		return takes_function ? parse_function(trigger, rest + 1, error) : 0;
	}
	return FAIL(error, -EINVAL, "unknown trigger '%s': use crash, fail, exit, call:SYMBOL or slow:SYMBOL:DURATION",
		    trigger->text);
}

static int read_trigger(struct settings *settings, const char *text, struct ptbuf_error *error)
{
	struct trigger trigger = { .text = text };
	int r = parse_trigger(&trigger, error);
	if (r == 0 && !VEC_PUSH(&settings->triggers, trigger))
		r = FAIL_NO_MEMORY(error);
	if (r < 0)
		trigger_clear(&trigger);
	return r;
}

static int read_source(struct settings *settings, const char *text, struct ptbuf_error *error)
{
	static const char *const names[SOURCE_KINDS] = {
		[SOURCE_HW] = "hw", [SOURCE_SOFT] = "soft", [SOURCE_SAMPLE] = "sample"
	};
	unsigned seen = 0;

	settings->source_count = 0;
	if (strcmp(text, "auto") == 0)
		return 0;
	for (const char *next = text; *next || !seen;) {
		size_t length = strcspn(next, ", ");
		enum source_kind kind = 0;
		while (kind < SOURCE_KINDS &&
		       (strlen(names[kind]) != length || strncmp(next, names[kind], length) != 0))
			kind++;
		if (kind == SOURCE_KINDS || seen & 1U << kind)
			return FAIL(error, -EINVAL,
				    "unknown source '%s': use auto, hw, soft, sample, or a list such as hw,sample",
				    text);
		seen |= 1U << kind;
		settings->sources[settings->source_count++] = kind;
		next += length + strspn(next + length, ", ");
	}
	return 0;
}

static int read_mode(struct settings *settings, const char *text, struct ptbuf_error *error)
{
	settings->full_mode = strcmp(text, "full") == 0;
	if (!settings->full_mode && strcmp(text, "snapshot") != 0)
		return FAIL(error, -EINVAL, "unknown mode '%s': use full or snapshot", text);
	return 0;
}

static int read_embed(struct settings *settings, const char *text, struct ptbuf_error *error)
{
	static const char *const names[] = { [EMBED_AUTO] = "auto", [EMBED_ALL] = "all", [EMBED_NONE] = "none" };
	for (settings->embed = 0; settings->embed < ARRAY_LENGTH(names); settings->embed++)
		if (strcmp(text, names[settings->embed]) == 0)
			return 0;
	return FAIL(error, -EINVAL, "cannot embed '%s': use auto, all or none", text);
}

static int read_bytes(const char *text, uint64_t *ret, struct ptbuf_error *error)
{
	int r = parse_size(text, ret, error);
	if (r == 0 && *ret < 4 * KIB)
		return FAIL(error, -EINVAL, "'%s' is less than a page of 4 KiB: give a unit, as in 4M", text);
	return r;
}

static int read_size(struct settings *settings, const char *text, struct ptbuf_error *error)
{
	return read_bytes(text, &settings->ring_bytes, error);
}

static int read_memory(struct settings *settings, const char *text, struct ptbuf_error *error)
{
	return read_bytes(text, &settings->memory_bytes, error);
}

static int read_aux_sample(struct settings *settings, const char *text, struct ptbuf_error *error)
{
	int r = parse_size(text, &settings->aux_sample_bytes, error);
	if (r == 0 && (settings->aux_sample_bytes == 0 || settings->aux_sample_bytes > MAX_AUX_SAMPLE_BYTES))
		return FAIL(error, -EINVAL, "a sample holds from 1 byte to %s of trace, not '%s'",
			    format_size(MAX_AUX_SAMPLE_BYTES).text, text);
	return r;
}

static int read_topdown(struct settings *settings, const char *text, struct ptbuf_error *error)
{
	static const char *const words[] = { "no", "yes", "false", "true", "off", "on", "0", "1" };
	for (size_t i = 0; i < ARRAY_LENGTH(words); i++) {
		settings->topdown = i % 2;
		if (strcmp(text, words[i]) == 0)
			return 0;
	}
	return FAIL(error, -EINVAL, "topdown is yes or no, not '%s'", text);
}

static int read_pid(struct settings *settings, const char *text, struct ptbuf_error *error)
{
	uint64_t pid;
	if (parse_number(text, INT_MAX, &pid, NULL) < 0 || pid == 0)
		return FAIL(error, -EINVAL, "'%s' is not a process id", text);
	settings->pid = pid;
	return 0;
}

static int read_cpus(struct settings *settings, const char *text, struct ptbuf_error *error)
{
	AUTO(freep) char *copy = strdup(text);
	if (!copy)
		return FAIL_NO_MEMORY(error);
	for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
		const char *low = strsep(&item, "-");
		uint64_t first, last;
		if (parse_number(low, CPU_SETSIZE - 1, &first, NULL) < 0 ||
		    parse_number(item ?: low, CPU_SETSIZE - 1, &last, NULL) < 0 || first > last)
			return FAIL(error, -EINVAL, "'%s' is not a list of CPUs such as 0,2-5", text);
		while (first <= last)
			CPU_SET(first++, &settings->cpus);
	}
	return 0;
}

static int read_unit(struct settings *settings, const char *text, struct ptbuf_error *error)
{
	if (strspn(text, NAME_CHARACTERS "\\") < strlen(text) || strlen(text) > NAME_MAX - sizeof(".service"))
		return FAIL(error, -EINVAL, "'%s' is not the name of a unit", text);
	settings->unit = text;
	return 0;
}

enum key_flag {
	KEY_IS_LIST = 1 << 0,
	KEY_IGNORES_CASE = 1 << 1,
	KEY_IS_PATH = 1 << 2,
	KEY_HAS_PATHS = 1 << 3, /* each after an @ */
};

static const struct key {
	const char *name;
	int (*read)(struct settings *settings, const char *text, struct ptbuf_error *error);
	unsigned flags;
} keys[] = {
	{ "source", read_source, KEY_IGNORES_CASE },
	{ "mode", read_mode, KEY_IGNORES_CASE },
	{ "embed", read_embed, KEY_IGNORES_CASE },
	{ "size", read_size, 0 },
	{ "memory", read_memory, 0 },
	{ "aux-sample", read_aux_sample, 0 },
	{ "topdown", read_topdown, KEY_IGNORES_CASE },
	{ "on", read_trigger, KEY_IS_LIST | KEY_HAS_PATHS },
	{ "only", NULL, KEY_IS_LIST | KEY_IS_PATH },
	{ "skip", NULL, KEY_IS_LIST | KEY_IS_PATH },
	{ "event", NULL, 0 },
	{ "filter", NULL, KEY_HAS_PATHS },
	{ "pid", read_pid, 0 },
	{ "unit", read_unit, 0 },
	{ "cgroup", NULL, 0 },
	{ "cpu", read_cpus, 0 },
};

static bool list_holds(const struct json_object *list, const char *text)
{
	for (size_t i = 0; i < list_length(list); i++)
		if (strcmp(list_text(list, i), text) == 0)
			return true;
	return false;
}

static int store(struct json_object *json, const struct key *key, const char *text, struct ptbuf_error *error)
{
	const struct json_object *list = get_member(json, key->name, json_type_array);
	size_t bytes = strlen(text);

	if (list_holds(list, text))
		return 0;
	if (list_length(list) == SETTINGS_MAX_ITEMS)
		return FAIL(error, -E2BIG, "'%s' may be given at most %d times", key->name, SETTINGS_MAX_ITEMS);
	for (size_t i = 0; i < list_length(list); i++)
		bytes += strlen(list_text(list, i));
	if (bytes > SETTINGS_MAX_BYTES)
		return FAIL(error, -E2BIG, "'%s' may have at most %d bytes in all", key->name, SETTINGS_MAX_BYTES);

	bool fits = key->flags & KEY_IS_LIST ? put_item(json, key->name, json_object_new_string(text))
					     : put_text(json, key->name, text);
	return fits ? 0 : FAIL_NO_MEMORY(error);
}

/* A glob without a slash is matched against a name, so it has no folder to expand. */
static int expand_paths(const struct key *key, char **text, struct ptbuf_error *error)
{
	char *expanded = NULL;
	int r = 0;
	if (key->flags & KEY_HAS_PATHS)
		r = expand_homes_after_at(*text, &expanded, error);
	else if (key->flags & KEY_IS_PATH && strchr(*text, '/'))
		r = expand_home(*text, &expanded, error);
	if (expanded)
		free(TAKE_AND_SET(*text, expanded));
	return r;
}

bool setting_deserves_warning(const char *key, const char *value, struct ptbuf_error *ret)
{
	const char *colon = strrchr(value, ':');
	return strcmp(key, "on") == 0 && colon && duration_deserves_warning(colon + 1, ret);
}

int settings_put(struct json_object *json, const char *key, const char *value, struct ptbuf_error *error)
{
	const struct key *known = keys;
	while (known < keys + ARRAY_LENGTH(keys) && strcasecmp(known->name, key) != 0)
		known++;
	if (known == keys + ARRAY_LENGTH(keys))
		return FAIL(error, -ENOENT, "a session has no setting '%s'", key);

	AUTO(freep) char *text = trimmed_copy(value, strlen(value));
	if (!text)
		return FAIL_NO_MEMORY(error);
	if (!text[0])
		return FAIL(error, -EINVAL, "'%s' needs a value", known->name);
	for (char *next = text; known->flags & KEY_IGNORES_CASE && *next; next++)
		*next = tolower((unsigned char)*next);

	AUTO(settings_clear) struct settings trial = { 0 };
	int r = expand_paths(known, &text, error);
	if (r >= 0 && known->read)
		r = known->read(&trial, text, error);
	if (r < 0)
		return r;
	bool is_plain_trigger = trial.triggers.count > 0 && !trial.triggers.items[0].symbol;
	return store(json, known, is_plain_trigger ? trigger_names[trial.triggers.items[0].kind] : text, error);
}

static int put_all(struct json_object *to, const struct json_object *from, struct ptbuf_error *error)
{
	if (!json_object_is_type(from, json_type_object))
		return 0;
	json_object_object_foreach((struct json_object *)from, key, value)
	{
		bool is_list = json_object_is_type(value, json_type_array);
		for (size_t i = 0; i < (is_list ? list_length(value) : 1); i++) {
			int r = settings_put(to, key, is_list ? list_text(value, i) : json_object_get_string(value) ?: "", error);
			if (r < 0)
				return r;
		}
	}
	return 0;
}

static void point_at_list(char **texts, const struct json_object *json, const char *key)
{
	const struct json_object *list = get_member(json, key, json_type_array);
	for (size_t i = 0; i < list_length(list); i++)
		texts[i] = (char *)list_text(list, i);
}

static int count_targets(const struct settings *settings)
{
	return !!settings->pid + !!settings->unit + !!settings->cgroup + (CPU_COUNT(&settings->cpus) > 0);
}

static int check_triggers(const struct settings *settings, struct ptbuf_error *error)
{
	const struct trigger *ending =
		settings_trigger(settings, TRACE_TRIGGER_FAIL) ?: settings_trigger(settings, TRACE_TRIGGER_EXIT);
	if (ending && (settings->cgroup || CPU_COUNT(&settings->cpus) > 0))
		return FAIL(error, -EINVAL, "'%s' concerns the first process, and %s none: use crash, or --unit",
			    ending->text, settings->cgroup ? "a cgroup has" : "CPUs have");
	return 0;
}

int settings_read(struct settings *settings, const struct json_object *json, struct ptbuf_error *error)
{
	settings->json = json_object_new_object();
	int r = settings->json ? put_all(settings->json, json, error) : FAIL_NO_MEMORY(error);

	for (const struct key *key = keys; r == 0 && key < keys + ARRAY_LENGTH(keys); key++) {
		const struct json_object *list = get_member(settings->json, key->name, json_type_array);
		const char *text = get_text(settings->json, key->name);
		if (key->read && text)
			r = key->read(settings, text, error);
		for (size_t i = 0; key->read && r == 0 && i < list_length(list); i++)
			r = key->read(settings, list_text(list, i), error);
	}
	settings->event = get_text(settings->json, "event");
	settings->filter = get_text(settings->json, "filter");
	settings->cgroup = get_text(settings->json, "cgroup");
	point_at_list(settings->only, settings->json, "only");
	point_at_list(settings->skip, settings->json, "skip");

	if (r == 0 && count_targets(settings) > 1)
		return FAIL(error, -EINVAL, "a session has one target: choose one of pid, unit, cgroup and cpu");
	if (r == 0 && settings->aux_sample_bytes && settings->full_mode)
		return FAIL(error, -EINVAL,
			    "--aux-sample needs --mode snapshot: the kernel cannot sample a full-mode ring");
	return r < 0 ? r : check_triggers(settings, error);
}

void settings_clear(struct settings *settings)
{
	VEC_FOREACH(trigger, &settings->triggers)
		trigger_clear(trigger);
	VEC_FREE(&settings->triggers);
	json_object_put(TAKE(settings->json));
}

int settings_add_trigger(struct settings *settings, const char *text, struct ptbuf_error *error)
{
	int r = settings_put(settings->json, "on", text, error);
	struct json_object *list = get_member(settings->json, "on", json_type_array);
	if (r < 0 || list_length(list) == settings->triggers.count)
		return r;
	r = read_trigger(settings, list_text(list, settings->triggers.count), error);
	if (r < 0)
		json_object_array_del_idx(list, settings->triggers.count, 1);
	return r < 0 ? r : check_triggers(settings, error);
}

bool settings_have_triggers(const struct settings *settings, const struct json_object *texts)
{
	for (size_t i = 0; i < list_length(texts); i++)
		if (!list_holds(get_member(settings->json, "on", json_type_array), list_text(texts, i)))
			return false;
	return true;
}

void settings_keep_triggers(struct settings *settings, size_t count)
{
	while (settings->triggers.count > count) {
		trigger_clear(&settings->triggers.items[--settings->triggers.count]);
		json_object_array_del_idx(get_member(settings->json, "on", json_type_array), settings->triggers.count,
					  1);
	}
}

const struct trigger *settings_trigger(const struct settings *settings, enum trace_trigger_kind kind)
{
	for (size_t i = 0; i < settings->triggers.count; i++)
		if (settings->triggers.items[i].kind == kind)
			return &settings->triggers.items[i];
	return NULL;
}

bool settings_have_target(const struct settings *settings)
{
	return count_targets(settings) > 0;
}
