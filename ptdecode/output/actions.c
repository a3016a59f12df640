/* SPDX-License-Identifier: MIT */
/* --pack and --extract, which copy a trace's code and decode nothing, and --gdb. */
#include "ptdecode/image/pack/pack.h"
#include "ptdecode/output/format.h"
#include "ptdecode/output/gdb/formats.h"

static int pack(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	int r = decoder_next_trace(decoder);
	return r < 0 ? r : spaces_pack(decoder->spaces, printer->request->output_path ?: "-", &decoder->error);
}

static int extract(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	int r = decoder_next_trace(decoder);
	return r < 0 ? r : spaces_extract(decoder->spaces, printer->request->extract_directory, &decoder->error);
}

const struct format pack_action = {
	.name = "--pack", .write = pack, .takes = TAKES_SAMPLES, .is_binary = true, .opens_own_output = true
};
const struct format extract_action = {
	.name = "--extract", .write = extract, .takes = TAKES_SAMPLES, .opens_own_output = true
};
const struct format gdb_action = {
	.name = "--gdb", .write = serve_gdb, .takes = TAKES_THREAD_AND_TIME | TAKES_CORE, .opens_own_output = true
};
