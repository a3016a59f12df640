/* SPDX-License-Identifier: MIT */
/* The HTML page. See struct format. */
#pragma once

#include "ptdecode/output/common/printer.h"

int write_html(struct printer *printer);
