/* SPDX-License-Identifier: MIT */
/*
 * --format flamegraph: an SVG in which a frame is as wide as the instructions that ran within it. The root is at the
 * top, where a viewer opens. The picture is whole without its script, flamegraph.js, which adds zoom and search.
 */
#include <inttypes.h>

#include "ptdecode/analysis/profile/folded.h"
#include "ptdecode/output/common/names.h"
#include "ptdecode/output/common/sampled.h"
#include "ptdecode/output/common/script.h"
#include "ptdecode/output/profile/formats.h"

EMBED_TEXT(flame_css, EMBEDDED_FILE("profile/flamegraph.css"));
EMBED_TEXT(flame_js, EMBEDDED_FILE("common/names.js") EMBEDDED_FILE("profile/flamegraph.js"));

enum {
	WIDTH = 1200,
	MARGIN = 10,
	HEADER_HEIGHT = 68,
	ROW_HEIGHT = 17,
	MAX_ROWS = 256,
	TEXT_PADDING = 3,
	MIN_CHARACTERS = 5,
};

static const double character_width = 6.7;
static const double min_frame_share = 0.0001;

struct flame_child {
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
	bool is_partial; /* some frames are too narrow or too deep to draw */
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
	return row < MAX_ROWS && flame->totals[node] &&
	       (double)flame->totals[node] >= min_frame_share * (double)flame->totals[0];
}

/* Also notes whether a frame is left out. */
static unsigned count_rows(struct flame *flame, uint32_t node, unsigned row)
{
	unsigned rows = row + 1;
	for (uint32_t child = flame->nodes[node].first_child; child; child = flame->nodes[child].next_sibling) {
		unsigned within = is_visible(flame, child, row + 1) ? count_rows(flame, child, row + 1) : 0;
		flame->is_partial |= !within && flame->totals[child];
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
	unsigned y = HEADER_HEIGHT + row * ROW_HEIGHT;

	writer_printf(flame->out, "<g data-frame=\"%u %" PRIu64 " %" PRIu64 "\"><title>", row, start,
		      flame->totals[index]);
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
	const struct flame_child *a = first, *b = second;
	return strcmp(a->name, b->name) ?: COMPARE(a->node, b->node);
}

static int write_subtree(const struct flame *flame, uint32_t node, unsigned row, uint64_t start)
{
	write_frame(flame, node, row, start);

	VEC(struct flame_child) children = { 0 };
	int r = 0;
	for (uint32_t child = flame->nodes[node].first_child; r >= 0 && child; child = flame->nodes[child].next_sibling)
		if (is_visible(flame, child, row + 1) &&
		    !VEC_PUSH(&children, (struct flame_child){ child, call_node_name(&flame->nodes[child]) }))
			r = -ENOMEM;
	VEC_SORT(&children, by_name);

	for (size_t i = 0; r >= 0 && i < children.count; start += flame->totals[children.items[i++].node])
		r = write_subtree(flame, children.items[i].node, row + 1, start);
	VEC_FREE(&children);
	return r;
}

static void write_header(struct printer *printer, const struct flame *flame)
{
	struct decoder *decoder = printer->decoder;
	enum {
		MAX_TITLE = 110
	};
	const struct trace_facts *facts = trace_facts(decoder->trace);
	const char *title = decoder->traces_opened > 1 ? "Several traces" : facts->command ?: facts->path;
	size_t length = text_fitting(title, MAX_TITLE);

	unsigned height = HEADER_HEIGHT + flame->rows * ROW_HEIGHT + MARGIN;
	writer_printf(flame->out,
		      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\" viewBox=\"0 0 %d %u\" "
		      "font-family=\"DejaVu Sans Mono,Menlo,Consolas,monospace\" font-size=\"11\">\n"
		      "<style>\n%s</style>\n"
		      "<rect id=\"paper\" width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
		      "<text id=\"title\" x=\"%d\" y=\"22\" font-size=\"15\" font-weight=\"bold\">",
		      WIDTH, height, WIDTH, height, flame_css, MARGIN);
	write_escaped(flame->out, title, length);
	writer_printf(flame->out, "</text>\n<text class=\"note\" x=\"%d\" y=\"40\">%s %s.", MARGIN,
		      format_count(flame->totals[0]).text,
		      decoder_is_sampled(decoder) ? "samples: this trace is sampled" : "instructions, counted exactly");
	if (decoder->gaps.count)
		writer_printf(flame->out, " The trace has %s gap%s.", format_count(decoder->gaps.count).text,
			      decoder->gaps.count == 1 ? "" : "s");
	if (flame->is_partial)
		writer_printf(flame->out,
			      " <tspan id=\"partial\">Frames under %g%% or past row %d are left out.</tspan>",
			      100 * min_frame_share, MAX_ROWS);
	writer_printf(flame->out,
		      "</text>\n<text class=\"note\" x=\"%d\" y=\"56\">Callees are below their callers. Blue is the C "
		      "and C++ runtime; grey is unknown or guessed.</text>\n",
		      MARGIN);
}

int write_flamegraph(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	AUTO(call_tree_free) struct call_tree tree = { 0 };
	int r = VEC_PUSH(&tree.nodes, (struct call_node){ 0 }) ? fold_calls(decoder, &tree) : -ENOMEM;
	if (r < 0)
		return r;

	AUTO(freep) uint64_t *totals = inclusive_instructions(&tree);
	if (!totals)
		return -ENOMEM;

	struct flame flame = { &printer->out,
			       tree.nodes.items,
			       totals,
			       (WIDTH - 2.0 * MARGIN) / (double)MAX(totals[0], 1U),
			       0,
			       count_unit(decoder),
			       false };
	flame.rows = count_rows(&flame, 0, 0);
	write_header(printer, &flame);
	r = totals[0] ? write_subtree(&flame, 0, 0, 0) : 0;
	writer_text(&printer->out, "<script><![CDATA[\n");
	script_write(&printer->out, flame_js);
	writer_text(&printer->out, "]]></script>\n</svg>\n");
	return r;
}
