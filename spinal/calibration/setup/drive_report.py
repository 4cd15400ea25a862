"""Says what still stands in the way after set-up, and what the robot file should take from the drives."""

from dataclasses import replace

from spinal.calibration.session.findings import StepFindings
from spinal.calibration.setup.adapter import Adapter, AdapterBuses, rate_of
from spinal.calibration.setup.bus_matching import is_new
from spinal.calibration.setup.drive_procedure import DriveProcedure
from spinal.calibration.setup.robstride_settings import RobstrideSettings
from spinal.calibration.setup.survey import FoundDrive
from spinal.calibration.steps.bus_scan import TRIES, models_of
from spinal.calibration.steps.scan_step import COMMANDED, DriveAddress, compare_drive
from spinal.drivers.links.can import fd_diagnosis
from spinal.robot.drive_ratings import lower_rated_torque
from spinal.robot.robot_file import Robot

OTHER_PROTOCOL = (
    "If it is a RobStride that was switched to the MIT protocol, switch it back to the private one with "
    "RobStride's tool; Spinal does not, as other MIT drives would take that frame for a command"
)
CHECK_WIRES = "Check the power, the cable and both terminators, and run `spinal setup` again."
NOT_SEARCHED = "MIT drives, and Damiao drives older than V13, are looked for only at a terminal."
SILENT = {"robstride": "A RobStride that was switched to the CANopen or MIT protocol does not answer either."}


def report_drives(procedure: DriveProcedure, buses: AdapterBuses) -> StepFindings:
    robot, survey = procedure.robot, procedure.survey
    findings = StepFindings(problems=list(procedure.problems), notes=list(procedure.writes.notes))
    findings.problems.extend(f"{channel}: {COMMANDED}" for channel in sorted(survey.commanded))
    joints = {drive.address: joint for joint, drive in procedure.drives.items()}
    compared = StepFindings()
    rows = findings.details["drives"] = []
    for drive in survey.drives:
        joint, rate = joints.get(drive.address), procedure.own_rate(drive)
        about = {"joint": joint, "family": drive.probed.family.name, "id": drive.probed.id}
        rows.append(about | {"channel": drive.adapter.channel, **rate._asdict(), "shared": drive.is_shared})
        if drive.is_shared:
            findings.problems.append(
                f"{drive.adapter.channel}: several {about['family']} drives have ID {drive.probed.id}, "
                "so nothing was written to them; " + _how_to_separate(drive, buses)
            )
        elif joint is None:
            _report_spare(procedure, drive, findings)
        elif rate != (wanted := rate_of(robot, robot.joints[joint].bus)):
            findings.problems.append(
                f"{joint}: its drive is set to {rate}, and buses.{robot.joints[joint].bus} to {wanted}; "
                "change the bus, or the drive with `spinal setup` or the vendor's tool"
            )
        else:
            _compare(robot, joint, drive, buses, compared)
    if not survey.commanded:
        _report_missing(procedure, buses, findings)
    known = set(findings.problems)
    findings.problems.extend(each for each in compared.problems if each not in known)
    findings.notes.extend(compared.notes)
    if not findings.problems:  # an incomplete scan is no ground for changes
        findings.values.update(compared.values)
        findings.rough.update(compared.rough)
    return findings


def _how_to_separate(drive: FoundDrive, buses: AdapterBuses) -> str:
    if drive.settings(buses):
        return "unplug them, run `spinal setup` again, and plug in one at a time as it asks"
    return "give each its own ID with the vendor's tool"


def _compare(
    robot: Robot, joint: str, drive: FoundDrive, buses: AdapterBuses, findings: StepFindings
) -> None:
    """Compare as the scan of calibration does, after taking the model from the drive where it was a guess."""
    entry, found, place = robot.joints[joint], drive.probed, ("joints", joint, "drive")
    if "drive" in entry.guessed:
        models, settings = models_of(found, found.family) or [], drive.settings(buses)
        if len(models) == 1 and not entry.drive_ranges.model_dump(exclude_none=True):
            findings.values[place] = f"{found.family.name}/{models[0]}"
        elif isinstance(settings, RobstrideSettings) and settings.model:
            findings.rough[place] = f"{found.family.name}/{settings.model}"  # the manuals do not promise it
        if told := findings.values.get(place):
            entry = entry.model_copy(update={"drive": told})
            if lower := lower_rated_torque(entry):  # `init` took it from the model that it had guessed
                findings.values["joints", joint, "rated_torque_nm"] = lower
            robot = robot.model_copy(update={"joints": robot.joints | {joint: entry}})
    compare_drive(robot, joint, DriveAddress(entry.bus, found.family.name, found.id), found, findings)


def _report_spare(procedure: DriveProcedure, drive: FoundDrive, findings: StepFindings) -> None:
    robot = procedure.robot
    if any(each is drive for each in procedure.foreign_drives()):
        families = {robot.joints[name].family.name: robot.joints[name].family for name in procedure.missing}
        scans = [family.scan for family in families.values() if family.scan]
        causes = [
            f"If it is a {scan.protocol} drive, it {scan.also_answers[drive.address.protocol]}"
            for scan in scans
            if drive.address.protocol in scan.also_answers
        ]
        if "robstride" in families and drive.address.protocol == "mit":
            causes.append(OTHER_PROTOCOL)
        what = (
            f"{drive.adapter.channel}: the drive at ID {drive.probed.id} speaks the {drive.address.protocol} "
            "protocol, which no joint has"
        )
        findings.problems.append(". ".join([what, *causes, "If it is of that family, correct `drive`"]))
    elif is_new(robot, drive) and procedure.missing:
        if not procedure.problems:
            findings.problems.append(
                f"{drive}: is new, and its joint is not known; connect the others, or use a terminal"
            )
    else:
        findings.notes.append(f"No joint has {drive}, so it was left as it is.")


def _report_missing(procedure: DriveProcedure, buses: AdapterBuses, findings: StepFindings) -> None:
    robot = procedure.robot
    for name in (name for name, entry in robot.joints.items() if not entry.family.scan):
        findings.notes.append(f"{name}: was not looked for, since its drive family describes no scan.")
    for bus, names in robot.joints_by_bus().items():
        missing = [name for name in names if name in procedure.missing]
        for name in list(missing):
            if other := procedure.other_bus_of(name):
                missing.remove(name)
                findings.problems.append(
                    f"{name}: its drive is on {other}; move it to {bus}, or correct its bus"
                )
        if not missing:
            continue
        adapter = procedure.match.adapters.get(bus)
        listed = ", ".join(f"{name} (ID {robot.joints[name].id})" for name in missing)
        if not (adapters := [adapter] if adapter else procedure.free_adapters()):
            findings.problems.append(f"{bus}: no adapter is left for {listed}; plug in one for each bus")
            continue
        hints = [_cause_of_silence(robot, bus, each, buses) for each in adapters]
        hints += [SILENT.get(robot.joints[name].family.name) for name in missing]
        hints += [None if procedure.support.is_confirmed else NOT_SEARCHED]
        advice = " ".join([CHECK_WIRES, *filter(None, dict.fromkeys(hints))])
        findings.problems.append(f"{bus}: no drive answers for {listed}. {advice}")


def _cause_of_silence(robot: Robot, bus: str, adapter: Adapter, buses: AdapterBuses) -> str | None:
    config = replace(robot.link_config(bus), channel=adapter.channel)
    if (rate := rate_of(robot, bus)) not in adapter.rates:
        return f"The {adapter.title} cannot run at {rate}."
    if buses.damaged[adapter.channel] >= TRIES:
        return fd_diagnosis.explain_damaged_replies(config)
    return None if any(each.data_bitrate for each in adapter.rates) else fd_diagnosis.hint_for_silence(config)
