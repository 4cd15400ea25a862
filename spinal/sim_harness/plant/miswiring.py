"""Makes a robot whose addresses, signs, zeros, IMU and dynamics differ from its file, for rehearsals."""

import math
from typing import TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.robot.device_entries import Guessable, Measured
from spinal.robot.drive_ratings import with_real_ranges
from spinal.robot.model.parts import load_with_masses, passive_terms, require_joints
from spinal.robot.robot_file import Robot
from spinal.sim_harness.plant.plant import URDF_ARMATURE, least_rotor_kg

TILT_DEG = 3.0  # about each axis, on top of one of the 24 square mountings
GYRO_BIAS_RAD_S = 0.02
DELAY_MS = 5.0  # at most; with PD on the host, at most the tick that its stability check spares
FRICTION_TIMES, DAMPING_TIMES, INERTIA_TIMES = (0.7, 1.6), (0.7, 2.0), (0.8, 1.5)  # the model's
GAIN_OF_MODEL, GAIN_OF_DRIVE = (0.88, 1.12), (0.95, 1.05)
FRICTION_SHARE, DAMPING_SHARE = 0.005, 0.002  # of the most torque, where the model states none
Entry = TypeVar("Entry", bound=Guessable)


def miswire(robot: Robot, seed: int) -> Robot:
    """Return a randomly miswired robot. A seed gives the same one, however far the file was repaired."""
    random, joints = np.random.default_rng(seed), dict(robot.joints)
    for family in sorted({entry.family.name for entry in joints.values()}):
        names = sorted(name for name, entry in joints.items() if entry.family.name == family)
        addresses = sorted((joints[name].bus, joints[name].id, joints[name].replies_on) for name in names)
        for name, place in zip(names, random.permutation(len(names)), strict=True):
            wired = dict(zip(("bus", "id", "reply_id"), addresses[place], strict=True))
            zero_rad = round(random.uniform(-math.pi, math.pi) / joints[name].ratio, 4)
            fitted = {"sign": int(random.choice((1, -1))), "zero_rad": zero_rad, "identity": None}
            joints[name] = joints[name].model_copy(update=wired | fitted)
    square = Rotation.create_group("O")[int(random.integers(24))]
    mount = square * Rotation.from_rotvec(random.uniform(-TILT_DEG, TILT_DEG, 3), degrees=True)
    turned = {
        "mount_rpy_deg": tuple(mount.as_euler("xyz", degrees=True).round(3).tolist()),
        "gyro_bias_rad_s": tuple(random.uniform(-GYRO_BIAS_RAD_S, GYRO_BIAS_RAD_S, 3).round(4).tolist()),
    }
    imu = robot.imu and robot.imu.model_copy(update=turned)
    return hide_dynamics(robot.model_copy(update={"joints": joints, "imu": imu}), seed)


def as_assembled(robot: Robot, seed: int) -> Robot:
    """Return the robot with a random truth for each sign, zero and IMU mounting that its file guesses."""
    drawn = miswire(robot, seed)

    def redrawn(entry: Entry, other: Entry, *fields: str) -> Entry:
        return entry.model_copy(update={key: getattr(other, key) for key in fields if key in entry.guessed})

    joints = {
        name: redrawn(with_real_ranges(each), drawn.joints[name], "sign", "zero_rad")
        for name, each in robot.joints.items()
    }
    imu = robot.imu
    if imu and drawn.imu:
        imu = redrawn(imu, drawn.imu, *([] if robot.fixed_base else ["mount_rpy_deg"]))
        if not any(imu.gyro_bias_rad_s):
            imu = imu.model_copy(update={"gyro_bias_rad_s": drawn.imu.gyro_bias_rad_s})
    return robot.model_copy(update={"joints": joints, "imu": imu})


def hide_dynamics(robot: Robot, seed: int) -> Robot:
    """Return the robot with plausible `measured` values, for the simulator to take as the truth."""
    random, joints = np.random.default_rng([seed, 1]), dict(robot.joints)
    model = load_with_masses(robot.model_path).model
    require_joints(model, robot)
    on_host = any((each.pd or robot.pd) == "host" or not each.ranges.kd for each in joints.values())
    longest_ms = min(DELAY_MS, 1000 / robot.servo_hz) if on_host else DELAY_MS
    delays_ms = {bus: random.uniform(0, longest_ms) for bus in sorted(robot.buses)}
    drives = sorted({entry.drive for entry in joints.values()})
    gains = {drive: random.uniform(*GAIN_OF_MODEL) for drive in drives}
    for name, entry in sorted(joints.items()):
        inertia, damping = passive_terms(model, model.joint(name).id)
        friction = model.joint(name).frictionloss[0] or FRICTION_SHARE * entry.max_torque_nm
        damping = damping or DAMPING_SHARE * entry.max_torque_nm / entry.per_rad
        if entry.slides:
            inertia = max(inertia, least_rotor_kg(entry.max_torque_nm, entry.per_rad))
        drawn = {
            "delay_ms": delays_ms[entry.bus],
            "friction_nm": friction * random.uniform(*FRICTION_TIMES),
            "damping_nm_s_rad": damping * random.uniform(*DAMPING_TIMES),
            "rotor_inertia_kg_m2": (inertia or URDF_ARMATURE) * random.uniform(*INERTIA_TIMES),
            "torque_gain": gains[entry.drive] * random.uniform(*GAIN_OF_DRIVE),
        }
        measured = Measured.model_validate({key: float(f"{value:.3g}") for key, value in drawn.items()})
        joints[name] = entry.model_copy(update={"measured": measured})
    return robot.model_copy(update={"joints": joints})
