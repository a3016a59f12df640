/* SPDX-License-Identifier: MIT */
/* A short text that names a bug, so that its crashes can be told from those of other bugs. */
#pragma once

#include "ptdecode/analysis/crash/ending.h"
#include "ptdecode/output/common/names.h"

/*
 * Such as "SIGSEGV in parse at parse.c:12", and "" for an ending that is no failure. It is printable, and holds nothing
 * that varies between runs or machines: no load address, id, folder or function of the runtime libraries.
 */
struct fitted_text ending_signature(const struct ending *ending);
