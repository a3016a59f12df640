/* SPDX-License-Identifier: MIT */
#include "ptdecode/input/perf_folder.h"

#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/error.h"
#include "ptdecode/input/reader.h"

bool is_perf_folder(const char *path)
{
	char data[PATH_MAX];
	uint8_t start[sizeof(struct perf_pipe_header)];
	if (snprintf(data, sizeof(data), "%s/" PERF_FOLDER_DATA, path) >= (int)sizeof(data))
		return false;
	AUTO(closep) int fd = open_regular_file(data);
	return fd >= 0 && read(fd, start, sizeof(start)) == sizeof(start) &&
	       perf_file_is_recognised((struct cursor){ .next = start, .left = sizeof(start) });
}

static int read_part(struct trace *trace, const char *path, struct ptbuf_error *error)
{
	if (!VEC_RESERVE(&trace->parts, 1))
		return FAIL_NO_MEMORY(error);
	struct input **input = trace->parts.items + trace->parts.count;
	int r = input_open(path, input, error);
	if (r < 0)
		return r;
	trace->parts.count++;

	/* Each file is compressed apart. */
	ZSTD_freeDStream(TAKE(trace->decompressor));
	trace->decompressed.count = 0;
	struct cursor records = input_bytes(*input);
	r = perf_read_records(trace, &records, error);
	if (r < 0 || !records.left)
		return r;
	trace->facts.damaged = true;
	return trace_warn(trace, "%s is damaged or truncated at offset %" PRIu64 ": decoding what is before", path,
			  (uint64_t)(records.next - input_bytes(*input).next)) < 0
		       ? FAIL_NO_MEMORY(error)
		       : 0;
}

int perf_folder_read(struct trace *trace, struct ptbuf_error *error)
{
	char path[PATH_MAX];
	struct stat status;
	snprintf(path, sizeof(path), "%s/kcore_dir", trace->folder);
	if (trace->is_in_perf_folder && stat(path, &status) == 0 &&
	    !(trace->kcore_folder = trace_own(trace, strdup(path))))
		return FAIL_NO_MEMORY(error);

	unsigned count = 0;
	for (; trace->is_in_perf_folder; count++) {
		snprintf(path, sizeof(path), "%s/" PERF_FOLDER_DATA ".%u", trace->folder, count);
		if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
			break;
		int r = status.st_size ? read_part(trace, path, error) : 0;
		if (r < 0)
			return r;
	}
	if (trace->needs_parts && !count)
		return FAIL(error, -ENOENT,
			    "%s is only the header of a perf record --threads: give its whole directory",
			    trace->facts.path);
	return 0;
}

const char *trace_kcore_folder(const struct trace *trace)
{
	return trace->kcore_folder;
}
