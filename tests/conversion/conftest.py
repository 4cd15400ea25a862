import pytest

import spinal
from spinal.sim_harness.robots import FOLDER
from testkit.recordings import record, rewritten


@pytest.fixture(scope="session")
def walked(tmp_path_factory):
    """The bundled quadruped walks a curve, for long enough to fill two blocks."""
    path, folder = tmp_path_factory.mktemp("convert") / "walk.mcap", FOLDER / "quadruped"
    return record(folder / "robot.yaml", folder / "walk.onnx", path, 5.0, command=(0.5, 0, 0.3))


@pytest.fixture(scope="session")
def original(walked):
    return spinal.load_recording(walked)


@pytest.fixture(scope="session")
def on_hardware(walked):
    return rewritten(walked, walked.with_name("hardware.mcap"), hardware=True)
