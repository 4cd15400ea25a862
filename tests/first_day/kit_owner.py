"""A person who reads Spinal's prompts, does to `spinal sim` what they say, and answers from what is seen.

They know the robot's model, as a person knows its shape, but nothing of its addresses, signs or zeros.
"""

import math
import re
import time
from functools import cached_property

import numpy as np

import spinal
from spinal.robot.model.kinematics import Kinematics
from tests.first_day.terminal import CommandAtTerminal

QUIET_S = 300.0  # the longest that a command may show nothing new
GLANCE_S, POWER_OFF_S, DRIVE_S = 0.05, 2.0, 4.0
UP = "\x1b[A"
PROMPT = re.compile(
    r"next instruction\. |Then press Enter\. |"
    r"\[y/N\] |cannot tell: |Press n\.|[Tt]hen press y|press a to arm"
    r"|press g to start|^running$|Watch the robot|Now it should"
    r"|^(Plug in|Unplug|Connect all|Switch the motors off) .*\n",
    re.MULTILINE,
)
VIEWS = {
    "above": (0, 0, 1),
    "below": (0, 0, -1),
    "the front": (1, 0, 0),
    "the robot's front": (1, 0, 0),
    "behind": (-1, 0, 0),
    "the robot's left": (0, 1, 0),
    "the robot's right": (0, -1, 0),
}
SENSE = rf"(anticlockwise|clockwise)(?:,| as) seen from ({'|'.join(VIEWS)}|its far end)"
# Words of an instruction, and what the hands then do. Each row that is found is done, in this order.
DEEDS = (
    ("upright and level both ways|Hold the body level", ["tip"]),
    ("nose down by about 45", ["tip pitch=45"]),
    ("left side down by about 45", ["tip roll=-45"]),
    ("Tip the body forward by about 30", ["tip pitch=30"]),
    ("Put the robot back, upright", ["tip", "let-go"]),
    ("Untwist the limbs", ["pose", "let-go"]),
    ("Hang the robot|hang freely", ["hang"]),
    ("stop its swing", ["tip"]),
    ("let the limbs down|Let go|Let the robot rest", ["let-go"]),
    ("carries about half of its weight", ["hang 0.5"]),
    ("(Set|Stand) the robot on the floor|slacken the rope", ["set-down"]),
    ("slacken the rope", ["let-go"]),
    ("Take its weight|hold the robot, then", ["hold"]),
)


class KitOwner:
    def __init__(self, folder, kit):
        """`folder` has the robot file, and `kit` is the simulator's folder."""
        self.folder, self.kit = folder, kit
        self.environment, self.transcript = {}, ""
        self._held, self._seen, self._is_watching = {}, [], False
        self._stance, self._marks = {}, []
        self.while_running = []  # the true state, at each glance under `spinal run`

    @cached_property
    def robot(self):
        return spinal.load_robot(self.folder / "robot.yaml")

    @cached_property
    def _kinematics(self):
        return Kinematics.of(self.robot)

    def handle(self, command="state"):
        return spinal.handle(self.kit, command)

    def follow(self, *arguments):
        """Run a command, do all that it says, and return its exit status and what it showed."""
        self._is_watching = False
        with CommandAtTerminal(arguments, self.folder, self.environment) as self._terminal:
            read_to, heard_at = 0, time.monotonic()
            try:
                while not self._terminal.has_ended:
                    if prompt := PROMPT.search(shown := self._terminal.shown, read_to):
                        self._respond(prompt[0], shown[read_to : prompt.end()])
                        read_to, heard_at = prompt.end(), time.monotonic()
                    elif self._is_watching:
                        self._seen.append(self.handle())
                    assert time.monotonic() - heard_at < QUIET_S, shown
                    time.sleep(GLANCE_S)
            finally:
                self.transcript += f"$ spinal {' '.join(map(str, arguments))}\n{self._terminal.shown}\n"
                (self.folder / "transcript.txt").write_text(self.transcript)
            return self._terminal.process.returncode, self._terminal.shown

    def _respond(self, prompt, text):
        self._is_watching &= prompt == "[y/N] "
        if prompt.startswith(("Plug in", "Unplug", "Connect all")):
            self._plug(prompt)
        elif prompt.startswith("Switch"):
            self.handle("power off")
            time.sleep(POWER_OFF_S)
            self.handle("power on")
        elif prompt == "Watch the robot":
            self._seen, self._is_watching = [], True
        elif prompt == "Now it should":
            self._marks.append(self.handle())
        elif prompt == "running":
            self._drive()
        elif prompt == "cannot tell: ":
            self._terminal.type(f"{self._choose(text)}\n")
        elif key := re.search(r"ress (\w)\b", prompt):
            self._do(text.splitlines()[-1])
            self._terminal.type(key[1])
        else:
            self._do(text)
            self._terminal.type("y\n" if prompt == "[y/N] " else "\n")

    def _drive(self):
        """Let the running policy have the robot, steer it forward for a while, and stop it."""
        self.handle("let-go")
        for keys, seconds in (("", 1.0), (UP * 5, DRIVE_S), ("0", 1.0)):
            self._terminal.type(keys)
            for _ in range(round(seconds / GLANCE_S)):
                self.while_running.append(self.handle())
                time.sleep(GLANCE_S)
        self._terminal.type("x")

    def _plug(self, line):
        named = re.findall(r"^Plug in the motor of (\S+)", line)
        self.handle(" ".join(["unplug" if line.startswith("Unplug") else "plug", *named]))

    def _do(self, text):
        if pose := re.findall(r"(?m)^  (\S+) +(-?[\d.]+) rad ", text):
            self._pose({name: float(angle) for name, angle in pose})
        elif "Move each joint well away" in text:
            self.handle("turn *=0.3")
            self._pose(self._held)
        elif "when the policy starts" in text:
            angles = re.findall(r"(\S+) (-?\d+)°", text)
            self._pose({name: math.radians(int(angle)) for name, angle in angles})
            self._stance |= self._held
        elif turn := re.search(rf"turn (\S+) alone by about (\d+)°.*?{SENSE}", text):
            name, angle = turn[1], math.radians(int(turn[2]))
            angle *= self._sign(self._stance, name, *turn.groups()[2:])
            self._move(self._held | {name: self._held[name] + angle})
        elif pose := re.findall(r"(\S+) at (-?[\d.]+) rad", text.partition("which turn they are on")[2]):
            self._pose({name: float(angle) for name, angle in pose})
        elif "Hold it upright" in text or "each foot under its hip" in text:
            self._move(self._stance)
        elif "press a to arm" in text and not self.robot.fixed_base:
            self._move(self._stance)
            self.handle("set-down")
        for words, commands in DEEDS:
            for command in commands if re.search(words, text) else ():
                self.handle(command)

    def _pose(self, angles):
        self._held = angles
        self._move(angles)

    def _move(self, angles):
        self.handle(" ".join(["pose", *(f"{name}={angle}" for name, angle in angles.items())]))

    def _sign(self, pose, name, sense, view):
        """Return whether a joint that turns so, as seen from there, goes up (1) or down (-1)."""
        self._kinematics.pose_by_name(pose)
        model, data = self._kinematics.model, self._kinematics.data
        joint = data.joint(name)
        towards_eye = VIEWS.get(view, data.subtree_com[model.joint(name).bodyid[0]] - joint.xanchor)
        return int(np.sign(joint.xaxis @ towards_eye)) * (1 if sense == "anticlockwise" else -1)

    def _choose(self, text):
        options = {words: number for number, words in re.findall(r"(?m)^ *(\d+)  (.*)", text)}
        if "What did the robot do" in text:
            before, after = (each["base"] for each in self._marks[-2:])
            (x, y, _), heading = np.subtract(after["position_m"], before["position_m"]), before["heading_rad"]
            has_walked = x * math.cos(heading) + y * math.sin(heading) > 0.3
            return options["It walked that way" if has_walked else "It stayed, or went another way"]
        names = list(self.robot.joints)
        angles = np.array([list(state["joints"].values()) for state in self._seen])
        strokes = np.abs(np.diff(angles, axis=0)).sum(axis=0)
        name, path = names[strokes.argmax()], angles[:, strokes.argmax()]
        if "Which joint moved" in text:
            return options.get(name, "?")
        steps = np.diff(path)
        slow_way = np.sign(np.sign(steps[np.abs(steps) > np.ptp(path) / 200]).sum())  # it takes longer
        for words, number in options.items():
            found = re.search(rf"beyond {name} turns {SENSE}", words)
            if found and self._sign(self._seen[-1]["joints"], name, *found.groups()) == slow_way:
                return number
        return "?"
