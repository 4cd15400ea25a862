"""Writes every `ip link` command that Spinal prints for a CAN interface."""

import shlex
from collections.abc import Mapping

from spinal.drivers.links.can import frame_timing
from spinal.drivers.links.link import LinkConfig


def set_command(channel: str, *settings: object) -> str:
    return shlex.join(["sudo", "ip", "link", "set", "dev", channel, *map(str, settings)])


def while_down(channel: str, *settings: object) -> tuple[str, ...]:
    """Return the commands that change settings which only an interface that is down takes."""
    change = [set_command(channel, *settings)] if settings else []
    return set_command(channel, "down"), *change, set_command(channel, "up")


def rate_settings(
    config: LinkConfig, widest_jumps: Mapping[str, int] | None = None, has_fixed_timing: bool = False
) -> list[object]:
    """Return the words after `type can` that give a bus its rates, and the timing that its drives need.

    `widest_jumps` has the adapter's limits for `sjw` and `dsjw`, where they are known.
    """
    settings: list[object] = ["bitrate", config.bitrate]
    if not (data_bitrate := frame_timing.data_bitrate(config)):
        return settings
    settings += ["dbitrate", data_bitrate]
    if not has_fixed_timing:
        profile = frame_timing.fd_profile(config)
        for name, phase in ("sjw", profile.arbitration), ("dsjw", profile.data):
            if width := phase.jump_width:
                settings += [name, min(width, (widest_jumps or {}).get(name, width))]
        settings += ["sample-point", profile.arbitration.sample_point]
        settings += ["dsample-point", profile.data.sample_point]
    return [*settings, "fd", "on"]


def link_commands(config: LinkConfig) -> tuple[str, ...]:
    """Return the commands that set up a bus's SocketCAN interface, whatever state it is in."""
    return while_down(config.channel, "type", "can", *rate_settings(config))


def link_command_line(config: LinkConfig) -> str:
    """Return those commands as one line, for a message."""
    return " && ".join(link_commands(config))
