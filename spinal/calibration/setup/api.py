"""`spinal.setup` and its result."""

import math
import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from spinal.calibration.file_edits.robot_document import Change
from spinal.calibration.session.findings import StepFindings
from spinal.calibration.session.person import Interrupted
from spinal.calibration.session.terminal_person import TerminalPerson, say
from spinal.calibration.setup import adapter_search
from spinal.calibration.setup.adapter import Adapter, AdapterBuses, rate_of
from spinal.calibration.setup.device_writes import DeviceWriter, WriteFailed, WriteRecord, log_path
from spinal.calibration.setup.drive_procedure import DriveProcedure, Prompts
from spinal.calibration.setup.drive_report import report_drives
from spinal.calibration.setup.file_changes import FileChanges
from spinal.calibration.setup.imu import listen_for_imus, set_up_imu
from spinal.calibration.setup.open_adapters import LinkRates, OpenAdapters, run_as_root
from spinal.calibration.setup.support_check import MayFall
from spinal.common.errors import Refused
from spinal.drivers.family import CAN
from spinal.drivers.imu_setup.makes import CONFIGURATORS
from spinal.drivers.links.can.serial_adapters.budget import highest_servo_hz
from spinal.drivers.links.unitree.family import NAME as UNITREE
from spinal.drivers.usb_ports import find_usb_ports, stand_in_folder
from spinal.robot.guesses import next_commands
from spinal.robot.rate_checks import rate_problems
from spinal.robot.robot_file import Robot
from spinal.runtime.doctor.host_files import Host

WAIT_AT_TERMINAL_S, WAIT_UNATTENDED_S, LONGEST_WAIT_S = 900.0, 10.0, 86_400.0
STOPPED = "Stopped. What was written stays, and `spinal setup` goes on from there"
NO_ADAPTER = (
    "no CAN adapter was found; plug one in. For an slcan adapter with another USB ID, or another of "
    "python-can's interfaces, state interface and channel, and take channel out of guessed"
)
INSTEAD = {
    UNITREE: "A Unitree robot's drives and IMU are set up at the factory. Cable this computer to the robot, "
    "then run `spinal doctor {path}`, which checks the network, and `spinal unitree status {path}`."
}
OTHER_LINK = (
    "A {link} link has no adapter or drive that Spinal sets up. Run `spinal doctor {path}` to check it."
)


@dataclass
class Setup:
    """The result of `setup`."""

    adapters: list[dict[str, Any]] = field(default_factory=list)  # each with its bus, or None
    drives: list[dict[str, Any]] = field(default_factory=list)  # each with its joint, or None
    imu: dict[str, Any] | None = None
    writes: list[WriteRecord] = field(default_factory=list)  # to devices
    changes: list[Change] = field(default_factory=list)  # to the robot file
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    log: Path | None = None  # if a device was written to
    backup: Path | None = None  # if the robot file was

    @property
    def ok(self) -> bool:
        return not self.problems

    def as_json(self) -> dict[str, Any]:
        paths = {"log": self.log and str(self.log), "backup": self.backup and str(self.backup)}
        return {"ok": self.ok, **asdict(self), **paths, "written": self.backup is not None}


def setup(
    robot: Path | str,
    *,
    yes: bool = False,
    wait_s: float | None = None,
    ports: Path | str | None = None,
    echo: Callable[[str], None] = say,
    host: Host | None = None,
) -> Setup:
    """Find the adapters, drives and IMU of a robot file, configure new ones, and write down where they are.

    Nothing is enabled. `yes` accepts every write; without it each is asked for at the terminal, if any.
    Only a person at a terminal can allow the search to disable a drive that may hold the robot up.
    `wait_s` is the longest wait for a motor to be plugged in. `ports` is a folder of `spinal sim --factory`.
    """
    if wait_s is not None and not (math.isfinite(wait_s) and 0 <= wait_s <= LONGEST_WAIT_S):
        raise Refused(f"--wait: {wait_s:g} should be from 0 to {LONGEST_WAIT_S:g} seconds")
    file, terminal, result = FileChanges(Path(robot), echo), TerminalPerson(), Setup()
    if (link := file.robot.link_driver.name) != CAN:
        result.notes.append(INSTEAD.get(link, OTHER_LINK).format(link=link, path=robot))
        if not (file.robot.imu and file.robot.imu.driver in CONFIGURATORS):
            echo(result.notes[0])
            return result
    is_attended = terminal.keys is not None
    if wait_s is None:
        wait_s = WAIT_AT_TERMINAL_S if is_attended else WAIT_UNATTENDED_S if yes else 0.0

    def accept(question: str) -> bool:
        if yes or not is_attended:
            echo(f"{question} {'Yes.' if yes else 'No: there is no terminal to ask at, and no --yes.'}")
        return yes or (is_attended and terminal.confirm(question))

    writer = DeviceWriter(log_path(file.robot.path), accept, echo)
    prompts = (
        Prompts(echo, wait_s, terminal.choose, terminal.confirm) if is_attended else Prompts(echo, wait_s)
    )
    link_rates = LinkRates(host or Host(), accept, lambda command: run_as_root(command, is_attended))
    try:
        _set_up_devices(file, writer, prompts, link_rates, stand_in_folder(ports), result)
    except (KeyboardInterrupt, Interrupted):
        result.problems.append(STOPPED)
    result.writes, result.changes, result.backup = writer.records, file.changes, file.backup
    result.log = writer.log if any(each.state != "declined" for each in writer.records) else None
    _summarise(file.robot, result, echo)
    return result


def _set_up_devices(
    file: FileChanges,
    writer: DeviceWriter,
    prompts: Prompts,
    link_rates: LinkRates,
    stand_in: Path | None,
    result: Setup,
) -> None:
    robot = file.robot
    is_simulated = stand_in is not None or robot.is_simulated  # then no device of this computer is opened
    all_ports = find_usb_ports(stand_in) if stand_in or not is_simulated else []
    ports = adapter_search.free_ports(robot, all_ports, result.notes)
    prompts.tell("Looking for adapters, drives and the IMU. Nothing is enabled.")
    imus = listen_for_imus(robot, ports, is_simulated=stand_in is not None)
    imu = set_up_imu(robot, imus, writer)
    result.imu = imu.details or None
    _take(imu, file, writer, result)
    if robot.link_driver.name != CAN:
        return
    ports = [port for port in ports if not any(port.is_at(each.port) for each in imus)]
    adapters = list(adapter_search.serial_adapters(robot, ports, result.notes))
    if not is_simulated:
        adapters += adapter_search.socketcan_adapters(robot, link_rates.host)
    if stand_in is None:
        adapters += list(adapter_search.stated_adapters(robot, all_ports, adapters))
    for adapter in adapters:
        prompts.tell(f"Found a {adapter.title} at {adapter.channel}.")
    with ExitStack() as stack:
        stack.callback(lambda: link_rates.restore([each.channel for each in file.robot.buses.values()]))
        buses = OpenAdapters(robot, link_rates, stack, prompts.tell)
        adapters = buses.claim(adapters)
        is_complete = set_up_drives(file, buses, adapters, writer, prompts, result)
        if not is_complete:
            result.notes += buses.failures.values()
    if not adapters:
        result.problems.append(NO_ADAPTER)


def set_up_drives(
    file: FileChanges,
    buses: AdapterBuses,
    adapters: Sequence[Adapter],
    writer: DeviceWriter,
    prompts: Prompts,
    result: Setup,
) -> bool:
    """Set up the drives behind these adapters, add to `result`, and return whether all are ready."""
    if not adapters:
        return False
    procedure = DriveProcedure(file, buses, adapters, writer, prompts)
    try:
        procedure.run()
        findings = report_drives(procedure, buses)
    except MayFall as refusal:
        result.problems.append(str(refusal))
        return False
    except WriteFailed as failure:
        findings = StepFindings(problems=[f"{failure}. Run `spinal setup` again"])
    finally:
        for bus, adapter in procedure.match.adapters.items():  # a search may have left it at another rate
            if (rate := rate_of(file.robot, bus)) in adapter.rates:
                buses.tune(adapter, rate)
    match = procedure.match
    buses_on = {adapter: bus for bus, adapter in match.adapters.items()}
    result.drives = findings.details.get("drives", [])
    result.adapters = [
        {"bus": buses_on.get(each), "interface": each.interface, "channel": each.channel} for each in adapters
    ]
    file.add_adapters(findings, match.adapters, match.guessed)
    if match.guessed and not findings.problems:
        findings.notes.append(
            f"Their drives do not tell the adapters of {' and '.join(sorted(match.guessed))} apart, so those "
            "channels are guesses; `spinal calibrate` finds which limb each leads to."
        )
    _take(findings, file, writer, result)
    if not findings.problems:
        _take(_slower_loop(file.robot), file, writer, result)
        result.problems += rate_problems(file.robot)
    return not findings.problems


def _slower_loop(robot: Robot) -> StepFindings:
    """Lower `servo_hz` to what the adapters that were found can carry."""
    if (highest_hz := highest_servo_hz(robot.link_configs())) >= robot.servo_hz:
        return StepFindings()
    note = f"These adapters carry at most {highest_hz} Hz. For more, use more adapters, or SocketCAN ones."
    return StepFindings({("servo_hz",): highest_hz}, notes=[note])


def _take(findings: StepFindings, file: FileChanges, writer: DeviceWriter, result: Setup) -> None:
    result.notes += findings.notes
    result.problems += findings.problems
    if not file.write(findings, lambda: writer.accept(f"Write this to {file.robot.path}?")):
        result.problems.append(
            f"{file.robot.path}: lacks the changes that were shown; accept them, or add --yes"
        )


def _summarise(robot: Robot, result: Setup, echo: Callable[[str], None]) -> None:
    for adapter in result.adapters:
        joints = [
            f"{each['joint'] or '?'} ({each['id']})"
            for each in result.drives
            if each["channel"] == adapter["channel"]
        ]
        echo(f"{adapter['bus'] or 'No bus'} on {adapter['channel']}: {', '.join(joints) or 'no drive'}")
    for line in [*result.notes, *(f"Problem: {each}" for each in result.problems)]:
        echo(line)
    if result.log:
        echo(f"Each write to a device is in {result.log}, with the old value.")
    if result.backup:
        echo(f"Wrote {robot.path}. The earlier file is {result.backup}.")
    if result.ok:
        start = (
            "All devices answer."
            if result.log or result.backup
            else "All devices answer; nothing was changed."
        )
        commands = [each for each in next_commands(robot) if not each.startswith("spinal setup")]
        commands = commands or [f"spinal doctor {shlex.quote(str(robot.path))}"]
        echo("\n  ".join([f"{start} Next:", *commands]))
