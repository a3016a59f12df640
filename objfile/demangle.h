/* SPDX-License-Identifier: MIT */
#pragma once

#include <stdbool.h>

/*
 * The name of a C++ or Rust symbol, to be freed; NULL for one that is not mangled. Without parameters, it is the name
 * that ptdecode prints.
 */
char *demangle_symbol(const char *symbol, bool with_parameters);
