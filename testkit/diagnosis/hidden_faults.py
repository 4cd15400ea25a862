"""Records runs of a simulated robot with one hidden fault, as hardware would record them."""

import math
import random
from typing import NamedTuple

from scipy.spatial.transform import Rotation

from spinal.common.errors import Refused
from spinal.robot.model.parts import load_with_masses
from spinal.sim_harness.plant.miswiring import hide_dynamics
from spinal.sim_harness.plant.variation import Variation
from testkit.recordings import record, rewritten

KINDS = ("sign", "zero", "swap", "weak", "imu_mount", "delay", "push")
DURATION_S = 4.0


class HiddenFault(NamedTuple):
    """A fault. `size` is in radians, a share of the torque, degrees about three axes, ms or m/s."""

    kind: str | None = None  # None for a healthy robot
    joints: tuple[str, ...] = ()
    size: float | tuple[float, float, float] = 0.0


def draw_fault(robot, kind, seed):
    """Return a fault of this kind, on any joint and of a random size."""
    draw = random.Random(f"fault {seed}")
    joints, side = tuple(draw.sample(list(robot.joints), 2)), draw.choice((-1, 1))
    turn_deg = [0.0, 0.0, 0.0]
    if draw.random() < 0.5:
        turn_deg[draw.randrange(2)] = side * draw.uniform(10, 30)
    else:
        turn_deg[draw.randrange(3)] = draw.choice((-90, 90, 180))
    return {
        None: HiddenFault(),
        "sign": HiddenFault(kind, joints[:1]),
        "zero": HiddenFault(kind, joints[:1], side * draw.uniform(0.2, 0.6)),
        "swap": HiddenFault(kind, joints),
        "weak": HiddenFault(kind, joints[:1], draw.uniform(0.2, 0.5)),
        "imu_mount": HiddenFault(kind, (), tuple(turn_deg)),
        "delay": HiddenFault(kind, (), draw.uniform(30, 80)),
        "push": HiddenFault(kind, (), draw.uniform(1, 3)),
    }[kind]


def wired_with(robot, fault):
    """Return how a robot with this fault is truly wired."""
    joints, imu = dict(robot.joints), robot.imu
    for name, other in zip(fault.joints, fault.joints[::-1], strict=True):
        own, theirs = robot.joints[name], robot.joints[other]
        changes = {"bus": theirs.bus, "id": theirs.id, "reply_id": theirs.reply_id}
        if fault.kind == "sign":
            changes = {"sign": -own.sign}
        elif fault.kind == "zero":
            changes = {"zero_rad": own.zero_rad + fault.size}
        elif fault.kind == "weak":
            changes = {"measured": own.measured.model_copy(update={"torque_gain": fault.size})}
        joints[name] = own.model_copy(update=changes)
    if fault.kind == "imu_mount":
        turn, mount = (Rotation.from_euler("xyz", each, True) for each in (fault.size, imu.mount_rpy_deg))
        x, y, z = (turn * mount).as_euler("xyz", degrees=True, suppress_warnings=True).tolist()
        imu = imu.model_copy(update={"mount_rpy_deg": (x, y, z)})
    return robot.model_copy(update={"joints": joints, "imu": imu})


def record_with(robot, policy, path, fault, seed, duration_s=DURATION_S):
    """Record a run with the fault, and with random masses, friction, gains, delay and noise."""
    draw = random.Random(f"conditions {seed}")
    variation = Variation(
        ground_friction=draw.uniform(0.5, 1.2),
        mass_scale=draw.uniform(0.9, 1.15),
        mass_scatter=0.1,
        sensor_noise=draw.uniform(0, 0.5),
    )
    speeds = (draw.uniform(0.2, 0.8), draw.uniform(-0.2, 0.2), draw.uniform(-0.2, 0.2))
    faults = [f"delay@0,ms={fault.size if fault.kind == 'delay' else draw.uniform(0, 10)}"]
    if fault.kind == "push":
        force_n = load_with_masses(robot.model_path).model.body_mass.sum() * fault.size / 0.2
        heading = draw.uniform(0, math.tau)
        x, y = force_n * math.cos(heading), force_n * math.sin(heading)
        faults.append(f"push@{draw.uniform(0.2, 0.7) * duration_s},x={x},y={y}")
    wiring, whole = wired_with(hide_dynamics(robot, seed), fault), path.with_suffix(".sim.mcap")
    conditions = {"wiring": wiring, "faults": faults, "variation": variation, "seed": seed}
    brief = robot.safety.model_copy(update={"damping_s": 0.5})  # what follows a stop is not diagnosed
    robot = robot.model_copy(update={"safety": brief})
    try:
        record(robot, policy, whole, duration_s, None if robot.fixed_base else speeds, **conditions)
    except Refused:  # arming may refuse a wrong reading, and the recording then ends there
        if not whole.exists():
            raise
    rewritten(whole, stripped := path.with_suffix(".part.mcap"), hardware=True)
    whole.unlink()
    return stripped.rename(path)
