// SPDX-License-Identifier: MIT
// Which part of the axis is in view, and the ways to change that.
import { byId } from "./dom.js";
import { whole } from "./calls.js";
import { change, state } from "./state.js";
import { revealRow, viewport } from "./lanes.js";

/** @typedef {import("./calls.js").Call} Call */

const MIN_SPAN = 8, SPAN_AROUND_INSTANT = 100, MIN_SELECTED_WIDTH = 30;

/** The part of the view that may lie beyond either end of the trace, so that a mark there can be seen. */
const OVERHANG = 0.04;

/** @param {number} position */
export const xOf = position => (position - state.start) / (state.end - state.start) * viewport.width;

/** @param {number} x */
export const positionOf = x => state.start + x / viewport.width * (state.end - state.start);

/**
 * The nearest view that is allowed.
 * @param {number} start
 * @param {number} end
 */
export function bounded(start, end) {
	const span = Math.max(Math.min(end - start, (whole.end - whole.start) / (1 - 2 * OVERHANG)), MIN_SPAN);
	start = Math.max(Math.min(start, whole.end - span * (1 - OVERHANG)), whole.start - span * OVERHANG);
	return { start, end: start + span };
}

/** @param {import("./calls.js").Span} span */
export function around({ start, end }) {
	const margin = end > start ? Math.max((end - start) / 10, MIN_SPAN / 2) : SPAN_AROUND_INSTANT / 2;
	return bounded(start - margin, end + margin);
}

export const showAll = () => change(around(whole), "jump");

/** @param {number} factor of the length in view */
export function zoom(factor, about = (state.start + state.end) / 2) {
	factor = Math.max(factor, MIN_SPAN / (state.end - state.start));
	change(bounded(about - (about - state.start) * factor, about + (state.end - about) * factor), "glide");
}

/**
 * @param {number} from
 * @param {number} to both in pixels, in either order
 */
export function showBetween(from, to) {
	change(bounded(positionOf(Math.min(from, to)), positionOf(Math.max(from, to))), "jump");
}

/** @param {number} pixels */
export function pan(pixels) {
	change(bounded(positionOf(pixels), positionOf(viewport.width + pixels)), "glide");
}

/**
 * Selects a call and fills the view with it.
 * @param {Call} call
 * @param {Partial<import("./state.js").State>} more to change in the same jump
 */
export function goToCall(call, more = {}) {
	const folded = state.folded.filter(index => index !== call.lane.index);
	change({ call: call.number, step: 0, ...around(call), ...folded.length < state.folded.length && { folded }, ...more }, "jump");
	revealRow(call.lane, call.level);
}

/** @param {Call} call */
export function isPlainlyInView(call) {
	return call.start >= state.start && call.end <= state.end && xOf(call.end) - xOf(call.start) >= MIN_SELECTED_WIDTH;
}

/** For a jump that starts elsewhere on the page. */
export const scrollToTimeline = () => byId("stage").scrollIntoView({ block: "nearest" });
