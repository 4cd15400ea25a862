"""Drives the system's headless Firefox over WebDriver BiDi. Playwright needs a build of its own."""

import base64
import itertools
import json
import shutil
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

PROGRAM = shutil.which("firefox-esr") or shutil.which("firefox")
# Firefox must reach no other computer.
SETTINGS = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
UNTIL = "new Promise(function poll(done) {{ ({0}) ? done(true) : setTimeout(poll, 50, done); }})"


class FirefoxTab:
    """One tab. `problems` holds all that its pages wrote to the console."""

    def __init__(self, socket):
        self._socket, self._numbers, self.problems = socket, itertools.count(), []
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._context = self._call("browsingContext.create", type="tab")["context"]

    def _call(self, method, **parameters):
        self._socket.send(json.dumps({"id": next(self._numbers), "method": method, "params": parameters}))
        while (reply := json.loads(self._socket.recv(timeout=120)))["type"] == "event":
            self.problems.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def open(self, url, width, height=800):
        size = {"width": width, "height": height}
        self._call("browsingContext.setViewport", context=self._context, viewport=size)
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        source = f"Promise.resolve({expression}).then((value) => JSON.stringify(value ?? null))"
        target = {"context": self._context}
        reply = self._call("script.evaluate", expression=source, target=target, awaitPromise=True)
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def wait_for(self, condition):
        self.evaluate(UNTIL.format(condition))

    def drag(self, pointer, first, *rest):
        """Press at the first point, move through the rest, and release. `pointer` is mouse or touch."""
        start, *moves = ({"type": "pointerMove", "x": round(x), "y": round(y)} for x, y in (first, *rest))
        actions = [start, {"type": "pointerDown", "button": 0}, *moves, {"type": "pointerUp", "button": 0}]
        source = {
            "type": "pointer",
            "id": pointer,
            "parameters": {"pointerType": pointer},
            "actions": actions,
        }
        self._call("input.performActions", context=self._context, actions=[source])

    def screenshot(self):
        return base64.b64decode(
            self._call("browsingContext.captureScreenshot", context=self._context)["data"]
        )


@contextmanager
def firefox(profile):
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in SETTINGS.items())
    (profile / "user.js").write_text("".join(lines))
    command = [PROGRAM, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line for line in process.stderr if "BiDi listening" in line).split()[-1]
            with connect(f"{address}/session", proxy=None, max_size=None, open_timeout=120) as socket:
                yield FirefoxTab(socket)
        finally:
            process.terminate()
