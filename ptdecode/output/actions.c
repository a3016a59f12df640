/* SPDX-License-Identifier: MIT */
/* --pack and --extract */
#include "ptdecode/image/pack.h"
#include "ptdecode/output/format.h"

static int pack(struct job *job)
{
	int r = job_next_trace(job);
	return r < 0 ? r : spaces_pack(job->spaces, job->request->output_path ?: "-", &job->error);
}

static int extract(struct job *job)
{
	int r = job_next_trace(job);
	return r < 0 ? r : spaces_extract(job->spaces, job->request->extract_directory, &job->error);
}

const struct format pack_action = {
	.name = "--pack", .write = pack, .takes = TAKES_SAMPLES, .is_binary = true, .opens_own_output = true
};
const struct format extract_action = {
	.name = "--extract", .write = extract, .takes = TAKES_SAMPLES, .opens_own_output = true
};
