"""One CAN drive's probes and replies, as its family's `Scan` describes them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from spinal.common.errors import Refused
from spinal.common.records import fill, record
from spinal.drivers.drive import Heard, Objection, Order
from spinal.drivers.family import Family
from spinal.drivers.frames import Frame


@dataclass
class ProbedDrive:
    """A drive that may be at an ID, with what its replies have told so far."""

    family: Family
    drive: Any  # a `Drive`
    answers_in_fd: bool = False

    @property
    def id(self) -> int:
        return int(self.drive.can_id)

    @property
    def read_steps(self) -> tuple[int, ...]:
        return self.family.scan.read_steps if self.family.scan else ()

    def poll(self) -> list[Frame]:
        """Return the frames that ask for the drive's state."""
        self.drive.order = Order.POLL
        frames = [record(Frame) for _ in range(self.family.frames_per_tick)]
        for part, frame in enumerate(frames):
            self.family.encode(self.drive, frame, part)
        return frames

    def probe(self, step: int | None = None) -> list[Frame]:
        """Return the frames for one of the `read_steps`, by default the one that finds the drive."""
        frames = [self._read_request(step)] if self.read_steps else self.poll()
        if not (self.family.scan and self.family.scan.goes_limp):
            self._refuse_commands(frames)
        return frames

    def take_reply(self, frame: Frame, step: int | None = None) -> bool:
        """Return whether the frame answers that probe. If so, keep what it says and its CAN ID."""
        family, drive, expected_id = self.family, self.drive, int(self.drive.reply_id)
        if family.replies != "host" and frame.can_id in family.reply_ids and frame.can_id != drive.can_id:
            drive.reply_id = frame.can_id
        self._go_to(step)
        if family.decode(drive, frame) == (Heard.SETTING if self.read_steps else Heard.FEEDBACK):
            self.answers_in_fd = bool(frame.fd_flags)
            return True
        drive.reply_id = expected_id
        return False

    def objection(self) -> str | None:
        """Say why the drive cannot be driven, if its replies have shown a reason."""
        if self.drive.objection == Objection.SETTING:
            return self.family.objections[int(self.drive.objection_value)]
        return {
            int(Objection.MODE): "is in another control mode; set it with the vendor's tool",
            int(Objection.RANGE): "reports a range that cannot be; set it with the vendor's tool",
        }.get(int(self.drive.objection))

    def _go_to(self, step: int | None) -> None:
        if step is None:
            step = self.read_steps[0] if self.read_steps else 0
        fill(self.drive, setup_step=step, configured=False)

    def _read_request(self, step: int | None) -> Frame:
        frame = record(Frame)
        self._go_to(step)
        self.drive.order = Order.CONFIGURE
        self.family.encode(self.drive, frame, self.family.frames_per_tick - 1)
        return frame

    def _refuse_commands(self, frames: list[Frame]) -> None:
        """A plug-in can inherit a scan that no longer fits its own `encode`."""
        if any(self.family.decode(self.drive.copy(), frame) == Heard.COMMANDER for frame in frames):
            raise Refused(
                f"drive family '{self.family.name}': its scan would send a command or write a setting; "
                "in the package that adds it, list in scan.read_steps only steps that read"
            )


def is_harmless(family: Family, present: Iterable[Family]) -> bool:
    """Return whether drives of the families present would ignore this family's frames."""
    misheard_by = family.scan.misheard_by if family.scan else ()
    return not any(
        set(family.needs) & set(other.mishears) or protocol_of(other) in misheard_by
        for other in present
        if protocol_of(other) != protocol_of(family)
    )


def protocol_of(family: Family) -> str:
    return family.scan.protocol if family.scan else family.name
