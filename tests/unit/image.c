/* SPDX-License-Identifier: MIT */
/* ptdecode/image: which code is at an address, for whom and when, and what it is called. */
#include "tests/unit/recording.h"

#include "ptdecode/image/store.h"

enum {
	PID = 10,
	CHILD_PID = 11,
};

struct loaded_trace {
	struct image_store *store;
	struct trace *trace;
	struct spaces *spaces;
};

/* Files are looked for in the scratch folder. */
static struct loaded_trace load(struct test_recording *recording)
{
	finish_recording(recording);
	struct loaded_trace loaded = { .trace = open_recording() };
	assert_int_equal(image_store_new(&loaded.store, NULL), 0);
	assert_int_equal(image_store_set_symfs(loaded.store, scratch, NULL), 0);
	assert_int_equal(spaces_new(loaded.store, loaded.trace, &loaded.spaces, NULL), 0);
	return loaded;
}

static void unload(struct loaded_trace *loaded)
{
	spaces_free(loaded->spaces);
	trace_close(loaded->trace);
	image_store_free(loaded->store);
}

static void put_mmap(struct test_recording *recording, uint64_t time, uint64_t start, uint64_t end, const char *path)
{
	struct perf_record_mmap2 map = { .header = { PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER, 0 },
					 .pid = PID,
					 .tid = PID,
					 .start = start,
					 .length = end - start,
					 .prot = PROT_EXEC };
	put_sideband(recording, &map, sizeof(map), path, PID, time);
}

/* Threads are numbered in the order in which they appear. */
static const struct mapping *mapping_at(const struct loaded_trace *loaded, size_t thread, uint64_t time,
					uint64_t address)
{
	uint64_t until;
	return space_find(spaces_at(loaded->spaces, trace_thread(loaded->trace, thread), time, &until), address);
}

static void assert_mapping(const struct mapping *mapping, const char *path, uint64_t start, uint64_t end,
			   uint64_t file_offset)
{
	assert_non_null(mapping);
	assert_string_equal(image_path(mapping->image), path);
	assert_int_equal(mapping->start, start);
	assert_int_equal(mapping->end, end);
	assert_int_equal(mapping->file_offset, file_offset);
}

static void a_mapping_over_another_splits_it_from_then_on(void **state UNUSED)
{
	struct test_recording recording = start_recording();
	put_mmap(&recording, 100, 0x1000, 0x5000, "/old");
	put_mmap(&recording, 200, 0x2000, 0x3000, "/new");
	AUTO(unload) struct loaded_trace loaded = load(&recording);

	assert_mapping(mapping_at(&loaded, 0, 199, 0x2000), "/old", 0x1000, 0x5000, 0);
	assert_mapping(mapping_at(&loaded, 0, 200, 0x1fff), "/old", 0x1000, 0x2000, 0);
	assert_mapping(mapping_at(&loaded, 0, 200, 0x2000), "/new", 0x2000, 0x3000, 0);
	assert_mapping(mapping_at(&loaded, 0, 200, 0x3000), "/old", 0x3000, 0x5000, 0x2000);
	assert_null(mapping_at(&loaded, 0, 200, 0x5000));
}

static void every_version_stays_however_many_there_are(void **state UNUSED)
{
	enum {
		VERSIONS = 100
	};
	struct test_recording recording = start_recording();
	put_mmap(&recording, 1, 0x8000, 0x9000, "/constant");
	for (unsigned time = 1; time <= VERSIONS; time++)
		put_mmap(&recording, time, 0x1000, 0x2000, time % 2 ? "/odd" : "/even");
	AUTO(unload) struct loaded_trace loaded = load(&recording);

	for (unsigned time = 1; time <= VERSIONS; time++) {
		assert_mapping(mapping_at(&loaded, 0, time, 0x1000), time % 2 ? "/odd" : "/even", 0x1000, 0x2000, 0);
		assert_mapping(mapping_at(&loaded, 0, time, 0x8000), "/constant", 0x8000, 0x9000, 0);
	}
}

static void a_child_has_its_parents_code_until_it_execs(void **state UNUSED)
{
	struct test_recording recording = start_recording();
	put_mmap(&recording, 100, 0x1000, 0x2000, "/before");
	put_task(&recording, PERF_RECORD_FORK, CHILD_PID, PID, 200);
	put_mmap(&recording, 300, 0x3000, 0x4000, "/after");
	put_exec(&recording, CHILD_PID, 400, "child");
	AUTO(unload) struct loaded_trace loaded = load(&recording);

	assert_mapping(mapping_at(&loaded, 1, 399, 0x1000), "/before", 0x1000, 0x2000, 0);
	assert_null(mapping_at(&loaded, 1, 399, 0x3000));
	assert_null(mapping_at(&loaded, 1, 400, 0x1000));
	assert_mapping(mapping_at(&loaded, 0, 400, 0x1000), "/before", 0x1000, 0x2000, 0);
}

static void code_ends_with_its_mapping_and_a_missing_file_has_none(void **state UNUSED)
{
	scratch_put("present", "0123456789");
	struct test_recording recording = start_recording();
	put_mmap(&recording, 100, 0x1000, 0x1008, "/present");
	put_mmap(&recording, 100, 0x2000, 0x3000, "/absent");
	AUTO(unload) struct loaded_trace loaded = load(&recording);

	const uint8_t *bytes;
	assert_int_equal(mapping_code(mapping_at(&loaded, 0, 100, 0x1003), 0x1003, &bytes), 5);
	assert_memory_equal(bytes, "34567", 5);
	const struct mapping *absent = mapping_at(&loaded, 0, 100, 0x2000);
	assert_int_equal(mapping_code(absent, 0x2000, &bytes), 0);
	assert_non_null(strstr(image_missing_reason(absent->image), "no code for /absent"));
}

static void assert_function(const struct function *function, const char *name, uint64_t start, uint64_t end)
{
	assert_string_equal(function_name(function), name);
	assert_int_equal(function->start, start);
	assert_int_equal(function->end, end);
}

static void symbols_divide_all_addresses_into_functions(void **state UNUSED)
{
	scratch_put("tmp/perf-10.map", "1000 10 stale\n1000 20 _ZN1a1fEv\n1040 10 g\n1080 8 g.cold\n");
	struct test_recording recording = start_recording();
	put_mmap(&recording, 100, 0x1000, 0x2000, "//anon");
	AUTO(unload) struct loaded_trace loaded = load(&recording);

	const struct mapping *jit = mapping_at(&loaded, 0, 100, 0x1000);
	assert_function(mapping_function(jit, 0x101f), "a::f", 0x1000, 0x1020);
	assert_function(mapping_function(jit, 0x1020), "[jit]+0x1020", 0x1020, 0x1040);
	assert_int_equal(mapping_function(jit, 0x1020)->kind, FUNCTION_UNKNOWN);
	assert_function(mapping_function(jit, 0x1087), "g.cold", 0x1080, 0x1088);
	assert_function(mapping_function(jit, 0x1087)->whole, "g", 0x1040, 0x1050);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_SCRATCH(a_mapping_over_another_splits_it_from_then_on),
		IN_SCRATCH(every_version_stays_however_many_there_are),
		IN_SCRATCH(a_child_has_its_parents_code_until_it_execs),
		IN_SCRATCH(code_ends_with_its_mapping_and_a_missing_file_has_none),
		IN_SCRATCH(symbols_divide_all_addresses_into_functions),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
