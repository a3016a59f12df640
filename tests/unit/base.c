/* SPDX-License-Identifier: MIT */
#include "tests/unit/scratch.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/units.h"

static void sizes_read_as_people_type_them(void **state UNUSED)
{
	static const char *const four_mib[] = { "4m", "4M", "4MiB", "4 mb", " 4M\r\n", "4096k", "4194304", "4.0M" };
	for (size_t i = 0; i < ARRAY_LENGTH(four_mib); i++) {
		uint64_t bytes = 0;
		assert_int_equal(parse_size(four_mib[i], &bytes, NULL), 0);
		assert_int_equal(bytes, 4194304);
	}
}

static void bad_sizes_are_named(void **state UNUSED)
{
	static const char *const bad[] = { "", "M", "-4M", "4,5M", "4 M B", "4x", "1.2.3", "99999999999T" };
	for (size_t i = 0; i < ARRAY_LENGTH(bad); i++) {
		struct ptbuf_error error;
		uint64_t bytes;
		assert_true(parse_size(bad[i], &bytes, &error) < 0);
		assert_non_null(strstr(error.message, "is not a size"));
	}
}

static void durations_need_a_unit(void **state UNUSED)
{
	uint64_t ns;
	assert_int_equal(parse_duration("1.5 MS", &ns, NULL), 0);
	assert_int_equal(ns, 1500000);
	assert_int_equal(parse_duration("0", &ns, NULL), 0);
	assert_int_equal(ns, 0);
	assert_true(parse_duration("20", &ns, NULL) < 0);
	assert_true(parse_duration("1h 20", &ns, NULL) < 0);
	assert_true(parse_duration("", &ns, NULL) < 0);
	assert_true(parse_duration("300y 300y", &ns, NULL) < 0);
}

/* The seconds are what systemd-analyze timespan gives. */
static void durations_are_read_as_systemd_reads_them(void **state UNUSED)
{
	static const struct {
		const char *text;
		uint64_t seconds;
		bool warns;
	} cases[] = {
		{ "1M", 2629800, true },       { "1m", 60, false },         { "2 months", 5259600, false },
		{ "1y 1M1d", 34273800, true }, { "1h 30min", 5400, false }, { "1min30s", 90, false },
		{ " 2 hr ", 7200, false },     { "1.5w", 907200, false },
	};
	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		uint64_t ns;
		assert_int_equal(parse_duration(cases[i].text, &ns, NULL), 0);
		assert_int_equal(ns, cases[i].seconds * NS_PER_S);
		assert_int_equal(duration_deserves_warning(cases[i].text, NULL), cases[i].warns);
	}
}

static void numbers_are_never_octal_or_negative(void **state UNUSED)
{
	uint64_t value;
	assert_int_equal(parse_number("010", 100, &value, NULL), 0);
	assert_int_equal(value, 10);
	assert_int_equal(parse_number(" 0X1f ", 100, &value, NULL), 0);
	assert_int_equal(value, 31);
	assert_true(parse_number("-1", UINT64_MAX, &value, NULL) < 0);
	assert_true(parse_number("101", 100, &value, NULL) < 0);
}

static void figures_are_formatted_for_reading(void **state UNUSED)
{
	assert_string_equal(format_size(1536).text, "1.5 KiB");
	assert_string_equal(format_size(1000).text, "1000 B");
	assert_string_equal(format_duration(1250000).text, "1.25 ms");
	assert_string_equal(format_count(1234567).text, "1,234,567");
	assert_string_equal(format_count(999).text, "999");
}

static void control_bytes_become_text(void **state UNUSED)
{
	AUTO(freep) char *text = text_printable("a\033[2J\n\xc3\xa9\xff\xc2\x9b", SIZE_MAX >> 1);
	assert_string_equal(text, "a\\x1b[2J\\x0a\xc3\xa9\\xff\\xc2\\x9b");
}

static void json_that_lacks_a_part_has_no_text(void **state UNUSED)
{
	AUTO(json_object_putp) struct json_object *document = json_object_new_object();
	struct json_object *item = list_append_object(put_list(document, "list"));
	put_text(item, "left out", NULL);
	put_text_or_null(item, "null", NULL);
	assert_string_equal(json_text(document, JSON_C_TO_STRING_PLAIN, NULL), "{\"list\":[{\"null\":null}]}");

	assert_false(put_member(item, "failed allocation", NULL));
	assert_null(json_text(document, JSON_C_TO_STRING_PLAIN, NULL));
}

static void mappings_keep_their_paths_whole(void **state UNUSED)
{
	scratch_put("proc/7/maps", "400000-401000 r-xp 00002000 fe:1a 99     /opt/my app (deleted)\n"
				   "no mapping\n"
				   "7f00-7f80 rw-p 00000000 00:00 0 \n");
	AUTO(proc_maps_close) struct proc_maps maps = proc_maps_open(scratch, 7);
	struct proc_mapping mapping;

	assert_true(proc_maps_next(&maps, &mapping) && mapping.is_executable);
	assert_int_equal(mapping.start, 0x400000);
	assert_int_equal(mapping.length, 0x1000);
	assert_int_equal(mapping.file_offset, 0x2000);
	assert_int_equal(mapping.major, 0xfe);
	assert_int_equal(mapping.minor, 0x1a);
	assert_int_equal(mapping.inode, 99);
	assert_string_equal(mapping.path, "/opt/my app (deleted)");

	assert_true(proc_maps_next(&maps, &mapping) && !mapping.is_executable);
	assert_string_equal(mapping.path, "");
	assert_false(proc_maps_next(&maps, &mapping));
}

static void *wait_for_lock(void *lock)
{
	pthread_mutex_lock(lock);
	pthread_mutex_unlock(lock);
	return lock;
}

static void a_thread_that_starts_elsewhere_may_then_use_every_cpu(void **state UNUSED)
{
	pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	pthread_t thread;
	cpu_set_t ours, its;
	void *result;
	pthread_mutex_lock(&lock);
	assert_true(thread_start_on_other_cpu(&thread, wait_for_lock, &lock));
	assert_int_equal(pthread_getaffinity_np(pthread_self(), sizeof(ours), &ours), 0);
	assert_int_equal(pthread_getaffinity_np(thread, sizeof(its), &its), 0);
	pthread_mutex_unlock(&lock);
	pthread_join(thread, &result);
	assert_ptr_equal(result, &lock);
	assert_true(CPU_EQUAL(&ours, &its));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_read_as_people_type_them),
		cmocka_unit_test(bad_sizes_are_named),
		cmocka_unit_test(durations_need_a_unit),
		cmocka_unit_test(durations_are_read_as_systemd_reads_them),
		cmocka_unit_test(numbers_are_never_octal_or_negative),
		cmocka_unit_test(figures_are_formatted_for_reading),
		cmocka_unit_test(control_bytes_become_text),
		cmocka_unit_test(json_that_lacks_a_part_has_no_text),
		cmocka_unit_test(a_thread_that_starts_elsewhere_may_then_use_every_cpu),
		IN_SCRATCH(mappings_keep_their_paths_whole),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
