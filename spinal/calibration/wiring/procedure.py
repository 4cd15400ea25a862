"""The wiring step's procedure: wiggle the motors until the result is sure, then ask about what is left."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from spinal.calibration.session.bench import Bench, refuse_unplayable
from spinal.calibration.session.findings import StepFindings
from spinal.calibration.session.partial_robot import address, with_joints
from spinal.calibration.session.person import Interrupted
from spinal.calibration.session.scripted_motion import ScriptedMotion
from spinal.calibration.steps.rough_zero import ROUGH_RAD, zeros_from
from spinal.calibration.wiring.confidence import (
    SURE_MARGIN,
    WORST_MISFIT,
    YAWS_DEG,
    ConfidenceEstimator,
    LayoutConfidence,
)
from spinal.calibration.wiring.inertia import InertiaModel
from spinal.calibration.wiring.interview import STUCK, Interview
from spinal.calibration.wiring.layouts import LayoutGeometry
from spinal.calibration.wiring.motions import explore, explore_duration_s
from spinal.calibration.wiring.responses import PoseResponse, pose_response, responses_of
from spinal.calibration.wiring.safe_limits import SafeLimits
from spinal.calibration.wiring.search import Allowed, assign, penalties
from spinal.common.errors import Refused
from spinal.common.records import Floats
from spinal.robot.calibration_progress import RoughZero
from spinal.robot.joint_arrays import default_pose
from spinal.robot.model.mass_repairs import GRAVITY_M_S2
from spinal.robot.robot_file import Robot

MAX_JOINTS, MAX_ROUNDS = 64, 3
SETTLE_S, RATE_STEP_HZ = 3.0, 50
# A motor is blocked if it follows less of its wiggle than this, and feels more inertia than it could.
MIN_FOLLOWED_SHARE, MAX_INERTIA_RATIO = 0.25, 4.0
SLOWEST_IMU_HZ, MAX_TILT_DEG = 50.0, 35.0
DRIVE_FIELDS = ("bus", "id", "reply_id", "identity")
REDO_IMU = "run `spinal calibrate imu`, then this step again"
MISFIT = (
    "The robot does not react as its model would on a rope. Does it touch the floor, is it held rigidly, "
    "or are the model, the reference pose or the IMU's mounting not its own? "
    "Every motor has to be asked about."
)


def wiring(bench: Bench, reference: RoughZero) -> StepFindings:
    """Find each joint's drive and sign, and with them its rough zero."""
    _check(bench.robot, reference)
    step = _WiringProcedure(bench, reference)
    try:
        return step.run()
    except Interrupted as interruption:
        return StepFindings(notes=step.notes, problems=[str(interruption)], details=step.details)


def check_wiring(robot: Robot) -> None:
    """Refuse a robot whose model, size, rate or gains would make the step fail."""
    if len(robot.joints) > MAX_JOINTS:
        raise Refused(f"{robot.path}: joints: wiring is found for at most {MAX_JOINTS}; enter it by hand")
    body = InertiaModel(robot, default_pose(robot))
    limits = SafeLimits(robot, body)
    if body.floats and not robot.fixed_base and limits.is_too_soft:
        needed_hz = next(
            hz
            for hz in itertools.count(RATE_STEP_HZ, RATE_STEP_HZ)
            if not SafeLimits(robot.model_copy(update={"servo_hz": hz}), body).is_too_soft
        )
        raise Refused(
            f"{robot.path}: servo_hz: wiring needs {needed_hz} or more here. The gains act on the host, and "
            f"at {robot.servo_hz:g} Hz those that are stable are too soft to overcome friction. Add a bus, "
            "or use pd: drive if the drives take gains"
        )
    start = np.zeros(len(robot.joints))
    holding = ScriptedMotion(lambda _: iter(()), start, limits.kp, limits.kd, limits.torque_nm, 0.0)
    refuse_unplayable(limits.robot_around(start), holding)


def _check(robot: Robot, reference: RoughZero) -> None:
    for name, entry in robot.joints.items():
        if name not in reference.pose_rad or address(entry) not in reference.motors_rad:
            raise Refused(f"{robot.path}: joints.{name}: has no rough zero; run `spinal calibrate rough`")


class _WiringProcedure:
    """One run of the step, with the notes and details that it has gathered."""

    def __init__(self, bench: Bench, reference: RoughZero) -> None:
        self._bench = bench
        self._robot = bench.robot
        self._reference = reference
        self._body = InertiaModel(bench.robot, reference.pose_rad)
        self._limits = SafeLimits(bench.robot, self._body)
        self._addresses = np.array([address(entry) for entry in bench.robot.joints.values()])
        families = np.array([entry.family.name for entry in bench.robot.joints.values()])
        self._possible: Allowed = np.dstack([families[:, None] == families] * 2)
        self.notes: list[str] = []
        self.details: dict[str, object] = {}

    def _geometry(self, angles: Floats) -> LayoutGeometry:
        return LayoutGeometry(self._robot, self._body, self._reference, angles)

    def run(self) -> StepFindings:
        robot, bench = self._robot, self._bench
        hangs = self._body.floats and not robot.fixed_base
        uses_imu = hangs and robot.imu is not None and robot.imu.sample_hz >= SLOWEST_IMU_HZ
        bench.person.let_go(
            "Hang the robot upright by its trunk from one rope, with every limb clear of the floor."
            if hangs
            else "Let the robot rest where each joint is free to move a little."
        )
        still = bench.read(SETTLE_S)
        if uses_imu:
            _require_upright(still["acceleration"].mean(axis=0, dtype=float))
        else:
            self.notes.append("No IMU can feel this robot react, so every motor has to be asked about.")
        if uses_imu and any(entry.slides for entry in robot.joints.values()):
            uses_imu = False
            self.notes.append(
                "Wiggles do not tell sliding joints apart, so every motor has to be asked about."
            )
        minutes = math.ceil(MAX_ROUNDS * explore_duration_s(len(robot.joints)) / 60)
        duration = f", for up to {minutes} minutes" if uses_imu else ""
        bench.allow(f"{self._limits.in_words()}{duration}.")
        estimator, first = self._wiggle() if uses_imu else (None, None)
        geometry = self._geometry(bench.read(SETTLE_S / 3)["position"].mean(axis=0, dtype=float)[None])
        return self._conclude(geometry, estimator, first or _unmeasured_layout(geometry, self._possible))

    def _wiggle(self) -> tuple[ConfidenceEstimator, LayoutConfidence] | tuple[None, None]:
        """Wiggle in rounds until every joint is sure. Return Nones if the model does not fit."""
        poses: list[PoseResponse] = []
        directions = np.ones(len(self._addresses))
        yaws = list(YAWS_DEG)
        for number in range(MAX_ROUNDS):
            self._bench.person.tell(f"Wiggling each motor in two poses, round {number + 1}.")
            poses += map(pose_response, explore(self._bench, self._limits, directions))
            responses, lag_s = responses_of(poses)
            self._require_free(~responses.has_moved)
            estimator = ConfidenceEstimator(
                self._geometry(responses.angles), responses, self._limits.torque_shares, self._possible, yaws
            )
            confidence = estimator.estimate(self._possible)
            self.details |= {
                "poses": len(poses),
                "misfit": round(confidence.misfit, 2),
                "imu_lag_s": round(lag_s, 4),
            }
            if confidence.misfit > WORST_MISFIT:
                self._bench.person.tell(MISFIT)
                self.notes.append(MISFIT)
                return None, None
            _require_facing_front(confidence)
            overloaded = (
                estimator.searches[0].likelihood.inertia_ratios(confidence.layout) > MAX_INERTIA_RATIO
            )
            asked_rad = self._limits.wiggle_rad(responses.rad_s[0] / math.tau)
            self._require_free(overloaded & (responses.swing_rad < MIN_FOLLOWED_SHARE * asked_rad))
            if (confidence.margins >= SURE_MARGIN).all():
                break
            directions = _separating_directions(confidence, number)
            yaws = list(estimator.searches)
        return estimator, confidence

    def _require_free(self, stuck: NDArray[np.bool_]) -> None:
        if stuck.any():
            raise Interrupted(f"Drive {', '.join(self._addresses[stuck])} {STUCK}")

    def _conclude(
        self, geometry: LayoutGeometry, estimator: ConfidenceEstimator | None, first: LayoutConfidence
    ) -> StepFindings:
        """Ask the person about each joint that is not sure, and return the findings."""
        interview = Interview(self._bench, self._limits, geometry, self._possible)
        confidence = first
        while (unsure := (confidence.margins < SURE_MARGIN) & ~interview.answered(confidence.layout)).any():
            interview.ask(confidence.layout, unsure)
            confidence = (
                estimator.estimate(interview.allowed)
                if estimator
                else _unmeasured_layout(geometry, interview.allowed)
            )
            _require_facing_front(confidence)
            if (first.margins[confidence.layout.differs(first.layout)] >= SURE_MARGIN).any():
                raise Interrupted(
                    "That answer contradicts what was measured. Left and right are the robot's own. "
                    "Check that the model is this robot's, and run this step again"
                )
        margins = dict(zip(self._addresses[first.layout.motors], first.margins.tolist(), strict=True))
        drives = list(self._robot.joints.values())
        changes, joints = {}, {}
        for name, motor, sign in zip(
            self._robot.joints, *(each.tolist() for each in confidence.layout[:2]), strict=True
        ):
            changes[name] = {key: getattr(drives[motor], key) for key in DRIVE_FIELDS} | {"sign": sign}
            margin = margins[self._addresses[motor]]
            joints[name] = {"aided": margin < SURE_MARGIN, "margin": round(margin, 1)}
        zeros = self._rough_zeros(with_joints(self._robot, changes))
        unaided = sum(not each["aided"] for each in joints.values())
        return StepFindings(
            {("joints", name, key): value for name, each in changes.items() for key, value in each.items()},
            {("joints", name, "zero_rad"): zero_rad for name, zero_rad in zeros.items()},
            [*self.notes, f"{unaided} of {len(joints)} joints were found unaided."],
            details=self.details | {"joints": joints},
        )

    def _rough_zeros(self, rewired: Robot) -> dict[str, float]:
        """Return the zeros to write. A confirmed one stays unless the pose contradicts it."""
        zeros = {}
        for name, rough_rad in zeros_from(rewired, self._reference).items():
            was, now = self._robot.joints[name], rewired.joints[name]
            if "zero_rad" in was.guessed or abs(rough_rad - was.zero_rad) > ROUGH_RAD * was.per_rad:
                zeros[name] = rough_rad
            elif (address(was), was.sign) != (address(now), now.sign):
                zeros[name] = was.zero_rad  # a guess again, as it may fit this drive only by chance
        return zeros


def _unmeasured_layout(geometry: LayoutGeometry, allowed: Allowed) -> LayoutConfidence:
    """Return the layout that best fits the joints' ranges, with no confidence in it."""
    turns, range_cost, _ = geometry.choices()
    return LayoutConfidence(assign(range_cost + penalties(allowed), turns), np.zeros(len(allowed)))


def _separating_directions(confidence: LayoutConfidence, number: int) -> Floats:
    """Return directions that part the doubtful motors. Those mistaken for each other have like margins."""
    directions = np.random.default_rng(number).choice([1.0, -1.0], len(confidence.margins))
    unsure = np.argsort(confidence.margins, kind="stable")[
        : np.count_nonzero(confidence.margins < SURE_MARGIN)
    ]
    directions[confidence.layout.motors[unsure]] = (-1.0) ** np.arange(len(unsure))
    return directions


def _require_upright(felt: Floats) -> None:
    size = float(np.linalg.norm(felt))
    if not 0.8 * GRAVITY_M_S2 < size < 1.2 * GRAVITY_M_S2:
        raise Interrupted(f"The IMU feels {size:.1f} m/s² at rest, not gravity; set it to send acceleration")
    if (tilt_deg := math.degrees(math.acos(felt[2] / size))) > MAX_TILT_DEG:
        raise Interrupted(
            f"By its IMU the robot hangs {tilt_deg:.0f}° from upright. If it is upright, imu.mount_rpy_deg "
            f"is wrong; {REDO_IMU}"
        )


def _require_facing_front(confidence: LayoutConfidence) -> None:
    if confidence.yaw_deg:
        off_deg = min(confidence.yaw_deg, 360 - confidence.yaw_deg)
        raise Interrupted(
            f"The robot reacts as if imu.mount_rpy_deg were off by {off_deg}° about the vertical; {REDO_IMU}"
        )
