// SPDX-License-Identifier: MIT
// Fits a function's name into a box, as fit_name() in names.c does for text.

/** The sign of an operator is no bracket. A leading "<" opens Rust's "<Type as Trait>", which is no argument list. */
const NAME_PIECES = /operator(?:<=>|<[<=]*|[-=>]+)|^<|[<>]|[^<>o]+|o/g;

/** Where a scope ends: in C++ and Rust, in the path of a Go package, and after a Go method's receiver. */
const SCOPE_END = /::|(?:\/|\)\.)(?=\w)/g;

/**
 * Leaves "<>" for each list of template arguments.
 * @param {string} name
 */
function withoutArguments(name) {
	let plain = "", depth = 0;
	for (const piece of name.match(NAME_PIECES) ?? []) {
		if (piece === ">" && depth)
			depth--;
		if (!depth)
			plain += piece;
		if (piece === "<" && plain !== "<")
			depth++;
	}
	return plain;
}

/**
 * At most `room` characters. It drops template arguments, then outer scopes, and only then the name's own end.
 * Code with no symbol is named by a file and an offset, and keeps the offset.
 * @param {string} name
 * @param {number} room
 */
export function fitName(name, room) {
	if (name.length <= room)
		return name;
	const offset = /\+0x[0-9a-f]+$/.exec(name)?.[0].slice(1 - room);
	if (offset)
		return `${name.slice(0, room - offset.length - 1)}…${offset}`;

	const plain = withoutArguments(name);
	if (plain.length <= room)
		return plain;
	let own = plain;
	for (const { 0: separator, index = 0 } of plain.matchAll(SCOPE_END)) {
		own = plain.slice(index + separator.length);
		if (own.length < room)
			return `…${own}`;
	}
	return own.length <= room ? own : `${own.slice(0, Math.max(room - 1, 0))}…`;
}
