/* SPDX-License-Identifier: MIT */
#include "objfile/demangle.h"

#include <libiberty/demangle.h>

char *demangle_symbol(const char *symbol, bool with_parameters)
{
	return *symbol == '_' ? cplus_demangle(symbol, DMGL_AUTO | (with_parameters ? DMGL_PARAMS : 0)) : NULL;
}
