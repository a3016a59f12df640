"""A headless Chromium or Firefox behind one small interface, for bench/page and the page's tests.

usage: browser.py chromium|firefox|stop FOLDER

The browser outlives that command, so that many tests can share it. Both speak WebDriver's commands: Chromium through
chromedriver, over HTTP, and Firefox through Marionette, which is built into it.
"""
import base64
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable

PATIENCE = 120  # seconds
LIFETIME = "30m"  # in case what should stop the browser is itself killed
KEYS = {"Tab": "\ue004", "Enter": "\ue007", "Shift": "\ue008", "Control": "\ue009", "Escape": "\ue00c"}
CHROMIUM_FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
                  "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage"]
FIREFOX_PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "dom.ipc.processPrelaunch.enabled": False}
MARIONETTE_NAMES = {"url": "Navigate", "execute/sync": "ExecuteScript", "actions": "PerformActions",
                    "window/rect": "SetWindowRect"}

Json = dict[str, Any]


def wait_for(find: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError("what was waited for did not happen")
        time.sleep(0.05)
    return found


def post(port: int, path: str, body: Json) -> Any:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    connection.request("POST", path, json.dumps(body))
    reply = connection.getresponse()
    value = json.load(reply)["value"]
    if reply.status != 200:
        raise RuntimeError(value["message"])
    return value


def launch(folder: Path, command: list[str]) -> None:
    command = ["timeout", "--signal=KILL", LIFETIME, *command]
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True,
                                   env={**os.environ, "HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)})
    (folder / "pid").write_text(str(process.pid))


def start_chromium(folder: Path) -> Json:
    launch(folder, ["chromedriver", "--port=0"])
    port = int(wait_for(lambda: re.search(r"successfully on port (\d+)", (folder / "log").read_text()))[1])
    flags = [*CHROMIUM_FLAGS, f"--user-data-dir={folder}/profile", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    wanted = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags}}
    return {"port": port, "session": post(port, "/session", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]}


def start_firefox(folder: Path) -> Json:
    (folder / "user.js").write_text(
        "".join(f'user_pref("{name}", {json.dumps(value)});\n' for name, value in FIREFOX_PREFERENCES.items()))
    launch(folder, ["firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", str(folder)])
    port_file = folder / "MarionetteActivePort"
    return {"port": int(wait_for(lambda: port_file.exists() and port_file.read_text()))}


def stop(folder: Path) -> None:
    if (folder / "pid").exists():
        os.killpg(int((folder / "pid").read_text()), signal.SIGKILL)


class Browser:
    """The browser that was started in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.address = json.loads((folder / "address").read_text())
        self.is_chromium = "session" in self.address
        if not self.is_chromium:
            self.stream = socket.create_connection(("127.0.0.1", self.address["port"]), PATIENCE).makefile("rwb")
            self.receive()
            self.marionette("NewSession", {})

    def receive(self) -> Any:
        length = b""
        while (byte := self.stream.read(1)).isdigit():
            length += byte
        return json.loads(self.stream.read(int(length)))

    def marionette(self, name: str, body: Json) -> Any:
        message = json.dumps([0, 1, f"WebDriver:{name}", body]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self.receive()
        if error:
            raise RuntimeError(error["message"])
        return result.get("value") if result else None

    def command(self, path: str, **body: Any) -> Any:
        if self.is_chromium:
            return post(self.address["port"], f"/session/{self.address['session']}/{path}", body)
        return self.marionette(MARIONETTE_NAMES[path], body)

    def close(self) -> None:
        if not self.is_chromium:
            self.marionette("DeleteSession", {})

    def devtools(self, method: str, **parameters: Any) -> Any:
        """Chromium only."""
        return self.command("goog/cdp/execute", cmd=method, params=parameters)

    def run(self, script: str, *arguments: Any) -> Any:
        """Runs the body of a function in the page, once that has painted."""
        painted = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        return self.command("execute/sync", script=f"return {painted}.then(() => {{ {script} }})", args=arguments)

    def open(self, url: str) -> None:
        self.command("url", url="about:blank")
        self.command("url", url=url)

    def resize(self, width: int, height: int) -> None:
        if self.is_chromium:
            self.devtools("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1,
                          mobile=False)
        else:
            self.command("window/rect", width=width, height=height)

    def set_theme(self, theme: str) -> None:
        self.devtools("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": theme}])

    def screenshot(self, path: Path) -> None:
        image = (self.devtools("Page.captureScreenshot")["data"] if self.is_chromium
                 else self.marionette("TakeScreenshot", {"full": False}))
        path.write_bytes(base64.b64decode(image))

    def act(self, kind: str, actions: list[Json]) -> None:
        self.command("actions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def press(self, *chords: str) -> None:
        """Each is a character, a key's name, or names joined by "+", such as "Shift+Enter"."""
        actions = []
        for chord in chords:
            keys = [KEYS.get(key, key) for key in (chord.split("+") if len(chord) > 1 else [chord])]
            actions += [{"type": "keyDown", "value": key} for key in keys]
            actions += [{"type": "keyUp", "value": key} for key in reversed(keys)]
        self.act("key", actions)

    def point(self, *points: tuple[float, float], press: bool = True) -> None:
        """Clicks at one point, or drags along several."""
        first, *rest = [{"type": "pointerMove", "x": round(x), "y": round(y), "duration": 0} for x, y in points]
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self.act("pointer", [first, down, *rest, up] if press else [first, *rest])

    def wheel(self, x: float, y: float, pixels: int, control: bool) -> None:
        self.devtools("Input.dispatchMouseEvent", type="mouseWheel", x=x, y=y, deltaX=0, deltaY=pixels,
                      modifiers=2 if control else 0)


def main(action: str, folder: Path) -> None:
    if action == "stop":
        stop(folder)
        return
    folder.mkdir(parents=True)
    address = {"chromium": start_chromium, "firefox": start_firefox}[action](folder)
    (folder / "address").write_text(json.dumps(address))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
