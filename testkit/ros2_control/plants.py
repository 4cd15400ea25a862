"""What the controllers move. `update` takes efforts and target positions, and returns the state."""

import json
import math
import os
import socket
import subprocess
from pathlib import Path

PHYSICS_HZ = 1000
WORLD = """<sdf version="1.9"><world name="test">
  <physics name="fast" type="dart">
    <max_step_size>{step_s}</max_step_size><real_time_factor>0</real_time_factor>
  </physics>
  <gravity>0 0 -9.81</gravity>
  <plugin filename="gz-sim-physics-system" name="gz::sim::systems::Physics"/>
  <model name="ground"><static>true</static><link name="ground"><collision name="ground">
    <geometry><plane><normal>0 0 1</normal><size>100 100</size></plane></geometry>
  </collision></link></model>
  <include><uri>{urdf}</uri><name>robot</name><pose>0 0 {height_m} 0 0 0</pose></include>
</world></sdf>
"""


class GazeboPlant:
    """A URDF in Gazebo, which ends with this process."""

    def __init__(self, joints, rate_hz, urdf, height_m=0.0):
        world = Path(urdf).with_suffix(".sdf")
        world.write_text(WORLD.format(step_s=1 / PHYSICS_HZ, urdf=urdf, height_m=height_m))
        settings = {"world": str(world), "joints": joints, "rate_hz": rate_hz, "steps": PHYSICS_HZ // rate_hz}
        near, far = socket.socketpair()
        script = Path(__file__).with_name("gazebo_world.py")
        with far:
            subprocess.Popen(
                [os.environ["GAZEBO_PYTHON"], "-I", script, str(far.fileno()), json.dumps(settings)],
                pass_fds=[far.fileno()],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"GZ_HOMEDIR": str(world.parent), "HOME": str(world.parent)},
            )
        self._stream = near.makefile("rw")
        self._stream.readline()

    def update(self, efforts, targets):
        print(json.dumps([efforts, targets]), file=self._stream, flush=True)
        return json.loads(self._stream.readline())


class PlainJoints:
    """Joints that are each an inertia with some drag, or follow their targets with a lag."""

    INERTIA_KG_M2, DRAG_PER_S, LAG_S = 0.5, 1.0, 0.03

    def __init__(self, joints, rate_hz):
        self._position, self._velocity, self._period_s = dict(joints), dict.fromkeys(joints, 0.0), 1 / rate_hz

    def update(self, efforts, targets):
        position, velocity, period_s = self._position, self._velocity, self._period_s
        for name in position:
            if name in targets:
                velocity[name] = (
                    (targets[name] - position[name]) * -math.expm1(-period_s / self.LAG_S) / period_s
                )
            else:
                velocity[name] += (
                    efforts[name] / self.INERTIA_KG_M2 - self.DRAG_PER_S * velocity[name]
                ) * period_s
            position[name] += velocity[name] * period_s
        return {
            "position": position,
            "velocity": velocity,
            "base": [0, 0, 0],
            "imu": [0, 0, 0, 1, 0, 0, 0, 0, 0, 9.81],
        }
