/* SPDX-License-Identifier: MIT */
/* The formats that tell how a run ended, and that list stacks as the report does. See struct format. */
#pragma once

#include "ptdecode/output/common/printer.h"

int write_callers(struct printer *printer);
int write_report(struct printer *printer);
int write_threads(struct printer *printer);
