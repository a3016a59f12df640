// SPDX-License-Identifier: MIT
// What html.c wrote. A position is a point on the axis: ns where `axis_is_time`, and otherwise instructions.
import { byId } from "./dom.js";

/**
 * @typedef {object} Place
 * @property {number} thread an index into `threads`
 * @property {number} at a position
 * @property {number} slice the number, from 1, of the call around it; 0 for none
 *
 * @typedef {object} Step A frame, call, line or thread of the report, as `ptdecode --json` has it, and its place.
 * @property {string} function
 * @property {string | null} [file]
 * @property {number} line
 * @property {string | null} [image]
 * @property {Place} [place]
 * @property {boolean} [inlined]
 * @property {boolean} [guessed]
 * @property {number} [depth]
 * @property {string} [text] what a step of the origin does
 * @property {boolean} [certain]
 * @property {{steps: number, repeats: number, at_least: boolean}} [ends_loop]
 *
 * @typedef {{tid: number | null, comm: string}} Thread
 * @typedef {{thread: number, at: number, text: string}} Mark
 *
 * @typedef {object} Data
 * @property {string} title
 * @property {boolean} sampled
 * @property {boolean} slowed
 * @property {boolean} overwritten
 * @property {Record<string, string | number>} selection by the names of ptdecode's flags
 * @property {string[]} notices
 * @property {number} instructions or samples
 * @property {number} duration_ns
 * @property {boolean} has_time
 * @property {boolean} axis_is_time
 * @property {string} first_time the clock, in ns, at position 0
 * @property {{at: number, ns: number}[]} anchors the time since then at some positions of an axis of instructions
 * @property {(Thread & {instructions: number})[]} threads
 * @property {Mark[]} gap_marks
 * @property {number} unmarked_gaps
 * @property {number} dropped_calls
 * @property {Mark[]} remarks
 * @property {[string, ...number[]][]} functions
 * @property {number} function_count including those that had no room in `functions`
 * @property {number} profile_total
 * @property {string[]} images
 * @property {string} report_text
 * @property {boolean} failed
 * @property {number | null} exit_code
 * @property {number | null} culprit_frame
 * @property {{frames: Step[], origin: Step[]} | null} crash
 * @property {Thread & {frames: Step[], omitted_frames: number, place?: Place} | null} thread
 * @property {Step[]} last_calls
 * @property {Step[]} last_lines
 * @property {(Thread & Step & {ended: boolean, called: string | null})[]} other_threads
 * @property {Record<string, Record<number, string>>} sources
 */

/** @type {Data} */
export const data = JSON.parse(byId("data").textContent ?? "");

export const unit = data.sampled ? "samples" : "instructions";

/** `frames` counts all that a timeline of any size would draw of it, and `shown` those that this one has. */
export const functions = data.functions.map(([name, image, instructions, called, frames, ownNs, totalNs, longestNs], index) => ({
	index, name, instructions, called, frames, ownNs, totalNs, longestNs,
	image: data.images[image - 1] ?? "",
	lowerName: name.toLowerCase(),
	shown: /** @type {import("./calls.js").Call[]} */ ([]),
	colour: "",
}));

/** @typedef {typeof functions[number]} TracedFunction */
