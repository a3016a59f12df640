/* SPDX-License-Identifier: MIT */
/* Preloaded into the tarball's own programs, to undo what start.c had to do. */
#include <errno.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "bundle/hidden.h"

static __attribute__((constructor)) void restore(void)
{
	rename_variables(environ, HIDDEN_VARIABLE, LOADER_VARIABLE);
	/* Or ps would call each of them ld.so. */
	prctl(PR_SET_NAME, program_invocation_short_name);
}
