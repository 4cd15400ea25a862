"""Whatever is on disk, a kernel runs, and runs today's code."""

import importlib
import itertools
import logging
import subprocess
import sys

import pytest

PACKAGE = {
    "__init__.py": "",
    "codec.py": """
from spinal.common.kernels import kernel
from . import scale
from .offset import shifted
import elsewhere_NUMBER.table

@kernel
def encode(value):
    return shifted(value) * scale.factor() + elsewhere_NUMBER.table.Code.STOP.value
""",
    "scale.py": """
from pathlib import Path
from spinal.common.kernels import inner

FACTOR = int(Path(__file__).with_name("factor.txt").read_text())

@inner
def factor():
    return FACTOR
""",
    "offset.py": """
from spinal.common.kernels import inner

@inner
def shifted(value):
    return value + 1
""",
    "factor.txt": "10",
}
TABLE = "from enum import IntEnum\nclass Code(IntEnum):\n    STOP = 3\n"
numbers = itertools.count()


class PlugIn:
    """A package whose kernel gives (value + 1) * 10 + 3."""

    def __init__(self, folder):
        number = next(numbers)
        self.folder, self.cache, self.names = (
            folder,
            folder / "cache",
            (f"acme_{number}", f"elsewhere_{number}"),
        )
        files = {f"{self.names[0]}/{name}": text for name, text in PACKAGE.items()}
        for name, text in (files | {f"{self.names[1]}/table.py": TABLE}).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text.replace("NUMBER", str(number)))

    def edit(self, name, old, new):
        (path,) = self.folder.glob(f"*/{name}")
        path.write_text(path.read_text().replace(old, new))

    def load(self):
        """As a new process would."""
        for name in [name for name in sys.modules if name.partition(".")[0] in self.names]:
            del sys.modules[name]
        importlib.invalidate_caches()
        return importlib.import_module(f"{self.names[0]}.codec").encode

    def run(self):
        """The result for 1, and whether it came from the cache."""
        encode = self.load()
        return encode(1), bool(encode.stats.cache_hits)


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return PlugIn(tmp_path)


def test_a_kernel_is_compiled_once(plug_in):
    assert [plug_in.run(), plug_in.run()] == [(23, False), (23, True)]


@pytest.mark.parametrize(
    ("edit", "result"),
    [(("offset.py", "+ 1", "+ 2"), 33), (("factor.txt", "10", "20"), 43), (("table.py", "3", "4"), 24)],
    ids=["relative import", "data file", "another package"],
)
def test_an_edit_of_anything_that_a_kernel_uses_takes_effect(plug_in, edit, result):
    plug_in.run()
    plug_in.edit(*edit)
    assert plug_in.run() == (result, False)


def test_an_edit_between_import_and_compilation_leaves_no_old_code_behind(plug_in):
    old = plug_in.load()
    plug_in.edit("offset.py", "+ 1", "+ 2")
    assert old(1) == 23
    assert plug_in.run() == (33, False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda good: good[:-100],
        lambda good: bytes(len(good)),
        lambda good: good[:-9] + b"x" * 9,
    ],
    ids=["empty", "cut", "zeros", "changed"],
)
def test_a_damaged_file_is_compiled_again_and_replaced(plug_in, damage):
    plug_in.run()
    (path,) = (plug_in.cache / "spinal").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [plug_in.run(), plug_in.run()] == [(23, False), (23, True)]


def test_a_folder_that_cannot_be_written_costs_only_time_and_is_named_once(plug_in, caplog):
    plug_in.cache.write_text("a file is in the way, which stops even root")
    with caplog.at_level(logging.WARNING, "spinal"):
        assert [plug_in.run(), plug_in.run()] == [(23, False), (23, False)]
    (warning,) = [each for each in caplog.messages if not each.startswith("Compil")]
    assert str(plug_in.cache) in warning
    assert "XDG_CACHE_HOME" in warning


@pytest.mark.slow
def test_a_kernel_whose_module_was_renamed_is_compiled_again(plug_in):
    """In a new process, because numba remembers the old module in this one."""
    module = plug_in.folder / "module.py"
    module.write_text("from spinal.common.kernels import kernel\nnegated = kernel(lambda value: -value)\n")
    for name in ("before", "after"):
        module = module.rename(module.with_stem(name))
        command = [sys.executable, "-c", f"import {name}; print({name}.negated(1))"]
        ran = subprocess.run(command, cwd=module.parent, capture_output=True, text=True)
        assert ran.stdout == "-1\n", ran.stderr
