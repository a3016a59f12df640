"""What page.bats asks of the page. Other formats, and what page-cases.c is known to do, give the right answers.

usage: checks.py BROWSER-FOLDER CHECK PTDECODE-ARGUMENT...
"""
import json
import os
import re
import sys
from pathlib import Path

from browser import wait_for
from reader import Reader, contrast, from_clock, nanoseconds, to_clock

REQUESTS, SLEEP_NS = 3000, 200e6
MATCH_FILL = "#ffc400"
REBALANCE = "store::Index<std::vector<int, std::allocator<int> >, std::vector<long, std::allocator<long> > >::rebalance"


def same(got, expected):
    assert got == expected, f"got {got!r}, expected {expected!r}"


def has(text, part):
    assert part in text, f"{part!r} is not in {text!r}"


def near(got, expected, share=0.01):
    assert abs(got - expected) <= abs(expected) * share, f"got {got}, expected about {expected}"


def slowest_serve(page):
    return next(row for row in page.json("--format", "latency")["functions"] if row["name"] == "serve")


def threads_in_order(page):
    page.open_page()
    page.click("#fold-all")
    spans = {}
    for name in "main", "first_job", "second_job":
        page.search(f'"{name}"')
        [box] = [item for item in page.painted() if item["fill"] == MATCH_FILL]
        spans[name] = box["x"], box["x"] + box["width"]
    slack = 3  # a match is at least this wide
    assert spans["main"][0] < spans["first_job"][0] < spans["first_job"][1] <= spans["second_job"][0] + slack, spans
    assert spans["second_job"][1] <= spans["main"][1] + slack, spans


def unaligned_lanes(page):
    page.open_page()
    has(page.text("#axis-note"), "The lanes are not aligned")


def time_window(page):
    slow = slowest_serve(page)
    first = page.json("--format", "stats")["first_time"]
    for start, end in ((first + slow["worst_time"]) // 2, slow["worst_time"] + 10**8), (slow["worst_time"] + 10**8, 0):
        window = f"{to_clock(start)},{to_clock(end) if end else ''}"
        stats = page.json("--format", "stats", "--time", window)
        page.open_page("--time", window)
        has(page.text("#summary"), f"{stats['instructions']:,} instructions")
        if stats["last_time"] > stats["first_time"]:
            near(nanoseconds(page.text("#summary")), stats["last_time"] - stats["first_time"])
        same(page.facts("#verdict")["Selected"], f"--time {window}")
        assert stats["first_time"] <= page.view()[0] <= page.view()[1] <= (end or stats["last_time"]), page.view()

        # The window ends, or starts, within the slow call.
        page.search('"usleep"')
        page.press("Enter")
        facts = page.facts("#call-facts")
        has(facts["Duration"], "at least")
        has(facts["Duration"] if end else facts["Start"], "its end is not on this page" if end else "already running")
        if end:
            # The window reaches past the slow call's start, or with coarse times the reading before it, by 100 ms.
            assert stats["last_time"] >= slow["worst_time"], stats
            near(nanoseconds(facts["Duration"]), 10**8, 0.3)


def selection(page):
    tid = str(page.json("--format", "stats")["threads"][0]["tid"])
    flags = ["--tid", tid, "--function", "serve", "--depth", "2"]
    page.open_page(*flags, "--min-duration", "1ms")
    kept = page.json("--format", "profile", *flags, "--min-duration", "1ms")["instructions"]
    said = page.facts("#verdict")["Selected"]
    assert re.match(" ".join(flags) + rf" --min-duration 1(\.0+)? ?ms, which keeps {kept:,} of", said), said
    page.open_page()
    assert "Selected" not in page.facts("#verdict")


def dropped_calls(page):
    page.open_page()
    page.search('"fetch"')
    shown = re.fullmatch(rf"([\d,]+) of {REQUESTS:,} shown", page.text("#matches"))
    assert shown and 0 < int(shown[1].replace(",", "")) < REQUESTS, page.text("#matches")
    same(page.profile()[0]["Calls"], f"{REQUESTS:,}")
    page.arguments = page.arguments[:1]
    page.open_page()
    page.search('"fetch"')
    same(page.text("#matches"), f"{REQUESTS:,} calls")


def many_functions(page):
    functions = len(page.json("--format", "profile")["functions"])
    page.open_page()
    same(page.text("#profile-rest"), f"50 of {functions:,} functions.")
    page.click("#profile-more")
    same(len(page.profile()), 200)
    page.search("f2499")
    same([row["Function"] for row in page.profile()], ["f2499"])
    page.click("#profile-all")
    same(len(page.profile()), 50)

    page.open_page("--max-size", "64K")
    said = re.match(rf"50 of ([\d,]+) functions.*no room for ([\d,]+) more of the trace's {functions:,}",
                    page.text("#profile-rest"))
    same(sum(int(number.replace(",", "")) for number in said.groups()), functions)
    page.search("f2")
    has(page.text("#matches"), "of at least")


def crash_report(page):
    page.open_page()
    shown = re.sub(r"\s+", " ", " ".join(page.texts("h1, dt, dd, #report h3, #report .code > *")))
    for line in page.decode("--last", "12").splitlines():
        if not line.startswith(("Command", "History")):
            has(shown, re.sub(r"\s+", " ", line.lstrip(">| ")))
    for part in "an assertion failed", "Last source lines", f"page-cases {page.json()['crash']['tid']}":
        has(shown, part)

    same(page.selected(), "check_balance")
    has(page.facts("#call-facts")["Duration"], "running at the failure")
    has(page.text("#source .marked"), "assert(balance >= 0);")
    assert page.is_on_screen("#calls") and page.is_on_screen("#source .marked")
    labels = page.labels()
    assert "crash" in labels and not any(label.startswith("_dl_") for label in labels), labels
    assert page.span() < page.json()["last_time"] - page.json()["first_time"]


def crash_links(page):
    page.open_page()
    for section, row, call, source in (
            ("Stack", "withdraw", "withdraw", "check_balance(balance);"),
            ("Last calls", "check_balance", "check_balance", "{"),
            ("Last calls", "strlen", "strlen@plt", "balance -= (int)strlen"),
            ("Last source", "balance -= ", "withdraw", "balance -= (int)strlen"),
            ("Last source", "assert(balance", "check_balance", "assert(balance >= 0);"),
            ("Other threads", "wait_for_ever", None, "p")):
        number = next(i for i, text in enumerate(page.texts("#report h3"), 1) if text.startswith(section))
        page.click(f"#report section:nth-child({number}) button", row)
        has(page.text("#source .marked"), source)
        has(page.text("#report [aria-current]"), row)
        if call:
            same(page.selected(), call)
        else:
            has(page.text("#call-stack"), row)
        assert page.is_on_screen("#calls") and page.is_on_screen("#source .marked")
        # A stub takes no time, so it has only the mark.
        shown = "here" if page.selected().endswith("@plt") else page.selected()
        assert any(label.startswith(shown) for label in page.labels()), page.labels()
    page.press("c")
    same(page.selected(), "check_balance")


def calls_before_crash(page):
    """They are short, and the report leads to few of them."""
    painted = []
    for size in "8M", "1M":
        url = page.make("page.html", "--format", "html", "--max-size", size)
        data = json.loads(re.search('id="data">(.*)</script>', Path("page.html").read_text())[1])
        end = data["thread"]["place"]["at"]
        page.visit(f"{url}#instructions={end - 1500},{end}")
        same("dropped the shortest" in page.text("#notices"), size == "1M")
        painted.append([item for item in page.painted() if item["text"]])
    assert len(painted[0]) > 10
    same(*painted)


def origin(page):
    page.open_page()
    steps = page.json()["crash"]["origin"]
    assert steps
    for step in steps:
        page.click("#report button", step["text"])
        same(page.selected(), step["function"])
        assert page.text("#source .marked").lstrip().startswith(f"{step['line']} ")
    has(page.text("#source .marked"), "return NULL;")
    has(page.text("#report"), "There it is the constant 0.")

    # Of find_account's two calls, it is the second that returns NULL.
    page.press("/", *'"find_account"')
    same(page.text("#matches"), "2 calls, at match 2")


def stuck_threads(page):
    page.open_page()
    stuck = [thread for thread in page.json("--format", "threads")["threads"]
             if any(frame["function"] == "takes_both" for frame in thread["frames"])]
    same(len(stuck), 2)
    for thread in stuck:
        page.click("#report section:first-child button", f"{thread['tid']} questions, still for")
        same(page.facts("#call-facts")["Thread"], f"questions {thread['tid']}")
        has(page.text("#call-stack"), "takes_both")
        has(page.text("#source .marked"), "stuck")


def other_processes(page):
    page.open_page()
    has(page.text("#report"), "sh: exited with code 3")


def inlined_frame(page):
    page.open_page()
    has(page.text("#source .marked"), "*nowhere = value;")
    assert re.match(r"store  report-endings.c:\d+ \(inlined\)$", page.text("#report .marked"))
    same(page.selected(), next(frame for frame in page.json()["crash"]["frames"] if not frame["inlined"])["function"])


def slow_call(page):
    slow = slowest_serve(page)
    page.open_page()
    for direction in -1, 1:
        page.click("#profile-head button", "Longest")
        times = [direction * nanoseconds(row["Longest"]) for row in page.profile()]
        same(times, sorted(times))
    page.click("#profile-head button", "Own time")
    has(page.profile()[0]["Function"], "sleep")
    page.click("#profile-head button", "Total time")
    rows = {row["Function"]: row for row in page.profile()}
    near(nanoseconds(rows["serve"]["Longest"]), slow["max_ns"])
    near(nanoseconds(rows["serve"]["Total time"]), slow["total_ns"])
    page.search('"fib"')
    [fib] = page.profile()
    assert fib["Total time"] == fib["Longest"], "recursion counts once"
    page.press("Escape")

    page.click("#profile button", "serve")
    assert page.is_on_screen("#calls")
    facts = page.facts("#call-facts")
    same((page.selected(), facts["Thread"], facts["Start"]),
         ("serve", f"page-cases {slow['worst_tid']}", to_clock(slow["worst_time"])))
    near(nanoseconds(facts["Duration"]), slow["max_ns"])
    same([row.split()[0] for row in page.texts("#call-stack button")[:2]], ["serve", "main"])
    for callee in "fetch", "usleep":
        share, name = page.texts("#call-parts > *")[0].split()[:2]
        assert name == callee and float(share[:-1]) > 80, (share, name)
        page.click("#call-parts button", f"  {callee}  ")
        assert nanoseconds(page.facts("#call-facts")["Duration"]) >= SLEEP_NS

    page.point(page.on_canvas(page.labels()["fetch"]))
    same(page.selected(), "fetch")


def lanes(page):
    def titles_in_sight():
        box = page.box("#lanes")
        tops = page.run("""return [...document.querySelectorAll(".lane button")].map(
            title => title.getBoundingClientRect().top)""")
        return [i for i, top in enumerate(tops) if box["top"] - 1 <= top <= box["bottom"] - 20]

    page.open_page()
    assert len(titles_in_sight()) < 5
    assert page.text("#below").startswith(f"{5 - len(titles_in_sight())} more thread")
    page.run("document.getElementById('lanes').scrollTop = 100")
    same(titles_in_sight()[0], 0)
    page.click("#below")
    has(page.text("#above"), "more thread")

    page.click("#fold-all")
    same((titles_in_sight(), page.text("#above, #below")), ([0, 1, 2, 3, 4], ""))
    stats = page.json("--format", "stats")
    for thread in stats["threads"]:
        has(page.text(".lane"), f"{thread['tid']} {100 * thread['instructions'] / stats['instructions']:.1f}% of")
    folded = page.box("#lanes")["height"]
    page.click(".lane button")
    assert page.box("#lanes")["height"] > folded
    same(len(page.texts(".lane [aria-expanded=false]")), 4)


def address(page):
    def seen():
        return page.view(), page.selected(), page.text("#matches"), page.profile()[0]

    def go_back(to):
        page.run("history.back()")
        wait_for(lambda: seen() == to)

    page.open_page()
    opening = seen()
    page.press("w")
    zoomed = seen()
    assert zoomed != opening
    go_back(opening)

    page.click("#profile-head button", "Calls")
    by_calls = seen()
    page.click("#profile button", "fetch")
    chosen = seen()
    page.press("w", "w", "d")
    wait_for(lambda: f"time={','.join(map(to_clock, page.view()))}" in page.run("return location.hash"))
    sent, url = seen(), page.run("return location.href")
    while seen() != chosen:  # on a busy machine, those keys are more than one gesture
        before = page.run("return location.hash")
        page.run("history.back()")
        wait_for(lambda: page.run("return location.hash") != before)
    go_back(by_calls)

    page.visit(url)
    same(seen(), sent)
    page.visit(url.partition("#")[0] + "#time=9,x&call=99999999&step=-1&folded=a&y=b")
    same(seen(), opening)


def axis(page):
    slow = slowest_serve(page)
    page.open_page()
    page.click("#profile button", "serve")
    ticks = sorted((box["x"], from_clock(text)) for text, box in page.labels("axis").items())
    (left, early), (right, late) = ticks[0], ticks[-1]
    ns_per_pixel = (late - early) / (right - left)
    assert abs(early + (page.labels()["serve"]["x"] - left) * ns_per_pixel - slow["worst_time"]) < 2 * ns_per_pixel

    page.point(page.on_canvas(page.labels()["serve"]))
    listing = page.decode("--format", "calls", "--json", *page.facts("#call-facts")["Select with"].split())
    has([json.loads(line).get("function") for line in listing.splitlines()], "usleep")


def typing(page):
    page.open_page()
    page.run("""const { get } = Object.getOwnPropertyDescriptor(Element.prototype, "clientWidth");
        window.reads = 0;
        Object.defineProperty(Element.prototype, "clientWidth", { get() { reads++; return get.call(this); } })""")
    page.search("fetch")
    has(page.text("#matches"), f"{REQUESTS:,} calls")
    assert page.run("return reads") <= 2 * len("fetch")


def themes(page):
    page.open_page()
    page.search("usleep")
    fills = set()
    for theme in "dark", "light":
        page.set_theme(theme)
        wait_for(lambda: page.labels()["main"]["fill"] not in fills)
        labels = page.labels()
        assert labels["usleep"]["fill"] == MATCH_FILL != labels["main"]["fill"]
        assert min(contrast(label["fill"], label["ink"]) for label in labels.values()) >= 4.5, labels
        fills.add(labels["main"]["fill"])
        same(contrast(labels["main"]["fill"], "#000000") < 4, theme == "dark")


def narrow_window(page):
    page.resize(800, 900)
    page.open_page()
    page.search("__libc_start")
    same(page.run("return document.documentElement.scrollWidth <= innerWidth"), True)
    name = page.box("#profile button", "__libc_start_main")
    characters = page.box("#profile td")["width"] / (name["width"] / len("__libc_start_main"))
    assert name["height"] < 20 and characters >= 40, (name, characters)


def keys(page):
    page.open_page()
    whole = page.view()
    page.search('"fetch"')
    for key, number in ("Enter", 1), ("Enter", 2), ("Shift+Enter", 1), ("Shift+Enter", REQUESTS):
        page.press(key)
        same(page.text("#matches"), f"{REQUESTS:,} calls, at match {number:,}")
    page.click("#previous")
    page.press("N", "N", "n")
    has(page.text("#matches"), f"at match {REQUESTS - 2:,}")
    assert page.view() != whole
    page.press("0")
    same(page.view(), whole)

    page.press("Escape", "Escape")
    first = page.profile()[0]["Function"]
    for _ in range(20):
        if page.run("return Boolean(document.activeElement.closest('#profile'))"):
            break
        page.press("Tab")
    page.press("Enter")
    same(page.selected(), first)


def instant_match(page):
    page.open_page()
    page.search('"fetch"')
    for _ in range(20):
        page.press("Enter")
        if page.facts("#call-facts")["Duration"] == "0 ns":
            break
    same(page.facts("#call-facts")["Duration"], "0 ns")
    coloured = page.run("""const canvas = document.getElementById("calls"), { width, height } = canvas;
        const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, width, height).data.buffer);
        return pixels.filter(pixel => pixel === 0xff00c4ff).length""")
    assert coloured >= 2 * 15, f"{coloured} pixels have the colour of a match"


def wheel_and_drag(page):
    page.open_page()
    page.press("w", "w")
    box, before = page.box("#calls"), page.span()
    x, y = box["x"] + box["width"] / 2, box["y"] + 100
    for _ in range(20):
        page.wheel(x, y, -2, control=True)
    small_steps = before / page.span()
    assert 1.05 < small_steps < 1.5, small_steps
    page.wheel(x, y, 40, control=True)
    near(page.span(), before)

    start = page.view()[0]
    page.point((x, y), (x - 20, y), (x - 100, y))
    near(page.view()[0] - start, before * 100 / box["width"], 0.05)
    same(page.selected(), "")

    start, y = page.view()[0], page.box("#axis")["y"] + 10
    page.point((x + box["width"] / 4, y), (x + 20, y), (x, y))
    near(page.span(), before / 4)
    near(page.view()[0] - start, before / 2)


def long_name(page):
    page.open_page()
    page.search("rebalance")
    page.press("Enter")
    has(page.labels(), REBALANCE)
    page.press("Escape")
    seen = set()
    for _ in range(12):
        page.press("s")
        seen |= {label for label in page.labels() if re.search("store|Index|rebalance", label)}
    assert len(seen) > 2 and all(label.endswith("rebalance") for label in seen), seen


def other_long_names(page):
    [unnamed] = [row["name"] for row in page.json("--format", "profile")["functions"][:3] if "+0x" in row["name"]]
    page.resize(600, 900)
    page.open_page()
    for ending in "::run_task", "Rebalance", unnamed[unnamed.index("+"):]:
        assert any("…" in label and label.endswith(ending) for label in page.labels()), (ending, page.labels())


def markup(page):
    name = os.environ["NAME"]
    page.open_page()
    has(page.facts("#verdict")["Culprit"], r"\x1b[31mred\xff")
    page.search("<b>")
    page.press("Enter")
    same((page.selected(), [row["Function"] for row in page.profile()], page.texts("b")), (name, [name], []))
    page.open(page.make("graph.svg", "--format", "flamegraph", "--function", "main"))
    page.click("g", name)
    has(page.texts("g text"), name)


def sampled_trace(page):
    profile = page.json("--format", "profile")
    page.open_page()
    has(page.text("#summary"), f"{profile['samples']:,} samples")
    has(page.text("#notices"), "sampled on")
    row = page.profile()[0]
    same((row["Function"], row["Samples"], "Calls" in row), ("heavy", f"{profile['functions'][0]['samples']:,}", False))
    page.click("#profile button", "heavy")
    same(page.selected(), "heavy")
    has(page.labels(), "heavy")
    has(page.text("#matches"), "sampled span")


def trace_with_gaps(page):
    page.open_page()
    has(page.text("#notices"), "1 gap (overflow")
    has(page.text("#axis-note"), "The trace has no times")
    [mark] = [item for item in page.painted() if item.get("width") == 2]
    page.point(page.on_canvas(mark), press=False)
    has(page.text("#hover"), "gap: overflow")


def flame_graph(page):
    stacks = [line.rsplit(" ", 1) for line in page.decode("--format", "folded").splitlines()]
    page.resize(800, 400)
    page.open(page.make("graph.svg", "--format", "flamegraph"))
    root = page.box("g", "all (")
    assert root["bottom"] < 150 and 700 < root["width"] < 800, root

    narrow = page.box("g", "rebalance")["width"]
    page.click("g", "rebalance")
    near(page.box("g", "rebalance")["width"], root["width"])
    assert narrow < 100 and "_dl_start" not in page.text("g text")
    has(page.texts("g text"), REBALANCE)
    page.run("history.back()")
    wait_for(lambda: abs(page.box("g", "rebalance")["width"] - narrow) < 2)  # Firefox counts the pointer's outline

    page.press("/", *"FIB")
    within = sum(int(count) for stack, count in stacks if ";fib" in stack)
    has(page.text("#verdict"), f"{100 * within / sum(int(count) for _, count in stacks):.2f}%")
    same({title.split()[0] for title in page.run(
        "return [...document.querySelectorAll('.match title')].map(title => title.textContent)")}, {"fib"})
    page.press("Escape")
    same(page.texts(".match"), [])


def flame_graph_without_script(page):
    """A browser runs no script in a picture that a page includes."""
    page.make("graph.svg", "--format", "flamegraph")
    picture = Path("graph.svg").read_text()
    page.open("about:blank")
    colours = page.run("""const image = new Image();
        image.src = `data:image/svg+xml,${encodeURIComponent(arguments[0])}`;
        return image.decode().then(() => {
            const pen = new OffscreenCanvas(1200, 150).getContext("2d");
            pen.drawImage(image, 0, 0);
            return [64, 76, 93].map(y => [...pen.getImageData(600, y, 1, 1).data].join());
        })""", picture)
    same(len(set(colours)), 3)
    has(picture, ">main</text>")


if __name__ == "__main__":
    reader = Reader(sys.argv[1], sys.argv[3:])
    try:
        globals()[sys.argv[2]](reader)
        assert not reader.errors(), reader.errors()
    finally:
        reader.close()
