"""Rewrites docs/reference/cli.md, and the signatures and members in docs/reference/python.md, from the code.

Run it as `python -m tools.reference_pages`.
"""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel

import spinal
from spinal.cli.main import app
from spinal.common.files import write_atomically
from tools.device_tables import table

DOCS = Path(__file__).parents[1] / "docs/reference"
GENERATED = "<!-- From here on, made by: python -m tools.reference_pages -->\n"


def cli_page(page: str) -> str:
    """Refresh cli.md: each command gets a row, from its help."""
    rows = [_row(command.help) for command in _commands_in(typer.main.get_command(app))]
    return page.partition(GENERATED)[0] + GENERATED + "\n" + table(["Example", "Purpose"], rows)


def _commands_in(group: Any) -> Iterator[Any]:
    for command in group.commands.values():
        if hasattr(command, "commands"):
            yield from _commands_in(command)
        else:
            yield command


def _row(help_text: str) -> list[str]:
    description, example = " ".join(help_text.split()).split("Example: ")
    first_sentence = description.partition(". ")[0]
    return [f"`{example}`", first_sentence]


def python_page(page: str) -> str:
    """Refresh python.md: a row that starts with a call gets its parameters, and a third cell its members."""
    page = re.sub(r"(?m)^\| `(\w+)\(.*?\)` \|", lambda row: f"| `{_call(row[1])}` |", page)
    return re.sub(r"(?m)^(\| `(\w+)[^|]*\|[^|]*\|)[^|\n]*\|$", lambda row: _with_members(*row.groups()), page)


def _call(name: str) -> str:
    public = getattr(spinal, name)
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(public).parameters.values()]
    plain = [each.replace(default=_plain(each.default)) for each in bare]
    return f"{name}{inspect.Signature(plain)}".replace("Ellipsis", "...").replace("'", '"')


def _plain(default: object) -> object:
    is_plain = default is inspect.Parameter.empty or isinstance(default, str | int | float | tuple | None)
    return default if is_plain else ...


def _with_members(start: str, name: str) -> str:
    kind = getattr(spinal, name)
    fields = list(kind.model_fields) if issubclass(kind, BaseModel) else []
    if dataclasses.is_dataclass(kind):
        fields += [each.name for each in dataclasses.fields(kind)]
    fields += [key for key, value in vars(kind).items() if isinstance(value, property)]
    methods = [f"{key}()" for key, value in vars(kind).items() if inspect.isfunction(value)]
    return f"{start} {', '.join(f'`{each}`' for each in fields + methods if each[0] != '_')} |"


PAGES = {DOCS / "cli.md": cli_page, DOCS / "python.md": python_page}

if __name__ == "__main__":
    for path, refreshed in PAGES.items():
        write_atomically(path, refreshed(path.read_text("utf-8")).encode())
