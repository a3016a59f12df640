/* SPDX-License-Identifier: MIT */
#include "ptd/spool/spool.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"
#include "protocol/settings.h"
#include "ptd/spool/store.h"
#include "ptd/system/log.h"

#define TIME_FORMAT "%Y%m%d-%H%M%S"
#define TIME_SHAPE "YYYYMMDD-HHMMSS.mmm"
#define TRACE_SUFFIX ".bin"
#define DRAFT_SUFFIX ".part" /* added to a trace's name while it is written */
#define FULL_MODE_TRIGGER "full"
#define NOTES_FOLDER ".notes"

enum {
	FOLDER_MODE = 0711, /* an owner can open a trace by its name, and nobody else learns the names */
	PARENT_MODE = 0755,
	TRACE_MODE = 0600,
	MS_PER_S = 1000,
};

struct spool {
	const struct config *config;
	char *path;
	int fd;
	sd_event_source *age_timer;
	uint64_t last_named_ms;
};

DEFINE_CLEANUP(DIR *, closedir)
DEFINE_CLEANUP(struct spool *, spool_close)

void spool_listing_clear(struct spool_listing *listing)
{
	VEC_FREE(&listing->entries);
}

static bool cut_suffix(char *text, const char *suffix)
{
	size_t length = strlen(text), suffix_length = strlen(suffix);
	if (length <= suffix_length || strcmp(text + length - suffix_length, suffix) != 0)
		return false;
	text[length - suffix_length] = '\0';
	return true;
}

/* Parses from the right, since a session's name may hold dots. False for a name that is not ours. */
static bool parse_name(const char *name, struct spool_entry *entry)
{
	char *text = entry->session;
	snprintf(entry->name, sizeof(entry->name), "%s", name);
	snprintf(text, sizeof(entry->session), "%s", name);
	char *dot = cut_suffix(text, TRACE_SUFFIX) ? strrchr(text, '.') : NULL;
	if (!dot || strlen(dot + 1) >= sizeof(entry->trigger) || (size_t)(dot - text) <= sizeof(TIME_SHAPE))
		return false;
	memcpy(entry->trigger, dot + 1, strlen(dot));

	char *stamp = dot - strlen(TIME_SHAPE);
	struct tm calendar = { 0 };
	const char *fraction = strptime(stamp, TIME_FORMAT ".", &calendar);
	if (stamp[-1] != '.' || fraction != dot - strlen("mmm") || strspn(fraction, "0123456789") != strlen("mmm"))
		return false;
	entry->time = timegm(&calendar) * NS_PER_S + strtoul(fraction, NULL, 10) * NS_PER_MS;
	stamp[-1] = '\0';
	return check_session_name(text, NULL) == 0;
}

static struct store notes_of(const struct spool *spool)
{
	return (struct store){ spool->fd, NOTES_FOLDER };
}

struct trace_note spool_note(const struct spool *spool, const char *name)
{
	AUTO(json_object_putp) struct json_object *json = store_read(notes_of(spool), name);
	struct trace_note note = { .is_sent = get_flag(json, "sent"),
				   .repeats = get_number(json, "repeats"),
				   .bystanders = get_number(json, "bystanders") };
	snprintf(note.signature, sizeof(note.signature), "%s", get_text(json, "signature") ?: "");
	return note;
}

void spool_set_note(const struct spool *spool, const char *name, const struct trace_note *note)
{
	AUTO(json_object_putp) struct json_object *json = json_object_new_object();
	struct ptbuf_error error;

	put_untrusted(json, "signature", note->signature);
	put_flag(json, "sent", note->is_sent);
	put_number(json, "repeats", note->repeats);
	put_number(json, "bystanders", note->bystanders);
	if (store_write(notes_of(spool), name, json, false, &error) < 0)
		log_line(LOG_WARNING, "%s", error.message);
}

static int compare_times(const void *a, const void *b)
{
	const struct spool_entry *left = a, *right = b;
	return COMPARE(left->time, right->time) ?: strcmp(left->name, right->name);
}

/* Lists the traces, or else the drafts, each under the name that it is to get. */
static int list_files(const struct spool *spool, bool drafts, struct spool_listing *ret, struct ptbuf_error *error)
{
	AUTO(closedirp) DIR *folder = opendir(own_fd_path(spool->fd).text);
	if (!folder)
		return FAIL_ERRNO(error, "cannot read %s", spool->path);

	AUTO(spool_listing_clear) struct spool_listing listing = { 0 };
	for (struct dirent *file; (file = readdir(folder));) {
		struct stat status;
		if (fstatat(spool->fd, file->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
			continue;
		struct spool_entry entry = { .owner = status.st_uid, .bytes = status.st_size };
		if (cut_suffix(file->d_name, DRAFT_SUFFIX) == drafts && parse_name(file->d_name, &entry) &&
		    !VEC_PUSH(&listing.entries, entry))
			return FAIL_NO_MEMORY(error);
	}
	VEC_SORT(&listing.entries, compare_times);
	*ret = TAKE_AND_SET(listing, (struct spool_listing){ 0 });
	return 0;
}

int spool_list(const struct spool *spool, struct spool_listing *ret, struct ptbuf_error *error)
{
	int r = list_files(spool, false, ret, error);
	if (r < 0)
		return r;
	VEC_FOREACH(entry, &ret->entries)
		entry->note = spool_note(spool, entry->name);
	return 0;
}

struct draft_name {
	char text[NAME_MAX + sizeof(DRAFT_SUFFIX)];
};

static struct draft_name draft_name(const char *name)
{
	struct draft_name draft;
	snprintf(draft.text, sizeof(draft.text), "%.*s" DRAFT_SUFFIX, NAME_MAX, name);
	return draft;
}

bool spool_holds(const struct spool *spool, const char *name)
{
	/* In this order, since another thread may rename the draft at any moment. */
	return faccessat(spool->fd, draft_name(name).text, F_OK, 0) == 0 || faccessat(spool->fd, name, F_OK, 0) == 0;
}

static void remove_note_if_stale(void *context, const char *name)
{
	if (!spool_holds(context, name))
		store_remove(notes_of(context), name);
}

/* A full-mode trace is valid up to its last flush, so it is worth keeping. Half a snapshot is not. */
static void keep_or_remove_draft(const struct spool *spool, const char *name)
{
	struct draft_name draft = draft_name(name);
	struct spool_entry entry;
	struct stat status;
	if (fstatat(spool->fd, draft.text, &status, 0) < 0)
		return;
	if (status.st_size > 0 && parse_name(name, &entry) && strcmp(entry.trigger, FULL_MODE_TRIGGER) == 0)
		renameat(spool->fd, draft.text, spool->fd, name);
	else
		unlinkat(spool->fd, draft.text, 0);
}

static void remove_trace(struct spool *spool, const struct spool_entry *entry, const char *key)
{
	if (unlinkat(spool->fd, entry->name, 0) == 0)
		log_line(LOG_INFO, "removed %s/%s to keep within %s", spool->path, entry->name, key);
	else
		log_line(LOG_WARNING, "cannot remove %s/%s: %s", spool->path, entry->name, strerror(errno));
}

static int compare_owners(const void *a, const void *b)
{
	return COMPARE(((const struct spool_entry *)a)->owner, ((const struct spool_entry *)b)->owner);
}

static int compare_sessions(const void *a, const void *b)
{
	return compare_owners(a, b)
		       ?: strcmp(((const struct spool_entry *)a)->session, ((const struct spool_entry *)b)->session);
}

static int compare_sessions_then_times(const void *a, const void *b)
{
	return compare_sessions(a, b) ?: compare_times(a, b);
}

struct entry_run {
	struct spool_entry *first, *end;
};

/* Among runs of entries that `compare` finds equal, the one that takes the most; of equals, that with the oldest. */
static struct entry_run heaviest(struct entry_run all, int (*compare)(const void *, const void *), bool by_size)
{
	struct entry_run best = all;
	uint64_t best_weight = 0, best_time = UINT64_MAX;
	for (struct entry_run run = { all.first, all.first }; run.first < all.end; run.first = run.end) {
		uint64_t weight = 0, time = UINT64_MAX;
		for (; run.end < all.end && compare(run.first, run.end) == 0; run.end++) {
			weight += by_size ? run.end->bytes : 1;
			time = MIN(time, run.end->time);
		}
		if (weight > best_weight || (weight == best_weight && time < best_time)) {
			best = run;
			best_weight = weight;
			best_time = time;
		}
	}
	return best;
}

static bool are_alike(const struct spool_entry *a, const struct spool_entry *b)
{
	return strcmp(a->trigger, b->trigger) == 0 && a->note.is_sent == b->note.is_sent &&
	       strcmp(a->note.signature, b->note.signature) == 0;
}

/* A session's oldest trace that has a later one like it, so that one bug's crashes do not push out another's. */
static struct spool_entry *most_dispensable(struct entry_run traces, const struct spool_entry *newest)
{
	for (struct spool_entry *entry = traces.first; entry < traces.end; entry++) {
		if (compare_sessions(entry, newest) == 0 && are_alike(entry, newest))
			return entry;
		for (const struct spool_entry *later = entry + 1; later < traces.end; later++)
			if (are_alike(entry, later))
				return entry;
	}
	return traces.first;
}

/* Removes from the user, and then the session, that takes the most: a crash loop cannot push out the others. */
static void make_room(struct spool *spool, struct spool_listing *listing)
{
	const struct config *config = spool->config;
	uint64_t bytes = 0;
	VEC_FOREACH(entry, &listing->entries)
		bytes += entry->bytes;
	struct spool_entry newest = listing->entries.items[--listing->entries.count];
	VEC_SORT(&listing->entries, compare_sessions_then_times);

	while (listing->entries.count) {
		bool too_large = config->spool_max_size && bytes > config->spool_max_size;
		if (!too_large && (!config->spool_max_files || listing->entries.count < config->spool_max_files))
			break;
		struct entry_run all = { listing->entries.items, listing->entries.items + listing->entries.count };
		struct spool_entry *victim = most_dispensable(
			heaviest(heaviest(all, compare_owners, too_large), compare_sessions, too_large), &newest);
		remove_trace(spool, victim, too_large ? "spool-max-size" : "spool-max-files");
		bytes -= victim->bytes;
		memmove(victim, victim + 1, (all.end - victim - 1) * sizeof(*victim));
		listing->entries.count--;
	}
	listing->entries.items[listing->entries.count++] = newest;
}

void spool_trim(struct spool *spool)
{
	AUTO(spool_listing_clear) struct spool_listing listing = { 0 };
	struct ptbuf_error error;
	if (spool_list(spool, &listing, &error) < 0)
		log_line(LOG_WARNING, "%s", error.message);

	uint64_t now = clock_ns(CLOCK_REALTIME), max_age = spool->config->spool_max_age;
	size_t kept = 0;
	VEC_FOREACH(entry, &listing.entries) {
		if (max_age && entry->time < now && now - entry->time >= max_age)
			remove_trace(spool, entry, "spool-max-age");
		else
			listing.entries.items[kept++] = *entry;
	}
	listing.entries.count = kept;
	sd_event_source_set_enabled(spool->age_timer, kept && max_age ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
	if (kept) {
		sd_event_source_set_time(spool->age_timer,
					 listing.entries.items[0].time / NS_PER_US + max_age / NS_PER_US + 1);
		make_room(spool, &listing);
	}
	store_visit(notes_of(spool), remove_note_if_stale, spool);
}

static int on_age_timer(UNUSED sd_event_source *timer, UNUSED uint64_t now, void *context)
{
	spool_trim(context);
	return 0;
}

/* As mkdir -p. A parent that cannot be made shows as the failure of the last mkdir(). */
static int make_folder(const char *path, struct ptbuf_error *error)
{
	AUTO(freep) char *parent = strdup(path);
	if (!parent)
		return FAIL_NO_MEMORY(error);
	for (char *slash = parent; *slash && (slash = strchr(slash + 1, '/')) && slash[strspn(slash, "/")];) {
		*slash = '\0';
		if (mkdir(parent, PARENT_MODE) == 0)
			chmod(parent, PARENT_MODE);
		*slash = '/';
	}
	if (mkdir(path, FOLDER_MODE) == 0)
		chmod(path, FOLDER_MODE); /* whatever the umask */
	else if (errno != EEXIST)
		return FAIL_ERRNO(error, "cannot create the spool %s", path);
	return 0;
}

static bool holds_only_traces(const struct spool *spool)
{
	AUTO(closedirp) DIR *folder = opendir(own_fd_path(spool->fd).text);
	struct spool_entry entry;
	for (struct dirent *file; folder && (file = readdir(folder));) {
		cut_suffix(file->d_name, DRAFT_SUFFIX);
		if (file->d_name[0] != '.' && strcmp(file->d_name, "lost+found") != 0 &&
		    !parse_name(file->d_name, &entry))
			return false;
	}
	return folder;
}

/* The names tell who runs what, and when it crashed. A folder that also serves some other purpose is left as it is. */
static void hide_names(const struct spool *spool)
{
	struct stat status;
	if (fstat(spool->fd, &status) < 0 || !(status.st_mode & S_IROTH))
		return;
	if (status.st_mode & S_ISVTX || !holds_only_traces(spool) ||
	    fchmod(spool->fd, status.st_mode & ALLPERMS & ~(S_IRGRP | S_IROTH)) < 0)
		log_line(LOG_WARNING,
			 "every user can list the traces in %s: give ptd a folder of its own, with mode %o",
			 spool->path, FOLDER_MODE);
}

int spool_open(sd_event *loop, const char *path, const struct config *config, struct spool **ret,
	       struct ptbuf_error *error)
{
	int r = make_folder(path, error);
	if (r < 0)
		return r;
	AUTO(spool_closep) struct spool *spool = malloc(sizeof(*spool));
	if (!spool)
		return FAIL_NO_MEMORY(error);
	*spool = (struct spool){ .config = config, .fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) };
	if (spool->fd < 0 || !(spool->path = realpath(path, NULL)))
		return FAIL_ERRNO(error, "cannot open the spool %s", path);
	if (flock(spool->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return FAIL(error, -EBUSY, "another ptd is using the spool %s: stop it, or give this one --spool DIR",
			    path);
	hide_names(spool);
	r = sd_event_add_time(loop, &spool->age_timer, CLOCK_REALTIME, UINT64_MAX, 0, on_age_timer, spool);
	if (r < 0)
		return FAIL(error, r, "cannot set a timer: %s", strerror(-r));

	AUTO(spool_listing_clear) struct spool_listing drafts = { 0 };
	r = list_files(spool, true, &drafts, error);
	if (r < 0)
		return r;
	VEC_FOREACH(draft, &drafts.entries)
		keep_or_remove_draft(spool, draft->name);
	spool_trim(spool);
	*ret = TAKE(spool);
	return 0;
}

void spool_close(struct spool *spool)
{
	if (!spool)
		return;
	sd_event_source_disable_unref(spool->age_timer);
	closep(&spool->fd);
	free(spool->path);
	free(spool);
}

int spool_folder_fd(const struct spool *spool)
{
	return spool->fd;
}

const char *spool_path(const struct spool *spool)
{
	return spool->path;
}

static const char *name_of(const struct spool_draft *draft)
{
	return strrchr(draft->path, '/') + 1;
}

/* No two names share a millisecond, so the order of names is the order of traces. */
static int choose_name(struct spool *spool, const char *session, const char *trigger, struct spool_draft *draft,
		       struct ptbuf_error *error)
{
	uint64_t now_ms = clock_ns(CLOCK_REALTIME) / NS_PER_MS;
	bool clock_went_back = spool->last_named_ms > now_ms + MS_PER_S;
	uint64_t ms = clock_went_back ? now_ms : MAX(now_ms, spool->last_named_ms + 1);
	for (;; ms++) {
		char stamp[sizeof(TIME_SHAPE)];
		struct tm calendar;
		strftime(stamp, sizeof(stamp), TIME_FORMAT, gmtime_r(&(time_t){ ms / MS_PER_S }, &calendar));
		if (snprintf(draft->path, sizeof(draft->path), "%s/%s.%s.%03u.%s" TRACE_SUFFIX, spool->path, session,
			     stamp, (unsigned)(ms % MS_PER_S), trigger) >= (int)sizeof(draft->path))
			return FAIL(error, -ENAMETOOLONG, "the spool's path is too long");
		spool->last_named_ms = ms;
		if (faccessat(spool->fd, name_of(draft), F_OK, 0) < 0)
			return 0;
	}
}

int spool_begin(struct spool *spool, const char *session, const char *trigger, uid_t owner, struct spool_draft *ret,
		struct ptbuf_error *error)
{
	struct spool_draft draft;
	int r = check_session_name(session, error);
	if (r >= 0)
		r = choose_name(spool, session, trigger, &draft, error);
	if (r < 0)
		return r;

	draft.fd =
		openat(spool->fd, draft_name(name_of(&draft)).text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, TRACE_MODE);
	if (draft.fd < 0)
		return FAIL_ERRNO(error, "cannot create a trace in %s", spool->path);
	if (owner != geteuid() && fchown(draft.fd, owner, -1) < 0) {
		r = FAIL_ERRNO(error, "cannot give a trace in %s to user %u", spool->path, owner);
		spool_end(spool, &draft);
		return r;
	}
	*ret = draft;
	return 0;
}

int spool_commit(const struct spool *spool, const struct spool_draft *draft, struct ptbuf_error *error)
{
	const char *name = name_of(draft);
	if (fsync(draft->fd) < 0 || renameat(spool->fd, draft_name(name).text, spool->fd, name) < 0 ||
	    fsync(spool->fd) < 0)
		return FAIL_ERRNO(error, "cannot save %s", draft->path);
	return 0;
}

void spool_end(struct spool *spool, struct spool_draft *draft)
{
	if (draft->fd < 0)
		return;
	close(TAKE_FD(draft->fd));
	keep_or_remove_draft(spool, name_of(draft));
	spool_trim(spool);
}
