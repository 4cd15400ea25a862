"""The summary that is printed at the end of a run."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress

from spinal.api.connection import Result


def print_summary(result: Result, closing: Sequence[str] = ()) -> None:
    """Print how the run went. `closing` takes the place of the hint at a report."""
    lines = [
        f"Stopped ({result.stop_cause}): {result.stop_message}" if result.stop_cause else "Ended normally."
    ]
    waited = f", {result.blind_ticks} ticks waiting for late replies" if result.blind_ticks else ""
    rate = f" at {result.policy_hz:.2f} Hz" if result.policy_hz else ""  # a stream takes no steps
    lines += [
        f"policy  {result.policy_time_s:.2f} s{rate}, {result.late_policy_steps} late steps",
        f"servo   {result.servo_hz:.2f} Hz, {result.missed_ticks} missed ticks, "
        f"{result.lost_frames} lost frames" + waited,
    ]
    if result.waited_s is not None:
        lines.append(f"time    simulated; it waited {result.waited_s:.2f} s for this computer")
    name, share = max(result.saturation.items(), key=lambda entry: entry[1])
    saturated = f"; {name} was at it most, {share:.1%} of the time" if share else ""
    lines.append(f"torque  peak {result.peak_torque_ratio:.0%} of the limit{saturated}")
    if errors := result.tracking:
        lines.append(
            f"motion  mean joint error {errors.joint_error_rad:.3f} rad, "
            f"mean anchor error {errors.anchor_error_deg:.1f}° (largest {errors.max_anchor_error_deg:.1f}°)"
        )
    if (outcome := result.simulated) and (outcome.max_tilt_rad or outcome.fell):  # not on a fixed base
        from spinal.sim_harness.plant.falls import FALLEN_TILT_RAD  # MuJoCo is slow to import

        speed = ", mean velocity {:.3f} m/s, {:.3f} m/s, {:.3f} rad/s"
        fall = "FELL" if outcome.max_tilt_rad > FALLEN_TILT_RAD else "SANK to the floor"
        lines.append(
            f"robot   {fall if outcome.fell else 'did not fall'}"
            + (speed.format(*outcome.mean_velocity) if outcome.mean_velocity else "")
        )
    lines += closing
    if result.recording and not closing:
        lacking = f" (lacks {result.dropped_ticks} ticks)" if result.dropped_ticks else ""
        lines.append(f"To see it{lacking}: spinal report {shlex.quote(result.recording)} -o report.html")
    with suppress(OSError):  # the terminal may have hung up
        print(*lines, *result.warnings, sep="\n", file=sys.stdout, flush=True)
