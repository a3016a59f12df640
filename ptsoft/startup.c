/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/startup.h"

#include "pub_tool_clientstate.h"
#include "pub_tool_xarray.h"

static HChar *append(HChar **end, const HChar *text)
{
	HChar *start = *end;
	VG_(strcpy)(start, text);
	*end += VG_(strlen)(text) + 1;
	return start;
}

static void move_auxiliary_vector(UWord *to)
{
	SizeT words = 2;
	while (VG_(client_auxv)[words - 2])
		words += 2;
	VG_(memmove)(to, VG_(client_auxv), words * sizeof(UWord));
	VG_(client_auxv) = to;
}

/* The stack holds argv, envp and the auxiliary vector, then their strings. All shrink, so they are rewritten in place.
 */
void startup_restore(const HChar *name)
{
	HChar **envp = VG_(client_envp);
	Word argc = 1 + VG_(sizeXA)(VG_(args_for_client));
	HChar **argv = envp - 1 - argc;

	HChar *strings = argv[0];
	SizeT size = 0;
	for (HChar **variable = envp; *variable; variable++) {
		size = *variable + VG_(strlen)(*variable) + 1 - strings;
		if (**variable == SOFT_HIDDEN_ARGV0)
			argv[0] = *variable + 1;
	}
	HChar *old = VG_(malloc)("ptsoft.strings", size);
	VG_(memcpy)(old, strings, size);
	VG_(memset)(strings, 0, size);

	HChar *end = strings;
	for (Word i = 0; i < argc; i++)
		argv[i] = append(&end, old + (argv[i] - strings));
	system_call(__NR_ftruncate, VG_(cl_cmdline_fd), 0, 0, 0);
	system_call(__NR_pwrite64, VG_(cl_cmdline_fd), (UWord)strings, end - strings, 0);

	HChar **kept = envp;
	for (HChar **variable = envp; *variable; variable++)
		if (old[*variable - strings] == SOFT_HIDDEN_VARIABLE)
			*kept++ = append(&end, old + (*variable - strings) + 1);
	*kept++ = NULL;
	move_auxiliary_vector((UWord *)kept);
	VG_(free)(old);

	system_call(__NR_prctl, VKI_PR_SET_NAME, (UWord)name, 0, 0);
}

/* Valgrind keeps its stand-ins for /proc/self/cmdline and auxv in /tmp, and gives up where that is read-only. */
WRAPPER(Int, vgPlain_mkstemp, const HChar *name, HChar *ret_path)
{
	*ret_path = '\0';
	Word fd = system_call(__NR_memfd_create, (UWord)name, MFD_CLOEXEC, 0, 0);
	return fd < 0 ? -1 : VG_(safe_fd)(fd);
}

WRAPPER(Int, vgPlain_unlink, const HChar *path)
{
	return *path ? __real_vgPlain_unlink(path) : 0;
}
