"""Writes the systemd unit file, and sends systemd the service's notices."""

import os
import pwd
import re
import shlex
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from spinal.common.errors import Refused
from spinal.common.files import write_keeping_backup
from spinal.drivers.links.can import ip_link
from spinal.drivers.links.link import LinkConfig
from spinal.service.unit_devices import UnitDevices

UNIT = """\
[Unit]
Description=Spinal robot runtime
# The service itself waits for a device that is missing, so none is required here.
After=network.target{link_units}
StartLimitIntervalSec=0

[Service]
Type=notify
User={user}
{groups}{before}ExecStart={command}
Restart=always
RestartSec=2
# Fed only while the servo ticks. Every process gets the signal, and SIGABRT would end the servo as it damps.
WatchdogSec=10
WatchdogSignal=SIGTERM
# After an upgrade, a small ARM board compiles for minutes.
TimeoutStartSec=1800
TimeoutStopSec=30
LimitRTPRIO=49
LimitNICE=-10
LimitMEMLOCK=infinity
# An uploaded file that takes too much memory costs only the process that tries it.
OOMPolicy=continue
NoNewPrivileges=yes
{environment}
[Install]
WantedBy=multi-user.target
"""
COMPILE_FIRST = """\
# If this fails, the service still starts, and compiles or reports the problem itself.
ExecStartPre=-{command}
"""
LINK_UNIT = """\
[Unit]
Description=CAN interface {channel} for Spinal
BindsTo={device}
After={device}

[Service]
Type=oneshot
RemainAfterExit=yes
{commands}
[Install]
# It runs at boot, and whenever the adapter is plugged in.
WantedBy={device}
"""
FALLBACK_USER = "spinal"
SYSTEM_UNITS = Path("/etc/systemd/system")


def write_unit(
    path: Path,
    arguments: Sequence[str],
    user: str | None = None,
    devices: UnitDevices | None = None,
    compile_arguments: Sequence[str] = (),
) -> list[str]:
    """Write a unit that runs `spinal serve` with these arguments, and one beside it for each CAN interface.

    `compile_arguments` make it run `spinal compile` first.
    Return the commands that install and enable them.
    """
    devices = devices or UnitDevices()
    if not re.fullmatch(r"[\w.-]+\.service", path.name, re.ASCII):
        raise Refused(f"{path}: a unit's name has letters, digits, _ . and -, as in spinal.service")
    if re.search(r"""["'\\$\x00-\x1f\x7f]""", sys.executable):
        raise Refused(f"{sys.executable}: systemd cannot run a program there; install Spinal in a plain path")
    own = _account_of(os.geteuid())
    user = user or (own if own and os.geteuid() else os.environ.get("SUDO_USER", "").strip() or FALLBACK_USER)
    uid = _uid_of(user)
    if uid == 0 or not re.fullmatch(r"[A-Za-z_][\w.-]{0,30}", user, re.ASCII):
        raise Refused(f"--user {user}: should be the name of an account other than root")
    state = os.environ.get("XDG_STATE_HOME") if user == own else None  # or `spinal ctl` would look elsewhere
    dds_home = os.environ.get("CYCLONEDDS_HOME")
    variables = {"XDG_STATE_HOME": state, "CYCLONEDDS_HOME": dds_home and Path(dds_home).absolute()}
    environment = "".join(
        f"Environment={_quoted(f'{key}={each}')}\n" for key, each in variables.items() if each
    )
    links = {path.with_stem(f"{path.stem}-{each.channel}"): _link_unit(each) for each in devices.interfaces}
    unit = UNIT.format(
        link_units="".join(f" {each.name}" for each in links),
        user=user,
        groups="".join(f"SupplementaryGroups={group}\n" for group in devices.groups),
        before=COMPILE_FIRST.format(command=_command("compile", compile_arguments))
        if compile_arguments
        else "",
        command=_command("serve", arguments),
        environment=environment,
    )
    units = links | {path: unit}
    for file, text in units.items():
        write_keeping_backup(file, text.encode())
    steps = [f"sudo useradd --system --create-home {user}"] if uid is None else []
    if path.resolve().parent != SYSTEM_UNITS:
        steps.append(shlex.join(["sudo", "cp", "--", *map(str, units), str(SYSTEM_UNITS)]))
    return [*steps, shlex.join(["sudo", "systemctl", "enable", "--now", *(file.name for file in units)])]


def _command(name: str, arguments: Sequence[str]) -> str:
    words = [sys.executable, "-m", "spinal", name, *arguments]
    return " ".join(_quoted(word.replace("$", "$$")) for word in words)


def _link_unit(config: LinkConfig) -> str:
    """Return a unit that sets up a SocketCAN interface. It is started even if it refuses a setting."""
    down, change, up = (" ".join(shlex.split(each)[1:]) for each in ip_link.link_commands(config))
    device = "sys-subsystem-net-devices-" + config.channel.replace("-", r"\x2d") + ".device"
    commands = f"ExecStart={down}\nExecStart=-{change}\nExecStart={up}\n"
    return LINK_UNIT.format(channel=config.channel, device=device, commands=commands)


def _quoted(word: str) -> str:
    """Quote a word by systemd.syntax(7). Any byte that could be special is given by its number."""
    escaped = re.sub(rb"""[^ -~]|["'\\]""", lambda found: b"\\x%02x" % found[0][0], os.fsencode(word))
    return '"' + escaped.decode().replace("%", "%%") + '"'


def _account_of(uid: int) -> str | None:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return None


def _uid_of(user: str) -> int | None:
    with suppress(KeyError):
        return pwd.getpwnam(user).pw_uid
    return None


def notify(notice: str) -> None:
    """Send systemd a notice, as sd_notify(3) does. Without systemd it does nothing."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            target = "\0" + address[1:] if address.startswith("@") else address
            channel.sendto(notice.encode(errors="replace"), socket.MSG_DONTWAIT, target)
