// SPDX-License-Identifier: MIT
// Paints the lanes that are in sight. The work grows with their pixels, and not with the number of calls.
import { fitName } from "../../common/names.js";
import { byId } from "./dom.js";
import { data } from "./data.js";
import { END_UNSEEN, GUESSED, START_UNSEEN, callName, calls, failure, firstEndingAfter, lanes } from "./calls.js";
import { state, watch } from "./state.js";
import { ROW, isFolded, laneBox, layOutLanes, rowTop, viewport } from "./lanes.js";
import { positionOf, xOf } from "./view.js";
import { AXIS_HEIGHT, paintAxis, showRange } from "./axis.js";
import { matchesAt } from "./search.js";

/**
 * @typedef {import("./calls.js").Call} Call
 * @typedef {import("./calls.js").Lane} Lane
 * @typedef {CanvasRenderingContext2D} Pen
 */

export const MARK_REACH = 5;

/** In pixels. Narrower calls are merged with their neighbours, and a match is widened. */
const MIN_WIDTH = 3;
const CHARACTER_WIDTH = 7.3, LABEL_INK = "#14181c", MATCH_FILL = "#ffc400", UNSURE_FILL = "#c4c9cf";

const theme = { ink: "", faint: "", paper: "", line: "", alarm: "", dimmed: "", dense: "", gap: "" };

/** @type {{lane: Lane, at: number} | null} */
let cursor = null;
let isPaintDue = false, isSearching = false;

/** @param {Call} call */
function colourOf({ callee, flags }) {
	if (flags & GUESSED || callee.name.startsWith("["))
		return UNSURE_FILL;
	if (!callee.colour) {
		const hue = [...callee.name].reduce((hash, letter) => (hash * 131 + letter.charCodeAt(0)) % 65521, 7) % 360;
		callee.colour = `hsl(${hue} 62% 76%)`;
	}
	return callee.colour;
}

/**
 * @param {Pen} pen
 * @param {Call} call
 * @param {number} y
 * @param {string} fill
 */
function paintCall(pen, call, y, fill) {
	const left = Math.max(xOf(call.start), 0), width = Math.min(xOf(call.end), viewport.width) - left;
	pen.fillStyle = fill;
	pen.fillRect(left, y, Math.max(width - 0.5, MIN_WIDTH), ROW - 1);

	// An arrow says that the call goes on beyond what the trace shows.
	const before = call.flags & START_UNSEEN && call.start >= state.start ? "‹ " : "";
	const goesOn = call.flags & END_UNSEEN && call.end <= state.end;
	const room = Math.floor((width - 6) / CHARACTER_WIDTH) - before.length - (goesOn ? 2 : 0);
	if (room < 3)
		return;
	pen.fillStyle = fill === theme.dimmed ? theme.faint : LABEL_INK;
	pen.fillText(before + fitName(callName(call), room), left + 3, y + 13);
	if (goesOn)
		pen.fillText("›", left + width - 10, y + 13);
}

/**
 * @param {Pen} pen
 * @param {Call[]} row
 * @param {number} y
 * @param {string} fill for all of them, or "" for each its own
 */
function paintRow(pen, row, y, fill) {
	const narrow = MIN_WIDTH * (state.end - state.start) / viewport.width;
	const isNarrow = (/** @type {number} */ i) => row[i].end - row[i].start < narrow;
	for (let i = firstEndingAfter(row, state.start); i < row.length && row[i].start <= state.end;) {
		const first = row[i];
		if (!isNarrow(i)) {
			paintCall(pen, row[i++], y, fill || colourOf(first));
			continue;
		}

		// Takes a few pixels' worth of narrow calls at each step, until a wide call or an empty stretch.
		let last = first;
		do {
			i = firstEndingAfter(row, row[i].start + narrow, i + 1);
			last = row[i - 1];
		} while (i < row.length && isNarrow(i) && row[i].start - last.end < narrow / MIN_WIDTH && last.end < state.end);
		pen.fillStyle = fill || (last === first ? colourOf(first) : theme.dense);
		pen.fillRect(xOf(first.start), y, Math.max(xOf(last.end) - xOf(first.start), fill === MATCH_FILL ? MIN_WIDTH : 1), ROW - 1);
	}
}

/**
 * Calls `paint` for the marks in view, but only once for a pixel.
 * @param {import("./calls.js").Span[]} marks
 * @param {(x: number) => void} paint
 */
function paintMarks(marks, paint) {
	for (let i = firstEndingAfter(marks, state.start); i < marks.length && marks[i].start <= state.end;) {
		const x = xOf(marks[i].start);
		paint(x);
		i = firstEndingAfter(marks, positionOf(x + 1), i + 1);
	}
}

/**
 * @param {Pen} pen
 * @param {Lane} lane
 */
function paintLane(pen, lane) {
	pen.fillStyle = theme.line;
	pen.fillRect(0, lane.bottom - 1, viewport.width, 1);
	const first = isFolded(lane) ? 0 : Math.max(Math.floor((viewport.top - lane.callsTop) / ROW), 0);
	const end = Math.min(isFolded(lane) ? 1 : first + viewport.height / ROW + 1, lane.levels.length);
	for (let level = first; level < end; level++)
		paintRow(pen, lane.levels[level], rowTop(lane, level), isSearching ? theme.dimmed : "");
	for (let level = first; isSearching && level < (isFolded(lane) ? lane.levels.length : end); level++)
		paintRow(pen, matchesAt(lane, level), rowTop(lane, level), MATCH_FILL);

	pen.fillStyle = theme.gap;
	paintMarks(lane.gaps, x => pen.fillRect(x - 1, lane.top, 2, lane.bottom - lane.top));
	pen.fillStyle = theme.ink;
	pen.beginPath();
	paintMarks(lane.remarks, x => {
		pen.moveTo(x, lane.callsTop - 1);
		pen.lineTo(x - MARK_REACH, lane.callsTop - 10);
		pen.lineTo(x + MARK_REACH, lane.callsTop - 10);
	});
	pen.fill();
}

/**
 * @param {Pen} pen
 * @param {Call} call
 */
function paintSelection(pen, call) {
	const left = Math.max(xOf(call.start), -MIN_WIDTH), right = Math.min(xOf(call.end), viewport.width + MIN_WIDTH);
	pen.strokeStyle = theme.ink;
	pen.lineWidth = 2;
	if (call.end >= state.start && call.start <= state.end)
		pen.strokeRect(left - 1, rowTop(call.lane, call.level) - 1, Math.max(right - left, MIN_WIDTH) + 2, ROW + 1);
}

/** @param {string} text */
const flagWidth = text => text.length * CHARACTER_WIDTH + 8;

/**
 * A line down a lane, with a flag that stays in sight while the lane is.
 * @param {Pen} pen
 * @param {{lane: Lane, at: number}} place
 * @param {string} colour
 * @param {string} text
 * @param {number} covered how many of the flag's pixels another one will cover
 */
function paintFlag(pen, { lane, at }, colour, text, covered = 0) {
	const x = xOf(at), y = Math.max(lane.top, Math.min(viewport.top, lane.bottom - ROW)), width = flagWidth(text) + covered;
	if (at < state.start || at > state.end)
		return;
	const left = x > width ? x - width : x;
	pen.fillStyle = colour;
	pen.fillRect(x - 1, lane.top, 2, lane.bottom - lane.top);
	pen.fillRect(left, y, width, ROW);
	pen.fillStyle = theme.paper;
	pen.fillText(text, left + 4, y + 13);
}

/**
 * Clears a canvas, and gives it the lanes' width.
 * @param {string} id
 * @param {number} height
 */
function freshPen(id, height) {
	const canvas = /** @type {HTMLCanvasElement} */ (byId(id)), pen = /** @type {Pen} */ (canvas.getContext("2d"));
	canvas.style.width = `${viewport.width}px`;
	canvas.width = viewport.width * devicePixelRatio;
	canvas.height = height * devicePixelRatio;
	pen.scale(devicePixelRatio, devicePixelRatio);
	pen.font = "12px ui-monospace, monospace";
	pen.fillStyle = theme.faint;
	return pen;
}

function paintTimeline() {
	isPaintDue = false;
	isSearching = state.find.trim() !== "";
	paintAxis(freshPen("axis", AXIS_HEIGHT));
	showRange();

	const pen = freshPen("calls", viewport.height);
	pen.translate(0, -viewport.top);
	for (const lane of lanes)
		if (lane.bottom > viewport.top && lane.top < viewport.top + viewport.height)
			paintLane(pen, lane);
	if (state.call)
		paintSelection(pen, calls[state.call - 1]);
	const failureText = data.crash ? "crash" : "failure";
	if (cursor && cursor.at !== failure?.at) {
		const distance = cursor.lane === failure?.lane && cursor.at < failure.at ? xOf(failure.at) - xOf(cursor.at) : Infinity;
		paintFlag(pen, cursor, theme.ink, "here", Math.max(flagWidth(failureText) - distance, 0));
	}
	if (failure)
		paintFlag(pen, failure, theme.alarm, failureText);
}

function repaint() {
	if (!isPaintDue)
		requestAnimationFrame(paintTimeline);
	isPaintDue = true;
}

/** @param {{lane: Lane, at: number} | null} place of the report's chosen row */
export function setCursor(place) {
	cursor = place;
	repaint();
}

function readTheme() {
	const style = getComputedStyle(laneBox);
	for (const name of /** @type {(keyof typeof theme)[]} */ (Object.keys(theme)))
		theme[name] = style.getPropertyValue(`--${name}`).trim();
	repaint();
}

export function startPainting() {
	const resize = () => {
		layOutLanes();
		repaint();
	};
	watch(["start", "call", "find", "folded"], repaint);
	laneBox.addEventListener("scroll", repaint);
	matchMedia("(prefers-color-scheme: dark)").addEventListener("change", readTheme);
	addEventListener("resize", resize);
	// The page's own scroll bar comes and goes without a resize.
	new ResizeObserver(() => laneBox.clientWidth !== viewport.width && resize()).observe(byId("stage"));
	readTheme();
}
