"""Runs the stand-in for `ros2_control` in a process of its own, and reads what its robot did."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

START_S = 120


class StandIn:
    """A running stand-in."""

    def __init__(self, process, log):
        self.process, self._log, self._updates, self._rest = process, log, [], ""

    def switch(self, condition):
        print(condition, file=self.process.stdin, flush=True)

    def updates(self):
        """Return all updates so far."""
        *lines, self._rest = (self._rest + self._log.read()).split("\n")
        self._updates += map(json.loads, lines)
        return self._updates

    def wait(self, count):
        """Wait for this many more updates, and return the last."""
        wanted, deadline = len(self.updates()) + count, time.monotonic() + START_S
        while len(self.updates()) < wanted:
            assert self.process.poll() is None, "the stand-in has ended"
            assert time.monotonic() < deadline, "the stand-in makes no update"
            time.sleep(0.01)
        return self._updates[-1]


@contextmanager
def controller_manager(folder, joints, controllers, rate_hz=100, speed=1.0, has_clock=True, gazebo=None):
    """Start with `joints` at their positions. A controller is its name, its interface and its joints.

    `speed` is the most simulated seconds for each real one. `gazebo` holds the keywords of `GazeboPlant`.
    """
    log = folder / "updates.jsonl"
    log.write_text("")
    settings = {"joints": joints, "controllers": controllers, "rate_hz": rate_hz, "speed": speed}
    settings |= {"has_clock": has_clock, "gazebo": gazebo, "log": str(log)}
    command = [sys.executable, "-m", "testkit.ros2_control.node", json.dumps(settings)]
    root = Path(__file__).parents[2]
    with (
        log.open() as lines,
        subprocess.Popen(command, stdin=subprocess.PIPE, text=True, cwd=root) as process,
    ):
        stand_in = StandIn(process, lines)
        stand_in.wait(1)
        yield stand_in
