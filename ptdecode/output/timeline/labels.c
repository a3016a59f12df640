/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/timeline/labels.h"

#include "base/table.h"
#include "ptdecode/output/common/writer.h"

uint32_t timeline_label(struct timeline_labels *labels, const struct frame *frame, char **ret_text)
{
	*ret_text = NULL;
	uint32_t *number = TABLE_AT(&labels->numbers, timeline_label_index(frame));
	if (!number || *number)
		return number ? *number : 0;

	const char *name = frame_name(frame);
	if (asprintf(ret_text, "%.*s%s", (int)text_fitting(name, TIMELINE_MAX_NAME), name,
		     frame->function && frame->guessed ? GUESSED_MARK : "") < 0) {
		*ret_text = NULL;
		return 0;
	}
	return *number = ++labels->count;
}
