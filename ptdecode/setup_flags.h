/* SPDX-License-Identifier: MIT */
/* The flags, spelt as in ptxed, that describe a CPU's set-up to a trace that does not carry it. */
#pragma once

#include "ptdecode/input/trace.h"

/*
 * Applies one flag, named without its dashes: cpu (F/M[/S], or none), filter:addrN_cfg, filter:addrN_a, filter:addrN_b
 * (N from 0 to 3), mtc-freq, nom-freq, cpuid-0x15.eax or cpuid-0x15.ebx. A failure is a usage error.
 */
int setup_flag_apply(struct trace_pt_setup *setup, const char *flag, const char *value, struct ptbuf_error *error);
