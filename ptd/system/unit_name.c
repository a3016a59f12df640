/* SPDX-License-Identifier: MIT */
#include "ptd/system/unit_name.h"

#include <stdbool.h>
#include <string.h>
#include <systemd/sd-path.h>

#include "base/cleanup.h"

enum {
	MAX_ALIASES = 8 /* in a chain, which may be a loop */
};

static void free_texts(char ***texts)
{
	for (char **text = *texts; text && *text; text++)
		free(*text);
	free(*texts);
}

/* Looks in systemd's order. `ret_link` gets where the file points, and is empty unless it is a link. */
static bool find_file(char *const *folders, const char *name, char ret_link[static PATH_MAX])
{
	for (; folders && *folders; folders++) {
		char path[PATH_MAX];
		snprintf(path, sizeof(path), "%s/%s", *folders, name);
		ssize_t length = readlink(path, ret_link, PATH_MAX - 1);
		ret_link[length < 0 ? 0 : length] = '\0';
		if (length >= 0 || access(path, F_OK) == 0)
			return true;
	}
	return false;
}

/* An instance, such as getty@tty1.service, with no file of its own has its template's: getty@.service. */
static bool find_unit_file(char *const *folders, const char *name, char ret_link[static PATH_MAX])
{
	char template[NAME_MAX + 1];
	const char *at = strchr(name, '@');
	if (find_file(folders, name, ret_link))
		return true;
	if (!at || !strrchr(at, '.'))
		return false;
	snprintf(template, sizeof(template), "%.*s%s", (int)(at + 1 - name), name, strrchr(at, '.'));
	return find_file(folders, template, ret_link);
}

/* Gives `id` the name `target`, and keeps its instance if that is a template. False when it is no other name. */
static bool follow_alias(char id[static NAME_MAX + 1], const char *target)
{
	char next[NAME_MAX + 1];
	const char *instance = strchr(id, '@'), *at = strstr(target, "@.");
	int length = instance && at ? snprintf(next, sizeof(next), "%.*s%s", (int)(at - target), target, instance)
				    : snprintf(next, sizeof(next), "%s", target);
	if (length > NAME_MAX || strcmp(next, id) == 0)
		return false;
	memcpy(id, next, sizeof(next));
	return true;
}

struct unit_name unit_name_resolve(const char *given)
{
	struct unit_name name = { .file = UNIT_FILE_MISSING };
	const char *suffix = strrchr(given, '.') ?: "";
	bool has_type =
		strcmp(suffix, ".service") == 0 || strcmp(suffix, ".scope") == 0 || strcmp(suffix, ".slice") == 0;
	snprintf(name.given, sizeof(name.given), "%s%s", given, has_type ? "" : ".service");
	memcpy(name.id, name.given, sizeof(name.id));

	AUTO(free_texts) char **folders = NULL;
	char link[PATH_MAX], further[PATH_MAX];
	sd_path_lookup_strv(SD_PATH_SYSTEMD_SEARCH_SYSTEM_UNIT, NULL, &folders);
	for (int i = 0; i < MAX_ALIASES && find_unit_file(folders, name.id, link); i++) {
		name.file = strcmp(link, "/dev/null") == 0 ? UNIT_FILE_MASKED : UNIT_FILE_FOUND;
		/* A link to a file outside those folders is no alias: it only says where the unit's text is. */
		if (!*link || !find_unit_file(folders, basename(link), further) ||
		    !follow_alias(name.id, basename(link)))
			break;
	}
	return name;
}
