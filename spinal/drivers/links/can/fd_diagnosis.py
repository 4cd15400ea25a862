"""Says in words why drives that can be set to classic CAN or to CAN FD are not heard."""

from spinal.drivers.can_fd import FD_BITRATE
from spinal.drivers.links.can import frame_timing
from spinal.drivers.links.link import LinkConfig


def explain_damaged_replies(config: LinkConfig) -> str | None:
    """Name the likely cause of replies that arrive damaged, if the bus's drives have a choice of rates."""
    if not frame_timing.may_use_fd(config):
        return None
    where, seen = f"buses.{config.name}", f"Frames arrive damaged on {config.channel}"
    if not (stated := frame_timing.data_bitrate(config)):
        return (
            f"{seen}, as they do when drives that are set to CAN FD answer on a classic bus. Add "
            f"data_bitrate: {FD_BITRATE} to {where}, use an adapter that has CAN FD, and run "
            "`spinal doctor`. If the drives are classic, check both terminators and their bit rate."
        )
    others = [rate for _, rate in frame_timing.fd_profile(config).optional_rates if rate != stated]
    return (
        f"{seen}, so a drive is probably set to classic CAN, or to another data rate than {stated} bit/s "
        f"({', '.join(map(str, others))}). Correct {where}.data_bitrate, and run `spinal doctor`, which "
        "checks the bit timing. Check both terminators too."
    )


def hint_for_silence(config: LinkConfig) -> str | None:
    """Name CAN FD as one possible cause of silence. Many adapters report no damaged frames."""
    if not frame_timing.may_use_fd(config):
        return None
    if stated := frame_timing.data_bitrate(config):
        return f"A drive that is set to another data rate than {stated} bit/s is not heard either."
    return (
        "A drive that is set to CAN FD, as OpenArm's are, is not heard on a classic bus; "
        f"it needs buses.{config.name}.data_bitrate, and an adapter that has CAN FD."
    )
