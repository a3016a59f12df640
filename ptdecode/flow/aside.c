/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/aside.h"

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

static bool add_field(struct asides *asides, const char *name, uint64_t value, bool is_hex)
{
	return VEC_PUSH(&asides->fields, (struct flow_field){ name, value, is_hex });
}

static bool add_number(struct asides *asides, const char *name, uint64_t value)
{
	return add_field(asides, name, value, false);
}

static bool complete(struct asides *asides, enum flow_aside_kind kind, const char *name, bool awaits_fup)
{
	size_t first = TAKE_AND_SET(asides->used_fields, asides->fields.count);
	struct aside aside = { .record = { .kind = kind, .name = name, .field_count = asides->fields.count - first },
			       .first_field = first,
			       .awaits_fup = awaits_fup };
	return VEC_PUSH(&asides->list, aside);
}

static bool add_item(struct asides *asides, unsigned id, uint64_t value)
{
	const char *name = item_names[asides->block_type][id];
	if (!name)
		return true;
	if (asides->block_type != BLOCK_MEMORY || id != MEMORY_LATENCY)
		return add_field(asides, name, value, asides->block_type != BLOCK_BASIC || id != BASIC_TSC);

	/* Newer CPUs put the cache's latency in bits 32 to 47, and the whole instruction's in the low 16. */
	if (value >> 32 == 0)
		return add_number(asides, name, value);
	return add_number(asides, name, value >> 32 & UINT16_MAX) &&
	       add_number(asides, "instruction_latency", value & UINT16_MAX);
}

static bool complete_pebs(struct asides *asides, bool awaits_fup)
{
	if (!complete(asides, FLOW_ASIDE_PEBS, "pebs", awaits_fup))
		return false;
	struct aside *aside = VEC_LAST(&asides->list);
	for (size_t i = aside->first_field; i < asides->fields.count; i++) {
		const struct flow_field *field = &asides->fields.items[i];
		if (field->name == item_names[BLOCK_BASIC][BASIC_IP])
			aside->record.sampled_ip = field->value;
		else if (field->name == item_names[BLOCK_MEMORY][MEMORY_LATENCY])
			aside->record.latency = field->value;
	}
	return true;
}

static bool add_event_data(struct asides *asides, unsigned type, uint64_t value)
{
	static const char *const names[] = { "fault_address", "exit_qualification", "exit_reason" };
	return type >= ARRAY_LENGTH(names) || add_field(asides, names[type], value, true);
}

static bool complete_event(struct asides *asides, unsigned type, uint64_t vector)
{
	const char *name = event_types[type].name;
	return (name || add_number(asides, "type", type)) &&
	       (!event_types[type].has_vector || add_number(asides, "vector", vector)) &&
	       complete(asides, FLOW_ASIDE_EVENT_TRACE, name ?: "event", true);
}

bool asides_feed(struct asides *asides, const struct packet *packet)
{
	uint64_t value = packet->value;
	switch (packet->type) {
	case PACKET_BBP:
		asides->block_type = (uint8_t)value;
		return true;
	case PACKET_BIP:
		return add_item(asides, packet->extra, value);
	case PACKET_BEP:
		return complete_pebs(asides, packet->binds_fup);
	case PACKET_MWAIT:
		return add_field(asides, "hints", value & 0xff, true) &&
		       add_field(asides, "extensions", value >> 32 & 3, true) &&
		       complete(asides, FLOW_ASIDE_POWER, "mwait", true);
	case PACKET_PWRE:
		return add_number(asides, "hardware", value >> 7 & 1) && add_number(asides, "cstate", value >> 12) &&
		       add_number(asides, "sub_cstate", value >> 8 & 15) &&
		       complete(asides, FLOW_ASIDE_POWER, "power-entry", true);
	case PACKET_EXSTOP:
		return complete(asides, FLOW_ASIDE_POWER, "execution-stop", packet->binds_fup);
	case PACKET_PWRX:
		return add_number(asides, "deepest_cstate", value & 15) &&
		       add_number(asides, "last_cstate", value >> 4 & 15) &&
		       add_field(asides, "wake_reason", value >> 8 & 15, true) &&
		       complete(asides, FLOW_ASIDE_POWER, "power-exit", false);
	case PACKET_EVD:
		return add_event_data(asides, packet->extra, value);
	case PACKET_CFE:
		return complete_event(asides, packet->extra, value);
	case PACKET_MODE_EXEC:
		return add_number(asides, "set", packet->extra) &&
		       complete(asides, FLOW_ASIDE_EVENT_TRACE, "interrupt-flag", true);
	case PACKET_OVF:
		asides->fields.count = asides->used_fields;
		return true;
	default:
		return true;
	}
}

void asides_seal(struct asides *asides)
{
	VEC_FOREACH(aside, &asides->list)
		aside->record.fields = aside->record.field_count ? &asides->fields.items[aside->first_field] : NULL;
}

void asides_free(struct asides *asides)
{
	if (!asides)
		return;
	VEC_FREE(&asides->list);
	VEC_FREE(&asides->fields);
	free(asides);
}
