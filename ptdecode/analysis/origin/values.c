/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/origin/values.h"

#include <sys/syscall.h>

#include "base/table.h"

enum {
	CELLS = 1 << 14,
	MAX_TRACKED_STORE = 256, /* bytes */
	LANES = 4,               /* the words of a vector register that are followed */
	SMALL_INTEGER = 1 << 16,
	PROGRAM_REACH = 1 << 28, /* a constant this near the code is taken for an address */
};

struct value {
	uint64_t offset;
	uint32_t symbol;
	uint16_t room;  /* for REGION_ALLOCATED: the bytes that are sure to belong to it */
	uint8_t region; /* of the symbol */
	bool is_integer;
};

/* What some bytes of memory are known to hold. */
struct cell {
	struct value value;
	uint64_t offset;
	uint32_t symbol;
	uint32_t time;
	uint8_t size; /* 0 when it is empty */
	bool is_saved_register;
};

struct thread_values {
	bool is_set;
	struct value registers[X86_REGISTERS][LANES];
	struct value thread_pointer;
	bool counts_down;
	bool is_allocating;
	struct value allocator_stack; /* rsp on entry */
	uint16_t asked;
};

struct machine {
	enum reading reading;
	uint32_t symbols;
	uint32_t time; /* counts the steps from 1 */
	VEC(struct thread_values) threads;
	struct thread_values *thread;
	struct executed *step;
	struct window_values *out;

	struct latest_stores {
		uint32_t symbol, time;
		uint32_t other_time; /* of the latest through any other symbol */
	} latest[REGION_COUNT];
	struct cell cells[CELLS];
};

static struct value fresh(struct machine *machine, enum memory_region region)
{
	return (struct value){ .symbol = ++machine->symbols, .region = region };
}

static struct value constant(uint64_t number)
{
	return (struct value){ .offset = number, .region = REGION_FIXED };
}

static bool is_from_stack(struct value value)
{
	return value.region == REGION_STACK || value.region == REGION_NEAR_STACK;
}

static struct value add(struct machine *machine, struct value a, struct value b)
{
	struct value sum = a.symbol ? a : b;
	if (a.symbol && b.symbol)
		sum = fresh(machine, is_from_stack(a) || is_from_stack(b) ? REGION_NEAR_STACK : REGION_UNKNOWN);
	else
		sum.offset = a.offset + b.offset;
	sum.is_integer = a.symbol || b.symbol ? (a.is_integer || (!a.symbol && a.offset < SMALL_INTEGER)) &&
							(b.is_integer || (!b.symbol && b.offset < SMALL_INTEGER))
					      : a.is_integer && b.is_integer;
	return sum;
}

static struct value multiply(struct machine *machine, struct value value, uint64_t factor)
{
	if (factor == 1)
		return value;
	value = value.symbol ? fresh(machine, REGION_UNKNOWN) : constant(value.offset * factor);
	value.is_integer = true;
	return value;
}

/* The low `size` bytes. */
static struct value narrow(struct machine *machine, struct value value, size_t size)
{
	if (size >= WORD_BYTES)
		return value;
	if (!value.symbol)
		return constant(value.offset & ((1ULL << 8 * size) - 1));
	value = fresh(machine, REGION_UNKNOWN);
	value.is_integer = true;
	return value;
}

static struct value general(const struct machine *machine, uint8_t number)
{
	return number < X86_GENERAL_REGISTERS ? machine->thread->registers[number][0] : constant(0);
}

static struct access access_at(struct value address, uint64_t size)
{
	struct access access = { (int64_t)address.offset, address.symbol, MIN(size, UNKNOWN_EXTENT), address.region };
	if (address.region == REGION_ALLOCATED &&
	    (address.offset > address.room || size > address.room - address.offset))
		access.region = REGION_UNKNOWN;
	return access;
}

static struct access evaluate(struct machine *machine, const struct address_form *form, bool is_repeated)
{
	if (!form->size)
		return (struct access){ 0 };
	if (form->is_opaque || (is_repeated && machine->thread->counts_down))
		return access_at(fresh(machine, REGION_UNKNOWN), form->size);

	struct value address = general(machine, form->base), count = general(machine, X86_RCX);
	if (form->index != X86_NONE)
		address = add(machine, address, multiply(machine, general(machine, form->index), form->scale));
	if (form->is_thread_local)
		address = add(machine, address, machine->thread->thread_pointer);
	address.offset += (uint64_t)form->displacement;
	if (!is_repeated)
		return access_at(address, form->size);
	return access_at(address,
			 count.symbol || count.offset > UNKNOWN_EXTENT ? UNKNOWN_EXTENT : count.offset * form->size);
}

static struct cell *cell_at(struct machine *machine, uint32_t symbol, uint64_t offset)
{
	return &machine->cells[(symbol * 0x9e3779b1ULL + offset) % CELLS];
}

static bool may_have_changed(const struct machine *machine, const struct cell *cell, enum memory_region region)
{
	if (machine->reading == READING_LIKELY || cell->is_saved_register)
		return false;
	for (enum memory_region other = 0; other < REGION_COUNT; other++) {
		const struct latest_stores *latest = &machine->latest[other];
		if (regions_may_overlap(region, other) &&
		    (latest->symbol == cell->symbol ? latest->other_time : latest->time) >= cell->time)
			return true;
	}
	return false;
}

static void remember(struct machine *machine, const struct access *access, size_t at, size_t size, struct value value)
{
	/* Whatever they store meanwhile, the runtime gives back the frame pointer, and the loader every register. */
	const struct known_instruction *instruction = machine->step->instruction;
	const struct effects *effects = &instruction->effects;
	bool is_saved =
		instruction->is_runtime && effects->store.size && effects->store.base == X86_RSP &&
		(instruction->is_in_loader || (effects->copies->from == X86_RBP && value.region == REGION_STACK));
	uint64_t offset = (uint64_t)access->offset + at;
	*cell_at(machine, access->symbol, offset) =
		(struct cell){ value, offset, access->symbol, machine->time, (uint8_t)size, is_saved };
}

static struct value load(struct machine *machine, size_t at, size_t size)
{
	const struct access *access = &machine->step->load[machine->reading];
	uint64_t offset = (uint64_t)access->offset + at;
	if (access->symbol == machine->thread->thread_pointer.symbol && !offset && size == WORD_BYTES)
		return machine->thread->thread_pointer;

	const struct cell *cell = cell_at(machine, access->symbol, offset);
	if (cell->size >= size && cell->symbol == access->symbol && cell->offset == offset &&
	    !may_have_changed(machine, cell, access->region))
		return cell->size == size ? cell->value : narrow(machine, cell->value, size);
	struct value value = fresh(machine, REGION_UNKNOWN);
	value.is_integer = size < WORD_BYTES;
	remember(machine, access, at, size, value);
	return value;
}

static void note_store(struct machine *machine, uint32_t symbol, enum memory_region region)
{
	struct latest_stores *latest = &machine->latest[region];
	*latest = (struct latest_stores){ symbol, machine->time,
					  latest->symbol == symbol ? latest->other_time : latest->time };
}

static void forget_memory(struct machine *machine)
{
	note_store(machine, ++machine->symbols, REGION_UNKNOWN);
}

static void overwrite(struct machine *machine, const struct access *access)
{
	if (access->size > MAX_TRACKED_STORE)
		forget_memory(machine);
	else
		note_store(machine, access->symbol, access->region);
	for (int at = 1 - WORD_BYTES; at < MIN(access->size, MAX_TRACKED_STORE); at++) {
		uint64_t offset = (uint64_t)access->offset + (uint64_t)at;
		struct cell *cell = cell_at(machine, access->symbol, offset);
		if (cell->offset == offset && cell->symbol == access->symbol && at + cell->size > 0)
			cell->size = 0;
	}
}

static struct value fetch(struct machine *machine, uint8_t place, size_t at, size_t size)
{
	if (place == X86_MEMORY)
		return load(machine, at, size);
	if (place == X86_CONSTANT)
		return narrow(machine, constant((uint64_t)machine->step->instruction->effects.constant), size);
	if (place == X86_NONE)
		return constant(0);
	if (at % WORD_BYTES || at / WORD_BYTES >= LANES)
		return fresh(machine, REGION_UNKNOWN);
	return narrow(machine, machine->thread->registers[place][at / WORD_BYTES], size);
}

static enum value_trait trait_of(const struct machine *machine, struct value value)
{
	if (value.region == REGION_STACK || value.region == REGION_THREAD_LOCAL)
		return TRAIT_GOOD_POINTER;
	if (value.region == REGION_ALLOCATED)
		return TRAIT_ALLOCATED;
	if (!value.symbol && value.offset < SMALL_INTEGER)
		return TRAIT_SMALL_INTEGER;
	if (value.is_integer)
		return TRAIT_INTEGER;
	bool is_near = value.offset - machine->step->instruction->ip + PROGRAM_REACH < 2ULL * PROGRAM_REACH;
	return !value.symbol && is_near ? TRAIT_GOOD_POINTER : TRAIT_UNKNOWN;
}

static struct value compute_sum(struct machine *machine, const struct effects *effects)
{
	const struct address_form *sum = &effects->sum;
	struct value base = fetch(machine, sum->base, 0, effects->result_size);
	struct value index = fetch(machine, sum->index, 0, effects->result_size);
	if (machine->reading == READING_LIKELY) {
		machine->step->traits[0] = trait_of(machine, base);
		machine->step->traits[1] = trait_of(machine, index);
	}

	if (sum->scale && sum->index != X86_NONE)
		base = add(machine, base, multiply(machine, index, sum->scale));
	else if (index.symbol && index.symbol == base.symbol)
		base = constant(base.offset - index.offset);
	else if (index.symbol)
		base = fresh(machine, is_from_stack(base) ? REGION_NEAR_STACK : REGION_UNKNOWN);
	else
		base.offset -= index.offset;
	base.offset += (uint64_t)sum->displacement;
	return base;
}

static struct value compute(struct machine *machine, const struct effects *effects)
{
	if (effects->operation == OPERATION_SUM)
		return compute_sum(machine, effects);
	if (effects->operation == OPERATION_SCALE)
		return multiply(machine, fetch(machine, effects->sum.index, 0, effects->result_size),
				(uint64_t)effects->constant);
	struct value value = fetch(machine, effects->result, 0, effects->result_size);
	if (!value.symbol)
		return constant(value.offset & (uint64_t)effects->constant);
	return fresh(machine, is_from_stack(value) ? REGION_NEAR_STACK : REGION_UNKNOWN);
}

struct result {
	uint8_t place, at, size;
	struct value value;
};

/* What the instruction is known to write. Returns how many there are. */
static size_t find_results(struct machine *machine, const struct effects *effects, struct result ret[2 * LANES])
{
	if (effects->may_not_write || effects->is_repeated)
		return 0;
	if (effects->operation >= OPERATION_SUM && effects->operation <= OPERATION_MASK) {
		*ret = (struct result){ effects->result, 0, effects->result_size,
					narrow(machine, compute(machine, effects), effects->result_size) };
		return 1;
	}

	size_t count = 0;
	for (const struct byte_copy *copy = effects->copies; copy < effects->copies + effects->copy_count; copy++) {
		for (uint8_t at = 0; at < copy->size && at < LANES * WORD_BYTES; at += WORD_BYTES) {
			uint8_t size = MIN(copy->size - at, WORD_BYTES);
			ret[count++] = (struct result){ copy->to, copy->to_offset + at, size,
							fetch(machine, copy->from, copy->from_offset + at, size) };
		}
	}
	if (count && effects->operation == OPERATION_EXTEND) {
		uint64_t sign = 1ULL << (8 * ret->size - 1);
		ret->value = ret->value.symbol ? fresh(machine, REGION_UNKNOWN)
					       : narrow(machine, constant((ret->value.offset ^ sign) - sign),
							effects->result_size);
		ret->value.is_integer = true;
	}
	return count;
}

static void replace_registers(struct machine *machine, uint64_t registers, enum memory_region region, size_t first_lane)
{
	for (; registers; registers &= registers - 1) {
		int number = __builtin_ctzll(registers);
		for (size_t lane = first_lane; lane < (number < X86_GENERAL_REGISTERS ? 1 : LANES); lane++)
			machine->thread->registers[number][lane] = fresh(machine, region);
	}
}

/* A call that reads into a buffer most likely wrote there. */
static struct access system_call_store(struct machine *machine, struct access anywhere)
{
	struct value number = general(machine, X86_RAX), size = general(machine, X86_RDX);
	bool reads = number.offset == SYS_read || number.offset == SYS_pread64 || number.offset == SYS_recvfrom;
	if (!number.symbol && number.offset == SYS_arch_prctl)
		machine->thread->thread_pointer = fresh(machine, REGION_THREAD_LOCAL);
	if (machine->reading == READING_PROVEN || number.symbol || !reads)
		return anywhere;
	return access_at(general(machine, X86_RSI), size.symbol ? UNKNOWN_EXTENT : size.offset);
}

static void execute(struct machine *machine, const struct effects *effects)
{
	struct thread_values *thread = machine->thread;
	struct access *store = &machine->step->store[machine->reading];
	machine->step->load[machine->reading] = evaluate(machine, &effects->load, effects->is_repeated);
	*store = evaluate(machine, &effects->store, effects->is_repeated);
	if (effects->operation == OPERATION_SYSTEM_CALL)
		*store = system_call_store(machine, *store);

	struct result results[2 * LANES];
	size_t count = find_results(machine, effects, results);
	struct value frame = general(machine, X86_RBP);
	enum memory_region region = REGION_UNKNOWN;
	for (uint64_t reads = effects->reads % REGISTER_BIT(X86_GENERAL_REGISTERS); reads; reads &= reads - 1)
		region = is_from_stack(general(machine, (uint8_t)__builtin_ctzll(reads))) ? REGION_NEAR_STACK : region;

	struct value *stack = thread->registers[X86_RSP];
	stack->offset += (uint64_t)effects->stack_change;
	replace_registers(machine, effects->writes, region, effects->first_written / WORD_BYTES);
	if (store->size)
		overwrite(machine, store);
	for (const struct result *result = results; result < results + count; result++) {
		bool fills_lane =
			result->place < X86_XMM0 ? effects->end_written == WORD_BYTES : result->size == WORD_BYTES;
		if (result->place == X86_MEMORY)
			remember(machine, store, result->at, result->size, result->value);
		else if (fills_lane)
			thread->registers[result->place][result->at / WORD_BYTES] = result->value;
	}
	if (effects->is_leave)
		*stack = add(machine, frame, constant(WORD_BYTES));
	if (stack->region <= REGION_NEAR_STACK)
		stack->region = REGION_STACK;
	if (effects->sets_direction)
		thread->counts_down = effects->sets_direction > 0;
}

static int enter_allocator(struct machine *machine, enum heap_role role, size_t step)
{
	struct thread_values *thread = machine->thread;
	struct value first = general(machine, X86_RDI), second = general(machine, X86_RSI);
	if (role >= HEAP_REALLOCATE && machine->reading == READING_LIKELY && first.symbol &&
	    !VEC_PUSH(&machine->out->releases, (struct release){ step, first.symbol }))
		return -ENOMEM;
	if (role == HEAP_FREE || thread->is_allocating)
		return 0;

	struct value size = role == HEAP_REALLOCATE ? second : first;
	if (role == HEAP_ALLOCATE_ARRAY)
		size = second.symbol ? second : multiply(machine, first, second.offset);
	thread->is_allocating = true;
	thread->allocator_stack = general(machine, X86_RSP);
	thread->asked = size.symbol ? 0 : MIN(size.offset, UNKNOWN_EXTENT - 1);
	return 0;
}

static void return_from_allocator(struct machine *machine)
{
	struct thread_values *thread = machine->thread;
	struct value stack = general(machine, X86_RSP);
	if (stack.symbol != thread->allocator_stack.symbol ||
	    (int64_t)(stack.offset - thread->allocator_stack.offset) < 0)
		return;
	thread->is_allocating = false;
	if (stack.offset == thread->allocator_stack.offset) {
		thread->registers[X86_RAX][0] = fresh(machine, REGION_ALLOCATED);
		thread->registers[X86_RAX][0].room = thread->asked;
	}
}

static void forget_thread(struct machine *machine)
{
	*machine->thread =
		(struct thread_values){ .is_set = true, .thread_pointer = fresh(machine, REGION_THREAD_LOCAL) };
	replace_registers(machine, REGISTER_BIT(X86_REGISTERS) - 1, REGION_UNKNOWN, 0);
	machine->thread->registers[X86_RSP][0].region = REGION_STACK;
	forget_memory(machine);
}

static int run_window(struct machine *machine, struct window *window)
{
	for (size_t i = 0; i < window->steps.count; i++) {
		struct executed *step = machine->step = &window->steps.items[i];
		if (machine->reading == READING_PROVEN && step->thread != window->thread)
			continue;
		machine->thread = TABLE_AT(&machine->threads, step->thread);
		if (!machine->thread)
			return -ENOMEM;
		machine->time++;
		if (!machine->thread->is_set || !step->instruction)
			forget_thread(machine);
		if (!step->instruction)
			continue;

		for (uint8_t n = 0; i + 1 == window->steps.count && machine->reading == READING_LIKELY && n < X86_XMM0;
		     n++)
			machine->out->last_traits[n] = trait_of(machine, general(machine, n));
		if (step->is_concurrent)
			forget_memory(machine);
		if (step->instruction->heap_role && enter_allocator(machine, step->instruction->heap_role, i) < 0)
			return -ENOMEM;
		if (step->instruction->effects.is_return && machine->thread->is_allocating)
			return_from_allocator(machine);
		execute(machine, &step->instruction->effects);
	}
	return 0;
}

int values_find(struct window *window, struct window_values *ret)
{
	int r = 0;
	ret->releases.count = 0;
	for (enum reading reading = 0; r >= 0 && reading < READINGS; reading++) {
		AUTO(freep) struct machine *machine = calloc(1, sizeof(*machine));
		if (!machine)
			return -ENOMEM;
		machine->reading = reading;
		machine->out = ret;
		r = run_window(machine, window);
		VEC_FREE(&machine->threads);
	}
	return r;
}
