/* SPDX-License-Identifier: MIT */
#include <signal.h>

#include "base/text.h"
#include "ptdecode/flow/pages.h"
#include "ptdecode/invocation.h"
#include "ptdecode/options.h"

enum exit_code {
	EXIT_DECODED = 0,
	EXIT_NOT_DECODED = 1,
	EXIT_USAGE = 2,
	EXIT_INCOMPLETE = 3,
	EXIT_DIFFERENT = 4,
};

static enum exit_code print_failure(int failure, const struct ptbuf_error *error, enum exit_code code)
{
	tell_user("%s", failure != -ENOMEM && *error->message ? error->message : strerror(-failure));
	return code;
}

static enum exit_code print_setup_failure(int failure, const struct ptbuf_error *error)
{
	return print_failure(failure, error, failure == -EINVAL ? EXIT_USAGE : EXIT_NOT_DECODED);
}

static enum exit_code exit_code_of(const struct printer *printer)
{
	const struct decoder *decoder = printer->decoder;
	if (decoder->totals.differences) {
		tell_user("the engines differ on %s of %s segments; the first: %s",
			  format_count(decoder->totals.differences).text, format_count(decoder->totals.segments).text,
			  decoder->totals.first_difference.message);
		return EXIT_DIFFERENT;
	}
	if (printer->found_difference)
		return EXIT_DIFFERENT;
	return printer->request->strict && (decoder->gaps.count || decoder->damaged) ? EXIT_INCOMPLETE : EXIT_DECODED;
}

int main(int argc, char **argv)
{
	AUTO(request_free) struct decode_request request;
	struct ptbuf_error error = { 0 };
	int r = options_parse(argc, argv, &request, &error);
	if (r)
		return r == OPTIONS_ANSWERED ? EXIT_DECODED : print_setup_failure(r, &error);

	pages_back_heap();
	AUTO(invocation_free) struct invocation invocation;
	r = invocation_init(&invocation, &request);
	if (r < 0)
		return print_setup_failure(r, &invocation.decoder.error);

	signal(SIGPIPE, SIG_IGN);
	r = invocation_write(&invocation);

	/* A reader that closes the pipe early, such as head, is no failure, unless the whole trace was to be checked.
	 */
	if (r == -EPIPE && !request.strict && !request.decode.flow.verify)
		return EXIT_DECODED;
	return r < 0 ? print_failure(r, &invocation.decoder.error, EXIT_NOT_DECODED)
		     : exit_code_of(&invocation.printer);
}
