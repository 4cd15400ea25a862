"""The `LinkDriver` for robots under `ros2_control`, which joins the other modules of this folder."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from spinal.common.errors import Refused
from spinal.common.libc import MILLISECOND, SECOND
from spinal.common.records import table
from spinal.drivers.drive import Drive
from spinal.drivers.family import Family
from spinal.drivers.links.can.open_buses import claim
from spinal.drivers.links.link import LinkConfig, LinkDriver, LinkMemory, OpenLinks, Packets
from spinal.drivers.links.ros2 import entries
from spinal.drivers.links.ros2.codec import ControlledJoint, ControllerMemory, Ros2Codec
from spinal.drivers.links.ros2.family import NAME
from spinal.drivers.links.ros2.packets import BridgePacket
from spinal.drivers.links.ros2.starting import plan_for, start_bridge
from spinal.drivers.links.ros2.transport import Ros2Transport

ROUND_TRIP_NS = MILLISECOND // 2  # through the bridge and DDS
HIGHEST_HZ = 1000
_INACTIVE = (
    "Check in `ros2 control list_controllers` that {controller} is active, and that nothing blocks it."
)
_NO_STATE = (
    "Check that {states} still gives this joint a finite position and a new stamp, at servo_hz or more. "
    "A simulation that may slow down or pause needs options.clock on this bus."
)
_NO_IMU = "Check that {imu} gives an orientation with each sample, at imu.rate_hz or more."
_ADVICE = {
    "drive_silent": _NO_STATE,
    "drive_missing": _NO_STATE,
    "drive_fault": "This concerns {controller}. Remove the cause, and arm again.",
    "bus_lost": "The bridge to {controller} has ended. Make the robot safe, and connect again.",
    "second_commander": "Stop the other node that publishes on {commands}.",
    "ramp_not_followed": _INACTIVE,
    "no_torque": _INACTIVE + " If the robot measures no effort, {states} must give NaN and not 0.",
    "joint_blocked": _INACTIVE,
    "joint_stalled": _INACTIVE,
    **dict.fromkeys(("imu_silent", "imu_invalid", "imu_slow", "imu_frozen"), _NO_IMU),
}


class JointStateProbe:
    """The robot sends its state unasked."""

    def probe(self) -> list[BridgePacket]:
        return []

    def take_reply(self, packet: BridgePacket, /) -> bool:
        return bool(packet.length)

    def objection(self) -> None:
        return None


class Ros2Driver(LinkDriver):
    """The controllers of one robot. One bridge carries the messages of them all."""

    name = NAME
    is_factory_built = True  # the robot's hardware interface has fixed signs and zeros

    def address_problems(self, config: LinkConfig) -> Iterator[str]:
        yield from super().address_problems(config)
        yield from entries.problems(config)

    def busy_ns(self, config: LinkConfig) -> int:
        return ROUND_TRIP_NS

    def rate_problems(self, configs: Sequence[LinkConfig], servo_hz: float) -> Iterator[str]:
        yield from entries.disagreements(configs)
        if servo_hz > HIGHEST_HZ:
            yield f"servo_hz: a ros2 link carries {HIGHEST_HZ} Hz at most, not {servo_hz:g}; lower it"

    def allocate(self, configs: Sequence[LinkConfig], period_ns: int) -> LinkMemory:
        slots = np.array([drive.id for config in configs for drive in config.drives])
        codec = Ros2Codec(table(ControllerMemory, len(configs)), table(ControlledJoint, len(slots)), slots)
        for controller, config in zip(codec.controllers, configs, strict=True):
            controller.slots = 1 + max(drive.id for drive in config.drives)
        inbox, outbox = (table(BridgePacket, len(configs)) for _ in range(2))
        return LinkMemory(codec, inbox, outbox, len(configs) * SECOND // period_ns)

    def leads_to_simulator(self, config: LinkConfig) -> bool:
        """Nothing proves that topics lead to Gazebo and not to motors, so only `spinal sim` counts."""
        return config.interface == entries.SIMULATED

    def open(self, configs: Sequence[LinkConfig], stack: ExitStack) -> OpenLinks:
        if self.leads_to_simulator(configs[0]):
            return OpenLinks([_connect_to_simulator(config, stack) for config in configs], [])
        plan, claims = plan_for(configs), []
        for controller in plan.controllers:
            try:
                claims.append(claim(f"{NAME} {plan.domain}", controller.node, stack).fileno())
            except Refused as refusal:
                raise Refused(f"buses.{controller.bus}: {refusal}") from None
        bridge = start_bridge(plan, stack)
        return OpenLinks(bridge.descriptors, claims, clock=bridge.clock)

    def transport(
        self, codec: Ros2Codec, inbox: Packets, outbox: Packets, descriptors: Sequence[int]
    ) -> Ros2Transport:
        return Ros2Transport(np.array(descriptors, np.int64), inbox, outbox)

    def advise(self, config: LinkConfig, cause: str) -> str | None:
        if cause not in _ADVICE or self.leads_to_simulator(config):
            return None
        if cause.startswith("imu") and not config.carries_imu:
            return None
        (controller,) = plan_for([config]).controllers
        return _ADVICE[cause].format(
            controller=controller.node,
            commands=controller.commands,
            states=controller.states,
            imu=controller.imu,
        )

    def probe(self, family: Family, drive: Drive) -> JointStateProbe:
        return JointStateProbe()


def _connect_to_simulator(config: LinkConfig, stack: ExitStack) -> int:
    connection = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    try:
        connection.connect(config.channel)
    except OSError as error:
        problem = f"cannot connect to {config.channel} ({error})"
        raise Refused(f"buses.{config.name}: {problem}; is `spinal sim` running?") from None
    connection.setblocking(False)
    return connection.fileno()


DRIVER = Ros2Driver()
