"""The fourth stage: for each key the policy takes one step, and the robot glides there."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spinal.api.connection import Terms
from spinal.calibration.rig.session import RigSession, RigTrial
from spinal.calibration.rig.shadow_policy import RigShadowPolicy
from spinal.calibration.rig.stage_run import Program, StageRun
from spinal.calibration.rig.stages import scripts
from spinal.calibration.rig.tolerances import SCRIPTED
from spinal.calibration.session.scripted_motion import TERM, ScriptPlayer, Step
from spinal.common.records import shared_zeros
from spinal.policies.pipeline.user_terms import TermInputs
from spinal.robot.joint_arrays import per_rad, size_in_words

STEPS = 5
LARGEST_RAD, SPEED_RAD_S, STEP_S = 0.2, 0.8, 0.4
SMALLEST_RAD = 0.01  # that is worth naming
# The policy reacts to each robot's own pose, so the two may go different ways.
TOLERANCES = SCRIPTED | {"tracking": SCRIPTED["tracking"]._replace(more=0.1)}


def single_steps(session: RigSession) -> None:
    motion, wheels = scripts.empty_motion(session), scripts.wheels(session)
    scale = per_rad(session.robot)

    def prepare() -> tuple[Program, Terms]:
        goal, shadow = shared_zeros(len(wheels)), RigShadowPolicy(session)
        goal[:] = motion.start_rad

        def script(_: TermInputs) -> Iterator[Step]:
            target, most = motion.start_rad, SPEED_RAD_S * scale / motion.rate_hz
            while True:
                target = target + np.clip(goal - target, -most, most)
                yield target, 0

        def program(run: StageRun) -> Iterator[None]:
            for number in range(1, STEPS + 1):
                yield from run.await_key(f"Step {number} of {STEPS}.")
                if (wanted := shadow.step(run.newest[-1])) is None:
                    run.problem = shadow.problem
                    return
                move = (
                    np.clip(
                        scripts.clear_of_stops(session, wanted) - goal,
                        -LARGEST_RAD * scale,
                        LARGEST_RAD * scale,
                    )
                    * ~wheels
                )
                goal[:] += move
                most = np.abs(move / scale).argmax()
                name = session.names[most]
                distance = session.robot.joints[name].units.distance(abs(move[most]))
                is_small = abs(move[most]) < SMALLEST_RAD * scale[most]
                run.tell("No joint moves noticeably." if is_small else f"{name} moves most, by {distance}.")
                yield from run.lasting(STEP_S)

        return program, {TERM: ScriptPlayer(replace(motion, script=script))}

    trial = RigTrial(scripts.script_policy(session), prepare, 1.0, TOLERANCES, scripts.TORQUE_SHARE)
    reference = session.run_reference(trial)
    session.bench.allow(
        f"{scripts.clearance_instruction(session)} It will take its default pose, "
        f"then make {STEPS} steps of the policy, one for each key, "
        f"of at most {size_in_words(session.robot, LARGEST_RAD)} and at low torque."
    )
    session.run_on_robot(trial, reference)
