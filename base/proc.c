/* SPDX-License-Identifier: MIT */
#include "base/proc.h"

#include <limits.h>
#include <string.h>

#include "base/cleanup.h"

struct proc_maps proc_maps_open(const char *root, pid_t pid)
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%s/proc/%d/maps", root ?: "", pid);
	return (struct proc_maps){ .file = fopen(path, "re") };
}

void proc_maps_close(struct proc_maps *maps)
{
	fclosep(&maps->file);
	free(maps->line);
}

/* Reads a number and the separator that must follow it. */
static bool take_number(char **cursor, int base, char separator, uint64_t *ret)
{
	const char *start = *cursor;
	*ret = strtoull(start, cursor, base);
	return *cursor > start && *(*cursor)++ == separator;
}

/* "START-END rwxp OFFSET MAJOR:MINOR INODE PATH" */
static bool parse_line(char *line, struct proc_mapping *ret)
{
	uint64_t end, major, minor;
	if (!take_number(&line, 16, '-', &ret->start) || !take_number(&line, 16, ' ', &end) ||
	    strcspn(line, " ") != strlen("rwxp"))
		return false;
	ret->length = end - ret->start;
	ret->is_executable = line[strlen("rw")] == 'x';
	line += strlen("rwxp");
	if (!take_number(&line, 16, ' ', &ret->file_offset) || !take_number(&line, 16, ':', &major) ||
	    !take_number(&line, 16, ' ', &minor))
		return false;
	ret->major = major;
	ret->minor = minor;
	ret->inode = strtoull(line, &line, 10);
	line[strcspn(line, "\n")] = '\0';
	ret->path = line + strspn(line, " ");
	return true;
}

bool proc_maps_next(struct proc_maps *maps, struct proc_mapping *ret)
{
	while (maps->file && getline(&maps->line, &maps->capacity, maps->file) > 0)
		if (parse_line(maps->line, ret))
			return true;
	return false;
}
