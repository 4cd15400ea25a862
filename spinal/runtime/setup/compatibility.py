"""Checks whether a policy can run on a robot, as far as the two files can tell."""

from collections.abc import Iterator
from dataclasses import dataclass

from spinal.common.errors import Refused, suggest
from spinal.drivers.drive import Actuation, StopMethod
from spinal.drivers.family import GAPS
from spinal.policies.spec.policy_spec import PolicySpec, ResolvedJoint
from spinal.policies.spec.signals import ESTIMATOR, IMU, provided_by
from spinal.robot.device_entries import JointEntry
from spinal.robot.drive_ratings import above_ratings
from spinal.robot.guesses import confirm_command, describe_guess, find_guesses, open_gaps
from spinal.robot.loosened_thresholds import loosened
from spinal.robot.pd_stability import is_outweighed, is_stable
from spinal.robot.rate_checks import rate_problems
from spinal.robot.robot_file import Robot
from spinal.runtime.linkages.linkage_gains import gain_problems
from spinal.runtime.loop import transmission
from spinal.runtime.loop.linkage import motor_of
from spinal.runtime.loop.memory.joints import Joint
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.preflight import NEAR_TURNS
from spinal.runtime.setup.gravity import review_gravity
from spinal.runtime.setup.servo_memory import lay_out, standing_angle
from spinal.runtime.setup.stale_rules import stale_rule_problems
from spinal.runtime.signals.providers import ProviderPlan, plan_providers

USUAL_RATES_HZ = (250, 350, 500, 1000)


@dataclass(frozen=True)
class CompatibilityReview:
    """The result of checking a policy against a robot."""

    problems: list[str]  # any of these refuses a run
    notes: list[str]
    providers: list[ProviderPlan]  # of the signals that the policy needs


def review(robot: Robot, spec: PolicySpec, provided: frozenset[str] = frozenset()) -> CompatibilityReview:
    """Check a policy against a robot. `provided` names the signals that do not come from its own sensors."""
    trained = {joint.name: joint for joint in spec.resolved_joints()}
    provided = provided.union(spec.signals)
    problems = [
        *rate_problems(robot),
        *stale_rule_problems(robot, spec),
        *_name_problems(robot, trained),
        *_signal_problems(robot, spec, provided),
    ]
    notes = guesses(robot) + unacknowledged(robot) + _loosened(robot)
    unlike = list(_unit_problems(robot, trained))
    problems += unlike
    if unlike or trained.keys() - robot.joints.keys():  # all else about the joints would mislead
        return CompatibilityReview([f"{robot.path}: {text}" for text in problems], notes, [])
    if robot.safety.supply_v:
        notes.append(
            "safety.supply_v: acts only through drives that report their voltage, such as ODrive and moteus"
        )
    if robot.imu is None and not robot.fixed_base:
        notes.append("imu: there is none, so a fall cannot be detected")
    if mismatch := _waist_mismatch(robot, spec):
        # With the estimator, either its estimate or the observation would be wrong.
        if spec.needed_signals() & provided_by(ESTIMATOR) - provided:
            problems.append(mismatch)
        else:
            notes.append(mismatch)
    if robot.fixed_base and robot.workspace is None:
        notes.append("workspace: there is none, so nothing keeps the links from colliding")
    servo = lay_out(robot, spec)
    joints = dict(zip(robot.joints, servo.joints, strict=True))
    noted: dict[str, list[str]] = {}
    for (name, entry), joint in zip(robot.joints.items(), joints.values(), strict=True):
        found = [
            *_joint_problems(entry, joint, motor_of(servo, joint), robot),
            *_actuation_problems(entry, joint, trained.get(name)),
        ]
        problems += [f"joints.{name}.{entry.units.with_keys(text)}" for text in found]
        for text in _joint_notes(entry, joint, trained.get(name), robot):
            noted.setdefault(entry.units.with_keys(text), []).append(name)
    for text, names in noted.items():
        some = names[0] if len(names) == 1 else f"{{{', '.join(names)}}}"
        notes.append(f"joints.{'*' if len(names) == len(joints) > 1 else some}.{text}")
    problems += gain_problems(robot, servo)
    if robot.workspace and not problems:
        problems += _workspace_problems(robot, spec, servo)
    standing_rad = {name: float(joint.standing.position) for name, joint in joints.items()}
    if spec.gravity_compensation:
        gravity = review_gravity(robot, standing_rad)
        problems += gravity.problems
        notes += gravity.unconfirmed + gravity.notes
    providers, unserved = plan_providers(robot, spec, standing_rad, provided)
    notes += [note for provider in providers for note in provider.notes]
    return CompatibilityReview([f"{robot.path}: {text}" for text in problems + unserved], notes, providers)


def _workspace_problems(robot: Robot, spec: PolicySpec, servo: Servo) -> list[str]:
    from spinal.runtime.workspace.convex_shapes import with_skeleton
    from spinal.runtime.workspace.guard import workspace_problems  # MuJoCo is slow to import

    try:
        return list(workspace_problems(with_skeleton(robot), spec, servo))
    except Refused as error:
        return [str(error).removeprefix(f"{robot.path}: ")]


def guesses(robot: Robot) -> list[str]:
    """Return a line for each field that is still marked as guessed, with how to confirm it."""
    return [describe_guess(robot, guess) for guess in find_guesses(robot)]


def unacknowledged(robot: Robot) -> list[str]:
    """Return a line for each thing that a drive cannot guarantee, unless the robot file accepts it."""
    return [
        f"acknowledge: {', '.join(names)}: {GAPS[gap]}. If you accept that, add {gap} to this list, "
        f"as `{confirm_command(robot, with_gaps=True)}` does"
        for gap, names in open_gaps(robot).items()
    ]


def _loosened(robot: Robot) -> list[str]:
    lines = loosened(robot.safety, "safety")
    if robot.workspace:
        lines += loosened(robot.workspace, "workspace")
    return lines


def _waist_mismatch(robot: Robot, spec: PolicySpec) -> str | None:
    """Describe a waist joint that the policy corrects its observations for, but the robot file lacks."""
    waist = spec.imu_yaw_joint
    if waist is None or robot.imu is None or robot.is_imu_behind(waist):
        return None
    return (
        f"imu.behind: lacks {waist}, which the policy's imu_yaw_joint names, so the simulator, the estimator "
        f"and your own terms take the IMU to be below that joint. If it is above, add {waist}: [0, 0, 1] "
        "here; if not, remove imu_yaw_joint from the spec"
    )


def _name_problems(robot: Robot, trained: dict[str, ResolvedJoint]) -> Iterator[str]:
    spare = [name for name in robot.joints if name not in trained]
    missing = [name for name in trained if name not in robot.joints]
    for name in missing:
        advice = suggest(name, spare) if spare else "add it, or if it has no motor, import with --model"
        yield f"joints: the policy uses '{name}', which is not here; {advice}"
    for name in [] if missing else spare:
        entry = robot.joints[name]
        if standing_angle(entry, None) is None and not entry.continuous:
            yield (
                f"joints.{name}.{entry.key_of('hold_rad')}: the policy does not drive this joint; "
                f"state the {entry.units.position_word} to hold"
            )


def _unit_problems(robot: Robot, trained: dict[str, ResolvedJoint]) -> Iterator[str]:
    for name, entry in robot.joints.items():
        if name in trained and trained[name].slides != entry.slides:
            own, other = entry.units, trained[name].units
            yield (
                f"joints.{name}: is {own.moving} here, by its {own.key('max_torque_nm')}, and {other.moving} "
                f"in the policy, by its {other.key('default_rad')}. If this file is right, import with "
                "--model, or give the joint "
                f"{own.key('default_rad')} in the spec (`spinal check --write-spec`), with kp, kd and scale "
                f"in {own.position} and {own.torque}, and export again"
            )


def _signal_problems(robot: Robot, spec: PolicySpec, provided: frozenset[str]) -> Iterator[str]:
    if spec.rate_hz > robot.servo_hz:
        yield f"servo_hz: {robot.servo_hz:g} is below the policy's rate; set it to {spec.rate_hz:g} or more"
    needed = spec.needed_signals() - provided
    if robot.imu is None and IMU in needed:
        yield "imu: the policy observes the base's rotation; add an IMU"
    if robot.imu and needed & {IMU, *provided_by(ESTIMATOR)} and robot.imu.sample_hz < spec.rate_hz:
        yield f"imu.rate_hz: is below the policy's rate; set it to {spec.rate_hz:g} or more"


def _joint_problems(entry: JointEntry, joint: Joint, motor: Joint, robot: Robot) -> Iterator[str]:
    ranges = entry.ranges
    if (torque := transmission.motor_torque_needed(motor)) > ranges.torque_nm * (1 + 1e-9):
        yield (
            f"max_torque_nm: needs {torque:.4g} N·m at the motor, and the frames of {entry.drive} carry "
            f"{ranges.torque_nm:g}; set it to {ranges.torque_nm * entry.ratio:g} or less"
        )
    if (reach := transmission.motor_reach_needed(motor)) > ranges.position_rad:
        yield (
            f"range_rad: reaches {reach:.4g} rad at the motor, and the frames of {entry.drive} carry "
            f"{ranges.position_rad:g}; narrow it, or widen the drive's range and drive_ranges.position_rad"
        )
    margin, default_rad = robot.safety.range_margin_rad * entry.per_rad, joint.standing.position
    default = f"{default_rad:g} {entry.units.position}"
    if not joint.limits.low_rad - margin <= default_rad <= joint.limits.high_rad + margin:
        yield f"range_rad: leaves out the policy's default of {default}; is this its robot?"
    if not joint.limits.target_low_rad <= default_rad <= joint.limits.target_high_rad:
        yield f"target_limits.position_rad: leaves out the default of {default}; widen it"
    if joint.member >= 0:  # its gains are judged with its linkage
        return
    if ranges.actuation == Actuation.POSITION:  # it has its own gains
        return
    uses = [
        ((joint.trained_kp, joint.trained_kd), "pd"),
        ((joint.standing.kp, joint.standing.kd), "stand_kp"),
    ]
    for gains, key in uses:
        if problem := gain_problem(entry, gains, joint.host_pd, robot.servo_hz, key):
            yield problem
            return
    if ranges.stop_method == StopMethod.DAMP_ON_HOST:
        on_host = (0.0, joint.damping_kd)
        if problem := gain_problem(
            entry, on_host, joint.host_pd, robot.servo_hz, "damping_kd", all_on_host=True
        ):
            yield problem


def _actuation_problems(entry: JointEntry, joint: Joint, trained: ResolvedJoint | None) -> Iterator[str]:
    """Yield what a drive that takes positions alone cannot do."""
    if entry.ranges.actuation != Actuation.POSITION:
        return
    takes = f"drive: {entry.drive} takes positions alone"
    if joint.member >= 0:
        yield f"{takes}, and a linkage shares torques among its motors; use another drive"
    elif trained and trained.mode in ("velocity", "torque"):
        yield f"{takes}, and the policy gives this joint no target position; use another policy or drive"


def drive_gains(entry: JointEntry, host_pd: bool, gains: tuple[float, float]) -> tuple[float, float]:
    """Return the part of kp and kd that acts in the drive."""
    if host_pd:
        return 0.0, 0.0
    kp_max = 0.0 if entry.continuous else entry.ranges.kp * entry.ratio**2
    return min(gains[0], kp_max), min(gains[1], entry.ranges.kd * entry.ratio**2)


def gain_problem(
    entry: JointEntry,
    gains: tuple[float, float],
    host_pd: bool,
    servo_hz: float,
    key: str,
    all_on_host: bool = False,
) -> str | None:
    """Describe gains whose part on the host would make the joint chatter. `key` is their field."""
    in_drive = drive_gains(entry, host_pd or all_on_host, gains)
    on_host = (gains[0] - in_drive[0], gains[1] - in_drive[1])
    if on_host == (0.0, 0.0):
        return None
    split = f"kp {on_host[0]:g} and kd {on_host[1]:g} would act on the host"
    if entry.inertia_kg_m2 is None:
        outweighed = is_outweighed(1 / servo_hz, in_drive[1], on_host)
        return (
            None
            if outweighed
            else f"inertia_kg_m2: is needed, because {split}; copy it from `spinal init -o other.yaml`"
        )
    if is_stable(entry.inertia_kg_m2, 1 / servo_hz, in_drive, on_host):
        return None
    fix = "set pd: drive" if host_pd else "use a drive with wider gains, or lower gains"
    faster = (hz for hz in USUAL_RATES_HZ if is_stable(entry.inertia_kg_m2 or 0.0, 1 / hz, in_drive, on_host))
    if enough_hz := next(faster, None):
        fix += f", or raise servo_hz to {enough_hz}"
    key = "pd" if host_pd else key
    inertia = f"{entry.inertia_kg_m2:g} {entry.units.inertia}"
    return f"{key}: {split}; at {servo_hz:g} Hz, {inertia} would chatter; {fix}"


def _joint_notes(
    entry: JointEntry, joint: Joint, trained: ResolvedJoint | None, robot: Robot
) -> Iterator[str]:
    near = f"within {entry.units.distance(NEAR_TURNS * entry.turn_rad)} of"
    if "forgets_zero" in entry.gaps and entry.rest_rad is None:
        yield f"rest_rad: is missing, and {entry.drive} forgets its zero; state a pose that hard stops hold"
    elif "forgets_zero" in entry.gaps:
        yield "rest_rad: to arm, the joint must be exactly there, since its drive forgets its zero"
    elif "ambiguous_turn" in entry.gaps and entry.rest_rad is None:
        yield f"rest_rad: is missing, and hardware arms only {near} it; state a pose that hard stops hold"
    elif "ambiguous_turn" in entry.gaps:
        yield f"rest_rad: to arm, it must be {near} this"
    if "zero_rad" not in entry.model_fields_set and not (
        entry.continuous or robot.link_driver.is_factory_built
    ):
        yield "zero_rad: is not stated, so hardware takes 0 on trust; `spinal calibrate` finds it"
    if (seen_rad_s := entry.ranges.speed_rad_s / entry.ratio) < entry.max_speed_rad_s:
        yield f"max_speed_rad_s: {entry.drive} reports up to {seen_rad_s:.3g}, which lowers the limit"
    yield from above_ratings(entry)
    if entry.grips and entry.rated_torque_nm and entry.rated_torque_nm < joint.limits.torque_nm:
        yield f"rated_torque_nm: is below the limit, so a long grip eases to {entry.rated_torque_nm:g}"
    if joint.member >= 0:
        if trained and (trained.torque_limit_nm or 0.0) > joint.limits.torque_nm:
            yield (
                f"max_torque_nm: the linkage's motors give this joint {joint.limits.torque_nm:.3g} N·m at "
                f"most, and training had {trained.torque_limit_nm:g}"
            )
        return
    if trained and trained.torque_limit_nm not in (None, entry.max_torque_nm):
        yield (
            f"max_torque_nm: is {entry.max_torque_nm:g} and training had {trained.torque_limit_nm:g}; "
            "the lower one holds"
        )
    if (
        trained
        and entry.ranges.kp
        and (kept := drive_gains(entry, joint.host_pd, (trained.kp, trained.kd))) != (trained.kp, trained.kd)
    ):
        yield f"pd: of kp {trained.kp:g} and kd {trained.kd:g}, the drive takes {kept[0]:g} and {kept[1]:g}"
