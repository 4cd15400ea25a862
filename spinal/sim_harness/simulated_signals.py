"""Feeds the outside signals whose spec names a body or site, as a tracker or odometry would."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import mujoco
import numpy as np

from spinal.common.errors import Refused, suggest
from spinal.common.libc import MILLISECOND
from spinal.common.records import Floats, field_view
from spinal.policies.policy_file import PolicyFile
from spinal.policies.spec.height_scan import HeightScan
from spinal.policies.spec.outside_signals import SimulatedSource
from spinal.robot.model.parts import find_part
from spinal.runtime.signals.feeds import FedSignal, Feeds
from spinal.sim_harness.plant.scanner import Scanner
from spinal.sim_harness.simulator import Simulator

SCANS_PER_AGE = 3  # the fewest within a scan's `max_age_ms`


def _part_of(simulator: Simulator, source: SimulatedSource | HeightScan) -> tuple[str, int]:
    """Return the kind and the number of the body or site that a source names."""
    kind, name = "site" if source.site else "body", source.site or source.body
    if not name:
        return kind, simulator.plant.base
    return kind, find_part(simulator.plant.model, name, (kind,), simulator.wiring.model_path)[1]


class PartSensor:
    """Measures one body or site. A fixed base's frame is the world's, as it is for a policy's tip."""

    def __init__(self, simulator: Simulator, source: SimulatedSource) -> None:
        plant, (kind, number) = simulator.plant, _part_of(simulator, source)
        self._model, self._data, self._number, self._measure = plant.model, plant.data, number, source.measure
        self._object_type = mujoco.mjtObj.mjOBJ_SITE if source.site else mujoco.mjtObj.mjOBJ_XBODY
        part = getattr(plant.data, kind)(number)
        frame = plant.data.body(plant.base if plant.floating and source.frame == "base" else 0)
        self._position, self._rotation = part.xpos, part.xmat.reshape(3, 3)
        self._origin, self._axes = frame.xpos, frame.xmat.reshape(3, 3)

    def read(self) -> Floats:
        values: Floats = getattr(self, f"_read_{self._measure}")()
        return values

    def _read_position(self) -> Floats:
        return np.asarray((self._position - self._origin) @ self._axes)

    def _read_orientation(self) -> Floats:
        quaternion = np.empty(4)
        mujoco.mju_mat2Quat(quaternion, (self._axes.T @ self._rotation).ravel())
        return quaternion if quaternion[0] >= 0 else -quaternion

    def _read_pose(self) -> Floats:
        return np.concatenate([self._read_position(), self._read_orientation()])

    def _read_velocity(self) -> Floats:
        """Return the motion against the world, linear and then angular, along the frame's axes."""
        twist = np.empty(6)  # MuJoCo puts the angular part first
        mujoco.mj_objectVelocity(self._model, self._data, self._object_type, self._number, twist, 0)
        return np.asarray(twist.reshape(2, 3)[::-1] @ self._axes).ravel()

    def _read_linear_velocity(self) -> Floats:
        return self._read_velocity()[:3]

    def _read_angular_velocity(self) -> Floats:
        return self._read_velocity()[3:]


def sensor_for(simulator: Simulator, source: SimulatedSource | HeightScan) -> PartSensor | Scanner:
    if isinstance(source, SimulatedSource):
        return PartSensor(simulator, source)
    kind, number = _part_of(simulator, source)
    return Scanner(simulator.plant, source, getattr(simulator.plant.data, kind)(number))


def refuse_unknown_parts(simulator: Simulator, policy: PolicyFile) -> None:
    """Refuse a policy whose signals name a body or site that the model lacks."""
    for name, signal in policy.spec.signals.items():
        try:
            if source := signal.simulated_source(name):
                sensor_for(simulator, source)
        except Refused as refusal:
            key = "scan" if signal.scan else "sim"
            raise Refused(f"{policy.path}: signals.{name}.{key}: {refusal}") from None


def attach_feeds(simulator: Simulator, feeds: Feeds, policies: Sequence[PolicyFile], loadable: bool) -> None:
    """Let a simulator feed a connection's signals, and silence them as a fault. Call it before it runs."""
    names = {name for policy in policies for name in policy.spec.signals}
    for _, _, fault in simulator.faults.waiting:
        if fault.kind == "signal_silent" and (
            not names or (fault.signal and fault.signal.lower() not in names)
        ):
            advice = suggest(fault.signal or "", names) if names else "leave the fault out"
            raise Refused(f"fault signal_silent: no policy has that outside signal; {advice}")
    simulator.faults.feeds = feeds
    simulator.feed_signals = SimulatedSignals(simulator, feeds) if names or loadable else None


class SimulatedSignals:
    """Feeds the signals of all loaded policies once a tick, in the simulator's process.

    A scan costs more, so it is taken a tick before each policy step, and often enough to stay fresh.
    """

    def __init__(self, simulator: Simulator, feeds: Feeds) -> None:
        self._simulator, self._feeds, self._due_ns = simulator, feeds, 0
        self._now_ns, self._period_ns = (
            field_view(simulator.world.clock, "now_ns"),
            simulator.wiring.period_ns,
        )
        self._declared: Mapping[str, FedSignal] = {}
        self._sensors: dict[str, PartSensor | Scanner] = {}
        self._scans_due_ns: dict[str, int] = {}
        self._scanned_step_ns = 0

    def __call__(self) -> None:
        if (now_ns := self._now_ns[()]) < self._due_ns:
            return
        self._due_ns = (now_ns // self._period_ns + 1) * self._period_ns
        if (declared := self._feeds.signals) is not self._declared:
            sources = {name: signal.sim for name, signal in declared.items() if signal.sim}
            self._declared = declared
            self._sensors = {name: sensor_for(self._simulator, source) for name, source in sources.items()}
            self._scans_due_ns = {name: 0 for name, each in sources.items() if isinstance(each, HeightScan)}
        step_ns = self._feeds.next_step_ns
        if step_ns != self._scanned_step_ns and step_ns <= now_ns + self._period_ns:
            self._scanned_step_ns, self._scans_due_ns = step_ns, dict.fromkeys(self._scans_due_ns, 0)
        for name, sensor in self._sensors.items():
            if name in self._scans_due_ns:
                if now_ns < self._scans_due_ns[name]:
                    continue
                period_ns = declared[name].max_age_ms * MILLISECOND / SCANS_PER_AGE
                self._scans_due_ns[name] = now_ns + int(period_ns)
            with suppress(Refused):  # the physics has diverged, or the policy was unloaded just now
                self._feeds.feed_simulated(name, sensor.read(), now_ns)
