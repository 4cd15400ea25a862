"""A spec under construction, which keeps the source of each value."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spinal.common.errors import Refused, suggest
from spinal.common.schema import validated
from spinal.policies.agent_config import AgentConfig
from spinal.policies.foreign import Config
from spinal.policies.importers.answers import UNUSED, Answers
from spinal.policies.mjlab_metadata import is_placeholder
from spinal.policies.spec import PolicySpec
from spinal.policies.term_spec import Range

TermValues = dict[str, Any]
Bounds = tuple[float | None, float | None]

# The names that Isaac Lab gave its terms, which unitree_rl_lab and mjlab took over.
ISAAC_TERMS = {
    "base_lin_vel": "linear_velocity",
    "base_ang_vel": "angular_velocity",
    "projected_gravity": "projected_gravity",
    "joint_pos": "joint_position",
    "joint_pos_rel": "joint_position_relative",
    "joint_vel": "joint_velocity",
    "joint_vel_rel": "joint_velocity",
    "joint_effort": "joint_torque",
    "last_action": "last_action",
}
_LEFT = re.compile(r"left|(?<![a-z])(l[fh]?|[frhb]l)(?![a-z])")


@dataclass
class Draft:
    framework: str
    origin: Path
    network: Path | None = None
    normalizer_evidence: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    joints: dict[str, dict[str, Any]] = field(default_factory=dict)
    sources: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def set(self, key: str, value: Any, source: str) -> None:
        self.values[key] = value
        self._credit(key, source)

    def add_joints(self, names: Sequence[str], mode: str, source: str) -> None:
        """Append joints in policy order."""
        for name in names:
            if name in self.joints or name == UNUSED:
                raise Refused(
                    f"{self.origin}: '{name}' ({source}) cannot be used; give each joint its own name"
                )
            self.joints[name] = {"mode": mode}
        if names:
            self._credit("joints", source)
            self._credit("mode", f"how {self.framework} applies actions")

    def set_each(self, key: str, names: Sequence[str], values: Iterable[Any], source: str) -> None:
        for name, value in zip(names, values, strict=True):
            self.joints[name][key] = value
            if value is not None:
                self._credit(key, source)

    def set_offsets(self, names: Sequence[str], offsets: Iterable[float], source: str) -> None:
        """Add an offset to each scaled action. A position offset other than the default pose is absolute."""
        for name, offset in zip(names, offsets, strict=True):
            joint = self.joints[name]
            if joint["mode"] == "offset" and offset != joint["default_rad"]:
                joint["mode"] = "absolute"
            if joint["mode"] != "offset" and offset:
                self.set_each("bias", [name], [offset], source)

    def set_command_ranges(self, ranges: Config) -> None:
        pairs = [ranges.need(key, Range) for key in ("lin_vel_x", "lin_vel_y", "ang_vel_z")]
        self.set("command_ranges", pairs, ranges.source())

    def read_action_clip(self, agent: AgentConfig, answers: Answers, driven: Sequence[str]) -> bool:
        """Whether the trainer clips actions before its environment sees them."""
        if stated := agent.action_clip():
            answers.confirm("action_clip", *stated)
        bound, source = stated or (answers.get("action_clip"), "--action-clip")
        if bound:
            self.set_each("action_clip", driven, [(-bound, bound)] * len(driven), source)
        elif not agent.found:
            self.notes.append("No agent.yaml was found. If training had clip_actions, pass --action-clip.")
        return bool(bound)

    def ask_for_gains(self, names: Sequence[str], answers: Answers, why: str) -> None:
        answers.require(self.origin, kp=f"kp for {','.join(names)} ({why})", kd="kd for the same joints")
        for key in ("kp", "kd"):
            self.set_each(key, names, answers.per_joint(key, names), f"--{key}")

    def replace_placeholder_gains(self, answers: Answers) -> None:
        names = [name for name, joint in self.joints.items() if is_placeholder(joint["kp"], joint["kd"])]
        if names:
            self.ask_for_gains(names, answers, "stiffness 1 and damping 0 are placeholders")

    def note_unequal_sides(self) -> None:
        """Names in the wrong order tend to put a knee's gains on a hip."""
        kp = {name: joint["kp"] for name, joint in self.joints.items()}
        for left, right in left_and_right(kp):
            if kp[left] != kp[right]:
                self.notes.append(
                    f"kp is {kp[left]:g} for {left}, but {kp[right]:g} for {right}. "
                    "Is --joints in the order that the source numbers them?"
                )
                return

    def find_network(self, answers: Answers, candidates: Sequence[Path]) -> Path:
        self.network = answers.network or next((path for path in candidates if path.is_file()), None)
        if self.network is None:
            raise Refused(f"{self.origin}: found no network at {candidates[0]}; pass --network")
        return self.network

    def spec(self) -> PolicySpec:
        defaults = self._shared_by_most()
        joints = [
            {"name": name}
            | {key: joint.get(key) for key in joint | defaults if joint.get(key) != defaults.get(key)}
            for name, joint in self.joints.items()
        ]
        values = self.values | {"joint_defaults": defaults, "joints": joints, "notes": self.notes}
        sources = {key: "; ".join(found) for key, found in self.sources.items()}
        return validated(PolicySpec, values | {"sources": sources}, self.origin)

    def _shared_by_most(self) -> dict[str, Any]:
        keys = dict.fromkeys(key for joint in self.joints.values() for key in joint if key != "default_rad")
        counts = {
            key: Counter(joint.get(key) for joint in self.joints.values()).most_common(1)[0] for key in keys
        }
        return {
            key: value for key, (value, n) in counts.items() if value is not None and 2 * n > len(self.joints)
        }

    def _credit(self, key: str, source: str) -> None:
        if source not in self.sources.setdefault(key, []):
            self.sources[key].append(source)


def left_and_right(names: Iterable[str]) -> list[tuple[str, str]]:
    """The pairs of joints whose names differ only in the side."""
    by_key = {name.lower(): name for name in names}
    mirrored = {
        key: _LEFT.sub(lambda side: "right" if side[0] == "left" else side[0].replace("l", "r"), key)
        for key in by_key
    }
    return [
        (by_key[key], by_key[other]) for key, other in mirrored.items() if other != key and other in by_key
    ]


def unknown_term(where: str, label: str, name: str, known: Iterable[str]) -> Refused:
    return Refused(
        f"{where}: cannot compute the observation term '{name}' ({suggest(name, known).rstrip('?')}). "
        f"Say what it is with --observe {label}=TERM, or --observe '{label}={{term: user, size: N}}' "
        "to supply a function for it"
    )


def named_term(label: str, term: Mapping[str, Any]) -> TermValues:
    return {"name": label, **term} if term.get("term") == "user" else dict(term)


def shaping(scale: Sequence[float], clip: Bounds | None, clip_first: bool) -> TermValues:
    """A term's scale and clip, leaving out what changes nothing."""
    values: TermValues = {}
    if set(scale) != {1.0}:
        values["scale"] = scale[0] if len(set(scale)) == 1 else list(scale)
    if clip:
        values |= {"clip": clip, "clip_first": clip_first} if values else {"clip": clip}
    return values


def stacked(length: int, by_frame: bool = False) -> TermValues:
    """History as Isaac Lab and its descendants keep it."""
    layout = "by_frame" if by_frame else "by_term"
    history = {"length": length, "order": "oldest_first", "layout": layout, "fill": "copies"}
    return {"history": history} if length > 1 else {}
