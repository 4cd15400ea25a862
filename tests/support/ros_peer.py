"""A plain rclpy node, as a user of `spinal ros` would write one. It uses nothing of Spinal.

As a program, it publishes `cmd_vel` until it is killed: `python -m tests.support.ros_peer VX YAW_RATE`.
"""

import importlib
import sys
import threading
import time
from contextlib import contextmanager

WAIT_S = 150.0


def kind_of(name):
    """Return the class of a type such as `std_msgs/Bool`."""
    package, kind = name.split("/")
    return getattr(importlib.import_module(f"{package}.{'srv' if package == 'std_srvs' else 'msg'}"), kind)


def message(name, /, **fields):
    """Return a message. A nested field is written as `linear__x`."""
    made = kind_of(name)()
    for path, value in fields.items():
        *parents, last = path.split("__")
        part = made
        for parent in parents:
            part = getattr(part, parent)
        setattr(part, last, value)
    return made


def point(time_s, position, **fields):
    """Return a point of one joint's trajectory."""
    seconds, nanoseconds = divmod(round(time_s * 1e9), 10**9)
    time_fields = {"time_from_start__sec": seconds, "time_from_start__nanosec": nanoseconds}
    return message("trajectory_msgs/JointTrajectoryPoint", positions=[position], **time_fields, **fields)


def eventually(condition, timeout_s=WAIT_S):
    """Call a function until its result is true, and return that."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "it did not happen in time"
        time.sleep(0.02)
    return result


class RosPeer:
    """A node with a thread that serves it. Use it inside `loopback_ros`."""

    def __init__(self):
        import rclpy
        from rclpy.executors import SingleThreadedExecutor

        self._context = rclpy.Context()
        self._context.init([])
        self.node = rclpy.create_node("peer", context=self._context, start_parameter_services=False)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._clients, self._done = {}, threading.Event()
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.shutdown()

    def _spin(self):
        while not self._done.is_set():
            self._executor.spin_once(0.05)

    def stamp(self, age_s=0.0):
        """Return the stamp of something that happened so long ago."""
        seconds, nanoseconds = divmod(self.node.get_clock().now().nanoseconds - round(age_s * 1e9), 10**9)
        return message("builtin_interfaces/Time", sec=seconds, nanosec=nanoseconds)

    def listen(self, topic, name, **quality):
        """Return a list that gains each message of a topic."""
        heard = []
        self.node.create_subscription(kind_of(name), topic, heard.append, _profile(depth=100, **quality))
        return heard

    @contextmanager
    def publishing(self, topic, name, wait=True, **quality):
        """Yield a function that publishes `message`'s fields, by default once the topic has a subscriber."""
        from rclpy.event_handler import PublisherEventCallbacks

        # An event handler that the executor waits on keeps a destroyed publisher, and its topic's type.
        no_events = PublisherEventCallbacks(use_default_callbacks=False)
        profile = _profile(depth=10, **quality)
        publisher = self.node.create_publisher(kind_of(name), topic, profile, event_callbacks=no_events)
        try:
            eventually(lambda: not wait or publisher.get_subscription_count())
            yield lambda **fields: publisher.publish(message(name, **fields))
        finally:
            self.node.destroy_publisher(publisher)

    def call(self, service):
        """Call a `Trigger`, and return whether it succeeded, and its text."""
        kind = kind_of("std_srvs/Trigger")
        if service not in self._clients:
            self._clients[service] = self.node.create_client(kind, service)
        assert self._clients[service].wait_for_service(WAIT_S), service
        future = self._clients[service].call_async(kind.Request())
        eventually(future.done)
        return future.result().success, future.result().message


def _profile(depth, reliable=True, latched=False):
    from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )


def stamp_s(stamped):
    return stamped.header.stamp.sec + stamped.header.stamp.nanosec / 1e9


if __name__ == "__main__":
    with RosPeer() as peer, peer.publishing("cmd_vel", "geometry_msgs/Twist") as publish:
        while True:
            publish(linear__x=float(sys.argv[1]), angular__z=float(sys.argv[2]))
            time.sleep(0.05)
