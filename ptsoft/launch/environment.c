/* SPDX-License-Identifier: MIT */
#include "ptsoft/launch/environment.h"

#include <stdbool.h>
#include <string.h>

#include "ptsoft/launch/files.h"

#define PRELOAD_VARIABLE "LD_PRELOAD"

enum {
	EXTRA_ENTRIES = 3 /* our two variables and the final NULL */
};

size_t count_strings(char *const list[])
{
	size_t length = 0;
	while (list && list[length])
		length++;
	return length;
}

static const char *value_if_named(const char *entry, const char *name)
{
	size_t length = strlen(name);
	return strncmp(entry, name, length) == 0 && entry[length] == '=' ? entry + length + 1 : NULL;
}

const char *environment_value(char *const envp[], const char *name)
{
	const char *value = NULL;
	for (size_t i = 0; envp && envp[i] && !value; i++)
		value = value_if_named(envp[i], name);
	return value;
}

size_t environment_space(char *const envp[], const char *selection)
{
	return (count_strings(envp) + EXTRA_ENTRIES) * sizeof(char *) + sizeof(PRELOAD_VARIABLE "=:") +
	       strlen(soft_files.preload) + strlen(environment_value(envp, PRELOAD_VARIABLE) ?: "") +
	       sizeof(SELECTION_VARIABLE "=") + strlen(selection ?: "");
}

/* Appends the list of libraries without ours, and returns the new end. */
static char *append_other_libraries(char *text, const char *libraries)
{
	const char *ours = strstr(libraries, soft_files.preload);
	if (!ours)
		return stpcpy(text, libraries);
	const char *rest = ours + strlen(soft_files.preload);
	if (*rest)
		rest++;
	else if (ours > libraries)
		ours--;
	return stpcpy(mempcpy(text, libraries, ours - libraries), rest);
}

char **environment_adjust(char *const envp[], const char *selection, void *space)
{
	size_t count = count_strings(envp);
	const char *libraries = environment_value(envp, PRELOAD_VARIABLE);
	bool has_own_libraries = libraries && strcmp(libraries, soft_files.preload) != 0;
	char **entry = space;
	char *text = (char *)(entry + count + EXTRA_ENTRIES);

	char **preload_entry = NULL; /* it keeps its place */
	for (size_t i = 0; i < count; i++) {
		bool is_preload = value_if_named(envp[i], PRELOAD_VARIABLE);
		if (is_preload && has_own_libraries && !preload_entry)
			preload_entry = entry++;
		else if (!is_preload && !value_if_named(envp[i], SELECTION_VARIABLE))
			*entry++ = envp[i];
	}
	if (has_own_libraries || selection) {
		*(preload_entry ?: entry++) = text;
		text = stpcpy(text, PRELOAD_VARIABLE "=");
		if (selection)
			text = stpcpy(stpcpy(text, soft_files.preload), has_own_libraries ? ":" : "");
		if (has_own_libraries)
			text = append_other_libraries(text, libraries);
		text++;
	}
	if (selection) {
		*entry++ = text;
		stpcpy(stpcpy(text, SELECTION_VARIABLE "="), selection);
	}
	*entry = NULL;
	return space;
}
