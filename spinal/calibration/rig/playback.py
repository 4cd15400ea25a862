"""The third stage: each joint is shaken a little, then the robot goes slowly through a simulated stride."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spinal.api.connection import Terms
from spinal.calibration.motion import TERM, Performer
from spinal.calibration.rig import scripts
from spinal.calibration.rig.limbs import Limbs
from spinal.calibration.rig.limits import ON_THE_FLOOR, SCRIPTED
from spinal.calibration.rig.outcome import Figure, worst
from spinal.calibration.rig.run import Program, Run
from spinal.calibration.rig.session import Session, Trial
from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.runtime.recording.format import Rows

STRIDE_S, WARM_UP_S, SLOWER = 0.75, 1.0, 4
FASTEST_RAD_S, GLIDE_RAD_S = 3.0, 0.5
SHAKE_RAD, SHAKE_HZ, SHAKE_S = 0.08, 3.0, 1.0
INERTIA_LIMIT = 1.6
LEAST_SHAKING_SHARE = 0.003  # of a joint's torque limit: less is lost in the torque's resolution
DELAY_MORE_MS, LONGEST_DELAY_S = 20.0, 0.15


def playback(session: Session) -> None:
    motion, wheels = scripts.still(session), scripts.wheels(session)
    chains = Limbs(session.robot, session.by_name(session.default_pose)).chains()
    # One joint of each limb at a time, since the joints of a limb would feel each other's inertia.
    rounds = np.array([next(each.index(name) for each in chains if name in each) for name in session.names])
    centre = scripts.off_the_stops(session, motion.start_rad, SHAKE_RAD)
    time_s = np.arange(0, SHAKE_S, 1 / motion.rate_hz)
    wave = SHAKE_RAD * np.sin(2 * np.pi * SHAKE_HZ * time_s) * np.sin(np.pi * time_s / SHAKE_S)
    lead = _way(motion.start_rad, centre, motion.rate_hz)
    shakes = [centre + wave[:, None] * (rounds == each) * ~wheels for each in range(rounds.max() + 1)]
    stride = _stride(session, motion.rate_hz)
    targets = np.vstack([lead, *shakes, _way(centre, stride[0], motion.rate_hz), stride])

    def cast() -> tuple[Program, Terms]:
        performer = Performer(replace(motion, script=lambda _: ((row, 0) for row in targets)))
        return lambda _: iter(lambda: performer.progress.finished or None, True), {TERM: performer}

    trial = Trial(scripts.script_policy(session), cast, 1.0, SCRIPTED, scripts.TORQUE_SHARE)
    twin = session.rehearse(trial)
    session.bench.allow(
        f"{scripts.hang_up(session)} Its joints will shake by {np.degrees(SHAKE_RAD):.0f}°, then go slowly "
        f"through a motion of the policy, at low torque, for {len(targets) / motion.rate_hz:.0f} s."
    )
    run = session.perform(trial, twin)
    if not run.gauges.time_s:
        return
    delay_ms, simulated_ms = (_delay_ms(each.ticks(), session.robot.servo_hz) for each in (run, twin))
    delay = Figure(kind="delay", value=delay_ms, limit=simulated_ms + DELAY_MORE_MS, simulated=simulated_ms)
    if run.finished or not delay.passed:
        session.outcome.judge(delay)
    if run.finished and delay.passed:
        _judge_inertia(session, run, twin, len(lead) / motion.rate_hz + SHAKE_S * rounds)


def _way(start: Floats, end: Floats, rate_hz: float) -> Floats:
    return scripts.glide(start, end, 0.2 + np.abs(end - start).max() / GLIDE_RAD_S, rate_hz)


def _stride(session: Session, rate_hz: float) -> Floats:
    """What the joints of the model do under the policy, on the floor."""

    def program(run: Run) -> Iterator[None]:
        if session.orders.task.kind == "walk" and session.orders.small:
            run.connection.command(*session.orders.small[0], hold=True)
            yield from run.lasting(WARM_UP_S)
        run.mark("first")
        yield from run.lasting(STRIDE_S)
        run.mark("last")

    twin = session.rehearse(Trial(session.policy, lambda: (program, session.terms), 0.0, ON_THE_FLOOR))
    servo_hz, wheels = session.robot.servo_hz, scripts.wheels(session)
    ticks = twin.ticks("first", "last")
    slower = max(SLOWER, np.abs(ticks["velocity"][:, ~wheels]).max(initial=0) / FASTEST_RAD_S)
    path = np.where(wheels, ticks["velocity"] / slower, ticks["position"])
    wanted = np.arange(0, len(path) - 1, servo_hz / rate_hz / slower)
    slow = np.column_stack([np.interp(wanted, np.arange(len(path)), column) for column in path.T])
    return scripts.off_the_stops(session, slow)


def _delay_ms(ticks: Rows, servo_hz: float) -> float:
    """A drive's torque follows from its own angle and speed, and from the target that had reached it."""
    count = min(round(LONGEST_DELAY_S * servo_hz), len(ticks) // 2)
    kp, kd = ticks["kp"][-1], ticks["kd"][-1]
    felt = ticks["position"] + (ticks["torque"] + kd * ticks["velocity"]) / np.where(kp > 0, kp, np.inf)
    felt, targets = (each[:, kp > 0] for each in (felt, ticks["target_position"]))
    errors = [
        (felt[count:] - targets[count - lag : len(ticks) - lag]).var(0).sum() for lag in range(count + 1)
    ]
    return round(1000 * int(np.argmin(errors)) / servo_hz, 1)


def _judge_inertia(session: Session, run: Run, twin: Run, starts_s: Floats) -> None:
    """Friction is a quarter of a cycle off, so the torque in phase with the angle leaves it out."""
    (real, _), (model, size_rad) = (_stiffness(each.ticks(), starts_s) for each in (run, twin))
    told = (-model * size_rad > LEAST_SHAKING_SHARE * twin.gauges.torque_limits) & ~scripts.wheels(session)
    ratios = np.divide(real, model, out=np.full(len(real), np.nan), where=told)
    session.outcome.curves["shake/inertia"] = ratios
    if told.any():
        ones = np.ones(len(ratios))
        session.outcome.judge(
            worst("inertia", session.names, np.nan_to_num(ratios), INERTIA_LIMIT * ones, ones)
        )


def _stiffness(ticks: Rows, starts_s: Floats) -> tuple[Floats, Floats]:
    """For each joint's shake: torque over angle, which inertia makes negative; and the angle's amplitude."""
    time_s = ((ticks["time_ns"] - ticks["time_ns"][0]) / SECOND)[:, None] - starts_s
    window = np.sin(np.pi * np.clip(time_s / SHAKE_S, 0, 1)) ** 2
    window /= window.sum(0)
    probe = window * np.exp(-2j * np.pi * SHAKE_HZ * time_s)
    angle, torque = (
        (probe * (ticks[name] - (window * ticks[name]).sum(0))).sum(0) for name in ("position", "torque")
    )
    return (torque * angle.conj()).real / (np.abs(angle) ** 2 + 1e-12), 2 * np.abs(angle)
