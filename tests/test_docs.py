"""The manual's lists are those of the code."""

import re
from pathlib import Path

import pytest

from spinal.runtime import robot_file, robot_parts
from spinal.runtime.faults import FAULTS
from spinal.sim_harness.faults import KINDS
from tools import device_tables

ROOT = Path(__file__).parents[1]
ENTRIES = (robot_file.Robot, robot_parts.JointEntry, robot_parts.BusEntry, robot_parts.ImuEntry)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("safety", [cause.name.lower() for cause in FAULTS]),
        ("safety", robot_file.SafetyEntry.model_fields),
        ("simulation", KINDS),
        *(("robot", entry.model_fields) for entry in ENTRIES),
    ],
)
def test_each_name_is_on_its_page(page, names):
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    assert [name for name in names if not re.search(rf"\b{name}[`:]", text)] == []


def test_the_tables_of_devices_are_fresh():
    page = device_tables.PAGE.read_text("utf-8")
    assert page == device_tables.with_fresh_tables(page), "run: python tools/device_tables.py"


def test_each_link_leads_to_a_page_and_heading():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
