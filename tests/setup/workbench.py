"""Emulated drives behind adapters on virtual time, and an owner who does what set-up says."""

import re

from spinal.calibration.session.raw_buses import SimulatedBuses
from spinal.calibration.setup.adapter import COMMON_RATES, Adapter
from spinal.calibration.setup.api import Setup, set_up_drives
from spinal.calibration.setup.device_writes import DeviceWriter, log_path
from spinal.calibration.setup.drive_procedure import Prompts
from spinal.calibration.setup.file_changes import FileChanges
from spinal.common.files import yaml_text
from spinal.common.records import as_array
from spinal.robot.robot_file import load_robot
from spinal.sim_harness.emulators.factory import reset_to_factory
from spinal.sim_harness.fault_injection import Fault
from spinal.sim_harness.simulator import Simulator
from testkit.turntable import ROBOT, merged
from tests.calibration.miswired_turntable import robot_of

CLASSIC = tuple(rate for rate in COMMON_RATES if not rate.data_bitrate)
GUESSED = {
    "buses": {bus: {"guessed": ["channel"]} for bus in ROBOT["buses"]},
    "joints": {name: {"guessed": ["bus", "id"]} for name in ROBOT["joints"]},
}
REACTION_S = 0.5


class Interruption(Exception):
    """The host has died."""


class Workbench(SimulatedBuses):
    """`AdapterBuses` whose channels have the names of the true buses. `sent` has each frame of the host."""

    def __init__(self, folder, filed=(), true=None, rates=CLASSIC):
        self.path, content = folder / "robot.yaml", ROBOT
        for each in filed:
            content = merged(content, each)
        self.path.write_text(f"# Mine.\n{yaml_text(content)}")
        self.simulator = Simulator(robot_of(*(filed if true is None else true)), rope=1.0)
        self.motors, self.sent, self.shown = self.simulator.motors, [], []
        interface = "slcan" if rates == CLASSIC else "fdcanusb"
        self.adapters = [Adapter(interface, bus, "test adapter", rates) for bus in self.simulator.buses]
        self.heard, self._deeds = [], []  # the frames that were sent at the bit rate of a drive
        self.dies_before, self.keeps_others, self.enabled = None, True, 0
        motors = as_array(self.simulator.world.motors)
        self._bitrates, self._drives = motors["bitrate"], motors["drive"]
        super().__init__(self.simulator)

    @property
    def robot(self):
        return load_robot(self.path)

    def unbox(self):
        reset_to_factory(self.simulator)
        self.power(False)
        return self

    def power(self, is_on, *joints):
        for name in joints or self.motors:
            self.simulator.faults.switch(Fault(kind="reboot", joint=name), not is_on)

    def stand(self, joint):
        """Leave all drives enabled, as a program that has died would, with a load on one joint."""
        self._drives["enabled"], self.enabled = True, len(self.motors)
        self.motors[joint].drive.torque = 3.0
        return self

    def addresses(self):
        """Return each drive's ID after a power cycle."""
        self.power(True)
        return {name: int(motor.drive.can_id) for name, motor in self.motors.items()}

    def settings(self):
        drives = self._drives[["can_id", "reply_id", "error", "timeout_ns"]].tolist()
        return drives, [(int(each.mode), int(each.bitrate), each.lost_rad) for each in self.motors.values()]

    def run(self, accept=lambda _: True, wait_s=3.0, choose=None, confirm=lambda _: True):
        result, file = Setup(), FileChanges(self.path, self.shown.append)
        writer = DeviceWriter(log_path(self.path), accept, self._read)
        self._deeds.clear()
        prompts = Prompts(self._read, wait_s, choose, confirm)
        set_up_drives(file, self, self.adapters, writer, prompts, result)
        result.writes, result.changes = writer.records, file.changes
        return result

    def tune(self, adapter, rate):
        bus = self._bus(adapter.channel)
        if (bus.bitrate, bus.data_bitrate) != rate:
            bus.commands.head = bus.commands.tail  # reopening empties the adapter's queue
            bus.bitrate, bus.data_bitrate = rate
        return True

    def now_s(self):
        return self.simulator.world.clock.now_ns / 1e9

    def send(self, bus, frame):
        content = int(frame.can_id), bytes(frame.payload[: frame.length])
        if self.dies_before and self.dies_before(*content):
            self.dies_before = None
            raise Interruption
        self.sent.append((bus, *content))
        if self._bus(bus).bitrate in self._bitrates:
            self.heard.append(self.sent[-1])
        super().send(bus, frame)

    def wait(self):
        if self._deeds and self._deeds[0][0] <= self.now_s():
            self._deeds.pop(0)[1]()
        frames = super().wait()
        assert self._drives["enabled"].sum() == self.enabled
        return frames

    def _bus(self, name):
        return self.simulator.world.buses[list(self.simulator.buses).index(name)]

    def _read(self, line):
        self.shown.append(line)
        if joint := re.match(r"Plug in the motor of (\w+)", line):
            if not self.keeps_others:
                self._soon(False)
            self._soon(True, joint[1])
        elif line.startswith("Unplug"):
            self._soon(False)
        elif line.startswith(("Connect all", "Switch the motors off and on")):
            self._soon(True)

    def _soon(self, *power):
        self._deeds.append((self.now_s() + REACTION_S, lambda: self.power(*power)))
