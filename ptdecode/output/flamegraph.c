/* SPDX-License-Identifier: MIT */
/* --format flamegraph: an SVG with no script, in which a frame is as wide as the instructions that ran within it. */
#include "ptdecode/output/folded.h"
#include "ptdecode/output/format.h"
#include "ptdecode/output/names.h"
#include "ptdecode/output/sampled.h"

enum {
	WIDTH = 1200,
	MARGIN = 10,
	HEADER_HEIGHT = 52,
	ROW_HEIGHT = 17,
	MAX_ROWS = 256,
	TEXT_PADDING = 3,
	MIN_CHARACTERS = 5,
};

static const double character_width = 6.7;
static const double min_frame_width = 0.2;

struct child {
	uint32_t node;
	const char *name;
};

struct flame {
	struct writer *out;
	const struct call_node *nodes;
	uint64_t *totals; /* by node: its own instructions and its callees' */
	double scale;     /* pixels for each instruction */
	unsigned rows;
	const char *unit;
};

static void write_escaped(struct writer *out, const char *text, size_t length)
{
	for (size_t i = 0; i < length; i++) {
		const char *entity = text[i] == '<'   ? "&lt;"
				     : text[i] == '>' ? "&gt;"
				     : text[i] == '&' ? "&amp;"
						      : NULL;
		writer_bytes(out, entity ?: &text[i], entity ? strlen(entity) : 1);
	}
}

static bool is_visible(const struct flame *flame, uint32_t node, unsigned row)
{
	return row < MAX_ROWS && (double)flame->totals[node] * flame->scale >= min_frame_width;
}

static unsigned count_rows(const struct flame *flame, uint32_t node, unsigned row)
{
	unsigned rows = row + 1;
	for (uint32_t child = flame->nodes[node].first_child; child; child = flame->nodes[child].next_sibling) {
		unsigned within = is_visible(flame, child, row + 1) ? count_rows(flame, child, row + 1) : 0;
		rows = MAX(rows, within);
	}
	return rows;
}

/* Warm for the program and its libraries, cool for the runtime's, grey for what is not certain. */
static void write_colour(struct writer *out, const struct call_node *node, const char *name)
{
	unsigned shade = 0;
	while (*name)
		shade = shade * 31 + (unsigned char)*name++;
	shade %= 64;

	if (!node->function || node->guessed)
		writer_text(out, "#cfd2d6");
	else if (function_is_runtime(node->function))
		writer_printf(out, "#%02x%02xf0", 0x86 + shade * 2 / 3, 0xb8 + shade / 2);
	else
		writer_printf(out, "#f8%02x%02x", 0x8c + shade, 0x48 + shade / 3);
}

static void write_label(struct writer *out, const char *name, double x, unsigned y, double width)
{
	double room = (width - 2 * TEXT_PADDING) / character_width;
	if (room < MIN_CHARACTERS)
		return;

	struct fitted_text label = fit_name(name, (size_t)room);
	writer_printf(out, "<text x=\"%.1f\" y=\"%u\">", x + TEXT_PADDING, y + ROW_HEIGHT - 5);
	write_escaped(out, label.text, strlen(label.text));
	writer_text(out, "</text>");
}

static void write_frame(const struct flame *flame, uint32_t index, unsigned row, uint64_t start)
{
	const struct call_node *node = &flame->nodes[index];
	const char *name = index ? call_node_name(node) : "all";
	double x = MARGIN + (double)start * flame->scale, width = (double)flame->totals[index] * flame->scale;
	unsigned y = HEADER_HEIGHT + (flame->rows - 1 - row) * ROW_HEIGHT;

	writer_text(flame->out, "<g><title>");
	write_escaped(flame->out, name, strlen(name));
	writer_printf(flame->out, "%s (%s %s, %.2f%%)</title>", node->guessed ? GUESSED_MARK : "",
		      format_count(flame->totals[index]).text, flame->unit,
		      100.0 * (double)flame->totals[index] / (double)flame->totals[0]);
	writer_printf(flame->out, "<rect x=\"%.2f\" y=\"%u\" width=\"%.2f\" height=\"%d\" rx=\"2\" fill=\"", x, y,
		      width > 3 ? width - 0.6 : width, ROW_HEIGHT - 1);
	write_colour(flame->out, node, name);
	writer_text(flame->out, "\"/>");
	write_label(flame->out, name, x, y, width);
	writer_text(flame->out, "</g>\n");
}

static int by_name(const void *first, const void *second)
{
	const struct child *a = first, *b = second;
	return strcmp(a->name, b->name) ?: COMPARE(a->node, b->node);
}

static int write_tower(const struct flame *flame, uint32_t node, unsigned row, uint64_t start)
{
	write_frame(flame, node, row, start);

	VEC(struct child) children = { 0 };
	int r = 0;
	for (uint32_t child = flame->nodes[node].first_child; r >= 0 && child; child = flame->nodes[child].next_sibling)
		if (is_visible(flame, child, row + 1) &&
		    !VEC_PUSH(&children, (struct child){ child, call_node_name(&flame->nodes[child]) }))
			r = -ENOMEM;
	VEC_SORT(&children, by_name);

	for (size_t i = 0; r >= 0 && i < children.count; start += flame->totals[children.items[i++].node])
		r = write_tower(flame, children.items[i].node, row + 1, start);
	VEC_FREE(&children);
	return r;
}

static void write_header(struct job *job, const struct flame *flame)
{
	enum {
		MAX_TITLE = 110
	};
	const struct trace_facts *facts = trace_facts(job->trace);
	const char *title = job->traces_opened > 1 ? "Several traces" : facts->command ?: facts->path;
	size_t length = text_fitting(title, MAX_TITLE);

	unsigned height = HEADER_HEIGHT + flame->rows * ROW_HEIGHT + MARGIN;
	writer_printf(flame->out,
		      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\" viewBox=\"0 0 %d %u\" "
		      "font-family=\"DejaVu Sans Mono,Menlo,Consolas,monospace\" font-size=\"11\">\n"
		      "<style>g:hover rect{stroke:#222}</style>\n"
		      "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
		      "<text x=\"%d\" y=\"22\" font-size=\"15\" font-weight=\"bold\">",
		      WIDTH, height, WIDTH, height, MARGIN);
	write_escaped(flame->out, title, length);
	writer_printf(flame->out,
		      "</text>\n<text x=\"%d\" y=\"40\" fill=\"#555\">%s %s. Blue is the C "
		      "and C++ runtime; grey is unknown or guessed.",
		      MARGIN, format_count(flame->totals[0]).text,
		      job_is_sampled(job) ? "samples: this trace is sampled" : "instructions, counted exactly");
	if (job->gaps.count)
		writer_printf(flame->out, " The trace has %s gap%s.", format_count(job->gaps.count).text,
			      job->gaps.count == 1 ? "" : "s");
	writer_text(flame->out, "</text>\n");
}

int write_flamegraph(struct job *job)
{
	AUTO(call_tree_free) struct call_tree tree = { 0 };
	int r = VEC_PUSH(&tree.nodes, (struct call_node){ 0 }) ? fold_calls(job, &tree) : -ENOMEM;
	if (r < 0)
		return r;

	AUTO(freep) uint64_t *totals = calloc(tree.nodes.count, sizeof(*totals));
	if (!totals)
		return -ENOMEM;
	for (size_t i = tree.nodes.count - 1; i > 0; i--) {
		totals[i] += tree.nodes.items[i].own_instructions;
		totals[tree.nodes.items[i].parent] += totals[i];
	}

	struct flame flame = { &job->out, tree.nodes.items, totals, (WIDTH - 2.0 * MARGIN) / (double)MAX(totals[0], 1U),
			       0,         job_unit(job) };
	flame.rows = count_rows(&flame, 0, 0);
	write_header(job, &flame);
	r = totals[0] ? write_tower(&flame, 0, 0, 0) : 0;
	writer_text(&job->out, "</svg>\n");
	return r;
}
