"""Puts identification's results into words, for the terminal and the page."""

from collections.abc import Iterator

from spinal.calibration.identify.analysis import NO_SCALE, Analysis
from spinal.sim_harness.validation.measured_dynamics import QUANTITIES

LISTED_JOINTS = 4


def counts(analysis: Analysis) -> dict[str, int]:
    """Return, for each quantity, the number of joints that have a value."""
    joints = analysis.estimates.values()
    return {each.label: sum(not own[key].withheld for own in joints) for key, each in QUANTITIES.items()}


def headline(analysis: Analysis) -> str:
    found = ", ".join(f"{label} for {count}" for label, count in counts(analysis).items())
    return f"Of {len(analysis.names)} joint(s), measured {found}."


def notes(analysis: Analysis) -> Iterator[str]:
    """Yield why values are missing, and what the others assume."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, own in analysis.estimates.items():
        for why in dict.fromkeys(each.withheld for each in own.values() if each.withheld):
            labels = ", ".join(QUANTITIES[key].label for key, each in own.items() if each.withheld == why)
            groups.setdefault((why, labels), []).append(name)
    for (why, labels), names in groups.items():
        listed = ", ".join(names[:LISTED_JOINTS])
        if len(names) > LISTED_JOINTS:
            listed += f" and {len(names) - LISTED_JOINTS} more"
        yield f"Not measured for {listed}: {labels}, because {why}."
    masses = analysis.masses
    lacks_scale = any(why == NO_SCALE for why, _ in groups)
    if analysis.fit and not analysis.problems:
        weighed = f"the robot weighs {masses.whole_kg:g} kg" if masses.whole_kg else ""
        yield (
            f"All values but the delay assume that each link's mass is within {masses.tolerance:.0%} of the "
            f"model's, and that {weighed or 'some links are heavier and others lighter'}."
        )
        if analysis.body.floating and not weighed:
            yield "For more exact values, weigh the robot, and repeat this step with --mass-kg."
        elif lacks_scale:
            yield "For more, weigh the links, put their masses in the model, and give --mass-tolerance."
