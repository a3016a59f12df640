/* SPDX-License-Identifier: MIT */
#include "ptd/source/check.h"

#include "base/error.h"

bool source_check_has(struct source_check *check, const char *key)
{
	check->key = key;
	return json_object_object_get(check->settings->json, key);
}

int source_check_refuse(struct source_check *check, const char *source, const char *const *keys,
			struct ptbuf_error *error)
{
	for (; *keys; keys++)
		if (source_check_has(check, *keys))
			return FAIL(error, -ENODEV, "the %s source cannot be used with '%s'", source, *keys);
	return 0;
}
