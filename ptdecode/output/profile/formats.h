/* SPDX-License-Identifier: MIT */
/* The formats that sum up a run by function or by stack. See struct format. */
#pragma once

#include "ptdecode/output/common/printer.h"

int write_flamegraph(struct printer *printer);
int write_folded(struct printer *printer);
int write_latency(struct printer *printer);
int write_profile(struct printer *printer);
int write_slowest(struct printer *printer);
