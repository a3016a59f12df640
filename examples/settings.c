/* SPDX-License-Identifier: MIT */
/* The program of docs/tutorial.md. It counts the settings in each section of an INI file, and can crash. */
#include <stdio.h>
#include <string.h>

#define MAX_SECTIONS 16

struct section {
	char name[32];
	int settings;
};

static struct section sections[MAX_SECTIONS], *current;
static int section_count;

static void open_section(const char *name, int length)
{
	if (section_count < MAX_SECTIONS)
		current = &sections[section_count++];
	snprintf(current->name, sizeof(current->name), "%.*s", length, name);
}

static void add_setting(struct section *section)
{
	section->settings++;
}

static void parse_line(const char *line)
{
	int length = strcspn(line, "\n");
	if (line[0] == '[' && line[length - 1] == ']')
		open_section(line + 1, length - 2);
	else if (line[0] != '#' && strchr(line, '='))
		add_setting(current);
}

int main(void)
{
	char line[256];
	while (fgets(line, sizeof(line), stdin))
		parse_line(line);
	for (int i = 0; i < section_count; i++)
		printf("%s: %d\n", sections[i].name, sections[i].settings);
	return 0;
}
