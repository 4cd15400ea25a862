"""A drive family from another package describes its own scan."""

import dataclasses
from collections import Counter

import pytest

from spinal.calibration.steps.bus_scan import scan_buses
from spinal.calibration.steps.scan_step import scan
from spinal.common.errors import Refused
from spinal.drivers import damiao, odrive
from spinal.drivers.family import Model
from spinal.drivers.registry import DRIVES
from spinal.drivers.scan import Scan
from spinal.sim_harness.emulators.registry import EMULATED_DRIVES
from tests.calibration.miswired_turntable import bench_of, joints, robot_of
from tests.support.drive_families import fitted

ONE_BUS = {"buses": {"right": None}, **joints(shoulder=None, wheel=None)}
A60 = {"A60": Model(position_rad=12.5, speed_rad_s=50, torque_nm=60, kp=500, kd=5)}
ACME = {"drive": "acme/A60"}


@pytest.fixture
def install(monkeypatch):
    def install(base=damiao.FAMILY, **changes):
        family = dataclasses.replace(base, **{"name": "acme", "models": A60, **changes})
        monkeypatch.setitem(DRIVES._loaded, "acme", family)
        monkeypatch.setitem(EMULATED_DRIVES._loaded, "acme", EMULATED_DRIVES.find(base.name))

    return install


class SilentBuses:
    def __init__(self):
        self.sent, self.damaged = [], Counter()

    def send(self, bus, frame):
        self.sent.append(frame)

    def wait(self):
        return []


def found(findings):
    return [
        (each["family"], each["id"], each["joint"]) for each in findings.details["buses"]["left"]["drives"]
    ]


@pytest.mark.slow
@pytest.mark.parametrize("wrist", ["acme/A60", "damiao/DM8009"])
def test_a_plug_in_that_shares_a_protocol_is_found_once_under_its_own_name(install, wrist):
    install()
    findings = scan(bench_of(robot_of(ONE_BUS, joints(elbow=ACME, wrist={"drive": wrist}))))
    assert found(findings) == [("acme", 2, "elbow"), (wrist.split("/")[0], 3, "wrist")]
    assert not findings.problems


@pytest.mark.slow
@pytest.mark.parametrize("spare", ["acme/A60", "damiao/DM8009"])
def test_a_spare_drive_belongs_to_the_family_that_has_its_ranges(install, spare):
    install()
    truth = robot_of(ONE_BUS, joints(elbow=ACME, wrist={"drive": spare}))
    findings = scan(bench_of(robot_of(ONE_BUS, joints(elbow=ACME, wrist=None)), truth))
    assert found(findings) == [("acme", 2, "elbow"), (spare.split("/")[0], 3, None)]


@pytest.mark.slow
def test_a_plug_in_inherits_the_heartbeat_and_who_mishears_it(install):
    install(odrive.FAMILY, models=odrive.MODELS)
    findings = scan(bench_of(robot_of(fitted("acme/S1"), ONE_BUS)))
    assert found(findings) == [("acme", 2, "elbow"), ("acme", 3, "wrist")]
    assert findings.details["buses"]["left"]["asked"] == ["acme", "robstride"]


@pytest.mark.slow
def test_joints_of_a_family_without_a_scan_are_named_and_nothing_of_them_is_confirmed(install):
    install(scan=None)
    guessed = ACME | {"guessed": ["bus"]}
    findings = scan(bench_of(robot_of(ONE_BUS, joints(elbow=guessed, wrist=guessed))))
    assert "wrist: NOT SCANNED, since the drive family 'acme' describes no scan" in findings.notes[1]
    assert (findings.values, findings.problems) == ({}, [])


def test_a_bus_of_a_family_without_a_scan_is_sent_nothing(install):
    install(scan=None)
    buses = SilentBuses()
    scan_buses(buses, robot_of(ONE_BUS, joints(elbow=ACME, wrist=ACME)), ["left"])
    assert buses.sent == []


def test_a_scan_whose_step_writes_is_refused_before_that_frame_is_sent(install):
    install(scan=Scan("acme", read_steps=(damiao.SETUP_OPERATIONS.index(damiao.WRITE),), order=0))
    buses = SilentBuses()
    with pytest.raises(Refused, match="'acme': its scan would send a command or write a setting"):
        scan_buses(buses, robot_of(ONE_BUS, joints(elbow=ACME, wrist=ACME)), ["left"])
    assert buses.sent == []
