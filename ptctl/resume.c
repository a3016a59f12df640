/* SPDX-License-Identifier: MIT */
#include "ptctl/client.h"
#include "ptctl/commands.h"

int run_resume(const struct options *options)
{
	AUTO(message_clear) struct message request = request_new("resume", options->words[0]);
	return run_request(&request);
}
