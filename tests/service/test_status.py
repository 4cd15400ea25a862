"""What the status tells an operator. With the supervisor's real loop, on virtual time."""

import numpy as np
import pytest

import spinal
from spinal.common.kernels import compilations
from spinal.common.phase import Phase
from spinal.service.control.stop_latch import StopLatch
from spinal.service.models import ClientRequest
from tests.service.test_main_loop import SupervisorHarness


@pytest.fixture
def service(tmp_path, swaying):
    return SupervisorHarness(tmp_path, swaying)


def arm(service):
    """Arm as the client `pilot`, and return its lease."""
    yield from service.until("idle")
    yield from [None] * 12  # or the arm request looks like a held button
    service.arbiter.lease.end()
    lease = service.request("lease", holder="pilot").lease
    service.request("arm", lease=lease)
    yield from service.until("ready")
    return lease


def last_stop(service):
    stop = service.sampler.take().last_stop
    return stop and (stop.cause, stop.by)


def why_lost(service, lease):
    return service.arbiter.handle(ClientRequest(action="lease", lease=lease)).problem.message


@pytest.fixture
def run(service, monkeypatch):
    """Run a script, with the arbiter on virtual time."""
    monkeypatch.setattr(service.arbiter, "_clock", lambda: sum(each.clock() for each in service.connections))
    return lambda script: service.run_script(script(), monkeypatch)


def test_the_last_stop_is_the_newest_of_any_kind_with_its_time_and_sender(service, run):
    def script():
        yield from service.until("idle")
        service.request("stop", holder="early")
        assert last_stop(service) is None
        yield from arm(service)
        service.arbiter.connection.inject("reboot@0,joint=elbow")
        yield from service.until("stopped")
        fault = service.sampler.take().stop_cause
        service.request("estop", holder="late")
        service.request("stop", holder="late")
        yield from service.until("stopped")
        service.request("reset")
        yield from service.until("idle")
        assert last_stop(service) == (fault, None)
        lease = yield from arm(service)
        asked_s = service.request("stop", lease=lease).time_s
        service.request("stop", holder="second")
        yield from service.until("idle")
        assert last_stop(service) == ("stop", "pilot")
        assert service.sampler.take().last_stop.time_s == asked_s
        for sender in ("guard", "another guard"):
            service.request("estop", holder=sender)
            service.request("estop", holder="second")
            yield from service.until("stopped")
            service.request("reset")
            yield from service.until("idle")
            assert last_stop(service) == ("estop", sender)
        assert "by another guard: The e-stop was pressed.\n" in service.sampler.take().in_words()

    run(script)


@pytest.mark.parametrize("action", ["stop", "estop"])
def test_a_stop_that_reaches_the_servo_before_the_arbiter_gets_its_sender(service, run, action):
    def script():
        yield from arm(service)
        getattr(service.arbiter.connection, action)()
        yield from [None] * 2
        assert last_stop(service) == (action, None)
        service.request(action, holder="a gamepad")
        assert last_stop(service) == (action, "a gamepad")

    run(script)


def test_a_stop_from_an_earlier_service_has_no_time(tmp_path, swaying):
    SupervisorHarness(tmp_path, swaying, StopLatch(tmp_path / "latch")).request("estop")
    status = SupervisorHarness(tmp_path, swaying, StopLatch(tmp_path / "latch")).sampler.take()
    assert (status.last_stop.cause, status.last_stop.time_s) == ("estop", None)
    assert "before the service started" in status.in_words()


def test_a_client_is_told_why_it_lost_control(service, run):
    def script():
        lease = yield from arm(service)
        service.request("estop", holder="guard")
        other = service.request("lease", holder="other").lease
        assert "because guard pressed the e-stop;" in why_lost(service, lease)
        yield from service.until("stopped")
        service.request("reset", holder="guard")
        assert "because guard reset the robot;" in why_lost(service, other)
        lease = service.request("lease").lease
        yield from [None] * 42
        assert "no request from this client for 2 s" in why_lost(service, lease)
        service.request("stop", holder="guard")
        assert "no request from this client for 2 s" in why_lost(service, lease)

    run(script)


def test_joint_loads_count_every_tick_since_arming_and_outlast_the_stop(service, run):
    loads = []

    def script():
        for starts in (True, False):
            lease = yield from arm(service)
            if starts:
                service.request("start", lease=lease)
                for _ in range(20):
                    yield from service.until("running")
            service.request("stop")
            yield from service.until("idle")
            loads.append(service.sampler.take())

    run(script)
    ticks = spinal.load_recording(service.folder / "0.mcap").ticks
    phase = ticks["phase"].astype(int)
    runs = np.cumsum(np.diff(phase, prepend=0).astype(bool) & (phase == Phase.ARMING))
    for number, status in enumerate(loads, 1):
        rows = (runs == number) & (phase >= Phase.RISING) & (phase <= Phase.DAMPING)
        joints = status.joints.values()
        ratios = abs(ticks["torque"][rows]) / [joint.torque_limit_nm for joint in joints]
        rms = np.sqrt(np.mean(ratios**2, axis=0))
        assert [joint.peak_torque_ratio for joint in joints] == pytest.approx(ratios.max(axis=0), abs=1e-3)
        assert [joint.rms_torque_ratio for joint in joints] == pytest.approx(rms, abs=1e-3)
        assert status.hardest_joint == list(status.joints)[rms.argmax()]


def test_only_a_service_that_compiles_says_so(service, monkeypatch):
    assert service.sampler.take().starting_step == "Starting the simulator"
    monkeypatch.setattr(compilations, "count", compilations.count + 1)
    assert service.sampler.take().starting_step.startswith("Compiling")
    with service.connect() as connection:
        service.arbiter.attach(connection)
        assert service.sampler.take().starting_step == "Checking the drives"
        service.arbiter.detach()
    assert service.sampler.take().starting_step == "Starting the simulator"
