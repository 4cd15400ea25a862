"""The status, read from the robot at a rate that no client can change."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from spinal.api.connection import Connection
from spinal.common.kernels import compilations
from spinal.common.robot_state import RobotState
from spinal.common.rotations import tilt_rad
from spinal.policies.spec.command import TURN
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.policies.spec.tuning import in_words
from spinal.runtime.loop.states import Phase
from spinal.runtime.operator.key_bindings import adjustable, by_name, stick_ranges
from spinal.runtime.setup.tuning_checks import untuned_values
from spinal.service.control.command_arbiter import CommandArbiter
from spinal.service.control.joint_loads import JointLoads
from spinal.service.control.switch_watch import SwitchWatch
from spinal.service.models import Loop, SignalInfo, Status

SLOW_S = 0.2  # warnings cost more than all the rest, and change slowly
COMPILING = "Compiling code for this computer. That can take minutes"


class StatusSampler:
    """Builds a `Status` from the arbiter and the robot."""

    def __init__(self, arbiter: CommandArbiter, robot: str, simulated: bool) -> None:
        self._arbiter = arbiter
        self._robot = robot
        self._simulated = simulated
        self._warnings: list[str] = []
        self._recording: str | None = None
        self._switches = SwitchWatch()
        self._slow_due_s = 0.0
        self._loads: JointLoads | None = None
        self._earlier_compilations = compilations.count
        self._declared: tuple[list[PolicySpec], dict[str, object]] = [], {}
        self._tunable: tuple[PolicySpec | None, dict[str, list[float | None]]] = None, {}

    def take(self) -> Status:
        arbiter = self._arbiter
        connection = arbiter.connection
        now_s = arbiter.now_s()
        waiting_for = arbiter.waiting_for
        is_open = arbiter.is_open or arbiter.closing
        state = "waiting" if waiting_for else "starting"
        stop = arbiter.latched
        if connection and is_open and not waiting_for:
            state = connection.state
            stop = arbiter.read_stop(connection)
            arbiter.policy_store.follow(connection)
        elif stop:
            state = "stopped"
        fields = {
            "time_s": now_s,
            "robot": self._robot,
            "simulated": self._simulated,
            "state": state,
            "waiting_for": waiting_for,
            "starting_step": self._starting_step(connection) if state == "starting" else None,
            "stop_cause": stop and stop.cause,
            "stop_message": stop and stop.message,
            "last_stop": arbiter.history.last,
            "commander": arbiter.lease.holder(now_s),
            "policies": arbiter.policy_store.names,
            "policy": arbiter.policy_store.active,
        }
        return Status.model_validate(fields | (self._read(connection, now_s) if connection else {}))

    def _starting_step(self, connection: Connection | None) -> str:
        if connection and self._arbiter.is_open:
            return "Checking the drives"
        if compilations.count > self._earlier_compilations:
            return COMPILING
        return "Starting the simulator" if self._simulated else "Opening the devices"

    def _read(self, connection: Connection, now_s: float) -> dict[str, object]:
        self._earlier_compilations = compilations.count
        if now_s >= self._slow_due_s:
            path = connection.recorder.path if connection.recorder else None
            self._warnings = connection.warnings
            self._recording = path and Path(path).name
            self._slow_due_s = now_s + SLOW_S
        state, phase, spec = connection.read_state(), connection.phase, connection.spec
        loads = self._loads = self._loads or JointLoads(connection)
        loads.update(connection, state.tick)
        command = spec.resolved_command()
        values = connection.present_command
        named = by_name(command, values) if values else {}
        return {
            "warnings": [*self._warnings, *filter(None, [self._arbiter.latch.problem])],
            "recording": self._recording,
            "recording_faulted": bool(connection.recorder and connection.recorder.has_fault),
            "switch_refusals": self._switches.refusals(connection, now_s),
            "awaits_support": phase == Phase.BALANCING and connection.robot.needs_support,
            "command_kind": command.kind,
            "command_names": command.names,
            "command": values or (),
            "command_ranges": list(spec.command_ranges) if spec.command_ranges else None,
            "steerable": not spec.stream and stick_ranges(command) is not None,
            "adjustable": [each._asdict() | {"value": named.get(each.name)} for each in adjustable(command)],
            "target_orientation": values[TURN] if values and command.kind == "pose" else None,
            "target_m": values and values[:3] if command.is_of_tip else _fixed_target_m(spec),
            **self._declarations(list(connection.policies.values())),
            **self._tuning(connection, spec),
            "policy": connection.policy,  # a stale input may have switched it
            "stream_delay_s": connection.stream_delay_s if spec.stream else None,
            "joints": _joints(connection, state, loads),
            "hardest_joint": loads.hardest,
            "orientation": tuple(state.orientation.tolist()),
            "tilt_rad": tilt_rad(state.orientation),
            "loop": _loop(connection),
        }

    def _declarations(self, specs: list[PolicySpec]) -> dict[str, object]:
        if list(map(id, specs)) != list(map(id, self._declared[0])):
            walking = next((each for each in specs if not (each.stream or each.lies_down)), specs[0])
            standing = {joint.name: joint.default_rad for joint in walking.resolved_joints()}
            self._declared = specs, {"signals": _signals(specs), "standing_rad": standing}
        return self._declared[1]

    def _tuning(self, connection: Connection, spec: PolicySpec) -> dict[str, object]:
        if self._tunable[0] is not spec:
            untuned, names = untuned_values(connection.robot, spec), connection.robot.joints
            self._tunable = spec, {key: [each.get(name) for name in names] for key, each in untuned.items()}
        tuning = connection.tuning
        words = in_words(tuning, spec.joint_names()) if tuning else None
        return {"tuning": tuning, "tuned": words, "tunable": self._tunable[1]}


def _signals(specs: Iterable[PolicySpec]) -> dict[str, SignalInfo]:
    signals = {}
    for spec in specs:
        for name, entry in spec.signals.items():
            source = entry.simulated_source(name)
            meaning = source.model_dump(include={"measure", "frame"}) if source and not entry.scan else {}
            if meaning or name not in signals:
                signals[name] = SignalInfo(shape=list(spec.shape_of(name)), **meaning)
    return signals


def _fixed_target_m(spec: PolicySpec) -> tuple[float, ...] | None:
    return next((term.target_m for term in spec.observations if term.target_m), None)


def _joints(connection: Connection, state: RobotState, loads: JointLoads) -> dict[str, dict[str, float]]:
    """Convert whole columns, which is several times quicker than `Connection.joints`."""
    columns = {
        "position_rad": state.position,
        "velocity_rad_s": state.velocity,
        "torque_nm": state.torque,
        "torque_limit_nm": connection.diagnostics.torque_limits_nm,
        "temperature_c": state.temperature_c,
        "target_rad": state.target,
        "peak_torque_ratio": loads.peak,
        "rms_torque_ratio": loads.rms,
    }
    rows = np.nan_to_num(np.array(list(columns.values()))).round(4).T.tolist()  # JSON has no NaN
    return {
        name: dict(zip(columns, row, strict=True), slides=entry.slides)
        for (name, entry), row in zip(connection.robot.joints.items(), rows, strict=True)
    }


def _loop(connection: Connection) -> Loop:
    diagnostics = connection.diagnostics
    counters, busy_ns = diagnostics.counters, diagnostics.tick_durations_ns(round(connection.robot.servo_hz))
    return Loop(
        period_us=diagnostics.period_ns / 1000,
        tick_us=round(int(busy_ns.sum()) / max(1, len(busy_ns)) / 1000, 1),
        worst_tick_us=round(int(busy_ns.max(initial=0)) / 1000, 1),
        ticks=counters.ticks,
        missed_ticks=counters.missed_ticks,
        late_policy_steps=counters.late_policy_steps,
    )
