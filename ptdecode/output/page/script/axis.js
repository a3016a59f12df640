// SPDX-License-Identifier: MIT
// The ruler above the lanes, and the words that say what is in view.
import { byId } from "./dom.js";
import { data } from "./data.js";
import { amount, clock, count, firstTime, timeFlag } from "./format.js";
import { whole } from "./calls.js";
import { state } from "./state.js";
import { viewport } from "./lanes.js";
import { xOf } from "./view.js";

export const AXIS_HEIGHT = 22;
const TICK_SPACING = 150;

/** @param {CanvasRenderingContext2D} pen */
export function paintAxis(pen) {
	const rough = Math.max((state.end - state.start) * TICK_SPACING / viewport.width, 1);
	const power = 10 ** Math.floor(Math.log10(rough));
	const step = power * ([1, 2, 5].find(factor => power * factor >= rough) ?? 10);
	const decimals = Math.max(9 - Math.floor(Math.log10(step)), 0);

	// Ticks stand at round times of the clock, which position 0 is not.
	const phase = data.axis_is_time ? Number(firstTime % BigInt(step)) : 0;
	for (let tick = Math.ceil((Math.max(state.start, 0) + phase) / step) * step - phase; tick < state.end; tick += step) {
		pen.fillRect(Math.round(xOf(tick)), 6, 1, AXIS_HEIGHT - 6);
		pen.fillText(data.axis_is_time ? clock(tick, decimals) : count(tick), xOf(tick) + 4, 15);
	}
}

export function showRange() {
	const start = Math.max(state.start, whole.start), end = Math.min(state.end, whole.end);
	byId("range").textContent = `${amount(end - start)} in view`;
	byId("time-flag").textContent = timeFlag(start, end);
}
