"""Checks SocketCAN interfaces against what the robot file expects of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from spinal.drivers.can_fd import PhaseTiming
from spinal.drivers.family import CAN
from spinal.drivers.links.can import frame_timing, ip_link
from spinal.drivers.links.can.open_buses import usb_port_of
from spinal.drivers.links.link import LinkConfig
from spinal.robot.device_entries import BusEntry
from spinal.robot.robot_file import Robot
from spinal.runtime.doctor.findings import Finding, Level, sudo
from spinal.runtime.doctor.host_files import Host

USUAL_BITRATE: int = BusEntry.model_fields["bitrate"].default
RATE_TOLERANCE = 0.005  # the kernel reports the rate that the controller's clock can make
UNKNOWN_RATE = 0xFFFF_FFFF  # slcand has set it behind the kernel's back
FD_MTU = 72
SAMPLE_POINT_TOLERANCE = 0.04
JUMP_WIDTH_WORDS = {"": "sjw", "data_": "dsjw"}  # by the prefix of each phase's keys
RESTART_MS = 100
USUAL_QUEUE = 10
LONG_QUEUE_TICKS = 4
CANNOT_RESTART = ("gs_usb", "slcan")  # these drivers refuse restart-ms
DROPPING_QUEUES = ("fq_codel", "codel", "fq", "cake")
DEAF_MODES = {
    "LISTEN-ONLY": "only listens, so no frame would leave",
    "LOOPBACK": "is in loopback mode, so it would hear no drive",
}
WIRING = "check the motor power, the wiring, both terminators and the drives' bit rate"
NO_BUS = LinkConfig("", (), "socketcan", "", USUAL_BITRATE, None, None, {})

Verdict = tuple[Level, str, tuple[str, ...]]  # with its message and its fix


@dataclass(frozen=True)
class ExpectedBus:
    """What the robot file expects of an interface. Without a file, the defaults expect nothing."""

    bitrate: int | None = None
    data_bitrate: int | None = None
    drives: int = 0
    config: LinkConfig = NO_BUS


def check_can(host: Host, robot: Robot | None) -> Iterator[Finding]:
    """Check the robot's SocketCAN interfaces or, without a robot, all of the host's."""
    configs = robot.link_configs() if robot and robot.link_driver.name == CAN else []
    buses = {bus.name: bus for bus in configs if bus.interface == "socketcan"}
    if robot and not buses:
        return
    links = host.links()
    present = {name: link for name, link in (links or {}).items() if link.get("link_type") == "can"}
    if links is None:
        message = "`ip -json` gave no answer, so no CAN interface's settings were checked; install iproute2"
        yield Finding("can_link", "CAN", Level.WARNING, message, (sudo("apt-get", "install", "iproute2"),))
    elif robot is None:
        if not present:
            yield Finding("can_link", "CAN", Level.UNCHECKED, "this host has no SocketCAN interface")
        for link in present.values():
            yield from _CanInterface(host, link, ExpectedBus()).findings()
    for name, bus in buses.items():
        if bus.channel in present:
            wanted = ExpectedBus(
                bus.bitrate, frame_timing.data_bitrate(bus) or None, frame_timing.frames_per_tick(bus), bus
            )
            yield from _CanInterface(host, present[bus.channel], wanted).findings()
            if bus.usb_port and (found := usb_port_of(bus.channel)) != bus.usb_port:
                message = f"is on {found}, not on {bus.usb_port}; correct buses.{name}, or plug it back"
                yield Finding("usb_port", bus.channel, Level.PROBLEM, message)
        elif links is not None or not host.read(f"sys/class/net/{bus.channel}/type"):
            others = f" to one of {', '.join(present)}" if present else ""
            message = f"is no CAN interface here; plug in the adapter, or change buses.{name}.channel{others}"
            yield Finding("can_link", bus.channel, Level.PROBLEM, message)


class _CanInterface:
    """The checks of one entry of `ip -json -details link`."""

    def __init__(self, host: Host, link: dict[str, Any], wanted: ExpectedBus) -> None:
        self.name, self.link, self.wanted = link["ifname"], link, wanted
        about = link.get("linkinfo", {})
        self.virtual = about.get("info_kind") in ("vcan", "vxcan")
        self.controller: dict[str, Any] = {} if self.virtual else about.get("info_data", {})
        self.modes: list[str] = self.controller.get("ctrlmode", [])
        device = host.root / "sys/class/net" / self.name / "device"
        self.driver = (device / "driver").resolve().name if device.exists() else "slcan"
        self.serious = Level.PROBLEM if wanted.drives else Level.WARNING
        self.profile = frame_timing.fd_profile(wanted.config)
        self.repair = self._repair()

    def findings(self) -> Iterator[Finding]:
        checks = {
            "can_link": self._state,
            "bitrate": self._bitrate,
            "can_fd": self._fd,
            "queue": self._queue,
            "restart": self._restart,
        }
        for check, look in checks.items():
            for level, message, fix in look():
                yield Finding(check, self.name, level, message, fix)

    def _set(self, *settings: object) -> str:
        return ip_link.set_command(self.name, *settings)

    def _while_down(self, *settings: object) -> tuple[str, ...]:
        return ip_link.while_down(self.name, *settings)

    def _rate(self, prefix: str = "") -> int:
        """Return the bit rate. iproute2 names it differently if the controller has a fixed list of rates."""
        timing = self.controller.get(f"{prefix}bittiming", {})
        return int(timing.get("bitrate") or self.controller.get(f"{prefix}bittiming_bitrate", 0))

    def _is_at(self, rate: int | None, prefix: str = "") -> bool:
        return rate is None or math.isclose(self._rate(prefix), rate, rel_tol=RATE_TOLERANCE)

    def _offers(self, rate: int, prefix: str = "") -> bool:
        if prefix and not any(key.startswith(prefix) for key in self.controller):
            return False  # a controller for CAN FD states the limits of its data phase
        return rate in self.controller.get(f"{prefix}bitrate_const", [rate])

    @property
    def _lacks_fd(self) -> bool:
        if (rate := self.wanted.data_bitrate) is None:
            return False
        if self.virtual:
            return bool(self.link["mtu"] < FD_MTU)
        return "FD" not in self.modes or "FD-NON-ISO" in self.modes or not self._is_at(rate, "data_")

    def _widest_jumps(self) -> dict[str, int]:
        """Return the largest `sjw` and `dsjw` that the controller takes, where it states them."""
        limits = {
            word: self.controller.get(f"{prefix}bittiming_const", {}).get("sjw", {})
            for prefix, word in JUMP_WIDTH_WORDS.items()
        }
        return {word: int(limit["max"]) for word, limit in limits.items() if "max" in limit}

    @property
    def _has_wrong_fd_timing(self) -> bool:
        phases = {"": self.profile.arbitration, "data_": self.profile.data}
        return bool(self.wanted.data_bitrate) and any(self._is_unlike(*each) for each in phases.items())

    def _is_unlike(self, prefix: str, wanted: PhaseTiming) -> bool:
        """Return whether a phase's timing is further from the wanted one than the controller forces."""
        timing = self.controller.get(f"{prefix}bittiming", {})
        if wanted.jump_width and "sjw" in timing:
            limits = self._widest_jumps().get(JUMP_WIDTH_WORDS[prefix]), timing.get("phase_seg2")
            if int(timing["sjw"]) < min(filter(None, (wanted.jump_width, *limits))):
                return True
        late = float(timing.get("sample_point", wanted.sample_point)) - wanted.sample_point
        # The kernel takes the nearest point that is not later, so it may be up to one quantum early.
        quanta = 1 + sum(int(timing.get(part, 0)) for part in ("prop_seg", "phase_seg1", "phase_seg2"))
        return late > SAMPLE_POINT_TOLERANCE or -late > max(SAMPLE_POINT_TOLERANCE, 1 / quanta)

    def _repair(self) -> tuple[str, ...]:
        """Return commands that fix all settings at once, so that none brings the interface up half set."""
        if not self.controller:
            return self._while_down("mtu", FD_MTU) if self.virtual and self._lacks_fd else (self._set("up"),)
        rate, data_rate = self.wanted.bitrate or self._rate() or USUAL_BITRATE, self.wanted.data_bitrate
        settings: list[object] = []
        needs_rate = not self._is_at(rate) and self._rate() != UNKNOWN_RATE and self._offers(rate)
        # A bit rate that is set alone gets the kernel's timing in place of the drives'.
        needs_timing = needs_rate or self._lacks_fd or self._has_wrong_fd_timing
        if data_rate and needs_timing and self._offers(data_rate, "data_"):
            has_fixed_timing = "data_bitrate_const" in self.controller
            settings += ip_link.rate_settings(self.wanted.config, self._widest_jumps(), has_fixed_timing)
            if "FD-NON-ISO" in self.modes:
                settings += ["fd-non-iso", "off"]
        elif needs_rate:
            settings += ip_link.rate_settings(replace(NO_BUS, bitrate=rate))
        settings += [word for mode in DEAF_MODES if mode in self.modes for word in (mode.lower(), "off")]
        return self._while_down("type", "can", *settings) if settings else self._while_down()

    def _state(self) -> Iterator[Verdict]:
        state = self.controller.get("state")
        for mode in sorted(DEAF_MODES.keys() & self.modes):
            yield self.serious, DEAF_MODES[mode], self.repair
        if "UP" not in self.link["flags"]:
            yield self.serious, "is down", self.repair
        elif state == "BUS-OFF":
            yield self.serious, f"has left the bus after errors; {WIRING}", self.repair
        elif state in ("ERROR-WARNING", "ERROR-PASSIVE"):
            yield Level.WARNING, f"is {state.lower()} after errors; {WIRING}", self.repair
        else:
            yield Level.OK, "is up, and virtual" if self.virtual else "is up", ()

    def _bitrate(self) -> Iterator[Verdict]:
        rate, wanted = self._rate(), self.wanted.bitrate
        if self.virtual:
            return
        if not self.controller or rate == UNKNOWN_RATE:
            codes = "with slcand, -s8 sets 1000000 bit/s, but Damiao's USB2FDCAN needs -s5"
            yield Level.UNCHECKED, f"does not tell its bit rate; {codes}", ()
        elif wanted and not self._offers(wanted):
            offered = ", ".join(map(str, self.controller["bitrate_const"]))
            yield self.serious, f"cannot run at {wanted} bit/s, only at {offered}; use another adapter", ()
        elif not rate:
            yield self.serious, "has no bit rate", self.repair
        elif not self._is_at(wanted):
            yield self.serious, f"runs at {rate} bit/s, but the robot file says {wanted}", self.repair
        else:
            yield Level.OK, f"runs at {rate} bit/s", ()

    def _fd(self) -> Iterator[Verdict]:
        if (wanted := self.wanted.data_bitrate) is None:
            if "FD" in self.modes and frame_timing.may_use_fd(self.wanted.config):
                yield (
                    Level.WARNING,
                    (
                        "is set to CAN FD, but the robot file says classic CAN; if the drives are FD too, "
                        f"add data_bitrate: {self._rate('data_')} to buses.{self.wanted.config.name}"
                    ),
                    (),
                )
            return
        families = " and ".join(sorted({drive.family.name for drive in self.wanted.config.drives}))
        if self.driver == "gs_usb" and self.profile.fails_with_canable:
            yield Level.WARNING, f"may be a CANable, which fails with {families} whatever its firmware", ()
        if not self._lacks_fd and self._has_wrong_fd_timing:
            yield (
                Level.WARNING,
                f"has a sample point or jump width that {families} may not work with",
                self.repair,
            )
        elif not self._lacks_fd:
            yield Level.OK, "carries CAN FD" if self.virtual else f"carries CAN FD at {wanted} bit/s", ()
        elif self.virtual or self._offers(wanted, "data_"):
            yield self.serious, f"is not set to ISO CAN FD with data at {wanted} bit/s", self.repair
        else:
            yield self.serious, f"cannot carry CAN FD at {wanted} bit/s; use another adapter", ()

    def _queue(self) -> Iterator[Verdict]:
        kind, slots, drives = self.link.get("qdisc"), self.link.get("txqlen", 0), self.wanted.drives
        if self.virtual:
            return
        if kind in DROPPING_QUEUES:
            fix = sudo("tc", "qdisc", "replace", "dev", self.name, "root", "pfifo_fast")
            yield Level.WARNING, f"queues with {kind}, which drops frames without telling the sender", (fix,)
        resize = (self._set("txqueuelen", max(USUAL_QUEUE, 2 * drives)),)
        if slots < drives:
            yield Level.WARNING, f"queues {slots} frames, so a tick's {drives} leave late", resize
        elif drives and slots > LONG_QUEUE_TICKS * max(USUAL_QUEUE, drives):
            yield Level.WARNING, f"queues {slots} frames; a stop can wait behind other programs'", resize
        else:
            yield Level.OK, f"queues {slots} frames", ()

    def _restart(self) -> Iterator[Verdict]:
        if not self.controller:
            return
        if delay_ms := self.controller.get("restart_ms"):
            yield Level.OK, f"restarts {delay_ms} ms after a bus-off", ()
        elif self.driver in CANNOT_RESTART:
            yield Level.UNCHECKED, f"{self.driver} has no restart-ms; a bus-off is left to the adapter", ()
        else:
            fix = self._while_down("type", "can", "restart-ms", RESTART_MS)
            yield Level.WARNING, "stays off the bus after a bus-off, so no stop would reach its drives", fix
