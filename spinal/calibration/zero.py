"""Zeros from a known pose."""

from collections.abc import Mapping

from spinal.calibration.bench import Bench
from spinal.calibration.reference import take_reference, zeros_from
from spinal.calibration.step import Findings, Reference
from spinal.calibration.views import address

JIG_RAD = 0.004  # how far a simulated person's jig misses a pose
AGREE_RAD = 0.01
ROUGH = "Bus, ID and sign are not known yet, so these zeros stay guesses. Run `wiring`, then `zero` again."


def rough(bench: Bench, pose: Mapping[str, float]) -> Findings:
    return Findings(reference=take_reference(bench, pose))


def zero_from_pose(bench: Bench, pose: Mapping[str, float], wired: bool) -> Findings:
    """The pose is taken twice, since only its repeating shows how well it is held."""
    robot, how = bench.robot, "with a jig or a level"
    first = take_reference(bench, pose, how if wired else f"by eye or {how}", JIG_RAD)
    if not wired:
        zeros = {("joints", name, "zero_rad"): rad for name, rad in zeros_from(robot, first).items()}
        return Findings(rough=zeros, notes=[ROUGH], reference=first)
    bench.person.tell("Move each joint well away, then take the pose once more.")
    second = take_reference(bench, pose, how, JIG_RAD)
    pairs = {key: (rad, second.motors_rad[key]) for key, rad in first.motors_rad.items()}
    mean = Reference(pose_rad=first.pose_rad, motors_rad={key: sum(pair) / 2 for key, pair in pairs.items()})
    findings = Findings(reference=mean, details={"repeat_rad": {}})
    for name, zero_rad in zeros_from(robot, mean).items():
        entry = robot.joints[name]
        one, other = pairs[address(entry)]
        apart = 0.0 if entry.continuous else abs(one - other) / entry.ratio
        findings.details["repeat_rad"][name] = round(apart, 4)
        if apart <= AGREE_RAD:
            findings.values["joints", name, "zero_rad"] = zero_rad
        else:
            findings.problems.append(
                f"{name}: the two poses were {apart:.3f} rad apart, and {AGREE_RAD} is allowed; "
                "hold it more firmly, and come from the same side if it has play"
            )
    return findings
