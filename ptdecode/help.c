/* SPDX-License-Identifier: MIT */
#include "ptdecode/options.h"
#include "ptdecode/output/format.h"

static const char usage[] = "Usage: ptdecode TRACE... [--format FORMAT] [OPTION...]\n"
			    "       ptdecode --diff GOOD BAD\n"
			    "       ptdecode TRACE --pack -o FILE\n"
			    "       ptdecode TRACE --extract DIR\n"
			    "\n"
			    "Shows what a program did, from its Intel PT trace. TRACE is a file from ptctl or\n"
			    "perf, raw PT bytes, a directory of traces, or - for standard input.\n"
			    "\n"
			    "Formats (the first is the default):\n";

static const char flags[] = "\n"
			    "Output:\n"
			    "  -f, --format FORMAT   what to make of the trace\n"
			    "      --json            JSON, or JSON Lines for a listing\n"
			    "  -o, --output FILE     write there, not to standard output\n"
			    "      --att             disassemble in AT&T syntax, not Intel's\n"
			    "      --max-size SIZE   drop the shortest calls to keep a timeline this small\n"
			    "      --diff            show where two runs first part ways\n"
			    "      --pack            copy the trace with all the code that it needs\n"
			    "      --extract DIR     write out the trace's files, for perf --symfs and gdb\n"
			    "\n"
			    "Selection:\n"
			    "      --tid N           only this thread\n"
			    "      --time A,B        only from A to B, in seconds as printed; either may be empty\n"
			    "      --function NAME   only calls of NAME, and what they call\n"
			    "      --depth N         only N levels of calls\n"
			    "      --min-duration D  only calls that took at least D, such as 20us\n"
			    "      --last N          only the last N lines; in a report, N calls and source lines\n"
			    "      --include GLOB    in lcov and --diff, only files that match\n"
			    "      --exclude GLOB    in lcov and --diff, none that match\n"
			    "\n"
			    "Code:\n"
			    "      --elf FILE[:BASE] use this program or library; BASE is inferred if need be\n"
			    "      --raw FILE[:FROM[-TO]]:BASE\n"
			    "                        use these bytes as the code at BASE\n"
			    "      --symfs DIR       look for files beneath DIR\n"
			    "      --buildid-dir DIR look in this build-id cache, not in ~/.debug\n"
			    "\n"
			    "Raw traces, as in ptxed:\n"
			    "      --pt FILE[:FROM[-TO]]\n"
			    "                        read raw PT bytes\n"
			    "      --cpu F/M[/S]     the recording CPU's family, model and stepping, or none\n"
			    "      --filter:addrN_cfg V, --filter:addrN_a V, --filter:addrN_b V\n"
			    "                        address filter N, from 0 to 3, as it was recorded\n"
			    "      --mtc-freq N, --nom-freq N, --cpuid-0x15.eax N, --cpuid-0x15.ebx N\n"
			    "                        the recording CPU's clocks\n"
			    "\n"
			    "Decoding:\n"
			    "  -j, --jobs N          decode on N threads (default: one for each CPU)\n"
			    "      --engine ENGINE   fast (the default) or libipt\n"
			    "      --verify          run both engines and compare them\n"
			    "      --strict          exit 3 if the trace has gaps or damage\n"
			    "  -h, --help            show this text\n"
			    "  -V, --version         show the version\n"
			    "\n"
			    "Exit status: 0 decoded, 1 could not decode, 2 wrong usage, 3 gaps or damage under\n"
			    "--strict, 4 a difference was found. See ptdecode(1).\n";

void print_help(void)
{
	fputs(usage, stdout);
	for (const struct format *format = formats; format->name; format++)
		printf("  %-11s %s\n", format->name, format->summary);
	fputs(flags, stdout);
}
