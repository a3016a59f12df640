/* SPDX-License-Identifier: MIT */
/* --format ips: the address of each instruction. A block's lines are formatted once, and kept in its `note`. */
#include "ptdecode/decoder/selection.h"
#include "ptdecode/output/listing/formats.h"

enum {
	ADDRESS_DIGITS = 16,
	LINE_SIZE = ADDRESS_DIGITS + 1,
};

static char *format_block(struct flow_block *block)
{
	char *text = flow_note_alloc(block, block->instructions * LINE_SIZE + COPY_WIDTH);
	if (!text)
		return NULL;

	char *next = text;
	uint64_t ip = block->ip;
	for (unsigned i = 0; i < block->instructions; ip += block->sizes[i++]) {
		next = append_hex(next, ip, ADDRESS_DIGITS);
		*next++ = '\n';
	}
	return text;
}

static int write_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct writer *out = context;
	for (size_t i = 0; i < count; i++) {
		struct flow_block *block = blocks[i];
		if (UNLIKELY(!block->note) && !(block->note = format_block(block)))
			return -ENOMEM;
		size_t size = block->instructions * LINE_SIZE;
		out->next = copy_padded(writer_reserve(out, size), block->note, size);
	}
	return 0;
}

int write_ips(struct printer *printer)
{
	struct flow_sink sink = { .detail = FLOW_BLOCKS, .context = &printer->out, .blocks = write_blocks };
	return decode_all_blocks(printer->decoder, &sink, printer->request->last);
}
