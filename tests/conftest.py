import itertools
import os
from collections import Counter
from contextlib import ExitStack

import pytest

from testkit.shared_files import SHARED

NO_SHARED = "needs ../shared"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite(
    "tests.support.lockstep_robot", "testkit.processes", "tests.support.live_robot"
)


def pytest_terminal_summary(terminalreporter):
    """List the tests that were skipped for lack of the shared data: by file, or with `-v` one by one."""
    skipped = [
        each.nodeid for each in terminalreporter.stats.get("skipped", []) if NO_SHARED in each.longrepr[2]
    ]
    if not skipped:
        return
    terminalreporter.section(f"{len(skipped)} tests were skipped, because {SHARED} is missing")
    if terminalreporter.verbosity > 0:
        terminalreporter.line("\n".join(sorted(skipped)))
        return
    for file, count in sorted(Counter(name.partition("::")[0] for name in skipped).items()):
        terminalreporter.line(f"{count:5} in {file}")


@pytest.fixture(scope="session")
def shared():
    """The folder of other projects' policies and vectors."""
    if not SHARED.is_dir():
        if os.environ.get("SPINAL_REQUIRE_SHARED"):
            pytest.fail(f"{SHARED} is missing")
        pytest.skip(NO_SHARED)
    return SHARED


@pytest.fixture(scope="session")
def ros_domain():
    """A ROS domain on loopback, for this process and its children. Ask for it before anything uses ROS."""
    from tests.support.ros_loopback import loopback_ros

    with loopback_ros() as domain:
        pytest.importorskip("rclpy")
        yield domain


@pytest.fixture(scope="session")
def swaying(tmp_path_factory):
    from testkit.turntable import swaying_policy

    return swaying_policy(tmp_path_factory.mktemp("policy") / "swaying.onnx")


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    from testkit.turntable import scripted_policy

    return scripted_policy(tmp_path_factory.mktemp("policy") / "scripted.onnx")


@pytest.fixture
def lockstep_robot(tmp_path, swaying, scripted):
    """Return a function that makes a `LockstepRobot` of the turntable.

    Keywords change its robot file; `wiring` changes only the simulated robot.
    """
    import spinal
    from spinal.policies.pipeline.user_terms import InProcess
    from testkit.turntable import merged, write_robot
    from tests.support.lockstep_robot import LockstepRobot

    numbers = itertools.count()

    def make(script=None, policy=None, wiring=None, faults=(), seed=0, **changes):
        folder = tmp_path / f"robot{next(numbers)}"
        folder.mkdir()
        robot = write_robot(folder / "robot.yaml", **changes)
        truth = write_robot(folder / "truth.yaml", **merged(changes, wiring or {}))
        sim = spinal.Simulation(True, truth, faults, frames=folder / "frames.log", seed=seed)
        policy = policy or (scripted if script else swaying)
        terms = {"script": InProcess(script)}  # so that a test can change it as it runs
        return LockstepRobot(stack.enter_context(spinal.connect(robot, policy, sim, terms)), sim.frames)

    with ExitStack() as stack:
        yield make


@pytest.fixture(autouse=True)
def recordings(tmp_path_factory, monkeypatch):
    """Where this test's automatic recordings go, instead of the user's folder."""
    state = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    return state / "spinal/recordings"
