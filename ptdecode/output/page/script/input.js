// SPDX-License-Identifier: MIT
// The pointer, the wheel and the keys.
import { fitName } from "../../common/names.js";
import { byId } from "./dom.js";
import { count } from "./format.js";
import { callName, calls, firstEndingAfter, lanes } from "./calls.js";
import { change, state, watch } from "./state.js";
import { ROW, isFolded, laneBox, scrollLanes, viewport } from "./lanes.js";
import { goToCall, pan, positionOf, showAll, showBetween, zoom } from "./view.js";
import { MARK_REACH } from "./paint.js";
import { goToMatch, isMatch, searchBox } from "./search.js";
import { callCost } from "./details.js";
import { goToFailure } from "./report.js";

const KEY_ZOOM = 1.3, KEY_PAN = 80, ZOOM_PER_PIXEL = 1.004, MAX_WHEEL_PIXELS = 200;
const CLICK_SLACK = 4, CALL_REACH = 3, MARKS_AT_ONCE = 4, HOVER_NAME_ROOM = 90, HOVER_DISTANCE = 16;

/**
 * @template {import("./calls.js").Span} T
 * @param {T[]} spans
 * @param {number} x
 * @param {number} reach in pixels
 */
function spansNear(spans, x, reach) {
	const first = firstEndingAfter(spans, positionOf(x - reach)), limit = positionOf(x + reach);
	let end = first;
	while (end < spans.length && spans[end].start <= limit)
		end++;
	return spans.slice(first, end);
}

/**
 * What is under the pointer. A match is painted over its neighbours, so it comes before them.
 * @param {MouseEvent} event
 */
function under({ offsetX: x, offsetY }) {
	const y = offsetY + viewport.top, lane = lanes.find(candidate => y < candidate.bottom);
	if (!lane)
		return { call: undefined, marks: [] };
	const level = Math.floor((y - lane.callsTop) / ROW), row = level > 0 && isFolded(lane) ? [] : lane.levels[level] ?? [];
	const near = spansNear(row, x, CALL_REACH);
	return {
		call: near.find(call => isMatch[call.callee.index]) ?? spansNear(near, x, 0)[0] ?? near[0],
		marks: [...spansNear(lane.gaps, x, CALL_REACH).map(gap => `gap: ${gap.text}`),
			...level < 0 ? spansNear(lane.remarks, x, MARK_REACH).map(remark => remark.text) : []],
	};
}

/** @param {MouseEvent} event */
function describeUnder(event) {
	const { call, marks } = under(event), parts = marks.slice(0, MARKS_AT_ONCE);
	if (marks.length > MARKS_AT_ONCE)
		parts.push(`and ${count(marks.length - MARKS_AT_ONCE)} more`);
	if (call)
		parts.push(`${fitName(callName(call), HOVER_NAME_ROOM)}  ${callCost(call)}`);
	// It lies on the side of the pointer that has more room.
	const { clientX: x, clientY: y } = event, isLeft = x > innerWidth / 2;
	Object.assign(byId("hover"), { textContent: parts.join("\n"), hidden: !parts.length });
	byId("hover").style.inset = `${y + HOVER_DISTANCE}px ${isLeft ? `${innerWidth - x}px auto auto` : `auto auto ${x}px`}`;
}

function hideHover() {
	byId("hover").hidden = true;
}

/** A drag along the ruler marks a range, and then fills the view with it. */
function listenToRuler() {
	const ruler = byId("axis"), band = byId("band");
	let from = 0;
	ruler.onpointerdown = event => {
		from = event.offsetX;
		ruler.setPointerCapture(event.pointerId);
	};
	ruler.onpointermove = ({ offsetX: to, pointerId }) => {
		band.hidden = !ruler.hasPointerCapture(pointerId);
		Object.assign(band.style, { left: `${Math.min(from, to)}px`, width: `${Math.abs(to - from)}px` });
	};
	ruler.onpointerup = ({ offsetX: to }) => !band.hidden && Math.abs(to - from) >= CLICK_SLACK ? showBetween(from, to) : undefined;
	ruler.addEventListener("lostpointercapture", () => band.hidden = true);
}

function listenToPointer() {
	const canvas = byId("calls");
	let dragged = 0, x = 0, y = 0;
	canvas.onpointerdown = event => {
		[dragged, x, y] = [0, event.clientX, event.clientY];
		canvas.setPointerCapture(event.pointerId);
	};
	canvas.onpointermove = event => {
		if (!canvas.hasPointerCapture(event.pointerId)) {
			describeUnder(event);
			return;
		}
		const right = event.clientX - x, down = event.clientY - y;
		if (!dragged && Math.hypot(right, down) < CLICK_SLACK)
			return;
		[dragged, x, y] = [dragged + 1, event.clientX, event.clientY];
		scrollLanes(viewport.top - down);
		pan(-right);
	};
	canvas.onpointerleave = hideHover;
	canvas.onclick = event => dragged || change({ call: under(event).call?.number ?? 0, step: 0 }, "jump");
	canvas.ondblclick = () => state.call && goToCall(calls[state.call - 1]);
}

/**
 * A plain turn of the wheel is left to scroll the lanes. Browsers report a pinch as the wheel with Ctrl.
 * @param {WheelEvent} event
 */
function takeWheel(event) {
	const scale = [1, ROW, viewport.height][event.deltaMode], right = event.deltaX * scale, down = event.deltaY * scale;
	if (event.ctrlKey || event.metaKey)
		zoom(ZOOM_PER_PIXEL ** Math.max(Math.min(down, MAX_WHEEL_PIXELS), -MAX_WHEEL_PIXELS),
			positionOf(event.clientX - laneBox.getBoundingClientRect().left));
	else if (event.shiftKey || Math.abs(right) > Math.abs(down))
		pan(right || down);
	else
		return;
	event.preventDefault();
}

/** @type {[string[], () => void][]} */
const keyActions = [
	[["w", "+", "="], () => zoom(1 / KEY_ZOOM)],
	[["s", "-"], () => zoom(KEY_ZOOM)],
	[["a", "ArrowLeft"], () => pan(-KEY_PAN)],
	[["d", "ArrowRight"], () => pan(KEY_PAN)],
	[["0"], showAll],
	[["f"], () => state.call && goToCall(calls[state.call - 1])],
	[["c"], goToFailure],
	[["n"], () => goToMatch(1)],
	[["N"], () => goToMatch(-1)],
	[["/"], () => {
		searchBox.focus();
		searchBox.select();
	}],
	[["Escape"], () => {
		change(state.find ? { find: "" } : { call: 0, step: 0 }, "jump");
		laneBox.focus({ preventScroll: true });
	}],
];

/** @param {KeyboardEvent} event */
function takeKey(event) {
	const action = keyActions.find(([keys]) => keys.includes(event.key))?.[1];
	const isTyping = event.target === searchBox && event.key !== "Escape";
	const scrollsList = event.key.startsWith("Arrow") && document.activeElement?.closest(".code");
	if (!action || isTyping || scrollsList || event.ctrlKey || event.metaKey || event.altKey)
		return;
	event.preventDefault();
	action();
}

export function startInput() {
	listenToPointer();
	listenToRuler();
	watch(["start"], hideHover);
	addEventListener("scroll", hideHover, true);
	byId("timeline").addEventListener("wheel", takeWheel, { passive: false });
	addEventListener("keydown", takeKey);
	byId("reset").onclick = showAll;
}
