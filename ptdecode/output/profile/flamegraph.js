// SPDX-License-Identifier: MIT
// Zoom and search for the picture that flamegraph.c draws. The address holds both, so Back undoes a zoom.
import { fitName } from "../common/names.js";

const SVG = "http://www.w3.org/2000/svg", XHTML = "http://www.w3.org/1999/xhtml";
const MARGIN = 10, TOOLS_TOP = 64, TOOLS_HEIGHT = 30, TEXT_PADDING = 3, CHARACTER_WIDTH = 6.7, MIN_CHARACTERS = 4;

const picture = document.documentElement;
const flames = [...picture.querySelectorAll("g")].map(group => {
	const [row, start, total] = (group.dataset.frame ?? "").split(" ").map(Number);
	const box = group.children[1], title = group.children[0].textContent ?? "";
	box.setAttribute("y", String(Number(box.getAttribute("y")) + TOOLS_HEIGHT));
	group.children[2]?.remove();
	return { group, box, row, start, total, name: title.slice(0, title.lastIndexOf(" (")) };
});

/** @typedef {typeof flames[number]} Flame */

const tools = picture.appendChild(document.createElementNS(SVG, "foreignObject"));
const finder = /** @type {HTMLInputElement} */ (tools.appendChild(document.createElementNS(XHTML, "input")));
const resetButton = tools.appendChild(document.createElementNS(XHTML, "button"));
const verdict = picture.appendChild(document.createElementNS(SVG, "text"));
let zoomed = 0;

/**
 * @param {Element} element
 * @param {Record<string, string | number>} values
 */
function setAttributes(element, values) {
	for (const [name, value] of Object.entries(values))
		element.setAttribute(name, String(value));
}

/**
 * @param {Flame} flame
 * @param {number} x
 * @param {number} width
 */
function place(flame, x, width) {
	setAttributes(flame.box, { x, width: width > 3 ? width - 0.6 : width });
	const room = Math.floor((width - 2 * TEXT_PADDING) / CHARACTER_WIDTH);
	if (room < MIN_CHARACTERS)
		return;
	const label = flame.group.appendChild(document.createElementNS(SVG, "text"));
	setAttributes(label, { x: x + TEXT_PADDING, y: Number(flame.box.getAttribute("y")) + 12 });
	label.textContent = fitName(flame.name, room);
}

function layOut() {
	const top = flames[zoomed], width = picture.clientWidth - 2 * MARGIN;
	for (const flame of flames) {
		const start = Math.max(flame.start, top.start), end = Math.min(flame.start + flame.total, top.start + top.total);
		flame.group.children[2]?.remove();
		flame.group.style.display = start < end ? "" : "none";
		flame.group.classList.toggle("caller", flame.row < top.row);
		if (start < end)
			place(flame, MARGIN + (start - top.start) / top.total * width, (end - start) / top.total * width);
	}
}

/** Frames come callers first, so a match within another starts before that one's end, and counts once. */
function markMatches() {
	const query = finder.value.trim().toLowerCase();
	let matched = 0, counted = 0;
	for (const flame of flames) {
		const isMatch = query !== "" && flame.row > 0 && flame.name.toLowerCase().includes(query);
		flame.group.classList.toggle("match", isMatch);
		if (isMatch && flame.start >= counted) {
			matched += flame.total;
			counted = flame.start + flame.total;
		}
	}
	const share = `${document.getElementById("partial") ? "at least " : ""}${(100 * matched / flames[0].total).toFixed(2)}%`;
	verdict.textContent = query ? `Matched ${share} of all` : "Click a frame to zoom. Esc resets.";
}

const address = () => `#${new URLSearchParams({ zoom: String(zoomed), find: finder.value })}`;

/** @param {number} index */
function zoomTo(index) {
	if (index === zoomed)
		return;
	zoomed = index;
	history.pushState(null, "", address());
	layOut();
}

function readAddress() {
	const values = new URLSearchParams(location.hash.slice(1)), index = Number(values.get("zoom"));
	zoomed = flames[index] ? index : 0;
	finder.value = values.get("find") ?? "";
	layOut();
	markMatches();
}

/** @param {string} query */
function search(query) {
	finder.value = query;
	history.replaceState(null, "", address());
	markMatches();
}

function reset() {
	zoomTo(0);
	search("");
}

function enliven() {
	picture.removeAttribute("viewBox");
	setAttributes(picture, { class: "live", width: "100%", height: Number(picture.getAttribute("height")) + TOOLS_HEIGHT });
	setAttributes(tools, { x: MARGIN, y: TOOLS_TOP, width: 280, height: TOOLS_HEIGHT });
	setAttributes(finder, { type: "search", size: 20, placeholder: "Find a function (/)", "aria-label": "Find a function" });
	setAttributes(verdict, { id: "verdict", class: "note", x: 300, y: TOOLS_TOP + 15 });
	resetButton.textContent = "Reset";

	flames.forEach((flame, index) => flame.group.addEventListener("click", () => zoomTo(index)));
	resetButton.addEventListener("click", reset);
	finder.addEventListener("input", () => search(finder.value));
	addEventListener("keydown", event => {
		if (event.key === "Escape")
			reset();
		if (event.target !== finder && (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey)))) {
			event.preventDefault();
			finder.focus();
		}
	});
	addEventListener("popstate", readAddress);
	addEventListener("resize", layOut);
	readAddress();
}

if (flames.length)
	enliven();
