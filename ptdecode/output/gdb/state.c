/* SPDX-License-Identifier: MIT */
/* Registers and memory. They come from the core, from files or from the stand-in for the stack, or not at all. */
#include <inttypes.h>

#include "base/table.h"
#include "ptdecode/output/gdb/server.h"

enum {
	NOT_GENERAL = UINT8_MAX,
	/* gdb gets these first few at every stop, and asks for the others when it needs them. */
	REGISTERS_AT_A_STOP = 3,
	X87_SLOT = 16,
};

struct gdb_register {
	const char *name;
	const char *type;
	uint8_t size;
	uint8_t count; /* of registers that are numbered after the name; else 0 */
	uint8_t dwarf;
	uint8_t stored;      /* how many bytes the core has of it */
	uint16_t offset;     /* in struct core_thread */
	const char *feature; /* that it is the first of */
};

#define GENERAL(name, type, dwarf) #name, type, 8, 0, dwarf, 8, offsetof(struct core_thread, general.name)
#define SEGMENT(name) #name, "int32", 4, 0, NOT_GENERAL, 4, offsetof(struct core_thread, general.name)
#define X87(name, stored, member, skip) \
	name, "int32", 4, 0, NOT_GENERAL, stored, offsetof(struct core_thread, floating.member) + (skip)

static const struct gdb_register registers[] = {
	{ GENERAL(rip, "code_ptr", DWARF_RIP), "core" },
	{ GENERAL(rsp, "data_ptr", DWARF_RSP), NULL },
	{ GENERAL(rbp, "data_ptr", DWARF_RBP), NULL },
	{ GENERAL(rax, "int64", 0), NULL },
	{ GENERAL(rbx, "int64", 3), NULL },
	{ GENERAL(rcx, "int64", 2), NULL },
	{ GENERAL(rdx, "int64", 1), NULL },
	{ GENERAL(rsi, "int64", 4), NULL },
	{ GENERAL(rdi, "int64", 5), NULL },
	{ GENERAL(r8, "int64", 8), NULL },
	{ GENERAL(r9, "int64", 9), NULL },
	{ GENERAL(r10, "int64", 10), NULL },
	{ GENERAL(r11, "int64", 11), NULL },
	{ GENERAL(r12, "int64", 12), NULL },
	{ GENERAL(r13, "int64", 13), NULL },
	{ GENERAL(r14, "int64", 14), NULL },
	{ GENERAL(r15, "int64", 15), NULL },
	{ SEGMENT(eflags), NULL },
	{ SEGMENT(cs), NULL },
	{ SEGMENT(ss), NULL },
	{ SEGMENT(ds), NULL },
	{ SEGMENT(es), NULL },
	{ SEGMENT(fs), NULL },
	{ SEGMENT(gs), NULL },
	{ "st", "i387_ext", 10, 8, NOT_GENERAL, 10, offsetof(struct core_thread, floating.st_space), NULL },
	{ X87("fctrl", 2, cwd, 0), NULL },
	{ X87("fstat", 2, swd, 0), NULL },
	{ X87("ftag", 0, ftw, 0), NULL }, /* the core has it in another form */
	{ X87("fiseg", 4, rip, 4), NULL },
	{ X87("fioff", 4, rip, 0), NULL },
	{ X87("foseg", 4, rdp, 4), NULL },
	{ X87("fooff", 4, rdp, 0), NULL },
	{ X87("fop", 2, fop, 0), NULL },
	{ "xmm", "uint128", 16, 16, NOT_GENERAL, 16, offsetof(struct core_thread, floating.xmm_space), "sse" },
	{ X87("mxcsr", 4, mxcsr, 0), NULL },
	{ GENERAL(orig_rax, "int64", NOT_GENERAL), "linux" },
	{ GENERAL(fs_base, "int64", NOT_GENERAL), "segments" },
	{ GENERAL(gs_base, "int64", NOT_GENERAL), NULL },
};

void write_target_description(FILE *out)
{
	fputs("<target><architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi>", out);
	for (const struct gdb_register *each = registers; each < registers + ARRAY_LENGTH(registers); each++) {
		if (each->feature)
			fprintf(out, "%s<feature name='org.gnu.gdb.i386.%s'>", each == registers ? "" : "</feature>",
				each->feature);
		for (int i = 0; i < MAX(each->count, 1); i++)
			fprintf(out, "<reg name='%s%.*d' bitsize='%d' type='%s'/>", each->name, each->count != 0, i,
				8 * each->size, each->type);
	}
	fputs("</feature></target>", out);
}

int server_view(struct gdb_server *server)
{
	if (server->viewed == server->selected)
		return 0;
	const struct real_thread *real = TABLE_AT(&server->real, server->selected->thread->index);
	int r = real ? replay_view(&server->replay, server->selected, &server->view) : -ENOMEM;
	if (r >= 0)
		r = stand_in_lay_out(&server->stand_in, &server->view, &real->anchors);
	server->viewed = r < 0 ? NULL : server->selected;
	return r;
}

int server_use_core(struct gdb_server *server, const char *path)
{
	struct replay *replay = &server->replay;
	struct ptbuf_error *error = &replay->decoder->error;
	int r = core_open(path, &server->core, error) ?: server_view(server) ?: core_check(server->core, replay->end, server->view.stack->space, error);
	for (struct replay_thread *thread = replay->threads.items; r >= 0 && thread <= VEC_LAST(&replay->threads);
	     thread++) {
		const struct core_thread *dumped =
			thread->thread ? core_thread(server->core, thread->thread->tid) : NULL;
		if (!dumped)
			continue;
		server->selected = thread;
		r = server_view(server);
		if (r < 0)
			break;
		/* The soft source keeps a thread's own registers in a signal's context while it makes a system call. */
		struct real_thread *real = &server->real.items[thread->thread->index];
		real->is_known = core_thread_at(server->core, dumped, server->view.ip, &real->registers);
		if (real->is_known) {
			r = stand_in_find_anchors(&server->stand_in, &server->view, server->core, &real->registers,
						  &real->anchors);
		} else if (thread == replay->subject && thread->ends_in_kernel) {
			r = FAIL(error, -EBADMSG,
				 "%s is from another run: it stopped at %#llx, and the trace at %#" PRIx64, path,
				 dumped->general.rip, server->view.ip);
		}
	}
	server->selected = replay->subject;
	server->viewed = NULL;
	return r;
}

static bool is_at_core(const struct gdb_server *server)
{
	return server->core && replay_is_at_end(&server->replay);
}

static void reply_register(struct gdb_server *server, const struct gdb_register *wanted, size_t number)
{
	const struct real_thread *dumped = &server->real.items[server->selected->thread->index];
	const struct core_thread *real = is_at_core(server) && dumped->is_known ? &dumped->registers : NULL;
	const struct known_registers *known = &server->stand_in.registers;
	uint8_t bytes[X87_SLOT] = { 0 };
	if (real && wanted->stored && (real->has_floating || wanted->offset < offsetof(struct core_thread, floating))) {
		memcpy(bytes, (const uint8_t *)real + wanted->offset + number * X87_SLOT, wanted->stored);
	} else if (wanted->dwarf == DWARF_RIP) {
		memcpy(bytes, &server->view.ip, wanted->size);
	} else if (wanted->dwarf < DWARF_GENERAL_REGISTERS && known->known & 1U << wanted->dwarf) {
		memcpy(bytes, &known->values[wanted->dwarf], wanted->size);
	} else {
		for (size_t i = 0; i < wanted->size; i++)
			reply_text(&server->link, "xx");
		return;
	}
	reply_hex(&server->link, bytes, wanted->size);
}

int answer_registers(struct gdb_server *server, UNUSED const char *arguments)
{
	int r = server_view(server);
	for (size_t i = 0; r >= 0 && i < REGISTERS_AT_A_STOP; i++)
		reply_register(server, &registers[i], 0);
	return r;
}

int answer_register(struct gdb_server *server, const char *arguments)
{
	int r = server_view(server);
	uint64_t number = take_number(&arguments);
	const struct gdb_register *wanted = registers;
	while (wanted < registers + ARRAY_LENGTH(registers) && number >= MAX(wanted->count, 1U))
		number -= MAX(wanted->count, 1U), wanted++;
	if (r < 0 || wanted == registers + ARRAY_LENGTH(registers)) {
		reply_text(&server->link, REFUSAL);
		return r;
	}

	/* After `finish`, gdb takes an unavailable register for zero and prints that. No reply keeps it from doing so.
	 */
	bool holds_result = !wanted->dwarf || (wanted->count && !number);
	if (holds_result && server->stop.reason == STOP_AT_BREAKPOINT && server->view.has_just_returned &&
	    !server->hides_return_values)
		decoder_notify(server->replay.decoder,
			       "returned values were not recorded, so any that gdb shows here is false: "
			       "use 'set print finish off', or ptctl debug");
	reply_register(server, wanted, number);
	return 0;
}

static size_t read_memory(const struct gdb_server *server, uint64_t address, uint8_t *ret, size_t size)
{
	size_t done = is_at_core(server) ? core_read(server->core, address, ret, size) : 0;
	if (done || (done = stand_in_read(&server->stand_in, address, ret, size)))
		return done;

	const struct mapping *mapping = space_find(server->view.stack->space, address);
	if (!mapping)
		return loaded_read_constant(server->files, address, ret, size);
	/* Data that shares a mapping with code is read only if its file says that it is constant. */
	const uint8_t *code;
	VEC_FOREACH(file, server->files)
		if (file->mapping->image == mapping->image)
			return loaded_read_constant(server->files, address, ret, size);
	done = MIN(mapping_code(mapping, address, &code), size);
	if (done)
		memcpy(ret, code, done);
	return done;
}

int answer_memory(struct gdb_server *server, const char *arguments)
{
	uint8_t bytes[4096];
	uint64_t address = take_number(&arguments), size = take_number(&arguments);
	int r = server_view(server);
	size_t done = r < 0 ? 0 : read_memory(server, address, bytes, MIN(size, sizeof(bytes)));
	if (done)
		reply_hex(&server->link, bytes, done);
	else
		reply_text(&server->link, REFUSAL);
	return r;
}
