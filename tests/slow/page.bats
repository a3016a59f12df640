#!/usr/bin/env bats
# The HTML page, as headless Chromium shows it and as a user works it.
load ../cli/common
load ../cli/format-sample

setup() {
	command -v chromium >/dev/null || skip "install chromium to test the HTML page"
	cd "$BATS_TEST_TMPDIR" || return
}

# drive TRACE SCRIPT: runs SCRIPT in the trace's page, and prints as JSON what it returns.
drive() {
	local flags=(--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
		--disable-component-update --disable-sync --user-data-dir="$PWD/profile" "--window-size=1200,900")
	((EUID)) || flags+=(--no-sandbox)
	ptdecode "$1" --format html -o page.html
	echo "<script>document.documentElement.textContent = btoa(JSON.stringify((() => { $2 })()))</script>" >>page.html
	timeout 50 chromium "${flags[@]}" --dump-dom "file://$PWD/page.html" 2>/dev/null | sed -n 's/<[^>]*>//gp' | base64 -d
}

@test "the timeline zooms and searches, and names stay text" {
	record_sample .
	drive sample.bin '
		const text = id => byId(id).textContent, picture = () => canvas.toDataURL();
		const type = query => { byId("search").value = query; byId("search").dispatchEvent(new Event("input")); };
		const seen = { bold: document.querySelectorAll("b").length, verdict: text("verdict"), whole: text("range") };
		const before = picture();
		canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: -100, clientX: 600 }));
		Object.assign(seen, { zoomed: text("range"), redrawn: picture() !== before });
		byId("reset").click();
		seen.restored = picture() === before;
		type("SERVE");
		seen.matches = text("matches");
		type("<b>");
		byId("next").click();
		return { ...seen, found: text("hover"), profile: [...byId("profile").rows].map(row => row.cells[3].textContent) };
	' >seen.json
	jq -e --arg name "$MARKUP_NAME" '.bold == 0 and .verdict == "SIGABRT in \\x1b[31mred\\xff" and .zoomed != .whole and
		.redrawn and .restored and (.matches | sub(" .*"; "") | tonumber) >= 100 and (.found | endswith($name)) and
		.profile == [$name]' seen.json || fail "$(<seen.json)"
}

@test "the page shows the crash's source" {
	run ptctl record --source soft -o trace.bin -- "$(program report-endings.c -O2)" segv
	run drive trace.bin 'return [...document.querySelectorAll(".marked")].map(row => row.textContent)'
	assert_output --regexp '\*nowhere = value;.*store  report-endings.c:[0-9]+ \(inlined\)'
}
