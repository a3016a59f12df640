/* SPDX-License-Identifier: MIT */
/*
 * Writes a recording of one thread as trace.pt, code.bin and args in the current folder: the form that peers with no
 * perf.data reader take. The file "names" says whose code each line of args is. usage: unpack TRACE
 */
#include <err.h>
#include <inttypes.h>

#include "base/macro.h"
#include "ptdecode/flow/flow.h"
#include "ptdecode/image/store.h"

typedef VEC(const struct mapping *) mapping_set;

static int note_mapping(void *context, const struct flow_block *block, uint64_t executed UNUSED, uint64_t taken UNUSED)
{
	mapping_set *used = context;
	VEC_FOREACH(mapping, used)
		if (*mapping == block->mapping)
			return 0;
	if (!VEC_PUSH(used, block->mapping))
		errx(1, "out of memory");
	return 0;
}

static FILE *create(const char *path)
{
	FILE *file = fopen(path, "we");
	if (!file)
		err(1, "%s", path);
	return file;
}

static void finish(FILE *file)
{
	if (ferror(file) | fclose(file))
		err(1, "cannot write");
}

static void write_code(const mapping_set *used)
{
	FILE *code = create("code.bin"), *args = create("args"), *names = create("names");
	VEC_FOREACH(entry, used) {
		const struct mapping *mapping = *entry;
		long from = ftell(code);
		for (uint64_t address = mapping->start; address < mapping->end;) {
			const uint8_t *bytes;
			size_t size = mapping_code(mapping, address, &bytes);
			size = MIN(size, mapping->end - address);
			address += size ? fwrite(bytes, 1, size, code) : (size_t)(fputc(0, code) == 0);
			if (ferror(code))
				err(1, "code.bin");
		}
		fprintf(args, "--raw code.bin:0x%lx-0x%lx:0x%" PRIx64 "\n", from, ftell(code), mapping->start);
		fprintf(names, "%s\n", image_path(mapping->image));
	}
	finish(code);
	finish(args);
	finish(names);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: unpack TRACE");

	struct ptbuf_error error;
	AUTO(image_store_freep) struct image_store *store = NULL;
	AUTO(trace_closep) struct trace *trace = NULL;
	AUTO(spaces_freep) struct spaces *spaces = NULL;
	mapping_set used = { 0 };
	struct flow_sink sink = { .detail = FLOW_COUNTS, .context = &used, .count = note_mapping };
	struct flow_summary summary;
	if (image_store_new(&store, &error) < 0 || trace_open(argv[1], 1, &trace, &error) < 0 ||
	    spaces_new(store, trace, &spaces, &error) < 0 ||
	    flow_decode(trace, spaces, &(struct flow_options){ 0 }, &sink, &summary, &error) < 0)
		errx(1, "%s", error.message);
	if (trace_stream_count(trace) != 1)
		errx(1, "%s has more than one ring", argv[1]);

	FILE *packets = create("trace.pt");
	VEC_FOREACH(chunk, &trace_stream(trace, 0)->chunks)
		fwrite(chunk->bytes, 1, chunk->size, packets);
	finish(packets);
	write_code(&used);
	VEC_FREE(&used);
	return 0;
}
