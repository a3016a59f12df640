/* SPDX-License-Identifier: MIT */
#include "ptd/session/outlet.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/error.h"

#define WAKE_SIGNAL SIGURG

enum {
	RECYCLED_BYTES = 64 * MIB
};

struct embedded_file {
	UT_hash_handle hh;
	struct mapped_file *file;
};

struct outlet {
	int fd;
	enum trace_layout layout;
	struct trace_setup setup;
	struct outlet_hooks hooks;
	struct embedded_file *embedded; /* holds the references, so that the thread never touches a count */
	int news_fd;
	sd_event_source *news;
	pthread_t thread;
	bool has_thread;

	pthread_mutex_t lock; /* for all below */
	pthread_cond_t changed;
	struct batch queue;
	size_t bytes_in_hand; /* taken from the queue but not yet written */
	bool is_awaited, is_finishing, is_abandoned, is_done;
	struct outlet_result result; /* the thread's until is_done */
};

/* Frees a batch whose images are borrowed. */
static void discard(struct batch *batch)
{
	VEC_FOREACH(parcel, &batch->parcels)
		parcel->file = NULL;
	batch_clear(batch);
}

static int write_parcel(struct outlet *outlet, struct trace_writer *writer, const struct parcel *parcel)
{
	struct outlet_result *result = &outlet->result;
	struct ptbuf_error reason;

	switch (parcel->kind) {
	case PARCEL_RECORDS:
		return trace_writer_records(writer, parcel->records.bytes.items, parcel->records.bytes.count,
					    &result->error);
	case PARCEL_PIECE:
		return trace_writer_piece(writer, &parcel->piece, &result->error);
	case PARCEL_ROUND:
		return trace_writer_end_round(writer, &result->error);
	case PARCEL_IMAGE:
		/* A failure of the writer sticks, and the next call reports it. */
		if (mapped_file_embed(parcel->file, writer, &reason) < 0 && !result->warning.message[0])
			error_describe(&result->warning, 0, "%s is not embedded: %s", parcel->file->path,
				       reason.message);
	}
	return 0;
}

/* With the lock held. */
static void tell_of_room(struct outlet *outlet)
{
	if (TAKE_AND_SET(outlet->is_awaited, false))
		eventfd_write(outlet->news_fd, 1);
}

/* At once, so that the next piece is copied while the rest of the batch is written. */
static void release_piece(struct outlet *outlet, struct parcel *parcel)
{
	trace_records_free(&parcel->records);
	pthread_mutex_lock(&outlet->lock);
	outlet->bytes_in_hand -= trace_piece_size(&parcel->piece);
	tell_of_room(outlet);
	pthread_mutex_unlock(&outlet->lock);
}

static int write_batch(struct outlet *outlet, struct trace_writer *writer, struct batch *batch)
{
	if (batch->out_of_memory)
		return FAIL_NO_MEMORY(&outlet->result.error);
	VEC_FOREACH(parcel, &batch->parcels) {
		if (__atomic_load_n(&outlet->is_abandoned, __ATOMIC_RELAXED))
			return -ECANCELED;
		int r = write_parcel(outlet, writer, parcel);
		if (r < 0)
			return r;
		if (parcel->kind == PARCEL_PIECE)
			release_piece(outlet, parcel);
	}
	return trace_writer_flush(writer, &outlet->result.error);
}

/* Waits for something to write. False at the end. */
static bool take_queue(struct outlet *outlet, struct batch *ret)
{
	pthread_mutex_lock(&outlet->lock);
	outlet->bytes_in_hand = 0;
	tell_of_room(outlet);
	while (outlet->queue.parcels.count == 0 && !outlet->queue.out_of_memory && !outlet->is_finishing)
		pthread_cond_wait(&outlet->changed, &outlet->lock);
	*ret = TAKE_AND_SET(outlet->queue, (struct batch){ 0 });
	outlet->bytes_in_hand = ret->bytes;
	pthread_mutex_unlock(&outlet->lock);
	return ret->parcels.count > 0 || ret->out_of_memory;
}

static int write_trace(struct outlet *outlet)
{
	struct ptbuf_error *error = &outlet->result.error;
	AUTO(trace_writer_freep) struct trace_writer *writer = NULL;
	struct batch batch;

	int r = trace_writer_open(outlet->fd, outlet->layout, &outlet->setup, &writer, error);
	while (r == 0 && take_queue(outlet, &batch)) {
		r = write_batch(outlet, writer, &batch);
		discard(&batch);
	}
	if (r < 0 || __atomic_load_n(&outlet->is_abandoned, __ATOMIC_RELAXED))
		return r ?: -ECANCELED;

	r = trace_writer_finish(writer, error);
	outlet->result.bytes = trace_writer_size(writer);
	return r == 0 && outlet->hooks.commit ? outlet->hooks.commit(outlet->hooks.context, error) : r;
}

static void *run_thread(void *context)
{
	struct outlet *outlet = context;
	outlet->result.code = write_trace(outlet);

	pthread_mutex_lock(&outlet->lock);
	outlet->is_done = true;
	pthread_mutex_unlock(&outlet->lock);
	eventfd_write(outlet->news_fd, 1);
	return NULL;
}

static int on_news(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
	struct outlet *outlet = context;
	eventfd_t count;
	eventfd_read(fd, &count);

	pthread_mutex_lock(&outlet->lock);
	bool is_done = outlet->is_done;
	pthread_mutex_unlock(&outlet->lock);
	if (!is_done) {
		outlet->hooks.caught_up(outlet->hooks.context);
		return 0;
	}
	outlet->news = sd_event_source_disable_unref(outlet->news);
	struct outlet_result result = outlet->result;
	outlet->hooks.done(outlet->hooks.context, &result);
	return 0;
}

DEFINE_CLEANUP(struct outlet *, outlet_free)

int outlet_new(sd_event *loop, int fd, enum trace_layout layout, const struct trace_setup *setup,
	       const struct outlet_hooks *hooks, struct outlet **ret, struct ptbuf_error *error)
{
	/* Each piece is a copy. Giving every one back to the kernel would cost more than writing it. */
	mallopt(M_MMAP_THRESHOLD, RECYCLED_BYTES / 2);
	mallopt(M_TRIM_THRESHOLD, RECYCLED_BYTES);

	AUTO(outlet_freep) struct outlet *outlet = malloc(sizeof(*outlet));
	if (!outlet)
		return FAIL_NO_MEMORY(error);
	*outlet = (struct outlet){
		.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0),
		.layout = layout,
		.setup = *setup,
		.hooks = *hooks,
		.news_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
	if (outlet->fd < 0 || outlet->news_fd < 0)
		return FAIL_ERRNO(error, "cannot start writing the trace");

	int r = sd_event_add_io(loop, &outlet->news, outlet->news_fd, EPOLLIN, on_news, outlet);
	errno = r < 0 ? -r : pthread_create(&outlet->thread, NULL, run_thread, outlet);
	if (errno)
		return FAIL_ERRNO(error, "cannot start writing the trace");
	outlet->has_thread = true;
	*ret = TAKE(outlet);
	return 0;
}

static void on_wake_signal(UNUSED int signal)
{
}

/* The thread may be stuck writing to a pipe. Interrupted, it tries again, and finds /dev/null in the pipe's place. */
void outlet_abandon(struct outlet *outlet)
{
	__atomic_store_n(&outlet->is_abandoned, true, __ATOMIC_RELAXED);
	outlet_finish(outlet);

	AUTO(closep) int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
	dup3(nowhere, outlet->fd, O_CLOEXEC);
	sigaction(WAKE_SIGNAL, &(struct sigaction){ .sa_handler = on_wake_signal, .sa_flags = SA_RESTART }, NULL);
	pthread_kill(outlet->thread, WAKE_SIGNAL);
}

void outlet_free(struct outlet *outlet)
{
	if (!outlet)
		return;
	if (outlet->has_thread) {
		if (outlet->news)
			outlet_abandon(outlet);
		pthread_join(outlet->thread, NULL);
	}
	discard(&outlet->queue);

	struct embedded_file *entry = outlet->embedded;
	HASH_CLEAR(hh, outlet->embedded);
	while (entry) {
		mapped_file_unref(entry->file);
		free(TAKE_AND_SET(entry, entry->hh.next));
	}
	sd_event_source_disable_unref(outlet->news);
	closep(&outlet->news_fd);
	closep(&outlet->fd);
	free(outlet);
	malloc_trim(0);
}

/* Takes over the parcel's reference. False when the trace has that image already. */
static bool adopt_image(struct outlet *outlet, struct mapped_file *file, bool *out_of_memory)
{
	struct embedded_file *entry;
	HASH_FIND_PTR(outlet->embedded, &file, entry);
	bool is_new = !entry;
	if (is_new && (entry = malloc(sizeof(*entry)))) {
		entry->file = file;
		HASH_ADD_PTR(outlet->embedded, file, entry);
		if (entry->hh.tbl)
			return true;
		free(entry);
	}
	*out_of_memory |= is_new;
	mapped_file_unref(file);
	return false;
}

void outlet_send(struct outlet *outlet, struct batch *batch)
{
	size_t kept = 0;
	VEC_FOREACH(parcel, &batch->parcels)
		if (parcel->kind != PARCEL_IMAGE || adopt_image(outlet, parcel->file, &batch->out_of_memory))
			batch->parcels.items[kept++] = *parcel;
	batch->parcels.count = kept;

	pthread_mutex_lock(&outlet->lock);
	if (VEC_RESERVE(&outlet->queue.parcels, kept))
		batch_move(&outlet->queue, batch);
	else
		outlet->queue.out_of_memory = true;
	pthread_mutex_unlock(&outlet->lock);
	pthread_cond_signal(&outlet->changed);
	discard(batch);
}

bool outlet_is_behind(struct outlet *outlet, size_t limit)
{
	pthread_mutex_lock(&outlet->lock);
	bool is_behind = outlet->queue.bytes + outlet->bytes_in_hand > limit;
	outlet->is_awaited |= is_behind;
	pthread_mutex_unlock(&outlet->lock);
	return is_behind;
}

void outlet_finish(struct outlet *outlet)
{
	pthread_mutex_lock(&outlet->lock);
	outlet->is_finishing = true;
	pthread_mutex_unlock(&outlet->lock);
	pthread_cond_signal(&outlet->changed);
}
