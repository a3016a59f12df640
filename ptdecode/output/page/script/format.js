// SPDX-License-Identifier: MIT
// Numbers and times in words.
import { data, unit } from "./data.js";

const NS_PER_S = 1000000000n, NS_DIGITS = 9;
const DURATION_UNITS = /** @type {const} */ ([["s", 1e9], ["ms", 1e6], ["us", 1e3]]);
const grouping = new Intl.NumberFormat("en-US");

export const firstTime = BigInt(data.first_time);

/** @param {number} number */
export const count = number => grouping.format(Math.round(number));

/**
 * @param {number} number
 * @param {string} noun
 */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {string} path */
export const baseName = path => path.slice(path.lastIndexOf("/") + 1);

/**
 * The file that holds a function, unless its name has said so.
 * @param {string} name
 * @param {string} path
 */
export const imageName = (name, path) => name.startsWith(`${baseName(path)}+0x`) ? "" : baseName(path);

/** @param {import("./data.js").Thread} thread */
export const threadName = thread => thread.tid === null ? thread.comm : `${thread.comm} ${thread.tid}`;

/**
 * To three digits.
 * @param {number} ns
 */
export function duration(ns) {
	const [symbol, size] = DURATION_UNITS.find(([, least]) => ns >= least) ?? ["ns", 1];
	const value = ns / size;
	return `${value.toFixed(size === 1 || value >= 100 ? 0 : value >= 10 ? 1 : 2)} ${symbol}`;
}

/**
 * A length on the axis.
 * @param {number} length
 */
export const amount = length => data.axis_is_time ? duration(length) : `${count(length)} ${unit}`;

/**
 * Seconds on the trace's clock, as --time takes them.
 * @param {number} ns since position 0
 */
export function clock(ns, decimals = NS_DIGITS) {
	const time = firstTime + BigInt(Math.max(Math.round(ns), -Number(firstTime)));
	const fraction = String(time % NS_PER_S).padStart(NS_DIGITS, "0").slice(0, decimals);
	return `${time / NS_PER_S}${decimals ? "." : ""}${fraction}`;
}

/**
 * The reverse of clock(); NaN for other text.
 * @param {string} text
 */
export function parseClock(text) {
	const parts = /^(\d+)(?:\.(\d{0,9}))?$/.exec(text.trim());
	return parts ? Number(BigInt(parts[1] + (parts[2] ?? "").padEnd(NS_DIGITS, "0")) - firstTime) : NaN;
}

/**
 * The flag that selects what lies between two positions, or a little more where times are coarse.
 * @param {number} start
 * @param {number} end
 */
export function timeFlag(start, end) {
	if (!data.axis_is_time) {
		start = data.anchors.filter(anchor => anchor.at <= start).pop()?.ns ?? 0;
		end = data.anchors.find(anchor => anchor.at >= end)?.ns ?? data.duration_ns;
	}
	return data.has_time ? `--time ${clock(Math.max(start, 0))},${clock(end)}` : "";
}
