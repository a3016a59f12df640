/* SPDX-License-Identifier: MIT */
/* --gdb: takes gdb's requests in turn, and answers those that move the program. */
#include "ptdecode/output/gdb/server.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "ptdecode/output/gdb/formats.h"

/* The protocol numbers signals as gdb does. */
enum {
	GDB_NO_SIGNAL = 0,
	GDB_SIGTRAP = 5,
};

static int gdb_signal(int signal)
{
	static const uint8_t numbers[] = {
		[SIGQUIT] = 3, [SIGILL] = 4,   [SIGTRAP] = 5, [SIGABRT] = 6,  [SIGFPE] = 8,  [SIGKILL] = 9,
		[SIGBUS] = 10, [SIGSEGV] = 11, [SIGSYS] = 12, [SIGXCPU] = 24, [SIGXFSZ] = 25
	};
	return (size_t)signal < ARRAY_LENGTH(numbers) ? numbers[signal] : GDB_NO_SIGNAL;
}

static struct replay_thread *find_thread(struct gdb_server *server, const char *text)
{
	uint64_t id = take_number(&text);
	struct replay_thread *found = NULL;
	VEC_FOREACH(thread, &server->replay.threads)
		if (thread->thread && (uint64_t)gdb_thread_id(thread) == id &&
		    (!found || replay_has_thread(&server->replay, thread)))
			found = thread;
	return found;
}

static int answer_stop(struct gdb_server *server, UNUSED const char *arguments)
{
	const struct replay *replay = &server->replay;
	const struct replay_stop *stop = &server->stop;
	bool is_crash = stop->reason == STOP_AT_END && replay->end && replay->end->crashed &&
			stop->thread->thread->tid == replay->end->tid && replay_is_at_end(replay);
	int signal = is_crash                      ? gdb_signal(replay->end->signal)
		     : stop->reason == STOP_AT_GAP ? GDB_NO_SIGNAL
						   : GDB_SIGTRAP;
	reply_text(&server->link, "T%02xthread:%" PRIx32 ";%s", signal, gdb_thread_id(stop->thread),
		   stop->reason == STOP_AT_BREAKPOINT         ? "swbreak:;"
		   : stop->reason == STOP_AT_START            ? "replaylog:begin;"
		   : stop->reason == STOP_AT_END && !is_crash ? "replaylog:end;"
							      : "");
	return 0;
}

/* gdb prints what comes in this form while the program is said to run. */
static int announce_gap(struct gdb_server *server, const struct replay_gap *gap)
{
	char text[160];
	if (gap->is_oldest)
		snprintf(text, sizeof(text),
			 "The snapshot of thread %d starts here: what came before was overwritten.\n",
			 gdb_thread_id(gap->thread));
	else
		snprintf(text, sizeof(text),
			 "The trace has a gap (%s): what thread %d did just before this is missing.\n",
			 flow_gap_cause_name(gap->cause), gdb_thread_id(gap->thread));
	reply_text(&server->link, "O");
	reply_hex(&server->link, text, strlen(text));
	return link_send(&server->link);
}

static void take_files(struct gdb_server *server)
{
	server->files = server->stand_in.files = &replay_period(&server->replay)->files;
}

/* `moved` is a thread that gdb has resumed. On hearing of libraries, it reads their list and resumes that again. */
static int report_stop(struct gdb_server *server, struct replay_thread *moved)
{
	bool has_other_files = server->files != &replay_period(&server->replay)->files;
	server->selected = has_other_files ? moved : server->stop.thread;
	server->viewed = NULL;
	server->owes_stop = has_other_files && server->stop.reason != STOP_IN_NEXT_PERIOD;
	if (!has_other_files)
		return (server->stop.gap ? announce_gap(server, server->stop.gap) : 0) ?: answer_stop(server, "");
	take_files(server);
	reply_text(&server->link, "T%02xthread:%" PRIx32 ";library:;", GDB_SIGTRAP, gdb_thread_id(moved));
	return 0;
}

static bool has_breakpoint(const struct gdb_server *server, uint64_t address)
{
	VEC_FOREACH(breakpoint, &server->breakpoints)
		if (*breakpoint == address)
			return true;
	return false;
}

/* Steps once, and then for as long as the thread stays within [start, end). */
static int step(struct gdb_server *server, struct replay_thread *thread, bool backwards, uint64_t start, uint64_t end)
{
	if (server->owes_stop)
		return report_stop(server, thread);
	struct thread_view view;
	int r = 0;
	do
		server->stop = replay_step(&server->replay, thread, backwards);
	while (server->stop.reason == STOP_STEPPED && start < end &&
	       (r = replay_view(&server->replay, thread, &view)) >= 0 && view.ip - start < end - start &&
	       !has_breakpoint(server, view.ip));

	/* The thread that crashed is the last to stop, whatever the order of the runs. */
	struct replay *replay = &server->replay;
	if (!backwards && thread == replay->subject && replay_position(replay, thread) == thread->end)
		replay->cursor = (struct replay_cursor){ replay->decoder->index.runs.count, 0 };
	return r ?: report_stop(server, thread);
}

static int resume(struct gdb_server *server, struct replay_thread *alone, bool backwards)
{
	struct replay_move move = { alone ?: server->selected, alone, backwards, server->breakpoints.items,
				    server->breakpoints.count };
	int r = server->owes_stop ? 0 : replay_continue(&server->replay, &move, &server->stop);
	return r ?: report_stop(server, move.thread);
}

static int answer_back(struct gdb_server *server, const char *arguments)
{
	if (*arguments == 's')
		return step(server, server->resumed ?: server->selected, true, 0, 0);
	return *arguments == 'c' ? resume(server, server->resumed, true) : 0;
}

/* The first action is for the thread that gdb is stepping, if there is one. */
static int answer_resume(struct gdb_server *server, const char *arguments)
{
	const char *others = strchrnul(arguments, ';'), *id = memchr(arguments, ':', (size_t)(others - arguments));
	struct replay_thread *thread = id ? find_thread(server, id + 1) : NULL;
	char action = *arguments;
	if (action == 'c' || action == 'C')
		return resume(server, *others ? NULL : thread, false);

	arguments += action != '\0';
	uint64_t start = action == 'r' ? take_number(&arguments) : 0, end = action == 'r' ? take_number(&arguments) : 0;
	return step(server, thread ?: server->selected, false, start, end);
}

static int answer_select(struct gdb_server *server, const char *arguments)
{
	struct replay_thread *thread = *arguments ? find_thread(server, arguments + 1) : NULL;
	if (*arguments == 'c')
		server->resumed = thread;
	else if (thread)
		server->selected = thread;
	reply_text(&server->link, "OK");
	return 0;
}

static int answer_is_alive(struct gdb_server *server, const char *arguments)
{
	const struct replay_thread *thread = find_thread(server, arguments);
	bool is_alive = thread && (thread == server->stop.thread || replay_has_thread(&server->replay, thread));
	reply_text(&server->link, is_alive ? "OK" : REFUSAL);
	return 0;
}

static int answer_current_thread(struct gdb_server *server, const char *arguments)
{
	if (!*arguments)
		reply_text(&server->link, "QC%" PRIx32, gdb_thread_id(server->stop.thread));
	return 0;
}

static int answer_insert(struct gdb_server *server, const char *arguments)
{
	reply_text(&server->link, "OK");
	uint64_t address = take_number(&arguments);
	return VEC_PUSH(&server->breakpoints, address) ? 0 : -ENOMEM;
}

static int answer_remove(struct gdb_server *server, const char *arguments)
{
	reply_text(&server->link, "OK");
	uint64_t address = take_number(&arguments);
	VEC_FOREACH(breakpoint, &server->breakpoints) {
		if (*breakpoint == address) {
			*breakpoint = server->breakpoints.items[--server->breakpoints.count];
			break;
		}
	}
	return 0;
}

static int answer_monitor(struct gdb_server *server, const char *arguments)
{
	char command[32];
	take_hex_text(&arguments, command, sizeof(command));
	if (strcmp(command, "print finish off") == 0) {
		server->hides_return_values = true;
		reply_text(&server->link, "OK");
	}
	return 0;
}

static int stop_acknowledging(struct gdb_server *server, UNUSED const char *arguments)
{
	server->link.skips_acknowledgements = true;
	return 0;
}

static int leave(struct gdb_server *server, UNUSED const char *arguments)
{
	server->has_left = true;
	return 0;
}

/* By their beginnings. The empty reply that any other request gets means that it is not supported. */
static const struct gdb_request {
	const char *prefix;
	int (*answer)(struct gdb_server *server, const char *arguments);
	const char *fixed_reply;
} requests[] = {
	{ "m", answer_memory, NULL },
	{ "g", answer_registers, NULL },
	{ "p", answer_register, NULL },
	{ "b", answer_back, NULL },
	{ "vCont;", answer_resume, NULL },
	{ "vCont?", NULL, "vCont;c;C;s;S;r" },
	{ "?", answer_stop, NULL },
	{ "Z0,", answer_insert, NULL },
	{ "Z1,", answer_insert, NULL },
	{ "z0,", answer_remove, NULL },
	{ "z1,", answer_remove, NULL },
	{ "H", answer_select, NULL },
	{ "T", answer_is_alive, NULL },
	{ "qC", answer_current_thread, NULL },
	{ "qXfer:", answer_transfer, NULL },
	{ "qRcmd,", answer_monitor, NULL },
	{ "qAttached", NULL, "1" },
	{ "qSupported", NULL,
	  "PacketSize=20000;QStartNoAckMode+;ReverseStep+;ReverseContinue+;swbreak+;hwbreak+;vContSupported+;"
	  "qXfer:features:read+;qXfer:threads:read+;qXfer:libraries-svr4:read+;qXfer:auxv:read+;qXfer:exec-file:"
	  "read+" },
	{ "QStartNoAckMode", stop_acknowledging, "OK" },
	{ "vFile:open:", answer_file_open, NULL },
	{ "vFile:pread:", answer_file_read, NULL },
	{ "vFile:close:", NULL, "F0" },
	{ "vFile:setfs:", NULL, "F0" },
	/* The past cannot be written to. */
	{ "G", NULL, REFUSAL },
	{ "P", NULL, REFUSAL },
	{ "M", NULL, REFUSAL },
	{ "X", NULL, REFUSAL },
	{ "D", leave, "OK" },
	{ "vKill", leave, "OK" },
	{ "k", leave, NULL },
};

static int answer(struct gdb_server *server)
{
	const char *text = server->link.request.items;
	for (const struct gdb_request *request = requests; request < requests + ARRAY_LENGTH(requests); request++) {
		size_t length = strlen(request->prefix);
		if (strncmp(text, request->prefix, length) != 0)
			continue;
		reply_text(&server->link, "%s", request->fixed_reply ?: "");
		return request->answer ? request->answer(server, text + length) : 0;
	}
	return 0;
}

static void server_free(struct gdb_server *server)
{
	VEC_FOREACH(real, &server->real)
		VEC_FREE(&real->anchors);
	VEC_FREE(&server->real);
	VEC_FREE(&server->breakpoints);
	VEC_FREE(&server->open_files);
	stand_in_free(&server->stand_in);
	core_freep(&server->core);
	replay_free(&server->replay);
	link_free(&server->link);
}

static int open_trace(struct gdb_server *server, struct decoder *decoder, const char *core_path)
{
	if (strcmp(decoder->options->inputs.items->path, "-") == 0)
		return FAIL(&decoder->error, -EINVAL,
			    "--gdb talks to gdb on standard input, so the trace must be a file");
	if (isatty(STDIN_FILENO))
		return FAIL(
			&decoder->error, -ENOTTY,
			"--gdb is for gdb to start: use ptctl debug, or in gdb, target remote | ptdecode TRACE --gdb");
	int r = decoder_next_trace(decoder);
	if (r < 0 || (r = replay_open(&server->replay, decoder, core_path)) < 0)
		return r;

	take_files(server);
	server->selected = server->replay.subject;
	bool has_crashed = server->replay.end && server->replay.end->crashed &&
			   server->replay.end->tid == server->selected->thread->tid;
	server->stop = (struct replay_stop){ has_crashed ? STOP_AT_END : STOP_STEPPED, server->selected, NULL };
	return core_path ? server_use_core(server, core_path) : server_view(server);
}

int serve_gdb(struct printer *printer)
{
	AUTO(server_free) struct gdb_server server = { 0 };
	int r = open_trace(&server, printer->decoder, printer->request->core_path);
	if (r >= 0)
		r = link_accept();
	while (r >= 0 && !server.has_left && (r = link_receive(&server.link)) > 0) {
		r = answer(&server);
		decoder_give_notices(printer->decoder);
		r = r ?: link_send(&server.link);
	}
	return MIN(r, 0);
}
