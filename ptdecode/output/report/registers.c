/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/report/registers.h"

#include <inttypes.h>

#include "ptdecode/analysis/origin/effects.h"
#include "ptdecode/analysis/replay/core.h"
#include "ptdecode/output/report/report.h"

enum {
	REGISTERS_IN_A_ROW = 4
};

int registers_read(struct ending *ending, struct decoder *decoder, const char *core_path)
{
	AUTO(core_freep) struct core *core = NULL;
	const struct trace_end *end = ending->thread ? ending->end : NULL;
	uint64_t until;
	int r = core_open(core_path, &core, &decoder->error)
			?: core_check(core, end,
				      end ? spaces_at(decoder->spaces, ending->thread, end->time, &until) : NULL,
				      &decoder->error);
	if (r < 0 || !end)
		return r;

	const struct core_thread *thread = core_thread(core, end->tid);
	struct core_thread at_fault = *thread;
	if (ending->handler && !core_thread_at(core, thread, ending->fault_ip, &at_fault)) {
		decoder_notify(decoder, "%s is from after %s ran, and the fault's registers were not found in it",
			       core_path, ending->handler);
		return 0;
	}
	if (!ending->handler && end->ip && thread->general.rip != end->ip)
		return FAIL(&decoder->error, -EBADMSG,
			    "%s is from another run: it stopped at %#llx, and the trace at %#" PRIx64, core_path,
			    thread->general.rip, end->ip);
	for (size_t i = 0; i < X86_GENERAL_REGISTERS; i++)
		if (!VEC_PUSH(&ending->registers, core_register(&at_fault, x86_dwarf_number((uint8_t)i))))
			return -ENOMEM;
	return 0;
}

/* False when it is not known. */
static bool find_bad_value(const struct ending *ending, uint64_t *ret)
{
	const struct origin *origin = &ending->origin;
	if (!ending->registers.count || !origin->steps.count || origin->operand_register < 0)
		return false;
	*ret = ending->registers.items[origin->operand_register] & origin->operand_mask;
	return true;
}

void report_registers(const struct report *report)
{
	const struct ending *ending = report->ending;
	if (ending->registers.count)
		report_heading(report, "Registers, from the core");
	for (size_t i = 0; i < ending->registers.count; i++)
		writer_printf(report->out, "  %-3s %016" PRIx64 "%s", x86_register_name((uint8_t)i),
			      ending->registers.items[i], (i + 1) % REGISTERS_IN_A_ROW ? "" : "\n");
	uint64_t value;
	if (find_bad_value(ending, &value))
		writer_printf(report->out, "  The bad value is 0x%" PRIx64 ", in %s.\n", value,
			      x86_register_name((uint8_t)ending->origin.operand_register));
}

static void put_hex(struct json_object *object, const char *key, uint64_t value)
{
	char text[sizeof("0xffffffffffffffff")];
	snprintf(text, sizeof(text), "0x%" PRIx64, value);
	put_text(object, key, text);
}

void registers_to_json(const struct ending *ending, struct json_object *crash)
{
	struct json_object *registers = ending->registers.count ? put_object(crash, "registers") : NULL;
	for (size_t i = 0; i < ending->registers.count; i++)
		put_hex(registers, x86_register_name((uint8_t)i), ending->registers.items[i]);
	uint64_t value;
	if (find_bad_value(ending, &value))
		put_hex(crash, "origin_value", value);
}
