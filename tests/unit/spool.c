/* SPDX-License-Identifier: MIT */
#include "ptd/spool/spool.h"

#include "base/error.h"
#include "ptd/system/log.h"
#include "tests/unit/scratch.h"

static sd_event *loop;
static struct config config;
static struct spool *spool;

static void reopen(void)
{
	spool_close(TAKE(spool));
	assert_int_equal(spool_open(loop, in_scratch("var/spool/").text, &config, &spool, NULL), 0);
}

static int set_up(void **state)
{
	config = (struct config){ 0 };
	assert_int_equal(scratch_make(state), 0);
	assert_true(sd_event_new(&loop) >= 0);
	reopen();
	return 0;
}

static int tear_down(void **state)
{
	spool_close(TAKE(spool));
	sd_event_unref(loop);
	return scratch_remove(state);
}

static struct spool_draft begin(const char *session, const char *trigger, uid_t owner, size_t size)
{
	struct spool_draft draft;
	assert_int_equal(spool_begin(spool, session, trigger, owner, &draft, NULL), 0);
	assert_int_equal(ftruncate(draft.fd, size), 0);
	return draft;
}

static void save_as(uid_t owner, const char *session, size_t size)
{
	struct spool_draft draft = begin(session, "crash", owner, size);
	assert_int_equal(access(draft.path, F_OK), -1);
	assert_int_equal(spool_commit(spool, &draft, NULL), 0);
	assert_int_equal(access(draft.path, F_OK), 0);
	spool_end(spool, &draft);
}

static void save(const char *session, size_t size)
{
	save_as(geteuid(), session, size);
}

static const char *contents(void)
{
	static char text[1024];
	struct spool_listing listing;
	size_t length = 0;
	text[0] = '\0';
	assert_int_equal(spool_list(spool, &listing, NULL), 0);
	VEC_FOREACH(entry, &listing.entries)
		length += snprintf(text + length, sizeof(text) - length, "%s:%d ", entry->session, (int)entry->bytes);
	VEC_FREE(&listing.entries);
	return text;
}

static void names_say_what_a_trace_is(UNUSED void **state)
{
	scratch_put("var/spool/web@1.service.20200102-030405.678.crash.bin", "abc");
	scratch_put("var/spool/notes.bin", "");
	scratch_put("var/spool/web.20201302-030405.678.crash.bin", "");
	struct spool_listing listing;
	assert_int_equal(spool_list(spool, &listing, NULL), 0);
	assert_int_equal(listing.entries.count, 1);
	assert_string_equal(listing.entries.items->session, "web@1.service");
	assert_string_equal(listing.entries.items->trigger, "crash");
	assert_int_equal(listing.entries.items->time, 1577934245678 * NS_PER_MS);
	VEC_FREE(&listing.entries);

	struct spool_draft draft;
	assert_int_equal(spool_begin(spool, "../web", "crash", geteuid(), &draft, NULL), -EINVAL);
}

static void only_full_mode_drafts_outlive_a_failure(UNUSED void **state)
{
	struct spool_draft drafts[] = { begin("a", "crash", geteuid(), 1), begin("b", "full", geteuid(), 2),
					begin("c", "crash", geteuid(), 3), begin("d", "full", geteuid(), 4),
					begin("e", "full", geteuid(), 0) };
	assert_string_equal(contents(), "");
	spool_end(spool, &drafts[0]);
	spool_end(spool, &drafts[1]);
	assert_string_equal(contents(), "b:2 ");

	/* As after kill -9. */
	for (size_t i = 2; i < ARRAY_LENGTH(drafts); i++)
		close(drafts[i].fd);
	reopen();
	assert_string_equal(contents(), "b:2 d:4 ");
	unlink(drafts[1].path);
	unlink(drafts[3].path);
	assert_int_equal(rmdir(spool_path(spool)), 0);
}

static void a_second_daemon_is_refused(UNUSED void **state)
{
	struct spool *second;
	assert_int_equal(spool_open(loop, spool_path(spool), &config, &second, NULL), -EBUSY);
}

static void a_crash_loop_pushes_out_only_its_own(UNUSED void **state)
{
	config.spool_max_files = 4;
	save("rare", 1);
	for (size_t size = 10; size < 20; size++)
		save("loop", size);
	assert_string_equal(contents(), "rare:1 loop:17 loop:18 loop:19 ");

	config.spool_max_size = 30;
	save("other", 5);
	assert_string_equal(contents(), "rare:1 loop:19 other:5 ");
	save("huge", 100);
	assert_string_equal(contents(), "huge:100 ");
}

static void many_names_push_out_only_their_users_own(UNUSED void **state)
{
	if (geteuid() != 0) {
		print_message("only root can give files to other users\n");
		skip();
	}
	config.spool_max_files = 5;
	save("web", 1);
	save("web", 2);
	for (char name[] = "a"; name[0] <= 'f'; name[0]++)
		save_as(4242, name, 3);
	assert_string_equal(contents(), "web:1 web:2 d:3 e:3 f:3 ");
}

static void old_traces_go_by_themselves(UNUSED void **state)
{
	scratch_put("var/spool/old.20200102-030405.678.crash.bin", "");
	scratch_put("var/spool/notes.bin", "");
	config.spool_max_age = 3600 * NS_PER_S;
	save("new", 1);
	assert_string_equal(contents(), "new:1 ");

	config.spool_max_age = 50 * NS_PER_MS;
	spool_trim(spool);
	while (*contents())
		assert_true(sd_event_run(loop, 10 * NS_PER_S / NS_PER_US) > 0);
	assert_int_equal(access(in_scratch("var/spool/notes.bin").text, F_OK), 0);
}

#define WITH_SPOOL(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_SPOOL(names_say_what_a_trace_is),
		WITH_SPOOL(only_full_mode_drafts_outlive_a_failure),
		WITH_SPOOL(a_second_daemon_is_refused),
		WITH_SPOOL(a_crash_loop_pushes_out_only_its_own),
		WITH_SPOOL(many_names_push_out_only_their_users_own),
		WITH_SPOOL(old_traces_go_by_themselves),
	};
	log_silence();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
