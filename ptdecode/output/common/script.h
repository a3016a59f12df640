/* SPDX-License-Identifier: MIT */
/* The markup, styles and JavaScript that formats carry, built into the program from their own files. */
#pragma once

#include "ptdecode/output/common/writer.h"

/* Defines the string `name` as its `files`, each an EMBEDDED_FILE(), joined. Name them in local.am too. */
#define EMBED_TEXT(name, files)                                                     \
	__asm__(".pushsection .rodata\n" #name ":\n" files ".byte 0\n.popsection"); \
	extern const char(name)[] __attribute__((visibility("hidden")))

#define EMBEDDED_FILE(path) ".incbin \"ptdecode/output/" path "\"\n"

/*
 * Writes joined ES modules as one plain script, by leaving out their imports and the word "export". So each import is
 * one line and renames nothing, a module comes after those that it imports, and no two share a top-level name.
 */
void script_write(struct writer *out, const char *modules);
