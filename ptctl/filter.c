/* SPDX-License-Identifier: MIT */
#include "protocol/home.h"
#include "protocol/ranges.h"
#include "ptctl/client.h"
#include "ptctl/commands.h"

int run_filter(const struct options *options)
{
	struct ptbuf_error error;
	AUTO(message_clear) struct message request = request_new("filter", options->words[0]);
	AUTO(freep) char *filter = NULL;
	int r = expand_homes_after_at(options->words[1], &filter, &error);
	put_text(request.json, "filter", filter);
	if (r >= 0)
		r = message_add_ranges(&request, filter, &error);
	return r < 0 ? exit_code(r, &error) : run_request(&request);
}
