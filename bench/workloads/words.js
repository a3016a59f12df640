// Work for a JIT compiler: strings, maps, sorting and JSON.
"use strict";

let seed = 1;
/** @type {Map<string, number>} */
const counts = new Map();
for (let i = 0; i < 2000000; i++) {
	seed = (seed * 48271) % 2147483647;
	const word = (seed % 50000).toString(36);
	counts.set(word, (counts.get(word) ?? 0) + 1);
}
const sorted = [...counts].sort((a, b) => b[1] - a[1] || (a[0] < b[0] ? -1 : 1));
console.log(JSON.parse(JSON.stringify(sorted)).slice(0, 3).join(" "));
