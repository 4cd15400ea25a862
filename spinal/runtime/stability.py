"""Whether gains that act on the host, a loop's delay late, keep a joint stable."""

import numpy as np

DELAY_TICKS = 2  # from a drive's sample to the command that answers it, with a tick to spare
INERTIA_MARGIN = 0.8


def is_stable(
    inertia: float, period_s: float, drive_gains: tuple[float, float], host_gains: tuple[float, float]
) -> bool:
    """Gains are (kp, kd). The joint is a bare inertia: friction only helps."""
    from scipy.linalg import expm  # slow to import, and most robots have no gains on the host

    inertia *= INERTIA_MARGIN
    flow = np.zeros((3, 3))  # of position, velocity and the host's torque, which holds for a tick
    flow[0, 1] = 1.0
    flow[1] = -drive_gains[0] / inertia, -drive_gains[1] / inertia, 1.0 / inertia
    # The state is position, velocity, then the torques on their way, oldest first.
    step = np.eye(2 + DELAY_TICKS, k=1)
    step[:2] = 0.0
    step[:2, :3] = expm(flow * period_s)[:2]
    step[-1, :2] = -host_gains[0], -host_gains[1]
    return bool(np.abs(np.linalg.eigvals(step)).max() <= 1.0 + 1e-9)
