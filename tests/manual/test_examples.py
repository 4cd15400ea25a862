"""The manual's examples run, and the names that it mentions exist."""

import re
from contextlib import closing

import pytest
import typer

import spinal
from spinal.cli.main import app
from spinal.common.files import parse_yaml
from tests.manual import example_files
from tests.manual.pages import PAGES, Block, blocks, examples, quoted
from tests.manual.reader import Reader

WHOLE_FILES = {
    "docs/reference/robot.md": spinal.Robot,
    "docs/reference/spec.md": spinal.PolicySpec,
    "docs/guides/validation.md": spinal.Scenario,
}
LONG_PAGES = (
    "calibration dashboard diagnosis identification import/tracking quadruped remote report rig "
    "ros2-control service signals streams switching tracking tuning unitree wiring"
)
LONG = ["docs/tutorials/first-day.md", *(f"docs/guides/{name}.md" for name in LONG_PAGES.split())]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.long] if page in LONG else [])
        for page in PAGES
        if examples(page)
    ],
)
def test_a_page_can_be_followed_from_top_to_bottom(page, tmp_path, request):
    (folder := tmp_path / "work").mkdir()
    code = "".join(block.text for block in examples(page))
    if page.startswith("docs/tutorials/"):
        preparation = ""  # their reader starts in an empty folder
    elif "spinal import" in code:
        request.getfixturevalue("shared")
        preparation = example_files.prepare_corpus(page, folder)
    elif page == "docs/guides/streams.md":
        preparation = example_files.prepare_manipulator(folder)
    elif page == "docs/guides/ros2-control.md":
        preparation = example_files.prepare_urdf(folder)
    else:
        preparation = example_files.prepare_quadruped(code, folder)
    with closing(Reader(page, folder, tmp_path)) as reader:
        for block in [Block("sh", preparation), *examples(page)]:
            reader.follow(block)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "spinal check walk.onnx --no-such-option && true"),
        ("sh", "spinal validate robot.yaml walk.onnx --ray auto --no-such-option"),
        ("sh", "spinal check missing.onnx"),
        ("sh", "make no-such-target"),
        ("sh", "pip install '.[no-such-extra]'"),
        ("python", "import spinal\nspinal.no_such_function()"),
    ],
)
def test_a_wrong_example_fails(language, text, tmp_path):
    with (
        closing(Reader("", tmp_path, tmp_path)) as reader,
        pytest.raises(Exception, match=r"no.such|missing"),
    ):
        reader.follow(Block(language, text))


def test_each_block_of_commands_has_the_label_that_gets_it_run():
    unrun = [
        (page, *block) for page in PAGES for block in blocks(page) if block.language not in ("sh", "python")
    ]
    assert [page for page, _, text in unrun if re.search(r"(?m)^(spinal|make|pip|import) ", text)] == []


def test_each_command_and_option_in_the_prose_exists():
    root = typer.main.get_command(app)

    def options(command):
        own = {name for each in command.params for name in each.opts + each.secondary_opts} | {"--help"}
        return own.union(*map(options, getattr(command, "commands", {}).values()))

    unknown = []
    for page in PAGES:
        for text in filter(re.compile("spinal |--").match, quoted(page)):
            command, words = root, text.removeprefix("spinal ").split()
            while hasattr(command, "commands") and words and re.fullmatch("[a-z]+", words[0]):
                command = command.commands[words.pop(0)]
            named = set(re.findall(r"(?<!\S)--[\w-]+", text.partition(" --ros-args")[0]))
            if named - options(command):
                unknown.append(f"{page}: {text}")
    assert unknown == []


def test_each_python_name_in_the_prose_exists():
    named = {
        name
        for page in PAGES
        for text in quoted(page)
        for name in re.findall(r"^spinal\.(\w+)(?:\(|$)", text)
    }
    entry_points = {
        "drives",
        "emulated_drives",
        "imus",
        "emulated_imus",
        "links",
        "emulated_links",
        "link_servers",
    }
    assert named
    assert named - entry_points <= set(spinal.__all__)


@pytest.mark.parametrize("page", WHOLE_FILES)
def test_a_whole_file_that_a_page_shows_is_valid(page):
    (text,) = [block.text for block in blocks(page) if block.text.startswith("format: ")]
    assert WHOLE_FILES[page].model_validate(parse_yaml(text, page)).format >= 1
