"""Shows what set-up has found as changes to the robot file, and writes them."""

from collections.abc import Callable
from pathlib import Path

from spinal.calibration.file_edits.robot_document import Change, RobotDocument, changes_for
from spinal.calibration.session.findings import StepFindings
from spinal.calibration.setup.adapter import Adapter
from spinal.calibration.step_runner import describe
from spinal.robot.robot_file import Robot

UNUSED_CHANNEL = "none-{bus}"


class FileChanges:
    """A robot file, and the changes that were made to it."""

    def __init__(self, path: Path, echo: Callable[[str], None]) -> None:
        self._document, self._echo = RobotDocument(path), echo
        self.changes: list[Change] = []  # written or only proposed
        self.backup: Path | None = None

    @property
    def robot(self) -> Robot:
        return self._document.robot

    def write(self, findings: StepFindings, accept: Callable[[], bool]) -> bool:
        """Show and write the changes, if there are any. Return False if they are declined."""
        if (changes := self.show(findings)) and not accept():
            return False
        self.store(changes)
        return True

    def show(self, findings: StepFindings) -> list[Change]:
        if changes := changes_for(self.robot, findings, real=not self.robot.is_simulated):
            self.changes += changes
            self._echo("\n".join(describe(changes)))
        return changes

    def store(self, changes: list[Change]) -> None:
        if changes:
            self._document.apply(changes)
            self.backup = self._document.save() or self.backup

    def add_adapters(self, findings: StepFindings, adapters: dict[str, Adapter], guessed: set[str]) -> None:
        """Add what puts each of these buses on its adapter."""
        # Only `wiring` can tell which limb a guessed adapter leads to. Confirming the channel must not do.
        for name, joint in self.robot.joints.items():
            if joint.bus in guessed:
                findings.rough["joints", name, "bus"] = joint.bus
        for bus, entry in self.robot.buses.items():
            if adapter := adapters.get(bus):
                channel = findings.rough if bus in guessed else findings.values
                channel["buses", bus, "channel"] = adapter.channel
                findings.values["buses", bus, "interface"] = adapter.interface
                if adapter.usb_port or entry.usb_port:
                    findings.values["buses", bus, "usb_port"] = adapter.usb_port
                if entry.options and adapter.interface != entry.interface:
                    findings.values["buses", bus, "options"] = {}
            elif any(each.channel == entry.channel for each in adapters.values()):
                findings.rough["buses", bus, "channel"] = UNUSED_CHANNEL.format(bus=bus)
