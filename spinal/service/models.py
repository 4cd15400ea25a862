"""The API's requests, replies and status. Times are seconds on the service's own clock, which never steps."""

import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, StrictFloat

from spinal.common.errors import Refused

State = Literal[
    "waiting", "starting", "idle", "arming", "ready", "running", "holding", "stopping", "damping", "stopped"
]
Code = Literal[
    "invalid", "token", "origin", "missing", "exists", "lease", "state", "stale", "size", "rate",
    "unavailable",
]  # fmt: skip
Action = Literal[
    "estop", "stop", "reset", "support", "lease", "release",
    "arm", "start", "command", "switch", "load", "unload", "tune", "save",
]  # fmt: skip
STOPS = ("estop", "stop")
MAX_VALUES = 64  # in a command; the policy says how many it takes
MAX_PATTERNS = 256
TUNED_FILE = "tuned.download"  # in the folder of uploads, on its way from the supervisor to a client
MAX_POLICY_NAME_BYTES = 250  # with ".onnx", the longest name of a file
UNNAMED = "unnamed"
HTTP_STATUS: dict[Code, int] = {
    "token": 401,
    "origin": 403,
    "missing": 404,
    "exists": 409,
    "lease": 409,
    "state": 409,
    "stale": 409,
    "size": 413,
    "invalid": 422,
    "rate": 429,
    "unavailable": 503,
}

LeaseId = Annotated[str, Field(max_length=64, description="From `POST /api/lease`.")]
Sent = Annotated[
    FiniteFloat,
    Field(description="The newest `time_s` that the sender had seen, plus at most the time since it came."),
]
Name = Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
Velocity = Annotated[
    tuple[FiniteFloat, FiniteFloat, FiniteFloat], Field(description="vx and vy in m/s, yaw rate in rad/s.")
]
Values = Annotated[
    list[FiniteFloat],
    Field(max_length=MAX_VALUES, description="A command of any kind, in the order of `command_names`."),
]
Named = Annotated[
    dict[Name, FiniteFloat],
    Field(max_length=MAX_VALUES, description="By name. A named number that is left out is as after a lapse."),
]
Patterns = Annotated[
    list[Name],
    Field(max_length=MAX_PATTERNS, description="Names or patterns of joints. By default all but grippers."),
]
Tuned = Annotated[
    StrictFloat | Annotated[dict[Name, StrictFloat], Field(max_length=MAX_PATTERNS)],
    Field(description="One number for `joints`, or a number for each name or pattern."),
]


class Denied(Refused):
    """A refusal by the service, with a `code` for programs."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.problem = Problem(code=code, message=message)

    @staticmethod
    def of(refusal: Refused) -> "Denied":
        """Return any refusal with a code."""
        return refusal if isinstance(refusal, Denied) else Denied("invalid", str(refusal))


def check_policy_name(name: str) -> None:
    """Refuse a name that could not be a file's. A name is never changed, so two cannot become the same."""
    is_plain = name.isprintable() and "/" not in name and name.strip(". ")
    if not is_plain or len(name.encode()) > MAX_POLICY_NAME_BYTES:
        raise Denied(
            "invalid",
            f"{name[:80]!r}: a policy's name is printable text of up to {MAX_POLICY_NAME_BYTES} bytes, "
            "without a slash; give another",
        )


def describe_errors(errors: Sequence[Mapping[str, Any]]) -> str:
    """Describe pydantic's errors in one line, without the input that they would repeat."""
    return "; ".join(
        f"{'.'.join(map(str, each['loc']))[:80]}: {each['msg']}".lstrip(": ") for each in errors[:4]
    )


class Problem(BaseModel):
    """Why a request was refused."""

    code: Code
    message: str


class RequestBody(BaseModel):
    """The base of all request bodies. It refuses unknown fields."""

    model_config = ConfigDict(extra="forbid")


class LeaseRequest(RequestBody):
    """A request to take or renew the lease."""

    holder: Name = Field(default=UNNAMED, description="Shown to others as `commander`.")
    lease: LeaseId | None = Field(
        default=None, description="Renew this lease. One that has ended is refused."
    )


class Leased(RequestBody):
    """A request that needs the lease."""

    lease: LeaseId


class Timed(RequestBody):
    """A request that is refused when it is too old."""

    sent_s: Sent


class Reset(Timed):
    """A request to leave the state `stopped`."""

    lease: LeaseId | None = Field(default=None, description="Any other lease ends.")
    holder: Name = Field(default=UNNAMED, description="The sender, as a client that loses the lease is told.")


class Start(Leased, Timed):
    """A request that needs the lease, and is refused when it is too old."""


class Arm(Start):
    """A request to enable the drives."""

    at_rest: bool = Field(
        default=False, description="The robot is in its rest pose, which tells each motor's turn."
    )


class CommandRequest(Start):
    """A request to set the command.

    Give `velocity`, or else `values`, `named` or both. Only a policy that takes a velocity accepts one.
    """

    velocity: Velocity | None = None
    values: Values = []
    named: Named = {}


class Choice(Start):
    """A request that names a policy."""

    policy: Name


class TuningChange(RequestBody):
    """New values for a policy. `kp`, `kd` and `scale` multiply its file's; `low_pass` replaces its alpha."""

    kp: Tuned | None = None
    kd: Tuned | None = None
    scale: Tuned | None = None
    low_pass: Tuned | None = None
    joints: Patterns | None = None
    reset: bool = Field(default=False, description="First forget the tuning of `joints`.")


class TuneRequest(Start, TuningChange):
    """A request to tune a policy."""

    policy: Name | None = Field(default=None, description="By default, the active one.")


class ClientRequest(TuningChange):
    """Any request, as it goes through the WebSocket. Each action needs the fields of its route."""

    action: Action
    id: int | None = Field(default=None, ge=0, lt=2**53, description="Comes back in the reply.")
    lease: LeaseId | None = None
    sent_s: Sent | None = None
    holder: Name = Field(default=UNNAMED, description="The sender, for the lease, a stop or a reset.")
    at_rest: bool = False
    velocity: Velocity | None = None
    values: Values = []
    named: Named = {}
    policy: Name | None = None


class AnyStop(BaseModel):
    """A stop or an e-stop, which counts whatever else its message holds."""

    action: Literal["estop", "stop"]


class Reply(BaseModel):
    """The service's reply to a request."""

    type: Literal["reply"] = "reply"
    id: int | None = None
    time_s: float = Field(description="0 if the request never reached the supervisor.")
    lease: str | None = Field(default=None, description="Only in the reply to a request for the lease.")
    lease_s: float | None = Field(
        default=None, description="How long the lease lasts after each use or renewal."
    )
    problem: Problem | None = Field(
        default=None, description="Only on the WebSocket. HTTP answers with it alone."
    )


class JointStatus(BaseModel):
    """One joint's measurements, torque limit and target. If it `slides`, they are in m, m/s and N."""

    position_rad: float
    velocity_rad_s: float
    torque_nm: float
    torque_limit_nm: float
    temperature_c: float = Field(description="0 unless the drive reports it.")
    target_rad: float
    slides: bool = False
    peak_torque_ratio: float = Field(default=0.0, description="Torque over its limit, since the last arming.")
    rms_torque_ratio: float = Field(default=0.0, description="The root mean square of the same.")


class Loop(BaseModel):
    """The servo loop's timing.

    Times are over the last second. Counts start again when the devices are opened again.
    """

    period_us: float = 0.0
    tick_us: float = Field(
        default=0.0, description="Mean time from a tick's start until its frames were sent."
    )
    worst_tick_us: float = 0.0
    ticks: int = 0
    missed_ticks: int = 0
    late_policy_steps: int = 0


class Stop(BaseModel):
    """Why the robot stopped."""

    cause: str
    message: str


class LastStop(Stop):
    """A stop of any kind. The `cause` of a normal one is `stop`."""

    time_s: float | None = Field(default=None, description="Null if it came before the service started.")
    by: str | None = Field(default=None, description="Who asked for it. Null for a fault.")


class CommandValue(BaseModel):
    """A value of the command that a person can set by its name, and that is no speed."""

    name: str
    unit: str
    value: float | None = Field(description="Null until the policy has found the tip.")
    span: tuple[float, float] | None = Field(description="Its range. Null if not known.")
    step: float = Field(description="What one press of a key or a button changes.")
    rests_on_lapse: bool


class SignalInfo(BaseModel):
    """An outside signal that a policy declares. What it measures, and in which frame, may be unknown."""

    shape: list[int]
    measure: str | None = None
    frame: Literal["base", "world"] | None = None


class RobotDescription(BaseModel):
    """What never changes while the service runs."""

    name: str
    joints: list[str] = Field(description="In the robot file's order.")
    fixed_base: bool
    servo_hz: float
    command_timeout_s: float
    is_on_ros: bool = Field(default=False, description="Whether `ros2_control` drives the robot.")
    urdf: str | None = Field(default=None, description="Null without a model that can be read.")
    base_frames: list[str] = Field(
        default=["base_link"], description="The URDF's root link, then the links with the same frame."
    )
    legs: dict[str, dict[str, Any]] | None = Field(
        default=None, description="The state estimator's tables, for a client of the same version."
    )
    notes: list[str] = Field(default=[], description="Why `urdf` or `legs` is null.")


class Status(BaseModel):
    """The state of the robot and of the service at one time."""

    type: Literal["status"] = "status"
    time_s: float
    robot: str
    simulated: bool
    state: State
    waiting_for: str | None = Field(
        default=None, description="What is missing, while the state is `waiting`."
    )
    starting_step: str | None = Field(
        default=None, description="What the service is doing, while the state is `starting`."
    )
    stop_cause: str | None = Field(default=None, description="Latched until a reset.")
    stop_message: str | None = None
    last_stop: LastStop | None = Field(
        default=None, description="The last fault, e-stop or normal stop. It outlasts a reset and a recovery."
    )
    warnings: list[str] = []
    awaits_support: bool = Field(default=False, description="The policy balances until `POST /api/support`.")
    commander: str | None = Field(default=None, description="Who holds the lease.")
    command_kind: Literal["velocity", "position", "pose", "numbers"] = "velocity"
    command_names: list[str] = ["vx", "vy", "yaw_rate"]
    command: tuple[float, ...] = Field(
        default=(0.0, 0.0, 0.0),
        description="As the policy gets it. Empty for a position or a pose, unless the policy runs.",
    )
    command_ranges: list[tuple[float, float]] | None = Field(default=None, description="Null if not known.")
    steerable: bool = Field(
        default=True, description="Whether the command has vx, vy or yaw_rate, so that sticks can steer."
    )
    adjustable: list[CommandValue] = []
    target_orientation: tuple[float, float, float, float] | None = Field(
        default=None, description="Of a pose command: w, x, y, z, in the base's frame."
    )
    target_m: tuple[float, float, float] | None = Field(
        default=None, description="Where an arm's tip is to go, in the base's frame."
    )
    signals: dict[str, SignalInfo] = Field(default={}, description="The outside signals of all policies.")
    standing_rad: dict[str, float] = Field(default={}, description="The first walking policy's default pose.")
    policies: list[str] = []
    policy: str | None = None
    switch_refusals: dict[str, str] = Field(
        default={}, description="The policies that cannot be switched to now, each with the reason."
    )
    tuning: dict[str, dict[str, float]] = Field(
        default={}, description="What differs from the active policy's file, by key and then by joint."
    )
    tuned: str | None = Field(default=None, description="The same in words.")
    tunable: dict[str, list[float | None]] = Field(
        default={},
        description="By key, each joint's untuned value in the order of `joints`. Null: no effect.",
    )
    stream_delay_s: float | None = Field(
        default=None, description="How far a stream runs behind single targets. Null for a network."
    )
    joints: dict[str, JointStatus] = Field(
        default={}, description="In the robot file's order. Empty with no devices open."
    )
    hardest_joint: str | None = Field(
        default=None, description="The joint with the greatest `rms_torque_ratio`, apart from grippers."
    )
    orientation: tuple[float, float, float, float] = Field(
        default=(1.0, 0.0, 0.0, 0.0), description="Base to world: w, x, y, z."
    )
    tilt_rad: float = 0.0
    loop: Loop = Loop()
    recording: str | None = Field(default=None, description="The name of the file that is being written.")
    recording_faulted: bool = Field(default=False, description="Whether it holds a fault or an e-stop.")

    def in_one_line(self) -> str:
        """Format the main values as one line, as `spinal ctl telemetry` does."""
        command = " ".join(f"{each:+.2f}" for each in self.command)
        hottest = max((joint.temperature_c for joint in self.joints.values()), default=0.0)
        return (
            f"{self.time_s:.2f} s  {self.state:8}  command {command}  "
            f"tilt {self.tilt_rad:.2f} rad  hottest {hottest:.0f} °C  tick {self.loop.tick_us:.0f} µs"
        )

    def _command_in_words(self) -> str:
        if self.command_names == ["vx", "vy", "yaw_rate"]:
            return ", ".join(f"{each:g}" for each in self.command)
        return ", ".join(
            f"{name} {each:.4g}" for name, each in zip(self.command_names, self.command, strict=False)
        )

    def _awaited_in_words(self) -> str | None:
        if self.waiting_for:
            return self.waiting_for
        if self.awaits_support:
            return "you: hold it, then `spinal ctl support`"
        if self.state == "holding":
            return "you: secure the load, then `spinal ctl stop`"
        return None

    def _last_stop_in_words(self) -> str | None:
        if (stop := self.last_stop) is None:
            return None
        when = "before the service started"
        if stop.time_s is not None:
            when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() - self.time_s + stop.time_s))
        origin = f"{when}, by {stop.by}" if stop.by else when
        return origin if stop.cause == self.stop_cause else f"{origin}: {stop.message}"

    def _hardest_in_words(self) -> str | None:
        if self.hardest_joint is None:
            return None
        joint = self.joints[self.hardest_joint]
        return (
            f"{self.hardest_joint} since arming: RMS {joint.rms_torque_ratio:.0%} of its limit, "
            f"peak {joint.peak_torque_ratio:.0%}"
        )

    def in_words(self) -> str:
        """Format the status for a person, as `spinal ctl status` does."""
        loop = self.loop
        rows = [
            ("state", f"{self.state}: {self.robot}{', simulated' if self.simulated else ''}"),
            ("step", self.starting_step),
            ("waits for", self._awaited_in_words()),
            ("stop", self.stop_message),
            ("last stop", self._last_stop_in_words()),
            *(("warning", warning) for warning in self.warnings),
            (
                "policies",
                ", ".join(f"{name} (active)" if name == self.policy else name for name in self.policies),
            ),
            *(("no switch", f"to {name}: {reason}") for name, reason in self.switch_refusals.items()),
            ("tuned", self.tuned),
            ("commander", self.commander),
            ("command", self.state == "running" and self._command_in_words()),
            ("hardest", self._hardest_in_words()),
            (
                "loop",
                loop.ticks
                and f"tick {loop.tick_us:.0f} µs, {loop.missed_ticks} missed, "
                f"{loop.late_policy_steps} late policy steps",
            ),
        ]
        return "\n".join(f"{label:10} {text}" for label, text in rows if text)


class Health(BaseModel):
    """Whether the robot can be used."""

    ok: bool = Field(description="The servo ticks, its devices answer, and no stop is latched.")
    state: State


class RecordingInfo(BaseModel):
    """A recording that can be fetched."""

    name: str
    bytes: int
    modified: float = Field(description="Unix time.")
    current: bool = Field(default=False, description="The service is writing it now.")
    faulted: bool | None = Field(
        default=None, description="It holds a fault or an e-stop. Null if another run left it unfinished."
    )

    def in_one_line(self) -> str:
        """Format it as `spinal ctl recordings` does."""
        marks = {"current": self.current, "fault": self.faulted, "unfinished": self.faulted is None}
        words = [f"{self.bytes / 1e6:9.1f} MB", self.name, *(mark for mark, holds in marks.items() if holds)]
        return "  ".join(words)
