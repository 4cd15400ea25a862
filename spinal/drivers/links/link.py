"""The interface between the runtime and a link, which carries packets to and from a set of drives.

Each entry under `buses` in a robot file is one link. A `LinkDriver` checks, sizes and opens the links of one
kind. Its `Codec` runs inside the tick and does no I/O. Its `Transport` does the I/O of a live run.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, cast

from spinal.common.libc import SECOND
from spinal.common.records import Record, Table, as_array, shared_zeros
from spinal.drivers.drive import Drive
from spinal.drivers.family import Family
from spinal.drivers.imu import ImuReader
from spinal.drivers.inputs.gamepad_reports import PadReading
from spinal.drivers.links.load_limit import MAX_LOAD, highest_rate_hz
from spinal.drivers.links.shared_clock import WaitingClock

IN_FLIGHT = 2  # replies that a drive may still owe when a run ends
IGNORE_STAMPS = 0  # as `wall_ns`: it is before every time stamp, so each packet arrives at `now_ns`


class Packet(Record):
    """The fields that the runtime needs of any packet. A link's own record adds `length` and `payload`."""

    bus: int  # the number of its link
    time_ns: int  # of arrival
    error_number: int  # errno, if the packet stands for a lost link


Packets = Table[Any]  # of a link's own kind of packet


def packets_like(packets: Packets, count: int) -> Packets:
    """Allocate `count` packets of the same kind."""
    return cast(Packets, shared_zeros(count, as_array(packets).dtype))


def largest_payload(packets: Packets) -> int:
    """Return the number of bytes for which each of these packets has room."""
    return int(as_array(packets)["payload"].shape[-1])


class PacketKind(IntEnum):
    """What a codec found a received packet to be."""

    DECODED = 0  # `Drive.heard` says what it meant to each drive that it concerns
    IGNORED = 1  # such as an echo, or a repeated state
    ERROR = 2  # damaged, or a report of an error that the link survives
    LINK_LOST = 3
    ESTOP = 4  # decoded, and it says that the robot's own e-stop is pressed


class LinkState(Record):
    """The servo's record of one link. Its drives are the `count` rows of the drive table from `first`."""

    number: int
    first: int
    count: int
    heard_ns: int  # of the last feedback from any of its drives
    unanswered: int  # ticks since then
    usual_gap_ns: int  # between replies; long if they come in batches
    reply_round: int
    battery_percent: int  # 0 unless its codec reports a charge


class Codec(Protocol):
    """Translates between packets and drives. It is a named tuple of shared memory.

    The first three methods are compiled into the tick, so each needs the decorator `method`.
    """

    def begin_sending(self) -> None:
        """Prepare for the first packets after the servo has listened in silence."""

    def decode(self, packet: Any, link: LinkState, drives: Table[Drive], imu: ImuReader) -> PacketKind:
        """Update the drives that a packet concerns, and set `heard` of each.

        If the packet has an IMU sample, write that and set `imu.fresh`.
        """

    def encode(self, link: LinkState, drives: Table[Drive], outbox: Packets) -> None:
        """Write the link's packets for each drive's order, and set each drive's `feedback_requests`."""

    def recorded_fields(self) -> Mapping[str, str]:
        """Return the type of each field of a packet's header that a recording stores, `length` included."""

    def snapshot_names(self) -> Mapping[str, str]:
        """Return the paths, in `codec` and `outbox`, of all state that a replay needs, by stored name."""


class Transport(Protocol):
    """Moves packets between the descriptors and the inbox and outbox. No method may wait.

    It is a named tuple of shared memory, so that the supervisor can take over. Each method is compiled.
    """

    def receive(self, now_ns: int, wall_ns: int) -> int:
        """Fill the inbox from all links, and return the number of packets. `wall_ns` is the wall clock."""

    def send(self) -> None:
        """Send this tick's outbox, in place of anything that is still unsent."""

    def has_unsent(self) -> bool:
        """Return whether a full queue has left a part of the outbox unsent."""

    def send_rest(self) -> None:
        """Try that part again."""


class DriveProbe(Protocol):
    """Looks for one drive, with packets that enable nothing and write no setting."""

    def probe(self) -> Sequence[Any]:
        """Return the packets to send. There are none for a drive that sends its state unasked."""

    def take_reply(self, packet: Any, /) -> bool:
        """Return whether a received packet comes from the drive."""

    def objection(self) -> str | None:
        """Say why the drive cannot be driven, if its replies have shown a reason."""


class DriveConfig(NamedTuple):
    """What a robot file says of one drive's place on its link."""

    joint: str
    family: Family
    id: int
    reply_id: int
    identity: int | None
    model: str = ""  # a key of the family's `models`


@dataclass(frozen=True)
class LinkConfig:
    """One entry under `buses` in a robot file, with its drives in the order of the drive table."""

    name: str
    drives: Sequence[DriveConfig]
    interface: str
    channel: str
    bitrate: int
    data_bitrate: int | None
    usb_port: str | None
    options: Mapping[str, Any]
    period_ns: int = 0  # of the servo
    carries_imu: bool = False


class LinkMemory(NamedTuple):
    """The shared memory that a robot's links need."""

    codec: Codec
    inbox: Packets  # with room for all that one tick can receive
    outbox: Packets  # one row for each packet that a tick can send
    extra_packets_per_s: int  # the most that may arrive beside one for each packet sent


# Opens what a fork cannot inherit, for this transport and until the stack closes. The supervisor calls it
# with False, and then the servo's process with True.
Join = Callable[[Any, ExitStack, bool], None]


class OpenLinks(NamedTuple):
    """File descriptors that the servo's process must keep."""

    descriptors: list[int]  # one for each link
    claims: list[int]  # that keep other programs off the links
    join: Join | None = None
    clock: WaitingClock | None = None  # of a simulation at the other end, in place of the wall clock


class LinkDriver(ABC):
    """One kind of link. Problems and refusals begin with the robot file's field that they concern."""

    name: str
    lost_reason = "closed"  # shown for a lost link that has no error number
    has_remote = False  # a remote control whose buttons come in its packets
    is_factory_built = False  # the robot's maker has fixed each joint's motor, sign and zero

    def address_problems(self, config: LinkConfig) -> Iterator[str]:
        """Yield each reason why these drives cannot share the link."""
        owners: dict[int, str] = {}
        for drive in config.drives:
            if (other := owners.setdefault(drive.id, drive.joint)) != drive.joint:
                yield (
                    f"joints.{drive.joint}.id: {drive.id} on bus {config.name} is also joints.{other}.id; "
                    "change one"
                )

    def gaps(self, config: LinkConfig) -> tuple[str, ...]:
        """Return what the link cannot guarantee beside its drives' gaps, as keys of `GAPS`."""
        return ()

    @abstractmethod
    def busy_ns(self, config: LinkConfig) -> int:
        """Return how long one tick's commands and replies occupy the link."""

    def max_load(self, config: LinkConfig) -> float:
        """Return the share of each tick that `busy_ns` may be."""
        return MAX_LOAD

    def rate_problems(self, configs: Sequence[LinkConfig], servo_hz: float) -> Iterator[str]:
        """Yield each reason why the links cannot keep this rate."""
        for config in configs:
            busy_ns, limit = self.busy_ns(config), self.max_load(config)
            if (load := busy_ns / round(SECOND / servo_hz)) > limit:
                yield (
                    f"buses.{config.name}: {len(config.drives)} drives at {servo_hz:g} Hz and "
                    f"{config.bitrate} bit/s load the bus to {load:.0%} (limit {limit:.0%}); "
                    f"set servo_hz to {highest_rate_hz(busy_ns, limit)} or less, or use more buses"
                )

    @abstractmethod
    def allocate(self, configs: Sequence[LinkConfig], period_ns: int) -> LinkMemory:
        """Allocate the codec and the packets. This must be quick, and open nothing."""

    def load_family(self, drive: Drive, family: Family) -> None:  # noqa: B027
        """Compile any code of the drive's family that the codec calls."""

    def leads_to_simulator(self, config: LinkConfig) -> bool:
        """Return True only if no real drive can be at the other end."""
        return False

    @abstractmethod
    def open(self, configs: Sequence[LinkConfig], stack: ExitStack) -> OpenLinks:
        """Open the links until `stack` closes, or raise `Refused`."""

    @abstractmethod
    def transport(self, codec: Any, inbox: Packets, outbox: Packets, descriptors: Sequence[int]) -> Transport:
        """Build the transport. With no descriptors it is only compiled, and never called."""

    def lost_frames(self, counts: Sequence[tuple[int, int]], ticks: int, period_ns: int) -> int:
        """Return how many frames were lost, from the requests that each drive got and its replies."""
        return sum(max(0, sent - heard - IN_FLIGHT) for sent, heard in counts)

    def explain_silence(self, codec: Any) -> str | None:
        """Say why a drive was not heard and what to check, in place of the advice for a CAN bus."""
        return None

    def advise_on_silence(self, codec: Any, number: int, config: LinkConfig, usual: str) -> str:
        """Return the advice for a silent drive on the link of this number, in place of the `usual` one."""
        return self.explain_silence(codec) or usual

    def explain_loss(self, config: LinkConfig, error_number: int) -> tuple[str, str] | None:
        """Return why a link is lost and what to do, if more is known than the error number tells."""
        return None

    def advise(self, config: LinkConfig, cause: str) -> str | None:
        """Return the advice for a fault, by its name in a summary, if the usual one does not fit the link."""
        return None

    def remote(self, codec: Any) -> Callable[[], PadReading]:
        """Return a function that reads the remote control as a gamepad, if the link `has_remote`."""
        raise NotImplementedError

    @abstractmethod
    def probe(self, family: Family, drive: Drive) -> DriveProbe:
        """Return a probe that keeps what it learns in `drive`."""
