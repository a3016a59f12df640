// SPDX-License-Identifier: MIT
// Makes elements. Names come from the traced program, so they reach the page only as text, never as markup.

/** @param {string} id */
export const byId = id => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {Element} parent
 * @param {string} tag
 */
export function add(parent, tag, text = "", className = "") {
	return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

/**
 * @param {Element} parent
 * @param {string} text
 * @param {() => void} action
 */
export function addButton(parent, text, action) {
	return Object.assign(add(parent, "button", text), { onclick: action });
}

/**
 * Adds a term and its value to a description list.
 * @param {Element} list
 * @param {string} term
 * @param {string} text
 */
export function addFact(list, term, text) {
	add(list, "dt", term);
	return add(list, "dd", text);
}
