// SPDX-License-Identifier: MIT
// The source around a line that the report names.
import { add, byId } from "./dom.js";
import { data } from "./data.js";
import { baseName, imageName } from "./format.js";

/** @typedef {import("./data.js").Step} Step */

/** @param {Step} step */
export const placeName = step => step.file ? `${baseName(step.file)}:${step.line}` : imageName(step.function, step.image ?? "");

/**
 * Undefined where the file could not be read.
 * @param {Step} step
 * @returns {string | undefined}
 */
export const sourceLine = (step, line = step.line) => step.file ? data.sources[step.file]?.[line] : undefined;

export const hasSource = Object.values(data.sources).some(lines => Object.keys(lines).length);

/** @param {Step} step */
export function showSource(step) {
	const box = byId("source");
	box.replaceChildren();
	byId("source-name").textContent = step.file ? `${step.file}:${step.line}` : step.function;
	if (sourceLine(step) === undefined) {
		add(box, "div", step.file ? "The file could not be read where this page was made." : "It has no line information.", "faint");
		return;
	}

	let first = step.line;
	while (sourceLine(step, first - 1) !== undefined)
		first--;
	for (let line = first; sourceLine(step, line) !== undefined; line++)
		add(box, "div", `${String(line).padStart(5)}  ${sourceLine(step, line)}`, line === step.line ? "marked" : "");
	const marked = /** @type {HTMLElement} */ (box.children[step.line - first]);
	box.scrollTop = marked.offsetTop - (box.clientHeight - marked.offsetHeight) / 2;
}
