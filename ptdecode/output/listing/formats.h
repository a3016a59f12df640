/* SPDX-License-Identifier: MIT */
/* The formats with a line for each thing that happened. See struct format. */
#pragma once

#include "ptdecode/output/common/printer.h"

int write_branches(struct printer *printer);
int write_calls(struct printer *printer);
int write_insns(struct printer *printer);
int write_ips(struct printer *printer);
int write_packets(struct printer *printer);
