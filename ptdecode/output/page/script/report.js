// SPDX-License-Identifier: MIT
// The report's lists. Each row leads to its place in the timeline and to its source.
import { fitName } from "../../common/names.js";
import { add, addButton, byId } from "./dom.js";
import { data } from "./data.js";
import { count } from "./format.js";
import { failure, locate, whole } from "./calls.js";
import { change, state, watch } from "./state.js";
import { around, goToCall, isPlainlyInView, scrollToTimeline } from "./view.js";
import { setCursor } from "./paint.js";
import { hasSource, placeName, showSource, sourceLine } from "./source.js";

/**
 * @typedef {import("./data.js").Step} Step
 * @typedef {ReturnType<typeof locate>} Located
 */

const STEP_NAME_ROOM = 48, MAX_INDENT = 12;

/** The text report's paragraphs: its head, and then each section under its heading. */
export const [reportHead, ...reportSections] = data.report_text.trimEnd().split(/\n\n(?=[A-Z])/);

/** How a program ended that ended well is of less interest than its timeline, and goes below that. */
export const reportLeads = reportSections.length > 0 && !data.sampled &&
	(data.failed || data.exit_code !== 0 || reportSections.some(section => section.startsWith("The slow call")));

/** @type {{step: Step, found: Located | null, element: HTMLElement}[]} */
const stepRows = [];
let culpritRow = 0;

/** @param {number} number of a row, from 1 */
function goToStep(number) {
	const call = stepRows[number - 1].found?.call;
	if (call)
		goToCall(call, { step: number, ...isPlainlyInView(call) && { start: state.start, end: state.end } });
	else
		change({ step: number, call: 0 }, "jump");
	scrollToTimeline();
}

/** @param {string} heading */
function addList(heading) {
	const section = add(byId("report"), "section");
	add(section, "h3", heading);
	return add(section, "div", "", "code wrapped");
}

/**
 * @param {HTMLElement} list
 * @param {Step} step
 * @param {string} text
 * @param {string} remark
 */
function addStep(list, step, text, remark, found = step.place ? locate(step.place) : null) {
	const number = stepRows.length + 1, element = addButton(list, text, () => goToStep(number));
	const loop = step.ends_loop;
	if (loop)
		remark += ` (${loop.steps > 1 ? `these ${loop.steps}, ` : ""}${loop.at_least ? "at least " : ""}${count(loop.repeats)} times)`;
	add(element, "span", `  ${remark.trim()}${found || data.sampled ? "" : " (not in the timeline)"}`, "faint");
	element.title = step.function;
	if (loop && loop.steps > 1)
		[...list.children].slice(-loop.steps).forEach(member => member.classList.add("in-loop"));
	stepRows.push({ step, found, element });
	return element;
}

/**
 * Pairs each frame with a call among those around the ending. An inlined frame gets the call that it is part of.
 * @param {Step[]} frames
 */
function locateFrames(frames) {
	const ending = data.thread?.place ? locate(data.thread.place) : null;
	let next = ending?.call ?? null;
	const found = frames.map(frame => {
		let call = frame.inlined ? null : next;
		while (call && !frame.function.startsWith(call.callee.name))
			call = call.caller;
		next = call ? call.caller : next;
		return call && ending && { ...ending, call };
	});
	for (let i = frames.length - 2; i >= 0; i--)
		found[i] = frames[i].inlined ? found[i + 1] : found[i];
	return found;
}

/** @param {HTMLElement} list */
function showStack(list) {
	const frames = data.thread?.frames ?? data.crash?.frames ?? [], found = locateFrames(frames);
	const isRepeat = (/** @type {Step} */ a, /** @type {Step | undefined} */ b) =>
		a.function === b?.function && a.file === b.file && a.line === b.line && a.inlined === b.inlined;
	for (let i = 0, end = 1; i < frames.length; i = end++) {
		while (isRepeat(frames[i], frames[end]))
			end++;
		const frame = frames[i];
		const remarks = [placeName(frame), frame.inlined && "(inlined)", frame.guessed && "(guessed)",
			end - i > 1 && `(${count(end - i)} frames)`];
		const element = addStep(list, frame, fitName(frame.function, STEP_NAME_ROOM), remarks.filter(Boolean).join(" "), found[i]);
		if (data.failed && data.culprit_frame !== null && data.culprit_frame >= i && data.culprit_frame < end) {
			element.className = "marked";
			culpritRow = stepRows.length;
		}
	}
	if (data.thread?.omitted_frames)
		add(list, "div", `and ${count(data.thread.omitted_frames)} more frames in the middle`, "faint");
}

/**
 * The report's lines that have columns are the steps, which get more room here. The others explain them.
 * @param {HTMLElement} list
 * @param {string[]} lines
 */
function showOrigin(list, lines) {
	const steps = data.crash?.origin.slice() ?? [];
	for (const line of lines) {
		const step = /\S {2}/.test(line.slice(2)) ? steps.shift() : undefined;
		if (step)
			addStep(list, step, `${step.certain ? "" : "? "}${fitName(step.function, STEP_NAME_ROOM)}  ${placeName(step)}`.trim(),
				step.text ?? "");
		else
			add(list, "div", line.trim(), "faint");
	}
}

/** @param {HTMLElement} list */
function showLastCalls(list) {
	const depths = [...new Set(data.last_calls.map(call => call.depth ?? 0))].sort((a, b) => a - b);
	for (const call of data.last_calls) {
		const row = addStep(list, call, fitName(call.function.replace(/@plt$/, ""), STEP_NAME_ROOM), "");
		row.style.setProperty("--indent", `${2 * Math.min(depths.indexOf(call.depth ?? 0), MAX_INDENT)}ch`);
	}
}

/** @param {HTMLElement} list */
function showLastLines(list) {
	for (const line of data.last_lines)
		addStep(list, line, `${placeName(line)}  ${sourceLine(line)?.trim() ?? `in ${fitName(line.function, STEP_NAME_ROOM)}`}`, "");
}

/**
 * @param {HTMLElement} list
 * @param {string[]} lines of the report, which alone say how another process ended
 */
function showOtherThreads(list, lines = []) {
	for (const other of data.other_threads) {
		const title = `${other.tid} ${other.comm}: `, said = lines.find(line => line.startsWith(`  ${title}`))?.slice(2 + title.length);
		const doing = /^(died of|exited with code) (signal )?\w+/.exec(said ?? "")?.[0] ?? (other.ended ? "ended" : other.function);
		addStep(list, other, title + fitName(doing, STEP_NAME_ROOM),
			(other.file ? `at ${placeName(other)}` : "") + (other.called ? `, in ${fitName(other.called, STEP_NAME_ROOM)}` : ""));
	}
}

/**
 * The report has a line for each group of threads, and their frames below it. That line leads to the first of them.
 * @param {HTMLElement} list
 * @param {string[]} lines
 */
function showStillThreads(list, lines) {
	const { thread } = data, own = thread?.frames.find(frame => frame.file) ?? thread?.frames[0];
	for (const line of lines) {
		const tid = Number(/^(?:[\d,]+ threads: )?(\d+) /.exec(line)?.[1]);
		const step = own && tid === thread?.tid ? { ...own, place: thread.place } : data.other_threads.find(other => other.tid === tid);
		if (step)
			addStep(list, step, line, "");
		else
			add(list, "div", line);
	}
}

/** By how a section's heading starts. Any other section is shown as the text that it is. */
const linkedSections = {
	"Stack, innermost first": showStack,
	"Threads, the longest still": showStillThreads,
	"Origin": showOrigin,
	"Last calls": showLastCalls,
	"Last source lines": showLastLines,
	"Other threads, where last seen": showOtherThreads,
};

function showChosenStep() {
	const row = stepRows[state.step - 1];
	byId("report").querySelector("[aria-current]")?.removeAttribute("aria-current");
	row?.element.setAttribute("aria-current", "true");
	setCursor(row?.found ?? null);
	const sourceRow = hasSource ? row ?? stepRows[culpritRow - 1] : undefined;
	byId("source-panel").hidden = !sourceRow;
	if (sourceRow)
		showSource(sourceRow.step);
}

/** The view that a page opens on: for a failure, from its last calls and lines to its end. */
export function openingView() {
	if (!failure)
		return around(whole);
	const end = failure.at, call = stepRows[culpritRow - 1]?.found?.call ?? failure.call;
	const starts = [...data.last_calls, ...data.last_lines].flatMap(step => step.place ? [locate(step.place).at] : []);
	const start = Math.min(...starts.length ? starts : [call?.start ?? whole.start], end);
	return { ...around({ start, end }), call: call?.number ?? 0, step: culpritRow };
}

export function goToFailure() {
	if (failure?.call)
		goToCall(failure.call, openingView());
}

export function startReport() {
	for (const section of reportSections) {
		const [heading, ...lines] = section.split("\n"), list = addList(heading);
		const show = Object.entries(linkedSections).find(([start]) => heading.startsWith(start))?.[1];
		list.classList.toggle("wrapped", Boolean(show));
		if (show)
			show(list, lines);
		else
			lines.forEach(line => add(list, "div", line));
	}
	if (data.other_threads.length && !reportSections.some(section => section.startsWith("Other threads")))
		showOtherThreads(addList("Other threads, where last seen"));
	byId("columns").classList.toggle("has-report", reportLeads);
	if (!reportLeads)
		document.body.append(byId("report"));
	for (const heading of byId("report").querySelectorAll("h3"))
		if (heading.textContent?.startsWith("Last"))
			heading.nextElementSibling?.scrollTo(0, heading.nextElementSibling.scrollHeight);
	byId("to-ending").hidden = !failure?.call;
	byId("to-ending").textContent = data.crash ? "Crash" : "Failure";
	byId("to-ending").onclick = goToFailure;
	watch(["step"], showChosenStep);
}
