"""The parts of a robot file that each step relies on or finds."""

from spinal.runtime.calibration_inputs import drives, of_joints, wiring, zeros
from spinal.runtime.robot_file import Robot

__all__ = ["drives", "dynamics", "imu", "wiring", "zeros"]


def imu(robot: Robot) -> object:
    return robot.imu and robot.imu.model_dump(
        include={"driver", "mount_rpy_deg", "gyro_bias_rad_s", "behind"}
    )


def dynamics(robot: Robot) -> object:
    return zeros(robot), of_joints(robot, "drive"), robot.servo_hz
