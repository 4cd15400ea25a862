"""Keeps ROS 2 on loopback, for tests and benchmarks. Fast DDS would otherwise discover by multicast."""

import fcntl
import os
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

DOMAINS = range(60, 100)  # their ports are below the ephemeral range, and apart from the Unitree tests'
PROFILE = Path(__file__).with_suffix(".xml")


@contextmanager
def loopback_ros():
    """Set the environment for this process and its children, and yield a domain that no other test has.

    Enter it before `rclpy.init`, and before starting any process that uses ROS.
    """
    with ExitStack() as stack:
        domain = _reserve_domain(stack)
        variables = {
            "RMW_IMPLEMENTATION": "rmw_fastrtps_cpp",
            "FASTDDS_DEFAULT_PROFILES_FILE": str(PROFILE),
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",  # or ROS replaces the profile's transports
            "ROS_DOMAIN_ID": str(domain),
            "ROS_LOG_DIR": stack.enter_context(tempfile.TemporaryDirectory()),
        }
        stack.enter_context(mock.patch.dict(os.environ, variables))
        for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "ROS_LOCALHOST_ONLY", "ROS2_EASY_MODE"):
            os.environ.pop(name, None)
        yield domain


def _reserve_domain(stack):
    for domain in DOMAINS:
        path = Path(tempfile.gettempdir(), f"spinal-ros-{os.getuid()}-{domain}")
        lock = stack.enter_context(path.open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            continue
        return domain
    raise RuntimeError("all ROS domains for tests are in use")
