/* SPDX-License-Identifier: MIT */
/* Where the kernel's code is. It moves at every boot, and no record of the kernel's own says where. */
#pragma once

#include "ptd/source/percpu/percpu.h"

/* Gives the session an MMAP2 record for it, as perf makes one, or a notice when /proc/kallsyms hides the address. */
void kernel_report_text(struct percpu *percpu);
