/* SPDX-License-Identifier: GPL-2.0-or-later */
/* A Valgrind tool that writes the Intel PT packets of an unmodified program. Only ptsoft-launch starts it. */
#include "ptsoft/code.h"
#include "ptsoft/instrument.h"
#include "ptsoft/link.h"
#include "ptsoft/process.h"
#include "ptsoft/ptwrite.h"
#include "ptsoft/startup.h"
#include "ptsoft/thread.h"
#include "pub_tool_options.h"

enum {
	MEAN_TRANSLATION_BYTES = 260
};

static Long connection = -1;
static const HChar *name;
static const HChar *selection;

static Bool take_option(const HChar *argument)
{
	return VG_INT_CLO(argument, "--connection", connection) || VG_STR_CLO(argument, "--name", name) ||
	       VG_STR_CLO(argument, "--selection", selection);
}

static void print_usage(void)
{
	VG_(printf)("    use ptctl record --source soft\n");
}

static void start(void)
{
	if (connection < 0 || !name || !selection) {
		print_usage();
		VG_(exit)(1);
	}
	link_open(connection);
	startup_restore(name);
	instrument_init();
	threads_init();
	code_init();
	process_start(name, selection);
}

static void finish(Int exit_code)
{
	(void)exit_code;
	thread_interrupt();
}

static void describe(void)
{
	VG_(details_name)("ptsoft");
	VG_(details_version)(NULL);
	VG_(details_description)("Intel PT in software");
	VG_(details_copyright_author)("Part of ptd, under the GNU GPL, version 2 or later.");
	VG_(details_bug_reports_to)("the ptd project");
	VG_(details_avg_translation_sizeB)(MEAN_TRANSLATION_BYTES);
	VG_(basic_tool_funcs)(start, instrument_block, finish);
	VG_(needs_command_line_options)(take_option, print_usage, print_usage);
	process_declare_needs();
	ptwrite_declare_needs();
}

VG_DETERMINE_INTERFACE_VERSION(describe)
