"""Every way in which the tests depart from the manual's commands. The first rule that matches applies.

Any other line runs as written, and has to exit with 0. Each `spinal` line is also parsed as written.
"""

import re
from typing import Literal, NamedTuple

VERDICT = (0, 1)


class Rule(NamedTuple):
    pattern: str
    add: str = ""  # of an option that is given twice, the last counts
    how: Literal["run", "leave running", "parse", "dry run", "check extra", "skip"] = "run"
    statuses: tuple[int, ...] = (0,)


RULES = (
    # They would change this computer.
    Rule("make ", how="dry run"),
    Rule("pip install ", how="check extra"),
    Rule("sudo ", how="skip"),
    # They need another host, a display or a person's hands.
    Rule("spinal .*--(url|ray|view|gamepad|read-only)", how="parse"),
    # They need a simulator that runs in a second terminal.
    Rule(r"spinal .* g1/simulated\.yaml", how="parse"),
    # They need a ROS installation, and a domain that is kept on loopback.
    Rule("ros2 ", how="skip"),
    Rule("spinal ros ", how="parse"),
    # It would open this computer's serial ports.
    Rule("spinal setup (?!.*--ports)", how="parse"),
    # The corpus has no such policy.
    Rule(r"spinal import .*(arm\.urdf|g1-29dof-wbt)|spinal run .*--command x=0\.5", how="parse"),
    # Loopback and a free port.
    Rule("spinal serve .*--unit", "--sim"),
    Rule("spinal serve ", "--sim --host 127.0.0.1 --port 0", "leave running"),
    Rule("spinal demo .*--web", how="leave running"),
    # No hardware, and virtual time, on which a busy computer stops nothing.
    Rule("spinal run .*--fault", "--lockstep", statuses=VERDICT),
    Rule("spinal (run|demo)", "--lockstep"),
    Rule("spinal sim ", "--duration 0.5"),
    Rule(r"spinal calibrate robot\.yaml$", how="parse"),  # the page's rehearsal takes the same steps
    Rule("spinal calibrate ", "--sim --yes"),
    Rule("spinal rig ", "--sim"),
    Rule("spinal doctor", "--seconds 0.1", statuses=VERDICT),
    # Too short to earn a pass.
    Rule("spinal validate .*--(episode|write-scenario|switch-to) "),
    Rule("spinal validate ", "--scenario {brief} --workers 1", statuses=VERDICT),
    Rule("spinal train arm", "--episodes 50 --steps 200 --trials 2", statuses=VERDICT),
    Rule("spinal train quadruped", "--steps 1"),
    Rule("diff ", statuses=(1,)),
)
BRIEF_SCENARIO = """format: 1
commands: {per_episode: 1, hold_s: 4}
nominal_episodes: 1
randomised: {episodes: 1}
sweeps: {episodes: 0}
delay_search: {episodes: 1, up_to_ms: 0}
"""
# Other programs are not found, so that no new line reaches the network unnoticed.
PROGRAMS = ("cat", "cp", "ln", "ls", "mkdir", "mv", "openssl", "sed", "true")


def rule_for(line: str) -> Rule:
    return next((rule for rule in RULES if re.match(rule.pattern, line)), Rule(""))
