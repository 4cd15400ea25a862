"""The entries of a starter file for a Unitree robot, where the vendor has fixed all but the interface."""

from collections.abc import Mapping
from typing import Any

from spinal.common.errors import Refused, suggest
from spinal.drivers.links.unitree.family import NAME
from spinal.drivers.links.unitree.gains import vendor_gains
from spinal.drivers.links.unitree.robots import ROBOTS, MotorSlot, UnitreeRobot
from spinal.robot.model.loading import LoadedModel
from spinal.robot.model.parts import base_body, lineage
from spinal.robot.model.repair_notes import RepairNotes
from spinal.robot_init.joint_limits import StatedLimits
from spinal.sim_harness.plant.plant import Plant

BUS, SERVO_HZ, USUAL_INTERFACE = "robot", 500, "eth0"
LEG_WORDS = ("hip", "thigh", "calf", "knee", "ankle", "foot")
MASSES_KG = {"go2": 15.0, "go2w": 19.0, "g1": 35.0, "h1": 51.0, "h1_2": 67.0}
MASS_FACTOR = 1.5  # by which a model may differ, as with a payload


def find_slots(loaded: LoadedModel, names: list[str], product: str, notes: RepairNotes) -> dict[str, int]:
    """Return the slot of each joint, in their order. Refused if the model is of another robot."""
    model, robot, slots = loaded.model, ROBOTS[product], {}
    elbows = {model.joint(name).bodyid[0] for name in names if "elbow" in name.lower()}
    for name in names:
        if (slot := robot.slot_of(name)) is not None and slot not in slots:
            slots[slot] = name
        elif (
            slot is None and elbows & set(lineage(model, model.joint(name).bodyid[0])) and "wrist" not in name
        ):
            notes.add("a hand is a device of its own, so these get no motor", name)
        else:
            known = [motor.joint for motor in robot.motors.values()]
            raise Refused(
                f"{loaded.path}: joint '{name}' has no slot in a {robot.title}; name the right robot in "
                f"--drive, or give the joint the vendor's name: {suggest(name, known)}"
            )
    legs = {slot for slot, motor in robot.motors.items() if _is_leg(motor)}
    if legs & slots.keys() and (missing := legs - slots.keys()):
        raise Refused(
            f"{loaded.path}: lacks the joint {robot.motors[min(missing)].joint} of a {robot.title}; "
            "name the right robot in --drive"
        )
    if legs & slots.keys() and robot.imu_behind not in (None, *slots):
        raise Refused(
            f"{loaded.path}: has no waist joint, which turns the IMU of a real {robot.title}, so a policy "
            "would get a wrong orientation; use the model of the whole robot, also for a policy of the legs"
        )
    has_variant = any(slots.keys() == motors.keys() for motors in robot.variants.values())
    if (lacking := len(robot.motors) - len(slots)) and not has_variant:
        notes.add(
            f"the model lacks up to {lacking} joints of a {robot.title}, which Spinal then cannot hold; "
            "use the model of the whole robot, also for a policy of the legs"
        )
    return {slots[slot]: slot for slot in sorted(slots)}


def unitree_entries(
    loaded: LoadedModel,
    plant: Plant,
    limits: Mapping[str, StatedLimits],
    slots: Mapping[str, int],
    product: str,
    interface: str | None,
    notes: RepairNotes,
) -> dict[str, Any]:
    """Return the robot file's keys that describe the devices."""
    robot = ROBOTS[product]
    variants = [robot.variants[each] for each in robot.variants_for(slots.values())] or [robot.motors]
    mass_kg = loaded.model.body_subtreemass[base_body(loaded.model, next(iter(slots)))]
    is_doubtful = plant.floating and not 1 / MASS_FACTOR < mass_kg / MASSES_KG[product] < MASS_FACTOR
    if is_doubtful:
        notes.add(
            f"the model weighs {mass_kg:.0f} kg, and a {robot.title} about {MASSES_KG[product]:g}, "
            "so drive is a guess"
        )
    joints: dict[str, dict[str, Any]] = {}
    for name, slot in slots.items():
        joints[name] = {"bus": BUS, "drive": f"{NAME}/{product}", "id": slot}
        joints[name] |= _limits(name, limits[name], [motors[slot] for motors in variants], notes)
        joints[name]["inertia_kg_m2"] = max(1e-9, float(f"{plant.inertia_at(name):.3g}"))
        if gains := vendor_gains(product, slot):
            joints[name] |= gains._asdict()
        if plant.floating and not _is_leg(robot.motors[slot]):  # many policies drive only the legs
            low_rad, high_rad = joints[name]["range_rad"]
            joints[name]["hold_rad"] = min(max(0.0, low_rad), high_rad)
        guessed = ["drive"] * is_doubtful + ["range_rad"] * ("range_rad" in limits[name].guessed)
        joints[name] |= {"guessed": guessed} if guessed else {}
    imu: dict[str, Any] = {"driver": NAME, "port": BUS}
    if behind := {name: [0, 0, 1] for name, slot in slots.items() if slot == robot.imu_behind}:
        imu["behind"] = behind
    bus: dict[str, Any] = (
        {"channel": interface} if interface else {"channel": USUAL_INTERFACE, "guessed": ["channel"]}
    )
    if mode_machine := _variant_of(robot, limits, slots):
        bus["options"] = {"mode_machine": mode_machine}
    return {
        "servo_hz": SERVO_HZ,
        "needs_support": plant.floating and robot.is_humanoid,
        "acknowledge": [],
        "buses": {BUS: bus},
        "imu": imu,
        "joints": joints,
    }


def _variant_of(robot: UnitreeRobot, limits: Mapping[str, StatedLimits], slots: Mapping[str, int]) -> int:
    """Return the `mode_machine` of a model that has stronger motors than the usual variant, or else 0."""
    numbers = robot.variants_for(slots.values())
    fitting = numbers
    for name, slot in slots.items():
        ratings = {number: robot.variants[number][slot].torque_nm for number in numbers}
        if len(set(ratings.values())) > 1 and "max_torque_nm" not in limits[name].guessed:
            fitting = [number for number in fitting if ratings[number] == limits[name].torque_nm]
    return fitting[0] if len(fitting) == 1 and fitting[0] != numbers[0] else 0


def _is_leg(motor: MotorSlot) -> bool:
    return any(word in motor.joint for word in LEG_WORDS)


def _limits(name: str, stated: StatedLimits, motors: list[MotorSlot], notes: RepairNotes) -> dict[str, Any]:
    """Return the model's limits, within the vendor's ratings. The variants of a robot differ in those."""
    torque_nm = min(motor.torque_nm for motor in motors)
    if "max_torque_nm" not in stated.guessed:
        torque_nm = min(stated.torque_nm, max(motor.torque_nm for motor in motors))
        if torque_nm < stated.torque_nm:
            notes.add("the model's torque limit is above the vendor's, so these use the vendor's", name)
    if not motors[0].is_wheel and stated.range_rad is None:
        raise Refused(f"joint '{name}' has no range in the model, and is no wheel of this robot; give it one")
    span = {"continuous": True} if motors[0].is_wheel else {"range_rad": stated.range_rad}
    return span | {"max_speed_rad_s": max(motor.speed_rad_s for motor in motors), "max_torque_nm": torque_nm}
