/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/packet/cpu_record.h"

#include "base/macro.h"

enum {
	BLOCK_REGISTERS = 1,
	BLOCK_BASIC = 4,
	BLOCK_MEMORY = 5,
	BLOCK_LBR = 8, /* and the two after it */
	BLOCK_XMM = 16,
	BLOCK_TYPES = 32,
	BLOCK_ITEMS = 32,

	BASIC_IP = 0,
	BASIC_TSC = 2,
	MEMORY_LATENCY = 2,
};

#define LBR(n) "lbr" n "_from", "lbr" n "_to", "lbr" n "_info"
#define TEN_LBRS(tens)                                                                                           \
	LBR(tens "0"), LBR(tens "1"), LBR(tens "2"), LBR(tens "3"), LBR(tens "4"), LBR(tens "5"), LBR(tens "6"), \
		LBR(tens "7"), LBR(tens "8"), LBR(tens "9")
#define XMM(n) "xmm" #n "_low", "xmm" #n "_high"

static const char *const item_names[BLOCK_TYPES][BLOCK_ITEMS] = {
	[BLOCK_REGISTERS] = { "rflags", "rip", "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9",
			      "r10", "r11", "r12", "r13", "r14", "r15" },
	[BLOCK_BASIC] = { "ip", "counters", "tsc" },
	[BLOCK_MEMORY] = { "address", "source", "latency", "tsx" },
	[BLOCK_LBR] = { TEN_LBRS("") },
	[BLOCK_LBR + 1] = { TEN_LBRS("1") },
	[BLOCK_LBR + 2] = { TEN_LBRS("2") },
	[BLOCK_XMM] = { XMM(0), XMM(1), XMM(2), XMM(3), XMM(4), XMM(5), XMM(6), XMM(7), XMM(8), XMM(9), XMM(10),
			XMM(11), XMM(12), XMM(13), XMM(14), XMM(15) },
};

static const struct {
	const char *name;
	bool has_vector;
} event_types[32] = {
	[1] = { "interrupt", true },
	[2] = { "iret", false },
	[3] = { "smi", false },
	[4] = { "rsm", false },
	[5] = { "sipi", true },
	[6] = { "init", false },
	[7] = { "vm-entry", false },
	[8] = { "vm-exit", false },
	[9] = { "vm-exit-interrupt", true },
	[10] = { "shutdown", false },
	[12] = { "user-interrupt", true },
	[13] = { "uiret", false },
	[14] = { "software-interrupt", true },
	[15] = { "syscall", false },
};

static bool add_field(struct cpu_records *cpu_records, const char *name, uint64_t value, bool is_hex)
{
	return VEC_PUSH(&cpu_records->fields, (struct flow_field){ name, value, is_hex });
}

static bool add_number(struct cpu_records *cpu_records, const char *name, uint64_t value)
{
	return add_field(cpu_records, name, value, false);
}

static bool complete(struct cpu_records *cpu_records, enum flow_cpu_record_kind kind, const char *name, bool awaits_fup)
{
	size_t first = TAKE_AND_SET(cpu_records->used_fields, cpu_records->fields.count);
	struct cpu_record cpu_record = {
		.record = { .kind = kind, .name = name, .field_count = cpu_records->fields.count - first },
		.first_field = first,
		.awaits_fup = awaits_fup
	};
	return VEC_PUSH(&cpu_records->list, cpu_record);
}

static bool add_item(struct cpu_records *cpu_records, unsigned id, uint64_t value)
{
	const char *name = item_names[cpu_records->block_type][id];
	if (!name)
		return true;
	if (cpu_records->block_type != BLOCK_MEMORY || id != MEMORY_LATENCY)
		return add_field(cpu_records, name, value, cpu_records->block_type != BLOCK_BASIC || id != BASIC_TSC);

	/* Newer CPUs put the cache's latency in bits 32 to 47, and the whole instruction's in the low 16. */
	if (value >> 32 == 0)
		return add_number(cpu_records, name, value);
	return add_number(cpu_records, name, value >> 32 & UINT16_MAX) &&
	       add_number(cpu_records, "instruction_latency", value & UINT16_MAX);
}

static bool complete_pebs(struct cpu_records *cpu_records, bool awaits_fup)
{
	if (!complete(cpu_records, FLOW_CPU_RECORD_PEBS, "pebs", awaits_fup))
		return false;
	struct cpu_record *cpu_record = VEC_LAST(&cpu_records->list);
	for (size_t i = cpu_record->first_field; i < cpu_records->fields.count; i++) {
		const struct flow_field *field = &cpu_records->fields.items[i];
		if (field->name == item_names[BLOCK_BASIC][BASIC_IP])
			cpu_record->record.sampled_ip = field->value;
		else if (field->name == item_names[BLOCK_MEMORY][MEMORY_LATENCY])
			cpu_record->record.latency = field->value;
	}
	return true;
}

static bool add_event_data(struct cpu_records *cpu_records, unsigned type, uint64_t value)
{
	static const char *const names[] = { "fault_address", "exit_qualification", "exit_reason" };
	return type >= ARRAY_LENGTH(names) || add_field(cpu_records, names[type], value, true);
}

static bool complete_event(struct cpu_records *cpu_records, unsigned type, uint64_t vector)
{
	const char *name = event_types[type].name;
	return (name || add_number(cpu_records, "type", type)) &&
	       (!event_types[type].has_vector || add_number(cpu_records, "vector", vector)) &&
	       complete(cpu_records, FLOW_CPU_RECORD_EVENT_TRACE, name ?: "event", true);
}

bool cpu_records_feed(struct cpu_records *cpu_records, const struct packet *packet)
{
	uint64_t value = packet->value;
	switch (packet->type) {
	case PACKET_BBP:
		cpu_records->block_type = (uint8_t)value;
		return true;
	case PACKET_BIP:
		return add_item(cpu_records, packet->extra, value);
	case PACKET_BEP:
		return complete_pebs(cpu_records, packet->binds_fup);
	case PACKET_MWAIT:
		return add_field(cpu_records, "hints", value & 0xff, true) &&
		       add_field(cpu_records, "extensions", value >> 32 & 3, true) &&
		       complete(cpu_records, FLOW_CPU_RECORD_POWER, "mwait", true);
	case PACKET_PWRE:
		return add_number(cpu_records, "hardware", value >> 7 & 1) &&
		       add_number(cpu_records, "cstate", value >> 12) &&
		       add_number(cpu_records, "sub_cstate", value >> 8 & 15) &&
		       complete(cpu_records, FLOW_CPU_RECORD_POWER, "power-entry", true);
	case PACKET_EXSTOP:
		return complete(cpu_records, FLOW_CPU_RECORD_POWER, "execution-stop", packet->binds_fup);
	case PACKET_PWRX:
		return add_number(cpu_records, "deepest_cstate", value & 15) &&
		       add_number(cpu_records, "last_cstate", value >> 4 & 15) &&
		       add_field(cpu_records, "wake_reason", value >> 8 & 15, true) &&
		       complete(cpu_records, FLOW_CPU_RECORD_POWER, "power-exit", false);
	case PACKET_EVD:
		return add_event_data(cpu_records, packet->extra, value);
	case PACKET_CFE:
		return complete_event(cpu_records, packet->extra, value);
	case PACKET_MODE_EXEC:
		return add_number(cpu_records, "set", packet->extra) &&
		       complete(cpu_records, FLOW_CPU_RECORD_EVENT_TRACE, "interrupt-flag", true);
	case PACKET_OVF:
		cpu_records->fields.count = cpu_records->used_fields;
		return true;
	default:
		return true;
	}
}

void cpu_records_seal(struct cpu_records *cpu_records)
{
	VEC_FOREACH(cpu_record, &cpu_records->list)
		cpu_record->record.fields =
			cpu_record->record.field_count ? &cpu_records->fields.items[cpu_record->first_field] : NULL;
}

void cpu_records_free(struct cpu_records *cpu_records)
{
	if (!cpu_records)
		return;
	VEC_FREE(&cpu_records->list);
	VEC_FREE(&cpu_records->fields);
	free(cpu_records);
}
