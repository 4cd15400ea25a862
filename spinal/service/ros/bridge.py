"""What the node's threads share: its settings, what it knows of the service, and recent problems."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from spinal.common.errors import Refused
from spinal.robot.ros_messages import ODOM_FRAME
from spinal.service.client import Client
from spinal.service.folder import Unreachable
from spinal.service.models import RobotDescription, Status

RECENT_S = 5.0  # for which a problem is shown, and is not logged again
MOST_UNLOGGED = 100
STATUS_HZ = 10.0
RETRY_S = 0.25
STALL_S, BACKLOG_S = 0.5, 0.25
AHEAD_S = 0.05  # by which another computer's clock may lead


@dataclass(frozen=True)
class RosSettings:
    """The node's options. `spinal.ros` describes them."""

    allow_arm: bool = False
    hz: float = 50.0
    tf: bool = True
    frame_prefix: str = ""
    same_frames: Sequence[str] = ()


class Bridge:
    """The state that the node's threads share. Each field has one thread that writes it."""

    def __init__(self, settings: RosSettings, connect: Callable[[], Client]) -> None:
        self.settings, self.connect = settings, connect
        self.done = threading.Event()
        self.status: Status | None = None
        self.status_s = -math.inf
        self.robot: RobotDescription | None = None
        self._problems: dict[str, tuple[str, float, float]] = {}  # the text, when it came, when it was logged
        self._unlogged: deque[str] = deque(maxlen=MOST_UNLOGGED)
        self._awake_s = time.monotonic()
        self._backlog_until_s = -math.inf

    def follow_status(self) -> None:
        """Keep `status` fresh until the node ends, also through restarts of the service."""
        while not self.done.is_set():
            with self.reporting("service"), self.connect() as client:
                for status in client.telemetry(STATUS_HZ):
                    self.status, self.status_s = status, time.monotonic()
                    if self.done.is_set():
                        return
            self.status = None
            self.done.wait(RETRY_S)

    def described(self) -> RobotDescription:
        if (robot := self.robot) is None:
            raise Refused("the service has not described its robot yet")
        return robot

    @property
    def base_frame(self) -> str:
        return self.settings.frame_prefix + self.described().base_frames[0]

    @property
    def odom_frame(self) -> str:
        return self.settings.frame_prefix + ODOM_FRAME

    @property
    def base_frames(self) -> list[str]:
        """Every name that means the base's frame."""
        own = [self.settings.frame_prefix + name for name in self.described().base_frames]
        return [*own, *self.settings.same_frames]

    def report(self, source: str, problem: object) -> None:
        """Show a problem in the diagnostics, and log it unless its source has just had one."""
        now_s, text = time.monotonic(), str(problem)[:500]
        logged_s = self._problems.get(source, ("", 0.0, -math.inf))[2]
        if now_s - logged_s > RECENT_S:
            logged_s = now_s
            self.log(f"{source}: {text}")
        self._problems[source] = text, now_s, logged_s

    def log(self, text: str) -> None:
        self._unlogged.append(text)

    def write_log(self, log_to_ros: Callable[[str], object]) -> None:
        """Write the log until the node ends. ROS's logger is slow at first, and a terminal can block."""
        while not self.done.wait(RETRY_S):
            while self._unlogged:
                log_to_ros(text := self._unlogged.popleft())
                with suppress(OSError):  # not `print`, whose lock would keep the process from ending
                    os.write(2, f"{text}\n".encode(errors="replace"))

    @contextmanager
    def reporting(self, source: str) -> Iterator[None]:
        """Report a refusal, or a service that does not answer, and go on."""
        try:
            yield
        except (Refused, Unreachable) as problem:
            self.report(source, problem)

    @property
    def problems(self) -> dict[str, str]:
        since_s = time.monotonic() - RECENT_S
        return {source: text for source, (text, at_s, _) in self._problems.copy().items() if at_s > since_s}

    def note_awake(self) -> None:
        """Note that the node runs. The thread that takes messages calls this several times a second."""
        now_s = time.monotonic()
        if now_s - self._awake_s > STALL_S:
            self._backlog_until_s = now_s + BACKLOG_S
        self._awake_s = now_s

    def refuse_backlog(self) -> None:
        """Refuse what comes just after the node stalled, because it may have waited for all that time."""
        now_s = time.monotonic()
        if now_s - self._awake_s > STALL_S or now_s < self._backlog_until_s:
            raise Refused("it came while this node was stalled, so it may be old; send it again")


def stamp_age_s(message: Any, now_ns: int) -> float:
    """Return how long ago a message was stamped, which is negative for the future, or 0 without a stamp."""
    stamp = message.header.stamp if hasattr(message, "header") else None
    stamp_ns = int(stamp.sec) * 10**9 + int(stamp.nanosec) if stamp else 0
    return (now_ns - stamp_ns) / 1e9 if stamp_ns else 0.0


def checked_age_s(message: Any, now_ns: int) -> float:
    """Return a message's age, or refuse a stamp from the future."""
    if (age_s := stamp_age_s(message, now_ns)) < -AHEAD_S:
        raise Refused(
            f"its stamp is {-age_s:.2f} s in the future; synchronise the computers' clocks, and give all "
            "nodes the same use_sim_time"
        )
    return max(0.0, age_s)


def check_frame(frame: str, allowed: Sequence[str], fix: str) -> None:
    """Refuse a frame that is not one of these. An empty name states no frame."""
    if frame and frame.lstrip("/") not in allowed:
        raise Refused(f"its frame is {frame!r:.80}, not '{allowed[0]}'; transform it, or {fix}")
