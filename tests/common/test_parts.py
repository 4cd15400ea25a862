"""A function that is compiled on its own is shared by its callers, whichever process compiled it."""

import importlib
import logging
import os
import signal
import subprocess
import sys
import time

import numba
import numpy as np
import psutil
import pytest
from numba.core.errors import TypingError

from spinal.common.compiler import parts, progress, store
from spinal.common.kernels import compilations, inner, kernel, separate

MODULE = """
from spinal.common.kernels import compilations, inner, kernel, separate

@separate
def leaf(value: int) -> int:
    if value < 0:
        raise ValueError("negative")
    return value + STEP

@separate
def left(value: int) -> float:
    return leaf(value) / 2

@separate
def right(value: int) -> bool:
    return leaf(value) > 2

@separate
def broken(value: int) -> int:
    return value.no_such_field

@kernel
def first(value):
    return left(value) + right(value)

@kernel
def second(value):
    return left(value) - right(value)

@inner
def through_inner(value):
    return leaf(value)

@inner
def positive_or_none(value):
    return value if value > 0 else None

@kernel
def passing_on(value):
    return through_inner(value)

@kernel
def catching(value):
    try:
        return through_inner(value)
    except Exception:
        return -7

@kernel
def is_none(value):
    return positive_or_none(value) is None

@kernel
def third(value):
    return left(value) + broken(value)
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    """A module that no other test has compiled, as it holds its own path."""
    name = f"parts_{tmp_path.name}"
    (tmp_path / f"{name}.py").write_text(f"# {tmp_path}\nSTEP = 1\n{MODULE}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    return importlib.import_module(name)


def compiled_by(call):
    before = compilations.done
    return call(), compilations.done - before


def test_a_second_caller_compiles_only_itself(module):
    assert compiled_by(lambda: module.first(2)) == (2.5, 4)
    assert compiled_by(lambda: module.second(2)) == (0.5, 1)


def test_an_exception_in_a_part_reaches_python(module):
    with pytest.raises(ValueError, match="negative"):
        module.first(-1)


def test_an_exception_passes_through_inner_functions_and_can_be_caught(module):
    with pytest.raises(ValueError, match="negative"):
        module.passing_on(-1)
    assert [module.catching(1), module.catching(-1)] == [2, -7]


def test_an_inner_function_may_return_none(module):
    assert [module.is_none(1), module.is_none(-1)] == [False, True]


def test_a_part_that_does_not_compile_gives_its_own_error(module):
    with pytest.raises(TypingError, match="no_such_field"):
        module.third(1)


def test_other_processes_do_the_work(module, monkeypatch):
    monkeypatch.setattr(parts._Build, "_compile_here", lambda *_: pytest.fail("it compiled a part itself"))
    assert module.first(2) == 2.5


def test_the_part_of_a_lost_worker_is_still_compiled(module, monkeypatch):
    monkeypatch.setattr(parts, "_work", lambda line: line.recv_bytes())
    assert module.first(2) == 2.5


@pytest.mark.parametrize("sent", [b"", b"\0\0\1\0half"], ids=["silent", "within a message"])
def test_a_worker_that_hangs_is_ended_and_its_part_is_still_compiled(module, monkeypatch, sent):
    def hang(line):
        os.write(line.fileno(), sent)
        signal.pause()

    monkeypatch.setattr(parts, "_work", hang)
    monkeypatch.setattr(parts, "HUNG_S", 0.05)
    earlier = psutil.Process().children()
    assert module.first(2) == 2.5
    assert set(psutil.Process().children()) <= set(earlier)


def test_parts_work_without_a_cache(module, tmp_path):
    (tmp_path / "spinal").write_text("a file is in the way")
    assert module.first(2) == 2.5


@pytest.mark.slow
def test_a_new_process_compiles_only_what_is_missing_and_its_callers(module, tmp_path):
    def run():
        script = f"from {module.__name__} import *; print(first(2), compilations.done)"
        return subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True).stdout

    module.first(2)
    assert run() == b"2.5 0\n"
    next((tmp_path / "spinal").glob("right-*")).unlink()
    assert run() == b"2.5 2\n"


def test_a_part_must_state_its_result():
    with pytest.raises(TypeError, match="must be annotated"):
        separate(lambda value: value)


@inner
def shuffle(values, index, scale=2, offset=0.5):
    values[index] = values[-1] * scale + offset
    values[0] = values[np.uint8(1)] ** 2 // 3
    values[-2] += sum_of(values[index], values[0])
    return values[index - 1] % 5


@inner
def sum_of(*values):
    return values[0] + values[1]


def call_shuffle(values, index):
    return shuffle(values, index, offset=1.5)


@pytest.mark.parametrize("compiler", [kernel, numba.njit], ids=["kernel", "numba"])
@pytest.mark.parametrize("dtype", [np.int16, np.float64])
@pytest.mark.parametrize("step", [1, 2])
def test_compiled_code_indexes_and_converts_as_python_does(compiler, dtype, step):
    compiled = compiler(call_shuffle)
    for index in (2, -3):
        expected, found = (np.arange(-4, 12, dtype=dtype)[::step] for _ in range(2))
        assert compiled(found, index) == call_shuffle(expected, index)
        assert found.tolist() == expected.tolist()


def test_an_array_in_a_record_has_its_place_and_shape():
    rows = np.zeros(1, np.dtype([("flag", bool), ("grid", np.float32, (2, 3))], align=True))

    @kernel
    def mark(row):
        row.grid[1, 2] = 5
        return row.grid.shape, row.grid.size, row.grid.itemsize, row.grid.strides

    assert mark(rows[0]) == ((2, 3), 6, 4, (12, 4))
    assert rows["grid"].tolist() == [[[0, 0, 0], [0, 0, 5]]]


def test_an_inner_function_can_print(module, capsys):
    @inner
    def show(value):
        print("value", value)

    kernel(lambda value: show(value))(3)
    assert capsys.readouterr().out == "value 3\n"


def test_progress_is_one_line_on_a_terminal_and_is_cleared(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with (counter := progress.Compilations()).running():
        counter.expect(2)
        counter.finish_one()
    out, err = capsys.readouterr()
    assert not out
    assert [each.strip(" ") for each in err.split("\r")[-3:]] == [
        "Compiled 1 of the 2 pieces found so far",
        "",
        "",
    ]


def test_progress_is_a_plain_line_every_few_seconds_elsewhere(monkeypatch, caplog):
    counter = progress.Compilations()
    with caplog.at_level(logging.WARNING, "spinal"), counter.running():
        for now_s in (0, 1, 6, 7):
            monkeypatch.setattr(time, "monotonic", lambda now_s=now_s: now_s)
            counter.expect(2)
            counter.finish_one()
    assert caplog.messages == [progress.NOTICE, "Compiled 2 of the 6 pieces found so far"]


@pytest.mark.parametrize(("chosen", "variable"), [("", "XDG_CACHE_HOME"), ("/code", "NUMBA_CACHE_DIR")])
def test_the_advice_names_the_variable_that_chooses_the_folder(monkeypatch, chosen, variable):
    monkeypatch.setattr(numba.config, "CACHE_DIR", chosen)
    assert store.unwritable_advice() == f"set {variable} to a writable folder"


def test_pruning_deletes_only_own_files_that_were_not_used_for_longest(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    keys = {name: f"{name}-{'0' * 32}" for name in ("fresh", "used", "recent", "old", "foreign")}
    for key in keys.values():
        store.write(key, bytes(1000))
    (tmp_path / keys["foreign"]).write_text("not Spinal's")
    (tmp_path / "notes").write_text("not Spinal's")
    for name, days in (("used", 9), ("recent", 2), ("old", 3), ("foreign", 9), ("notes", 9)):
        os.utime(tmp_path / keys.get(name, name), (time.time() - days * 86400,) * 2)
    store.read(keys["used"])

    def left_after(kept_bytes):
        store.prune(tmp_path, kept_bytes)
        return {path.name.partition("-")[0] for path in tmp_path.iterdir()}

    assert left_after(3500) == {"fresh", "used", "recent", "foreign", "notes"}
    assert left_after(0) == {"fresh", "used", "foreign", "notes"}
