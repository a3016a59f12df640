/* SPDX-License-Identifier: MIT */
/* --format insns: each instruction, disassembled, with its function and source line. */
#include <Zydis/Zydis.h>
#include <inttypes.h>

#include "ptdecode/image/lines.h"
#include "ptdecode/output/follow.h"
#include "ptdecode/output/format.h"
#include "ptdecode/output/listing.h"

struct insns {
	struct listing listing;
	ZydisFormatter formatter;
};

struct instruction {
	uint64_t ip;
	const struct function *function;
	uint64_t offset;            /* in the function */
	struct source_frame source; /* `function` is the one that was inlined here, if any */
	char text[256];
};

/* A block's lines, less their prefixes. */
struct block_note {
	const char *text;
	uint32_t sizes[];
};

static void disassemble(const struct insns *insns, const struct flow_block *block, struct instruction *instruction)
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

static void print_text(FILE *lines, const struct instruction *instruction)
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

static void print_json(FILE *lines, const struct instruction *instruction)
{
	AUTO(json_object_putp) struct json_object *object = json_object_new_object();
	json_set_text(object, "type", "instruction");
	json_set_address(object, "address", instruction->ip);
	json_set_text(object, "text", instruction->text);
	json_set_text(object, "function", function_name(instruction->function));
	json_set_text(object, "inlined", instruction->source.function);
	json_set_source(object, &instruction->source);

	size_t size;
	const char *members = json_members(object, &size);
	if (members)
		fwrite(members, 1, size, lines);
	fputs("}\n", lines);
}

static struct block_note *make_note(const struct insns *insns, struct flow_block *block)
{
	AUTO(freep) char *text = NULL;
	size_t size = 0;
	FILE *lines = open_memstream(&text, &size);
	if (!lines)
		return NULL;

	uint32_t sizes[UINT8_MAX];
	uint64_t ip = block->ip;
	for (unsigned i = 0; i < block->instructions; ip += block->sizes[i++]) {
		uint64_t address = ip - block->mapping->bias;
		struct instruction instruction = { .ip = ip,
						   .function = block->function,
						   .offset = address - block->function->start };
		struct source_frame frames[SOURCE_MAX_FRAMES];
		if (image_source_frames(block->mapping->image, address, frames))
			instruction.source = frames[0];
		disassemble(insns, block, &instruction);

		long start = ftell(lines);
		(insns->listing.json ? print_json : print_text)(lines, &instruction);
		sizes[i] = (uint32_t)(ftell(lines) - start);
	}
	if (fclose(lines) != 0)
		return NULL;

	size_t sizes_size = block->instructions * sizeof(*sizes);
	struct block_note *note = flow_note_alloc(block, sizeof(*note) + sizes_size + size);
	if (note)
		note->text = memcpy(mempcpy(note->sizes, sizes, sizes_size), text, size);
	return block->note = note;
}

static int on_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct insns *insns = context;
	struct writer *out = insns->listing.out;
	for (size_t i = 0; i < count; i++) {
		const struct block_note *note = blocks[i]->note ?: make_note(insns, blocks[i]);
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
	listing_event(&((struct insns *)context)->listing, event);
	return 0;
}

static int on_run(void *context, const struct flow_run *run)
{
	struct insns *insns = context;
	insns->listing.run = *run;
	listing_move(&insns->listing, run->thread->tid, run->time);
	return 0;
}

int write_insns(struct job *job)
{
	struct insns insns = { .listing = { .out = &job->out, .json = job->request->json } };
	ZydisFormatterInit(&insns.formatter,
			   job->request->att_syntax ? ZYDIS_FORMATTER_STYLE_ATT : ZYDIS_FORMATTER_STYLE_INTEL);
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
	return follow_all_blocks(job, &sink);
}
