/* SPDX-License-Identifier: MIT */
#include "ptctl/listing.h"

#include <string.h>

#include "base/text.h"
#include "ptctl/client.h"

void print_text(const char *before, const char *text)
{
	AUTO(freep) char *printable = text && *text ? text_printable(text, strlen(text)) : NULL;
	if (printable)
		printf("%s%s", before, printable);
}

int run_listing(const struct options *options, const struct listing_command *listing)
{
	struct ptbuf_error error;
	AUTO(message_clear) struct message request = request_new(listing->request, options->words[0]);
	AUTO(message_clear) struct message reply = {};
	int r = call_daemon(&request, &reply, &error);
	if (r < 0)
		return session_exit_code(r, &error, options->words[0]);

	struct json_object *items = get_member(reply.json, "items", json_type_array);
	if (options->json) {
		AUTO(json_object_putp) struct json_object *document = json_object_new_object();
		put_number(document, "version", 1);
		json_object_object_add(document, listing->json_key, json_object_get(items));
		puts(json_object_to_json_string_ext(document, JSON_C_TO_STRING_NOSLASHESCAPE));
		return EXIT_SUCCESS;
	}
	for (size_t i = 0; i < list_length(items); i++)
		listing->print(json_object_array_get_idx(items, i), i);
	if (!list_length(items))
		puts(listing->if_empty);
	return EXIT_SUCCESS;
}
