// SPDX-License-Identifier: MIT
// Keeps the state in the address, so that a view can be sent to someone, and Back returns to the one before.
import { data } from "./data.js";
import { clock, parseClock } from "./format.js";
import { calls } from "./calls.js";
import { change, initialState, state, watch } from "./state.js";
import { laneBox, revealRow, scrollLanes, viewport } from "./lanes.js";
import { bounded } from "./view.js";
import { openingView } from "./report.js";

/** In ms. A glide ends after this long without a change. Browsers refuse to rewrite the address at every frame. */
const GLIDE_PAUSE = 300;

/** Times are written as --time takes them. */
const RANGE_KEY = data.axis_is_time ? "time" : "instructions";

let isGliding = false, addressTimer = 0;

function currentAddress() {
	const range = [state.start, state.end].map(position => data.axis_is_time ? clock(position) : Math.round(position));
	const values = {
		[RANGE_KEY]: range.join(), call: state.call, step: state.step, find: state.find, folded: state.folded.join(),
		sort: state.sort === initialState.sort ? "" : state.sort, y: Math.round(viewport.top),
	};
	const pairs = Object.entries(values).filter(([, value]) => value).map(([key, value]) => [key, String(value)]);
	return `#${new URLSearchParams(pairs)}`.replace(/%2C/g, ",");
}

function rewriteSoon() {
	clearTimeout(addressTimer);
	addressTimer = setTimeout(() => {
		isGliding = false;
		history.replaceState(null, "", currentAddress());
	}, GLIDE_PAUSE);
}

/** @param {import("./state.js").Manner} manner */
function writeAddress(manner) {
	if (manner === "restore")
		return;
	if ((manner === "jump" || !isGliding) && currentAddress() !== location.hash)
		history.pushState(null, "", currentAddress());
	isGliding = manner === "glide";
	rewriteSoon();
}

/** What is missing from the address, or makes no sense, gets the value that the page opens with. */
function readAddress() {
	clearTimeout(addressTimer);
	isGliding = false;
	const values = new URLSearchParams(location.hash.slice(1));
	const [start, end] = (values.get(RANGE_KEY) ?? "").split(",").map(data.axis_is_time ? parseClock : Number);
	const call = Number(values.get("call"));
	change({
		...initialState,
		call: calls[call - 1] ? call : 0,
		step: Number(values.get("step")) || 0,
		find: values.get("find") ?? "",
		folded: values.get("folded")?.split(",").map(Number) ?? [],
		sort: values.get("sort") ?? initialState.sort,
		...Number.isFinite(end - start) && start < end ? bounded(start, end) : openingView(),
	}, "restore");

	scrollLanes(Number(values.get("y")) || 0);
	if (state.call && !values.has("y") && !values.has(RANGE_KEY))
		revealRow(calls[state.call - 1].lane, calls[state.call - 1].level);
}

export function startAddress() {
	watch(["start", "call", "step", "find", "folded", "sort"], writeAddress);
	laneBox.addEventListener("scroll", () => location.hash && rewriteSoon());
	addEventListener("popstate", readAddress);
	readAddress();
}
