/* SPDX-License-Identifier: MIT */
/*
 * A program that the selection passes over runs natively, with ptsoft-preload.so watching its execs for one that is
 * wanted. Two variables arrange that. Safe after vfork(): the caller supplies the memory.
 * Adjusting an environment needs soft_files_locate() first.
 */
#pragma once

#include <stddef.h>

#define SELECTION_VARIABLE "PTSOFT_SELECTION"

/* Of a NULL-terminated list, which may itself be NULL. */
size_t count_strings(char *const list[]);

const char *environment_value(char *const envp[], const char *name);

/* How many bytes environment_adjust() needs. */
size_t environment_space(char *const envp[], const char *selection);

/* Builds in `space` a copy of `envp` with our variables or, when `selection` is NULL, with no trace of them. */
char **environment_adjust(char *const envp[], const char *selection, void *space);
