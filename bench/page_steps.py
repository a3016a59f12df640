"""Works a page as a reader would, and prints the CPU time of each kind of step. usage: page_steps.py BROWSER PAGE"""
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Callable

from browser import Browser

LIMIT_MS = 50

browser = Browser(Path(sys.argv[1]))


def spent() -> tuple[float, float]:
    """The page's CPU time so far, in ms: in scripts, and in all, which adds style, layout and painting."""
    browser.run("")
    metrics = {item["name"]: item["value"] for item in browser.devtools("Performance.getMetrics")["metrics"]}
    return 1000 * metrics["ScriptDuration"], 1000 * metrics["TaskDuration"]


def measure(name: str, steps: list[Callable[[], object]]) -> float:
    totals = [spent()]
    for step in steps:
        step()
        totals.append(spent())
    script, whole = ([after[i] - before[i] for before, after in zip(totals, totals[1:])] for i in (0, 1))
    print(f"  {name:<22} {len(steps):5} {statistics.median(script):8.1f} {max(script):8.1f} {max(whole):14.1f}")
    return max(script)


def keys(text: str) -> list[Callable[[], object]]:
    return [partial(browser.press, key) for key in text.split()]


browser.resize(1600, 1000)
browser.open(Path(sys.argv[2]).resolve().as_uri())
browser.devtools("Performance.enable", timeDomain="threadTicks")
calls, x, y = browser.run("""const box = document.getElementById("calls").getBoundingClientRect();
    const numbers = JSON.parse(document.getElementById("slices").textContent);
    return [numbers.length / 8, box.x + box.width / 2, box.y + 200]""")
print(f"{calls:,} calls in {Path(sys.argv[2]).stat().st_size / 2**20:.1f} MiB\n")
print(f"  {'ms of CPU':<22} {'steps':>5} {'script':>8} {'at most':>8} {'with painting':>14}")
worst = max(
    measure("zoom by key", keys("w " * 10 + "s " * 5)),
    measure("move by key", keys("a d " * 5)),
    measure("drag", [partial(browser.point, (x, y), (x + way * 90, y - way * 20)) for way in (1, -1) * 5]),
    measure("zoom by wheel", [partial(browser.wheel, x, y, pixels, True) for pixels in [-100] * 5 + [100] * 10]),
    measure("select a call", [partial(browser.point, (x + 50 * i, y - 18 * i)) for i in range(10)]),
    measure("type a name", keys("/ e x p r Escape / _ Escape / e")),
    measure("next match, show all", keys("Enter Enter Escape / e Enter Shift+Enter Escape 0")),
    measure("fold all, and type", [partial(browser.run, "document.getElementById('fold-all').click()"),
                                   *keys("/ e x Escape / _ Escape")]))
sys.exit(f"a step took over {LIMIT_MS} ms of script" if worst > LIMIT_MS else 0)
