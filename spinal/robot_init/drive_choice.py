"""Chooses a drive model for each joint, and writes the joint's entry."""

import math
from typing import Any

from spinal.common.joint_units import metres_per_rad, units_of
from spinal.drivers.family import Family
from spinal.robot.device_entries import STAND_KD_PER_KP, STAND_KP_PER_NM
from spinal.robot.drive_ratings import RATINGS, SPEED_HEADROOM
from spinal.robot_init.joint_limits import StatedLimits
from spinal.sim_harness.plant.plant import least_rotor_kg

GUESSED_SPEED_RAD_S = 40.0  # healthy legged robots reach 38
GUESSED_WHEEL_SPEED_RAD_S = 95.0  # a wheel spins up in the air
FASTEST_GUESS_M_S = 2.0
MOTOR_TRAVEL_RAD = 2.0  # of a sliding joint, whose ratio no model states: one turn tells its position
HOST_KD_SHARE = 0.2  # of inertia times rate: well inside what a loop two ticks late bears


def joint_entry(
    limits: StatedLimits,
    inertia: float,
    family: Family,
    address: dict[str, Any],
    servo_hz: float,
    grips: bool = False,
) -> dict[str, Any]:
    """Return a joint's entry, with the smallest drive model that covers its limits."""
    torque, speed, span = limits.torque_nm, limits.speed_rad_s, limits.range_rad
    ratio, per_rad, guessed = 1.0, 1.0, [*limits.guessed, *(["grips"] if grips else [])]
    if limits.slides and span:
        ratio, per_rad = (
            float(f"{MOTOR_TRAVEL_RAD / (span[1] - span[0]):.2g}"),
            metres_per_rad(span[1] - span[0]),
        )
        if inertia < (least_kg := least_rotor_kg(torque, per_rad)):
            inertia = least_kg
            guessed.append("inertia_kg_m2")
    guessed_speed = GUESSED_SPEED_RAD_S if span else GUESSED_WHEEL_SPEED_RAD_S
    if limits.slides:
        guessed_speed = min(guessed_speed, FASTEST_GUESS_M_S * ratio)
    needs = {
        "torque_nm": torque / ratio,
        "speed_rad_s": (speed * ratio if speed else guessed_speed) / SPEED_HEADROOM,
        "position_rad": max(map(abs, span or [0.0])) * ratio,
    }

    def shortfalls(choice: str) -> dict[str, int]:
        return {
            key: math.ceil(need) for key, need in needs.items() if getattr(family.models[choice], key) < need
        }

    def rank(choice: str) -> tuple[float, ...]:
        ranges = family.models[choice]
        return (
            max(0, needs["torque_nm"] - ranges.torque_nm),
            len(shortfalls(choice)),
            len(ranges.gaps),
            ranges.torque_nm,
            -ranges.speed_rad_s,
            -ranges.turn_rad,
        )

    drive = min(family.models, key=rank)
    # A real drive is better than a guessed speed.
    if span and not speed and set(shortfalls(drive)) == {"speed_rad_s"}:
        needs["speed_rad_s"] = family.models[drive].speed_rad_s
    entry = {"bus": address["bus"], "drive": f"{family.name}/{drive}", "id": address["id"]}
    entry |= {"drive_ranges": shortfalls(drive)} if shortfalls(drive) else {}
    entry |= {"sign": 1, "zero_rad": 0.0, "ratio": ratio}
    entry |= {"grips": True} if grips else {}
    entry |= {"range_rad": span} if span else {"continuous": True}
    entry |= {
        "max_speed_rad_s": speed or round(needs["speed_rad_s"] * SPEED_HEADROOM / ratio, 2),
        "max_torque_nm": torque,
        "rated_torque_nm": torque / 2,
        "inertia_kg_m2": max(1e-9, float(f"{inertia:.3g}")),
    }
    if not family.models[drive].kd:  # all gains act on the host, where a light joint bears little
        kd = min(
            STAND_KD_PER_KP * STAND_KP_PER_NM * torque / per_rad,
            HOST_KD_SHARE * entry["inertia_kg_m2"] * servo_hz,
        )
        kp = kd / STAND_KD_PER_KP if span else 0.0
        entry |= {"stand_kp": float(f"{kp:.3g}"), "stand_kd": float(f"{kd:.3g}")}
        entry["damping_kd"] = entry["stand_kd"]
    guessed += ["drive_ranges"] if shortfalls(drive) else []
    facts = []
    if (rating := RATINGS.get(entry["drive"])) and not limits.slides and not shortfalls(drive):
        entry["rated_torque_nm"] = min(rating.continuous, torque)
        facts = ["rated_torque_nm", "drive"] if len(family.models) == 1 else ["rated_torque_nm"]
    unknown = ["bus", "drive", "id", "sign", "zero_rad", "ratio", "rated_torque_nm", *guessed]
    entry["guessed"] = [field for field in unknown if field not in facts]
    return units_of(limits.slides).for_file(entry)
