// SPDX-License-Identifier: MIT
// Stacks the threads' lanes in a box that scrolls, and folds them. Titles are elements; calls are painted behind them.
import { add, addButton, byId } from "./dom.js";
import { data, unit } from "./data.js";
import { counted, threadName } from "./format.js";
import { lanes } from "./calls.js";
import { change, state, watch } from "./state.js";

/** @typedef {import("./calls.js").Lane} Lane */

export const ROW = 18;
const TITLE = 20, REMARK_ROW = 12, LANE_SPACING = 6, MIN_BOX_HEIGHT = 240;

export const laneBox = byId("lanes");

/** The box's size and how far it is scrolled. Asking an element for these may lay the page out, so they are kept. */
export const viewport = { width: 1, height: 1, top: 0 };

const laneTitles = lanes.map(lane => {
	const thread = data.threads[lane.index], share = 100 * thread.instructions / (data.instructions || 1);
	const title = addButton(add(laneBox, "div", "", "lane"), threadName(thread), () => {
		const others = state.folded.filter(index => index !== lane.index);
		change({ folded: isFolded(lane) ? others : [...others, lane.index] }, "jump");
	});
	if (lanes.length > 1)
		add(title, "span", ` ${share < 0.1 ? "<0.1" : share.toFixed(1)}% of ${unit}`, "faint");
	return title;
});

let foldedLanes = new Set();

/** @param {Lane} lane */
export const isFolded = lane => foldedLanes.has(lane.index);

/**
 * A folded lane keeps one row, which shows when its thread lived and where the matches are.
 * @param {Lane} lane
 * @param {number} level
 */
export const rowTop = (lane, level) => lane.callsTop + (isFolded(lane) ? 0 : level * ROW);

const lanesAbove = () => lanes.filter(lane => lane.bottom - LANE_SPACING <= viewport.top);
const lanesBelow = () => lanes.filter(lane => lane.top + TITLE > viewport.top + viewport.height);

/**
 * @param {string} side
 * @param {number} number
 */
function showHidden(side, number) {
	byId(side).hidden = !number;
	byId(side).textContent = `${counted(number, "more thread")} ${side}`;
}

function noteScroll() {
	viewport.top = laneBox.scrollTop;
	showHidden("above", lanesAbove().length);
	showHidden("below", lanesBelow().length);
}

/** @param {number} top */
export function scrollLanes(top) {
	laneBox.scrollTop = top;
	noteScroll();
}

export function layOutLanes() {
	foldedLanes = new Set(state.folded);
	let top = 0;
	lanes.forEach((lane, i) => {
		lane.top = top;
		lane.callsTop = top + TITLE + (lane.remarks.length ? REMARK_ROW : 0);
		top = lane.bottom = rowTop(lane, Math.max(lane.levels.length - 1, 0)) + ROW + LANE_SPACING;
		laneTitles[i].setAttribute("aria-expanded", String(!isFolded(lane)));
		laneTitles[i].parentElement?.style.setProperty("height", `${lane.bottom - lane.top}px`);
	});
	const room = Math.floor(innerHeight * (data.failed ? 0.4 : 0.5));
	viewport.height = Math.max(Math.min(top, Math.max(room, MIN_BOX_HEIGHT)), ROW);
	laneBox.style.height = byId("calls").style.height = `${viewport.height}px`;
	byId("calls").style.marginBottom = `${-viewport.height}px`;
	viewport.width = Math.max(laneBox.clientWidth, 1);
	byId("fold-all").textContent = `${lanes.every(isFolded) ? "Unfold" : "Fold"} ${counted(lanes.length, "thread")}`;
	noteScroll();
}

/**
 * Scrolls a row into sight, with as many of its callers as fit.
 * @param {Lane} lane
 * @param {number} level
 */
export function revealRow(lane, level) {
	const y = rowTop(lane, level);
	if (y < viewport.top + TITLE || y + ROW > viewport.top + viewport.height)
		scrollLanes(Math.max(lane.top, y - viewport.height * 0.6));
}

export function startLanes() {
	watch(["folded"], layOutLanes);
	laneBox.addEventListener("scroll", noteScroll);
	byId("above").onclick = () => scrollLanes(lanesAbove().pop()?.top ?? 0);
	byId("below").onclick = () => scrollLanes(lanesBelow()[0]?.top ?? 0);
	byId("fold-all").hidden = lanes.length < 2;
	byId("fold-all").onclick = () => change({ folded: lanes.every(isFolded) ? [] : lanes.map(lane => lane.index) }, "jump");
}
