"""The table of steps, in the order that they build on each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from spinal.calibration.identify import check_identify, identify
from spinal.calibration.identify.masses import Masses
from spinal.calibration.session.bench import Bench, refuse_unplayable
from spinal.calibration.session.findings import StepFindings
from spinal.calibration.session.partial_robot import as_motors
from spinal.calibration.steps.hard_stops import check_stops, zero_from_stops
from spinal.calibration.steps.imu import imu
from spinal.calibration.steps.scan_step import scan
from spinal.calibration.steps.step_checks import refuse_unconfirmed
from spinal.calibration.steps.zero import ZeroOptions, rough, zero_from_pose
from spinal.robot import calibration_inputs as inputs
from spinal.robot.calibration_progress import RoughZero
from spinal.robot.robot_file import Robot


class StepContext(Protocol):
    """What a step may use of the calibration that it is part of."""

    bench: Bench
    zeroing: ZeroOptions
    masses: Masses | None

    def is_met(self, name: str) -> bool: ...

    def require(self, *names: str) -> None: ...

    def reference(self) -> RoughZero: ...


def _check_reading(context: StepContext) -> None:
    refuse_unplayable(as_motors(context.bench.robot))


@dataclass(frozen=True)
class CalibrationStep:
    """One row of `STEPS`."""

    finds: str
    run: Callable[[StepContext], StepFindings]
    inputs: Callable[[Robot], object]  # once these change, the step counts as not done
    needs: tuple[str, ...] = ()  # are run first, unless they are done
    fields: tuple[str, ...] = ()  # if none is a guess, the owner has done the step by other means
    check: Callable[[StepContext], None] = _check_reading  # refuses what the files already show


def _check_zero(context: StepContext) -> None:
    bench, options = context.bench, context.zeroing
    if options.stops or context.is_met("wiring"):
        refuse_unconfirmed(bench, moves=options.stops)
    _check_reading(context)
    if options.stops:
        check_stops(bench.robot)


def _check_wiring(context: StepContext) -> None:
    from spinal.calibration.wiring import check_wiring  # MuJoCo is slow to import

    refuse_unconfirmed(context.bench, moves=True)
    _check_reading(context)
    check_wiring(context.bench.robot)


def _check_identify(context: StepContext) -> None:
    refuse_unconfirmed(context.bench, moves=True)
    _check_reading(context)
    check_identify(context.bench.robot, context.masses)


def _zero(context: StepContext) -> StepFindings:
    bench, options = context.bench, context.zeroing
    if not options.stops:
        return zero_from_pose(bench, options, context.is_met("wiring"))
    context.require("imu", "wiring")
    return zero_from_stops(bench, context.reference(), options.joints)


def _wiring(context: StepContext) -> StepFindings:
    from spinal.calibration.wiring import wiring  # MuJoCo is slow to import

    return wiring(context.bench, context.reference())


def _identify(context: StepContext) -> StepFindings:
    return identify(context.bench, context.masses)


STEPS = {
    "scan": CalibrationStep(
        "the drives on each bus", lambda c: scan(c.bench), inputs.drives, check=lambda _: None
    ),
    "imu": CalibrationStep(
        "the IMU's mounting and bias", lambda c: imu(c.bench), inputs.imu, ("scan",), ("mount_rpy_deg",)
    ),
    "rough": CalibrationStep("a rough zero", lambda c: rough(c.bench, c.zeroing), inputs.drives, ("scan",)),
    "wiring": CalibrationStep(
        "each drive's joint and sign",
        _wiring,
        inputs.wiring,
        ("scan", "imu"),
        ("bus", "id", "sign"),
        _check_wiring,
    ),
    "zero": CalibrationStep("the fine zero", _zero, inputs.zeros, ("scan",), ("zero_rad",), _check_zero),
    "identify": CalibrationStep(
        "delay, friction and inertia",
        _identify,
        inputs.dynamics,
        ("imu", "wiring", "zero"),
        check=_check_identify,
    ),
}
