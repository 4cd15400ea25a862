"""The simulator's IMU on a pseudo-terminal: from its factory state to a robot file, and its axes."""

import math
import multiprocessing
import struct
from contextlib import ExitStack, contextmanager

import pytest
from scipy.spatial.transform import Rotation

from spinal.calibration.setup.device_writes import DeviceWriter
from spinal.calibration.setup.imu import listen_for_imus, set_up_imu
from spinal.calibration.steps import imu as imu_step
from spinal.common.errors import Refused
from spinal.drivers.imu_setup.listening import explain_mismatch
from spinal.drivers.usb_ports import UsbPort
from spinal.robot.robot_file import load_robot
from spinal.runtime.doctor.host_files import Host
from spinal.runtime.doctor.ports import check_ports
from spinal.runtime.setup.devices import open_devices
from spinal.sim_harness.emulators import hipnuc, imu
from spinal.sim_harness.simulator import Simulator
from spinal.sim_harness.standalone import Standalone
from spinal.sim_harness.transport.pseudo_terminal import open_pty
from tests.calibration.miswired_turntable import NOISY, bench_of, robot_of

NOSE_FORWARD = {"imu": {"driver": "hipnuc", "mount_rpy_deg": [0, 0, -90]}}


@contextmanager
def new_imu(make, folder):
    with ExitStack() as stack:
        standalone = Standalone(
            Simulator(robot_of({"imu": {"driver": make}}), None), folder, stack, factory=True
        )
        standalone.server.prepare()
        process = multiprocessing.get_context("fork").Process(target=standalone.serve, args=(lambda: True,))
        process.start()
        stack.callback(process.join)
        stack.callback(process.kill)
        yield standalone.endpoints


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("make", "factory_baud", "baud", "rate_hz"),
    [("hipnuc", 115_200, 921_600, 500), ("witmotion", 9600, 115_200, 200), ("xsens", 115_200, 921_600, 400)],
)
def test_a_new_imu_is_named_by_run_and_doctor_and_then_set_up(tmp_path, make, factory_baud, baud, rate_hz):
    with new_imu(make, tmp_path) as endpoints, ExitStack() as stack:
        robot, port = load_robot(endpoints.robot_file), endpoints.imu_port
        guesses = {"driver": "hipnuc", "baud": 921_600, "rate_hz": 500}
        robot = robot.model_copy(
            update={"imu": robot.imu.model_copy(update={**guesses, "guessed": tuple(guesses)})}
        )
        words = f"factory setting of {factory_baud} baud, but .* hipnuc at 921600 baud; run `spinal setup`"
        with ExitStack() as opened, pytest.raises(Refused, match=words):
            open_devices(robot, opened)
        assert [words in each.message for each in check_ports(Host(), robot) if each.check == "imu"] == [True]

        heard = listen_for_imus(robot, [UsbPort(open_pty(stack)[0]), UsbPort(port)])
        findings = set_up_imu(robot, heard, DeviceWriter(tmp_path / "log", lambda _: True, print))
        assert findings.problems == []
        assert list(findings.values.values()) == [make, port, baud, rate_hz]
        assert explain_mismatch(port, make, baud) is None


@pytest.mark.parametrize(
    ("turn_deg", "up"),
    [([0, 30, 0], [0, -0.5, math.sqrt(0.75)]), ([-30, 0, 0], [0.5, 0, math.sqrt(0.75)])],
    ids=["nose down lowers Y", "left side down raises X"],
)
def test_a_hipnuc_with_y_forward_and_x_right_sends_what_its_manual_says(turn_deg, up):
    world = Simulator(robot_of(NOSE_FORWARD), None).world
    pose, rates = world.physics.qpos[world.clock.base_qpos :], world.physics.qvel[world.clock.base_dof :]
    pose[3:7] = Rotation.from_rotvec(turn_deg, degrees=True).as_quat(scalar_first=True)
    rates[3:6], world.physics.qacc[:] = (math.radians(10), 0, 0), 0  # rolling about the nose
    imu._measure(world)
    hipnuc.write_sample(world.imu, 0)
    payload = bytes(world.imu.packet[6:82])
    assert struct.unpack_from("<3f", payload, 12) == pytest.approx(up, abs=0.01)
    assert struct.unpack_from("<3f", payload, 24) == pytest.approx([0, 10, 0], abs=0.1)
    body_to_world = Rotation.from_quat(struct.unpack_from("<4f", payload, 60), scalar_first=True)
    assert body_to_world.inv().apply([0, 0, 1]) == pytest.approx(up, abs=0.01)


def test_calibration_finds_a_hipnuc_that_is_mounted_nose_forward():
    findings = imu_step.imu(bench_of(robot_of(), robot_of(NOSE_FORWARD), variation=NOISY))
    assert findings.values["imu", "mount_rpy_deg"] == pytest.approx([0, 0, -90], abs=1)
