/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/crash/frames.h"

#include <errno.h>

size_t describe_frame(const struct call_stack *stack, const struct frame *frame, uint64_t address,
		      bool is_return_address, struct ending_frame ret[SOURCE_MAX_FRAMES])
{
	uint64_t within = address - is_return_address;
	const struct mapping *mapping = address && frame->function ? space_find(stack->space, within) : NULL;
	const struct function *function = mapping ? mapping_function(mapping, within) : NULL;
	bool is_in_function = function && function->whole == frame->function;

	/* The runtime's lines are left unread: its debug information is large, and the bug is seldom there. */
	struct source_frame sources[SOURCE_MAX_FRAMES] = { 0 };
	bool with_lines = is_in_function && !function_is_runtime(function);
	size_t count = with_lines ? image_source_frames(mapping->image, within - mapping->bias, sources) : 0;
	for (size_t i = 0; i < MAX(count, 1U); i++)
		ret[i] = (struct ending_frame){
			.name = sources[i].function ?: frame_name(frame),
			.function = frame->function,
			.address = is_in_function ? address : 0,
			.image_address = is_in_function ? address - mapping->bias : 0,
			.source = sources[i],
			.inlined = i + 1 < count,
			.guessed = frame->function && frame->guessed,
			.is_handler = frame->in_handler && i + 1 >= count,
		};
	return MAX(count, 1U);
}

size_t describe_frame_at(const struct call_stack *stack, size_t index, uint64_t last_ip,
			 struct ending_frame ret[SOURCE_MAX_FRAMES])
{
	struct frame frame = stack->frames.items[index];
	frame.guessed |= index < stack->frames_in_doubt;
	if (index + 1 < stack->frames.count) {
		const struct frame *callee = &stack->frames.items[index + 1];
		return describe_frame(stack, &frame, callee->return_address,
				      !callee->in_handler || callee->after_system_call, ret);
	}

	size_t count = describe_frame(stack, &frame, stack->ip, stack->in_system_call, ret);
	return ret[0].address ? count : describe_frame(stack, &frame, last_ip, false, ret);
}

int describe_frames(ending_frames *frames, const struct call_stack *stack, size_t end, uint64_t last_ip,
		    size_t *omitted, size_t *ret_omitted_at)
{
	for (size_t index = end - 1; index > 0; index--) {
		if (end - index > ENDING_STACK_ENDS && index > ENDING_STACK_ENDS) {
			*ret_omitted_at = frames->count;
			++*omitted;
			continue;
		}
		if (!VEC_RESERVE(frames, SOURCE_MAX_FRAMES))
			return -ENOMEM;
		frames->count += describe_frame_at(stack, index, last_ip, frames->items + frames->count);
	}
	return 0;
}

/* Whose code a frame is in. The later ones are the likelier to hold the user's bug. */
enum code_owner {
	OWNER_UNKNOWN,
	OWNER_RUNTIME,
	OWNER_LIBRARY,
	OWNER_PROGRAM,
};

static enum code_owner owner_of(const struct ending_frame *frame, bool program_has_lines)
{
	if (!frame->function)
		return OWNER_UNKNOWN;
	if (function_is_runtime(frame->function) || frame->function->kind == FUNCTION_PLT_STUB ||
	    name_is_linked_runtime(frame->name))
		return OWNER_RUNTIME;
	if (frame->source.path)
		return path_is_system_header(frame->source.path) ||
				       path_is_go_library(frame->function->image, frame->source.path)
			       ? OWNER_LIBRARY
			       : OWNER_PROGRAM;
	return program_has_lines || function_is_standard(frame->function) ? OWNER_LIBRARY : OWNER_PROGRAM;
}

const struct ending_frame *find_culprit(const struct ending_frame *frames, size_t count, const struct space *space)
{
	/* In a static program, only the lack of lines tells libc from the rest. */
	const struct image *program = space_program(space);
	bool program_has_lines = false;
	for (size_t i = 0; i < count; i++)
		program_has_lines |= frames[i].source.path && frames[i].function->image == program;

	const struct ending_frame *found = NULL;
	enum code_owner most = OWNER_UNKNOWN;
	for (const struct ending_frame *frame = frames; frame < frames + count; frame++) {
		enum code_owner owner =
			owner_of(frame, program_has_lines && frame->function && frame->function->image == program);
		if (owner > most) {
			most = owner;
			found = frame;
		}
	}
	return found;
}
