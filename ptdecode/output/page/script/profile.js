// SPDX-License-Identifier: MIT
// The table of functions. It follows the search, sorts by any column, and a row leads to that function's calls.
import { fitName } from "../../common/names.js";
import { add, addButton, byId } from "./dom.js";
import { data, functions } from "./data.js";
import { count, counted, duration, imageName } from "./format.js";
import { slowestOf } from "./calls.js";
import { change, state, watch } from "./state.js";
import { goToCall, scrollToTimeline } from "./view.js";
import { isMatch } from "./search.js";

/** @typedef {import("./data.js").TracedFunction} TracedFunction */

const ROWS_AT_ONCE = 50, PROFILE_NAME_ROOM = 120;

/** @param {number} instructions */
const percent = instructions => 100 * instructions / (data.profile_total || 1);

/** @typedef {"instructions" | "called" | "ownNs" | "totalNs" | "longestNs"} ColumnKey */

/** @type {{key: ColumnKey, title: string, show: (value: number) => string, has: boolean}[]} */
const everyColumn = [
	{ key: "instructions", title: data.sampled ? "Samples" : "Instructions", show: count, has: true },
	{ key: "called", title: "Calls", show: count, has: !data.sampled },
	{ key: "ownNs", title: "Own time", show: duration, has: data.has_time },
	{ key: "totalNs", title: "Total time", show: duration, has: data.has_time },
	{ key: "longestNs", title: "Longest", show: duration, has: data.has_time },
];
const columns = everyColumn.filter(column => column.has);
const sortedFunctions = functions.slice();
let rowLimit = ROWS_AT_ONCE;

/** @type {HTMLElement[]} by a function's index, once its row has been shown */
const madeRows = [];

/** @param {TracedFunction} row */
function goToFunction(row) {
	const [slowest] = slowestOf(row.shown, 1), find = `"${row.name}"`;
	if (slowest)
		goToCall(slowest, { find });
	else
		change({ find, call: 0 }, "jump");
	byId("lanes").focus({ preventScroll: true });
	scrollToTimeline();
}

/** @param {TracedFunction} row */
function makeProfileRow(row) {
	const line = document.createElement("tr"), name = add(line, "td", "", "name"), share = percent(row.instructions);
	line.onclick = () => goToFunction(row);
	add(name, "button", fitName(row.name, PROFILE_NAME_ROOM)).title = row.name;
	name.append(" ");
	add(name, "span", imageName(row.name, row.image), "faint");
	add(line, "td", `${share.toFixed(2)}%`).style.background = `linear-gradient(to left, var(--bar) ${share}%, transparent 0)`;
	for (const column of columns)
		add(line, "td", column.show(row[column.key]));
	return madeRows[row.index] = line;
}

function showRows() {
	const rows = state.find.trim() ? sortedFunctions.filter(row => isMatch[row.index]) : sortedFunctions;
	byId("profile").replaceChildren();
	for (const row of rows.slice(0, rowLimit))
		byId("profile").append(madeRows[row.index] ?? makeProfileRow(row));
	byId("profile-more").hidden = rows.length <= rowLimit;
	byId("profile-all").hidden = rows === sortedFunctions;

	const noun = state.find.trim() ? "matching function" : "function", missing = data.function_count - functions.length;
	byId("profile-rest").textContent =
		`${count(Math.min(rows.length, rowLimit))} of ${counted(rows.length, noun)}.` + (missing
			? ` The page has no room for ${count(missing)} more of the trace's ${count(data.function_count)}: see --format profile.`
			: "");
}

function sortRows() {
	const key = state.sort.replace(/^-/, ""), sign = key === state.sort ? 1 : -1;
	const column = columns.find(candidate => candidate.key === key);
	const byName = new Intl.Collator("en-US").compare;
	sortedFunctions.sort((a, b) => sign * (column ? b[column.key] - a[column.key] : byName(a.name, b.name)));
	for (const heading of byId("profile-head").querySelectorAll("th"))
		heading.setAttribute("aria-sort", heading.dataset.key !== key ? "none" : sign > 0 === Boolean(column) ? "descending" : "ascending");
}

/**
 * @param {string} key
 * @param {string} title
 */
function addHeading(key, title) {
	const heading = add(byId("profile-head"), "th", "", key === "name" ? key : "");
	heading.dataset.key = key;
	addButton(heading, title, () => change({ sort: state.sort === key ? `-${key}` : key }, "jump"));
}

export function startProfile() {
	addHeading("name", "Function");
	add(byId("profile-head"), "th", "Share");
	for (const column of columns)
		addHeading(column.key, column.title);
	byId("profile-note").textContent = `A row leads to its function's ${data.sampled ? "longest span" : "slowest call"}. ` +
		(!data.has_time ? "" : data.sampled ? "Times are estimated from the samples."
			: `Times include waiting, and total time includes callees.${data.axis_is_time ? "" : " Trust only long ones."}`);

	watch(["sort"], sortRows);
	watch(["sort", "find"], () => {
		rowLimit = ROWS_AT_ONCE;
		showRows();
	});
	byId("profile-all").onclick = () => change({ find: "" }, "jump");
	byId("profile-more").onclick = () => {
		rowLimit *= 4;
		showRows();
	};
}
