"""What every command shares: `--json` and the exit statuses."""

import json
from collections.abc import Mapping
from typing import Annotated

import typer

FAILED = 1  # a check failed or a fault stopped the run
REFUSED = 2

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else on stdout.")]
TermOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=FILE.py:FUNCTION", help="Your own observation term. Repeatable."),
]


def print_json(result: Mapping[str, object]) -> None:
    print(json.dumps(result, allow_nan=False), flush=True)
