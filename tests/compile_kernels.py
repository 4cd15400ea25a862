"""Fills the kernel cache, so that parallel tests, or an emulator, need not compile."""

import multiprocessing
import tempfile
from pathlib import Path

import spinal
from testkit.turntable import swaying_policy, write_robot
from tests.support import small_quadruped
from tests.support.drive_families import compile_drives

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        spinal.compile(
            write_robot(folder / "robot.yaml"), [swaying_policy(folder / "p.onnx"), spinal.Stream()]
        )
        beside = multiprocessing.get_context("fork").Process(target=compile_drives)
        beside.start()
        small_quadruped.starter(folder)  # for the state estimator
        spinal.compile(folder / "robot.yaml", small_quadruped.trotting_policy(folder / "t.onnx"))
        beside.join()
