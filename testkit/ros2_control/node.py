"""Plays the part of a controller manager, with its broadcasters and command controllers.

Like the real ones, a controller keeps its last command, takes values in the order of its own parameter
`joints`, and the simulation waits for nobody. Each update is logged as a line of JSON. A line on standard
input switches a condition on or off: `pause`, `silence` (of the joints' states), `rival` (a second
commander) or `zeros` (a second publisher of states). `rewind` resets the clock.
"""

import json
import math
import os
import sys
import time
from pathlib import Path

import rclpy
from builtin_interfaces.msg import Time
from rclpy.executors import SingleThreadedExecutor
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory

from spinal.common.processes import Priority, become_realtime, is_readable
from testkit.ros2_control.plants import GazeboPlant, PlainJoints

SERVICES_EVERY_S = 0.05


class CommandController:
    """A forward command controller, or a trajectory controller that goes straight to a trajectory's end."""

    def __init__(self, name, interface, joints, start):
        self.node, self.is_effort, self.joints = rclpy.create_node(name), interface == "effort", joints
        self.values = {joint: 0.0 if self.is_effort else start[joint] for joint in joints}
        self.count = 0
        self.node.declare_parameter("joints", joints)
        if interface == "trajectory":
            self.commands = self.node.create_subscription(JointTrajectory, "~/joint_trajectory", self.take, 1)
        else:
            self.node.declare_parameter("interface_name", interface)
            self.commands = self.node.create_subscription(Float64MultiArray, "~/commands", self.take, 1)

    def take(self, message):
        if isinstance(message, JointTrajectory):
            self.values |= zip(message.joint_names, message.points[-1].positions, strict=True)
        else:
            self.values |= zip(self.joints, message.data, strict=True)
        self.count += 1

    def poll(self):
        with self.commands.handle:
            if found := self.commands.handle.take_message(self.commands.msg_type, False):
                self.take(found[0])


class ControllerManager:
    """Reads the plant, publishes its state, and writes the controllers' values to it."""

    def __init__(self, settings):
        self.settings, start, rate_hz = settings, settings["joints"], settings["rate_hz"]
        gazebo = settings.get("gazebo")
        self.plant = GazeboPlant(start, rate_hz, **gazebo) if gazebo else PlainJoints(start, rate_hz)
        self.controllers = [CommandController(*each, start) for each in settings["controllers"]]
        self.node, self.executor = rclpy.create_node("broadcasters"), SingleThreadedExecutor()
        for each in self.controllers:
            self.executor.add_node(each.node)
        self.states = self.node.create_publisher(JointState, "/joint_states", 10)
        self.imu = self.node.create_publisher(Imu, "/imu_sensor_broadcaster/imu", 10)
        self.clock = self.node.create_publisher(Clock, "/clock", 10) if settings["has_clock"] else None
        self.conditions, self.time_ns, self.rival, self.zeros = set(), 10**9, None, None

    def update(self):
        efforts, targets = {}, {}
        for each in self.controllers:
            each.poll()
            (efforts if each.is_effort else targets).update(each.values)
        state = self.plant.update(efforts, targets)
        self.time_ns = self.time_ns + 10**9 // self.settings["rate_hz"] if self.clock else time.time_ns()
        self.publish(state, efforts)
        commands = sum(each.count for each in self.controllers)
        return {"time_s": self.time_ns / 1e9, "commanded": efforts | targets, "commands": commands, **state}

    def publish(self, state, efforts):
        stamp = Time(sec=self.time_ns // 10**9, nanosec=self.time_ns % 10**9)
        names = sorted(state["position"])
        joints, imu = JointState(name=names), Imu()
        joints.header.stamp = imu.header.stamp = stamp
        joints.position, joints.velocity = (
            [state[key][name] for name in names] for key in ("position", "velocity")
        )
        joints.effort = [efforts.get(name, math.nan) for name in names]
        turn, rate, push = imu.orientation, imu.angular_velocity, imu.linear_acceleration
        turn.x, turn.y, turn.z, turn.w, rate.x, rate.y, rate.z, push.x, push.y, push.z = map(
            float, state["imu"]
        )
        self.imu.publish(imu)
        if "silence" not in self.conditions:
            self.states.publish(joints)
        if "zeros" in self.conditions:
            self.zeros = self.zeros or self.node.create_publisher(JointState, "/joint_states", 10)
            self.zeros.publish(JointState(name=names, position=[0.0] * len(names)))
        if self.clock:
            self.clock.publish(Clock(clock=stamp))
        if "rival" in self.conditions:
            first = self.controllers[0]
            self.rival = self.rival or self.node.create_publisher(
                Float64MultiArray, first.commands.topic_name, 1
            )
            self.rival.publish(Float64MultiArray(data=list(first.values.values())))

    def run(self, log):
        """Update until standard input ends. A late update is not made up for."""
        period_s = 1 / self.settings["rate_hz"] / self.settings["speed"]
        if not self.clock:  # on the wall clock, a busy computer must not slow the robot
            become_realtime(Priority.TRANSPORT)
        due_s = services_due_s = time.monotonic()
        while True:
            due_s = max(due_s + period_s, time.monotonic() + period_s / 4)
            time.sleep(max(0.0, due_s - time.monotonic()))
            if is_readable(0):
                if not (words := os.read(0, 1000).decode().split()):
                    return
                self.conditions ^= set(words)
                self.time_ns = 0 if "rewind" in words else self.time_ns
            if due_s >= services_due_s:
                services_due_s = due_s + SERVICES_EVERY_S
                self.executor.spin_once(0)
            if "pause" not in self.conditions:
                print(json.dumps(self.update()), file=log, flush=True)


def main(settings):
    rclpy.init(args=[])
    with Path(settings["log"]).open("w") as log:
        ControllerManager(settings).run(log)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
