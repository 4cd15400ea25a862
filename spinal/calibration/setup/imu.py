"""The IMU's part of `spinal setup`."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from spinal.calibration.session.findings import StepFindings
from spinal.calibration.setup.device_writes import DeviceWriter
from spinal.common.errors import Refused
from spinal.drivers.imu_setup.line import SetupLine, open_line
from spinal.drivers.imu_setup.listening import USUAL_BAUDS, HeardImu, find_imus
from spinal.drivers.imu_setup.makes import CONFIGURATORS, ask_for
from spinal.drivers.imu_setup.settings import BAUD, RATE, ImuConfigurator, ImuWishes, Values, carries
from spinal.drivers.registry import IMUS
from spinal.drivers.usb_ports import UsbPort
from spinal.robot.device_entries import ImuEntry
from spinal.robot.robot_file import Robot

XSENS_VENDOR = 0x2639
LEAST_HZ = 50  # unless the owner states less; few policies are slower


def listen_for_imus(robot: Robot, ports: Sequence[UsbPort], is_simulated: bool = False) -> list[HeardImu]:
    """Return the IMUs on these ports, and on a confirmed `imu.port` that is not USB.

    Only a port that is known to be an IMU's is sent anything, and only if no IMU is heard.
    """
    paths = [port.path for port in ports]
    known = {port.path: "xsens" for port in ports if port.vendor_id == XSENS_VENDOR}
    if (entry := robot.imu) and entry.driver in CONFIGURATORS and "port" not in entry.guessed:
        listed = [port.path for port in ports if port.is_at(entry.port)]
        if not listed and not is_simulated:
            paths.append(entry.port)
        elif listed and _is_stable(entry.port):  # the name ttyUSB0 may have passed to a CAN adapter
            known.setdefault(listed[0], entry.driver)
    found = find_imus(paths)
    for path, make in known.items():
        if not found:
            with suppress(Refused), open_line(path, USUAL_BAUDS[0]) as line:
                found += filter(None, [ask_for(line, make)])
    return found


def _is_stable(path: str) -> bool:
    return "/by-id/" in path


def set_up_imu(robot: Robot, heard: Sequence[HeardImu], writer: DeviceWriter) -> StepFindings:
    """Configure the robot's IMU, and return the values for the robot file. A failure is a problem."""
    if not (entry := robot.imu) or entry.driver not in CONFIGURATORS:
        return StepFindings()
    try:
        imu = _the_robots(entry, heard)
        with open_line(imu.port, imu.baud) as line:
            return configure(line, imu.make, entry, writer)
    except Refused as refusal:
        return StepFindings(problems=[f"imu: {refusal}"])


def _the_robots(entry: ImuEntry, heard: Sequence[HeardImu]) -> HeardImu:
    usable = [imu for imu in heard if imu.is_supported]
    stated = None if "port" in entry.guessed else os.path.realpath(entry.port)
    usable = [imu for imu in usable if os.path.realpath(imu.port) == stated] or usable
    if len(usable) == 1:
        return usable[0]
    found = "; ".join(f"{imu.port} has {imu.describe()}" for imu in usable or heard)
    if usable:
        raise Refused(f"there are several: {found}. Unplug those that are not the robot's")
    raise Refused(
        f"{found or 'none is heard on any USB serial port'}. Connect one from HiPNUC, WitMotion or Xsens, "
        "and close any program that has its port open. If its port is not USB, state and confirm imu.port"
    )


def configure(line: SetupLine, make: str, entry: ImuEntry, writer: DeviceWriter) -> StepFindings:
    """Give the IMU on this line the settings that it lacks, and measure its stream."""
    configurator, wishes = CONFIGURATORS[make](line), _wishes(entry, make)
    old = configurator.read()
    new = configurator.choose(old, wishes)
    device = f"{configurator.model} on {line.port}"
    found = writer.apply_together(device, old, new, lambda: _write_whole(configurator, old, new))
    findings = StepFindings(values={("imu", "driver"): make, ("imu", "port"): line.port})
    if make != entry.driver:  # another IMU, with other axes
        findings.rough["imu", "mount_rpy_deg"] = list(entry.mount_rpy_deg)
        if any(entry.gyro_bias_rad_s):
            findings.rough["imu", "gyro_bias_rad_s"] = [0.0, 0.0, 0.0]
    if found is None:
        findings.problems.append(f"imu: the {device} was left as it is, at {old[RATE]} Hz")
        return findings
    findings.details.update(model=configurator.model, **found)
    baud, rate_hz = int(found[BAUD]), int(found[RATE])
    family = IMUS.find(make)
    is_fast_enough = min(LEAST_HZ, int(new[RATE])) <= rate_hz <= family.max_rate_hz
    if not (is_fast_enough and carries(baud, rate_hz, family.sample_bytes)):
        findings.problems.append(
            f"imu: the {device} sends {rate_hz} samples a second at {baud} baud, and not {new[RATE]}; "
            "switch it off and on, and run `spinal setup` again"
        )
        return findings
    findings.values.update({("imu", "baud"): baud, ("imu", "rate_hz"): rate_hz})
    findings.notes.append(f"The {device} sends {rate_hz} samples a second at {baud} baud.")
    findings.notes.extend(
        f"Its {name} is {found.get(name)}, as it did not take {value}."
        for name, value in new.items()
        if found.get(name) != value
    )
    return findings


def _wishes(entry: ImuEntry, make: str) -> ImuWishes:
    """Return the rate and baud that the owner has stated for this make."""
    stated = entry.model_fields_set - set(entry.guessed) if entry.driver == make else set()
    return ImuWishes(entry.rate_hz if "rate_hz" in stated else None, entry.baud if "baud" in stated else None)


def _write_whole(configurator: ImuConfigurator, old: Values, new: Values) -> Values:
    """Write and read back. Ctrl+C waits for the write, which would otherwise be lost at power-off."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(configurator.write, old, new).result()
    return configurator.read()
