// SPDX-License-Identifier: MIT
// The top of the page: what ran, what was selected, how it ended, and what the reader must know to trust the rest.
import { add, addFact, byId } from "./dom.js";
import { data, unit } from "./data.js";
import { count, counted, duration, threadName } from "./format.js";
import { lanes } from "./calls.js";
import { reportHead, reportLeads } from "./report.js";

/** The page says these in its own words, and for the selection alone. */
const RETOLD_LINES = ["Command", "History"];

function showTotals() {
	const parts = [`${data.overwritten && !data.selection.time ? "The last " : ""}${count(data.instructions)} ${unit}`];
	if (data.duration_ns)
		parts.push(`${duration(data.duration_ns)}${data.slowed ? " of a run slowed by recording" : ""}`);
	byId("summary").textContent = parts.join(" · ");
}

/** A line of the report's head is a word and its text, and goes on in lines that start with spaces. */
function showVerdict() {
	const list = byId("verdict"), flags = Object.entries(data.selection).map(([name, value]) => `--${name} ${value}`);
	if (flags.length)
		addFact(list, "Selected", flags.join(" ") +
			(data.profile_total === data.instructions ? "" : `, which keeps ${count(data.profile_total)} of those ${unit}`));
	for (const entry of reportHead.split(/\n(?=\S)/)) {
		const [term] = entry.split(" ", 1);
		if (!RETOLD_LINES.includes(term))
			addFact(list, term, entry.slice(term.length).trim()).classList.toggle("alarm", data.failed && term === "Crash");
	}
	if (reportLeads && data.thread && data.threads.length > 1)
		addFact(list, "Thread", threadName(data.thread));
}

function describeAxis() {
	if (data.axis_is_time)
		return "The axis is in seconds on the trace's clock, as --time takes them.";
	if (!data.has_time)
		return `The trace has no times, so the axis counts ${unit}.` +
			(lanes.length > 1 ? " The lanes are not aligned: their order in time is unknown." : "");
	return `The axis counts instructions${lanes.length > 1 ? ", of all threads together, ordered by coarse times" : ""}. ` +
		"Record with -e intel_pt/cyc/u for an axis of time.";
}

export function showSummary() {
	document.title = byId("title").textContent = data.title;
	showTotals();
	showVerdict();
	for (const notice of data.notices)
		add(byId("notices"), "p", notice);
	if (data.unmarked_gaps)
		add(byId("notices"), "p", `the timeline does not mark the last ${counted(data.unmarked_gaps, "gap")}; see them with --time`);
	byId("axis-note").textContent = describeAxis() + (data.gap_marks.length ? " A purple line is a gap." : "");
}
