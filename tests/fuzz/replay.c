/* SPDX-License-Identifier: MIT */
/* Stands in for libFuzzer in ordinary builds: runs a target on the files that it is given, or else on its corpus. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include "tests/fuzz/fuzz.h"
#include "tests/unit/unit.h"

static void replay(const char *path)
{
	struct stat status = { 0 };
	AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	REQUIRE(fd >= 0 && fstat(fd, &status) == 0);
	AUTO(freep) uint8_t *data = malloc(status.st_size ?: 1);
	REQUIRE(data && read(fd, data, status.st_size) == status.st_size);

	fprintf(stderr, "replaying %s\n", path);
	LLVMFuzzerTestOneInput(data, status.st_size);
}

static void survives_its_corpus(UNUSED void **state)
{
	char pattern[PATH_MAX];
	AUTO(globfree) glob_t files = { 0 };
	snprintf(pattern, sizeof(pattern), "%s/tests/fuzz/corpus/%s/*", SOURCE_FOLDER, program_invocation_short_name);
	assert_int_equal(glob(pattern, 0, NULL, &files), 0);
	for (size_t i = 0; i < files.gl_pathc; i++)
		replay(files.gl_pathv[i]);
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		replay(argv[i]);
	if (argc > 1)
		return EXIT_SUCCESS;

	const struct CMUnitTest tests[] = { cmocka_unit_test(survives_its_corpus) };
	return cmocka_run_group_tests_name(program_invocation_short_name, tests, NULL, NULL);
}
