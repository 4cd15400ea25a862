"""Steps a world in Gazebo, one update for each line of JSON on a socket. It runs on Gazebo's own Python.

The arguments are the socket's descriptor and the settings. Commands act as in `gz_ros2_control`: an effort is
a joint's force, and a position becomes a velocity that closes a share of the error in each update.
"""

import json
import os
import socket
import sys

import gz.math
from gz.sim import Joint, Link, Model, TestFixture, World, world_entity

POSITION_GAIN = 0.1
GRAVITY_M_S2 = 9.81


class SteppedWorld:
    """Gazebo calls `before` and `after` around each physics step."""

    def __init__(self, stream, settings):
        self.stream, self.settings = stream, settings
        self.joints, self.base, self.commands = {}, None, {}
        self.efforts, self.speeds = {}, {}

    def find_parts(self, world):
        model = Model(World(world_entity(world)).model_by_name(world, "robot"))
        self.base = Link(model.canonical_link(world))
        self.base.enable_velocity_checks(world, True)
        self.base.enable_acceleration_checks(world, True)
        for name, position in self.settings["joints"].items():
            joint = self.joints[name] = Joint(model.joint_by_name(world, name))
            joint.enable_position_check(world, True)
            joint.enable_velocity_check(world, True)
            joint.reset_position(world, [position])

    def before(self, _, world):
        if not self.joints:
            self.find_parts(world)
        for name, effort in self.efforts.items():
            self.joints[name].set_force(world, [effort])
        for name, speed in self.speeds.items():
            self.joints[name].set_velocity(world, [speed])

    def after(self, info, world):
        if info.iterations % self.settings["steps"]:
            return
        state = self.state(world)
        print(json.dumps(state), file=self.stream, flush=True)
        if not (line := self.stream.readline()):
            os._exit(0)
        self.efforts, targets = json.loads(line)
        rate = POSITION_GAIN * self.settings["rate_hz"]
        self.speeds = {name: rate * (target - state["position"][name]) for name, target in targets.items()}

    def state(self, world):
        pose = self.base.world_pose(world)
        turn, place = pose.rot(), pose.pos()
        rate = turn.rotate_vector_reverse(self.base.world_angular_velocity(world))
        push = self.base.world_linear_acceleration(world) + gz.math.Vector3d(0, 0, GRAVITY_M_S2)
        push = turn.rotate_vector_reverse(push)
        return {
            "position": {name: joint.position(world)[0] for name, joint in self.joints.items()},
            "velocity": {name: joint.velocity(world)[0] for name, joint in self.joints.items()},
            "base": [place.x(), place.y(), place.z()],
            "imu": [
                turn.x(),
                turn.y(),
                turn.z(),
                turn.w(),
                rate.x(),
                rate.y(),
                rate.z(),
                push.x(),
                push.y(),
                push.z(),
            ],
        }


def main(descriptor, settings):
    if [name for _, name in socket.if_nameindex()] != ["lo"] or os.environ.get("GZ_IP") != "127.0.0.1":
        sys.exit("Gazebo discovers by multicast, so it needs a network of its own; run `make gazebo`")
    settings = json.loads(settings)
    stepped = SteppedWorld(socket.socket(fileno=int(descriptor)).makefile("rw"), settings)
    fixture = TestFixture(settings["world"])
    fixture.on_pre_update(stepped.before)
    fixture.on_post_update(stepped.after)
    fixture.finalize()
    fixture.server().run(True, 0, False)


if __name__ == "__main__":
    main(*sys.argv[1:])
