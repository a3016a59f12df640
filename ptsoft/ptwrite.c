/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/ptwrite.h"

#include "libptbuf/ptmark.h"
#include "libvex_guest_amd64.h"

enum {
	REX_B = 1,
	REX_W = 8,
};

/* F3, perhaps REX, then 0F AE /4. */
struct ptwrite ptwrite_at(Addr address)
{
	const UChar *start = pointer_to(address), *next = start;
	if (*next++ != 0xf3)
		return (struct ptwrite){ 0 };
	UChar rex = (*next & 0xf0) == 0x40 ? *next++ : 0;
	if (next[0] != 0x0f || next[1] != 0xae || (next[2] & 0xf8) != 0xe0)
		return (struct ptwrite){ 0 };

	/* The guest state has the registers in the order of their numbers. */
	UInt number = (next[2] & 7) + (rex & REX_B ? 8 : 0);
	return (struct ptwrite){ .size = next + 3 - start,
				 .value_bytes = rex & REX_W ? 8 : 4,
				 .register_offset = offsetof(VexGuestAMD64State, guest_RAX) + number * sizeof(ULong) };
}

static Bool answer_request(ThreadId id, UWord *arguments, UWord *ret)
{
	(void)id;
	*ret = 1;
	return arguments[0] == PTMARK_SOFT_REQUEST;
}

void ptwrite_declare_needs(void)
{
	VG_(needs_client_requests)(answer_request);
}
