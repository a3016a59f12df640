/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <libiberty/demangle.h>

#include "ptdecode/diff/diff.h"
#include "ptdecode/output/source_text.h"
#include "ptdecode/output/story.h"

enum {
	MAX_FRAMES_SHOWN = 20,
	MAX_LISTED = 12, /* functions, and files, for each run */
};

static const struct {
	const char *key;
	const char *words;
} turn_names[] = {
	[STEP_END] = { "end", "ends here" },         [STEP_FALL_THROUGH] = { "fall-through", "falls through to" },
	[STEP_BRANCH] = { "branch", "branches to" }, [STEP_CALL] = { "call", "calls" },
	[STEP_RETURN] = { "return", "returns to" },  [STEP_JUMP] = { "jump", "jumps to" },
};

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

/* NULL when the symbol needs no demangling. Free it. */
static char *demangled(const struct item *function)
{
	return *function->key.symbol == '_' ? cplus_demangle(function->key.symbol, DMGL_AUTO) : NULL;
}

static void print_place(struct writer *out, const struct code_place *place)
{
	writer_text(out, place->function ?: "unmapped code");
	if (place->source.path)
		writer_printf(out, " at %s:%" PRIu32, place->source.path, place->source.line);
	else if (place->address)
		writer_printf(out, " at %#" PRIx64, place->address);
}

static void print_turn(struct writer *out, const struct diff_side *side, const struct turn *turn,
		       const struct code_place *from)
{
	const struct source_frame *source = &turn->to.source;
	writer_printf(out, "  %-4s  %s", side->label, turn_names[turn->kind].words);
	if (turn->signal)
		writer_printf(out, ", killed by %s", signal_name(turn->signal).text);
	else if (turn->kind == STEP_CALL || turn->kind == STEP_RETURN)
		writer_printf(out, " %s", turn->to.function ?: "unmapped code");
	else if (source->path && source->path == from->source.path)
		writer_printf(out, " line %" PRIu32, source->line);
	else if (source->path)
		writer_printf(out, " %s:%" PRIu32, basename(source->path), source->line);
	else if (turn->kind != STEP_END)
		writer_printf(out, " %#" PRIx64, turn->to.address);
	writer_text(out, "\n");
}

static void print_parting(struct writer *out, const struct diff *diff)
{
	const struct parting *parting = &diff->parting;
	const struct code_place *place = &parting->stack.items[parting->deciding_frame];
	writer_text(out, "The runs part in ");
	print_place(out, place);
	writer_printf(out, ", after %s step%s in common.\n\n", format_count(parting->steps_in_common).text,
		      plural(parting->steps_in_common));
	AUTO(freep) char *text = place->source.path ? source_text(place->source.path, place->source.line) : NULL;
	if (text)
		writer_printf(out, "%6" PRIu32 " | %s\n\n", place->source.line, text + strspn(text, " "));
	print_turn(out, &diff->good, &parting->good, place);
	print_turn(out, &diff->bad, &parting->bad, place);

	writer_printf(out, "\nStack of thread %d (%s) in %s:\n", parting->thread->tid, parting->thread->comm,
		      diff->bad.trace_path);
	size_t count = parting->stack.count, last_own = count - 1;
	while (last_own > parting->deciding_frame && !parting->stack.items[last_own].is_own)
		last_own--;
	for (size_t i = 0; i <= last_own && i < MAX_FRAMES_SHOWN; i++) {
		writer_text(out, "  ");
		print_place(out, &parting->stack.items[i]);
		writer_text(out, "\n");
	}
	if (last_own >= MAX_FRAMES_SHOWN)
		writer_printf(out, "  and %zu more\n", last_own + 1 - MAX_FRAMES_SHOWN);
}

static void print_rest(struct writer *out, size_t count, const char *what)
{
	if (count > MAX_LISTED)
		writer_printf(out, "  and %zu more %s, which --json lists\n", count - MAX_LISTED, what);
}

static void print_only_functions(struct writer *out, const struct diff_side *side)
{
	size_t count = 0;
	VEC_FOREACH(slot, &side->only) {
		const struct item *item = *slot;
		if (item->key.kind != ITEM_FUNCTION || count++ >= MAX_LISTED)
			continue;
		AUTO(freep) char *name = demangled(item);
		writer_printf(out, "  function %s at %s:%" PRIu32 "\n", name ?: item->key.symbol, item->key.path,
			      item->line);
	}
	print_rest(out, count, "functions");
}

/* "  lines 3-5, 9 of /src/a.c" */
static void print_only_lines(struct writer *out, const struct diff_side *side)
{
	const struct item *const *items = side->only.items;
	size_t files = 0;
	for (size_t first = 0, end; first < side->only.count; first = end) {
		end = first + 1;
		while (end < side->only.count && items[end]->key.path == items[first]->key.path &&
		       items[end]->key.kind == items[first]->key.kind)
			end++;
		if (items[first]->key.kind != ITEM_LINE || files++ >= MAX_LISTED)
			continue;
		writer_text(out, end - first > 1 ? "  lines " : "  line ");
		for (size_t i = first; i < end; i++) {
			bool follows = i > first && items[i - 1]->line + 1 == items[i]->line;
			if (!follows || i + 1 == end || items[i]->line + 1 != items[i + 1]->line)
				writer_printf(out, "%s%" PRIu32, follows ? "-" : i > first ? ", " : "", items[i]->line);
		}
		writer_printf(out, " of %s\n", items[first]->key.path);
	}
	print_rest(out, files, "files");
}

static void print_only(struct writer *out, const struct diff_side *side)
{
	size_t threads = paths_unpaired(&side->paths);
	if (!threads && !side->only.count)
		return;
	writer_printf(out, "\nOnly in the %s run, %s:\n", side->label, side->trace_path);
	if (threads)
		writer_printf(out, "  %zu thread%s\n", threads, threads == 1 ? " or process" : "s or processes");
	print_only_functions(out, side);
	print_only_lines(out, side);
}

void diff_print_text(const struct diff *diff, struct writer *out)
{
	uint64_t steps = 0;
	VEC_FOREACH(path, &diff->bad.paths)
		steps += path->steps;
	if (!diff->differs)
		writer_printf(out, "The runs take the same path, of %s step%s.\n", format_count(steps).text,
			      plural(steps));
	else if (diff->parting.thread)
		print_parting(out, diff);
	else
		writer_text(out, "The threads that both runs have take the same paths.\n");
	if (diff->threads_differing > 1)
		writer_printf(out, "\nOther threads that part later: %zu\n", diff->threads_differing - 1);

	print_only(out, &diff->good);
	print_only(out, &diff->bad);
	if (diff->differs && diff->builds_differ)
		writer_text(out, "\nThe runs are of different builds, so their lines are not listed.\n");
	if (diff->has_gaps)
		writer_printf(out, "\nA gap in the traces may %s a difference.\n", diff->differs ? "pass for" : "hide");
}

static void place_to_json(const struct code_place *place, struct json_object *object)
{
	json_set_text(object, "function", place->function);
	json_set_source(object, &place->source);
	json_set_address(object, "address", place->address);
}

static void turn_to_json(const struct turn *turn, struct json_object *object)
{
	json_set_text(object, "step", turn_names[turn->kind].key);
	json_set_text(object, "signal", turn->signal ? signal_name(turn->signal).text : NULL);
	place_to_json(&turn->to, object);
}

static void parting_to_json(const struct parting *parting, struct json_object *object)
{
	place_to_json(&parting->stack.items[parting->deciding_frame], object);
	json_set_id(object, "tid", parting->thread->tid);
	json_set_count(object, "steps_in_common", parting->steps_in_common);
	turn_to_json(&parting->good, json_set_object(object, "good"));
	turn_to_json(&parting->bad, json_set_object(object, "bad"));
	struct json_object *stack = json_set_array(object, "stack");
	VEC_FOREACH(place, &parting->stack)
		place_to_json(place, json_append_object(stack));
}

static void only_to_json(const struct diff_side *side, struct json_object *object)
{
	json_set_count(object, "threads", paths_unpaired(&side->paths));
	struct json_object *functions = json_set_array(object, "functions"), *lines = json_set_array(object, "lines");
	VEC_FOREACH(slot, &side->only) {
		const struct item *item = *slot;
		struct json_object *entry = json_append_object(item->key.symbol ? functions : lines);
		AUTO(freep) char *name = item->key.symbol ? demangled(item) : NULL;
		if (item->key.symbol)
			json_set_text(entry, "function", name ?: item->key.symbol);
		json_set_source(entry, &(struct source_frame){ .path = item->key.path, .line = item->line });
	}
}

void diff_print_json(const struct diff *diff, struct job *job)
{
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	json_set_flag(document, "same", !diff->differs);
	json_set_flag(document, "builds_differ", diff->builds_differ);
	json_set_count(document, "threads_differing", diff->threads_differing);
	if (diff->parting.thread)
		parting_to_json(&diff->parting, json_set_object(document, "parting"));
	else
		json_set_text(document, "parting", NULL);
	only_to_json(&diff->good, json_set_object(document, "only_good"));
	only_to_json(&diff->bad, json_set_object(document, "only_bad"));
	gap_log_to_json(&job->gaps, document);
	json_write(&job->out, document);
}
