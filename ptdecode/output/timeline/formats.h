/* SPDX-License-Identifier: MIT */
/* The format that lays calls out in time for another viewer. See struct format. */
#pragma once

#include "ptdecode/output/common/printer.h"

int write_perfetto(struct printer *printer);
