"""The entries of a starter file for a robot under `ros2_control`, whose URDF fixes each sign and zero."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from spinal.common.errors import Refused
from spinal.common.joint_units import FIELD_OF_KEY
from spinal.drivers.family import Family
from spinal.drivers.links.ros2.family import EFFORT, NAME, POSITION, TRAJECTORY
from spinal.drivers.links.ros2.packets import SLOTS
from spinal.robot.model.loading import LoadedModel
from spinal.robot.model.repair_notes import RepairNotes
from spinal.robot.model.xml_document import ModelDocument
from spinal.robot_init.drive_choice import joint_entry
from spinal.robot_init.joint_limits import StatedLimits
from spinal.sim_harness.plant.plant import Plant

SERVO_HZ = {EFFORT: 500, POSITION: 100, TRAJECTORY: 100}  # a controller manager's default rate is 100 Hz
USUAL_CONTROLLERS = {
    EFFORT: "/forward_effort_controller",
    POSITION: "/forward_position_controller",
    TRAJECTORY: "/joint_trajectory_controller",
}
BUS, IMU_HZ = "controller", 100
SIMULATORS = ("gz_ros2_control", "ign_ros2_control", "gazebo_ros2_control")
_FIXED_BY_ROS = ("bus", "drive", "id", "sign", "zero_rad", "ratio")
_GAINS = ("stand_kp", "stand_kd", "damping_kd")


class ControlTags:
    """What a URDF's `<ros2_control>` tags say. A model without them leaves all open."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._path, root = loaded.path, ModelDocument(loaded.path).root
        self._interfaces = {
            joint.get("name", ""): {each.get("name", "") for each in joint.iterfind("command_interface")}
            for joint in root.iterfind("ros2_control/joint[command_interface]")
        }
        plugins = [(each.text or "").strip() for each in root.iterfind("ros2_control/hardware/plugin")]
        self.is_simulated = bool(plugins) and all(each.startswith(SIMULATORS) for each in plugins)

    def commanded(self, names: list[str], notes: RepairNotes) -> list[str]:
        """Return those of the joints that a controller can command."""
        kept = [name for name in names if name in self._interfaces or not self._interfaces]
        if left_out := [name for name in names if name not in kept]:
            notes.add("<ros2_control> gives these no command_interface, so they get no motor", *left_out)
        if not 0 < len(kept) <= SLOTS:
            raise Refused(
                f"{self._path}: has {len(kept)} joints to command, and a controller takes 1 to {SLOTS}; "
                "check the joints under <ros2_control>"
            )
        return kept

    def choose_model(self, names: list[str], family: Family) -> str:
        """Return the first of the family's models whose interface each joint has."""
        if not self._interfaces and len(family.models) > 1:
            raise Refused(
                f"--drive {NAME}: {self._path} has no <ros2_control> that names a command interface; "
                f"give {', '.join(f'{NAME}/{each}' for each in family.models)}"
            )
        lacking = ""
        for model in family.models:
            needs = EFFORT if model == EFFORT else POSITION
            if not (
                lacking := next(
                    (name for name in names if needs not in self._interfaces.get(name, {needs})), ""
                )
            ):
                return model
        raise Refused(
            f"{self._path}: joint '{lacking}' has the command interface "
            f"{', '.join(sorted(self._interfaces[lacking]))}, which does not fit --drive; "
            f"give all joints {EFFORT} or all {POSITION}, and name that one, as {NAME}/{POSITION}"
        )


def ros2_entries(
    tags: ControlTags,
    plant: Plant,
    limits: Mapping[str, StatedLimits],
    fingers: list[str],
    family: Family,
    notes: RepairNotes,
) -> dict[str, Any]:
    """Return the robot file's keys that describe the devices."""
    model = tags.choose_model(list(limits), family)
    family, servo_hz = replace(family, models={model: family.models[model]}), SERVO_HZ[model]
    joints = {}
    for slot, (name, stated) in enumerate(limits.items()):
        if model != EFFORT and stated.range_rad is None:
            raise Refused(
                f"joint '{name}' turns without end, and {NAME}/{model} needs a range; give it limits"
            )
        address = {"bus": BUS, "id": slot}
        entry = joint_entry(stated, plant.inertia_at(name), family, address, servo_hz, name in fingers)
        unwanted = ("sign", "zero_rad", "ratio", "drive_ranges", *(() if model == EFFORT else _GAINS))
        entry = {key: value for key, value in entry.items() if FIELD_OF_KEY.get(key, key) not in unwanted}
        guessed = [key for key in entry.pop("guessed") if FIELD_OF_KEY.get(key, key) not in _FIXED_BY_ROS]
        joints[name] = entry | ({"ratio": 1.0} if stated.slides else {}) | {"guessed": guessed}
    bus: dict[str, Any] = {"channel": USUAL_CONTROLLERS[model]}
    notes.add(
        f"buses.{BUS}.channel should name your controller, and its manager's update_rate should be "
        f"{servo_hz} Hz or more; each connection checks both"
    )
    if tags.is_simulated:
        bus["options"] = {"clock": "/clock"}
        notes.add(
            "its hardware plugin is Gazebo's, so it follows /clock; remove that option for a real robot"
        )
    imu = {"driver": NAME, "port": BUS, "rate_hz": IMU_HZ, "mount_rpy_deg": [0, 0, 0]}
    return {
        "servo_hz": servo_hz,
        "acknowledge": [],
        "buses": {BUS: bus},
        **({"imu": imu | {"guessed": ["mount_rpy_deg"]}} if plant.floating else {}),
        "joints": joints,
    }
