"""How a drive family says what it needs of a CAN FD bus."""

from dataclasses import dataclass
from typing import NamedTuple

from spinal.drivers.links.load_limit import MAX_LOAD

FD_BITRATE = 5_000_000
# Keys of `Family.objections`, for a drive whose replies are not of the kind that the robot file states.
ANSWERS_IN_FD, ANSWERS_IN_CLASSIC = 1000, 1001


class PhaseTiming(NamedTuple):
    """The bit timing of one phase of a frame."""

    sample_point: float
    jump_width: int | None = None  # in time quanta; None leaves it to the kernel


@dataclass(frozen=True)
class FdProfile:
    """A family's use of CAN FD. The defaults are those of moteus."""

    arbitration: PhaseTiming = PhaseTiming(0.666, 10)  # noqa: RUF009
    data: PhaseTiming = PhaseTiming(0.666, 5)  # noqa: RUF009
    # The pairs of bit rate and data rate that a drive can be set to in place of classic CAN. Such a drive
    # obeys both kinds of frame, and answers in the kind that it is set to.
    optional_rates: tuple[tuple[int, int], ...] = ()
    max_load: float = MAX_LOAD  # of the longest frames
    fails_with_canable: bool = True
