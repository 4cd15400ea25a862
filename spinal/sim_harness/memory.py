"""The simulated robot's state. The runtime never sees it: only bytes cross between the two."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spinal.common.kernels import inner
from spinal.common.records import Bytes, Floats, Integers, Quaternion, Record, Table, Vector
from spinal.drivers.drive import Drive, Setpoint
from spinal.drivers.frames import Frame
from spinal.drivers.imu import ImuSample, SerialBytes
from spinal.robot.linkages.ankle import Rod
from spinal.robot.linkages.linkage_entry import MAX_LINKED

QUEUE_FRAMES = 1024
FROM_DRIVE = -1
AMBIENT_C, SUPPLY_V, BATTERY_PERCENT = 25.0, 48.0, 90


class Motor(Record):
    """An emulated drive, and how it is truly fitted to its joint."""

    drive: Drive
    answer_address: int  # of the emulator's functions
    tend_address: int
    bitrate: int  # those that the drive is set to
    data_bitrate: int  # 0 for classic CAN
    mode: int
    kept: Setpoint  # a command that does not act yet
    own: Annotated[Floats, np.float64, 8]  # for the emulator
    fed_ns: int  # when its timeout was last reset
    released_ns: int  # when it last went limp

    qpos: int
    dof: int
    coupled: bool  # it turns several joints of the model, and a `Coupling` sets the next three
    output_rad: float
    output_rad_s: float
    offset_rad: float  # its output, less the length of its tendon
    gear: float
    zero_rad: float
    per_rad: float  # as in the joint's entry
    lost_rad: float  # the whole turns that it lost at power-up
    rated_torque_nm: float
    peak_torque_nm: float  # at the joint, at the physics rate
    strength: float  # the torque that it makes, over the torque that it believes it makes
    position_noise_rad: float  # half-widths of uniform noise, at the joint
    velocity_noise_rad_s: float
    last_speed_rad_s: float  # of its joint, a physics step ago
    last_change_rad_s: float
    reversals: int  # of large changes of speed, in a row

    powered: bool
    silent: bool
    heat_to_c: float
    encoder_frozen: bool
    makes_no_torque: bool
    reports_command: bool  # in place of the torque that it makes
    reversed: bool  # its torque is opposite to its encoder
    old_firmware: bool  # each emulator says which release that is
    bad_encoder: bool  # it fails the firmware's check at power-up


class LinkageMotor(Record):
    """A motor of a linkage that the model lacks. It pulls a tendon, whose coefficients are its Jacobian."""

    motor: int
    count: int
    first_coefficient: int
    qpos: Annotated[Integers, np.int64, MAX_LINKED]
    dof: Annotated[Integers, np.int64, MAX_LINKED]
    is_crank: bool
    rod: Rod


class QueuedFrame(Record):
    """A frame on its way. `frame.time_ns` is when it is ready or, once sent, when it ended."""

    frame: Frame
    origin: int  # a host's number, or FROM_DRIVE


class FrameQueue(Record):
    """A ring of frames in `World.queued`."""

    first: int  # its place in `World.queued`
    head: int
    tail: int


class EmulatedBus(Record):
    """One CAN bus: its queues, and the faults that are injected into it."""

    first_motor: int
    motor_count: int
    bitrate: int  # those of the host's adapter
    data_bitrate: int  # 0 for classic CAN
    free_ns: int
    commands: FrameQueue
    replies: FrameQueue
    held: FrameQueue  # in the host's adapter
    last_ready_ns: int
    delay_ns: int
    was_off: bool

    wanted_delay_ns: int
    jitter_ns: int
    loss: float
    off: bool
    jammed: bool
    held_until_ns: int
    batch_ns: int
    echoes: bool


class EmulatedImu(Record):
    """The IMU, its serial line, and the faults that are injected into it."""

    fitted: bool
    writer: int  # the address of the emulator's function; 0 if a link carries the samples
    body: int  # -1 on the base
    body_to_base: Quaternion  # with all joints at zero
    mount: Quaternion
    gyro_bias: Vector
    period_ns: int
    line_ns: int
    due_ns: int
    arrives_ns: int  # 0 unless a packet is on the line
    sample: ImuSample
    packet: Annotated[Bytes, np.uint8, 128]
    packet_bytes: int
    sent: SerialBytes

    noise: float
    frozen: bool
    silent: bool
    garbled: bool


class OnboardComputer(Record):
    """The computer of a factory-built robot, and the faults that are injected into it."""

    commanded_ns: int
    ran_controller: bool  # a physics step ago

    runs_controller: bool  # the robot's built-in one
    battery_percent: int
    remote: Annotated[Bytes, np.uint8, 40]  # as the robot passes it on; all zeros while it is off
    breaks_crc: bool
    repeats_state: bool
    has_other_commander: bool


class SupportState(Record):
    """What the simulated person beside the robot does: support it, watch it or push it."""

    standing_ns: int
    policy_start_ns: int
    policy_end_ns: int
    watching: bool  # for a fall
    has_reference: bool  # a motion says how the base should be tilted, and how high it should be
    reference_gravity: Vector  # in the base's frame
    reference_height_m: float
    supporting: bool
    diverged: bool  # the physics has, and stands still from then on
    push_n: Vector
    policy_delay_ns: int


class RunMeasures(Record):
    """What the simulator measures of a run."""

    fell: bool
    max_tilt_rad: float
    samples: int
    velocity_sum: Vector
    linear_velocity: Vector  # in the base frame


class BasePose(Record):
    """The base's true pose and velocity at one time."""

    time_ns: int
    position: Vector
    orientation: Quaternion
    linear_velocity: Vector  # in the base frame


class FreeObject(Record):
    """A body beside the robot that has a free joint, such as a block to pick up."""

    qpos: int
    position: Vector  # a copy, since other processes cannot see MuJoCo's arrays


class SimulationClock(Record):
    """The simulator's time and counters, and where the base is in MuJoCo's arrays."""

    now_ns: int
    step_ns: int
    first_enabled_ns: int  # until then the robot is held in its start pose
    holds_damped: bool  # a person keeps hold of it while its drives only damp
    passed: int
    poses: int  # written to `World.trail` so far
    logged: int
    logging: bool
    log_error: int  # errno
    random_state: int
    base_qpos: int  # -1 for a fixed base
    base_dof: int
    tether: int  # -1 without one


class Physics(NamedTuple):
    """Views of MuJoCo's arrays."""

    qpos: Floats
    qvel: Floats
    qacc: Floats
    ctrl: Floats
    actuator_force: Floats
    actuator_bias: Floats
    tendon_coefficients: Floats
    applied_force: Floats  # on the base
    gravity: Floats
    equality_active: NDArray[np.bool_]
    tether_position: Floats
    tether_orientation: Floats
    foot_sensors: Floats
    body_orientation: Floats
    body_velocity: Floats  # angular first, in the world frame


class World(NamedTuple):
    """All of the simulated robot's state."""

    clock: SimulationClock
    support: SupportState
    measures: RunMeasures
    imu: EmulatedImu
    onboard: OnboardComputer
    motors: Table[Motor]  # by bus
    couplings: Table[LinkageMotor]
    buses: Table[EmulatedBus]
    queued: Table[QueuedFrame]
    passed: Table[QueuedFrame]  # on a bus since the hosts were last served
    log: Table[Frame]
    trail: Table[BasePose]  # a ring
    foot_contacts: Floats
    objects: Table[FreeObject]
    physics: Physics


@inner
def uniform(clock: SimulationClock) -> float:
    """Return a random number from 0 to 1, by the Lehmer generator, whose products fit in 64 bits."""
    clock.random_state = clock.random_state * 48_271 % 0x7FFF_FFFF
    return clock.random_state / 0x7FFF_FFFF


@inner
def noise(clock: SimulationClock, half_width: float) -> float:
    return half_width * (2.0 * uniform(clock) - 1.0)
