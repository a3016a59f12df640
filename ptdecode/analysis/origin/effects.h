/* SPDX-License-Identifier: MIT */
/* What one instruction does to registers and memory, as far as it takes to follow a value through it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The general registers in the order of their encoding, and then the vector registers. */
enum x86_register {
	X86_RAX,
	X86_RCX,
	X86_RDX,
	X86_RBX,
	X86_RSP,
	X86_RBP,
	X86_RSI,
	X86_RDI,
	X86_R8,
	X86_R9,
	X86_R10,
	X86_R11,
	X86_GENERAL_REGISTERS = 16,
	X86_XMM0 = X86_GENERAL_REGISTERS,
	X86_REGISTERS = X86_XMM0 + 32,

	/* These may stand where a register does. */
	X86_MEMORY = X86_REGISTERS,
	X86_CONSTANT,
	X86_NONE,
};

enum {
	WORD_BYTES = 8,
	VECTOR_BYTES = 64,
	UNKNOWN_EXTENT = UINT16_MAX, /* as a size: any number of bytes upwards */
};

#define REGISTER_BIT(number) (1ULL << (number))

/* base + index * scale + displacement. An address relative to rip has been made absolute. */
struct address_form {
	uint8_t base, index; /* or X86_NONE */
	uint8_t scale;
	bool is_thread_local;
	bool is_opaque; /* the form does not tell the address, as in a gather */
	uint16_t size;  /* of the access; 0 for none */
	int64_t displacement;
};

/* Bytes that move unchanged. */
struct byte_copy {
	uint8_t to, to_offset;
	uint8_t from, from_offset;
	uint8_t size;
};

enum operation {
	OPERATION_OTHER,  /* what it writes is new */
	OPERATION_COPY,   /* `copies` */
	OPERATION_EXTEND, /* copies[0], with its sign */
	OPERATION_SUM,    /* `result` = `sum`, where base and index may be X86_MEMORY, and a scale of 0 subtracts */
	OPERATION_SCALE,  /* `result` = sum.index * `constant` */
	OPERATION_MASK,   /* `result` &= `constant` */
	OPERATION_SELECT, /* a conditional move, whose outcome the trace does not show */
	OPERATION_DIVIDE, /* by copies[0].from */
	OPERATION_SYSTEM_CALL,
};

struct effects {
	uint8_t operation;
	uint8_t copy_count;
	struct byte_copy copies[2];
	uint8_t result; /* a register or X86_MEMORY */
	uint8_t result_size;
	struct address_form sum;
	int64_t constant; /* also what X86_CONSTANT holds */

	uint64_t reads;                     /* a bit for each register whose value goes into the result */
	uint64_t writes;                    /* and for each that changes */
	uint8_t first_written, end_written; /* the bytes that change in those */
	bool may_not_write;                 /* a mask or a condition may leave some as they were */
	struct address_form load, store;

	int8_t stack_change; /* by a push, pop, call or return */
	bool is_call, is_return, is_leave;
	bool is_repeated;      /* a string instruction: the accesses' sizes are those of one element */
	int8_t sets_direction; /* 1 for std, -1 for cld */
	uint8_t target;        /* where an indirect branch has its target: a register, X86_MEMORY or X86_NONE */
};

/* False when the bytes are no 64-bit instruction. */
bool effects_decode(const uint8_t *bytes, size_t size, uint64_t ip, struct effects *ret);

/* "rax", for a general register. */
const char *x86_register_name(uint8_t number);
uint8_t x86_dwarf_number(uint8_t number);
