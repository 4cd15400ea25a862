"""The manual's lists are those of the code."""

import ast
import re
from pathlib import Path

import pytest

import spinal
from spinal.robot import device_entries, robot_file
from spinal.robot.safety_entry import SafetyEntry
from spinal.runtime.loop.faults import FAULTS
from spinal.sim_harness.fault_injection import KINDS
from tools import device_tables, reference_pages

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
LINK = r"\]\((?!http)([^)#]*)#?([^)]*)\)"
ENTRIES = (robot_file.Robot, device_entries.JointEntry, device_entries.BusEntry, device_entries.ImuEntry)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("reference/safety", [cause.name.lower() for cause in FAULTS]),
        ("reference/safety", SafetyEntry.model_fields),
        ("guides/simulation", KINDS),
        *(("reference/robot", entry.model_fields) for entry in ENTRIES),
    ],
)
def test_each_name_is_on_its_page(page, names):
    text = (ROOT / f"docs/{page}.md").read_text("utf-8")
    assert [name for name in names if not re.search(rf"\b{name}[`:]", text)] == []


def test_the_tables_of_devices_are_fresh():
    page = device_tables.PAGE.read_text("utf-8")
    assert page == device_tables.with_fresh_tables(page), "run: python tools/device_tables.py"


@pytest.mark.parametrize("path", reference_pages.PAGES, ids=lambda path: path.name)
def test_the_generated_references_are_fresh(path):
    page = path.read_text("utf-8")
    assert page == reference_pages.PAGES[path](page), "run: python -m tools.reference_pages"


def test_each_public_name_is_in_the_python_reference():
    listed = re.findall(r"(?m)^(?:\||A) `(\w+)", (ROOT / "docs/reference/python.md").read_text("utf-8"))
    assert sorted(listed) == sorted(spinal.__all__)


def test_each_environment_variable_that_is_read_is_in_the_reference():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("spinal/**/*.py"))
    read = set(re.findall(r'(?:environ\.get\(|envvar=)"(\w+)"', source))
    text = (ROOT / "docs/reference/files.md").read_text("utf-8")
    assert read
    assert [name for name in read if f"`{name}`" not in text] == []


@pytest.mark.slow
def test_each_message_in_troubleshooting_is_one_that_spinal_gives():
    trees = [ast.parse(path.read_bytes()) for path in ROOT.glob("spinal/**/*.py")]
    texts = [str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    texts += [path.read_text("utf-8") for path in ROOT.glob("spinal/service/**/*.js")]
    said = "\n".join(texts)
    cells = re.findall(r"(?m)^\|([^|]*)", (ROOT / "docs/troubleshooting.md").read_text("utf-8"))
    quoted = [part for text in re.findall("`(.*?)`", "".join(cells)) for part in text.split("…")]
    assert quoted
    assert [part for part in quoted if part not in said] == []


def test_each_page_is_within_two_links_of_the_readme():
    def linked(page):
        files = {file for file, _ in re.findall(LINK, page.read_text("utf-8")) if file.endswith(".md")}
        return {(page.parent / file).resolve() for file in files}

    first = linked(PAGES[0])
    assert {page.resolve() for page in PAGES[1:]} - first.union(*map(linked, first)) == set()


def test_each_page_is_in_the_menu_of_the_site():
    listed = re.findall(r'"([^"]+\.md)"', (ROOT / "zensical.toml").read_text("utf-8"))
    assert sorted(ROOT / "docs" / name for name in listed) == sorted(PAGES[1:])


def test_each_link_leads_to_a_page_and_heading():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(LINK, page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
