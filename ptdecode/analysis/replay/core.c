/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/replay/core.h"

#include <fcntl.h>
#include <gelf.h>
#include <inttypes.h>
#include <string.h>
#include <sys/procfs.h>
#include <sys/ucontext.h>

#include "ptdecode/image/debug_info.h"

enum {
	CONTEXT_ALIGNMENT = 16,
	MAX_HANDLER_STACK = 1 << 18,
	MAX_CONTEXT_SIZE = 1024, /* up to the floating-point state, which the kernel puts right above it */
};

struct core {
	const char *path;
	int fd;
	Elf *elf;
	int32_t pid;
	uint64_t entry; /* of the program */
	VEC(GElf_Phdr) memory;
	VEC(struct core_thread) threads;
};

void core_free(struct core *core)
{
	elf_end(core->elf);
	closep(&core->fd);
	VEC_FREE(&core->memory);
	VEC_FREE(&core->threads);
	free(core);
}

static int read_note(struct core *core, const GElf_Nhdr *note, const uint8_t *bytes)
{
	if (note->n_type == NT_PRSTATUS && note->n_descsz == sizeof(struct elf_prstatus)) {
		struct elf_prstatus status;
		memcpy(&status, bytes, sizeof(status));
		struct core_thread thread = { .tid = status.pr_pid, .signal = status.pr_cursig };
		memcpy(&thread.general, status.pr_reg, sizeof(thread.general));
		return VEC_PUSH(&core->threads, thread) ? 0 : -ENOMEM;
	}
	if (note->n_type == NT_FPREGSET && note->n_descsz == sizeof(struct user_fpregs_struct) && core->threads.count) {
		memcpy(&VEC_LAST(&core->threads)->floating, bytes, note->n_descsz);
		VEC_LAST(&core->threads)->has_floating = true;
	}
	if (note->n_type == NT_PRPSINFO && note->n_descsz == sizeof(struct elf_prpsinfo))
		memcpy(&core->pid, bytes + offsetof(struct elf_prpsinfo, pr_pid), sizeof(core->pid));
	for (size_t at = 0; note->n_type == NT_AUXV && at + sizeof(Elf64_auxv_t) <= note->n_descsz;
	     at += sizeof(Elf64_auxv_t)) {
		Elf64_auxv_t entry;
		memcpy(&entry, bytes + at, sizeof(entry));
		core->entry = entry.a_type == AT_ENTRY ? entry.a_un.a_val : core->entry;
	}
	return 0;
}

static int read_segment(struct core *core, const GElf_Phdr *segment)
{
	if (segment->p_type == PT_LOAD)
		return VEC_PUSH(&core->memory, *segment) ? 0 : -ENOMEM;
	Elf_Data *notes = segment->p_type == PT_NOTE ? elf_getdata_rawchunk(core->elf, (int64_t)segment->p_offset,
									    segment->p_filesz, ELF_T_NHDR)
						     : NULL;
	GElf_Nhdr note;
	size_t name, description;
	int r = 0;
	for (size_t next = 0; r >= 0 && notes && (next = gelf_getnote(notes, next, &note, &name, &description));)
		r = read_note(core, &note, (const uint8_t *)notes->d_buf + description);
	return r;
}

int core_open(const char *path, struct core **ret, struct ptbuf_error *error)
{
	AUTO(core_freep) struct core *core = calloc(1, sizeof(*core));
	if (!core)
		return -ENOMEM;
	*core = (struct core){ .path = path, .fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) };
	if (core->fd < 0)
		return FAIL_ERRNO(error, "cannot read %s", path);

	elf_version(EV_CURRENT);
	core->elf = elf_begin(core->fd, ELF_C_READ, NULL);
	GElf_Ehdr header;
	size_t count;
	if (!gelf_getehdr(core->elf, &header) || header.e_type != ET_CORE || header.e_machine != EM_X86_64 ||
	    elf_getphdrnum(core->elf, &count) != 0)
		return FAIL(error, -ENOEXEC, "%s is no core file of an x86-64 program: unpack it if it is compressed",
			    path);
	GElf_Phdr segment;
	for (size_t i = 0; i < count && gelf_getphdr(core->elf, (int)i, &segment); i++)
		if (read_segment(core, &segment) < 0)
			return -ENOMEM;
	if (!core->threads.count)
		return FAIL(error, -ENOEXEC, "%s holds no registers: it may have been cut short by ulimit -c", path);
	*ret = TAKE(core);
	return 0;
}

int core_check(const struct core *core, const struct trace_end *end, const struct space *space,
	       struct ptbuf_error *error)
{
	const struct core_thread *thread = core->threads.items;
	if (!end || !end->crashed)
		return FAIL(error, -EBADMSG, "%s is from another run: the trace does not end in a crash", core->path);
	if (core->pid != end->pid || !core_thread(core, end->tid))
		return FAIL(error, -EBADMSG,
			    "%s is from another run: it is of process %d, and the trace's crash is of %d", core->path,
			    core->pid, end->pid);
	if (thread->signal != end->signal && thread->signal != end->last_signal)
		return FAIL(error, -EBADMSG, "%s is from another run: its signal is %d, and the trace's is %d",
			    core->path, thread->signal, end->signal);
	if (core->entry && !space_find(space, core->entry))
		return FAIL(error, -EBADMSG, "%s is from another run: its program is at another address, %#" PRIx64,
			    core->path, core->entry);
	return 0;
}

const struct core_thread *core_thread(const struct core *core, int32_t tid)
{
	VEC_FOREACH(thread, &core->threads)
		if (thread->tid == tid)
			return thread;
	return NULL;
}

#define AT(name) offsetof(struct core_thread, general.name)
static const uint8_t offsets_by_dwarf_number[] = { AT(rax), AT(rdx), AT(rcx), AT(rbx), AT(rsi), AT(rdi),
						   AT(rbp), AT(rsp), AT(r8),  AT(r9),  AT(r10), AT(r11),
						   AT(r12), AT(r13), AT(r14), AT(r15), AT(rip) };

uint64_t core_register(const struct core_thread *thread, unsigned number)
{
	uint64_t value;
	memcpy(&value, (const uint8_t *)thread + offsets_by_dwarf_number[number], sizeof(value));
	return value;
}

size_t core_read(const struct core *core, uint64_t address, void *ret, size_t size)
{
	VEC_FOREACH(segment, &core->memory) {
		uint64_t within = address - segment->p_vaddr;
		if (within >= segment->p_filesz)
			continue;
		ssize_t done = pread(core->fd, ret, MIN(size, segment->p_filesz - within),
				     (off_t)(segment->p_offset + within));
		return (size_t)MAX(done, 0);
	}
	return 0;
}

uint64_t core_word(const struct core *core, uint64_t address)
{
	uint64_t value;
	return core_read(core, address, &value, sizeof(value)) == sizeof(value) ? value : 0;
}

uint64_t signal_context_slot(uint64_t context, unsigned number)
{
	static const uint8_t slots[] = { REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
					 REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP };
	return context + offsetof(ucontext_t, uc_mcontext.gregs) + slots[number] * sizeof(greg_t);
}

static uint64_t find_signal_context(const struct core *core, const struct core_thread *thread, uint64_t ip)
{
	uint64_t found = 0, bottom = thread->general.rsp & -(uint64_t)CONTEXT_ALIGNMENT, saved;
	for (uint64_t context = bottom;
	     context - bottom < MAX_HANDLER_STACK &&
	     core_read(core, signal_context_slot(context, DWARF_RIP), &saved, sizeof(saved)) == sizeof(saved);
	     context += CONTEXT_ALIGNMENT) {
		if (saved != ip)
			continue;
		/* A copy that the handler made points at the state of the original. */
		uint64_t floating = core_word(core, context + offsetof(ucontext_t, uc_mcontext.fpregs));
		if (floating - context > MAX_CONTEXT_SIZE || floating - context < offsetof(ucontext_t, uc_sigmask))
			continue;
		if (found)
			return 0;
		found = context;
	}
	return found;
}

bool core_thread_at(const struct core *core, const struct core_thread *thread, uint64_t ip, struct core_thread *ret)
{
	*ret = *thread;
	if (thread->general.rip == ip)
		return true;
	uint64_t context = find_signal_context(core, thread, ip);
	if (!context)
		return false;
	for (unsigned i = 0; i <= DWARF_RIP; i++)
		core_read(core, signal_context_slot(context, i), (uint8_t *)ret + offsets_by_dwarf_number[i],
			  sizeof(greg_t));
	ret->general.eflags = core_word(core, context + offsetof(ucontext_t, uc_mcontext.gregs[REG_EFL]));
	uint64_t floating = core_word(core, context + offsetof(ucontext_t, uc_mcontext.fpregs));
	ret->has_floating = core_read(core, floating, &ret->floating, sizeof(ret->floating)) == sizeof(ret->floating);
	return true;
}
