/* SPDX-License-Identifier: MIT */
/*
 * Address filters on files that may already be mapped.
 *
 * The kernel follows a file range through later mmap and exec correctly. But among existing mappings it takes the first
 * that overlaps or merely touches the range, executable or not, and that is usually the one with the ELF headers.
 */
#pragma once

#include "ptd/source/hw/state.h"

/* The `set_filters` of struct source_type. On failure the old filters stay. */
int filters_set(struct hw *hw, const struct source_filter *filters, size_t count, struct ptbuf_error *error);

/* Gives the kernel the present filters in the form that suits what the traced processes have mapped. */
int filters_apply(struct hw *hw, struct ptbuf_error *error);

/* Tells the session which addresses the filters cover: in one new mapping, or in every process. */
void filters_report_mapping(struct hw *hw, const struct perf_record_mmap2 *record);
void filters_report_all(struct hw *hw);
