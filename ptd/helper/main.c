/* SPDX-License-Identifier: MIT */
/*
 * ptd-helper UID:GID|- JOB OPERAND...: everything that ptd would otherwise do with privileges to untrusted bytes.
 * The file to work on is standard input. A failure is one line on standard error.
 */
#include <fcntl.h>
#include <grp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/error.h"
#include "base/install.h"
#include "libptbuf/symbol.h"
#include "objfile/demangle.h"
#include "protocol/ranges.h"
#include "tracefile/embed.h"

#define DECODER (installed_path(BINDIR "/ptdecode").text)

enum {
	EMBED_SECONDS = 300,
	RESOLVE_SECONDS = 5, /* ptd's event loop waits for these */
	REPORT_MAX_BYTES = 32 * KIB,
	BACKGROUND_NICENESS = 10,
};

static int drop_privileges(const char *identity, struct ptbuf_error *error)
{
	unsigned uid, gid;
	if (strcmp(identity, "-") == 0)
		return 0;
	if (sscanf(identity, "%u:%u", &uid, &gid) != 2)
		return FAIL(error, -EINVAL, "'%s' is not UID:GID", identity);
	if (setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0 ||
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return FAIL_ERRNO(error, "cannot become user %u", uid);
	return 0;
}

static uint64_t number(const char *text)
{
	return strtoull(text, NULL, 10);
}

static void limit(int resource, rlim_t value)
{
	setrlimit(resource, &(struct rlimit){ value, value });
}

/* embed IMAGE_ID MODE: prints the image's records, or nothing for a file that is not ELF. */
static int embed(char **operands, struct ptbuf_error *error)
{
	alarm(EMBED_SECONDS);
	int r = embed_image_to_stream(STDIN_FILENO, number(operands[0]), number(operands[1]), stdout, error);
	return r == -ENOEXEC ? 0 : r;
}

/* symbol NAME PATH: sends a message with the function's "offset", or without it when there is no such symbol. */
static int find_symbol(char **operands, struct ptbuf_error *error)
{
	AUTO(message_clear) struct message reply = message_new("type", "ok");
	struct symbol_extent function;

	alarm(RESOLVE_SECONDS);
	int r = symbol_find_demangled(STDIN_FILENO, operands[1], operands[0], demangle_symbol, &function, error);
	if (r == 0)
		put_number(reply.json, "offset", function.offset);
	else if (r != -ENOENT)
		return r;
	return message_send(STDOUT_FILENO, &reply, error);
}

/* panic PATH: the same for the function in which Go's or Rust's runtime begins to report a panic. */
static int find_panic(char **operands, struct ptbuf_error *error)
{
	static const char *const rust_names[] = { "std::panicking::panic_with_hook",
						  "std::panicking::rust_panic_with_hook" };
	AUTO(message_clear) struct message reply = message_new("type", "ok");
	struct symbol_extent function;
	const char *path = operands[0];

	alarm(RESOLVE_SECONDS);
	int r = symbol_find(STDIN_FILENO, path, "runtime.startpanic_m", SYMBOL_UNIQUE, &function, NULL);
	/* Demangling every name of a large program takes too long to be done for all. */
	bool is_rust = r < 0 && symbol_find(STDIN_FILENO, path, "rust_eh_personality", 1, &function, NULL) == 0;
	for (size_t i = 0; is_rust && r < 0 && i < ARRAY_LENGTH(rust_names); i++)
		r = symbol_find_demangled(STDIN_FILENO, path, rust_names[i], demangle_symbol, &function, NULL);
	if (r == 0)
		put_number(reply.json, "offset", function.offset);
	return message_send(STDOUT_FILENO, &reply, error);
}

/* filter TEXT: sends a message with its "ranges". */
static int resolve_filter(char **operands, struct ptbuf_error *error)
{
	AUTO(message_clear) struct message reply = message_new("type", "ok");

	alarm(RESOLVE_SECONDS);
	int r = message_add_ranges(&reply, operands[0], error);
	return r < 0 ? r : message_send(STDOUT_FILENO, &reply, error);
}

/* ptdecode, opened before privileges are dropped: the helper's user may not reach where it is installed. */
static int decoder_fd = -1;

/* report SECONDS MEMORY: becomes ptdecode. */
static int report(char **operands, struct ptbuf_error *error)
{
	const char *arguments[] = { "ptdecode", "-", "--format", "report", "-j", "1", NULL };

	alarm(number(operands[0]));
	setpriority(PRIO_PROCESS, 0, BACKGROUND_NICENESS);
	limit(RLIMIT_FSIZE, REPORT_MAX_BYTES);
	limit(RLIMIT_CORE, 0);
#ifndef __SANITIZE_ADDRESS__ /* its shadow memory counts as data */
	limit(RLIMIT_DATA, number(operands[1]));
#endif
	fexecve(decoder_fd, (char **)arguments, environ);
	return FAIL_ERRNO(error, "cannot run %s", DECODER);
}

/* run SECONDS COMMAND SESSION TRACE: becomes the shell. */
static int run_command(char **operands, struct ptbuf_error *error)
{
	alarm(number(operands[0]));
	setenv("PTD_SESSION", operands[2], 1);
	setenv("PTD_TRACE", operands[3], 1);
	execl("/bin/sh", "sh", "-c", operands[1], NULL);
	return FAIL_ERRNO(error, "cannot run /bin/sh");
}

static int run_job(int argc, char **argv, struct ptbuf_error *error)
{
	static const struct helper_job {
		const char *name;
		int operand_count;
		int (*run)(char **operands, struct ptbuf_error *error);
	} jobs[] = {
		{ "embed", 2, embed },      { "symbol", 2, find_symbol }, { "filter", 1, resolve_filter },
		{ "panic", 1, find_panic }, { "report", 2, report },      { "run", 4, run_command },
	};

	for (const struct helper_job *job = jobs; job < jobs + ARRAY_LENGTH(jobs); job++) {
		if (argc != 3 + job->operand_count || strcmp(argv[2], job->name) != 0)
			continue;
		if (job->run == report)
			decoder_fd = open(DECODER, O_PATH | O_CLOEXEC);
		int r = drop_privileges(argv[1], error);
		return r < 0 ? r : job->run(argv + 3, error);
	}
	return FAIL(error, -EINVAL, "ptd-helper is run by ptd, not by hand");
}

int main(int argc, char **argv)
{
	struct ptbuf_error error;
	if (run_job(argc, argv, &error) >= 0)
		return EXIT_SUCCESS;
	fprintf(stderr, "%s\n", error.message);
	return EXIT_FAILURE;
}
