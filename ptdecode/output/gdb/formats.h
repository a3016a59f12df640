/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptdecode/output/common/printer.h"

/* Speaks gdb's remote protocol on standard input and output, until gdb leaves. */
int serve_gdb(struct printer *printer);
