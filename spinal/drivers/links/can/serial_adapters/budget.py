"""The rates that serial adapters can keep: each one's line, and the processor time that all of them take."""

from collections.abc import Iterator, Sequence

from spinal.common.libc import SECOND
from spinal.drivers.links.can import frame_timing
from spinal.drivers.links.can.serial_adapters.table import ADAPTERS, SLCAN, port_and_baud
from spinal.drivers.links.link import LinkConfig
from spinal.drivers.links.load_limit import MAX_LOAD, highest_rate_hz
from spinal.drivers.serial_port import BITS_PER_SERIAL_BYTE

HOST_LOAD = 0.5  # of one core, for all serial adapters together
ASKED_BY_REMOTE_FRAMES = ("odrive",)


def _line_baud(config: LinkConfig) -> int:
    adapter = ADAPTERS.get(config.interface)
    stated = port_and_baud(config.channel, config.options.get("tty_baudrate"))[1]
    return adapter.line_baud(stated) if adapter else 0


def line_ns(config: LinkConfig) -> int:
    """Return how long one tick occupies the busier direction of a bus's serial line, or 0 if it has none."""
    if not (baud := _line_baud(config)):
        return 0
    adapter, sent, received = ADAPTERS[config.interface], 0, 0
    for drive in config.drives:
        for index, (length, _) in enumerate(drive.family.traffic(drive.id)):
            if index < drive.family.frames_per_tick:
                sent += adapter.bytes_out[0] + adapter.bytes_out[1] * length
            else:
                received += adapter.bytes_in[0] + adapter.bytes_in[1] * length
    return max(sent, received) * BITS_PER_SERIAL_BYTE * SECOND // baud


def _host_ns(configs: Sequence[LinkConfig]) -> int:
    serial = (config for config in configs if config.interface in ADAPTERS)
    return sum(ADAPTERS[config.interface].host_ns * len(config.drives) for config in serial)


def highest_servo_hz(configs: Sequence[LinkConfig]) -> int:
    """Return the highest round rate that all buses, their lines and the host can keep."""
    loads = [(frame_timing.busy_ns(config), frame_timing.max_load(config)) for config in configs]
    loads += [*((line_ns(config), MAX_LOAD) for config in configs), (_host_ns(configs), HOST_LOAD)]
    return min(highest_rate_hz(busy_ns, limit) for busy_ns, limit in loads if busy_ns)


def adapter_problems(config: LinkConfig) -> Iterator[str]:
    """Yield each reason why a bus's adapter cannot carry its drives at any rate."""
    if (adapter := ADAPTERS.get(config.interface)) is None:
        return
    # python-can's slcan takes other bit rates as registers.
    bitrate = 0 if adapter == SLCAN and "btr" in config.options else config.bitrate
    if problem := adapter.bitrate_problem(bitrate, frame_timing.data_bitrate(config)):
        yield problem
    families = {drive.family.name for drive in config.drives}
    for name in sorted(families.intersection(() if adapter.has_remote_frames else ASKED_BY_REMOTE_FRAMES)):
        yield (
            f"{name} drives need remote frames, which the {adapter.title} is not known to send; "
            "use another adapter"
        )


def rate_problems(configs: Sequence[LinkConfig], servo_hz: float) -> Iterator[str]:
    """Yield each reason why the serial adapters cannot keep this rate. All advise one that suits all."""
    period_ns = round(SECOND / servo_hz)
    for config in configs:
        if (load := line_ns(config) / period_ns) > MAX_LOAD:
            adapter, baud = ADAPTERS[config.interface], _line_baud(config)
            other_fix = "use more adapters" if baud == adapter.line_baud(0) else "raise the baud"
            yield (
                f"buses.{config.name}: {baud} baud is too slow for {len(config.drives)} drives at "
                f"{servo_hz:g} Hz: they load the {adapter.title}'s serial line to {load:.0%} (limit "
                f"{MAX_LOAD:.0%}); set servo_hz to {highest_servo_hz(configs)} or less, or {other_fix}"
            )
    if (load := _host_ns(configs) / period_ns) > HOST_LOAD:
        serial = [config for config in configs if config.interface in ADAPTERS]
        kinds = " and ".join(dict.fromkeys(config.interface for config in serial))
        yield (
            f"servo_hz: reading {sum(len(config.drives) for config in serial)} drives over {kinds} at "
            f"{servo_hz:g} Hz takes {load:.0%} of a core (limit {HOST_LOAD:.0%}); "
            f"set it to {highest_servo_hz(configs)} or less, or use SocketCAN adapters"
        )
