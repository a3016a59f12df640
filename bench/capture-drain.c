/* SPDX-License-Identifier: MIT */
/* Times ptd's path from a ring to a trace file beside a plain write of the same bytes. bench/capture runs it. */
#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>

#include "base/error.h"
#include "base/units.h"
#include "libptbuf/event.h"
#include "libptbuf/ring.h"
#include "ptd/recording/writer_thread.h"

#define RING_BYTES EVENT_DEFAULT_AUX_BYTES
#define PIECE_BYTES (RING_BYTES / EVENT_WAKEUPS_PER_RING)
#define TARGET_PERCENT 70

enum {
	RUNS = 7
};

struct bench {
	const char *folder;
	uint64_t bytes;
	struct ptbuf_ring *ring;
	sd_event *loop;
	bool is_done;
};

static double seconds_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + (double)now.tv_nsec / NS_PER_S;
}

static struct ptbuf_ring *make_filled_ring(void)
{
	struct ptbuf_ring_options options = { .size = sizeof(options), .aux_bytes = RING_BYTES };
	struct ptbuf_error error;
	struct ptbuf_ring *ring;
	AUTO(closep) int memfd = -1;
	if (ptbuf_ring_create(&options, &ring, &memfd, &error) < 0)
		errx(1, "%s", error.message);
	void *aux = mmap(NULL, RING_BYTES, PROT_WRITE, MAP_SHARED, memfd, ptbuf_ring_control_page(ring)->aux_offset);
	if (aux == MAP_FAILED || getrandom(aux, RING_BYTES, 0) != RING_BYTES)
		err(1, "cannot fill the ring");
	munmap(aux, RING_BYTES);
	return ring;
}

/* The writer costs nothing here, as the CPU's does: the head just moves on over bytes that are already there. */
static struct ptbuf_view next_piece(struct bench *bench)
{
	struct ptbuf_view view;
	struct ptbuf_error error;
	ptbuf_ring_control_page(bench->ring)->aux_head += PIECE_BYTES;
	if (ptbuf_ring_peek(bench->ring, &view, &error) < 0)
		errx(1, "%s", error.message);
	return view;
}

static void write_plainly(struct bench *bench, int fd)
{
	for (uint64_t done = 0; done < bench->bytes; done += PIECE_BYTES) {
		struct ptbuf_view view = next_piece(bench);
		if (writev(fd, view.parts, 2) != (ssize_t)view.size)
			err(1, "cannot write in %s", bench->folder);
		ptbuf_ring_consume(bench->ring, view.size);
	}
}

static void on_caught_up(UNUSED void *context)
{
}

static void on_done(void *context, const struct writer_thread_result *result)
{
	if (result->code < 0)
		errx(1, "%s", result->error.message);
	((struct bench *)context)->is_done = true;
}

static void write_as_trace(struct bench *bench, int fd)
{
	struct trace_setup setup = { .event_count = 1, .has_pt = true };
	struct writer_thread_callbacks callbacks = { .context = bench, .caught_up = on_caught_up, .done = on_done };
	struct ptbuf_error error;
	struct writer_thread *thread;
	if (writer_thread_new(bench->loop, fd, TRACE_LAYOUT_FILE, &setup, &callbacks, &thread, &error) < 0)
		errx(1, "%s", error.message);

	for (uint64_t done = 0; done < bench->bytes; done += PIECE_BYTES) {
		while (writer_thread_is_behind(thread, 4 * RING_BYTES))
			sd_event_run(bench->loop, UINT64_MAX);
		struct ptbuf_view view = next_piece(bench);
		struct record_queue queue = { 0 };
		record_queue_add_piece(&queue, &(struct trace_piece){ .position = view.position,
								      .parts = { view.parts[0], view.parts[1] } });
		ptbuf_ring_consume(bench->ring, view.size);
		writer_thread_send(thread, &queue);
	}
	writer_thread_finish(thread);
	for (bench->is_done = false; !bench->is_done;)
		sd_event_run(bench->loop, UINT64_MAX);
	writer_thread_free(thread);
}

static double measure(struct bench *bench, void (*write_all)(struct bench *, int))
{
	AUTO(closep) int fd = open(bench->folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0)
		err(1, "cannot create a file in %s", bench->folder);
	double start = seconds_now();
	write_all(bench, fd);
	return (double)bench->bytes / MIB / (seconds_now() - start);
}

static int compare_doubles(const void *a, const void *b)
{
	return COMPARE(*(const double *)a, *(const double *)b);
}

static double report(const char *name, double *speeds)
{
	qsort(speeds, RUNS, sizeof(*speeds), compare_doubles);
	printf("%-18s %6.0f MiB/s   (median %.0f)\n", name, speeds[RUNS - 1], speeds[RUNS / 2]);
	return speeds[RUNS - 1];
}

int main(int argc, char **argv)
{
	struct bench bench = { .folder = argv[1] };
	struct ptbuf_error error;
	if (argc != 3)
		errx(2, "usage: FOLDER SIZE");
	if (parse_size(argv[2], &bench.bytes, &error) < 0)
		errx(2, "%s", error.message);
	bench.bytes = ALIGN_UP(MAX(bench.bytes, 1), PIECE_BYTES);
	bench.ring = make_filled_ring();
	if (sd_event_new(&bench.loop) < 0)
		errx(1, "cannot make an event loop");

	double plain[RUNS], trace[RUNS];
	for (int run = 0; run < RUNS; run++) {
		plain[run] = measure(&bench, write_plainly);
		trace[run] = measure(&bench, write_as_trace);
	}
	printf("%s to %s, best of %d alternating runs\n", format_size(bench.bytes).text, bench.folder, RUNS);
	double plain_speed = report("plain write", plain);
	double percent = 100 * report("ring to trace file", trace) / plain_speed;
	printf("%.0f%% of a plain write; the target is %d%%\n", percent, TARGET_PERCENT);
	ptbuf_ring_close(bench.ring);
	sd_event_unref(bench.loop);
	return percent < TARGET_PERCENT;
}
