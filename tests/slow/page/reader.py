"""Works a page with real keys and clicks, and sees only what a reader could: text, the address, and what is painted."""
import json
import re
import subprocess
from pathlib import Path

from browser import Browser

# Notes each label and box that the canvases are given, and has the page paint again.
WATCH_CANVAS = """
    const script = document.createElement("script");
    script.textContent = `for (const name of ["fillText", "fillRect"]) {
        const original = CanvasRenderingContext2D.prototype[name];
        CanvasRenderingContext2D.prototype[name] = function (...values) {
            const shift = this.getTransform().f, [text, x, y, width] = name === "fillText" ? values : [null, ...values];
            (this.canvas.painted ??= []).push({ text, x, y: y + shift, width, fill: this.fillStyle });
            original.apply(this, values);
        };
    }
    const scale = CanvasRenderingContext2D.prototype.scale;
    CanvasRenderingContext2D.prototype.scale = function (...values) {
        this.canvas.painted = [];
        scale.apply(this, values);
    };
    document.body.dataset.errors = "";
    addEventListener("error", event => document.body.dataset.errors += event.message);
    dispatchEvent(new Event("resize"));`;
    document.head.append(script);
"""

UNITS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}


def nanoseconds(text):
    number, unit = re.search(r"([\d.]+) (ns|us|ms|s)\b", text).groups()
    return float(number) * UNITS[unit]


def from_clock(text):
    seconds, _, fraction = text.partition(".")
    return int(seconds + fraction.ljust(9, "0"))


def to_clock(ns):
    return f"{ns // 10**9}.{ns % 10**9:09}"


def contrast(*colours):
    """As WCAG 2 defines it, for two colours such as #1c2127."""
    def luminance(colour):
        channels = [value / 255 for value in bytes.fromhex(colour[1:])]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear)) + 0.05
    return max(map(luminance, colours)) / min(map(luminance, colours))


class Reader(Browser):
    def __init__(self, folder, arguments):
        super().__init__(Path(folder))
        self.arguments = arguments
        self.resize(1600, 1000)
        if self.is_chromium:
            self.set_theme("light")

    def decode(self, *flags):
        """What another format says of the same trace."""
        given = self.arguments[:1] if "--max-size" in self.arguments else self.arguments
        return subprocess.run(["ptdecode", *given, *flags], check=True, capture_output=True, text=True).stdout

    def json(self, *flags):
        return json.loads(self.decode("--json", *flags))

    def make(self, name, *flags):
        subprocess.run(["ptdecode", *self.arguments, *flags, "-o", name], check=True)
        return Path(name).resolve().as_uri()

    def open_page(self, *flags):
        self.visit(self.make("page.html", "--format", "html", *flags))

    def visit(self, url):
        self.open(url)
        self.run(WATCH_CANVAS)
        assert "in view" in self.text("#range"), "the page's script failed"

    def errors(self):
        return self.run("return document.body?.dataset.errors")

    def texts(self, selector):
        """Of the elements that are displayed."""
        return self.run("""return [...document.querySelectorAll(arguments[0])]
            .filter(item => item.getClientRects().length).map(item => item.textContent)""", selector)

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def facts(self, selector):
        return dict(zip(self.texts(f"{selector} dt"), self.texts(f"{selector} dd")))

    def box(self, selector, text="", scroll=False):
        """Of the first element that has the text."""
        found = self.run("""const [selector, text, scroll] = arguments;
            const item = [...document.querySelectorAll(selector)].find(one => one.textContent.includes(text));
            if (scroll)
                item?.scrollIntoView({ block: "nearest", inline: "nearest" });
            return item?.getBoundingClientRect().toJSON()""", selector, text, scroll)
        assert found, f"no {selector} has '{text}': {self.texts(selector)}"
        return found

    def is_on_screen(self, selector):
        box = self.box(selector)
        return box["height"] > 0 and box["top"] >= -1 and box["bottom"] <= self.run("return innerHeight") + 1

    def click(self, selector, text=""):
        box = self.box(selector, text, scroll=True)
        self.point((max(box["x"], 0) + min(box["width"] / 2, 20), box["y"] + box["height"] / 2))

    def search(self, text):
        self.press("Escape", "/", *text)

    def painted(self, canvas="calls"):
        return self.run("""const canvas = document.getElementById(arguments[0]);
            return (canvas.wrappedJSObject ?? canvas).painted.filter(item => item.y >= 0)""", canvas)

    def labels(self, canvas="calls"):
        """Each with the box that was painted just before it."""
        items = self.painted(canvas)
        return {item["text"]: {**before, "ink": item["fill"]}
                for before, item in zip(items, items[1:]) if item["text"] and not before["text"]}

    def on_canvas(self, box):
        canvas = self.box("#calls", scroll=True)
        return canvas["x"] + box["x"] + box["width"] / 2, canvas["y"] + box["y"] + 8

    def view(self):
        """From and to, in ns on the trace's clock."""
        return [from_clock(time) for time in self.text("#time-flag").split()[1].split(",")]

    def span(self):
        start, end = self.view()
        return end - start

    def selected(self):
        return self.text("#call-name")

    def profile(self):
        """The rows that are shown, each by the titles of the columns."""
        titles = self.texts("#profile-head th")
        rows = self.run("""return [...document.getElementById("profile").rows].map(row =>
            [...row.cells].map(cell => (cell.querySelector("button") ?? cell).textContent))""")
        return [dict(zip(titles, row)) for row in rows]
