"""Refuses a step for all that the files show, before a person is asked to pose or hang the robot."""

from spinal.calibration.session.bench import Bench
from spinal.common.errors import Refused
from spinal.robot.guesses import confirm_command, find_guesses, open_gaps
from spinal.runtime.setup.compatibility import unacknowledged


def refuse_unconfirmed(bench: Bench, moves: bool) -> None:
    """Refuse guessed ratios, limits and drive models, since a wrong one scales every torque or angle.

    No step finds them. The model matters only where a drive cannot report its own ranges.
    """
    if not bench.is_real:
        return
    robot = bench.robot
    guesses = [
        each
        for each in find_guesses(robot)
        if each.field in ("ratio", "drive_ranges", "max_torque_nm", "range_rad")
        or (each.field == "drive" and not all(robot.joints[name].family.reads_ranges for name in each.owners))
    ]
    has_gaps = moves and bench.sim is None and bool(open_gaps(robot))
    lines = unacknowledged(robot) if has_gaps else []
    if guesses:
        name = guesses[0].owners[0]
        others = len({owner for each in guesses for owner in each.owners}) - 1
        keys = ", ".join(sorted(each.key for each in guesses if name in each.owners))
        lines.append(
            f"joints.{name}.guessed: holds {keys}, which this step's torques and angles depend on"
            + (f", and {others} more joints hold such guesses" if others else "")
            + "; check each joint against its label and drawings"
        )
    if lines:
        command = confirm_command(robot, guesses, has_gaps)
        raise Refused("\n".join([*(f"{robot.path}: {line}" for line in lines), f"Then run: {command}"]))
