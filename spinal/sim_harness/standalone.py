"""`spinal sim`: the simulated robot alone, for any program to drive."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spinal.common.errors import Refused, suggest
from spinal.common.files import write_atomically, yaml_text
from spinal.common.libc import NEVER, SECOND
from spinal.sim_harness.handling.server import HandlingServer
from spinal.sim_harness.simulator import Simulator
from spinal.sim_harness.transport.frame_log import FrameLog
from spinal.sim_harness.transport.imu_port import ImuPort
from spinal.sim_harness.transport.live_server import SimulatorServer

ROBOT_FILE = "simulated.yaml"


@dataclass(frozen=True)
class Endpoints:
    """Where another program finds the simulated robot."""

    robot_file: Path  # the same robot, with these endpoints in place of its hardware
    buses: dict[str, dict[str, Any]]  # each as a robot file says where it is
    imu_port: str | None


class Standalone:
    """Serves the links of a simulated robot, and writes a robot file for them into `folder`."""

    def __init__(
        self,
        simulator: Simulator,
        folder: Path,
        stack: ExitStack,
        interfaces: Mapping[str, str] | None = None,
        log: FrameLog | None = None,
        factory: bool = False,
    ) -> None:
        self.simulator, interfaces = simulator, interfaces or {}
        with suppress(OSError):
            folder.mkdir(0o700, exist_ok=True)
        if not folder.is_dir() or (folder / ROBOT_FILE).resolve() == simulator.wiring.path.resolve():
            raise Refused(f"--folder: {folder} should be a folder, without this robot file in it")
        for bus in interfaces:
            if bus not in simulator.buses:
                raise Refused(
                    f"--serve: {simulator.wiring.path} has no bus '{bus}'; {suggest(bus, simulator.buses)}"
                )
        imu = simulator.wiring.imu
        self.imu = ImuPort(simulator, stack, factory) if imu and not imu.family.link else None
        imu_port, imu_descriptor = (self.imu.path, self.imu.descriptor) if self.imu else (None, -1)
        self.server = SimulatorServer(simulator, imu_descriptor, log)
        buses = self.server.links.offer(folder, interfaces, stack)
        self.endpoints = Endpoints(folder / ROBOT_FILE, buses, imu_port)
        write_atomically(self.endpoints.robot_file, yaml_text(self._simulated_robot()).encode())

    def _simulated_robot(self) -> dict[str, Any]:
        wiring = self.simulator.wiring
        # Nothing here is a guess: the simulator is wired just as the file says.
        unwanted: Any = {
            "guessed": True,
            "estop": True,
            "imu": {"guessed"},
            "joints": {"__all__": {"guessed"}},
        }
        robot = wiring.model_dump(mode="json", exclude_unset=True, exclude=unwanted)
        robot["model"] = str(wiring.model_path.resolve())
        robot["acknowledge"] = sorted({gap for joint in wiring.joints.values() for gap in joint.gaps})
        robot["buses"] = {
            bus: {
                **where,
                **wiring.buses[bus].model_dump(include={"bitrate", "data_bitrate"}, exclude_none=True),
            }
            for bus, where in self.endpoints.buses.items()
        }
        if self.endpoints.imu_port:
            robot["imu"]["port"] = self.endpoints.imu_port
        return robot

    def serve(
        self,
        carry_on: Callable[[], bool],
        release_after_s: float | None = None,
        handling: HandlingServer | None = None,
    ) -> None:
        """Run the simulation until `carry_on` returns False.

        Fault times and `release_after_s`, which frees a tethered robot, count from the first enable.
        """
        world = self.simulator.world
        clock, support = world.clock, world.support
        release_ns = None if release_after_s is None else release_after_s * SECOND

        def between_steps() -> bool:
            nonlocal release_ns
            if support.policy_start_ns == NEVER:
                if not (handling and handling.has_handled):  # letting go starts the physics too
                    support.policy_start_ns = clock.first_enabled_ns
                elif any(motor.drive.enabled for motor in world.motors):
                    support.policy_start_ns = clock.now_ns
            if release_ns is not None and clock.now_ns - support.policy_start_ns >= release_ns:
                support.supporting, release_ns = False, None
            if handling:
                handling.poll()
            if self.imu:
                self.imu.tend()
            return carry_on()

        self.server.serve(between_steps, handling.step if handling else None)
