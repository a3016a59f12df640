// SPDX-License-Identifier: MIT
// Names come from the traced program, so they reach the page only as text, never as markup.
"use strict";

const ROW = 18, AXIS = 22, THREAD_TITLE = 22, REMARK_ROW = 12, MAX_LEVELS = 512, PROFILE_ROWS = 100, ZOOM_STEP = 1.3;
const SLICE_FIELDS = 5, REMARK_REACH = 5, REMARKS_AT_ONCE = 4;

const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const unit = data.sampled ? "samples" : "instructions";
const count = number => Math.round(number).toLocaleString("en-US");
const baseName = path => path.slice(path.lastIndexOf("/") + 1);

function add(parent, tag, text, className = "") {
	return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

// With enough decimals to tell apart values that are `step` from each other.
function duration(ns, step = ns / 100) {
	const [symbol, size] = [["s", 1e9], ["ms", 1e6], ["us", 1e3]].find(([, size]) => ns >= size) ?? ["ns", 1];
	const decimals = Math.max(0, Math.ceil(Math.log10(size / Math.max(step, 1))));
	return `${(ns / size).toFixed(decimals)} ${symbol}`;
}

const amount = length => data.axis_is_time ? duration(length) : `${count(length)} ${unit}`;

function showSummary() {
	document.title = byId("title").textContent = data.title;
	const parts = [`${data.overwritten ? "The last " : ""}${count(data[unit])} ${unit}`];
	if (data.duration_ns)
		parts.push(`${duration(data.duration_ns)}${data.slowed ? " of a run slowed by recording" : ""}`);
	if (data.exit_code !== null)
		parts.push(`exit code ${data.exit_code}`);
	byId("summary").textContent = parts.join(" · ");
	if (data.sampled) {
		byId("unit").textContent = "Samples";
		document.body.classList.add("sampled");
	}
	for (const notice of data.notices)
		add(byId("notices"), "p", notice);
}

function showCrash(crash) {
	const place = item => item.file ? `${baseName(item.file)}:${item.line}` : baseName(item.image ?? "");
	byId("crash").hidden = false;
	byId("verdict").textContent = crash.signal + (crash.address ? ` at address ${crash.address}` : "") +
		(crash.culprit ? ` in ${crash.culprit}` : "") + (crash.file ? `, ${place(crash)}` : "");

	byId("source-panel").hidden = !data.source.length;
	byId("source-name").textContent = crash.file ? baseName(crash.file) : "";
	for (const { line, text } of data.source)
		add(byId("source"), "div", `${String(line).padStart(4)}  ${text}`, line === crash.line ? "marked" : "");

	const culprit = crash.frames.find(frame => frame.function === crash.culprit);
	for (const frame of crash.frames) {
		const row = add(byId("stack"), "div", frame.function, frame === culprit ? "marked" : "");
		add(row, "span", `  ${place(frame)}${frame.inlined ? " (inlined)" : ""}${frame.guessed ? " (guessed)" : ""}`, "faint");
	}
	for (const { function: name, depth, ends_loop: loop } of data.last_calls) {
		const row = add(byId("last-calls"), "div", "  ".repeat(Math.min(depth, 12)) + name);
		if (loop)
			add(row, "span", `  (${loop.steps > 1 ? `the last ${loop.steps}, ` : ""}${loop.at_least ? "at least " : ""}${count(loop.repeats)} times)`, "faint");
	}
}

function showProfile(query) {
	const rows = data.functions.filter(row => row.name.toLowerCase().includes(query)).slice(0, PROFILE_ROWS);
	byId("profile").replaceChildren();
	for (const row of rows) {
		const share = 100 * row[unit] / data.profile_total;
		const line = add(byId("profile"), "tr", "");
		for (const text of [count(row[unit]), `${share.toFixed(2)}%`, count(row.calls ?? 0), row.name, baseName(row.image ?? "")])
			add(line, "td", text);
		line.cells[1].style.background = `linear-gradient(to left, var(--bar) ${share}%, transparent 0)`;
		line.onclick = () => {
			search(byId("search").value = row.name);
			byId("search").scrollIntoView();
		};
	}
	byId("profile-rest").textContent = `${count(rows.length)} of ${count(data.function_count)} functions`;
}

// Each thread that has something to show gets a lane, with a list of calls in time order for each level.
function buildLanes() {
	const numbers = JSON.parse(byId("slices").textContent);
	const lanes = data.threads.map(thread => ({ ...thread, levels: [], gaps: [], remarks: [] }));
	for (let i = 0; i < numbers.length; i += SLICE_FIELDS) {
		const [thread, start, length, level, name] = numbers.slice(i, i + SLICE_FIELDS);
		if (level < MAX_LEVELS)
			(lanes[thread].levels[level] ??= []).push({ start, end: start + length, level, name, lane: lanes[thread] });
	}
	for (const gap of data.gap_marks)
		lanes[gap.thread]?.gaps.push(gap);
	for (const { thread, at, text } of data.remarks)
		lanes[thread].remarks.push({ start: at, end: at, text });

	const shown = lanes.filter(lane => lane.levels.length || lane.gaps.length || lane.remarks.length);
	let top = 0;
	for (const lane of shown) {
		lane.top = top + THREAD_TITLE + (lane.remarks.length ? REMARK_ROW : 0);
		top = lane.bottom = lane.top + lane.levels.length * ROW + 4;
	}
	return shown;
}

const canvas = byId("timeline"), pen = canvas.getContext("2d");
const lanes = buildLanes();
const calls = lanes.flatMap(lane => lane.levels.flat()).sort((a, b) => a.start - b.start);
const whole = { start: calls[0]?.start ?? 0, end: calls.reduce((end, call) => Math.max(end, call.end), 1) };
const fullHeight = lanes.at(-1)?.bottom ?? 0;
const colours = data.names.map(name => {
	const hue = [...name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 360, 7);
	return name.startsWith("[") || name.endsWith("(guessed)") ? "#c4c9cf" : `hsl(${hue} 62% 76%)`;
});
const view = { ...whole, scroll: 0 };
let matching = null, matches = [], matchIndex = -1;

const xOf = position => (position - view.start) / (view.end - view.start) * canvas.clientWidth;
const positionOf = x => view.start + x / canvas.clientWidth * (view.end - view.start);
const themeColour = name => getComputedStyle(canvas).getPropertyValue(name);

function firstEndingAfter(level, position) {
	let low = 0, high = level.length;
	while (low < high) {
		const middle = (low + high) >> 1;
		if (level[middle].end < position)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

function drawLevel(level, y) {
	let painted = -1, paintedMatch = -1;
	for (let i = firstEndingAfter(level, view.start); i < level.length && level[i].start <= view.end; i++) {
		const call = level[i], isMatch = matching?.[call.name];
		const left = Math.max(xOf(call.start), 0), right = Math.min(xOf(call.end), canvas.clientWidth);
		if (right < (isMatch ? paintedMatch : painted))
			continue;
		painted = Math.max(right, left + 1);
		paintedMatch = isMatch ? painted : paintedMatch;

		pen.globalAlpha = matching && !isMatch ? 0.3 : 1;
		pen.fillStyle = isMatch ? "#ffc400" : colours[call.name];
		pen.fillRect(left, y, Math.max(right - left - 0.5, 1), ROW - 1);
		const room = Math.floor((right - left - 6) / 7.3), name = data.names[call.name];
		pen.fillStyle = "#14181c";
		if (room > 2)
			pen.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, left + 3, y + 13);
	}
	pen.globalAlpha = 1;
}

// Triangles that point down at the calls.
function drawRemarks(remarks, tip) {
	let painted = -Infinity;
	pen.beginPath();
	for (let i = firstEndingAfter(remarks, view.start); i < remarks.length && remarks[i].start <= view.end; i++) {
		const x = xOf(remarks[i].start);
		if (x - painted < 1)
			continue;
		pen.moveTo(painted = x, tip);
		pen.lineTo(x - REMARK_REACH, tip - 9);
		pen.lineTo(x + REMARK_REACH, tip - 9);
	}
	pen.fill();
}

function drawLane(lane) {
	const top = AXIS + lane.top - view.scroll;
	pen.fillStyle = themeColour("--ink");
	pen.fillText(lane.tid === null ? lane.comm : `${lane.comm} ${lane.tid}`, 4, top - 6 - (lane.remarks.length ? REMARK_ROW : 0));
	drawRemarks(lane.remarks, top - 1);
	lane.levels.forEach((level, index) => {
		const y = top + index * ROW;
		if (y > 0 && y < canvas.clientHeight)
			drawLevel(level, y);
	});
	pen.fillStyle = themeColour("--alarm");
	for (const gap of lane.gaps)
		pen.fillRect(xOf(gap.at) - 1, top - 4, 2, lane.bottom - lane.top + 4);
}

function drawAxis() {
	const rough = (view.end - view.start) * 160 / canvas.clientWidth, power = 10 ** Math.floor(Math.log10(rough));
	const step = Math.max(1, power * [1, 2, 5, 10].find(factor => power * factor >= rough));
	pen.fillStyle = themeColour("--panel");
	pen.fillRect(0, 0, canvas.clientWidth, AXIS);
	pen.fillStyle = themeColour("--faint");
	for (let tick = Math.ceil(view.start / step) * step; tick < view.end; tick += step) {
		pen.fillRect(xOf(tick), 6, 1, AXIS - 6);
		pen.fillText(data.axis_is_time ? duration(tick, step) : count(tick), xOf(tick) + 4, 15);
	}
}

function draw() {
	const height = Math.min(AXIS + fullHeight, Math.max(innerHeight * 0.6, 300));
	view.scroll = Math.max(0, Math.min(view.scroll, AXIS + fullHeight - height));
	canvas.style.height = `${height}px`;
	canvas.width = canvas.clientWidth * devicePixelRatio;
	canvas.height = height * devicePixelRatio;
	pen.scale(devicePixelRatio, devicePixelRatio);
	pen.font = "12px ui-monospace, monospace";
	lanes.forEach(drawLane);
	drawAxis();
	byId("range").textContent = `${amount(view.end - view.start)} in view`;
}

function show(start, end) {
	const span = Math.min(Math.max(end - start, 4), Math.max(whole.end - whole.start, 4));
	view.start = Math.max(whole.start, Math.min(start, whole.end - span));
	view.end = view.start + span;
	draw();
}

function zoom(factor, about = (view.start + view.end) / 2) {
	show(about - (about - view.start) * factor, about + (view.end - about) * factor);
}

function move(right, down) {
	const shift = positionOf(right) - view.start;
	view.scroll += down;
	show(view.start + shift, view.end + shift);
}

function describe(call) {
	byId("hover").textContent = call ? `${amount(call.end - call.start)}  ${data.names[call.name]}` : "";
}

function focusOn(call) {
	const margin = (call.end - call.start) / 10, y = call.lane.top + call.level * ROW;
	if (y < view.scroll || y > view.scroll + canvas.clientHeight - AXIS - ROW)
		view.scroll = y - canvas.clientHeight / 2;
	show(call.start - margin, call.end + margin);
	describe(call);
}

function under({ offsetX: x, offsetY }) {
	const y = offsetY - AXIS + view.scroll, lane = lanes.find(lane => y < lane.bottom);
	const level = lane?.levels[Math.floor((y - lane.top) / ROW)] ?? [];
	const call = level[firstEndingAfter(level, positionOf(x - 1))];
	const isNear = (position, reach) => Math.abs(xOf(position) - x) <= reach;
	return {
		call: call?.start <= positionOf(x + 1) ? call : null,
		gap: lane?.gaps.find(gap => isNear(gap.at, 3)),
		remarks: y < lane?.top ? lane.remarks.filter(remark => isNear(remark.start, REMARK_REACH)) : [],
	};
}

function search(text) {
	const query = text.trim().toLowerCase();
	matching = query ? data.names.map(name => name.toLowerCase().includes(query)) : null;
	matches = matching ? calls.filter(call => matching[call.name]) : [];
	matchIndex = -1;
	byId("matches").textContent = query ? `${count(matches.length)} call${matches.length === 1 ? "" : "s"}` : "";
	byId("next").disabled = !matches.length;
	showProfile(query);
	draw();
}

function showNextMatch() {
	if (!matches.length)
		return;
	matchIndex = (matchIndex + 1) % matches.length;
	byId("matches").textContent = `${count(matchIndex + 1)} of ${count(matches.length)}`;
	focusOn(matches[matchIndex]);
}

function listen() {
	let dragged = 0;
	canvas.onpointerdown = event => {
		dragged = 0;
		canvas.setPointerCapture(event.pointerId);
	};
	canvas.onpointermove = event => {
		const { call, gap, remarks } = under(event);
		describe(call);
		if (remarks.length)
			byId("hover").textContent = remarks.slice(0, REMARKS_AT_ONCE).map(remark => remark.text).join(" · ") +
				(remarks.length > REMARKS_AT_ONCE ? ` · and ${count(remarks.length - REMARKS_AT_ONCE)} more` : "");
		if (gap)
			byId("hover").textContent = `gap: ${gap.text}`;
		if (event.buttons) {
			dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
			move(-event.movementX, -event.movementY);
		}
	};
	canvas.onclick = event => {
		const { call } = under(event);
		if (call && dragged < 4)
			focusOn(call);
	};
	canvas.addEventListener("wheel", event => {
		event.preventDefault();
		if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
			move(event.deltaX, 0);
		else
			zoom(ZOOM_STEP ** Math.sign(event.deltaY), positionOf(event.offsetX));
	}, { passive: false });

	const keys = {
		"+": () => zoom(1 / ZOOM_STEP), "=": () => zoom(1 / ZOOM_STEP), "-": () => zoom(ZOOM_STEP),
		ArrowLeft: () => move(-80, 0), ArrowRight: () => move(80, 0),
		ArrowUp: () => move(0, -2 * ROW), ArrowDown: () => move(0, 2 * ROW),
	};
	canvas.onkeydown = event => {
		if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey)
			return;
		event.preventDefault();
		keys[event.key]();
	};
	byId("search").oninput = event => search(event.target.value);
	byId("search").onkeyup = event => event.key === "Enter" && showNextMatch();
	byId("next").onclick = showNextMatch;
	byId("reset").onclick = () => show(whole.start, whole.end);
	addEventListener("resize", draw);
}

showSummary();
if (data.crash)
	showCrash(data.crash);
listen();
search("");
