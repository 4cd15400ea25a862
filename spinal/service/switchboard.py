"""The supervisor's threads for the service. They never parse HTTP, and never wait for a client."""

import os
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import cast

from pydantic import ValidationError

from spinal.common.processes import Priority, become_realtime
from spinal.drivers.gamepad import Reports
from spinal.runtime.gamepad import ESTOP_KEY, STOP_KEY, Gamepads
from spinal.service.desk import Desk
from spinal.service.lines import MAX_MESSAGE_BYTES, STATUS_HZ, Lines, offer
from spinal.service.models import STOPS, Order
from spinal.service.snapshot import Snapshots

LOOK_S = 0.1
# Below all of the loop. But a thread that an ordinary process could preempt might hold the GIL meanwhile,
# and the e-stop would wait for it.
DESK_PRIORITY = cast(Priority, Priority.WIRE - 10)


@contextmanager
def promptly() -> Iterator[None]:
    """Gives the calling thread that priority for a while."""
    before = os.sched_getscheduler(0), os.sched_getparam(0)
    raised = become_realtime(DESK_PRIORITY)
    try:
        yield
    finally:
        if raised:  # only root may take the flag back
            os.sched_setscheduler(0, before[0] | os.SCHED_RESET_ON_FORK, before[1])


class Switchboard:
    def __init__(self, desk: Desk, snapshots: Snapshots, lines: Lines) -> None:
        self._desk, self._snapshots, self._lines = desk, snapshots, lines
        self._done = threading.Event()
        self.failed = False

    @contextmanager
    def working(self, stop_socket: socket.socket, pads: Reports | None = None) -> Iterator[None]:
        jobs: list[tuple[Callable[[], None], Priority]] = [
            (lambda: self._take_stops([self._lines.stops, stop_socket]), Priority.ESTOP),
            (self._take_orders, DESK_PRIORITY),
            (self._publish, DESK_PRIORITY),
        ]
        if pads:
            jobs.append((lambda: self._watch_gamepads(pads), Priority.ESTOP))
        threads = [threading.Thread(target=self._work, args=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._done.set()
            for thread in threads:
                thread.join()

    def _work(self, job: Callable[[], None], priority: Priority) -> None:
        become_realtime(priority)
        try:
            job()
        finally:
            self.failed |= not self._done.is_set()

    def _orders_from(self, lines: Sequence[socket.socket]) -> Iterator[tuple[Order, socket.socket, bytes]]:
        poller, numbered = select.poll(), {line.fileno(): line for line in lines}
        for line in lines:
            poller.register(line, select.POLLIN)
        while not self._done.is_set():
            for descriptor, _ in poller.poll(LOOK_S * 1000):
                try:
                    message, sender = numbered[descriptor].recvfrom(MAX_MESSAGE_BYTES)
                    yield Order.model_validate_json(message), numbered[descriptor], sender
                except (OSError, ValidationError):
                    continue

    def _take_stops(self, lines: Sequence[socket.socket]) -> None:
        for order, line, sender in self._orders_from(lines):
            if order.action in STOPS:
                reply = self._desk.handle(order).model_dump_json().encode()
                with suppress(OSError):
                    line.sendto(reply, sender) if sender else line.send(reply)

    def _take_orders(self) -> None:
        with ThreadPoolExecutor(1) as slow:
            for order, _, _ in self._orders_from([self._lines.orders]):
                slow.submit(self._answer, order) if order.action == "load" else self._answer(order)

    def _answer(self, order: Order) -> None:
        offer(self._lines.orders, self._desk.handle(order).model_dump_json().encode())

    def _publish(self) -> None:
        while not self._done.wait(1 / STATUS_HZ - time.monotonic() % (1 / STATUS_HZ)):
            offer(self._lines.statuses, self._snapshots.take().model_dump_json().encode())

    def _watch_gamepads(self, reports: Reports) -> None:
        """A pad holds no lease, so it can only stop the robot, and say that it is held."""
        pads, desk = Gamepads(None), self._desk
        while not self._done.is_set():
            report = reports.next(LOOK_S)
            for key in pads.take(report, round(desk.now_s() * 1e9)) if report else []:
                if key in (ESTOP_KEY, STOP_KEY):
                    desk.stop(emergency=key == ESTOP_KEY)
                elif key == "y":
                    desk.handle(Order(action="support", sent_s=desk.now_s()))
