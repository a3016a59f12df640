/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/report/signature.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
	NAME_WIDTH = 40,
	FILE_WIDTH = 32,
	RECURSION_WINDOW = 256, /* the innermost frames, among which runaway recursion is looked for */
	MIN_RECURSIONS = 16,
};

/* No stack lies below this, and a null pointer with any usual offset does. */
#define LOWEST_STACK_ADDRESS (UINT64_C(1) << 20)

PRINTF_LIKE(2, 3) static void append(struct fitted_text *signature, const char *format, ...)
{
	char part[2 * MAX_FITTED_SIZE];
	size_t length = (size_t)snprintf(part, sizeof(part), "%s", signature->text);
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(part + length, sizeof(part) - length, format, arguments);
	va_end(arguments);
	*signature = fit_text(part, MAX_FITTED_SIZE);
}

static void append_place(struct fitted_text *signature, const char *joint, const struct ending_frame *frame)
{
	append(signature, " %s %s", joint, fit_name(frame->name, NAME_WIDTH).text);
	if (frame->source.path)
		append(signature, " at %s:%" PRIu32, fit_text(basename(frame->source.path), FILE_WIDTH).text,
		       frame->source.line);
	else if (frame->image_address && !function_is_runtime(frame->function))
		append(signature, " at 0x%" PRIx64, frame->image_address);
}

/*
 * Where a stack runs out depends on where it began, which changes with each run. So an overflow is named for the
 * function that recurs: of several, the first by name. NULL when the crash does not look like one.
 */
static const char *runaway_function(const struct ending *ending)
{
	const struct trace_end *end = ending->end;
	if (!end || end->signal != SIGSEGV || (end->has_fault_address && end->fault_address < LOWEST_STACK_ADDRESS))
		return NULL;

	const struct ending_frame *frames = ending->stack.items;
	size_t count = MIN(ending->stack.count, (size_t)RECURSION_WINDOW);
	const char *first = NULL;
	for (size_t i = 0; i < count; i++) {
		size_t times = 0;
		for (size_t other = i; other < count; other++)
			times += frames[other].function == frames[i].function && !frames[other].inlined;
		const char *name = frames[i].function ? function_name(frames[i].function) : NULL;
		if (name && times >= MIN_RECURSIONS && (!first || strcmp(name, first) < 0))
			first = name;
	}
	return first;
}

/*
 * Many bugs can share a culprit that was inlined, or one that only calls abort for others. Then the frame that tells
 * them apart is further out. Other callers are left out: they vary with the input, and a ring may have lost them.
 */
static const struct ending_frame *telling_caller(const struct ending *ending)
{
	const struct ending_frame *frame = ending->culprit, *last = VEC_LAST(&ending->stack);
	while (frame->inlined && frame < last)
		frame++;
	bool only_aborts = ending->cause == CAUSE_ABORT && ending->ended_by && strstr(ending->ended_by, "abort");
	if (frame == ending->culprit && only_aborts && frame < last)
		frame++;
	return frame != ending->culprit && frame->function && !function_is_runtime(frame->function) ? frame : NULL;
}

struct fitted_text ending_signature(const struct ending *ending)
{
	struct fitted_text signature = { "" };
	if (!ending_is_failure(ending))
		return signature;
	static const char *const causes[] = {
		[CAUSE_PANIC] = "panic", [CAUSE_FATAL_ERROR] = "fatal error", [CAUSE_SANITIZER] = "sanitizer report"
	};
	append(&signature, "%s", causes[ending->cause] ?: signal_name(ending->end->signal).text);
	if (ending->cause == CAUSE_SENT) {
		append(&signature, "%s", ending->end->signal == SIGKILL ? "" : " sent");
		return signature;
	}

	const char *runaway = runaway_function(ending);
	if (runaway) {
		append(&signature, " in recursion of %s", fit_name(runaway, NAME_WIDTH).text);
	} else if (ending->culprit) {
		append_place(&signature, "in", ending->culprit);
		const struct ending_frame *caller = telling_caller(ending);
		if (caller)
			append_place(&signature, "from", caller);
	}
	return signature;
}
