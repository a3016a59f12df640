/* SPDX-License-Identifier: MIT */
#include "ptsoft/translate/cache.h"

#include <sys/resource.h>

#include "ptsoft/freestanding/pages.h"
#include "ptsoft/translate/emit.h"

#define MAX_CODE_BYTES (128 * MIB)
#define MIN_CODE_BYTES (512 * KIB)
#define STARTING_BYTES (64 * KIB)
#define SMALL_PAGES_BYTES MIB
#define LOW_BYTES PAGE_UP(PAGE_BYTES + SLOT_COUNT * sizeof(uint64_t))

enum {
	BYTES_PER_BUCKET = 16, /* of the program's code. Near addresses share the pages of the table */
	CODE_PER_BUCKET = 512, /* the sizes of the tables follow from that of the code */
	CODE_PER_ENTRY = 192,
	CODE_PER_MARK = 32,
	SHARE_OF_LIMIT = 64,        /* of a limit on the address space, for the code */
	SUPERBLOCK_RESERVE = 32768, /* more bytes of code, stubs or marks than one superblock can need */
	POPULATE_WRITE = 23,        /* of madvise(). It only saves page faults, so Linux before 5.14 may refuse it */
	FORWARD_BYTES = 48,         /* a forwarding jump and its stub */
};

static uint32_t code_size_within_limits(void)
{
	struct rlimit space = { .rlim_cur = RLIM_INFINITY }, data = space;
	SYSCALL(SYS_getrlimit, RLIMIT_AS, &space);
	SYSCALL(SYS_getrlimit, RLIMIT_DATA, &data);
	uint32_t size = MAX_CODE_BYTES;
	while (size > MIN_CODE_BYTES && size > MIN(space.rlim_cur, data.rlim_cur) / SHARE_OF_LIMIT)
		size /= 2;
	return size;
}

static void emit_leave(struct emitter *emitter, const void *runtime_entry)
{
	EMIT(emitter, 0xff, 0x25, 0, 0, 0, 0); /* jmp [rip] */
	emit_64(emitter, (uint64_t)runtime_entry);
}

static uint8_t *emit_plain_exit(struct emitter *emitter, enum plain_exit exit, const void *runtime_entry)
{
	uint8_t *start = emitter->at;
	emit_set_state(emitter, STATE_EXIT, exit);
	emit_leave(emitter, runtime_entry);
	return start;
}

static void emit_shared_exits(struct cache *cache, const void *runtime_entry)
{
	struct emitter emitter = { cache, cache->code + PLAIN_EXIT_COUNT };
	cache->indirect_miss = emit_plain_exit(&emitter, EXIT_INDIRECT_MISS, runtime_entry) - cache->code;
	cache->return_miss = emit_plain_exit(&emitter, EXIT_RETURN_MISS, runtime_entry) - cache->code;
	cache->leave = emit_offset(&emitter);
	emit_leave(&emitter, runtime_entry);
	cache->code_used = emit_offset(&emitter);

	emitter.at = cache->low;
	cache->no_return = (uint64_t)emit_plain_exit(&emitter, EXIT_RETURN_MISS, runtime_entry);
	uint64_t *slot = cache->slots, count = SLOT_COUNT;
	__asm__ volatile("rep stosq" : "+D"(slot), "+c"(count) : "a"(cache->code + cache->indirect_miss) : "memory");
}

/*
 * For a table that fills from its start. Even starting a program takes its first pages, which are quicker to get in one
 * call than by a fault for each. Only a large program needs enough for huge pages.
 */
static void prepare_pages(uint8_t *table, size_t size)
{
	SYSCALL(SYS_madvise, table, MIN(size, STARTING_BYTES), POPULATE_WRITE);
	if (size > SMALL_PAGES_BYTES)
		SYSCALL(SYS_madvise, table + SMALL_PAGES_BYTES, size - SMALL_PAGES_BYTES, MADV_HUGEPAGE);
}

struct cache *cache_new(const struct soft_settings *settings, const void *runtime_entry)
{
	const int all = PROT_READ | PROT_WRITE | PROT_EXEC;
	uint32_t code_size = code_size_within_limits();
	struct cache layout = {
		.settings = *settings,
		.code_size = code_size,
		.stubs_start = code_size / 8 * 5,
		.stubs_used = code_size / 8 * 5,
		.bucket_mask = code_size / CODE_PER_BUCKET - 1,
		.entry_count = 1,
		.max_entries = code_size / CODE_PER_ENTRY,
		.max_marks = code_size / CODE_PER_MARK,
	};
	size_t buckets_at = PAGE_UP(sizeof(layout));
	size_t entries_at = buckets_at + PAGE_UP((layout.bucket_mask + 1) * sizeof(*layout.buckets));
	size_t marks_at = entries_at + PAGE_UP(layout.max_entries * sizeof(*layout.entries));
	size_t code_at = marks_at + PAGE_UP(layout.max_marks * sizeof(*layout.marks));
	layout.mapped_size = code_at + code_size;

	uint8_t *memory = pages_allocate(layout.mapped_size, all);
	if (!memory)
		return NULL;
	uint8_t *low = pages_map(NULL, LOW_BYTES, all, MAP_32BIT);
	if (!low) {
		SYSCALL(SYS_munmap, memory, layout.mapped_size);
		return NULL;
	}
	SYSCALL(SYS_madvise, memory, layout.mapped_size, MADV_DONTDUMP);
	SYSCALL(SYS_madvise, low, LOW_BYTES, MADV_DONTDUMP);
	SYSCALL(SYS_madvise, low, LOW_BYTES, POPULATE_WRITE);
	prepare_pages(memory + entries_at, marks_at - entries_at);
	prepare_pages(memory + marks_at, code_at - marks_at);
	prepare_pages(memory + code_at, layout.stubs_start);
	prepare_pages(memory + code_at + layout.stubs_start, code_size - layout.stubs_start);

	struct cache *cache = (struct cache *)memory;
	*cache = layout;
	cache->buckets = (uint32_t *)(memory + buckets_at);
	cache->entries = (struct cache_entry *)(memory + entries_at);
	cache->marks = (struct mark *)(memory + marks_at);
	cache->code = memory + code_at;
	cache->low = low;
	cache->slots = (uint64_t *)(low + PAGE_BYTES);
	for (uint32_t i = 0; i < settings->probe_count; i++)
		cache->has_timed_probes |= settings->probes[i].min_ticks != 0;
	emit_shared_exits(cache, runtime_entry);
	return cache;
}

void cache_free(struct cache *cache)
{
	SYSCALL(SYS_munmap, cache->low, LOW_BYTES);
	SYSCALL(SYS_munmap, cache, cache->mapped_size);
}

bool cache_has_room(const struct cache *cache)
{
	/* It must stay possible to invalidate every entry. */
	return cache->stubs_used + cache->entry_count * FORWARD_BYTES + SUPERBLOCK_RESERVE < cache->code_size &&
	       cache->code_used + SUPERBLOCK_RESERVE < cache->stubs_start && cache->entry_count < cache->max_entries &&
	       cache->mark_count + SUPERBLOCK_RESERVE / sizeof(struct mark) < cache->max_marks;
}

bool cache_holds(const struct cache *cache, uint64_t pc)
{
	return pc - (uint64_t)cache->code < cache->code_size || pc - (uint64_t)cache->low < PAGE_BYTES;
}

static uint32_t *bucket_of(const struct cache *cache, uint64_t address)
{
	return &cache->buckets[address / BYTES_PER_BUCKET & cache->bucket_mask];
}

struct cache_entry *cache_find(const struct cache *cache, uint64_t address)
{
	uint32_t index = __atomic_load_n(bucket_of(cache, address), __ATOMIC_ACQUIRE);
	while (index && cache->entries[index].address != address)
		index = cache->entries[index].next;
	return index ? &cache->entries[index] : NULL;
}

void cache_prefetch(const struct cache *cache, uint64_t address)
{
	__builtin_prefetch(bucket_of(cache, address));
}

struct cache_entry *cache_add(struct cache *cache, uint64_t address)
{
	uint32_t *bucket = bucket_of(cache, address), index = cache->entry_count++;
	cache->entries[index] = (struct cache_entry){ .address = address, .next = *bucket };
	__atomic_store_n(bucket, index, __ATOMIC_RELEASE);
	return &cache->entries[index];
}

uint32_t cache_add_exit(struct cache *cache, struct cache_exit exit)
{
	uint32_t record = cache->stubs_used, stub = record + sizeof(exit);
	__builtin_memcpy(cache->code + record, &exit, sizeof(exit));
	struct emitter emitter = { cache, cache->code + stub };
	emit_set_state(&emitter, STATE_EXIT, record);
	emit_jump(&emitter, cache->leave);
	cache->stubs_used = emit_offset(&emitter);
	return stub;
}

void cache_link(struct cache *cache, uint32_t site, uint32_t destination)
{
	uint32_t displacement = destination - (site + sizeof(uint32_t));
	__asm__ volatile("movl %1, %0" : "=m"(*(uint8_t(*)[4])(cache->code + site)) : "r"(displacement) : "memory");
}

/*
 * All the dead superblocks of one address lead to one jump, so that no chain of them grows. That jump is an exit like
 * any other. Its stub is the last thing before it.
 */
static void unlink_forward(struct cache *cache, struct cache_entry *entry)
{
	enum {
		STUB_SIZE = 17
	};
	if (entry->forward) {
		cache_link(cache, entry->forward + 1, entry->forward - STUB_SIZE);
		return;
	}
	/* Stubs are 32 bytes, so this rel32 is never split between two fetches. */
	entry->forward = cache->stubs_used + sizeof(struct cache_exit) + STUB_SIZE;
	uint32_t stub = cache_add_exit(
		cache,
		(struct cache_exit){ .target = entry->address, .site = entry->forward + 1, .kind = EXIT_FALL_THROUGH });
	emit_jump(&(struct emitter){ cache, cache->code + entry->forward }, stub);
	cache->stubs_used += FORWARD_BYTES - sizeof(struct cache_exit) - STUB_SIZE;
}

static void invalidate_entry(struct cache *cache, struct cache_entry *entry)
{
	uint32_t code = entry->code, jump = code - HEADER_SIZE + HEADER_JUMP_AT;
	__atomic_store_n(&entry->code, 0, __ATOMIC_RELAXED);
	unlink_forward(cache, entry);
	cache_link(cache, jump + 1, entry->forward);
	/* The first instruction has at least two bytes, so no thread is in the middle of these. */
	uint16_t short_jump = 0xeb | (uint8_t)(jump - (code + 2)) << 8;
	__asm__ volatile("movw %1, %0" : "=m"(*(uint8_t(*)[2])(cache->code + code)) : "r"(short_jump) : "memory");

	const struct mark *first = cache->marks + entry->first_mark;
	for (const struct mark *mark = first; mark < first + entry->mark_count; mark++)
		if (mark->kind == MARK_LANDING)
			__atomic_store_n(cache->code + mark->offset, 0, __ATOMIC_RELAXED);
}

void cache_invalidate(struct cache *cache, uint64_t start, uint64_t end)
{
	uint64_t first = (start - MIN(start, MAX_SUPERBLOCK_BYTES)) / BYTES_PER_BUCKET;
	uint64_t last = MIN((end - 1) / BYTES_PER_BUCKET, first + cache->bucket_mask);
	for (uint64_t bucket = first; bucket <= last; bucket++) {
		uint32_t index = cache->buckets[bucket & cache->bucket_mask];
		for (struct cache_entry *entry; index; index = entry->next) {
			entry = &cache->entries[index];
			if (entry->code && entry->address < end && entry->address + entry->size > start)
				invalidate_entry(cache, entry);
		}
	}
}

const struct mark *cache_mark_at(const struct cache *cache, uint64_t pc)
{
	uint64_t offset = pc - (uint64_t)cache->code;
	uint32_t low = 0,
		 high = offset < cache->stubs_start ? __atomic_load_n(&cache->mark_count, __ATOMIC_ACQUIRE) : 0;
	while (low < high) {
		uint32_t middle = low + (high - low) / 2;
		if (cache->marks[middle].offset <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? &cache->marks[low - 1] : NULL;
}
