"""`calibrate identify`: each joint's delay, friction, damping, rotor inertia and torque gain, from chirps.

Small steps in the targets show the delay. `target_limits` would smooth them away, so they bound only the
planned path, unless the robot has a workspace. One least-squares fit finds the links' masses and the joints'
values. It cannot find their common scale, because a heavier robot with stronger drives reports the same.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from spinal.calibration.identify.masses import Masses
from spinal.calibration.session.bench import Bench, refuse_unplayable
from spinal.calibration.session.findings import StepFindings
from spinal.calibration.session.partial_robot import with_joints
from spinal.calibration.session.person import Interrupted
from spinal.common.errors import Refused
from spinal.robot.device_entries import TargetLimits
from spinal.robot.robot_file import Robot

__all__ = ["Masses", "check_identify", "identify"]
CHIRPS_S = 90.0
MAX_JOINTS = 64  # the fit grows with the cube of their number
SLOWEST_HZ = 100.0
MODEL_MASS_TIMES = 1.5


def check_identify(robot: Robot, masses: Masses | None) -> None:
    """Refuse a robot whose model, size, rate or gains would make the step fail."""
    from spinal.calibration.identify.excitation import Excitation, is_on_host  # MuJoCo is slow to import
    from spinal.calibration.identify.rigid_body import RigidBodyModel

    if len(robot.joints) > MAX_JOINTS:
        raise Refused(f"{robot.path}: joints: identification takes {MAX_JOINTS}; do a part at a time")
    if robot.servo_hz < SLOWEST_HZ:
        raise Refused(f"{robot.path}: servo_hz: identification needs {SLOWEST_HZ:g} or more; add a bus")
    body = RigidBodyModel(robot)
    _check_weight(masses or Masses(), body.masses_kg.sum() if body.floating else None, robot.model)
    if any(is_on_host(robot, name) for name in robot.joints):  # planning is slow, and only these can chatter
        for each in Excitation(robot, body, CHIRPS_S).passes():
            refuse_unplayable(robot.model_copy(update={"workspace": None}), each.motion(each.targets_rad[0]))


def identify(bench: Bench, masses: Masses | None = None, seconds: float = CHIRPS_S) -> StepFindings:
    """Measure the dynamics of a hanging or fixed robot, whose wiring, IMU and zeros must be right."""
    # MuJoCo and scipy are slow to import.
    from spinal.calibration.identify import result_text
    from spinal.calibration.identify.analysis import Analysis
    from spinal.calibration.identify.excitation import CHIRP, Excitation
    from spinal.calibration.identify.page import identification_page
    from spinal.calibration.identify.rigid_body import RigidBodyModel
    from spinal.calibration.identify.start_pose import LimpPose

    robot = bench.robot
    masses = masses or Masses()
    check_identify(robot, masses)
    body = RigidBodyModel(robot)
    excitation = Excitation(robot, body, seconds)
    passes = excitation.passes()
    start_pose = LimpPose(bench, body.home_rad)
    bench.allow(
        f"All joints will move at once, up to {excitation.reach_in_words()} from the model's home pose, "
        f"twice for about {seconds / len(passes) + 5:.0f} s."
    )
    # Each pass ends where it began, which is where the robot comes to rest by itself.
    changes = {
        name: {"rest_rad": None, "target_limits": _passing_dither(robot, entry.target_limits)}
        for name, entry in robot.joints.items()
    }
    moving = with_joints(robot, changes)
    traces = []
    for each in passes:
        start_rad = np.clip(start_pose.now_rad(), excitation.low_rad, excitation.high_rad)
        if bench.sim and body.floating and excitation.clearance.obstruction(start_rad):
            # The hanging limbs of a model without friction can swing into a tangle, which a person undoes.
            start_rad = each.targets_rad[0]
            pose = dict(zip(robot.joints, start_rad.tolist(), strict=True))
            bench.person.pose("Bring the limbs to the model's home pose.", pose)
        elif not bench.sim and (obstruction := excitation.clearance.obstruction(start_rad)):
            bench.allowed = False  # the person goes up to the robot
            bench.person.let_go(
                f"From here, {obstruction}. "
                "Untwist the limbs, bring them near the model's home pose, and let go."
            )
            start_rad = np.clip(start_pose.now_rad(), excitation.low_rad, excitation.high_rad)
        if obstruction := excitation.clearance.obstruction(start_rad):
            raise Interrupted(f"On the way to the home pose, {obstruction}; bring the limbs nearer to it")
        traces.append(bench.move(moving, each.motion(start_rad), at_rest=True).marked(CHIRP))
    analysis = Analysis(robot, body, passes, traces, masses)
    found = {
        name: {key: asdict(each) for key, each in own.items()} for name, own in analysis.estimates.items()
    }
    return StepFindings(
        values={
            ("joints", name, "measured"): _entry(own) for name, own in found.items() if not analysis.problems
        },
        notes=[result_text.headline(analysis), *result_text.notes(analysis)],
        problems=analysis.problems,
        details={"joints": {name: robot.joints[name].units.for_file(own) for name, own in found.items()}},
        page=identification_page(analysis, not bench.is_real),
    )


def _passing_dither(robot: Robot, limits: TargetLimits) -> TargetLimits:
    """Return limits that do not smooth the dither's edges away, unless the workspace guard needs them.

    The planned path itself keeps well within the limits on speed and acceleration.
    """
    return (
        limits
        if robot.workspace
        else limits.model_copy(update={"speed_rad_s": None, "acceleration_rad_s2": None})
    )


def _check_weight(masses: Masses, model_kg: float | None, model: str | None) -> None:
    if masses.whole_kg and model_kg is None:
        raise Refused(
            "--mass-kg: tells nothing of a fixed robot's links; weigh those, and give --mass-tolerance"
        )
    if (
        masses.whole_kg
        and model_kg
        and not 1 / MODEL_MASS_TIMES < masses.whole_kg / model_kg < MODEL_MASS_TIMES
    ):
        raise Refused(
            f"--mass-kg: {masses.whole_kg:g} is far from the {model_kg:.3g} kg of {model}; correct one"
        )


def _entry(found: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return a joint's `measured` entry, without the values that are withheld."""
    known = {key: each for key, each in found.items() if not each["withheld"]}
    values = {key: float(f"{each['value']:.3g}") for key, each in known.items()}
    errors = {key: float(f"{each['plus_minus']:.2g}") for key, each in known.items()}
    return values | {"plus_minus": errors} if known else {}
