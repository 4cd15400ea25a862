"""Rewrites the tables of docs/reference/devices.md from the drivers' own descriptions."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

from spinal.common.files import write_atomically
from spinal.drivers.can_fd import FD_BITRATE
from spinal.drivers.family import GAPS, Family
from spinal.drivers.links.load_limit import MAX_LOAD
from spinal.drivers.registry import DRIVES, IMUS

BY_RULE = {
    "ambiguous_turn": "any with a turn under 180° at the joint",
    "position_only": "ros2/position, ros2/trajectory, and any plug-in that takes positions alone",
    "unlisted_motors": "unitree, if the robot file lists only some joints",
}
PAGE = Path(__file__).parents[1] / "docs/reference/devices.md"


def table(heads: list[str], rows: Iterable[Iterable[object]]) -> str:
    """Format a Markdown table."""
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in [heads, ["---"] * len(heads), *rows])


def sentence(words: str) -> str:
    """Start a text with a capital letter, and leave the rest as it is."""
    return words[:1].upper() + words[1:]


def drives_at_1_khz(family: Family) -> int:
    """Return how many of a family's drives fit on one bus at 1 kHz."""
    return math.floor(
        MAX_LOAD * 1e6 / family.exchange_ns(family.ids[-1], 10**6, FD_BITRATE if family.needs_fd else 0)
    )


def tables() -> dict[str, str]:
    drives, imus = [DRIVES.find(name) for name in DRIVES.built_in], map(IMUS.find, IMUS.built_in)
    models = [(f"{each.name}/{name}", each, model) for each in drives for name, model in each.models.items()]

    def having(gap: str) -> str:
        if gap == "forgets_zero":
            return ", ".join(name for name, _, model in models if model.forgets_zero)
        families = [*drives, DRIVES.find("unitree"), DRIVES.find("ros2")]
        whole = [each.name for each in families if all(gap in model.gaps for model in each.models.values())]
        others = [each for each in families if each.name not in whole]
        some = [
            f"{each.name}/{name}"
            for each in others
            for name, model in each.models.items()
            if gap in model.gaps
        ]
        return ", ".join(whole + some)

    return {
        "drives": table(
            ["Family", "Models", "IDs", "Drives per bus at 1 kHz", "Verified by"],
            (
                [
                    f"`{each.name}`",
                    ", ".join(each.models),
                    f"{each.ids[0]} to {each.ids[-1]}",
                    drives_at_1_khz(each),
                    sentence(each.verified),
                ]
                for each in drives
            ),
        ),
        "gaps": table(
            ["Name", "Drives", "Meaning"],
            ([f"`{gap}`", having(gap) or BY_RULE[gap], sentence(words)] for gap, words in GAPS.items()),
        ),
        "imus": table(
            ["`driver`", "Set it to send", "`rate_hz`: default, most", "Verified by"],
            (
                [
                    f"`{each.name}`",
                    each.setting,
                    f"{each.rate_hz:g}, {each.max_rate_hz:g}",
                    sentence(each.verified),
                ]
                for each in imus
            ),
        ),
    }


def with_fresh_tables(page: str) -> str:
    """Return a page with each marked table generated again."""
    fresh = tables()
    marked = r"(<!-- table: (\w+) -->\n)(?:\n(?:\|.*\n)+)?"
    return re.sub(marked, lambda found: f"{found[1]}\n{fresh[found[2]]}", page)


if __name__ == "__main__":
    write_atomically(PAGE, with_fresh_tables(PAGE.read_text("utf-8")).encode())
