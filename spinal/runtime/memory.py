"""All that the servo knows. It is shared memory, so the supervisor can take over where a servo stopped.

Values are SI and in joint space. Times are nanoseconds on the clock that is passed to the tick.
"""

from typing import Annotated, NamedTuple

import numpy as np

from spinal.common.records import Bytes, Floats, Integers, Quaternion, Record, Table, Vector
from spinal.drivers.drive import Drive, Setpoint
from spinal.drivers.frames import Frame
from spinal.drivers.imu import Chunk, ImuReader, ImuSample
from spinal.policies.command_spec import CommandValues
from spinal.policies.io import PolicyIO, Singles
from spinal.runtime.ankle import Ankle
from spinal.runtime.faults import Fault
from spinal.runtime.profiles import CommandRules, Form, Profile, Stance
from spinal.runtime.states import Events

NEVER = 1 << 62
NO_MEANING = -1  # of a command that no policy may read
MAX_LINKED = 8  # joints in one linkage
REMEMBERED_TICKS = 256  # for which the echo of a frame is recognised
Problem = Annotated[Bytes, np.uint8, 512]  # why a policy failed, as text


class Settings(Record):
    period_ns: int
    policy_period_ns: int
    command: CommandRules
    run_for_ns: int
    needs_support: bool
    fixed_base: bool
    has_imu: bool
    has_workspace: bool
    servo_silence_ns: int
    supervisor_silence_ns: int
    drive_silence_ns: int
    bus_silence_ns: int
    imu_silence_ns: int
    overrun_ns: int
    setup_timeout_ns: int
    policy_timeout_periods: float
    policy_timeout_ns: int
    overspeed_ns: int
    stall_ns: int
    blocked_ns: int
    overload_time_ns: int
    ramp_ns: int
    settle_ns: int
    support_wait_ns: int
    damping_ns: int
    max_tilt_rad: float
    range_margin_rad: float
    encoder_jump_rad: float
    hard_stop_rad: float
    arming_error_rad: float
    warn_temperature_c: float
    stop_temperature_c: float
    lowest_supply_v: float
    highest_supply_v: float


class Requests(Record):
    """From the operator's side. A request is a change in its counter, and is dropped if it does not apply."""

    estop: int
    stop: int
    hurry: int  # a stop that waits only briefly for support
    support: int
    reset: int
    at_rest: int
    rests_at_default: bool  # where the robot file states no rest pose
    arm: int
    start: int
    policy: int  # no counter: the number of the policy that is wanted
    abandoned: int  # a question that will get no answer, because its policy hung and was ended
    command: CommandValues
    command_meaning: int  # its policy's. The servo erases it as a run ends, so that it never steers the next
    command_until_ns: int
    switch_openings: int
    switches_closed_until_ns: int
    supervised_until_ns: int
    servo_lost: bool
    diverged: bool  # said by a simulator of itself


class Transmission(Record):
    """`motor = gear * (joint - zero_rad)`, where the gear is sign times ratio."""

    gear: float
    zero_rad: float


class Limits(Record):
    low_rad: float
    high_rad: float
    speed_rad_s: float
    torque_nm: float
    stated_torque_nm: float  # the robot file's own, which no policy changes
    rated_torque_nm: float
    target_low_rad: float
    target_high_rad: float
    target_speed_rad_s: float
    target_acceleration_rad_s2: float


class Stretch(Record):
    """A stretch of motion, over which the reported speed is held against the change in position."""

    began_ns: int
    first_reply: int
    first_rad: float
    first_rad_s: float
    reported_rad: float  # the integral of the speed
    ratio: float  # of that to the change, in the last stretch that could tell
    doubts: int  # stretches in a row that were too fast or, if negative, too slow


class Response(Record):
    """How a joint has responded to its torque."""

    heard_ns: int  # of the last feedback that was judged
    motor_position: float  # its encoder's last count
    lowest_nm: float  # commanded since that count came
    highest_nm: float
    strained_ns: int  # when that should have changed the count
    slow_ns: int  # when its reported speed last agreed with the count
    unmade_ns: int  # how long it has reported no torque against a large command
    direction: float  # of its torque while that is at the limit; otherwise 0
    furthest_back_rad: float
    advanced_ns: int
    travel_rad: float  # on the ramp
    load_nm: float  # that it carried before it was damped
    peak_rad_s: float  # while it is damped hard
    runaway_ns: int  # how long such damping has failed to slow it


class Blend(Record):
    """From the target that the last policy left, to the new one's."""

    start: Setpoint
    was_driven: bool
    began_ns: int
    span_ns: int  # 0 without a blend


class Joint(Record):
    drive: int
    identity: int  # 0 unless the robot file states one
    first_frame: int  # in the outbox
    frame_count: int
    policy_index: int  # -1 if the policy does not know this joint
    driven: bool  # by the policy's network, rather than held
    member: int  # of a linkage, or -1. If it is one, all about its drive is in `Servo.motors`
    transmission: Transmission
    limits: Limits
    continuous: bool
    grips: bool
    host_pd: bool
    stated_rest_rad: float  # NaN if the robot file states none
    damping_kd: float
    standing: Setpoint  # the default pose, with the gains for standing
    trained_kp: float
    trained_kd: float

    position: float
    velocity: float
    torque: float
    motor_position: float  # as last reported
    wraps: int  # times that the feedback passed the end of its range
    lost_rad: float  # turns of the motor: lost when it was switched off, or a wheel's that no longer count
    turn_known: bool
    reported: bool  # since the phase asked for fresh feedback
    heard_ns: int
    interval_ns: int  # between the last two replies
    unanswered: int  # frames since the last reply
    reply_round: int  # of its bus, at its last reply
    was_enabled: bool

    calm_ns: int  # when it was last within its speed limit
    cool_ns: int
    supplied_ns: int
    stretch: Stretch
    load: float  # running mean of (torque / rating) squared
    warned: bool
    response: Response
    cut_off: bool  # it is disabled while the others damp

    rest_rad: float  # set on arming; while the policy runs, a workspace guard may replace it
    home_rad: float  # `rest_rad` as it was set on arming
    ramp_from: Setpoint
    ramp_anchor_rad: float
    ramp_to: Setpoint
    from_policy: Setpoint
    blend: Blend
    target: Setpoint
    target_speed: float
    commanded_torque: float
    mean_torque: float
    swing_rad_s: float  # its last notable speed while it was damped from the host
    reversals: int

    frames_sent: int
    frames_heard: int
    saturated_ticks: int


class Member(Record):
    """A joint of a linkage. Its arrays have a place for each of the linkage's motors."""

    joint: int
    motor_per_joint: Annotated[Floats, np.float64, MAX_LINKED]
    joint_per_motor: Annotated[Floats, np.float64, MAX_LINKED]


class Linkage(Record):
    """Its members are `count` neighbours from `first`, and so are their motors."""

    first: int
    count: int
    is_ankle: bool
    ankle: Ankle
    lost: bool  # no pose fits its motors' angles


class Echo(Record):
    """Of the servo's own frames, from a bus's adapter."""

    expected: bool
    ticks: int  # whose frames were remembered
    trial_ticks: int  # of those, since the bus first showed life
    heard: int


class SentFrames(Record):
    """A ring of what one place of the outbox has held."""

    hashes: Annotated[Integers, np.int64, REMEMBERED_TICKS]
    awaited_tick: int  # the first whose echo may still come


class Bus(Record):
    """Its drives are `count` neighbours from `first`, and so are their frames in the outbox."""

    first: int
    count: int
    first_frame: int
    frame_count: int
    heard_ns: int  # from any of its drives
    unanswered: int  # ticks since then
    usual_gap_ns: int  # between replies; long if they come in batches
    reply_round: int
    echo: Echo


class Hinge(Record):
    """Between the base and the IMU."""

    joint: int
    axis: Vector  # in the base frame, with all joints at zero


class Imu(Record):
    reader: ImuReader
    mount: Quaternion  # IMU to base, with all joints at zero
    gyro_bias: Vector  # in its own frame
    earlier: ImuSample
    gaps_ns: Annotated[Integers, np.int64, 2]  # before the last two samples
    orientation: Quaternion  # base to world
    angular_velocity: Vector
    acceleration: Vector
    heard_ns: int
    valid_ns: int
    changed_ns: int
    awaited_ns: int  # how long the servo has since listened for a new sample; a stall does not count
    upright_ns: int
    tilted_samples: int


class Refusals(Record):
    """By the workspace guard: how many, and the two shapes that caused the last."""

    first: int
    second: int
    proven: bool
    count: int


class PolicyLink(Record):
    """The servo's own, as is `Servo.io`. The inputs stand still until `answered` reaches `asked`."""

    asked: int
    policy: int  # whom the question is for
    run: int  # of the question; a new one resets the policy
    under_way: bool  # the run took over from another policy's
    tick: int  # of the question; the rings hold the sensors' readings up to and including it
    due_ns: int
    refused_arming: Refusals  # the supervisor writes this one

    answered: int  # from here on, copies of the last `Answer`
    failed: bool
    rests_at_target: bool
    problem: Problem
    refused_target: Refusals
    refused_rest: Refusals


class Answer(Record):
    """What a policy's process says beside its arrays. The servo trusts none of it."""

    answered: int
    failed: bool
    crashed: bool  # this fails every question from now on
    waiting_on_cpu: int  # -1 unless the policy spins for the next question
    rests_at_target: bool  # the workspace guard has found no clear way to the rest pose
    problem: Problem
    refused_target: Refusals
    refused_rest: Refusals


class Answers(NamedTuple):
    """A row for each slot. Of all shared memory, a policy's process can write only its own rows."""

    headers: Table[Answer]
    doubles: Floats  # `handover.answered_doubles`, one after another
    singles: Singles  # the action, and then the observation
    saved: Bytes  # a `SavedState`, which the recorder reads and the servo never does


class PolicyClock(Record):
    form: Form
    run: int
    started_ns: int
    ended_ns: int
    heading_rad: float
    asked_ns: int
    taken: int  # the last question whose answer was taken
    late: int  # the last question that was counted as late
    targets_ns: int  # when the state behind the present targets was sampled
    steps: int  # of this run, until its stop began
    first_step_ns: int
    last_step_ns: int


class Counters(Record):
    first_tick_ns: int
    ticks: int
    times_armed: int
    missed_ticks: int
    blind_ticks: int
    policy_ticks: int
    policy_steps: int
    late_policy_steps: int
    error_frames: int
    peak_torque_ratio: float


class Status(Record):
    now_ns: int
    previous_ns: int
    phase: int
    entered_ns: int
    stop: Fault  # latched until a reset
    stop_ns: int
    found: Fault  # in this tick
    events: Events
    requests: Requests
    earlier: Requests
    command: CommandValues
    last_command: CommandValues  # before a stop
    awaits_tip: bool  # the command is where the tip is, and no policy step has told that yet
    armed_ns: int
    arm_requested_ns: int
    hurried_ns: int
    supported: bool
    at_rest: bool
    listening_ns: int
    contested: bool  # another commander was heard since then
    may_send: bool
    blind: bool  # all replies of a bus are late
    sighted_ns: int  # when the servo was last not blind
    backlog_ns: int
    moving_ns: int
    ramp_ns: int
    shifted_ns: int  # when a robot that is ready reaches the pose of a new policy
    start_held: bool  # until then
    policy: PolicyClock
    counters: Counters


class Written(Record):
    """How much has gone into the tape's rings."""

    frames: int
    imu_bytes: int
    steps: int


class TickSample(Record):
    time_ns: int
    busy_ns: int  # until its frames were sent; zero on virtual time
    requests: Requests
    run_for_ns: int
    answered: int
    policy: Form
    written: Written
    sent: bool
    phase: int
    cause: int
    command: CommandValues
    orientation: Quaternion
    angular_velocity: Vector
    acceleration: Vector


class JointSample(Record):
    position: float
    velocity: float
    torque: float
    temperature_c: float
    commanded_torque: float
    target: Setpoint


class StepSample(Record):
    asked_ns: int
    time_ns: int  # when its answer was taken
    failed: bool


class StepArrays(NamedTuple):
    """Fields of `PolicyIO`, with a row for each step."""

    linear_velocity: Floats
    foot_contacts: Floats
    tip_position: Floats
    tip_orientation: Floats
    observation: Floats
    action: Floats
    target_position: Floats
    target_velocity: Floats
    target_torque: Floats


class Tape(NamedTuple):
    """Rings of what does not come once a tick."""

    written: Written
    received: Table[Frame]
    sent: Table[Frame]  # an outbox for each tick
    imu_bytes: Bytes
    steps: Table[StepSample]
    step_arrays: StepArrays


class Servo(NamedTuple):
    settings: Settings
    status: Status
    mailbox: Requests
    joints: Table[Joint]  # in the robot file's order
    linkages: Table[Linkage]
    members: Table[Member]
    motors: Table[Joint]  # of the members, each as if it turned a plain joint
    drives: Table[Drive]  # by bus
    joint_of_drive: Integers
    buses: Table[Bus]
    imu: Imu
    hinges: Table[Hinge]
    profiles: Table[Profile]  # a policy's slot is its number modulo their count
    stances: Table[Stance]  # for each slot, a row for each joint and then each of `motors`
    link: PolicyLink
    io: PolicyIO  # each policy uses the start of each array
    answers: Answers
    inbox: Table[Frame]
    imu_bytes: Chunk
    outbox: Table[Frame]
    sent_frames: Table[SentFrames]
    tick_samples: Table[TickSample]  # rings, one entry a tick
    joint_samples: Table[JointSample]
    tape: Tape
