"""The CAN link's part of the tick: error frames and echoes, and then each drive's own family."""

from typing import NamedTuple

from spinal.common.kernels import method
from spinal.common.records import Integers, Table
from spinal.drivers.drive import Drive, decode, encode
from spinal.drivers.frames import BUS_OFF, ERROR, FAST_DATA, FD, Frame
from spinal.drivers.imu import ImuReader
from spinal.drivers.links.can import echoes, frame_format
from spinal.drivers.links.can.memory import CanBus, SentFrames
from spinal.drivers.links.link import LinkState, PacketKind


class CanCodec(NamedTuple):
    """The `Codec` of all of a robot's CAN buses."""

    buses: Table[CanBus]
    frames_per_tick: Integers  # for each drive
    has_choice_of_fd: Integers
    sent_frames: Table[SentFrames]  # for each row of the outbox

    @method
    def begin_sending(self) -> None:
        echoes.begin_trial(self.buses, self.sent_frames)
        for bus in self.buses:
            frame_format.begin(bus.format)

    @method
    def decode(self, packet: Frame, link: LinkState, drives: Table[Drive], imu: ImuReader) -> PacketKind:
        bus = self.buses[link.number]
        if packet.can_id & ERROR:
            if frame_format.is_receive_error(packet):
                bus.format.damaged_frames += 1
            return PacketKind.LINK_LOST if packet.can_id & BUS_OFF else PacketKind.ERROR
        if bus.echo.expected and echoes.is_echo(bus, self.sent_frames, packet):
            return PacketKind.IGNORED
        for index in range(link.first, link.first + link.count):
            drives[index].heard = decode(drives[index], packet)
            if self.has_choice_of_fd[index]:
                frame_format.check_reply(bus.format, drives[index], packet)
        return PacketKind.DECODED

    @method
    def encode(self, link: LinkState, drives: Table[Drive], outbox: Table[Frame]) -> None:
        bus = self.buses[link.number]
        row = bus.first_frame
        for index in range(link.first, link.first + link.count):
            drive = drives[index]
            drive.feedback_requests = 0
            order = drive.order
            drive.order = frame_format.order_to_send(bus.format, order)
            for part in range(self.frames_per_tick[index]):
                if encode(drive, outbox[row], part):
                    drive.feedback_requests += 1
                if bus.format.expects_fd:
                    outbox[row].fd_flags = FD | FAST_DATA if bus.format.sends_fd else 0
                row += 1
            drive.order = order
        if bus.format.expects_fd and not bus.format.sends_fd:
            bus.format.classic_ticks += 1
        if bus.echo.expected:
            echoes.remember_outbox(bus, self.sent_frames, outbox, link.unanswered == 0)

    def recorded_fields(self) -> dict[str, str]:
        return {"can_id": "uint32", "length": "uint8", "fd_flags": "uint8"}

    def snapshot_names(self) -> dict[str, str]:
        """The names on the left are the recording's format, and never change."""
        return {
            "buses__echo__expected": "codec.buses.echo.expected",
            "buses__echo__ticks": "codec.buses.echo.ticks",
            "buses__echo__trial_ticks": "codec.buses.echo.trial_ticks",
            "buses__echo__heard": "codec.buses.echo.heard",
            "buses__format__sends_fd": "codec.buses.format.sends_fd",
            "buses__format__classic_ticks": "codec.buses.format.classic_ticks",
            "sent_frames__hashes": "codec.sent_frames.hashes",
            "sent_frames__awaited_tick": "codec.sent_frames.awaited_tick",
            "outbox__can_id": "outbox.can_id",
            "outbox__length": "outbox.length",
            "outbox__fd_flags": "outbox.fd_flags",
            "outbox__padding": "outbox.padding",
            "outbox__payload": "outbox.payload",
            "outbox__time_ns": "outbox.time_ns",
            "outbox__error_number": "outbox.error_number",
        }
