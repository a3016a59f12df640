/* SPDX-License-Identifier: MIT */
#include "ptd/config/config.h"
#include "base/error.h"
#include "tests/unit/scratch.h"

#ifndef SHIPPED_CONFIG
#define SHIPPED_CONFIG "ptd/ptd.conf" /* from the top of the source tree */
#endif

static struct config load(const char *text)
{
	struct config config = { 0 };
	struct ptbuf_error error;
	scratch_put("ptd.conf", text);
	if (config_load(in_scratch("ptd.conf").text, &config, &error) < 0)
		fail_msg("%s", error.message);
	return config;
}

static void expect_session(const struct config *config, size_t index, const char *name, const char *settings)
{
	assert_true(index < config->sessions.count);
	assert_string_equal(config->sessions.items[index].name, name);
	assert_string_equal(
		json_object_to_json_string_ext(config->sessions.items[index].settings, JSON_C_TO_STRING_PLAIN),
		settings);
}

static void expect_refusal(const char *text, const char *words)
{
	struct config config = { .rate_burst = 77 };
	struct ptbuf_error error;
	scratch_put("ptd.conf", text);
	assert_true(config_load(in_scratch("ptd.conf").text, &config, &error) < 0);
	assert_int_equal(config.rate_burst, 77);
	if (!strstr(error.message, words))
		fail_msg("'%s' lacks '%s'", error.message, words);
}

/* With the '#' taken off its keys, the shipped file must change nothing. */
static void shipped_file_shows_the_defaults(UNUSED void **state)
{
	char text[8192] = "", line[256];
	size_t length = 0, keys = 0;
	AUTO(fclosep) FILE *file = fopen(SHIPPED_CONFIG, "re");
	assert_non_null(file);
	while (fgets(line, sizeof(line), file)) {
		bool is_key = line[0] == '#' && line[1] >= 'a' && line[1] <= 'z';
		length += snprintf(text + length, sizeof(text) - length, "%s", line + is_key);
		keys += is_key;
	}
	assert_int_equal(keys, 14);

	AUTO(config_clear) struct config shipped = load(text), defaults = { 0 };
	assert_int_equal(config_defaults(&defaults, NULL), 0);
	assert_string_equal(shipped.group, defaults.group);
	assert_string_equal(shipped.helper_user, defaults.helper_user);
	assert_null(shipped.on_save);
	assert_memory_equal(&shipped.on_save_timeout, &defaults.on_save_timeout,
			    sizeof(struct config) - offsetof(struct config, on_save_timeout));
	assert_int_equal(defaults.spool_max_size, GIB);
}

static void text_is_read_as_people_save_it(UNUSED void **state)
{
	AUTO(config_clear)
	struct config config = load(
		"\xef\xbb\xbf[Daemon]\r\n  Spool_Max_Size=1.5 gib \r\n; note\r\n\r\nspool = \"/a b\"\r\n"
		"on-save = cat >\"$PTD_SESSION\" ; echo '#'\r\n"
		"[ Session  web ]\r\nUnit = nginx.service\r\n\tON = Crash\r\non: fail\r\nuser = www\r\n[session idle]");
	assert_int_equal(config.spool_max_size, 3 * GIB / 2);
	assert_string_equal(config.spool, "/a b");
	assert_string_equal(config.on_save, "cat >\"$PTD_SESSION\" ; echo '#'");
	expect_session(&config, 0, "web", "{\"unit\":\"nginx.service\",\"on\":[\"crash\",\"fail\"]}");
	assert_string_equal(config.sessions.items[0].user, "www");
	expect_session(&config, 1, "idle", "{}");
}

static void long_names_and_lines_are_whole_or_refused(UNUSED void **state)
{
	char text[10000];
	snprintf(text, sizeof(text), "[session %090d]\nfilter = %04000d\n", 1, 1);
	AUTO(config_clear) struct config config = load(text);
	assert_int_equal(strlen(config.sessions.items[0].name), 90);
	assert_int_equal(strlen(get_text(config.sessions.items[0].settings, "filter")), 4000);
	snprintf(text, sizeof(text), "[daemon]\non-save = %09000d\n", 1);
	expect_refusal(text, "ptd.conf:2: the line is not UTF-8 text of under 8192 bytes");
}

static void drop_ins_come_later_by_name(UNUSED void **state)
{
	scratch_put("ptd.conf.d/20.conf",
		    "[daemon]\nrate-burst = 3\non-save =\n[session web]\non =\non = call:f\nunit =\ncpu = 1\n");
	scratch_put("ptd.conf.d/10.conf", "[daemon]\nrate-burst = 2\n");
	scratch_put("ptd.conf.d/30.conf~", "an editor's backup");
	AUTO(config_clear)
	struct config config = load("[daemon]\non-save = true\n[session web]\nunit = web\non = crash\n");
	assert_int_equal(config.rate_burst, 3);
	assert_null(config.on_save);
	assert_int_equal(config.sessions.count, 1);
	expect_session(&config, 0, "web", "{\"on\":[\"call:f\"],\"cpu\":\"1\"}");

	scratch_put("ptd.conf.d/15.conf", "rate-burst = 2\n");
	expect_refusal("[daemon]\n", "15.conf:1: 'rate-burst' must come after [daemon]");
}

static void mistakes_name_their_line(UNUSED void **state)
{
	expect_refusal("[daemon]\n\nspool-size = 1G\n", "ptd.conf:3: [daemon] has no key 'spool-size'");
	expect_refusal("[daemon]\nspool-max-age = 30\n", "ptd.conf:2: ");
	expect_refusal("[daemon]\ngroup = ptd adm\n", "is not one name");
	expect_refusal("[daemon] group = adm\n", "ptd.conf:1: a section's title needs a line of its own");
	expect_refusal("[daemon]\nspool =\n", "needs a value");
	expect_refusal("[daemon]\nspool\n", "ptd.conf:2: expected KEY = VALUE");
	expect_refusal("[daemon\n", "ptd.conf:1: expected");
	expect_refusal("[daemon]\rgroup = a\r", "bare carriage return");
	expect_refusal("[daemon]\nspool =\xc2\xa0/x\n", "no-break space");
	expect_refusal("[web]\n", "[daemon] or [session NAME]");
	expect_refusal("[session a/b]\n", "cannot name a session");
	expect_refusal("[session a]\ncolour =\n", "no setting 'colour'");
	expect_refusal("[session a]\nunit = a\ncpu = 1\n", "ptd.conf:3: a session has one target");

	struct config config;
	assert_int_equal(config_load(in_scratch("missing").text, &config, NULL), -ENOENT);
	assert_int_equal(config_load(scratch, &config, NULL), -EISDIR);
}

static void a_trailing_comment_never_joins_a_value(UNUSED void **state)
{
	expect_refusal("[daemon]\ngroup = ptd # ours\n", "a line of its own");
	expect_refusal("[daemon]\nspool = /x\t; ours\n", "a line of its own");
	expect_refusal("[session a]\nonly = worker* # ours\n", "a line of its own");
	expect_refusal("[session a]\nskip = # none\n", "a line of its own");
	expect_refusal("[session a]\ncgroup = /box #ours\n", "a line of its own");
	expect_refusal("[session a]\non = call:give_up ; ours\n", "a line of its own");
	expect_refusal("[session a]\nfilter = filter f #2 @ /app # ours\n", "a line of its own");

	AUTO(config_clear)
	struct config config =
		load("[daemon] # ours\nspool = '/x #1'\n[session a]\nonly = c#\nfilter = filter f #2 @ app\n");
	assert_string_equal(config.spool, "/x #1");
	expect_session(&config, 0, "a", "{\"only\":[\"c#\"],\"filter\":\"filter f #2 @ app\"}");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_SCRATCH(shipped_file_shows_the_defaults),
		IN_SCRATCH(text_is_read_as_people_save_it),
		IN_SCRATCH(long_names_and_lines_are_whole_or_refused),
		IN_SCRATCH(drop_ins_come_later_by_name),
		IN_SCRATCH(mistakes_name_their_line),
		IN_SCRATCH(a_trailing_comment_never_joins_a_value),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
