/* SPDX-License-Identifier: MIT */
/* The flags, spelt as in ptxed, that describe a CPU's set-up to a trace that does not carry it. */
#pragma once

#include "ptdecode/input/trace.h"

/*
 * Applies one flag, named without its dashes: cpu (F/M[/S], or none), filter:addrN_cfg, filter:addrN_a, filter:addrN_b
 * (N from 0 to 3), mtc-freq, nom-freq, cpuid-0x15.eax or cpuid-0x15.ebx. A failure is a usage error.
 */
int trace_pt_setup_apply(struct trace_pt_setup *setup, const char *flag, const char *value, struct ptbuf_error *error);

struct file_range {
	uint64_t from;
	uint64_t to; /* exclusive; UINT64_MAX for the end of the file */
};

#define WHOLE_FILE ((struct file_range){ .to = UINT64_MAX })

/* Cuts ":FROM[-TO]" off `argument`, unless it has none or is the name of a file as it stands. */
int split_file_range(char *argument, struct file_range *ret, struct ptbuf_error *error);
