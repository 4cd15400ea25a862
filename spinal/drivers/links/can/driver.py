"""The `LinkDriver` for CAN, which joins the other modules of this folder."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from spinal.common import indirect_calls
from spinal.common.records import as_array, fill, shared_zeros, table
from spinal.drivers.drive import Drive
from spinal.drivers.family import CAN, Family
from spinal.drivers.frames import Frame
from spinal.drivers.links.can import (
    adapter_health,
    addresses,
    echoes,
    fd_diagnosis,
    frame_timing,
    open_buses,
    socket_batches,
)
from spinal.drivers.links.can.codec import CanCodec
from spinal.drivers.links.can.memory import CanBus, SentFrames
from spinal.drivers.links.can.probes import ProbedDrive
from spinal.drivers.links.can.serial_adapters import budget
from spinal.drivers.links.can.transport import CanTransport, SendBacklog
from spinal.drivers.links.link import LinkConfig, LinkDriver, LinkMemory, OpenLinks, Packets

FULL_BUS_FRAMES_PER_S = 8192


class CanDriver(LinkDriver):
    """CAN buses. Each drive has frames of its own, which its `Family` encodes and decodes."""

    name = CAN
    lost_reason = "bus-off"

    def address_problems(self, config: LinkConfig) -> Iterator[str]:
        return addresses.address_problems(config)

    def busy_ns(self, config: LinkConfig) -> int:
        return max(frame_timing.busy_ns(config), budget.line_ns(config))

    def max_load(self, config: LinkConfig) -> float:
        return frame_timing.max_load(config)

    def rate_problems(self, configs: Sequence[LinkConfig], servo_hz: float) -> Iterator[str]:
        for config in configs:
            yield from frame_timing.fd_problems(config)
            yield from (f"buses.{config.name}.interface: {each}" for each in budget.adapter_problems(config))
        # The adapters' problems advise a rate that suits the buses too.
        yield from [*budget.rate_problems(configs, servo_hz)] or super().rate_problems(configs, servo_hz)

    def allocate(self, configs: Sequence[LinkConfig], period_ns: int) -> LinkMemory:
        adapter_health.forget_closed()
        families = [drive.family for config in configs for drive in config.drives]
        counts = [family.frames_per_tick for family in families]
        codec = CanCodec(
            table(CanBus, len(configs)),
            shared_zeros(len(counts), int),
            shared_zeros(len(counts), int),
            table(SentFrames, sum(counts)),
        )
        codec.frames_per_tick[:] = counts
        codec.has_choice_of_fd[:] = [bool(family.fd.optional_rates) for family in families]
        outbox, first = table(Frame, sum(counts)), 0
        for number, (bus, config) in enumerate(zip(codec.buses, configs, strict=True)):
            count = frame_timing.frames_per_tick(config)
            fill(bus, first_frame=first, frame_count=count, trial_length=echoes.trial_length(period_ns))
            bus.format.expects_fd = frame_timing.may_use_fd(config) and bool(config.data_bitrate)
            as_array(outbox)["bus"][first : first + count] = number
            first += count
        inbox = table(Frame, len(configs) * (socket_batches.RECEIVE_LIMIT + 1))
        return LinkMemory(codec, inbox, outbox, FULL_BUS_FRAMES_PER_S)

    def load_family(self, drive: Drive, family: Family) -> None:
        drive.encoder = indirect_calls.address_of(family.encode, Drive, Frame, int)
        drive.decoder = indirect_calls.address_of(family.decode, Drive, Frame)

    def leads_to_simulator(self, config: LinkConfig) -> bool:
        return config.interface == open_buses.UNIX

    def open(self, configs: Sequence[LinkConfig], stack: ExitStack) -> OpenLinks:
        open_buses.refuse_swappable(configs)
        opened = [open_buses.claim_and_open(config, stack) for config in configs]
        return OpenLinks([bus.fileno() for bus, _ in opened], [claim.fileno() for _, claim in opened])

    def transport(
        self, codec: CanCodec, inbox: Packets, outbox: Packets, descriptors: Sequence[int]
    ) -> CanTransport:
        ports = table(socket_batches.BusSocket, len(codec.buses))
        for bus, descriptor in enumerate(descriptors):
            fill(ports[bus], descriptor=descriptor, bus=bus)
        return CanTransport(
            codec.buses,
            ports,
            table(SendBacklog, len(codec.buses)),
            socket_batches.batch_around(inbox, stamped=True),
            socket_batches.batch_around(outbox, stamped=False),
        )

    def advise_on_silence(self, codec: CanCodec, number: int, config: LinkConfig, usual: str) -> str:
        state = codec.buses[number].format
        if state.damaged_frames and (cause := fd_diagnosis.explain_damaged_replies(config)):
            return cause
        if cause := adapter_health.explain_silence(config):
            usual = cause
        hint = None if state.has_replies else fd_diagnosis.hint_for_silence(config)
        return f"{usual} {hint}" if hint else usual

    def explain_loss(self, config: LinkConfig, error_number: int) -> tuple[str, str] | None:
        return adapter_health.explain_loss(config, has_failed=error_number != 0)

    def probe(self, family: Family, drive: Drive) -> ProbedDrive:
        return ProbedDrive(family, drive)


DRIVER = CanDriver()
