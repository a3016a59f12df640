/* SPDX-License-Identifier: MIT */
#include "ptctl/client.h"
#include "ptctl/commands.h"

int run_pause(const struct options *options)
{
	AUTO(message_clear) struct message request = request_new("pause", options->words[0]);
	return run_request(&request);
}
