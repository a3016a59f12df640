/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/report/origin.h"

#include <inttypes.h>

#include "ptdecode/output/common/append.h"
#include "ptdecode/output/report/report.h"

#define UNCERTAIN_MARK '?'

enum {
	MAX_FUNCTION_WIDTH = 24
};

static const struct {
	const char *key, *noun, *use;
} operands[] = {
	[OPERAND_POINTER] = { "pointer", "pointer", "dereferenced" },
	[OPERAND_INDEX] = { "index", "index", "used as an index" },
	[OPERAND_TARGET] = { "target", "code pointer", "branched to" },
	[OPERAND_RETURN_ADDRESS] = { "return-address", "return address", "returned to" },
	[OPERAND_DIVISOR] = { "divisor", "divisor", "divided by" },
};

static const struct {
	const char *key, *preposition; /* the second goes before a variable */
} actions[] = {
	[ACTION_USED] = { "used", "as" },
	[ACTION_COPIED] = { "copied", "from" },
	[ACTION_RESTORED] = { "restored", "from" },
	[ACTION_OFFSET] = { "offset", "in" },
	[ACTION_LOADED] = { "loaded", "from" },
	[ACTION_STORED] = { "stored", "in" },
	[ACTION_PASSED] = { "passed", "as" },
	[ACTION_RETURNED] = { "returned", "as" },
	[ACTION_SET] = { "set", "in" },
	[ACTION_COMPUTED] = { "computed", "for" },
	[ACTION_CHOSEN] = { "chosen", "for" },
	[ACTION_RECEIVED] = { "received", "in" },
	[ACTION_OVERWRITTEN] = { "overwritten", "through" },
	[ACTION_FREED] = { "freed", "as" },
};

static const struct {
	const char *key, *text;
} ends[] = {
	[END_ZERO] = { "zero", "There it is the constant 0." },
	[END_CONSTANT] = { "constant", "There it is a constant." },
	[END_ADDRESS] = { "address", "There it is the address of a variable or a function." },
	[END_RETURN_ADDRESS] = { "return-address", "There it is the return address of a call." },
	[END_COMPUTED] = { "computed", "There it is computed from other values." },
	[END_CHOICE] = { "choice", "There a conditional move chooses it, and the trace does not show which way." },
	[END_SYSTEM_CALL] = { "system-call", "There it comes from a system call." },
	[END_LIBRARY] = { "library", "There it is the result of a library function." },
	[END_OVERWRITTEN] = { "overwritten", "That is the last store that could have reached it." },
	[END_NO_STORE] = { "no-store", "No store to that place was found: it holds a constant, or was never set." },
	[END_UNTRACED] = { "untraced", "The trail ends at a gap, a signal handler or code that was not traced." },
	[END_TRACE_START] = { "trace-start", "It was made before the trace of this thread begins." },
	[END_LIMIT] = { "limit", "No earlier step was found within the stretch that is searched." },
};

struct step_text {
	char text[3 * MAX_VARIABLE_NAME];
};

static struct step_text describe(const struct origin *origin, const struct origin_step *step)
{
	struct step_text words = { "" };
	bool is_use = step->action == ACTION_USED, is_passed = step->action == ACTION_PASSED;
	bool leads = *step->variable && (is_use || is_passed || step->action == ACTION_RETURNED);
	if (step->action == ACTION_FREED)
		TEXT_APPEND(words.text, "what it points to is ");
	if (leads)
		TEXT_APPEND(words.text, "%s ", step->variable);
	TEXT_APPEND(words.text, "%s", is_use ? operands[origin->operand].use : actions[step->action].key);
	if (*step->variable && !leads)
		TEXT_APPEND(words.text, " %s %s", actions[step->action].preposition, step->variable);
	if (*step->callee && (step->action != ACTION_FREED || strcmp(step->callee, "free") != 0))
		TEXT_APPEND(words.text, " %s %s",
			    is_passed ? "to"
			    : is_use  ? "in"
				      : "by",
			    fit_name(step->callee, MAX_NAME_WIDTH).text);
	if (step->tid != origin->steps.items->tid)
		TEXT_APPEND(words.text, ", in thread %d", step->tid);
	return words;
}

void report_origin(const struct report *report, const struct origin *origin)
{
	size_t name_width = 0, place_width = 0;
	bool has_doubt = false;
	VEC_FOREACH(step, &origin->steps) {
		name_width = MAX(name_width, strlen(fit_name(step->function_name, MAX_FUNCTION_WIDTH).text));
		place_width = MAX(place_width, strlen(report_place(step->function, &step->source).text));
		has_doubt |= !step->is_certain;
	}
	if (!origin->steps.count)
		return;

	char heading[SCREEN_WIDTH];
	snprintf(heading, sizeof(heading), "Origin of the bad %s, latest first%s", operands[origin->operand].noun,
		 has_doubt ? " (? is likely, but not proven)" : "");
	report_heading(report, heading);
	VEC_FOREACH(step, &origin->steps) {
		if (origin->omitted_steps && step == origin->steps.items + origin->omitted_at)
			writer_printf(report->out, "  ... %zu more\n", origin->omitted_steps);
		if (step->follows_pointer && !step[-1].follows_pointer && origin->value_end)
			writer_printf(report->out, "  %s\n", ends[origin->value_end].text);
		if (step->follows_pointer && !step[-1].follows_pointer)
			writer_text(report->out, "  The pointer through which it was loaded:\n");
		writer_printf(report->out, "%c %-*s  %-*s  %s\n", step->is_certain ? ' ' : UNCERTAIN_MARK,
			      (int)name_width, fit_name(step->function_name, MAX_FUNCTION_WIDTH).text, (int)place_width,
			      report_place(step->function, &step->source).text,
			      fit_text(describe(origin, step).text, MAX_NAME_WIDTH).text);
	}
	writer_printf(report->out, "  %s\n", ends[origin->end].text);
}

void origin_to_json(const struct origin *origin, struct json_object *crash)
{
	struct json_object *list = put_list(crash, "origin");
	VEC_FOREACH(step, &origin->steps) {
		struct json_object *item = list_append_object(list);
		put_text(item, "function", step->function_name);
		json_set_source(item, &step->source);
		put_flag(item, "certain", step->is_certain);
		put_text(item, "action", actions[step->action].key);
		put_text_or_null(item, "variable", *step->variable ? step->variable : NULL);
		put_text_or_null(item, "callee", *step->callee ? step->callee : NULL);
		json_set_id(item, "tid", step->tid);
		put_number(item, "at_instruction", step->at_instruction);
		put_text(item, "follows", step->follows_pointer ? "pointer" : "value");
		put_text(item, "text", describe(origin, step).text);
	}
	put_text_or_null(crash, "origin_operand", origin->steps.count ? operands[origin->operand].key : NULL);
	put_text_or_null(crash, "origin_end", origin->steps.count ? ends[origin->end].key : NULL);
	put_number(crash, "origin_omitted", origin->omitted_steps);
}
