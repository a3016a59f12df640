/* SPDX-License-Identifier: MIT */
/*
 * The frames of a kernel that is traced. They stand on the program's, from a system call or an interrupt until the
 * return to user mode. Whatever happens among them, the program's frames stay, and go on as they would after an
 * untraced kernel.
 */
#include "ptdecode/calls/tracker.h"
#include "ptdecode/input/facts.h"

static bool follows_kernel(const struct stacks *stacks)
{
	return !stacks->current->host.frame_count && !trace_facts(stacks->trace)->sampled;
}

/* The next frame to be pushed is the kernel's first. */
static void start_frames(struct stacks *stacks)
{
	struct tracked_thread *thread = stacks->current;
	thread->kernel = (struct kernel_entry){ .first_frame = frames_of(stacks)->count,
						.program_begun = thread->begun,
						.stop = thread->stop == STOP_NONE ? STOP_GAP : thread->stop,
						.ip = thread->stack.ip,
						.in_system_call = thread->stack.in_system_call,
						.last_gap = thread->stack.last_gap };
	thread->begun = true;
}

void kernel_enter(struct stacks *stacks, uint64_t address)
{
	if (address >> 63 && !stacks->current->kernel.first_frame && follows_kernel(stacks))
		start_frames(stacks);
}

static void leave(struct stacks *stacks, enum frame_end end)
{
	struct tracked_thread *thread = stacks->current;
	struct kernel_entry entry = TAKE_AND_SET(thread->kernel, (struct kernel_entry){ 0 });
	pop_frames_from(stacks, entry.first_frame, end);
	stop_in_kernel(thread, entry.ip, entry.in_system_call);
	thread->stop = thread->stack.last_gap == entry.last_gap ? entry.stop : STOP_GAP;
	thread->begun = entry.program_begun;
	if (!thread->begun && !thread->exec_count)
		thread->instructions_before_program = thread->stack.instructions;
}

/* Whether the far transfer that ends at `end` is a SYSRET, SYSEXIT, IRET or ERETU, and not a VM entry. */
static bool is_far_return(const struct stacks *stacks, uint64_t end)
{
	static const uint8_t last_bytes[] = { 0x07, 0x35, 0xcf, 0xca };
	const struct mapping *mapping = space_find(stacks->current->stack.space, end - 1);
	const uint8_t *code;
	return mapping && mapping_code(mapping, end - 1, &code) && memchr(last_bytes, *code, sizeof(last_bytes));
}

bool kernel_take_exit(struct stacks *stacks, const struct transfer *transfer)
{
	struct tracked_thread *thread = stacks->current;
	if (!thread->kernel.first_frame || transfer->to >> 63 || !follows_kernel(stacks) ||
	    !is_far_return(stacks, transfer->end))
		return false;
	leave(stacks, FRAME_RETURNED);
	if (transfer->to)
		resume_flow(stacks, transfer->to);
	else
		thread->stop = STOP_IN_KERNEL;
	return true;
}

static size_t find_scheduler(const frame_list *frames, size_t first_frame)
{
	for (size_t index = frames->count; index-- > first_frame;) {
		const struct function *function = frames->items[index].function;
		if (function && strcmp(function_symbol(function) ?: "", "__schedule") == 0)
			return index;
	}
	return 0;
}

/*
 * Tracing is off while other threads run. It stops and starts in different callees of __schedule, and the frames up to
 * that one are surely the same. Elsewhere they are a guess.
 */
static void relocate(struct stacks *stacks, const struct function *function)
{
	const frame_list *frames = frames_of(stacks);
	size_t first = stacks->current->kernel.first_frame;
	size_t scheduler = find_scheduler(frames, first);
	size_t index = find_function(stacks, scheduler ? scheduler + 1 : frames->count, function);
	if (index >= first) {
		land_in_frame(stacks, index, FRAME_LOST, index != scheduler);
		return;
	}

	/* At most one frame of unknown callers stays among the kernel's, so that gaps do not grow the stack. */
	size_t kept = scheduler ? scheduler + 1 : first;
	while (!scheduler && kept < frames->count && frames->items[kept].origin != FRAME_UNKNOWN_CALLERS)
		kept++;
	pop_frames_from(stacks, kept + (kept < frames->count && frames->items[kept].origin == FRAME_UNKNOWN_CALLERS),
			FRAME_LOST);
	push_unknown_callers(stacks);
	push_found(stacks, function, 0);
}

bool kernel_take_return(struct stacks *stacks, const struct transfer *transfer)
{
	if (!stacks->current->kernel.first_frame || !transfer->to_function || !follows_kernel(stacks))
		return false;
	size_t index = find_return_address(stacks, transfer->to);
	const struct function *function = transfer->to_function->whole;
	if (index >= stacks->current->kernel.first_frame) {
		pop_frames_from(stacks, index, FRAME_RETURNED);
	} else if (transfer->to_entry && top_of(stacks)->return_address) {
		replace_top(stacks, function, FRAME_TAIL_CALLED);
	} else {
		pop_frame(stacks, FRAME_RETURNED);
		if (top_of(stacks)->function != function)
			relocate(stacks, function);
	}
	return true;
}

bool kernel_relocate(struct stacks *stacks, uint64_t ip)
{
	struct tracked_thread *thread = stacks->current;
	if ((!(ip >> 63) && !thread->kernel.first_frame) || !follows_kernel(stacks))
		return false;
	if (!(ip >> 63)) {
		leave(stacks, FRAME_LOST);
		return false;
	}

	struct transfer place = transfer_to(stacks, ip);
	const struct function *function = place.to_function ? place.to_function->whole : NULL;
	if (!thread->kernel.first_frame) {
		/* Where only the kernel is traced, tracing comes on at its entry points. */
		bool is_entry = place.to_entry && thread->stop == STOP_IN_KERNEL;
		start_frames(stacks);
		if (is_entry)
			push_frame(stacks, (struct frame){ .function = function });
		else
			relocate(stacks, function);
	} else if (thread->stop != STOP_NONE && ip == top_of(stacks)->return_address) {
		pop_frame(stacks, thread->stop == STOP_OUTSIDE ? FRAME_RETURNED : FRAME_LOST);
	} else if (thread->stop == STOP_OUTSIDE && place.to_entry) {
		push_frame(stacks, (struct frame){ .function = function });
	} else if (thread->stop != STOP_IN_KERNEL || ip != thread->stack.ip) {
		relocate(stacks, function);
	}
	return true;
}
