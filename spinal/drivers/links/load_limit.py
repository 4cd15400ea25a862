"""How heavily a bus or a serial line may be loaded."""

import math

from spinal.common.libc import SECOND

MAX_LOAD = 0.85  # the share of each tick for which a link may be busy


def highest_rate_hz(busy_ns: int, max_load: float = MAX_LOAD) -> int:
    """Return the highest round rate that keeps a link within its load, if each tick takes `busy_ns` of it."""
    rate_hz = math.floor(max_load * SECOND / busy_ns)
    return rate_hz // 50 * 50 or rate_hz
