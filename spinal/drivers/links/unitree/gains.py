"""Gains for standing and damping a Unitree robot, from the vendor's examples and deploy configurations.

The usual defaults grow with a motor's torque, and are several times stiffer than these on the large joints.
"""

from spinal.drivers.family import VendorGains
from spinal.drivers.links.unitree.robots import ROBOTS

# By a part of the joint's name. The first that fits counts.
_GAINS: dict[str, dict[str, tuple[float, float, float]]] = {
    "go2": {"hip": (60, 5, 3), "thigh": (80, 4, 3), "calf": (80, 4, 3)},
    "go2w": {"hip": (70, 5, 3), "thigh": (70, 5, 3), "calf": (70, 5, 3)},
    "g1": {
        "hip": (100, 2, 3),
        "knee": (150, 4, 3),
        "ankle": (40, 2, 3),
        # The vendor's highest of each, since a swaying torso upsets a policy of the legs.
        "waist": (300, 5, 3),
        "shoulder_yaw": (50, 2, 3),
        "shoulder": (100, 2, 3),
        "elbow": (50, 2, 3),
        "wrist": (20, 1, 3),
    },
    "h1": {
        "hip": (200, 5, 5),
        "knee": (200, 5, 5),
        "ankle": (60, 1.5, 2),
        "waist": (200, 5, 5),
        "shoulder": (60, 1.5, 2),
        "elbow": (60, 1.5, 2),
    },
    "h1_2": {
        "hip": (200, 2.5, 5),
        "knee": (300, 4, 5),
        "ankle": (40, 2, 2),
        "waist": (300, 3, 6),
        "shoulder": (120, 2, 2),
        "elbow": (80, 1, 2),
        "wrist": (20, 0.5, 2),
    },
}


def vendor_gains(product: str, slot: int) -> VendorGains | None:
    """Return a joint's gains. A wheel gets none, since it stands with its policy's."""
    motor = ROBOTS[product].motors.get(slot)
    if motor is None or motor.is_wheel:
        return None
    return VendorGains(*next(gains for part, gains in _GAINS[product].items() if part in motor.joint))
