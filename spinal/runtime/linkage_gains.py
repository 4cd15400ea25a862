"""Whether a linkage is stable. A drive feels only its own motor, so gains across motors act on the host."""

from collections.abc import Iterator, Sequence

import numpy as np

from spinal.common.records import Floats
from spinal.runtime.linkage_survey import GRID, Survey, survey
from spinal.runtime.memory import Joint, Servo
from spinal.runtime.robot_file import JointEntry, Robot
from spinal.runtime.stability import is_outweighed, is_stable

Gains = tuple[Floats, Floats]  # kp and kd, as matrices over the motors


def gain_problems(robot: Robot, servo: Servo) -> Iterator[str]:
    records = dict(zip(robot.joints, servo.joints, strict=True))
    for name, entry in robot.linkages.items():
        joints, entries = ([each[joint] for joint in entry.joints] for each in (records, robot.joints))
        for problem in _problems(survey(entry, robot.joints), joints, entries, servo, robot.servo_hz):
            yield f"linkages.{name}: {problem}"
            break


def _problems(
    linkage: Survey, joints: Sequence[Joint], entries: Sequence[JointEntry], servo: Servo, servo_hz: float
) -> Iterator[str]:
    jacobians = [linkage.jacobian([float(joint.standing.position) for joint in joints])]
    if linkage.ankle:  # the corners of the ranges, and half way between them
        jacobians += list(
            linkage.jacobians.reshape(GRID, GRID, 2, 2)[:: GRID // 2, :: GRID // 2].reshape(-1, 2, 2)
        )
    widest = np.array([np.array([each.ranges.kp, each.ranges.kd]) * each.ratio**2 for each in entries]).T
    in_pd = widest * [not joint.host_pd for joint in joints]
    uses = {
        "the policy's gains": np.array([(joint.trained_kp, joint.trained_kd) for joint in joints]).T,
        "stand_kp and stand_kd": np.array([(joint.standing.kp, joint.standing.kd) for joint in joints]).T,
    }
    # Damping acts on the host only where a drive takes none.
    damping = np.diag([float(servo.motors[joint.member].damping_kd) for joint in joints])
    damping_split = _split((0 * damping, np.minimum(damping, np.where(widest[1], widest[1], np.inf))), widest)
    inertias = [each.inertia_kg_m2 for each in entries if each.inertia_kg_m2]
    for inverse in map(np.linalg.inv, jacobians):
        splits = {
            words: _split((_at_motors(kp, inverse), _at_motors(kd, inverse)), in_pd)
            for words, (kp, kd) in uses.items()
        }
        for words, (in_drive, on_host) in (splits | {"damping_kd": damping_split}).items():
            if is_outweighed(1 / servo_hz, in_drive[1], on_host):
                continue
            split = f"of {words}, up to kp {abs(on_host[0]).max():.3g} and kd {abs(on_host[1]).max():.3g}"
            if len(inertias) < len(entries):
                yield f"{split} would act on the host; give each of its joints an inertia_kg_m2"
            elif not is_stable(_at_motors(np.array(inertias), inverse), 1 / servo_hz, in_drive, on_host):
                fix = "set pd: drive" if any(joint.host_pd for joint in joints) else "lower these gains"
                yield f"{split} would act on the host and chatter; {fix}, or raise servo_hz"


def _at_motors(by_joint: Floats, inverse: Floats) -> Floats:
    return inverse.T @ np.diag(by_joint) @ inverse


def _split(gains: Gains, widest: Floats) -> tuple[Gains, Gains]:
    """Those that act in the drives, and the rest."""
    kp, kd = (np.diag(np.minimum(np.diag(gain), most)) for gain, most in zip(gains, widest, strict=True))
    return (kp, kd), (gains[0] - kp, gains[1] - kd)
