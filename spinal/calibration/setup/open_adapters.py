"""Keeps adapters open for set-up, and opens each again when another rate is wanted."""

import errno
import math
import os
import shlex
import socket
import subprocess
import time
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from spinal.calibration.session.raw_buses import MAX_FRAMES, SocketBuses
from spinal.calibration.setup.adapter import Adapter, Rate, rate_of
from spinal.calibration.setup.adapter_search import SOCKETCAN
from spinal.common.errors import Refused
from spinal.drivers.links.can import ip_link
from spinal.drivers.links.can.open_buses import claim, open_bus, settings_of
from spinal.drivers.links.link import LinkConfig
from spinal.robot.robot_file import Robot
from spinal.runtime.doctor.can_links import RATE_TOLERANCE
from spinal.runtime.doctor.host_files import Host

COMMAND_TIMEOUT_S = 120  # sudo may ask for a password
RECEIVER_LISTS = ("all", "fil", "inv", "sff", "eff")  # in /proc/net/can


def run_as_root(command: str, may_ask: bool) -> bool:
    """Run one of `ip_link`'s commands, which start with sudo."""
    words = shlex.split(command)[1:]
    sudo = [] if os.getuid() == 0 else ["sudo"] if may_ask else ["sudo", "--non-interactive"]
    try:
        return (
            subprocess.run([*sudo, *words], timeout=COMMAND_TIMEOUT_S, stdout=subprocess.DEVNULL).returncode
            == 0
        )
    except (OSError, subprocess.TimeoutExpired):
        return False


class LinkRates:
    """Sets the rates of SocketCAN interfaces, which only root can, if the person agrees."""

    def __init__(self, host: Host, accept: Callable[[str], bool], run: Callable[[str], bool]) -> None:
        self.host, self._accept, self._run = host, accept, run
        self._may_set: dict[str, bool] = {}
        self._has_worked = False
        self._as_found: dict[str, Mapping[str, Any]] = {}  # each interface before its first change

    def rate_of(self, channel: str) -> Rate | None:
        """Return the rate of an interface that is up, with 0 for one that has no rates of its own."""
        link = self._link(channel)
        if "UP" not in link.get("flags", ()):
            return None
        about = link.get("linkinfo", {})
        if about.get("info_kind") != "can":
            return Rate(0)
        data = about.get("info_data", {})
        rates = [
            int(data.get(f"{phase}bittiming", {}).get("bitrate") or data.get(f"{phase}bittiming_bitrate", 0))
            for phase in ("", "data_")
        ]
        return Rate(rates[0], rates[1] if "FD" in data.get("ctrlmode", ()) else 0)

    def set(self, config: LinkConfig) -> None:
        """Set an interface's rates, unless it carries these frames. CAN FD carries classic frames too."""
        channel, wanted = config.channel, Rate(config.bitrate, config.data_bitrate or 0)
        now = self.rate_of(channel)
        if now and all(
            not want or math.isclose(want, has, rel_tol=RATE_TOLERANCE)
            for want, has in zip(wanted, now, strict=True)
        ):
            return
        if now == Rate(0):
            return
        if now and self._is_in_use(channel):  # taking it down would cut that program off from its drives
            raise Refused(
                f"{channel} is in use by another program, so it was left at {now}; end that program"
            )
        line = ip_link.link_command_line(config)
        if channel not in self._may_set:
            self._may_set[channel] = self._accept(
                f"{channel} is {f'at {now}' if now else 'down'}. Set its bit rate as the search needs, "
                f"beginning with `{line}`?"
            )
        if self._may_set[channel]:
            self._as_found.setdefault(channel, self._link(channel))
        if not (self._may_set[channel] and all(map(self._run, ip_link.link_commands(config)))):
            self._may_set[channel] &= self._has_worked  # else sudo would be refused again and again
            raise Refused(f"{channel} was not tried at {wanted}; to do so, first run: {line}")
        self._has_worked = True

    def restore(self, kept: Container[str]) -> None:
        """Put back each interface that the search has changed, unless it is the robot's."""
        for channel, link in self._as_found.items() if self._has_worked else ():
            if channel not in kept and not self._is_in_use(channel):
                words = _timing_words(link, self._link(channel))
                *commands, up = ip_link.while_down(channel, *(["type", "can", *words] if words else []))
                all(map(self._run, [*commands, up] if "UP" in link.get("flags", ()) else commands))

    def _link(self, channel: str) -> Mapping[str, Any]:
        return (self.host.links() or {}).get(channel, {})

    def _is_in_use(self, channel: str) -> bool:
        """Return whether any socket receives from it. Each row of these lists starts with an interface."""
        lists = (self.host.read(f"proc/net/can/rcvlist_{name}") or "" for name in RECEIVER_LISTS)
        return any(row.split()[:1] == [channel] for text in lists for row in text.splitlines())


def _timing_words(wanted: Mapping[str, Any], present: Mapping[str, Any]) -> list[object]:
    """Return the words after `type can` that give an interface the timing that `ip` once described."""
    data, now = (link.get("linkinfo", {}).get("info_data", {}) for link in (wanted, present))
    is_fd, words = "FD" in data.get("ctrlmode", ()), list[object]()
    for phase, prefix in [("", ""), ("data_", "d")][: 1 + is_fd]:
        timing = data.get(f"{phase}bittiming") or {"bitrate": data.get(f"{phase}bittiming_bitrate")}
        for key in filter(timing.get, ("bitrate", "sample_point", "sjw")):
            words += [prefix + key.replace("_", "-"), timing[key]]
    if is_fd or "FD" in now.get("ctrlmode", ()):
        words += ["fd", "on" if is_fd else "off"]
    return words


def _has_closed(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return error.errno in (errno.ECONNRESET, errno.ENODEV)


class OpenAdapters(SocketBuses):
    """`AdapterBuses` on real adapters. `failures` has the first reason why each could not be opened."""

    def __init__(
        self, robot: Robot, link_rates: LinkRates, stack: ExitStack, echo: Callable[[str], None]
    ) -> None:
        self._open: dict[str, socket.socket] = {}
        super().__init__(self._open)
        self._robot, self._link_rates, self._stack, self._echo = robot, link_rates, stack, echo
        self._stacks: dict[str, ExitStack] = {}
        self._rates: dict[str, Rate] = {}
        self._refused: set[tuple[str, Rate]] = set()
        self.failures: dict[str, str] = {}

    def claim(self, adapters: Sequence[Adapter]) -> list[Adapter]:
        """Return the adapters that no other Spinal is using, and keep others off them."""
        for adapter in adapters:
            try:
                claim(adapter.interface, adapter.channel, self._stack)
                self._stacks[adapter.channel] = self._stack.enter_context(ExitStack())
            except Refused as refusal:
                self.failures[adapter.channel] = str(refusal)
        return [each for each in adapters if each.channel in self._stacks]

    def tune(self, adapter: Adapter, rate: Rate) -> bool:
        channel = adapter.channel
        if channel in self._rates and _has_closed(self._open[channel]):
            del self._rates[channel]
            self.failures[channel] = (
                f"The {adapter.title} at {channel} was unplugged, or lost its connection."
            )
            self._echo(self.failures[channel])
        if self._rates.get(channel) == rate or (channel, rate) in self._refused:
            return self._rates.get(channel) == rate
        self._open.pop(channel, None)
        self._rates.pop(channel, None)
        self._stacks[channel].close()
        config = self._config(adapter, rate)
        settings = settings_of(config)
        try:
            if adapter.interface == SOCKETCAN:
                self._link_rates.set(config)
            self._open[channel] = open_bus(settings, MAX_FRAMES, self._stacks[channel], config.drives)
        except Refused as refusal:
            self.failures.setdefault(channel, str(refusal))
            if adapter.interface == SOCKETCAN:  # a serial adapter may only have missed a command
                self._refused.add((channel, rate))
            return False
        self._rates[channel] = rate
        return True

    def now_s(self) -> float:
        return time.monotonic()

    def _config(self, adapter: Adapter, rate: Rate) -> LinkConfig:
        """Return the config of a bus that may be here, whose drives decide the bit timing."""
        robot, is_fd = self._robot, bool(rate.data_bitrate)
        buses = sorted(
            robot.joints_by_bus(),
            key=lambda bus: (
                bool(rate_of(robot, bus).data_bitrate) != is_fd,
                not adapter.is_named_by(robot.buses[bus]),
            ),
        )
        config = robot.link_config(buses[0])
        drives = [each for each in config.drives if is_fd or not each.family.needs_fd]
        return replace(
            config,
            drives=drives,
            interface=adapter.interface,
            channel=adapter.channel,
            options=adapter.options,
            bitrate=rate.bitrate,
            data_bitrate=rate.data_bitrate or None,
        )
