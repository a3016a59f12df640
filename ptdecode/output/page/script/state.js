// SPDX-License-Identifier: MIT
// All that the reader can change. Every part of the page shows this, and the address holds it.
import { whole } from "./calls.js";

export const initialState = {
	start: whole.start,
	end: whole.end,
	/** The number of the selected call, or 0. */
	call: 0,
	/** The number of the chosen row of the report, or 0. */
	step: 0,
	find: "",
	/** @type {number[]} the indices of threads */
	folded: [],
	/** A column of the profile; a leading "-" reverses its order. */
	sort: "instructions",
};

/** @typedef {typeof initialState} State */

export const state = { ...initialState };

/**
 * A "jump" is worth an entry of its own in the browser's history. Changes that "glide", such as a drag or typing, share
 * one. A "restore" comes from the address.
 * @typedef {"jump" | "glide" | "restore"} Manner
 */

/** @type {{keys: (keyof State)[], listener: (manner: Manner) => void}[]} */
const watchers = [];

/**
 * Listeners run in the order in which they were added, when any of their keys is set.
 * @param {(keyof State)[]} keys
 * @param {(manner: Manner) => void} listener
 */
export function watch(keys, listener) {
	watchers.push({ keys, listener });
}

/**
 * @param {Partial<State>} values
 * @param {Manner} manner
 */
export function change(values, manner) {
	Object.assign(state, values);
	for (const { keys, listener } of watchers)
		if (keys.some(key => key in values))
			listener(manner);
}
