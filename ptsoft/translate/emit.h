/* SPDX-License-Identifier: MIT */
/* Writes machine code into a cache. The bytes of each instruction stand beside its name, in Intel's syntax. */
#pragma once

#include "ptsoft/translate/cache.h"

struct emitter {
	struct cache *cache;
	uint8_t *at;
};

/* As a ModRM byte numbers them. */
enum register_number {
	RAX,
	RCX,
	RDX,
	RBP = 5,
	RSI,
	RDI,
	R11 = 11,
};

enum {
	STATE_R11 = STATE_REGISTERS + OFFSET_r11,
	JMP_REL32 = 0xe9,
	CALL_REL32 = 0xe8,
	JUMP_SIZE = 5,
};

#define EMIT(emitter, ...)                                                 \
	do {                                                               \
		static const uint8_t emitted[] = { __VA_ARGS__ };          \
		__builtin_memcpy((emitter)->at, emitted, sizeof(emitted)); \
		(emitter)->at += sizeof(emitted);                          \
	} while (0)

/* An instruction whose last operand is gs:[offset]. Its bytes end in a ModRM that asks for a SIB. */
#define EMIT_STATE(emitter, offset, ...)                \
	do {                                            \
		EMIT(emitter, 0x65, __VA_ARGS__, 0x25); \
		emit_32(emitter, offset);               \
	} while (0)

static inline uint32_t emit_offset(const struct emitter *emitter)
{
	return emitter->at - emitter->cache->code;
}

static inline void emit_8(struct emitter *emitter, uint8_t value)
{
	*emitter->at++ = value;
}

static inline void emit_32(struct emitter *emitter, uint32_t value)
{
	__builtin_memcpy(emitter->at, &value, sizeof(value));
	emitter->at += sizeof(value);
}

static inline void emit_64(struct emitter *emitter, uint64_t value)
{
	__builtin_memcpy(emitter->at, &value, sizeof(value));
	emitter->at += sizeof(value);
}

static inline void emit_rel32(struct emitter *emitter, uint32_t destination)
{
	emit_32(emitter, destination - (emit_offset(emitter) + sizeof(uint32_t)));
}

static inline void emit_jump(struct emitter *emitter, uint32_t destination)
{
	emit_8(emitter, JMP_REL32);
	emit_rel32(emitter, destination);
}

static inline void emit_state_move(struct emitter *emitter, uint8_t opcode, enum register_number number,
				   uint32_t offset)
{
	emit_32(emitter, 0x65 | (0x48 | number >> 3 << 2) << 8 | opcode << 16 | (0x04U | (number & 7) << 3) << 24);
	emit_8(emitter, 0x25);
	emit_32(emitter, offset);
}

/* mov gs:[offset], register */
static inline void emit_save(struct emitter *emitter, enum register_number number, uint32_t offset)
{
	emit_state_move(emitter, 0x89, number, offset);
}

/* mov register, gs:[offset] */
static inline void emit_restore(struct emitter *emitter, enum register_number number, uint32_t offset)
{
	emit_state_move(emitter, 0x8b, number, offset);
}

/* mov dword gs:[offset], value */
static inline void emit_set_state(struct emitter *emitter, uint32_t offset, uint32_t value)
{
	EMIT_STATE(emitter, offset, 0xc7, 0x04);
	emit_32(emitter, value);
}

/* movabs register, value */
static inline void emit_constant(struct emitter *emitter, enum register_number number, uint64_t value)
{
	emit_8(emitter, 0x48);
	emit_8(emitter, 0xb8 | number);
	emit_64(emitter, value);
}

/* lea r11, [r11+size] */
static inline void emit_advance(struct emitter *emitter, uint8_t size)
{
	EMIT(emitter, 0x4d, 0x8d, 0x5b);
	emit_8(emitter, size);
}

/* A change to code that is running is atomic only within one aligned fetch. These prefixes mean nothing to a branch. */
static inline void emit_align_rel32(struct emitter *emitter, size_t opcode_size)
{
	while (((uintptr_t)emitter->at + opcode_size) % 16 > 16 - sizeof(uint32_t))
		emit_8(emitter, 0x2e);
}
