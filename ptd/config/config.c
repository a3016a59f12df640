/* SPDX-License-Identifier: MIT */
#include "ptd/config/config.h"

#include <ctype.h>
#include <dirent.h>
#include <ini.h>
#include <limits.h>
#include <stddef.h>
#include <string.h>

#include "base/error.h"
#include "base/install.h"
#include "base/units.h"
#include "protocol/home.h"
#include "protocol/settings.h"
#include "ptd/system/log.h"

#define SPACE " \t\r\n"
#define NO_BREAK_SPACE "\xc2\xa0"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
	MAX_LINE_BYTES = 8192
};

enum value_kind {
	VALUE_PATH,
	VALUE_NAME,
	VALUE_COMMAND, /* may be empty */
	VALUE_COUNT,
	VALUE_SIZE,
	VALUE_DURATION,
	VALUE_AGE, /* a duration that must have its unit, since a slip would empty the spool */
};

static const struct daemon_key {
	const char *name;
	enum value_kind kind;
	size_t offset;
	const char *fallback;
} daemon_keys[] = {
	{ "socket", VALUE_PATH, offsetof(struct config, socket), DEFAULT_SOCKET },
	{ "spool", VALUE_PATH, offsetof(struct config, spool), DEFAULT_SPOOL },
	{ "group", VALUE_NAME, offsetof(struct config, group), DEFAULT_GROUP },
	{ "helper-user", VALUE_NAME, offsetof(struct config, helper_user), DEFAULT_HELPER_USER },
	{ "on-save", VALUE_COMMAND, offsetof(struct config, on_save), "" },
	{ "on-save-timeout", VALUE_DURATION, offsetof(struct config, on_save_timeout), "5min" },
	{ "spool-max-size", VALUE_SIZE, offsetof(struct config, spool_max_size), "1G" },
	{ "spool-max-files", VALUE_COUNT, offsetof(struct config, spool_max_files), "200" },
	{ "spool-max-age", VALUE_AGE, offsetof(struct config, spool_max_age), "30d" },
	{ "rate-burst", VALUE_COUNT, offsetof(struct config, rate_burst), "5" },
	{ "rate-interval", VALUE_DURATION, offsetof(struct config, rate_interval), "1min" },
	{ "report-timeout", VALUE_DURATION, offsetof(struct config, report_timeout), "60s" },
	{ "report-memory", VALUE_SIZE, offsetof(struct config, report_memory), "1G" },
	{ "user-memory", VALUE_SIZE, offsetof(struct config, user_memory), "256M" },
	{ "user-connections", VALUE_COUNT, offsetof(struct config, user_connections), "32" },
	{ "user-sessions", VALUE_COUNT, offsetof(struct config, user_sessions), "8" },
};

struct parser {
	struct config *config;
	const char *path;
	FILE *file;
	unsigned line;
	bool in_daemon;
	struct session_config *session; /* the section that we are in, if it is one */
	int failure;
	struct ptbuf_error reason;
};

static int set_text(char **member, const char *name, enum value_kind kind, const char *value, struct ptbuf_error *error)
{
	if (!*value && kind != VALUE_COMMAND)
		return FAIL(error, -EINVAL, "'%s' needs a value", name);
	if (kind == VALUE_NAME && strpbrk(value, SPACE))
		return FAIL(error, -EINVAL, "'%s' is not one name", value);
	char *copy = NULL;
	int r = kind == VALUE_PATH ? expand_home(value, &copy, error) : 0;
	if (r < 0)
		return r;
	if (*value && !copy && !(copy = strdup(value)))
		return FAIL_NO_MEMORY(error);
	free(TAKE_AND_SET(*member, copy));
	return 0;
}

/* A small number with no unit is surely a slip, and as a limit in bytes it would empty the spool. */
static int set_size(uint64_t *member, const char *value, struct ptbuf_error *error)
{
	int r = parse_size(value, member, error);
	if (r == 0 && *member > 0 && *member < MIB && !strpbrk(value, "kKmMgG"))
		return FAIL(error, -EINVAL, "'%s' is only %s: give a unit, as in 4G", value, format_size(*member).text);
	return r;
}

/* As in a unit file, a plain number is seconds. */
static int set_duration(uint64_t *member, enum value_kind kind, const char *value, struct ptbuf_error *error)
{
	char seconds[32];
	if (strcasecmp(value, "infinity") == 0) {
		*member = kind == VALUE_AGE ? 0 : (uint64_t)INT_MAX * NS_PER_S;
		return 0;
	}
	bool is_plain = kind != VALUE_AGE && *value && !value[strspn(value, "0123456789.")] &&
			snprintf(seconds, sizeof(seconds), "%ss", value) < (int)sizeof(seconds);
	return parse_duration(is_plain ? seconds : value, member, error);
}

static int set_daemon_value(struct config *config, const struct daemon_key *key, const char *value,
			    struct ptbuf_error *error)
{
	void *member = (char *)config + key->offset;
	switch (key->kind) {
	case VALUE_COUNT:
		return parse_number(value, UINT32_MAX, member, error);
	case VALUE_SIZE:
		return set_size(member, value, error);
	case VALUE_DURATION:
	case VALUE_AGE:
		return set_duration(member, key->kind, value, error);
	default:
		return set_text(member, key->name, key->kind, value, error);
	}
}

int config_defaults(struct config *ret, struct ptbuf_error *error)
{
	AUTO(config_clear) struct config config = { 0 };
	for (size_t i = 0; i < ARRAY_LENGTH(daemon_keys); i++) {
		const struct daemon_key *key = &daemon_keys[i];
		int r = set_daemon_value(&config, key,
					 key->kind == VALUE_PATH ? installed_path(key->fallback).text : key->fallback,
					 error);
		if (r < 0)
			return r;
	}
	*ret = TAKE_AND_SET(config, (struct config){ 0 });
	return 0;
}

void config_clear(struct config *config)
{
	free(config->socket);
	free(config->spool);
	free(config->group);
	free(config->helper_user);
	free(config->on_save);
	VEC_FOREACH(session, &config->sessions) {
		free(session->name);
		free(session->user);
		json_object_put(session->settings);
		json_object_put(session->places);
	}
	VEC_FREE(&config->sessions);
	*config = (struct config){ 0 };
}

static int put_daemon_key(struct config *config, const char *name, const char *value, struct ptbuf_error *error)
{
	for (size_t i = 0; i < ARRAY_LENGTH(daemon_keys); i++)
		if (strcmp(daemon_keys[i].name, name) == 0)
			return set_daemon_value(config, &daemon_keys[i], value, error);
	return FAIL(error, -EINVAL, "[daemon] has no key '%s': see ptd.conf(5)", name);
}

/* An empty value takes back what earlier lines or files gave, so that a drop-in can replace a list or a target. */
static int put_session_key(struct session_config *session, const char *name, const char *value,
			   struct ptbuf_error *error)
{
	if (strcmp(name, "user") == 0)
		return set_text(&session->user, name, VALUE_NAME, value, error);
	int r = settings_put(session->settings, name, value, error);
	if (!*value && r != -ENOENT) {
		json_object_object_del(session->settings, name);
		return 0;
	}
	AUTO(settings_clear) struct settings trial = { 0 };
	return r < 0 ? r : settings_read(&trial, session->settings, error);
}

/* A value wholly in one pair of quotes means what is between them. */
static char *unquote(const char *value)
{
	size_t length = strlen(value);
	bool is_quoted = length >= 2 && strchr("\"'", value[0]) && strchr(value + 1, value[0]) == value + length - 1;
	return is_quoted ? strndup(value + 1, length - 2) : strdup(value);
}

/* A command's # and ; are the shell's, and in a filter "#2" and "#g" choose among symbols of one name. */
static bool seems_to_end_in_comment(const char *name, const char *value)
{
	if (strcmp(name, "on-save") == 0)
		return false;
	for (const char *mark = value; (mark = strpbrk(mark, "#;")); mark++) {
		bool starts_word = mark == value || isblank((unsigned char)mark[-1]);
		bool chooses_symbol = strcmp(name, "filter") == 0 && *mark == '#' && strchr(mark, '@');
		if (starts_word && !chooses_symbol)
			return true;
	}
	return false;
}

static void warn_of_value(const struct parser *parser, const char *name, const char *value)
{
	struct ptbuf_error warning;
	bool deserves = parser->session && setting_deserves_warning(name, value, &warning);
	for (const struct daemon_key *key = daemon_keys; key < daemon_keys + ARRAY_LENGTH(daemon_keys); key++)
		if ((key->kind == VALUE_DURATION || key->kind == VALUE_AGE) && strcmp(key->name, name) == 0)
			deserves = duration_deserves_warning(value, &warning);
	if (deserves)
		log_line(LOG_WARNING, "%s:%u: %s", parser->path, parser->line, warning.message);
}

static int put_key(struct parser *parser, const char *raw_name, const char *raw_value, struct ptbuf_error *error)
{
	AUTO(freep) char *name = strdup(raw_name);
	AUTO(freep) char *value = unquote(raw_value);
	if (!name || !value)
		return FAIL_NO_MEMORY(error);
	for (char *next = name; *next; next++)
		*next = *next == '_' ? '-' : tolower((unsigned char)*next);
	bool was_quoted = strcmp(value, raw_value) != 0;
	if (!was_quoted && seems_to_end_in_comment(name, value))
		return FAIL(error, -EINVAL, "'%s' seems to end in a comment, which needs a line of its own", value);
	warn_of_value(parser, name, value);
	if (parser->in_daemon)
		return put_daemon_key(parser->config, name, value, error);
	if (!parser->session)
		return FAIL(error, -EINVAL, "'%s' must come after [daemon] or [session NAME]", raw_name);
	char place[PATH_MAX + 16];
	snprintf(place, sizeof(place), "%s:%u", parser->path, parser->line);
	if (!put_text(parser->session->places, name, place))
		return FAIL_NO_MEMORY(error);
	return put_session_key(parser->session, name, value, error);
}

static int on_key(void *context, UNUSED const char *section, const char *name, const char *value)
{
	struct parser *parser = context;
	parser->failure = put_key(parser, name, value, &parser->reason);
	return parser->failure >= 0;
}

static int enter_session(struct parser *parser, const char *name, struct ptbuf_error *error)
{
	VEC_FOREACH(session, &parser->config->sessions)
		if (strcmp(session->name, name) == 0)
			parser->session = session;
	int r = check_session_name(name, error);
	if (r < 0 || parser->session)
		return r;
	if (!VEC_PUSH(&parser->config->sessions, (struct session_config){ 0 }))
		return FAIL_NO_MEMORY(error);
	parser->session = VEC_LAST(&parser->config->sessions);
	parser->session->name = strdup(name);
	parser->session->settings = json_object_new_object();
	parser->session->places = json_object_new_object();
	return parser->session->name && parser->session->settings && parser->session->places ? 0
											     : FAIL_NO_MEMORY(error);
}

static int enter_section(struct parser *parser, const char *text, struct ptbuf_error *error)
{
	AUTO(freep) char *title = strndup(text, strcspn(text, "]\r\n"));
	if (!title)
		return FAIL_NO_MEMORY(error);
	const char *after = text + strlen(title);
	if (*after == ']' && !strchr("#;", after[1 + strspn(after + 1, SPACE)]))
		return FAIL(error, -EINVAL, "a section's title needs a line of its own");
	char *rest;
	const char *kind = strtok_r(title, SPACE, &rest), *name = strtok_r(NULL, SPACE "\"", &rest);
	bool has_more = name && strtok_r(NULL, SPACE "\"", &rest);
	parser->session = NULL;
	parser->in_daemon = kind && !name && strcasecmp(kind, "daemon") == 0;
	if (kind && name && !has_more && strcasecmp(kind, "session") == 0)
		return enter_session(parser, name, error);
	return parser->in_daemon ? 0 : FAIL(error, -EINVAL, "a section is [daemon] or [session NAME]");
}

/* Refuses what would otherwise be misread without a word. */
static int check_line(const char *text, bool is_last, struct ptbuf_error *error)
{
	const char *end = text + strcspn(text, "\r\n");
	if (end[strspn(end, SPACE)])
		return FAIL(error, -EINVAL, "a line ends in a bare carriage return: save the file with LF or CRLF");
	if (!strchr(end, '\n') && !is_last)
		return FAIL(error, -EINVAL, "the line is not UTF-8 text of under %d bytes", MAX_LINE_BYTES);
	if (*text != '#' && *text != ';' && strstr(text, NO_BREAK_SPACE))
		return FAIL(error, -EINVAL, "the line has a no-break space (U+00A0): type an ordinary one");
	return 0;
}

/* Parses section titles before inih sees them: it cuts them at 49 bytes, and does not report one without keys. */
static char *read_line(char *line, int size, void *context)
{
	struct parser *parser = context;
	if (!fgets(line, size, parser->file))
		return NULL;
	parser->line++;
	const char *text = line;
	if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		text += strlen(BYTE_ORDER_MARK);
	text += strspn(text, " \t");
	parser->failure = check_line(text, feof(parser->file), &parser->reason);
	if (!parser->failure && *text == '[')
		parser->failure = enter_section(parser, text + 1, &parser->reason);
	return parser->failure ? NULL : line;
}

static int load_file(struct config *config, const char *path, bool may_be_missing, struct ptbuf_error *error)
{
	AUTO(fclosep) FILE *file = fopen(path, "re");
	if (!file)
		return may_be_missing && errno == ENOENT ? 0 : FAIL_ERRNO(error, "cannot read %s", path);

	ini_max_line = MAX_LINE_BYTES;
	ini_allow_multiline = false;
	ini_allow_inline_comments = false; /* commands hold ';' and filters hold '#' */
	ini_stop_on_first_error = true;
	struct parser parser = { .config = config, .path = path, .file = file };
	int r = ini_parse_stream(read_line, &parser, on_key, &parser);
	if (ferror(file))
		return FAIL_ERRNO(error, "cannot read %s", path);
	if (parser.failure < 0)
		return FAIL(error, -EINVAL, "%s:%u: %s", path, parser.line, parser.reason.message);
	return r ? FAIL(error, -EINVAL, "%s:%u: expected KEY = VALUE, a [section] or a # comment", path, parser.line)
		 : 0;
}

static int is_drop_in(const struct dirent *entry)
{
	const char *suffix = strrchr(entry->d_name, '.');
	return entry->d_name[0] != '.' && suffix && strcmp(suffix, ".conf") == 0;
}

static int load_drop_ins(struct config *config, const char *main_path, struct ptbuf_error *error)
{
	char path[PATH_MAX + sizeof(".d/") + NAME_MAX];
	snprintf(path, sizeof(path), "%s.d", main_path);
	AUTO(freep) struct dirent **entries = NULL;
	int count = scandir(path, &entries, is_drop_in, alphasort), r = 0;
	if (count < 0)
		return errno == ENOENT ? 0 : FAIL_ERRNO(error, "cannot read %s", path);
	for (int i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "%s.d/%s", main_path, entries[i]->d_name);
		if (r >= 0)
			r = load_file(config, path, false, error);
		free(entries[i]);
	}
	return r;
}

int config_load(const char *path, struct config *ret, struct ptbuf_error *error)
{
	AUTO(config_clear) struct config config = { 0 };
	struct installed_path usual = installed_path(DEFAULT_CONFIG);
	int r = config_defaults(&config, error);
	if (r >= 0)
		r = load_file(&config, path ?: usual.text, !path, error);
	if (r >= 0)
		r = load_drop_ins(&config, path ?: usual.text, error);
	if (r >= 0)
		*ret = TAKE_AND_SET(config, (struct config){ 0 });
	return r;
}
