/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Tells ptd about code just before it first runs, and again whenever it has changed.
 *
 * An ELF file's untouched pages are announced as a mapping of that file. Everything else (JIT code, patched text,
 * deleted files) is copied a page at a time, and its translations check themselves against the bytes on every run.
 */
#pragma once

void code_init(void);
