"""The schema and the loader of `robot.yaml`, which says what is true of one machine."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    model_validator,
)

from spinal.common.errors import Refused, suggest
from spinal.common.files import expand_home
from spinal.common.joint_units import FIELD_OF_KEY
from spinal.common.libc import SECOND
from spinal.common.schema import (
    ANY_CASE,
    Number,
    Positive,
    Schema,
    refuse_newer_format,
    validated,
)
from spinal.common.truncation import SuspectedTruncation, read_yaml_with_doubt
from spinal.drivers.family import GAPS
from spinal.drivers.links.link import DriveConfig, LinkConfig, LinkDriver
from spinal.drivers.registry import LINKS
from spinal.robot.device_entries import (
    BusEntry,
    Guessable,
    ImuEntry,
    JointEntry,
    Name,
    PdPlace,
    SwitchEntry,
)
from spinal.robot.linkages.geometry import check_linkages
from spinal.robot.linkages.linkage_entry import Linkages
from spinal.robot.mass_model import MassModel
from spinal.robot.safety_entry import SafetyEntry
from spinal.robot.workspace_entry import Workspace

FORMAT = 2
MAX_JOINTS = 256
MAX_BUSES = 128


def _known_gap(name: str) -> str:
    if name not in GAPS:
        raise ValueError(f"unknown name '{name}'; {suggest(name, GAPS)}")
    return name


class RecordingEntry(Schema):
    """Where automatic recordings go, and how much space they may take."""

    folder: str | None = None
    max_gb: Annotated[Positive, Field(ge=1e-3, le=1e6)] = 2.0


class Robot(Guessable):
    """A robot file that has been read and checked."""

    format: Literal[1, 2]
    name: Name = "robot"
    model: str | None = None
    servo_hz: Annotated[Number, Field(ge=10, le=5000)] = 1000.0
    fixed_base: bool = False
    needs_support: bool = False
    pd: PdPlace = "drive"
    buses: Annotated[dict[Name, BusEntry], Field(min_length=1, max_length=MAX_BUSES)]
    imu: ImuEntry | None = None
    estop: Annotated[tuple[SwitchEntry, ...], Field(max_length=8)] = ()
    acknowledge: tuple[Annotated[str, ANY_CASE, AfterValidator(_known_gap)], ...] = ()
    safety: SafetyEntry = SafetyEntry()
    recording: RecordingEntry = RecordingEntry()
    workspace: Workspace | None = None
    joints: Annotated[dict[Name, JointEntry], Field(min_length=1, max_length=MAX_JOINTS)]
    linkages: Linkages = Field(default_factory=dict)
    mass_model: MassModel | None = None  # read from the model for a run, and kept by its recording
    _path: Path = PrivateAttr(Path("robot.yaml"))

    @model_validator(mode="after")
    def _addresses_are_unique(self) -> Self:
        owners: dict[object, str] = {}
        for name, bus in self.buses.items():
            if (other := owners.setdefault((bus.interface, bus.channel), name)) != name:
                raise ValueError(f"buses.{name}.channel: {bus.channel} is also bus {other}; merge the two")
        for name, joint in self.joints.items():
            if joint.bus not in self.buses:
                raise ValueError(
                    f"joints.{name}.bus: unknown bus '{joint.bus}'; {suggest(joint.bus, self.buses)}"
                )
        self._check_links()
        for name in self.imu.behind if self.imu else ():
            if name not in self.joints:
                raise ValueError(f"imu.behind: unknown joint '{name}'; {suggest(name, self.joints)}")
            if self.joints[name].slides:
                raise ValueError(f"imu.behind: {name} slides, so it does not turn the IMU; leave it out")
        self._check_linked_joints_turn()
        check_linkages(self.linkages, self.joints)
        return self

    def _check_linked_joints_turn(self) -> None:
        for key, linkage in self.linkages.items():
            for name in linkage.joints:
                if name in self.joints and self.joints[name].slides:
                    raise ValueError(
                        f"linkages.{key}.joints: {name} slides, and a linkage takes only joints that turn; "
                        "give each sliding joint a motor of its own"
                    )

    def _check_links(self) -> None:
        driver = self.link_driver
        for name, joint in self.joints.items():
            if joint.family.link != driver.name:
                raise ValueError(
                    f"joints.{name}.drive: {joint.drive} is on a {joint.family.link} link, and the first "
                    f"joint is on a {driver.name} link; give each kind of link a robot file of its own"
                )
        for config in self.link_configs():
            for problem in driver.address_problems(config):
                raise ValueError(problem)
        if self.imu and (link := self.imu.family.link):
            if link != driver.name:
                raise ValueError(f"imu.driver: {self.imu.driver} needs a {link} link; name another IMU")
            if self.imu.port not in (buses := self.joints_by_bus()):
                raise ValueError(
                    f"imu.port: should name the bus that carries its samples; {suggest(self.imu.port, buses)}"
                )

    @model_validator(mode="after")
    def _workspace_needs_fixed_base(self) -> Self:
        if self.workspace and not self.fixed_base:
            raise ValueError(
                "workspace: guards a robot on a fixed base only; set fixed_base: true, or remove it"
            )
        return self

    @property
    def path(self) -> Path:
        return self._path

    @property
    def period_ns(self) -> int:
        return round(SECOND / self.servo_hz)

    @property
    def model_path(self) -> Path:
        if self.model is None:
            raise Refused(f"{self.path}: model: is missing; name the robot's MJCF or URDF file")
        return self.path.parent / expand_home(self.model, f"{self.path}: model")

    def is_imu_behind(self, joint: str | None) -> bool:
        """Return whether the servo takes this joint's motion out of the IMU's readings."""
        return self.imu is not None and joint in self.imu.behind

    def joints_by_bus(self) -> dict[str, list[str]]:
        """Return the buses that have drives, each with its joints in the order that they are commanded."""
        members: dict[str, list[str]] = {name: [] for name in self.buses}
        for name, joint in self.joints.items():
            members[joint.bus].append(name)
        return {bus: names for bus, names in members.items() if names}

    @property
    def link_driver(self) -> LinkDriver:
        """The kind of link that the robot's drives are on."""
        return LINKS.find(next(iter(self.joints.values())).family.link)

    @property
    def is_simulated(self) -> bool:
        """Whether every bus leads to `spinal sim`, so that no real drive can be reached."""
        return all(self.link_driver.leads_to_simulator(self.link_config(name)) for name in self.buses)

    def link_config(self, bus: str) -> LinkConfig:
        """Return what the link's driver needs to know of one entry under `buses`."""
        drives = [
            DriveConfig(
                name, joint.family, joint.id, joint.replies_on, joint.identity, joint.drive.partition("/")[2]
            )
            for name, joint in self.joints.items()
            if joint.bus == bus
        ]
        carries_imu = bool(self.imu and self.imu.family.link and self.imu.port == bus)
        stated = self.buses[bus].model_dump(exclude={"guessed"})
        return LinkConfig(bus, drives, **stated, period_ns=self.period_ns, carries_imu=carries_imu)

    def link_configs(self) -> list[LinkConfig]:
        """Return those of the buses that have drives, in the order of `joints_by_bus`."""
        return [self.link_config(bus) for bus in self.joints_by_bus()]


def parse_robot(content: Any, path: Path) -> Robot:
    """Build a robot from the plain data of a robot file at `path`."""
    refuse_newer_format(content, path, FORMAT)
    robot = validated(Robot, content, path)
    robot._path = path
    return robot


def _parse_doubted(content: Any, path: Path, doubt: SuspectedTruncation) -> Robot:
    """Open a file of format 1 that may be cut short. What it may have lost counts as guessed."""
    try:
        robot = parse_robot(content, path)
    except Refused:
        raise doubt.refusal from None
    if robot.format > 1:
        raise doubt.refusal
    name, last = list(robot.joints.items())[-1]
    lost = [FIELD_OF_KEY.get(key, key) for key in doubt.lost_keys]
    last = last.model_copy(update={"guessed": tuple(dict.fromkeys([*last.guessed, *lost]))})
    return robot.model_copy(update={"joints": robot.joints | {name: last}})


def load_robot(path: Path | str) -> Robot:
    """Read and check a robot file."""
    content, doubt = read_yaml_with_doubt(Path(path), joint_keys=("sign", "zero_rad", "zero_m", "ratio"))
    robot = _parse_doubted(content, Path(path), doubt) if doubt else parse_robot(content, Path(path))
    if robot.workspace is None and "workspace" in robot.model_fields_set:
        raise Refused(
            f"{path}: workspace: is empty; indent its keys, or write `workspace: {{}}`, or remove it"
        )
    # The file may be a copy from a recording, and the model may have changed since.
    if robot.mass_model:
        robot = robot.model_copy(update={"mass_model": None})
    if robot.workspace and robot.workspace.skeleton:
        workspace = Workspace(**robot.workspace.model_dump(exclude={"skeleton"}))
        return robot.model_copy(update={"workspace": workspace})
    return robot


def as_robot(robot: Robot | Path | str) -> Robot:
    return robot if isinstance(robot, Robot) else load_robot(robot)
