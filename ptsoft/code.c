/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/code.h"

#include "ptsoft/link.h"
#include "ptsoft/thread.h"
#include "pub_tool_hashtable.h"
#include "pub_tool_rangemap.h"

enum state {
	UNSEEN,
	WRITTEN, /* it may differ from its file, and has not been copied yet */
	FROM_FILE,
	COPIED,
};

/* What ptd was last told that a page holds. Starts like a VgHashNode. */
struct page_copy {
	struct page_copy *next;
	Addr address;
	UChar bytes[SOFT_PAGE_SIZE];
};

static RangeMap *states;
static VgHashTable *copies;

/* Bytes that changed under translations, which must go once VEX is done. Empty when start >= end. */
static Addr stale_start;
static Addr stale_end;

/* A decoder picks the code by the last TSC, so tracing must start anew after the announcement. */
static void announce(struct request *request)
{
	thread_interrupt();
	link_request(request);
}

static Bool is_file_of(Int fd, const NSegment *segment)
{
	struct vg_stat status;
	HChar magic[4];
	return VG_(fstat)(fd, &status) == 0 && status.dev == segment->dev && status.ino == segment->ino &&
	       VG_(read)(fd, magic, sizeof(magic)) == sizeof(magic) &&
	       VG_(memcmp)(magic, "\177ELF", sizeof(magic)) == 0;
}

/* Announces as much of the mapping around `address` as lies in [first, last]. */
static Bool announce_file(Addr address, Addr first, Addr last)
{
	const NSegment *segment = VG_(am_find_nsegment)(address);
	const HChar *path =
		segment && segment->kind == SkFileC && !segment->hasW ? VG_(am_get_filename)(segment) : NULL;
	if (!path || VG_(strlen)(path) >= SOFT_MAX_TAIL)
		return False;
	Int fd = VG_(fd_open)(path, VKI_O_RDONLY | VKI_O_NONBLOCK, 0);
	if (fd < 0)
		return False;

	Bool usable = is_file_of(fd, segment);
	if (usable) {
		first = VG_MAX(first, segment->start);
		last = VG_MIN(last, segment->end);
		announce(&(struct request){
			.message = { .kind = SOFT_MAP_FILE,
				     .map = { first, last - first + 1, segment->offset + (first - segment->start) } },
			.tail = path,
			.tail_size = VG_(strlen)(path),
			.fd = &fd,
		});
		VG_(bindRangeMap)(states, first, last, FROM_FILE);
	}
	VG_(close)(fd);
	return usable;
}

static void mark_changes_stale(const struct page_copy *copy)
{
	const UChar *bytes = pointer_to(copy->address);
	for (UInt i = 0; i < SOFT_PAGE_SIZE; i++) {
		if (bytes[i] == copy->bytes[i])
			continue;
		stale_start = VG_MIN(stale_start, copy->address + i);
		stale_end = VG_MAX(stale_end, copy->address + i + 1);
	}
}

/* [start, end) lies in one page. Data beside the code may change freely: only the code about to run is compared. */
static void announce_copy(Addr start, Addr end, enum state state)
{
	Addr page = VG_PGROUNDDN(start);
	struct page_copy *copy = VG_(HT_lookup)(copies, page);
	if (!copy) {
		copy = VG_(malloc)("ptsoft.page", sizeof(*copy));
		copy->address = page;
		VG_(HT_add_node)(copies, copy);
	}
	if (state != COPIED)
		VG_(bindRangeMap)(states, page, page + SOFT_PAGE_SIZE - 1, COPIED);
	else if (VG_(memcmp)(copy->bytes + (start - page), pointer_to(start), end - start) == 0)
		return;
	else
		mark_changes_stale(copy);

	VG_(memcpy)(copy->bytes, pointer_to(page), SOFT_PAGE_SIZE);
	announce(&(struct request){
		.message = { .kind = SOFT_MAP_CODE, .map = { page, SOFT_PAGE_SIZE, 0 } },
		.tail = copy->bytes,
		.tail_size = SOFT_PAGE_SIZE,
	});
}

/* VEX asks this of each block that it has decoded: a bit for each extent that can change without a system call. */
static UInt prepare_block(void *opaque, VexRegisterUpdates *updates, const VexGuestExtents *extents)
{
	const VgCallbackClosure *closure = opaque;
	Bool is_valgrinds_own = closure->nraddr != closure->readdr;
	UInt changeable = 0;
	(void)updates;
	for (UInt i = 0; i < extents->n_used; i++) {
		Addr end = extents->base[i] + VG_MAX(extents->len[i], 1);
		for (Addr at = extents->base[i]; at < end; at = VG_PGROUNDUP(at + 1)) {
			UWord first, last, state;
			VG_(lookupRangeMap)(&first, &last, &state, states, at);
			if (state == FROM_FILE ||
			    (state == UNSEEN && !is_valgrinds_own && announce_file(at, first, last)))
				continue;
			announce_copy(at, VG_MIN(end, VG_PGROUNDUP(at + 1)), state);
			changeable |= 1U << i;
		}
	}
	return changeable;
}

WRAPPER(VexTranslateResult, LibVEX_Translate, VexTranslateArgs *arguments)
{
	stale_start = ~(Addr)0;
	stale_end = 0;
	arguments->needs_self_check = prepare_block;
	VexTranslateResult result = __real_LibVEX_Translate(arguments);
	/* Were those bytes changed back, an old translation would pass its check while ptd has the new ones. */
	if (stale_start < stale_end)
		VG_(discard_translations)(stale_start, stale_end - stale_start, "ptsoft");
	return result;
}

static void unmapped(Addr start, SizeT size)
{
	if (size)
		VG_(bindRangeMap)(states, start, start + size - 1, UNSEEN);
}

static Bool is_file_backed(Addr address)
{
	const NSegment *segment = VG_(am_find_nsegment)(address);
	return segment && segment->kind == SkFileC;
}

static void mapped(Addr start, SizeT size, Bool readable, Bool writable, Bool executable, ULong debug_info)
{
	(void)readable, (void)executable, (void)debug_info;
	if (size)
		VG_(bindRangeMap)
	(states, start, start + size - 1, writable && is_file_backed(start) ? WRITTEN : UNSEEN);
}

static void moved(Addr from, Addr to, SizeT size)
{
	(void)from;
	mapped(to, size, True, True, True, 0);
}

static void protected(Addr start, SizeT size, Bool readable, Bool writable, Bool executable)
{
	(void)readable, (void)executable;
	if (!size || !writable || !is_file_backed(start))
		return;
	VG_(bindRangeMap)(states, start, start + size - 1, WRITTEN);
	VG_(discard_translations)(start, size, "ptsoft");
}

/* We have no use for symbols, and reading them is most of Valgrind's start-up. */
WRAPPER(ULong, vgPlain_di_notify_mmap, Addr address, Bool allow_own_files, Int fd)
{
	(void)address, (void)allow_own_files, (void)fd;
	return 0;
}

void code_init(void)
{
	states = VG_(newRangeMap)(VG_(malloc), "ptsoft.states", VG_(free), UNSEEN);
	copies = VG_(HT_construct)("ptsoft.copies");
	VG_(track_new_mem_mmap)(mapped);
	VG_(track_die_mem_munmap)(unmapped);
	VG_(track_copy_mem_remap)(moved);
	VG_(track_change_mem_mprotect)(protected);
}
