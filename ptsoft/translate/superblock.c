/* SPDX-License-Identifier: MIT */
#include "ptsoft/translate/superblock.h"

#include <string.h>

#include "ptsoft/freestanding/user_memory.h"
#include "ptsoft/translate/filter.h"
#include "ptsoft/translate/regions.h"

enum {
	MAX_CONDITIONALS = 12,
	/* All of a volatile superblock is compared each time that it is entered, however little of it then runs. */
	MAX_VOLATILE_CONDITIONALS = 3,
	MAX_VOLATILE_BYTES = 128,
	VSYSCALL_SPACING = 1024,
	CPUID = 0xa2,
};

/* The page cannot be read. The kernel acts as if each of its three entries were: mov eax, NUMBER; syscall; ret. */
static size_t fetch_vsyscall(uint64_t address, uint8_t *bytes)
{
	static const uint16_t numbers[] = { SYS_gettimeofday, SYS_time, SYS_getcpu };
	size_t index = (address - VSYSCALL_PAGE) / VSYSCALL_SPACING, offset = address % VSYSCALL_SPACING;
	uint16_t number = numbers[index % ARRAY_LENGTH(numbers)];
	const uint8_t code[] = { 0xb8, number & 0xff, number >> 8, 0, 0, 0x0f, 0x05, 0xc3 };
	if (index >= ARRAY_LENGTH(numbers) || offset >= sizeof(code))
		return 0;
	memcpy(bytes, code + offset, sizeof(code) - offset);
	return sizeof(code) - offset;
}

/* Copies what may belong to the superblock. Only its first instruction may reach into a second region. */
static size_t fetch(struct superblock *block)
{
	const struct region *region = code_region_at(block->address), *next;
	if (!region)
		return 0;
	if (region->start == VSYSCALL_PAGE)
		return fetch_vsyscall(block->address, block->bytes);
	block->is_volatile = region_is_volatile(region);
	size_t size = MIN(region->end - block->address, block->is_volatile ? MAX_VOLATILE_BYTES : MAX_SUPERBLOCK_BYTES);
	size = user_copy(block->bytes, (const void *)block->address, size);

	struct insn first;
	if (size >= INSN_MAX_LENGTH || insn_decode(block->bytes, size, &first) || !(next = code_region_at(region->end)))
		return size;
	block->is_volatile |= region_is_volatile(next);
	size = user_copy(block->bytes, (const void *)block->address, INSN_MAX_LENGTH);
	return insn_decode(block->bytes, size, &first) ? first.length : size;
}

/* rol rdi, 3; rol rdi, 13; rol rdi, 61; rol rdi, 51; xchg rbx, rbx */
static bool ends_ptmark_request(const uint8_t *bytes, const struct insn *insn, uint64_t address)
{
	static const uint8_t request[] = { 0x48, 0xc1, 0xc7, 3,    0x48, 0xc1, 0xc7, 13,   0x48, 0xc1,
					   0xc7, 61,   0x48, 0xc1, 0xc7, 51,   0x48, 0x87, 0xdb };
	uint8_t found[sizeof(request)];
	return insn->opcode == 0x87 && insn->length == 3 && bytes[2] == 0xdb &&
	       user_read(found, address + insn->length - sizeof(found), sizeof(found)) &&
	       memcmp(found, request, sizeof(found)) == 0;
}

/* After a call or a serializing instruction, a program expects to see the changes that were made to its code. */
static bool needs_check_after(const struct insn *insn)
{
	return insn->kind == INSN_CALL || insn->kind == INSN_INDIRECT_CALL ||
	       (insn->opcode == CPUID && insn->length == 2);
}

bool superblock_read(const struct soft_settings *settings, uint64_t address, struct superblock *block)
{
	bool has_places = settings->range_count || settings->probe_count;
	block->address = address;
	block->coverage = filter_coverage(settings, address);
	block->is_volatile = block->asks_for_ptmark = false;
	block->size = block->insn_count = 0;
	size_t available = fetch(block), conditionals = 0;

	for (struct insn *insn = block->insns; block->insn_count < MAX_SUPERBLOCK_INSNS; insn++) {
		uint64_t ip = address + block->size;
		const uint8_t *bytes = block->bytes + block->size;
		if (has_places && block->size &&
		    (filter_coverage(settings, ip) != block->coverage || probes_at(settings, ip)))
			break;
		if (!insn_decode(bytes, available - block->size, insn))
			break;
		block->size += insn->length;
		block->insn_count++;
		block->asks_for_ptmark = ends_ptmark_request(bytes, insn, ip);
		conditionals += insn->kind == INSN_CONDITIONAL || insn->kind == INSN_LOOP;
		if (insn->kind >= INSN_JUMP || block->asks_for_ptmark || conditionals == MAX_CONDITIONALS ||
		    (block->is_volatile && (conditionals == MAX_VOLATILE_CONDITIONALS || needs_check_after(insn))))
			break;
	}
	if (!block->insn_count)
		block->size = available;
	return block->insn_count;
}
