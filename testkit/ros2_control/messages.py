"""Objects with the fields of ROS's messages, for tests that need no ROS."""

from types import SimpleNamespace


def joint_state(time_ns, positions, velocities=None):
    """Return a `JointState` without efforts. Positions and velocities are by name."""
    stamp = SimpleNamespace(sec=time_ns // 10**9, nanosec=time_ns % 10**9)
    return SimpleNamespace(
        header=SimpleNamespace(stamp=stamp),
        name=list(positions),
        position=list(positions.values()),
        velocity=list((velocities or {}).values()),
        effort=[],
    )
