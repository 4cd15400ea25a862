"""Helpers for dashboard tests: a simulated service, a proxy that can stall, and an operator at the page."""

import contextlib
import select
import socket
import threading
import time
from urllib.parse import urlsplit

from spinal.service.client import Client
from testkit.processes import START_S, Process


class StallingProxy:
    """Relays a port of loopback. While it stalls in a direction, bytes wait and nothing closes."""

    def __init__(self, port):
        self.restore()
        self._port, self._open = port, True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def restore(self):
        """Stop stalling, replacing and holding back bytes."""
        self.stalls, self.swaps, self.holds = set(), {}, b"\0never"

    def close(self):
        self._open = False
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, client):
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self._port)) as server,
        ):
            directions = {client: ("up", server), server: ("down", client)}
            for each in directions:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._open:
                free = [each for each in directions if directions[each][0] not in self.stalls]
                for source in select.select(free, [], [], 0.05)[0]:
                    if source not in directions or not (data := source.recv(1 << 16)):
                        return
                    for old, new in self.swaps.items():
                        data = data.replace(old, new)
                    if self.holds in data:
                        # The client is not told either when the service gives up on the connection.
                        directions.pop(server, None)
                    else:
                        directions[source][1].sendall(data)


@contextlib.contextmanager
def serving(folder, robot, *policies):
    """Start `spinal serve --sim`, and yield a client with the service's `process`, `port` and `token`."""
    with Process("serve", robot, *policies, "--sim", "--port", 0, "--folder", folder / "run") as process:
        port = urlsplit(process.first_line()["url"]).port
        with Client(folder=folder / "run") as client:
            client.process, client.port, client.token = (
                process,
                port,
                (folder / "run/token").read_text().strip(),
            )
            assert client.wait_for("idle", timeout_s=START_S)
            yield client


def rest(service):
    """Stop the robot and bring it back to idle."""
    service.stop()
    if service.wait_while("arming", "ready", "running", "stopping", "damping").state == "stopped":
        service.reset()
    assert service.wait_for("idle")


class PageOperator:
    """Operates the dashboard in a browser tab.

    `problems` gathers console messages, dialogs, and requests to any other origin.
    """

    def __init__(self, tab, service, network):
        self.tab, self.service, self.network, self.problems, self.sent = tab, service, network, [], []
        tab.set_default_timeout(20_000)
        tab.on(
            "request",
            lambda asked: asked.url.startswith(f"{network.url}/") or self.problems.append(asked.url),
        )
        tab.on("websocket", lambda stream: stream.on("framesent", lambda frame: self.sent.append(frame)))
        for event in ("pageerror", "dialog"):
            tab.on(event, lambda what: self.problems.append(str(what)))
        # The login page itself comes as a 401.
        tab.on("console", lambda said: "/login" in said.location["url"] or self.problems.append(said.text))
        tab.goto(f"{network.url}/login#token={service.token}")
        self.sees("idle")

    def sees(self, state):
        """Wait until the page is live and shows this state."""
        self.tab.wait_for_selector(f"body[data-connection=live][data-state={state}]")

    def until(self, holds):
        """Wait for a status of which `holds` is true, and return it."""
        deadline = time.monotonic() + 10
        while not holds(status := self.service.status()):
            assert time.monotonic() < deadline, status
            self.tab.wait_for_timeout(30)
        return status

    def hold(self, button):
        self.tab.locator(f"{button}:enabled").hover()
        self.tab.mouse.down()
        self.tab.wait_for_selector(f"{button}:not(.held)", state="attached")
        self.tab.mouse.up()

    def run(self):
        """Take control of a running robot. If it is idle, a program starts it first, which is quicker."""
        if self.service.status().state == "idle":
            with self.service.commanding() as robot:
                robot.arm()
                robot.wait_for("ready")
                robot.start()
        self.sees("running")
        self.tab.click("#take")
        self.tab.wait_for_selector("#release")

    def let_go(self):
        """Restore the network, and release the keys, the mouse and the lease."""
        self.network.restore()
        self.tab.keyboard.up("w")
        self.tab.mouse.up()
        self.tab.dispatch_event("#release", "click")
        self.until(lambda now: now.commander is None)

    def upload(self, name, content):
        with self.tab.expect_file_chooser() as chooser:
            self.tab.click("#upload")
        chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})

    def middle(self, selector):
        box = self.tab.locator(selector).bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def enabled(self):
        return [each.inner_text() for each in self.tab.locator(".actions button:enabled:visible").all()]
