"""Faults that the simulator can inject: their kinds, their text form, and how each is applied."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from spinal.common.errors import Refused, suggest
from spinal.common.libc import MILLISECOND, SECOND
from spinal.common.schema import ANY_CASE, NonNegative, Number, Positive, Schema, validated
from spinal.robot.robot_file import Robot
from spinal.runtime.signals.feeds import Feeds
from spinal.sim_harness.emulators.motor import Emulator, trip
from spinal.sim_harness.emulators.registry import EMULATED_DRIVES
from spinal.sim_harness.emulators.unitree_remote import button_bits, remote_bytes
from spinal.sim_harness.memory import BATTERY_PERCENT, SUPPLY_V, EmulatedBus, Motor, OnboardComputer, World

HANG_NS = SECOND
Stick = Annotated[Number, Field(ge=-1, le=1)]
Force = Annotated[Number, Field(ge=-1e5, le=1e5)]
# For each kind: the keys it takes besides `for`, and how long it lasts unless told.
KINDS: dict[str, tuple[tuple[str, ...], float | None]] = {
    "delay": (("bus", "ms"), None),
    "jitter": (("bus", "ms"), None),
    "loss": (("bus", "percent"), None),
    "hiccup": (("bus", "ms"), None),
    "batched": (("bus", "ms"), None),
    "echo": (("bus",), None),
    "bus_off": (("bus",), None),
    "full_queue": (("bus",), None),
    "power_cut": (("bus",), None),
    "supply": (("bus", "volts"), None),
    "silent": (("joint",), None),
    "drive_fault": (("joint",), None),
    "reboot": (("joint",), 0.01),
    "old_firmware": (("joint",), None),
    "boot_fault": (("joint",), None),
    "frozen_encoder": (("joint",), None),
    "no_torque": (("joint", "reports"), None),
    "reversed_motor": (("joint",), None),
    "hot": (("joint", "celsius"), None),
    "imu_frozen": ((), None),
    "imu_silent": ((), None),
    "imu_garbled": ((), None),
    "imu_noise": (("times",), None),
    "push": (("x", "y", "z"), 0.2),
    "policy_delay": (("ms",), None),
    "policy_hang": ((), None),
    "signal_silent": (("signal",), None),
    "wrong_crc": ((), None),
    "repeated_state": ((), None),
    "second_commander": ((), None),
    "built_in_controller": ((), None),
    "battery": (("percent",), None),
    "remote": (("buttons", "left_x", "left_y", "right_x"), None),
    "remote_lost": ((), None),
}
UNITREE_ONLY = (
    "wrong_crc",
    "repeated_state",
    "second_commander",
    "built_in_controller",
    "battery",
    "remote",
    "remote_lost",
)
CAN_ONLY = ("echo", "old_firmware")
DRIVE_REPORTS = ("supply", "drive_fault", "boot_fault", "hot")  # of which a ROS controller tells nothing
FAULTS_NOT_ON = {
    "unitree": {*CAN_ONLY},
    "ros2": {*CAN_ONLY, *DRIVE_REPORTS, *UNITREE_ONLY} - {"second_commander"},
}

USUAL_MS = {"hiccup": 30.0, "batched": 16.0}
FROM_POWER_UP = ("old_firmware", "boot_fault", "echo", "built_in_controller")


class Fault(Schema):
    """A fault that acts from `at_s` after the policy starts, for `for_s`.

    Without a bus or a signal it hits all of them; without a joint, the first.
    """

    kind: str
    at_s: Annotated[NonNegative, Field(le=1e6)] = 0.0
    for_s: Annotated[Positive, Field(le=1e6)] | None = None
    bus: str | None = None
    joint: str | None = None
    signal: str | None = None
    ms: Annotated[NonNegative, Field(le=200)] = 5.0
    reports: Annotated[Literal["zero", "command"], ANY_CASE] = "zero"
    percent: Annotated[NonNegative, Field(le=100)] = 1.0
    celsius: Annotated[Positive, Field(le=250)] = 95.0
    volts: Annotated[Positive, Field(le=200)] = 20.0
    times: Annotated[NonNegative, Field(le=1e4)] = 100.0
    x: Force = 0.0
    y: Force = 0.0
    z: Force = 0.0
    buttons: str = ""
    left_x: Stick = 0.0
    left_y: Stick = 0.0
    right_x: Stick = 0.0

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        if self.kind not in KINDS:
            raise ValueError(f"unknown fault '{self.kind}'; {suggest(self.kind, KINDS)}")
        keys = KINDS[self.kind][0]
        for key in self.model_fields_set - {"kind", "at_s", "for_s", *keys}:
            raise ValueError(f"{self.kind} takes no '{key}'; it takes {', '.join(['for', *keys])}")
        if self.kind in FROM_POWER_UP and (self.at_s or self.for_s):
            raise ValueError(f"{self.kind} lasts from power-up to the end; give it no time")
        if self.kind == "push" and not (self.x or self.y or self.z):
            raise ValueError("give the force in newtons, such as y=100")
        button_bits(self.buttons)
        return self

    @property
    def span_ns(self) -> int:
        """Its `ms`, whose default depends on the kind."""
        is_stated = "ms" in self.model_fields_set
        return round((self.ms if is_stated else USUAL_MS.get(self.kind, self.ms)) * MILLISECOND)


def parse_fault(text: str | Fault) -> Fault:
    """Read a fault from the text `KIND@SECONDS,key=value,...`."""
    if isinstance(text, Fault):
        return text
    head, *pairs = text.split(",")
    kind, _, at = head.partition("@")
    fields = {"kind": kind.strip().lower().replace("-", "_"), "at_s": at.strip() or "0"}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        fields["for_s" if key.lower() == "for" else key] = value
    return validated(Fault, fields, f"--fault {text}")


class FaultInjector:
    """Applies faults to a world. The world is shared memory, so this works from any of its processes."""

    def __init__(self, wiring: Robot, world: World, faults: Iterable[Fault | str] = ()) -> None:
        self._world, self._wiring = world, wiring
        by_bus = wiring.joints_by_bus()
        self._buses = dict(zip(by_bus, world.buses, strict=True))
        self.motors = dict(
            zip((name for names in by_bus.values() for name in names), world.motors, strict=True)
        )
        self._own_delays_ns = {
            bus: round(max(wiring.joints[name].measured.delay_ms or 0.0 for name in names) * MILLISECOND)
            for bus, names in by_bus.items()
        }
        for bus, emulated in self._buses.items():
            emulated.delay_ns = emulated.wanted_delay_ns = self._own_delays_ns[bus]
        self.waiting: list[tuple[int, bool, Fault]] = []
        self.planned: list[dict[str, object]] = []
        self.feeds: Feeds | None = None  # of the connection that uses this simulator
        self.plan(faults)

    def plan(self, faults: Iterable[Fault | str]) -> None:
        """Add faults that come at their own times."""
        for fault in map(parse_fault, faults):
            self._targets(fault)
            self.planned.append(fault.model_dump(exclude_unset=True))
            if fault.kind in FROM_POWER_UP:
                self.switch(fault)
                continue
            self.waiting.append((round(fault.at_s * SECOND), True, fault))
            if (lasts_s := fault.for_s or KINDS[fault.kind][1]) is not None:
                self.waiting.append((round((fault.at_s + lasts_s) * SECOND), False, fault))
        self.waiting.sort(key=lambda change: change[:2])

    def apply_due(self) -> None:
        """Begin and end the planned faults whose times have come."""
        elapsed_ns = self._world.clock.now_ns - self._world.support.policy_start_ns
        while self.waiting and self.waiting[0][0] <= elapsed_ns:
            _, active, fault = self.waiting.pop(0)
            self.switch(fault, active)

    def switch(self, fault: Fault | str, active: bool = True) -> None:
        """Begin or end a fault now, whatever its times."""
        fault = parse_fault(fault)
        buses, joints = self._targets(fault)
        for bus in buses:
            _switch_on_bus(
                fault, active, self._buses[bus], self._own_delays_ns[bus], self._world.clock.now_ns
            )
        for name in joints:
            emulator = EMULATED_DRIVES.find(self._wiring.joints[name].family.name)
            _switch_on_motor(fault, active, self.motors[name], emulator, self._world.clock.now_ns)
        _switch_on_board(fault, active, self._world.onboard)
        imu = self._world.imu
        match fault.kind:
            case "imu_frozen":
                imu.frozen = active
            case "imu_silent":
                imu.silent = active
            case "imu_garbled":
                imu.garbled = active
            case "imu_noise":
                imu.noise = fault.times if active else 1.0
            case "push":
                self._world.support.push_n[:] = (fault.x, fault.y, fault.z) if active else 0.0
            case "policy_delay":
                self._world.support.policy_delay_ns = fault.span_ns if active else 0
            case "policy_hang":
                self._world.support.policy_delay_ns = HANG_NS if active else 0
            case "signal_silent" if self.feeds:
                self.feeds.silence(fault.signal, active)

    def _targets(self, fault: Fault) -> tuple[Sequence[str], Sequence[str]]:
        """Return the buses and the joints that a fault hits. Refused if the robot lacks what it names."""
        for key, name, known in (("bus", fault.bus, self._buses), ("joint", fault.joint, self.motors)):
            if name is not None and name not in known:
                raise Refused(
                    f"fault {fault.kind}: {self._wiring.path} has no {key} '{name}'; {suggest(name, known)}"
                )
        if fault.kind.startswith("imu") and self._wiring.imu is None:
            raise Refused(f"fault {fault.kind}: {self._wiring.path} has no IMU; leave the fault out")
        if fault.kind in FAULTS_NOT_ON.get(self._wiring.link_driver.name, UNITREE_ONLY):
            robots = "Unitree's robots" if fault.kind in UNITREE_ONLY else "robots on CAN"
            raise Refused(f"fault {fault.kind}: is for {robots}, unlike {self._wiring.path}; leave it out")
        if fault.kind == "push" and self._world.clock.base_qpos < 0:
            raise Refused(f"fault push: the base of {self._wiring.path} is fixed; leave the fault out")
        if "joint" in KINDS[fault.kind][0]:
            name = fault.joint or next(iter(self._wiring.joints))
            if fault.kind == "boot_fault" and self._wiring.joints[name].family.name != "damiao":
                raise Refused(f"fault boot_fault: {name} has no Damiao drive; use drive_fault")
            return [], [name]
        buses = [fault.bus] if fault.bus else list(self._buses)
        joints = [name for name, entry in self._wiring.joints.items() if entry.bus in buses]
        return buses, joints


def _switch_on_bus(fault: Fault, active: bool, emulated: EmulatedBus, own_delay_ns: int, now_ns: int) -> None:
    match fault.kind:
        case "delay":
            emulated.wanted_delay_ns = own_delay_ns + (fault.span_ns if active else 0)
        case "jitter":
            emulated.jitter_ns = fault.span_ns if active else 0
        case "loss":
            emulated.loss = fault.percent / 100 if active else 0
        case "hiccup" if active:
            emulated.held_until_ns = now_ns + fault.span_ns
        case "batched":
            emulated.batch_ns = fault.span_ns if active else 0
        case "echo":
            emulated.echoes = active
        case "bus_off":
            emulated.off = active
        case "full_queue":
            emulated.jammed = active


def _switch_on_board(fault: Fault, active: bool, onboard: OnboardComputer) -> None:
    match fault.kind:
        case "wrong_crc":
            onboard.breaks_crc = active
        case "repeated_state":
            onboard.repeats_state = active
        case "second_commander":
            onboard.has_other_commander = active
        case "built_in_controller":
            onboard.runs_controller = active
        case "battery":
            onboard.battery_percent = round(fault.percent) if active else BATTERY_PERCENT
        case "remote" if active:
            onboard.remote[:] = list(remote_bytes(fault.buttons, fault.left_x, fault.left_y, fault.right_x))
        case "remote_lost" if active:
            onboard.remote[:] = 0
        case "remote" | "remote_lost":
            onboard.remote[:] = list(remote_bytes())


def _switch_on_motor(fault: Fault, active: bool, motor: Motor, emulator: Emulator, now_ns: int) -> None:
    match fault.kind:
        case "silent":
            motor.silent = active
        case "drive_fault" if active:
            trip(motor, emulator.over_current, now_ns)
        case "power_cut" | "reboot":
            motor.powered = False
            trip(motor, 0, now_ns)
            emulator.boot(motor)
            motor.powered = not active
        case "old_firmware":
            motor.old_firmware = active
        case "boot_fault":
            motor.bad_encoder = active
            trip(motor, 0, now_ns)
            emulator.boot(motor)
        case "supply":
            motor.drive.voltage_v = fault.volts if active else SUPPLY_V
        case "frozen_encoder":
            motor.encoder_frozen = active
        case "no_torque":
            motor.makes_no_torque = active
            motor.reports_command = active and fault.reports == "command"
        case "reversed_motor":
            motor.reversed = active
        case "hot":
            motor.heat_to_c = fault.celsius if active else 0
