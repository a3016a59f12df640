/* SPDX-License-Identifier: MIT */
#include "ptctl/inspect/saved_trace.h"

#include <string.h>
#include <sys/stat.h>

#include "base/error.h"

int saved_trace_find(const char *word, struct saved_trace *ret, struct ptbuf_error *error)
{
	/* A file here that is named like a session is more likely the program than a trace. */
	bool seems_file = word && (strchr(word, '/') || strstr(word, ".bin"));
	ret->path = word;
	if (seems_file && access(word, R_OK) == 0)
		return 0;

	AUTO(message_clear) struct message request = request_new("open", NULL);
	put_text(request.json, "trace", word ? basename(word) : NULL);
	int r = call_daemon(&request, &ret->reply, error);
	struct stat status;
	if (r < 0 && word && stat(word, &status) == 0 && S_ISDIR(status.st_mode))
		return 0;
	if (r == -EPTD_DOWN && seems_file && access(word, R_OK) < 0)
		return FAIL_ERRNO(error, "cannot read %s", word);
	if (r < 0)
		return r;

	ret->path = get_text(ret->reply.json, "path");
	if (ret->path && access(ret->path, R_OK) == 0)
		return 0;
	ret->path = NULL;
	ret->fd = message_fd(&ret->reply, "trace");
	return ret->fd < 0 ? FAIL(error, -EBADF, "ptd sent no trace") : 0;
}
