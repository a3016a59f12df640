/* SPDX-License-Identifier: MIT */
/* ptctl, the client of ptd. See ptctl(1). */
#include <string.h>

#include "base/text.h"
#include "ptctl/commands.h"
#include "ptctl/doctor/doctor.h"

#define LAUNCHES (TAKES_CAPTURE | TAKES_OUTPUT | TAKES_COMMAND)
#define ATTACHES (TAKES_CAPTURE | TAKES_OUTPUT | TAKES_TARGET)

static const struct command {
	struct syntax syntax;
	int (*run)(const struct options *options);
	const char *summary;
} commands[] = {
	{ { "record", "[OPTION...] -- COMMAND...", LAUNCHES | TAKES_RECORD, 0, 0 },
	  run_record,
	  "Run COMMAND, write its trace to trace.bin, and exit as it did" },
	{ { "start", "NAME TARGET [OPTION...]", ATTACHES, 1, 1 },
	  run_start,
	  "Trace what already runs, and save a trace when it crashes" },
	{ { "exec", "NAME [OPTION...] -- COMMAND...", LAUNCHES, 1, 1 },
	  run_exec,
	  "Join session NAME, then become COMMAND; for ExecStart=" },
	{ { "snapshot", "[NAME] [-o FILE | on TRIGGER... [TARGET]]", ATTACHES | TAKES_JSON, 0, MAX_WORDS },
	  run_snapshot,
	  "Save the rings now or, with 'on', whenever TRIGGER fires" },
	{ { "stop", "NAME", 0, 1, 1 }, run_stop, "End a session" },
	{ { "pause", "NAME", 0, 1, 1 }, run_pause, "Switch tracing off for now" },
	{ { "resume", "NAME", 0, 1, 1 }, run_resume, "Switch it on again" },
	{ { "filter", "NAME FILTER", 0, 2, 2 }, run_filter, "Replace the address filter; '' removes it" },
	{ { "stream", "NAME [-o FILE]", TAKES_OUTPUT, 1, 1 },
	  run_stream,
	  "Write the trace as it comes, for | ptdecode -" },
	{ { "status", "[NAME] [--json]", TAKES_JSON, 0, 1 }, run_status, "List the sessions" },
	{ { "traces", "[--json]", TAKES_JSON, 0, 0 }, run_traces, "List the saved traces" },
	{ { "show", "[TRACE] [--json] [-- PTDECODE-OPTION...]", TAKES_JSON | TAKES_REST, 0, 1 },
	  run_show,
	  "Report on a saved trace: by default the newest" },
	{ { "debug", "[TRACE [CORE]] [-- GDB-OPTION...]", TAKES_REST, 0, 2 },
	  run_debug,
	  "Open a trace in gdb, at its crash, and step back from there" },
};

static void print_help(void)
{
	puts("Usage: ptctl COMMAND [OPTION...]\n\nRecords what programs do, with Intel Processor Trace.\n");
	for (const struct command *command = commands; command < commands + ARRAY_LENGTH(commands); command++)
		printf("  %s %s\n      %s\n", command->syntax.name, command->syntax.synopsis, command->summary);
	puts("  doctor [--json]\n      Say whether hardware tracing works here and, if not, what to change\n\nTARGET "
	     "is one of:");
	print_flags(TAKES_TARGET);
	puts("\nHow to capture, for record, start, exec and snapshot on:");
	print_flags(TAKES_CAPTURE | TAKES_OUTPUT);
	puts("\nFor record alone:");
	print_flags(TAKES_RECORD);
	puts("\nPTD_SOCKET names ptd's socket. See also ptctl COMMAND --help, ptctl --version and ptctl(1).");
}

static void print_command_help(const struct command *command)
{
	const struct syntax *syntax = &command->syntax;
	printf("Usage: ptctl %s %s\n\n%s.\n%s", syntax->name, syntax->synopsis, command->summary,
	       syntax->groups ? "\n" : "");
	print_flags(syntax->groups);
	if (syntax->groups & TAKES_RECORD)
		puts("\nIn FILE, %n is the command's name, %p its pid and %% a percent sign. A FILE that ends in .zst "
		     "is compressed.");
}

static int run(const struct command *command, int argc, char **argv)
{
	AUTO(options_clear) struct options options = {};
	struct ptbuf_error error;
	if (options_parse(&options, &command->syntax, argc, argv, &error) < 0) {
		tell_user("%s", error.message);
		return command->syntax.groups & TAKES_COMMAND ? EXIT_OWN_FAILURE : EXIT_USAGE;
	}
	if (!options.help)
		return command->run(&options);
	print_command_help(command);
	return EXIT_SUCCESS;
}

static int dispatch(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "";
	for (const struct command *command = commands; command < commands + ARRAY_LENGTH(commands); command++)
		if (strcasecmp(name, command->syntax.name) == 0)
			return run(command, argc - 1, argv + 1);
	if (strcasecmp(name, "doctor") == 0)
		return doctor_main(argc - 1, argv + 1);

	if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
		print_help();
		return EXIT_SUCCESS;
	}
	if (strcmp(name, "--version") == 0) {
		puts("ptctl " PACKAGE_VERSION);
		return EXIT_SUCCESS;
	}
	if (argc > 1)
		tell_user("there is no command '%s': see ptctl --help", name);
	else
		tell_user("a command is missing, as in 'ptctl record -- ls': see ptctl --help");
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	int code = dispatch(argc, argv);
	if (fflush(stdout) == 0 && !ferror(stdout))
		return code;
	tell_user("cannot write to standard output: %m");
	return code ?: EXIT_FAILURE;
}
