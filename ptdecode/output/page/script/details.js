// SPDX-License-Identifier: MIT
// The selected call: its facts, its stack, where its time went, and the slowest calls of its function.
import { fitName } from "../../common/names.js";
import { add, addButton, addFact, byId } from "./dom.js";
import { data, unit } from "./data.js";
import { baseName, clock, count, counted, duration, threadName, timeFlag } from "./format.js";
import { END_UNSEEN, START_UNSEEN, callName, calleesOf, calls, failure, slowestOf } from "./calls.js";
import { state, watch } from "./state.js";
import { goToCall } from "./view.js";

/** @typedef {import("./calls.js").Call} Call */

const MAX_CALLERS = 100, MAX_PARTS = 20, MAX_SLOWEST = 10, NAME_ROOM = 60, TITLE_ROOM = 200;

/** @param {{ns: number, instructions: number}} call */
const cost = call => data.axis_is_time ? duration(call.ns)
	: `${count(call.instructions)} ${unit}${data.has_time && call.ns ? `, about ${duration(call.ns)}` : ""}`;

/** @param {Call} call */
export const callCost = call => (call.flags & (START_UNSEEN | END_UNSEEN) ? "at least " : "") + cost(call);

/** @param {Call} call */
const callStart = call => data.axis_is_time ? clock(call.start) : `instruction ${count(call.start)}`;

/**
 * @param {HTMLElement} list
 * @param {Call} call
 * @param {string} text
 * @param {string} remark
 */
function addCallRow(list, call, text, remark) {
	const row = addButton(list, text, () => goToCall(call));
	row.title = callName(call);
	add(row, "span", `  ${remark}`, "faint");
	return row;
}

/**
 * @param {HTMLElement} list
 * @param {Call} call
 */
function showFacts(list, call) {
	addFact(list, "Thread", threadName(data.threads[call.lane.index]));
	addFact(list, "Start", callStart(call) + (call.flags & START_UNSEEN ? ", when it was already running" : ""));
	const unseenEnd = call.lane === failure?.lane && call.start <= failure.at && failure.at <= call.end
		? "; running at the failure" : "; its end is not on this page";
	addFact(list, "Duration", callCost(call) + (call.flags & END_UNSEEN ? unseenEnd : ""));
	if (data.axis_is_time)
		addFact(list, "Ran", `${count(call.instructions)} ${unit}, with its callees`);
	if (call.callee.image)
		addFact(list, "File", baseName(call.callee.image));
	if (data.has_time)
		addFact(list, "Select with", timeFlag(call.start, call.end));
}

/**
 * @param {HTMLElement} list
 * @param {Call} call
 */
function showCallers(list, call) {
	/** @type {Call | null} */
	let frame = call;
	for (; frame && list.childElementCount < MAX_CALLERS; frame = frame.caller)
		addCallRow(list, frame, fitName(callName(frame), NAME_ROOM), callCost(frame));
	if (frame)
		addCallRow(list, frame, `… ${count(frame.level + 1)} more`, "");
}

/**
 * A row for each function that it called, which leads to the slowest of those calls, and one for the rest.
 * @param {HTMLElement} list
 * @param {Call} call
 */
function showParts(list, call) {
	/** @type {Map<import("./data.js").TracedFunction, {ns: number, instructions: number, members: Call[]}>} */
	const groups = new Map(), rest = { ns: call.ns, instructions: call.instructions, members: /** @type {Call[]} */ ([]) };
	for (const member of calleesOf(call)) {
		let group = groups.get(member.callee);
		if (!group)
			groups.set(member.callee, group = { ns: 0, instructions: 0, members: [] });
		group.members.push(member);
		group.ns += member.ns;
		group.instructions += member.instructions;
		rest.ns -= member.ns;
		rest.instructions -= member.instructions;
	}

	const measure = data.axis_is_time && call.ns ? "ns" : "instructions";
	const parts = [rest, ...groups.values()].sort((a, b) => b[measure] - a[measure]);
	const lacksCalls = data.dropped_calls > 0 || "depth" in data.selection || "min-duration" in data.selection;
	for (const part of parts.slice(0, MAX_PARTS)) {
		const share = `${(100 * part[measure] / (call[measure] || 1)).toFixed(1).padStart(5)}%  `;
		const [slowest] = slowestOf(part.members, 1);
		if (slowest)
			addCallRow(list, slowest, share + fitName(slowest.callee.name, NAME_ROOM),
				cost(part) + (data.sampled ? "" : ` in ${counted(part.members.length, lacksCalls ? "shown call" : "call")}`));
		else
			add(add(list, "div", share + (lacksCalls ? "itself, and calls not shown" : "itself")), "span", `  ${cost(part)}`, "faint");
	}
	if (parts.length > MAX_PARTS)
		add(list, "div", `… ${count(parts.length - MAX_PARTS)} more`, "faint");
}

/**
 * @param {HTMLElement} list
 * @param {Call} call
 */
function showSlowest(list, call) {
	byId("slowest-title").textContent = data.sampled ? "This function's longest spans" : "This function's slowest calls";
	for (const other of slowestOf(call.callee.shown, MAX_SLOWEST)) {
		const row = addCallRow(list, other, callCost(other), `${threadName(data.threads[other.lane.index])} at ${callStart(other)}`);
		if (other === call)
			row.setAttribute("aria-current", "true");
	}
}

function showDetails() {
	const call = calls[state.call - 1];
	byId("details").hidden = !call;
	if (!call)
		return;
	byId("call-name").textContent = fitName(callName(call), TITLE_ROOM);
	byId("call-name").title = callName(call);
	const panels = { "call-facts": showFacts, "call-stack": showCallers, "call-parts": showParts, "call-slowest": showSlowest };
	for (const [id, show] of Object.entries(panels)) {
		const list = byId(id), hadFocus = list.contains(document.activeElement);
		list.replaceChildren();
		show(list, call);
		if (hadFocus)
			list.querySelector("button")?.focus({ preventScroll: true });
	}
}

export const startDetails = () => watch(["call"], showDetails);
