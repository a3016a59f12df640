// SPDX-License-Identifier: MIT
// Finds calls by a part of their function's name, or by all of it in double quotes.
import { byId } from "./dom.js";
import { data, functions } from "./data.js";
import { count, counted } from "./format.js";
import { calls, callsByStart, threadLanes } from "./calls.js";
import { change, state, watch } from "./state.js";
import { goToCall } from "./view.js";

/** @typedef {import("./calls.js").Call} Call */

export const searchBox = /** @type {HTMLInputElement} */ (byId("search"));

/** By a function's index: 1 if the search finds it. */
export const isMatch = new Uint8Array(functions.length);

/** The second also counts the calls that were too short for the page. */
let matchesShown = 0, matchesInTrace = 0;
let searchNumber = 0;

/**
 * Makes the function that gives the matches in a list. A visit to each of 200,000 calls would hold up every key, so it
 * looks only when asked, once for each search, and at a packed copy of their functions' indices.
 * @param {Call[]} list
 */
function matchPicker(list) {
	const callees = new Uint32Array(list.map(call => call.callee.index));
	let found = /** @type {Call[]} */ ([]), foundAt = 0;
	return () => {
		if (foundAt !== searchNumber) {
			[found, foundAt] = [[], searchNumber];
			for (let i = 0; matchesShown && i < callees.length; i++)
				if (isMatch[callees[i]])
					found.push(list[i]);
		}
		return found;
	};
}

const allMatches = matchPicker(callsByStart), levelPickers = threadLanes.map(lane => lane.levels.map(matchPicker));

/**
 * @param {import("./calls.js").Lane} lane
 * @param {number} level
 */
export const matchesAt = (lane, level) => levelPickers[lane.index][level]();

function findMatches() {
	const query = state.find.trim(), part = query.toLowerCase(), exact = /^"(.+)"$/.exec(query)?.[1];
	if (searchBox.value !== state.find)
		searchBox.value = state.find;
	searchNumber++;
	matchesShown = matchesInTrace = 0;
	for (const row of functions) {
		isMatch[row.index] = Number(exact ? row.name === exact : part !== "" && row.lowerName.includes(part));
		matchesShown += isMatch[row.index] * row.shown.length;
		matchesInTrace += isMatch[row.index] * row.frames;
	}
}

function describeMatches() {
	const isComplete = functions.length === data.function_count, selected = calls[state.call - 1];
	const index = selected && isMatch[selected.callee.index] ? allMatches().indexOf(selected) : -1;
	const tally = isComplete && matchesShown === matchesInTrace
		? counted(matchesShown, data.sampled ? "sampled span" : "call")
		: `${count(matchesShown)} of ${isComplete ? "" : "at least "}${count(matchesInTrace)} shown`;
	byId("matches").textContent = state.find.trim() ? tally + (index < 0 ? "" : `, at match ${count(index + 1)}`) : "";
	for (const id of ["previous", "next"])
		byId(id).toggleAttribute("disabled", !matchesShown);
}

/**
 * Goes on from the selected match, and otherwise from the start of the view.
 * @param {1 | -1} direction
 */
export function goToMatch(direction) {
	const matches = allMatches();
	if (!matches.length)
		return;
	const current = matches.indexOf(calls[state.call - 1]);
	const ahead = current >= 0 ? 0 : Math.max(matches.findIndex(call => call.end >= state.start), 0);
	const index = current >= 0 ? current + direction : direction > 0 ? ahead : ahead - 1;
	goToCall(matches[(index + matches.length) % matches.length]);
}

export function startSearch() {
	watch(["find"], findMatches);
	watch(["find", "call"], describeMatches);
	searchBox.oninput = () => change({ find: searchBox.value }, "glide");
	searchBox.onkeydown = event => event.key === "Enter" ? goToMatch(event.shiftKey ? -1 : 1) : undefined;
	byId("next").onclick = () => goToMatch(1);
	byId("previous").onclick = () => goToMatch(-1);
}
