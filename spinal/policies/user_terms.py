"""Observation terms that users write. Only the command line or the caller names code, never a policy file."""

import importlib
import runpy
from collections.abc import Callable, Sequence
from typing import Any, cast

from numpy.typing import ArrayLike

from spinal.common.errors import Refused, suggest
from spinal.policies.io import PolicyIO

TermFunction = Callable[[PolicyIO], ArrayLike]


def load_terms(specs: Sequence[str]) -> dict[str, TermFunction]:
    """Functions by term name, from options of the form NAME=file.py:function or NAME=module:function."""
    terms: dict[str, TermFunction] = {}
    loaded: dict[str, dict[str, Any]] = {}
    for option in specs:
        name, _, target = (piece.strip() for piece in option.partition("="))
        origin, _, function = target.rpartition(":")
        if not (name and origin and function):
            raise Refused(f"--term {option}: write NAME=file.py:function or NAME=module:function")
        if name in terms:
            raise Refused(f"--term {name} is given twice; remove one")
        if origin not in loaded:
            loaded[origin] = _load(option, origin)
        functions = {key: value for key, value in loaded[origin].items() if callable(value)}
        if function not in functions:
            raise Refused(f"--term {option}: {origin} has no such function; {suggest(function, functions)}")
        terms[name] = cast(TermFunction, functions[function])
    return terms


def _load(option: str, origin: str) -> dict[str, Any]:
    try:
        return runpy.run_path(origin) if origin.endswith(".py") else vars(importlib.import_module(origin))
    except Exception as error:
        raise Refused(f"--term {option}: cannot load {origin} ({type(error).__name__}: {error})") from None
