/* SPDX-License-Identifier: MIT */
#include "ptd/session/check.h"

#include "base/error.h"
#include "base/units.h"
#include "libptbuf/filter_syntax.h"
#include "ptd/session/session.h"
#include "ptd/source/check.h"

static int check_size(struct source_check *check, struct ptbuf_error *error)
{
	const struct settings *settings = check->settings;
	if (source_check_has(check, "size") && settings->ring_bytes > SOURCE_MAX_RING_BYTES)
		return FAIL(error, -EINVAL, "a ring holds at most %s", format_size(SOURCE_MAX_RING_BYTES).text);
	if (settings->memory_bytes && settings->ring_bytes > settings->memory_bytes)
		return FAIL(error, -EINVAL, "a ring of %s does not fit in a memory of %s",
			    format_size(settings->ring_bytes).text, format_size(settings->memory_bytes).text);
	return 0;
}

static int check_sources(struct source_check *check, struct ptbuf_error *error)
{
	const struct settings *settings = check->settings;
	size_t count = settings->source_count ?: 1;
	int r = -ENODEV;

	for (size_t i = 0; r == -ENODEV && i < count; i++) {
		enum source_kind kind = settings->source_count ? settings->sources[i] : SOURCE_HW;
		check->is_last = i + 1 == count;
		r = source_types[kind]->check(check, error);
	}
	return r;
}

int settings_check(const struct settings *settings, const char **ret_key, struct ptbuf_error *error)
{
	struct source_check check = { .settings = settings };
	size_t functions = 0;
	for (size_t i = 0; i < settings->triggers.count; i++)
		functions += settings->triggers.items[i].symbol != NULL;

	int r = check_size(&check, error);
	if (r >= 0 && source_check_has(&check, "on") && functions > SESSION_MAX_PROBES)
		r = FAIL(error, -E2BIG, "a session can watch at most %d functions", SESSION_MAX_PROBES);
	if (r >= 0 && source_check_has(&check, "filter"))
		r = filter_check_text(settings->filter, &check.range_count, error);
	if (r >= 0)
		r = check_sources(&check, error);
	*ret_key = check.key;
	return r;
}
