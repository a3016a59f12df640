/* SPDX-License-Identifier: MIT */
/* --format insns: each instruction, disassembled, with its function and source line. */
#include <Zydis/Zydis.h>
#include <inttypes.h>

#include "ptdecode/decoder/selection.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/output/listing/formats.h"
#include "ptdecode/output/listing/listing.h"

struct insn_listing {
	struct listing_writer listing;
	ZydisFormatter formatter;
};

struct listed_instruction {
	uint64_t ip;
	const struct function *function;
	uint64_t offset;            /* in the function */
	struct source_frame source; /* `function` is the one that was inlined here, if any */
	char text[256];
};

/* A block's lines without their time and thread, formatted once and kept in its `note`. */
struct insn_note {
	const char *text;
	uint32_t sizes[]; /* of each line */
};

static void disassemble(const struct insn_listing *insns, const struct flow_block *block,
			struct listed_instruction *instruction)
{
	ZydisDecoder decoder;
	if (block->address_bits == 64)
		ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	else if (block->address_bits == 32)
		ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32);
	else
		ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LEGACY_16, ZYDIS_STACK_WIDTH_16);

	const uint8_t *code;
	size_t size = mapping_code(block->mapping, instruction->ip, &code);
	ZydisDecodedInstruction decoded;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	if (!size || ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, code, size, &decoded, operands)) ||
	    ZYAN_FAILED(ZydisFormatterFormatInstruction(&insns->formatter, &decoded, operands,
							decoded.operand_count_visible, instruction->text,
							sizeof(instruction->text), instruction->ip, NULL)))
		snprintf(instruction->text, sizeof(instruction->text), "(unknown)");
}

static void print_text(FILE *lines, const struct listed_instruction *instruction)
{
	const char *name;
	int length = listing_name(instruction->function, &name);
	fprintf(lines, "%12" PRIx64 "  %-40s", instruction->ip, instruction->text);
	if (instruction->function->kind == FUNCTION_UNKNOWN)
		fprintf(lines, "  %s", basename(image_path(instruction->function->image)));
	else
		fprintf(lines, "  %.*s+0x%" PRIx64, length, name, instruction->offset);
	if (instruction->source.path)
		fprintf(lines, "  %s:%" PRIu32, basename(instruction->source.path), instruction->source.line);
	if (instruction->source.function)
		fprintf(lines, " (in %s, inlined)", instruction->source.function);
	fputc('\n', lines);
}

/* False when memory ran out. */
static bool print_json(FILE *lines, const struct listed_instruction *instruction)
{
	AUTO(json_object_putp) struct json_object *object = json_object_new_object();
	put_text_or_null(object, "type", "instruction");
	json_set_address(object, "address", instruction->ip);
	put_text_or_null(object, "text", instruction->text);
	put_text_or_null(object, "function", function_name(instruction->function));
	put_text_or_null(object, "inlined", instruction->source.function);
	json_set_source(object, &instruction->source);

	size_t size;
	const char *members = json_members(object, &size);
	if (members)
		fwrite(members, 1, size, lines);
	fputs("}\n", lines);
	return members;
}

static struct insn_note *make_note(const struct insn_listing *insns, struct flow_block *block)
{
	AUTO(freep) char *text = NULL;
	size_t size = 0;
	FILE *lines = open_memstream(&text, &size);
	if (!lines)
		return NULL;

	bool is_complete = true;
	uint32_t sizes[UINT8_MAX];
	uint64_t ip = block->ip;
	for (unsigned i = 0; i < block->instructions; ip += block->sizes[i++]) {
		uint64_t address = ip - block->mapping->bias;
		struct listed_instruction instruction = { .ip = ip,
							  .function = block->function,
							  .offset = address - block->function->start };
		struct source_frame frames[SOURCE_MAX_FRAMES];
		if (image_source_frames(block->mapping->image, address, frames))
			instruction.source = frames[0];
		disassemble(insns, block, &instruction);

		long start = ftell(lines);
		if (insns->listing.json)
			is_complete &= print_json(lines, &instruction);
		else
			print_text(lines, &instruction);
		sizes[i] = (uint32_t)(ftell(lines) - start);
	}
	if (fclose(lines) != 0 || !is_complete)
		return NULL;

	size_t sizes_size = block->instructions * sizeof(*sizes);
	struct insn_note *note = flow_note_alloc(block, sizeof(*note) + sizes_size + size);
	if (note)
		note->text = memcpy(mempcpy(note->sizes, sizes, sizes_size), text, size);
	return block->note = note;
}

static int on_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct insn_listing *insns = context;
	struct writer *out = insns->listing.out;
	for (size_t i = 0; i < count; i++) {
		const struct insn_note *note = blocks[i]->note ?: make_note(insns, blocks[i]);
		if (!note)
			return -ENOMEM;
		const char *text = note->text;
		for (unsigned line = 0; line < blocks[i]->instructions; text += note->sizes[line++]) {
			out->next = listing_begin_line(&insns->listing, 0);
			writer_bytes(out, text, note->sizes[line]);
		}
	}
	return 0;
}

static int on_event(void *context, const struct flow_event *event)
{
	listing_event(&((struct insn_listing *)context)->listing, event);
	return 0;
}

static int on_run(void *context, const struct flow_run *run)
{
	listing_begin_run(&((struct insn_listing *)context)->listing, run);
	return 0;
}

int write_insns(struct printer *printer)
{
	struct insn_listing insns = { .listing = { .out = &printer->out, .json = printer->request->json } };
	ZydisFormatterInit(&insns.formatter,
			   printer->request->att_syntax ? ZYDIS_FORMATTER_STYLE_ATT : ZYDIS_FORMATTER_STYLE_INTEL);
	ZydisFormatterSetProperty(&insns.formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
	ZydisFormatterSetProperty(&insns.formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
				  (ZyanUPointer)ZYDIS_PADDING_DISABLED);

	struct flow_sink sink = {
		.detail = FLOW_BLOCKS,
		.wants_functions = true,
		.wants_time = true,
		.context = &insns,
		.run = on_run,
		.event = on_event,
		.blocks = on_blocks,
	};
	return decode_all_blocks(printer->decoder, &sink, printer->request->last);
}
