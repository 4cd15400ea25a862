"""The `rough` and `zero` steps, which find zeros from a known pose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from spinal.calibration.session.bench import Bench
from spinal.calibration.session.findings import Place, StepFindings
from spinal.calibration.session.partial_robot import address
from spinal.calibration.steps.rough_zero import take_rough_zero, zeros_from
from spinal.robot.calibration_progress import RoughZero
from spinal.robot.robot_file import Robot
from spinal.runtime.linkages.linkage_layout import linkage_geometries

JIG_RAD = 0.004  # how far a simulated person's jig misses a pose
AGREE_RAD = 0.01
ROUGH = "The wiring is not known yet, so these zeros stay guesses. Run `wiring`, then `zero` again."
ONLY_ROUGH = "The wiring is not known yet, so this pose gives only rough zeros. Posing by eye is enough."


@dataclass(frozen=True)
class ZeroOptions:
    """How the owner wants zeros found."""

    pose: Mapping[str, float] = field(default_factory=dict)  # where it differs from the default
    stops: bool = False
    joints: Sequence[str] = ()  # only these


def rough(bench: Bench, options: ZeroOptions) -> StepFindings:
    """Take the rough zero, and change nothing in the robot file."""
    return StepFindings(reference=take_rough_zero(bench, options.pose))


def zero_from_pose(bench: Bench, options: ZeroOptions, is_wired: bool) -> StepFindings:
    """Find zeros from a pose. It is taken twice, since only that shows how well it is held."""
    robot = bench.robot
    how = "with a jig or a level"
    if not is_wired and options.joints:
        return StepFindings(problems=["--joint needs to know which drive is which joint; run `wiring` first"])
    if not is_wired:
        bench.person.tell(ONLY_ROUGH)
        first = take_rough_zero(bench, options.pose, f"by eye or {how}", JIG_RAD)
        zeros: dict[Place, float] = {
            ("joints", name, "zero_rad"): rad for name, rad in zeros_from(robot, first).items()
        }
        return StepFindings(rough=zeros, notes=[ROUGH], reference=first)
    linked = (each.joints for each in robot.linkages.values() if set(each.joints) & set(options.joints))
    posed = set(options.joints).union(*linked)
    first = take_rough_zero(bench, options.pose, how, JIG_RAD, posed)
    second = take_rough_zero(bench, options.pose, how, JIG_RAD, posed, again=True)
    pairs = {key: (rad, second.motors_rad[key]) for key, rad in first.motors_rad.items()}
    mean = RoughZero(pose_rad=first.pose_rad, motors_rad={key: sum(pair) / 2 for key, pair in pairs.items()})
    findings = StepFindings(reference=None if posed else mean, details={"repeat_rad": {}})
    zeros_rad = zeros_from(robot, mean)
    for name in options.joints or robot.joints:
        entry = robot.joints[name]
        one, other = pairs[address(entry)]
        apart = 0.0 if entry.continuous else abs(one - other) / entry.ratio
        units, allowed = entry.units, AGREE_RAD * entry.per_rad
        findings.details.setdefault(f"repeat_{units.position}", {})[name] = round(
            apart, 6 if entry.slides else 4
        )
        if apart <= allowed * _motor_travel_per_rad(robot, name):
            findings.values["joints", name, "zero_rad"] = zeros_rad[name]
        else:
            findings.problems.append(
                f"{name}: the two poses were {units.amount(apart)} apart, and {allowed:g} is allowed; "
                "hold it more firmly, and come from the same side if it has play"
            )
    return findings


def _motor_travel_per_rad(robot: Robot, name: str) -> float:
    """Return how far a joint's motor may turn when each joint that it drives is off by one radian."""
    for linkage in linkage_geometries(robot):
        if name in linkage.entry.joints:
            return float(abs(linkage.jacobians[:, linkage.entry.joints.index(name)]).sum(axis=1).min())
    return 1.0
