/* SPDX-License-Identifier: MIT */
/*
 * Writes a filtered recording of one thread as skl014.pt in the current folder, as a CPU with erratum SKL014 would
 * have: a direct jump or call out of the filter gives a TIP.PGD with no address. It prints the flags for a filter that
 * holds just the code that ran. usage: add_skl014 TRACE <RAW-TRACE
 */
#include <err.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/macro.h"
#include "ptdecode/flow/flow.h"
#include "ptdecode/flow/packet/packet.h"
#include "ptdecode/image/store.h"

struct exits {
	VEC(bool) is_direct; /* for each TIP.PGD */
	enum flow_branch last_branch;
	uint64_t lowest, highest;
};

static int note_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct exits *exits = context;
	for (size_t i = 0; i < count; i++) {
		exits->lowest = MIN(exits->lowest, blocks[i]->ip);
		exits->highest = MAX(exits->highest, blocks[i]->end - 1);
		exits->last_branch = blocks[i]->branch;
	}
	return 0;
}

static int note_event(void *context, const struct flow_event *event)
{
	struct exits *exits = context;
	bool by_branch = event->type == FLOW_EVENT_DISABLED;
	if (event->type == FLOW_EVENT_GAP)
		errx(1, "the trace has a gap");
	if (!by_branch && (event->type != FLOW_EVENT_INTERRUPTED || event->target))
		return 0;
	bool is_direct = by_branch && (exits->last_branch == FLOW_JUMP || exits->last_branch == FLOW_CALL);
	return VEC_PUSH(&exits->is_direct, is_direct) ? 0 : -ENOMEM;
}

static void find_exits(const char *path, struct exits *ret)
{
	struct ptbuf_error error;
	AUTO(image_store_freep) struct image_store *store = NULL;
	AUTO(trace_closep) struct trace *trace = NULL;
	AUTO(spaces_freep) struct spaces *spaces = NULL;
	struct flow_sink sink = { .detail = FLOW_BLOCKS, .context = ret, .blocks = note_blocks, .event = note_event };
	struct flow_summary summary;
	*ret = (struct exits){ .lowest = UINT64_MAX };
	if (image_store_new(&store, &error) < 0 || trace_open(path, 1, &trace, &error) < 0 ||
	    spaces_new(store, trace, &spaces, &error) < 0 ||
	    flow_decode(trace, spaces, &(struct flow_options){ 0 }, &sink, &summary, &error) < 0)
		errx(1, "%s", error.message);
}

/* The address after one that was dropped is written whole, since it may have been compressed against that. */
static void rewrite(struct packet_reader reader, const struct exits *exits, FILE *out)
{
	size_t count = 0;
	bool dropped = false;
	for (struct packet packet; packet_read(&reader, &packet) == PACKET_OK;) {
		const uint8_t *bytes = reader.next - packet.size;
		uint8_t whole[MAX_ADDRESS_PACKET_SIZE];
		if (packet.type == PACKET_TIP_PGD && count++ < exits->is_direct.count &&
		    exits->is_direct.items[count - 1]) {
			fputc(OPCODE_TIP_PGD, out);
			dropped = true;
		} else if (packet_has_address(&packet) && TAKE_AND_SET(dropped, false)) {
			fwrite(whole, 1, packet_write_address(whole, *bytes & OPCODE_IP_MASK, packet.value), out);
		} else {
			fwrite(bytes, 1, packet.size, out);
		}
	}
	if (count != exits->is_direct.count)
		errx(1, "the raw trace has %zu exits, and the recording %zu", count, exits->is_direct.count);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: add_skl014 TRACE <RAW-TRACE");
	struct stat status;
	const uint8_t *bytes =
		fstat(0, &status) < 0 ? MAP_FAILED : mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, 0, 0);
	if (bytes == MAP_FAILED)
		err(1, "cannot map standard input");

	struct exits exits;
	find_exits(argv[1], &exits);
	FILE *out = fopen("skl014.pt", "we");
	if (out)
		rewrite((struct packet_reader){ .next = bytes, .end = bytes + status.st_size }, &exits, out);
	if (!out || ferror(out) | fclose(out))
		err(1, "cannot write skl014.pt");
	printf("--filter:addr0_cfg 1 --filter:addr0_a %#" PRIx64 " --filter:addr0_b %#" PRIx64 "\n", exits.lowest,
	       exits.highest);
	VEC_FREE(&exits.is_direct);
	return 0;
}
