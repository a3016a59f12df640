// SPDX-License-Identifier: MIT
// The calls of the timeline, arranged to be found by position.
import { byId } from "./dom.js";
import { data, functions } from "./data.js";

/**
 * @typedef {{start: number, end: number}} Span
 *
 * @typedef {object} Call
 * @property {number} number from 1, in the order of the file
 * @property {number} start
 * @property {number} end
 * @property {number} level
 * @property {number} flags
 * @property {number} instructions
 * @property {number} ns
 * @property {import("./data.js").TracedFunction} callee
 * @property {Call | null} caller
 * @property {Lane} lane
 *
 * @typedef {object} Lane One thread.
 * @property {number} index in data.threads
 * @property {Call[][]} levels each in the order of time
 * @property {(Span & {text: string})[]} gaps
 * @property {(Span & {text: string})[]} remarks
 * @property {number} top these three are pixels from the top of the first lane
 * @property {number} callsTop
 * @property {number} bottom
 */

/** As enum slice_flag. */
export const GUESSED = 1, START_UNSEEN = 2, END_UNSEEN = 4;

/** @type {Lane[]} */
export const threadLanes = data.threads.map((_, index) =>
	({ index, levels: [], gaps: [], remarks: [], top: 0, callsTop: 0, bottom: 0 }));

/** A slice has the fields that write_slice() gives it, and comes after its callees. */
function readCalls() {
	/** @type {number[]} */
	const numbers = JSON.parse(byId("slices").textContent ?? "");
	/** @type {Call[]} */
	const all = [];
	for (let i = 0; i < numbers.length;) {
		const lane = threadLanes[numbers[i++]], start = numbers[i++], end = start + numbers[i++], level = numbers[i++];
		const callee = functions[numbers[i++]], flags = numbers[i++], instructions = numbers[i++], ns = numbers[i++];
		const call = { number: all.length + 1, start, end, level, flags, instructions, ns, callee, caller: null, lane };
		while (lane.levels.length <= level)
			lane.levels.push([]);
		lane.levels[level].push(call);
		callee.shown.push(call);
		all.push(call);

		const below = lane.levels[level + 1] ?? [];
		for (let j = below.length - 1; j >= 0 && !below[j].caller; j--)
			below[j].caller = call;
	}
	return all;
}

export const calls = readCalls();
export const callsByStart = calls.slice().sort((a, b) => a.start - b.start || a.level - b.level);

for (const { thread, at, text } of data.gap_marks)
	threadLanes[thread].gaps.push({ start: at, end: at, text });
for (const { thread, at, text } of data.remarks)
	threadLanes[thread].remarks.push({ start: at, end: at, text });

/** @param {Lane} lane */
const firstPosition = lane => (lane.levels[0]?.[0] ?? lane.gaps[0] ?? lane.remarks[0])?.start ?? -1;

/** Those that have something to show, in the order in which they start. */
export const lanes = threadLanes.filter(lane => firstPosition(lane) >= 0).sort((a, b) => firstPosition(a) - firstPosition(b));

export const whole = [...calls, ...lanes.flatMap(lane => [...lane.gaps, ...lane.remarks])].reduce((all, span) => {
	all.start = Math.min(all.start, span.start);
	all.end = Math.max(all.end, span.end);
	return all;
}, { start: callsByStart[0]?.start ?? 0, end: 1 });

/**
 * The index of the first span, from `low` on, that ends at `position` or later.
 * @param {Span[]} spans
 * @param {number} position
 */
export function firstEndingAfter(spans, position, low = 0) {
	let high = spans.length;
	while (low < high) {
		const middle = (low + high) >> 1;
		if (spans[middle].end < position)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/** @param {Call} call */
export function calleesOf(call) {
	const below = call.lane.levels[call.level + 1] ?? [], found = [];
	for (let i = firstEndingAfter(below, call.start); i < below.length && below[i].start <= call.end; i++)
		if (below[i].caller === call)
			found.push(below[i]);
	return found;
}

/**
 * @param {Call} a
 * @param {Call} b
 */
const isSlower = (a, b) => (a.ns - b.ns || a.instructions - b.instructions) > 0;

/**
 * The `limit` slowest, the very slowest first.
 * @param {Call[]} candidates
 * @param {number} limit
 */
export function slowestOf(candidates, limit) {
	/** @type {Call[]} */
	const slowest = [];
	for (const call of candidates) {
		let rank = slowest.length;
		while (rank && isSlower(call, slowest[rank - 1]))
			rank--;
		if (rank < limit)
			slowest.splice(rank, 0, call);
		if (slowest.length > limit)
			slowest.pop();
	}
	return slowest;
}

/** @param {Call} call */
export const callName = call => call.callee.name + (call.flags & GUESSED ? " (guessed)" : "");

/**
 * The call around a place of the report, and the place's position, which lies within that call.
 * @param {import("./data.js").Place} place
 */
export function locate(place) {
	const call = place.slice ? calls[place.slice - 1] : null;
	return { call, lane: threadLanes[place.thread], at: call ? Math.min(Math.max(place.at, call.start), call.end) : place.at };
}

/** Where the program failed, if it did and that is within the selection. */
export const failure = data.failed && data.thread?.place ? locate(data.thread.place) : null;
