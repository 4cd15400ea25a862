"""The upper stages, in which the policy controls the robot: in the air, then on the floor."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from spinal.calibration.rig import reduced_limits
from spinal.calibration.rig.outcome import Metric
from spinal.calibration.rig.session import RigSession, RigTrial
from spinal.calibration.rig.stage_run import Program, StageRun
from spinal.calibration.rig.stages.scripts import clearance_instruction
from spinal.calibration.rig.tolerances import IN_THE_AIR, ON_THE_FLOOR
from spinal.common import rotations
from spinal.common.records import Floats
from spinal.policies.pipeline.io import allocate_io
from spinal.policies.spec.command import TURN
from spinal.runtime.signals.tip import TipLocator
from spinal.sim_harness.validation.task import STAND, Values

LEVELS = ((0.4, 0.3, 0.4), (0.7, 0.6, 0.7), (1.0, 1.0, 1.0))  # shares of gains, actions and torque limits
LEVEL_S, STAND_S, RESPONSE_S, STEADY_S = 2.0, 3.0, 1.0, 2.0
CARRIED = 0.5
TURN_MORE_RAD_S, REACH_MORE_M, AIM_MORE_RAD = 0.2, 0.05, 0.15
SEEN_M = 0.15  # that a simulated person takes for walking
WALKED, DID_NOT = "It walked that way", "It stayed, or went another way"


def suspended(session: RigSession) -> None:
    """Run the policy in the air, with more of its gains and actions each time."""
    for gains, actions, torque in LEVELS:
        policy = reduced_limits.weakened(session.policy, gains, actions) if actions < 1 else session.policy
        part = f"at {gains:.0%} of the gains and {actions:.0%} of the actions"
        trial = RigTrial(
            policy, lambda: (lambda run: run.lasting(LEVEL_S), session.terms), 1.0, IN_THE_AIR, torque, part
        )
        reference = session.run_reference(trial)
        session.bench.allow(
            f"{clearance_instruction(session)} The policy will run for {LEVEL_S:g} s, {part}."
        )
        session.run_on_robot(trial, reference)
        if session.outcome.problems:
            return


def part_weight(session: RigSession) -> None:
    rope = "Lower the robot until the rope carries about half of its weight."
    on_the_floor(
        session, CARRIED, lambda run: run.lasting(STAND_S), f"{rope} It will stand for {STAND_S:g} s."
    )


def standing(session: RigSession) -> None:
    words = f"{set_down(session)} It will stand for {STAND_S:g} s."
    on_the_floor(session, 0.0, lambda run: run.lasting(STAND_S), words)


def commands(session: RigSession) -> None:
    """Give the policy small commands, and judge how the robot follows them."""
    task, small = session.commands.task, session.commands.small
    places = dict[StageRun, list[Floats]]()

    def program(run: StageRun) -> Iterator[None]:
        for number, values in enumerate(small):
            run.tell(f"Now it should {_describe(session, values)}.")
            run.connection.command(*values, hold=True)
            yield from run.lasting(RESPONSE_S)
            run.mark(f"{number} steady")
            before = _true_pose(run)
            yield from run.lasting(STEADY_S)
            run.mark(f"{number} end")
            places.setdefault(run, []).append(_travel(before, _true_pose(run)))

    plan = ", then ".join(_describe(session, values) for values in small)
    words = f"{set_down(session)} It will {plan}, for {RESPONSE_S + STEADY_S:g} s each."
    run, reference = on_the_floor(session, 0.0, program, words)
    for number, values in enumerate(small if not session.outcome.problems else ()):
        real, model = (each.ticks(f"{number} steady", f"{number} end") for each in (run, reference))
        command = task.judged(values)
        if task.kind == "reach":
            found, simulated = (_tip_errors(session, each["position"][-1], values) for each in (real, model))
            for kind, more in {"reach": REACH_MORE_M, "aim": AIM_MORE_RAD}.items():
                if kind in found:
                    _judge(session, kind, found[kind], simulated[kind], more)
        elif task.kind != "walk":
            continue  # only the policy knows what a number means, so the metrics alone judge it
        elif command[2] and session.robot.imu:
            value, expected = (
                abs(each["angular_velocity"][:, 2].mean() - command[2]) for each in (real, model)
            )
            _judge(session, "turning", value, expected, TURN_MORE_RAD_S)
        elif command[0]:
            _ask_whether_it_walked(session, values, places[run][number])


def _judge(session: RigSession, kind: str, value: float, simulated: float, more: float) -> None:
    value, simulated = round(float(value), 4), round(float(simulated), 4)
    session.outcome.judge(
        Metric(kind=kind, value=value, limit=round(simulated + more, 4), simulated=simulated)
    )


def _ask_whether_it_walked(session: RigSession, values: Values, travel_m: Floats) -> None:
    """Ask the person, since no sensor of the robot measures its travel."""
    command = session.commands.task.judged(values)
    truth = WALKED if travel_m[0] * np.sign(command[0]) > max(SEEN_M, abs(travel_m[1])) else DID_NOT
    question = f"What did the robot do when it should {_describe(session, values)}?"
    if session.person.choose(question, [WALKED, DID_NOT], truth) != WALKED:
        advice = (
            "repeat the stage `unpowered`"
            if session.outcome.is_factory_built
            else "run `spinal calibrate imu` and `spinal calibrate wiring`"
        )
        session.outcome.problems.append(
            f"It was not seen to {_describe(session, values)}. See whether the policy does so in "
            f"`spinal validate`, then {advice}."
        )


def on_the_floor(
    session: RigSession, rope: float, task: Program, words: str, **more: Any
) -> tuple[StageRun, StageRun]:
    """Run a task on the floor. Return the run on the robot, and the reference run.

    `more` are fields of its `RigTrial`.
    """
    supported = session.robot.needs_support

    def program(run: StageRun) -> Iterator[None]:
        if supported:
            let_go = "Let go." if rope else "Let go, and slacken the rope."
            yield from run.await_key(f"The policy runs. {let_go}")
        yield from task(run)

    trial = replace(RigTrial(session.policy, lambda: (program, session.terms), rope, ON_THE_FLOOR), **more)
    reference = session.run_reference(trial)
    session.bench.allow(f"{words} Hold it upright until you are told to let go." if supported else words)
    return session.run_on_robot(trial, reference), reference


def set_down(session: RigSession) -> str:
    if session.robot.fixed_base:
        return clearance_instruction(session)
    if session.robot.needs_support:
        return "Stand the robot on the floor, and keep the rope on it to catch a fall."
    return (  # limp legs sprawl, and rising from that can roll the robot over
        "Set the robot on the floor, with each foot under its hip. "
        "Leave the rope slack, but short enough to catch a fall."
    )


def _describe(session: RigSession, values: Values) -> str:
    task = session.commands.task
    command, numbers = task.judged(values), task.numbers_in_words(values)
    if task.kind == "reach":
        return "reach for {:g}, {:g}, {:g}".format(*command) + (f" with {numbers}" if numbers else "")
    if task.kind != "walk" or command == STAND:
        return f"take {numbers}"
    if command[0]:
        return f"walk {'forward' if command[0] > 0 else 'backward'} at {abs(command[0]):g} m/s"
    return f"turn {'left' if command[2] > 0 else 'right'} at {abs(command[2]):g} rad/s"


def _true_pose(run: StageRun) -> Floats | None:
    """Return the base's pose as a simulated person sees it, or None on hardware."""
    plant = run.connection.simulator.plant if run.connection.simulator else None
    return plant.data.qpos[plant.base_qpos :][:7].copy() if plant and plant.floating else None


def _travel(before: Floats | None, after: Floats | None) -> Floats:
    """Return how far the base has moved, in the heading frame that it began in."""
    if before is None or after is None:
        return np.zeros(3)
    facing = rotations.about_vertical(-rotations.heading_rad(before[3:]))
    return np.array(rotations.rotate(facing, after[:3] - before[:3]))


def _tip_errors(session: RigSession, position: Floats, values: Values) -> dict[str, float]:
    """Return the tip's distance from its target as `reach`, and for a pose its angle from it as `aim`."""
    spec, pose, task = session.policy.spec, session.by_name(position), session.commands.task
    io, is_a_pose = allocate_io(spec), task.command.kind == "pose"
    io.joint_position[:] = [pose[name] for name in spec.joint_names()]
    TipLocator(session.robot, spec.joint_names(), spec.tip or "", pose, oriented=is_a_pose)(io)
    errors = {"reach": float(np.linalg.norm((io.tip_position - task.judged(values))[list(task.axes)]))}
    if is_a_pose:
        errors["aim"] = 2 * float(np.arccos(min(1.0, abs(float(io.tip_orientation @ values[TURN])))))
    return errors
