/* SPDX-License-Identifier: MIT */
#include "ptctl/client.h"
#include "ptctl/commands.h"

int run_stop(const struct options *options)
{
	AUTO(message_clear) struct message request = request_new("stop", options->words[0]);
	return run_request(&request);
}
