"""The commands by which a person handles a live simulated robot, each as one line of text."""

import math
import shlex
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

from spinal.common import rotations
from spinal.common.errors import Refused, suggest
from spinal.common.schema import validated
from spinal.robot.joint_arrays import default_pose
from spinal.sim_harness.fault_injection import KINDS, Fault
from spinal.sim_harness.handling.client import USAGE
from spinal.sim_harness.handling.hands import Action, Hands
from spinal.sim_harness.plant.rope import check_share
from spinal.sim_harness.simulator import Simulator

UNITS = {"deg": math.pi / 180, "°": math.pi / 180, "rad": 1.0, "mm": 1e-3, "m": 1.0}
FARTHEST_RAD, LONGEST_PUSH_S = 4 * math.pi, 10.0
Words = Sequence[str]


class HandlingCommands:
    """Carries out lines of text on a simulator that was built to be `handled`."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self._joints = simulator, simulator.wiring.joints
        self._hands = Hands(simulator)
        self._unplugged, self._has_power = set[str](), True

    def action(self, line: str) -> Action:
        """Return the action for a line. Its first step refuses a bad line, with nothing changed."""
        try:
            name, *words = shlex.split(line) or [""]
        except ValueError as error:
            raise Refused(f"{error}; close it") from None
        if (name := name.lower().replace("_", "-")) not in USAGE:
            raise Refused(f"unknown command '{name}'; {suggest(name, USAGE)}")
        command: Callable[[Words], Action | None] = getattr(self, f"_{name.replace('-', '_')}")
        try:
            if words and not USAGE[name][0]:
                raise Refused(f"takes nothing more; leave out '{words[0]}'")
            yield from command(words) or ()
        except Refused as refusal:
            raise Refused(f"{name}: {refusal}") from None

    def state(self) -> dict[str, Any]:
        """Return what is true of the robot now."""
        plant, hands, motors = self._simulator.plant, self._hands, self._simulator.motors
        base = None
        if plant.floating:
            pose = plant.data.qpos[plant.base_qpos :][:7]
            base = {
                "position_m": pose[:3].tolist(),
                "orientation": pose[3:].tolist(),
                "tilt_rad": rotations.tilt_rad(pose[3:]),
                "heading_rad": rotations.heading_rad(pose[3:]),
            }
        return {
            "joints": {name: self._angle(name) for name in self._joints},
            "base": base,
            "rope": hands.rope_share,
            "held": hands.holds_base or hands.holds_joints,
            "powered": [name for name in self._joints if motors[name].powered],
            "enabled": [name for name in self._joints if motors[name].drive.enabled],
        }

    def unplug_all(self) -> None:
        self._unplug([])

    def _angle(self, name: str) -> float:
        return float(self._simulator.plant.data.joint(name).qpos[0])

    def _matching(self, pattern: str) -> list[str]:
        if pattern in self._joints:
            return [pattern]
        if not (names := [name for name in self._joints if fnmatchcase(name, pattern)]):
            raise Refused(f"the robot has no joint '{pattern}'; {suggest(pattern, self._joints)}")
        return names

    def _angles(self, words: Words) -> dict[str, float]:
        angles = {}
        for pattern, text in _pairs(words, "JOINT=ANGLE, such as knee=0.5 or knee=30deg").items():
            unit = next((each for each in UNITS if text.endswith(each)), "")
            angle = _number(text.removesuffix(unit)) * UNITS.get(unit, 1.0)
            if abs(angle) > FARTHEST_RAD:
                raise Refused(f"{pattern}: {text} is more than two turns; for degrees, write {text}deg")
            for name in self._matching(pattern):
                if unit and unit.endswith("m") != self._joints[name].slides:
                    units = "m or mm" if self._joints[name].slides else "rad or deg"
                    raise Refused(f"{name}: cannot move by {text}; give {units}")
                angles[name] = angle
        return angles

    def _pose(self, words: Words) -> Action:
        return self._hands.pose(self._angles(words) or default_pose(self._simulator.wiring))

    def _turn(self, words: Words) -> Action:
        turns = self._angles(words or [""])
        return self._hands.pose({name: self._angle(name) + turn for name, turn in turns.items()})

    def _tip(self, words: Words) -> Action:
        angles = _numbers(words, ("roll", "pitch"), "pitch=45, in degrees")
        return self._hands.tip(angles.get("roll", 0.0), angles.get("pitch", 0.0))

    def _hang(self, words: Words) -> Action:
        check_share(share := _number(" ".join(words) or "1"))
        return self._hands.hang(share)

    def _set_down(self, _: Words) -> Action:
        return self._hands.hang(0.0)

    def _hold(self, _: Words) -> None:
        self._hands.hold()

    def _let_go(self, _: Words) -> None:
        self._hands.let_go()

    def _push(self, words: Words) -> Action:
        force = _numbers(words, ("x", "y", "z", "for"), "y=100, in newtons")
        if not 0 < (seconds := force.pop("for", KINDS["push"][1] or 0.0)) <= LONGEST_PUSH_S:
            raise Refused(f"for: {seconds:g} should be above 0 and at most {LONGEST_PUSH_S:g} s")
        fault = validated(Fault, {"kind": "push", **force}, "force")
        if self._hands.holds_base or self._hands.holds_joints:
            raise Refused("the robot is held; say let-go first")
        self._simulator.faults.switch(fault)
        for _ in self._hands.wait(seconds):
            yield
        self._simulator.faults.switch(fault, False)

    def _power(self, words: Words) -> None:
        if (way := " ".join(words).lower()) not in ("on", "off"):
            raise Refused("say on or off")
        self._has_power = way == "on"
        self._supply()

    def _plug(self, words: Words) -> None:
        self._unplugged -= self._named(words)
        self._supply()

    def _unplug(self, words: Words) -> None:
        self._unplugged |= self._named(words)
        self._supply()

    def _state(self, _: Words) -> None:
        pass

    def _named(self, words: Words) -> set[str]:
        return {name for pattern in words or ["*"] for name in self._matching(pattern)}

    def _supply(self) -> None:
        """Shut down each drive that has lost its power, and start each that has got it."""
        for name, motor in self._simulator.motors.items():
            if (has_power := self._has_power and name not in self._unplugged) != motor.powered:
                self._simulator.faults.switch(Fault(kind="reboot", joint=name), not has_power)


def _pairs(words: Words, example: str) -> dict[str, str]:
    for word in words:
        if not word.rpartition("=")[0]:
            raise Refused(f"'{word}' should be like {example}")
    return dict(word.rpartition("=")[::2] for word in words)


def _numbers(words: Words, keys: Collection[str], example: str) -> dict[str, float]:
    numbers = {key.lower(): _number(text) for key, text in _pairs(words, example).items()}
    for key in numbers.keys() - keys:
        raise Refused(f"takes no '{key}'; {suggest(key, keys)}")
    return numbers


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise Refused(f"'{text}' should be a number, such as 0.5")
    return number
