"""The torques for which known drive models are rated. A drive's frames often carry more than either."""

from typing import NamedTuple

from spinal.robot.device_entries import JointEntry, RangesEntry

SPEED_HEADROOM = 0.95  # of a frame's range: faster than that could not be seen


class TorqueRating(NamedTuple):
    """A drive's torques at its output, in N·m."""

    continuous: float
    peak: float


# The makers' published figures. Where a model's revisions differ, the lowest stands.
RATINGS = {
    "damiao/DM4310": TorqueRating(3.0, 7.0),
    "damiao/DM4310_48V": TorqueRating(3.0, 7.0),
    "damiao/DM4340": TorqueRating(9.0, 27.0),
    "damiao/DM4340_48V": TorqueRating(9.0, 27.0),
    "damiao/DM6006": TorqueRating(4.0, 11.0),
    "damiao/DM6248": TorqueRating(30.0, 97.0),
    "damiao/DM8006": TorqueRating(8.0, 20.0),
    "damiao/DM8009": TorqueRating(20.0, 40.0),
    "damiao/DM10010": TorqueRating(40.0, 150.0),
    "damiao/DM10010L": TorqueRating(40.0, 120.0),
    "robstride/RS00": TorqueRating(5.0, 14.0),
    "robstride/RS01": TorqueRating(6.0, 17.0),
    "robstride/RS02": TorqueRating(6.0, 17.0),
    "robstride/RS03": TorqueRating(20.0, 60.0),
    "robstride/RS04": TorqueRating(40.0, 120.0),
    "robstride/RS05": TorqueRating(1.6, 5.5),
    "robstride/RS06": TorqueRating(11.0, 36.0),
    "robstride/CyberGear": TorqueRating(4.0, 12.0),
    "mit/AK10-9": TorqueRating(18.0, 48.0),
    "mit/AK60-6": TorqueRating(3.0, 9.0),
    "mit/AK70-10": TorqueRating(8.3, 24.8),
    "mit/AK80-9": TorqueRating(9.0, 18.0),
    "mit/AK80-64": TorqueRating(48.0, 120.0),
}


def rating_at_joint(entry: JointEntry) -> TorqueRating | None:
    """Return the ratings of a joint's drive through its ratio, or None if the model's are not known."""
    if (rating := RATINGS.get(entry.drive)) is None:
        return None
    return TorqueRating(*(round(torque * entry.ratio, 6) for torque in rating))


def lower_rated_torque(entry: JointEntry) -> float | None:
    """Return the drive's continuous rating at the joint, if `rated_torque_nm` is above it."""
    rating = rating_at_joint(entry)
    return rating.continuous if rating and (entry.rated_torque_nm or 0.0) > rating.continuous else None


def with_real_ranges(entry: JointEntry) -> JointEntry:
    """Drop `drive_ranges` that are a guess, and lower the limits to what the drive's model can do.

    `init` invents wider ranges so that any model simulates. A real drive would misread such frames.
    """
    if "drive_ranges" not in entry.guessed:
        return entry
    entry = entry.model_copy(update={"drive_ranges": RangesEntry()})
    rating, ranges = rating_at_joint(entry), entry.ranges
    torque = min(entry.max_torque_nm, rating.peak if rating else ranges.torque_nm * entry.ratio)
    speed = min(entry.max_speed_rad_s, round(ranges.speed_rad_s * SPEED_HEADROOM / entry.ratio, 2))
    rated = entry.rated_torque_nm and min(entry.rated_torque_nm, rating.continuous if rating else torque / 2)
    return entry.model_copy(
        update={"max_torque_nm": torque, "max_speed_rad_s": speed, "rated_torque_nm": rated}
    )


def above_ratings(entry: JointEntry) -> list[str]:
    """Return a line for each torque of a joint that its drive is not rated for."""
    if (rating := rating_at_joint(entry)) is None:
        return []
    return [
        f"{entry.key_of(field)}: is above the {kind} rating of {entry.drive}; set it to {most:g} or less, "
        "unless the motor's data sheet gives more"
        for field, kind, most in (
            ("max_torque_nm", "peak", rating.peak),
            ("rated_torque_nm", "continuous", rating.continuous),
        )
        if (getattr(entry, field) or 0.0) > most
    ]
