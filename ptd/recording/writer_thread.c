/* SPDX-License-Identifier: MIT */
#include "ptd/recording/writer_thread.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/error.h"

#define WAKE_SIGNAL SIGURG

enum {
	RECYCLED_BYTES = 64 * MIB
};

struct written_image {
	UT_hash_handle hh;
	struct mapped_file *file;
};

/* A reader takes the last IMAGE_NAME with a mapping's inode and path, so one is written whenever that would be wrong.
 */
struct written_name {
	UT_hash_handle hh;
	const struct mapped_file *file;
	char key[]; /* the inode, then the path */
};

struct writer_thread {
	int fd;
	enum trace_layout layout;
	struct trace_setup setup;
	struct writer_thread_callbacks callbacks;
	struct written_image *embedded; /* holds the references, so that the thread never touches a count */
	struct written_name *names;
	int wakeup_fd;
	sd_event_source *wakeup;
	pthread_t id;
	bool has_started;

	pthread_mutex_t lock; /* for all below */
	pthread_cond_t changed;
	struct record_queue queue;
	size_t bytes_taken; /* taken from the queue but not yet written */
	bool is_awaited;    /* the main thread has found it behind, and wants to hear when there is room */
	bool is_finishing, is_abandoned, is_done;
	struct writer_thread_result result; /* the thread's until is_done */
};

/* Frees a queue without releasing its files, whose references have passed to `embedded`. */
static void discard(struct record_queue *queue)
{
	VEC_FOREACH(entry, &queue->entries)
		entry->file = NULL;
	record_queue_clear(queue);
}

static int write_entry(struct writer_thread *thread, struct trace_writer *writer, const struct queue_entry *entry)
{
	struct writer_thread_result *result = &thread->result;
	struct ptbuf_error reason;

	switch (entry->kind) {
	case QUEUED_RECORDS:
		break;
	case QUEUED_PIECE:
		return trace_writer_piece(writer, &entry->piece, &result->error);
	case QUEUED_ROUND:
		return trace_writer_end_round(writer, &result->error);
	case QUEUED_IMAGE:
		/* Only a warning here. If it was the write that failed, the next write fails too. */
		if (mapped_file_embed(entry->file, writer, &reason) < 0 && !result->warning.message[0])
			error_describe(&result->warning, 0, "%s is not embedded: %s", entry->file->path,
				       reason.message);
	}
	return trace_writer_records(writer, entry->records.bytes.items, entry->records.bytes.count, &result->error);
}

/* Call it with the lock held. */
static void tell_of_room(struct writer_thread *thread)
{
	if (TAKE_AND_SET(thread->is_awaited, false))
		eventfd_write(thread->wakeup_fd, 1);
}

/* Frees a piece as soon as it is written, so that the rings can be drained while the rest of the queue is written. */
static void release_piece(struct writer_thread *thread, struct queue_entry *entry)
{
	trace_records_free(&entry->records);
	pthread_mutex_lock(&thread->lock);
	thread->bytes_taken -= trace_piece_size(&entry->piece);
	tell_of_room(thread);
	pthread_mutex_unlock(&thread->lock);
}

static int write_queue(struct writer_thread *thread, struct trace_writer *writer, struct record_queue *queue)
{
	if (queue->out_of_memory)
		return FAIL_NO_MEMORY(&thread->result.error);
	VEC_FOREACH(entry, &queue->entries) {
		if (__atomic_load_n(&thread->is_abandoned, __ATOMIC_RELAXED))
			return -ECANCELED;
		int r = write_entry(thread, writer, entry);
		if (r < 0)
			return r;
		if (entry->kind == QUEUED_PIECE)
			release_piece(thread, entry);
	}
	return trace_writer_flush(writer, &thread->result.error);
}

/* Waits for something to write. False at the end. */
static bool take_queue(struct writer_thread *thread, struct record_queue *ret)
{
	pthread_mutex_lock(&thread->lock);
	thread->bytes_taken = 0;
	tell_of_room(thread);
	while (thread->queue.entries.count == 0 && !thread->queue.out_of_memory && !thread->is_finishing)
		pthread_cond_wait(&thread->changed, &thread->lock);
	*ret = TAKE_AND_SET(thread->queue, (struct record_queue){ 0 });
	thread->bytes_taken = ret->bytes;
	pthread_mutex_unlock(&thread->lock);
	return ret->entries.count > 0 || ret->out_of_memory;
}

static int write_trace(struct writer_thread *thread)
{
	struct ptbuf_error *error = &thread->result.error;
	AUTO(trace_writer_freep) struct trace_writer *writer = NULL;
	struct record_queue queue;

	int r = trace_writer_open(thread->fd, thread->layout, &thread->setup, &writer, error);
	while (r == 0 && take_queue(thread, &queue)) {
		r = write_queue(thread, writer, &queue);
		discard(&queue);
	}
	if (r < 0 || __atomic_load_n(&thread->is_abandoned, __ATOMIC_RELAXED))
		return r ?: -ECANCELED;

	r = trace_writer_finish(writer, error);
	thread->result.bytes = trace_writer_size(writer);
	return r == 0 && thread->callbacks.commit ? thread->callbacks.commit(thread->callbacks.context, error) : r;
}

static void *run_thread(void *context)
{
	struct writer_thread *thread = context;
	thread->result.code = write_trace(thread);

	pthread_mutex_lock(&thread->lock);
	thread->is_done = true;
	pthread_mutex_unlock(&thread->lock);
	eventfd_write(thread->wakeup_fd, 1);
	return NULL;
}

static int on_wakeup(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
	struct writer_thread *thread = context;
	eventfd_t count;
	eventfd_read(fd, &count);

	pthread_mutex_lock(&thread->lock);
	bool is_done = thread->is_done;
	pthread_mutex_unlock(&thread->lock);
	if (!is_done) {
		thread->callbacks.caught_up(thread->callbacks.context);
		return 0;
	}
	thread->wakeup = sd_event_source_disable_unref(thread->wakeup);
	struct writer_thread_result result = thread->result;
	thread->callbacks.done(thread->callbacks.context, &result);
	return 0;
}

DEFINE_CLEANUP(struct writer_thread *, writer_thread_free)

int writer_thread_new(sd_event *loop, int fd, enum trace_layout layout, const struct trace_setup *setup,
		      const struct writer_thread_callbacks *callbacks, struct writer_thread **ret,
		      struct ptbuf_error *error)
{
	/* Each piece is malloc()ed. Have glibc reuse that memory: mapping it anew would cost more than writing the
	 * piece. */
	mallopt(M_MMAP_THRESHOLD, RECYCLED_BYTES / 2);
	mallopt(M_TRIM_THRESHOLD, RECYCLED_BYTES);

	AUTO(writer_thread_freep) struct writer_thread *thread = malloc(sizeof(*thread));
	if (!thread)
		return FAIL_NO_MEMORY(error);
	*thread = (struct writer_thread){
		.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0),
		.layout = layout,
		.setup = *setup,
		.callbacks = *callbacks,
		.wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
	if (thread->fd < 0 || thread->wakeup_fd < 0)
		return FAIL_ERRNO(error, "cannot start writing the trace");

	int r = sd_event_add_io(loop, &thread->wakeup, thread->wakeup_fd, EPOLLIN, on_wakeup, thread);
	errno = r < 0 ? -r : pthread_create(&thread->id, NULL, run_thread, thread);
	if (errno)
		return FAIL_ERRNO(error, "cannot start writing the trace");
	thread->has_started = true;
	*ret = TAKE(thread);
	return 0;
}

static void on_wake_signal(UNUSED int signal)
{
}

/* The thread may be stuck writing to a pipe. Interrupted, it tries again, and finds /dev/null in the pipe's place. */
void writer_thread_abandon(struct writer_thread *thread)
{
	__atomic_store_n(&thread->is_abandoned, true, __ATOMIC_RELAXED);
	writer_thread_finish(thread);

	AUTO(closep) int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
	dup3(nowhere, thread->fd, O_CLOEXEC);
	sigaction(WAKE_SIGNAL, &(struct sigaction){ .sa_handler = on_wake_signal, .sa_flags = SA_RESTART }, NULL);
	pthread_kill(thread->id, WAKE_SIGNAL);
}

void writer_thread_free(struct writer_thread *thread)
{
	if (!thread)
		return;
	if (thread->has_started) {
		if (thread->wakeup)
			writer_thread_abandon(thread);
		pthread_join(thread->id, NULL);
	}
	discard(&thread->queue);

	struct written_image *entry = thread->embedded;
	HASH_CLEAR(hh, thread->embedded);
	while (entry) {
		mapped_file_unref(entry->file);
		free(TAKE_AND_SET(entry, entry->hh.next));
	}
	struct written_name *name = thread->names;
	HASH_CLEAR(hh, thread->names);
	while (name)
		free(TAKE_AND_SET(name, name->hh.next));
	sd_event_source_disable_unref(thread->wakeup);
	closep(&thread->wakeup_fd);
	closep(&thread->fd);
	free(thread);
	malloc_trim(0);
}

/* Takes over the reference to `file`. False when the trace has that image already. */
static bool adopt_image(struct writer_thread *thread, struct mapped_file *file, bool *out_of_memory)
{
	struct written_image *entry;
	HASH_FIND_PTR(thread->embedded, &file, entry);
	bool is_new = !entry;
	if (is_new && (entry = malloc(sizeof(*entry)))) {
		entry->file = file;
		HASH_ADD_PTR(thread->embedded, file, entry);
		if (entry->hh.tbl)
			return true;
		free(entry);
	}
	*out_of_memory |= is_new;
	mapped_file_unref(file);
	return false;
}

/* NULL when memory ran out. */
static struct written_name *name_of(struct writer_thread *thread, const struct mapped_file *file)
{
	const uint64_t *inode = &file->identity.mapped_inode;
	size_t length = strlen(file->path), key_size = sizeof(*inode) + length;
	AUTO(freep) struct written_name *name = calloc(1, sizeof(*name) + key_size);
	if (!name)
		return NULL;
	memcpy(mempcpy(name->key, inode, sizeof(*inode)), file->path, length);

	struct written_name *known;
	HASH_FIND(hh, thread->names, name->key, key_size, known);
	if (known)
		return known;
	HASH_ADD_KEYPTR(hh, thread->names, name->key, key_size, name);
	return name->hh.tbl ? TAKE(name) : NULL;
}

/* Leaves in the entry what the trace lacks: the image, its name, or both. False when that is nothing. */
static bool prepare_image(struct writer_thread *thread, struct queue_entry *entry, bool *out_of_memory)
{
	struct written_name *name = name_of(thread, entry->file);
	if (!name || (name->file != entry->file && mapped_file_add_name(entry->file, &entry->records) < 0))
		*out_of_memory = true;
	else
		name->file = entry->file;
	if (adopt_image(thread, entry->file, out_of_memory))
		return true;
	*entry = (struct queue_entry){ .kind = QUEUED_RECORDS, .records = entry->records };
	return entry->records.bytes.count > 0;
}

void writer_thread_send(struct writer_thread *thread, struct record_queue *queue)
{
	size_t kept = 0;
	VEC_FOREACH(entry, &queue->entries)
		if (entry->kind != QUEUED_IMAGE || prepare_image(thread, entry, &queue->out_of_memory))
			queue->entries.items[kept++] = *entry;
	queue->entries.count = kept;

	pthread_mutex_lock(&thread->lock);
	if (VEC_RESERVE(&thread->queue.entries, kept))
		record_queue_move(&thread->queue, queue);
	else
		thread->queue.out_of_memory = true;
	pthread_mutex_unlock(&thread->lock);
	pthread_cond_signal(&thread->changed);
	discard(queue);
}

bool writer_thread_is_behind(struct writer_thread *thread, size_t limit)
{
	pthread_mutex_lock(&thread->lock);
	bool is_behind = thread->queue.bytes + thread->bytes_taken > limit;
	thread->is_awaited |= is_behind;
	pthread_mutex_unlock(&thread->lock);
	return is_behind;
}

void writer_thread_finish(struct writer_thread *thread)
{
	pthread_mutex_lock(&thread->lock);
	thread->is_finishing = true;
	pthread_mutex_unlock(&thread->lock);
	pthread_cond_signal(&thread->changed);
}
