/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/replay/stand_in.h"

#include "base/table.h"
#include "ptdecode/input/search.h"

/* No program can have memory here, and it looks like none that it could. */
#define STAND_IN_BASE 0x0bad000000000000ULL
#define CALLEE_SAVED (1U << 3 | 1U << DWARF_RBP | 0xf000U)

enum {
	WORD = sizeof(uint64_t),
	THREAD_SHIFT = 32,
	/* For a frame whose size the rules do not give: so large that its variables cannot lie on a callee's words. */
	UNSIZED_FRAME = 1 << 28,
	SIGNAL_FRAME = 4096,
	CACHED_RULES = 1024,
};

/* mov $SYS_rt_sigreturn, %rax; syscall */
static const uint8_t signal_return_code[] = { 0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05 };

struct cached_rule {
	const struct mapping *mapping;
	uint64_t address;
	struct frame_rule rule;
};

/* Without rules, a debugger looks for the prologue that sets up a frame pointer. */
static struct frame_rule guess_rule(const struct mapping *mapping, uint64_t address)
{
	static const uint8_t prologue[] = { 0x55, 0x48, 0x89, 0xe5 }; /* push %rbp; mov %rsp, %rbp */
	struct frame_rule rule = { .cfa_register = DWARF_RSP, .cfa_offset = WORD };
	const struct function *function = mapping ? mapping_function(mapping, address) : NULL;
	uint64_t start = function ? function->start + mapping->bias : address;
	const uint8_t *code;
	if (start == address || start < mapping->start || mapping_code(mapping, start, &code) < sizeof(prologue) ||
	    memcmp(code, prologue, sizeof(prologue)) != 0)
		return rule;
	rule.cfa_register = address - start < sizeof(prologue) ? DWARF_RSP : DWARF_RBP;
	rule.cfa_offset += WORD;
	rule.saved[DWARF_RBP] = (struct saved_register){ REGISTER_AT_CFA, -rule.cfa_offset };
	return rule;
}

/* The rule by which a debugger leaves the frame at `index`. */
static const struct frame_rule *rule_of(struct stand_in *stand_in, const struct thread_view *view, size_t index)
{
	const frame_list *frames = &view->stack->frames;
	const struct frame *callee = index + 1 < frames->count ? &frames->items[index + 1] : NULL;
	uint64_t address = callee ? callee->return_address - !callee->in_handler : view->ip;
	const struct mapping *mapping = space_find(view->stack->space, address);

	struct cached_rule *cached = &stand_in->cache[address % CACHED_RULES];
	if (cached->mapping != mapping || cached->address != address || !mapping) {
		*cached = (struct cached_rule){ .mapping = mapping, .address = address };
		if (!mapping ||
		    !frame_rule_find(&stand_in->rules, mapping->image, address - mapping->bias, &cached->rule))
			cached->rule = guess_rule(mapping, address);
	}
	return &cached->rule;
}

/* The handler has returned, and the kernel's saved context is at the stack pointer. */
static bool is_signal_return(const struct frame *frame)
{
	return frame->in_handler && frame->origin == FRAME_FOUND;
}

static bool put_word(struct stand_in *stand_in, uint64_t address, uint64_t value)
{
	return VEC_PUSH(&stand_in->words, (struct stack_word){ address, value });
}

static void set_register(struct known_registers *registers, unsigned number, uint64_t value)
{
	registers->values[number] = value;
	registers->known |= 1U << number;
}

static bool lay_out_context(struct stand_in *stand_in, uint64_t context, uint64_t ip)
{
	bool fits = !ip || put_word(stand_in, signal_context_slot(context, DWARF_RIP), ip);
	for (unsigned i = 0; i < DWARF_GENERAL_REGISTERS; i++)
		if (stand_in->registers.known & 1U << i)
			fits &= put_word(stand_in, signal_context_slot(context, i), stand_in->registers.values[i]);
	stand_in->registers.known = 0;
	set_register(&stand_in->registers, DWARF_RSP, context);
	return fits;
}

/* Turns the caller's registers into those of the frame, and saves what the rule says that the frame saved. */
static bool lay_out_frame(struct stand_in *stand_in, const struct frame_rule *rule, uint64_t cfa)
{
	struct known_registers *registers = &stand_in->registers;
	uint64_t base = rule->cfa_is_stored ? cfa - SIGNAL_FRAME : cfa - (uint64_t)rule->cfa_offset;
	bool fits = !rule->cfa_is_stored || put_word(stand_in, base + (uint64_t)rule->cfa_offset, cfa);

	registers->known &= CALLEE_SAVED;
	for (unsigned i = 0; i < DWARF_GENERAL_REGISTERS; i++) {
		const struct saved_register *saved = &rule->saved[i];
		if (!(registers->known & 1U << i) || saved->where == REGISTER_UNCHANGED)
			continue;
		registers->known &= ~(1U << i);
		if (saved->where != REGISTER_LOST)
			fits &= put_word(stand_in,
					 (saved->where == REGISTER_AT_CFA ? cfa : base) + (uint64_t)saved->offset,
					 registers->values[i]);
	}
	set_register(registers, DWARF_RSP, base - UNSIZED_FRAME);
	set_register(registers, rule->cfa_register, base);
	return fits;
}

static int compare_words(const void *first, const void *second)
{
	const struct stack_word *a = first, *b = second;
	return COMPARE(a->address, b->address);
}

static bool has_cache(struct stand_in *stand_in)
{
	return stand_in->cache || (stand_in->cache = calloc(CACHED_RULES, sizeof(*stand_in->cache)));
}

int stand_in_lay_out(struct stand_in *stand_in, const struct thread_view *view, const frame_anchors *anchors)
{
	const struct call_stack *stack = view->stack;
	stand_in->words.count = 0;
	stand_in->registers.known = 0;
	set_register(&stand_in->registers, DWARF_RSP,
		     STAND_IN_BASE + (1ULL << 47) + ((uint64_t)stack->thread->index << THREAD_SHIFT));

	bool fits = has_cache(stand_in), is_anchored = true;
	for (size_t i = 1; fits && i < stack->frames.count; i++) {
		const struct frame *frame = &stack->frames.items[i];
		is_anchored &= i < anchors->count && anchors->items[i].return_address == frame->return_address;
		uint64_t cfa = stand_in->registers.values[DWARF_RSP] - (frame->in_handler ? SIGNAL_FRAME : 0);
		if (is_anchored && anchors->items[i].cfa)
			cfa = anchors->items[i].cfa;

		/* With no return address to read, the debugger says that the backtrace stops. */
		bool has_caller = !frame->guessed && !frame[-1].guessed && i > stack->frames_in_doubt;
		uint64_t return_address = has_caller ? frame->return_address : 0;
		if (frame->in_handler) {
			fits &= lay_out_context(stand_in, cfa, return_address);
			stand_in->signal_return = stand_in->signal_return
							  ?: loaded_find_code(stand_in->files, signal_return_code,
									      sizeof(signal_return_code));
			return_address = stand_in->signal_return;
		}
		if (!is_signal_return(frame))
			fits &= (!return_address || put_word(stand_in, cfa - WORD, return_address)) &&
				lay_out_frame(stand_in, rule_of(stand_in, view, i), cfa);
	}
	VEC_SORT(&stand_in->words, compare_words);
	return fits ? 0 : -ENOMEM;
}

/* Turns a frame's real registers into its caller's, and returns its CFA. */
static uint64_t unwind_frame(const struct core *core, const struct frame_rule *rule, uint64_t *registers)
{
	uint64_t base = registers[rule->cfa_register], cfa = base + (uint64_t)rule->cfa_offset;
	if (rule->cfa_is_stored)
		cfa = core_word(core, cfa);
	for (unsigned i = 0; i < DWARF_GENERAL_REGISTERS; i++) {
		const struct saved_register *saved = &rule->saved[i];
		if (saved->where == REGISTER_AT_CFA || saved->where == REGISTER_AT_BASE)
			registers[i] = core_word(core, (saved->where == REGISTER_AT_CFA ? cfa : base) +
							       (uint64_t)saved->offset);
	}
	return registers[DWARF_RSP] = cfa;
}

int stand_in_find_anchors(struct stand_in *stand_in, const struct thread_view *view, const struct core *core,
			  const struct core_thread *thread, frame_anchors *ret)
{
	const frame_list *frames = &view->stack->frames;
	if (!has_cache(stand_in) || !TABLE_AT(ret, frames->count - 1))
		return -ENOMEM;
	uint64_t registers[DWARF_GENERAL_REGISTERS];
	for (unsigned i = 0; i < DWARF_GENERAL_REGISTERS; i++)
		registers[i] = core_register(thread, i);

	for (size_t i = frames->count - 1; i > 0; i--) {
		const struct frame *frame = &frames->items[i];
		uint64_t inner = registers[DWARF_RSP];
		uint64_t cfa =
			is_signal_return(frame) ? inner : unwind_frame(core, rule_of(stand_in, view, i), registers);
		ret->items[i] = (struct frame_anchor){ frame->return_address, cfa };
		for (unsigned n = 0; frame->in_handler && n < DWARF_GENERAL_REGISTERS; n++)
			registers[n] = core_word(core, signal_context_slot(cfa, n));

		/* A smashed stack tells nothing, and frames of both kinds do not fit together. */
		if (!frame->in_handler && frame->return_address &&
		    core_word(core, cfa - WORD) != frame->return_address) {
			ret->count = 0;
			break;
		}
	}
	return 0;
}

void stand_in_free(struct stand_in *stand_in)
{
	VEC_FREE(&stand_in->words);
	frame_rules_free(&stand_in->rules);
	free(stand_in->cache);
}

size_t stand_in_read(const struct stand_in *stand_in, uint64_t address, uint8_t *ret, size_t size)
{
	size_t after = COUNT_UP_TO(stand_in->words.items, stand_in->words.count, address, address);
	const struct stack_word *word = after ? &stand_in->words.items[after - 1] : NULL;
	if (!word || address - word->address >= WORD)
		return 0;
	size = MIN(size, WORD - (address - word->address));
	memcpy(ret, (const uint8_t *)&word->value + (address - word->address), size);
	return size;
}
