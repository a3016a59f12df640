/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/report/groups.h"

struct failure_group *failure_groups_count(failure_groups *groups, const char *signature)
{
	VEC_FOREACH(group, groups) {
		if (strcmp(group->signature.text, signature) == 0) {
			group->count++;
			return group;
		}
	}
	struct failure_group group = { .signature = fit_text(signature, MAX_FITTED_SIZE),
				       .count = 1,
				       .order = groups->count };
	return VEC_PUSH(groups, group) ? VEC_LAST(groups) : NULL;
}

int failure_group_add_report(struct failure_group *group, const char *text, size_t size)
{
	if (!VEC_RESERVE(&group->text, size + 1))
		return -ENOMEM;
	group->text.items[group->text.count++] = '\n';
	memcpy(group->text.items + group->text.count, text, size);
	group->text.count += size;
	return 0;
}

static int commonest_first(const void *first, const void *second)
{
	const struct failure_group *a = first, *b = second;
	return COMPARE(!*a->signature.text, !*b->signature.text) ?: COMPARE(b->count, a->count) ?: COMPARE(a->order, b->order);
}

void failure_groups_write(failure_groups *groups, struct writer *out)
{
	VEC_SORT(groups, commonest_first);
	writer_printf(out, "%8s  %s\n", "traces", "signature");
	VEC_FOREACH(group, groups)
		writer_printf(out, "%8s  %s\n", format_count(group->count).text,
			      *group->signature.text ? group->signature.text : "[no crash]");
	VEC_FOREACH(group, groups) {
		if (*group->signature.text)
			writer_printf(out, "\n== One of %s: %s\n", format_count(group->count).text,
				      group->signature.text);
		else
			writer_text(out, "\n== Those with no crash\n");
		writer_bytes(out, group->text.items, group->text.count);
	}
}

void failure_groups_free(failure_groups *groups)
{
	VEC_FOREACH(group, groups)
		VEC_FREE(&group->text);
	VEC_FREE(groups);
}
