"""Finds this computer's USB serial ports and their stable paths, without opening any."""

import contextlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from spinal.common.errors import Refused
from spinal.common.files import make_folder, read_bytes, write_atomically

PORTS_VARIABLE = "SPINAL_PORTS"  # names a simulator's folder, whose ports replace this computer's
SYSTEM_LINKS = Path("/dev/serial")
LOCK_FILES = Path("/run/lock")
LISTING = "ports.json"
MAX_LISTING_BYTES = 64 * 1024
SHORTEST_SERIAL_NUMBER = 6  # without leading zeros; whole batches of cheap chips share one such as 0001


@dataclass(frozen=True)
class UsbPort:
    """A serial port, and what its USB descriptors say."""

    device: str  # such as /dev/ttyACM0
    vendor_id: int = 0
    product_id: int = 0
    manufacturer: str = ""
    product: str = ""
    serial_number: str = ""
    link: str = ""  # `find_usb_ports` sets it, if a link leads to this port after every reboot

    @property
    def path(self) -> str:
        """The name to write in a robot file."""
        return self.link or self.device

    def is_at(self, path: str) -> bool:
        return os.path.realpath(path) == os.path.realpath(self.device)


def stand_in_folder(folder: Path | str | None = None) -> Path | None:
    """Return the simulator's folder in which to look for ports, or None for this computer's own."""
    named = folder or os.environ.get(PORTS_VARIABLE)
    return Path(named).absolute() if named else None


def find_usb_ports(folder: Path | str | None = None) -> list[UsbPort]:
    """Return the USB serial ports of this computer, or those of the `stand_in_folder`."""
    stand_in = stand_in_folder(folder)
    ports = _listed_ports(stand_in) if stand_in else _system_ports()
    links = stand_in / "serial" if stand_in else SYSTEM_LINKS
    return [replace(port, link=_stable_link(port, ports, links)) for port in ports]


def write_stand_in(folder: Path, ports: Sequence[UsbPort]) -> list[UsbPort]:
    """List pseudo-terminals in a folder as USB ports, with links as udev makes them, and return them."""
    for kind in ("by-id", "by-path"):
        make_folder(folder / "serial" / kind, "give another folder")
        for old in filter(Path.is_symlink, (folder / "serial" / kind).glob("usb-*")):
            old.unlink()
    for socket, port in enumerate(ports, 1):
        words = " ".join(filter(None, (port.manufacturer, port.product, port.serial_number)))
        name = words.replace(" ", "_").replace("/", "_")
        for link in (f"by-id/usb-{name}-if00", f"by-path/usb-0:{socket}:1.0"):
            (folder / "serial" / link).unlink(missing_ok=True)  # of two equal names, udev keeps the last
            (folder / "serial" / link).symlink_to(port.device)
    write_atomically(folder / LISTING, json.dumps([asdict(port) for port in ports], indent=1).encode())
    return find_usb_ports(folder)


def user_of(device: str) -> str | None:
    """Name another program that has a port open. Other users' programs show only by their lock files."""
    target = os.path.realpath(device)
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            files = set(_open_files(process))
            is_emulator = target.startswith("/dev/pts/") and any(name.endswith("/ptmx") for name in files)
            if target in files and int(process.name) != os.getpid() and not is_emulator:
                return _name_of(process)
    with contextlib.suppress(OSError, ValueError):
        return _name_of(Path("/proc", str(int((LOCK_FILES / f"LCK..{Path(target).name}").read_text()))))
    return None


def _open_files(process: Path) -> Iterable[str]:
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(OSError):
            yield str(descriptor.readlink())


def _name_of(process: Path) -> str:
    return f"{(process / 'comm').read_text(errors='replace').strip()} (process {process.name})"


def _system_ports() -> list[UsbPort]:
    from serial.tools.list_ports import comports

    return [
        UsbPort(each.device, each.vid, each.pid, *(text or "" for text in texts))
        for each in sorted(comports())
        if each.vid is not None and each.pid is not None
        for texts in [(each.manufacturer, each.product, each.serial_number)]
    ]


def _listed_ports(folder: Path) -> list[UsbPort]:
    fix = f"name the folder of a running `spinal sim --factory`, or unset {PORTS_VARIABLE}"
    try:
        ports = [UsbPort(**each) for each in json.loads(read_bytes(folder / LISTING, MAX_LISTING_BYTES))]
        return [port for port in ports if Path(port.device).exists()]
    except (Refused, ValueError, TypeError, RecursionError, OSError):
        raise Refused(f"{folder}: has no list of simulated ports; {fix}") from None


def _stable_link(port: UsbPort, ports: Sequence[UsbPort], links: Path) -> str:
    """Return the link by serial number if no other device is likely to share it, or else that by socket."""
    is_unique = [other.serial_number for other in ports].count(port.serial_number) == 1
    names_it = is_unique and len(port.serial_number.lstrip("0")) >= SHORTEST_SERIAL_NUMBER
    for kind in ("by-id", "by-path") if names_it else ("by-path",):
        for link in sorted((links / kind).glob("*")):
            if port.is_at(str(link)):
                return str(link)
    return ""
