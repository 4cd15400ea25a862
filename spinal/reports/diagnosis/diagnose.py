"""Ranks the faults that would explain a recording."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spinal.common.errors import Refused
from spinal.common.records import Floats
from spinal.reports.analysis.digest import RunDigest
from spinal.reports.diagnosis.delay import find_delay
from spinal.reports.diagnosis.dynamics import InverseDynamics
from spinal.reports.diagnosis.motion_faults import MotionFindings, find_in_motion
from spinal.reports.diagnosis.samples import Excerpt, MotionSamples, sample_motion
from spinal.reports.diagnosis.search import Progress
from spinal.reports.diagnosis.standstill import find_at_standstill
from spinal.reports.diagnosis.suspect import FoundFault, Suspect, suspect_of
from spinal.reports.drawing.model_source import ModelSource
from spinal.runtime.loop.states import Phase
from spinal.runtime.recording.format import MODEL

MAX_SUSPECTS, MAX_JOINTS = 3, 64
LEAST_SAMPLES = 5
SHARE_BEFORE_DELAY = 0.3  # of the misfit; a fault that explains less may come from the shaking of a delay
NOTHING_FITS = (
    "Nothing fits: no single sign, zero, swap, weak motor, IMU mounting, delay or push explains this run."
)
MAYBE_SWAPPED = (
    "A drive's range is too small for its joint. That also happens when drives of different models are "
    "swapped, so check the joint's bus and ID before you widen the range."
)


@dataclass(frozen=True)
class RunDiagnosis:
    """The suspects, the likeliest first, and a sentence on what was not found or not checked."""

    recording: Path
    suspects: list[Suspect]
    note: str | None


@contextmanager
def model_file(source: ModelSource) -> Iterator[Path | None]:
    """Yield a file with the whole model, or None if a part is missing, which would change its dynamics."""
    if source.note or source.loaded is None:
        yield None
    elif source.text is None:
        yield source.loaded.path
    else:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / MODEL).write_bytes(source.text)
            yield path


def diagnose(run: RunDigest, excerpt: Excerpt, model: Path | None, progress: Progress) -> RunDiagnosis:
    """Diagnose a run from its ticks, its robot file and its model."""
    robot, samples = run.robot, sample_motion(excerpt.ticks, run.robot)
    dynamics, obstacle = None, _obstacle(run, samples, model)
    try:
        dynamics = InverseDynamics(robot, model) if model else None
    except Refused as error:
        obstacle = f"the model cannot be simulated ({error})"
    found = MotionFindings([], 0.0)
    if dynamics and not obstacle:
        found = find_in_motion(samples, robot, dynamics, progress)
    findings: list[FoundFault] = list(found.findings)
    if delay := find_delay(excerpt, robot):
        findings = [*findings, delay] if found.share > SHARE_BEFORE_DELAY else [delay]
    if not findings and (excerpt.ticks["phase"] <= Phase.RISING).sum() >= len(excerpt.ticks) - 1:
        findings = find_at_standstill(excerpt.ticks, robot, _usual_poses(run, dynamics))
        obstacle = None if findings else obstacle
    suspects = [suspect_of(each, run, excerpt.ticks) for each in findings[:MAX_SUSPECTS]]
    if not suspects and run.stops and run.stops[0][1] == "drive_range":
        return RunDiagnosis(run.path, [], MAYBE_SWAPPED)
    if obstacle:
        return RunDiagnosis(
            run.path, suspects, f"The motion was not checked against the model, because {obstacle}."
        )
    return RunDiagnosis(run.path, suspects, None if suspects else NOTHING_FITS)


def _obstacle(run: RunDigest, samples: MotionSamples, model: Path | None) -> str | None:
    """Return why the motion cannot be compared with the model, if it cannot."""
    if len(samples) < LEAST_SAMPLES:
        return "the drives were enabled for too short a time"
    if model is None:
        return "this machine lacks the whole model; pass it with --model"
    if len(run.joints) > MAX_JOINTS:
        return f"the robot has more than {MAX_JOINTS} joints"
    if run.floating and run.robot.imu is None:
        return "the robot has no IMU"
    return None


def _usual_poses(run: RunDigest, dynamics: InverseDynamics | None) -> list[Floats]:
    """Return the rest pose, the policy's default pose and the model's own start pose."""
    defaults = {joint.name: joint.default_rad for joint in run.spec.resolved_joints()} if run.spec else {}
    poses = [[entry.rest_rad for entry in run.robot.joints.values()], list(map(defaults.get, run.joints))]
    return [*np.array(poses, float), *([dynamics.start_pose] if dynamics else [])]
