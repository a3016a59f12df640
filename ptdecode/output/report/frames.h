/* SPDX-License-Identifier: MIT */
/* A stack in text and in JSON, for the report and the formats that list stacks. */
#pragma once

#include "ptdecode/analysis/crash/frames.h"
#include "ptdecode/output/common/json.h"
#include "ptdecode/output/common/names.h"

enum {
	MAX_NAME_WIDTH = 56
};

/* "file.c:12", or failing that the program or library, or "" when the function's name already says which. */
struct fitted_text report_place(const struct function *function, const struct source_frame *source);

/* How many of the frames are left without the outermost, which only start the program or the thread. */
size_t count_own_frames(const ending_frames *frames);

/* How a stack is written. All zeroes shows every frame. */
struct stack_style {
	const struct ending_frame *culprit; /* is never left out; inlined system headers outside it are */
	bool marks_culprit;
	size_t max_lines;
	size_t omitted_frames; /* and where they were: see describe_frames() */
	size_t omitted_at;
};

/* A line for each of the first `count`. Equal frames in a row are one line. */
void write_frames(struct writer *out, const struct ending_frame *frames, size_t count, const struct stack_style *style);

void frame_to_json(const struct ending_frame *frame, struct json_object *object);

/* Adds `stack`, `frames` and `stack_complete`, which is false unless `may_be_complete`. */
void frames_to_json(const ending_frames *frames, bool may_be_complete, struct json_object *object);

/* Adds `pid`, `tid` and `comm`. */
void thread_to_json(const struct trace_thread *thread, struct json_object *object);
