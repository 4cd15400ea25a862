"""The ROS 2 link's part of the tick: one state in, and one command out, for each controller.

A controller has no handshake, so a joint counts as enabled from when Spinal begins to command it.
"""

import math
from typing import NamedTuple

from spinal.common.kernels import inner, method
from spinal.common.records import Integers, Record, Table
from spinal.drivers.drive import Actuation, Drive, Heard, Order, is_setting_up, next_step
from spinal.drivers.imu import ImuReader
from spinal.drivers.links.link import LinkState, PacketKind
from spinal.drivers.links.ros2 import packets
from spinal.drivers.links.ros2.packets import WORD_BYTES, BridgePacket
from spinal.drivers.links.ros2.words import get_word, joint_place, put_word

DITHER_M_S2 = 1e-9


class ControllerMemory(Record):
    """What the codec keeps of one controller."""

    slots: int  # the highest `id` and one
    errors: int
    commander_count: float
    imu_count: float
    is_dithered: bool


class ControlledJoint(Record):
    """What the codec keeps of one joint."""

    count: float
    is_on: bool
    value: float  # as last commanded


class Ros2Codec(NamedTuple):
    """The `Codec` of all of a robot's controllers."""

    controllers: Table[ControllerMemory]
    joints: Table[ControlledJoint]
    slot_of_drive: Integers  # not `can_id`, which a replay takes from a file

    @method
    def begin_sending(self) -> None:
        pass

    @method
    def decode(
        self, packet: BridgePacket, link: LinkState, drives: Table[Drive], imu: ImuReader
    ) -> PacketKind:
        controller = self.controllers[packet.bus]
        if packet.error_number:
            return PacketKind.LINK_LOST
        if packet.length < WORD_BYTES * joint_place(controller.slots):
            return PacketKind.ERROR
        errors = int(get_word(packet, packets.ERRORS))
        # A new error comes alone, or the jump in position that it brings would take the blame.
        has_new_error = errors & ~controller.errors != 0
        controller.errors = errors
        for index in range(link.first, link.first + link.count):
            drives[index].error = errors
            if not has_new_error:
                _read_joint(packet, joint_place(self.slot_of_drive[index]), self.joints[index], drives[index])
        commander_count = get_word(packet, packets.COMMANDER_COUNT)
        if commander_count > controller.commander_count:
            drives[link.first].heard = Heard.COMMANDER
        controller.commander_count = commander_count
        if get_word(packet, packets.IMU_COUNT) != controller.imu_count:
            _read_imu(packet, controller, imu)
        return PacketKind.DECODED

    @method
    def encode(self, link: LinkState, drives: Table[Drive], outbox: Table[BridgePacket]) -> None:
        packet, controller = outbox[link.number], self.controllers[link.number]
        is_on, clears = False, False
        for index in range(link.first, link.first + link.count):
            drive, joint = drives[index], self.joints[index]
            _take_order(joint, drive)
            put_word(packet, packets.FIRST_VALUE + self.slot_of_drive[index], joint.value)
            is_on |= joint.is_on
            clears |= drive.order == Order.CLEAR_FAULT
        put_word(packet, packets.IS_ON, 1.0 if is_on else 0.0)
        put_word(packet, packets.CLEARS, 1.0 if clears else 0.0)
        put_word(packet, packets.ERRORS_SEEN, float(controller.errors))
        put_word(packet, packets.TIMEOUT_NS, float(drives[link.first].timeout_ns))
        packet.length = WORD_BYTES * (packets.FIRST_VALUE + controller.slots)

    def recorded_fields(self) -> dict[str, str]:
        return {"length": "uint16"}

    def snapshot_names(self) -> dict[str, str]:
        """The names on the left are the recording's format, and never change."""
        return {
            "controllers__errors": "codec.controllers.errors",
            "controllers__commander_count": "codec.controllers.commander_count",
            "controllers__imu_count": "codec.controllers.imu_count",
            "controllers__is_dithered": "codec.controllers.is_dithered",
            "controlled__count": "codec.joints.count",
            "controlled__is_on": "codec.joints.is_on",
            "controlled__value": "codec.joints.value",
            "outbox__length": "outbox.length",
            "outbox__payload": "outbox.payload",
        }


@inner
def _take_order(joint: ControlledJoint, drive: Drive) -> None:
    """Set what to send. A controller takes a value for every joint, so one that is off needs one too."""
    drive.feedback_requests = 1
    is_commanded = drive.order == Order.COMMAND or drive.order == Order.ENABLE
    if drive.order != Order.POLL:
        joint.is_on = is_commanded
    if drive.actuation == Actuation.TORQUE:
        joint.value = drive.setpoint.torque if drive.order == Order.COMMAND else 0.0
    elif is_commanded:
        joint.value = drive.setpoint.position
    elif drive.order == Order.CONFIGURE:  # never 0, even if it is sent before its own first command
        joint.value = drive.position


@inner
def _read_joint(packet: BridgePacket, first: int, joint: ControlledJoint, drive: Drive) -> None:
    count = get_word(packet, first + packets.COUNT)
    if count == joint.count:
        return
    joint.count = count
    drive.position = get_word(packet, first + packets.POSITION)
    drive.velocity = get_word(packet, first + packets.VELOCITY)
    drive.torque = get_word(packet, first + packets.EFFORT)
    if math.isnan(drive.torque):  # the command stands in, so that an overload is still found
        drive.torque = joint.value if drive.actuation == Actuation.TORQUE else 0.0
    drive.enabled, drive.heard = joint.is_on, Heard.FEEDBACK
    if is_setting_up(drive):
        next_step(drive, 1)


@inner
def _read_imu(packet: BridgePacket, controller: ControllerMemory, imu: ImuReader) -> None:
    sample = imu.sample
    controller.imu_count = get_word(packet, packets.IMU_COUNT)
    for axis in range(4):
        sample.orientation[axis] = get_word(packet, packets.ORIENTATION + axis)
    for axis in range(3):
        sample.angular_velocity[axis] = get_word(packet, packets.RATE + axis)
        sample.acceleration[axis] = get_word(packet, packets.ACCELERATION + axis)
    # A simulated IMU may have no noise, and would then count as frozen while the robot is still.
    controller.is_dithered = get_word(packet, packets.IMU_IS_EXACT) != 0.0 and not controller.is_dithered
    if controller.is_dithered:
        sample.acceleration[2] += DITHER_M_S2
    imu.fresh, imu.doubted = True, False
