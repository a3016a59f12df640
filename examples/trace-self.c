/* SPDX-License-Identifier: MIT */
/*
 * Traces one of its own functions with Intel PT, and writes the raw packets to standard output.
 *
 *   cc -no-pie -o trace-self trace-self.c $(pkg-config --cflags --libs libptbuf)
 *   ./trace-self >self.pt
 *   ptdecode self.pt --elf trace-self --format profile
 */
#include <errno.h>
#include <stdio.h>

#include <ptbuf.h>

__attribute__((noipa)) static long fibonacci(int n)
{
	return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

static int write_trace(void *output, const struct ptbuf_view *trace, enum ptbuf_loss loss)
{
	for (int i = 0; i < 2; i++)
		if (fwrite(trace->parts[i].iov_base, 1, trace->parts[i].iov_len, output) < trace->parts[i].iov_len)
			return -EIO;
	if (loss != PTBUF_LOSS_NONE)
		fprintf(stderr, "trace-self: some trace was lost\n");
	return 0;
}

static int trace_fibonacci(struct ptbuf_event *event, struct ptbuf_error *error)
{
	struct ptbuf_filter *filter;
	if (ptbuf_filter_parse("filter fibonacci @ /proc/self/exe", &filter, error) < 0)
		return -1;
	size_t count;
	const struct ptbuf_range *ranges = ptbuf_filter_ranges(filter, &count);
	int r = ptbuf_event_set_filter(event, ranges, count, error);
	ptbuf_filter_close(filter);
	if (r < 0 || ptbuf_event_enable(event, error) < 0)
		return -1;

	long result = fibonacci(15);

	/* Longer work would need another thread that polls ptbuf_event_fd() and drains meanwhile. */
	if (ptbuf_event_disable(event, error) < 0)
		return -1;
	fprintf(stderr, "fibonacci(15) = %ld\n", result);
	return ptbuf_event_drain(event, write_trace, stdout, error);
}

int main(void)
{
	struct ptbuf_error error;
	struct ptbuf_pmu *pmu = NULL;
	struct ptbuf_event *event = NULL;
	struct ptbuf_event_options options = { .size = sizeof(options), .scope = PTBUF_SCOPE_THREAD };

	bool failed = ptbuf_pmu_open(NULL, &pmu, &error) < 0 || ptbuf_event_open(pmu, &options, &event, &error) < 0 ||
		      trace_fibonacci(event, &error) < 0;
	if (failed)
		fprintf(stderr, "trace-self: %s\n", error.message);
	ptbuf_event_close(event);
	ptbuf_pmu_close(pmu);
	return failed;
}
