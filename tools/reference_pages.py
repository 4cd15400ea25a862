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
    commands, explained = typer.main.get_command(app).commands, set()
    sections = [text for name, each in commands.items() for text in _sections(name, each, explained)]
    return page.partition(GENERATED)[0] + GENERATED + "".join(sections)


def _sections(name: str, command: Any, explained: set[tuple[str, str]]) -> Iterator[str]:
    yield f"\n## {name}\n\n`spinal {name}{_arguments(command)}`: {_summary(command)}\n"
    rows, repeated = [], []
    for option in _parameters(command, "option"):
        if (row := (f"`{_usage(option)}`", _meaning(option))) in explained:
            repeated.append(f"`{option.opts[0]}`")
        else:
            explained.add(row)
            rows.append(row)
    if rows:
        yield "\n" + table(["Option", "Meaning"], rows)
    if repeated:
        yield f"\nAs above: {', '.join(repeated)}.\n"
    if members := getattr(command, "commands", {}):
        yield "\n" + table(["Command", "Does"], map(_member, members, members.values()))


def _member(name: str, command: Any) -> list[str]:
    options = "".join(f" [{_usage(option)}]" for option in _parameters(command, "option"))
    return [f"`{name}{_arguments(command)}{options}`", _summary(command)]


def _parameters(command: Any, kind: str) -> list[Any]:
    return [each for each in command.params if each.param_type_name == kind and each.opts != ["--json"]]


def _arguments(command: Any) -> str:
    arguments = _parameters(command, "argument")
    words = [each.metavar if each.required else f"[{each.metavar.strip('[]')}]" for each in arguments]
    if getattr(command, "commands", {}):
        words.append("COMMAND")
    return "".join(f" {word}" for word in words)


def _summary(command: Any) -> str:
    return " ".join(command.help.split("\n\n")[0].split())


def _usage(option: Any) -> str:
    names = ", ".join(sorted(option.opts, key=len) + option.secondary_opts)
    return names if option.is_flag else f"{names} {option.metavar or 'N'}".replace("|", r"\|")


def _meaning(option: Any) -> str:
    default = f"Default: `{option.default}`." if option.default else ""
    return " ".join(filter(None, [option.help, "Required." if option.required else default]))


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
