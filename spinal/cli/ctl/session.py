"""What the `spinal ctl` commands share: the client, and the printing of a result or a failure."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from spinal.cli.output import FAILED, print_json
from spinal.common.errors import Refused

if TYPE_CHECKING:
    from spinal.service.client import Client
    from spinal.service.models import Status

UrlOption = Annotated[
    str | None, typer.Option("--url", metavar="URL", envvar="SPINAL_URL", help="A service elsewhere.")
]
TokenFileOption = Annotated[
    Path | None, typer.Option(metavar="FILE", envvar="SPINAL_TOKEN_FILE", help="A copy of its token.")
]
CaOption = Annotated[
    Path | None, typer.Option(metavar="FILE", envvar="SPINAL_CA", help="Its certificate, or its signer's.")
]
FolderOption = Annotated[Path | None, typer.Option(metavar="DIR", help="As given to `spinal serve`.")]


@dataclass(frozen=True)
class ServiceAddress:
    """Where the service is, from the options of `spinal ctl`."""

    url: str | None
    token_file: Path | None
    ca: Path | None
    folder: Path

    def read_token(self) -> str | None:
        from spinal.service.folder import read_token

        if self.url and not self.token_file:
            raise Refused("--url: needs --token-file, a copy of the file `token` in the service's folder")
        return read_token(self.token_file) if self.url and self.token_file else None


@contextlib.contextmanager
def failing_if_unreachable(as_json: bool) -> Iterator[None]:
    from spinal.service.folder import Unreachable

    try:
        yield
    except Unreachable as error:
        fail(str(error), as_json)


def fail(problem: str, as_json: bool) -> NoReturn:
    """Print the problem, and exit with status 1."""
    print(f"spinal: {problem}", file=sys.stderr)
    if as_json:
        print_json({"ok": False, "problems": [problem]})
    raise typer.Exit(FAILED)


@contextlib.contextmanager
def open_client(context: typer.Context, as_json: bool, lease: bool = False) -> Iterator["Client"]:
    """Connect to the service, and hold the lease if `lease` is true."""
    from spinal.service.client import Client

    address: ServiceAddress = context.obj
    token = address.read_token()
    with (
        failing_if_unreachable(as_json),
        Client(address.url, token, ca=address.ca, folder=address.folder) as client,
        client.commanding() if lease else contextlib.nullcontext(),
    ):
        yield client


def print_result(as_json: bool, fields: Mapping[str, object], text: str) -> None:
    """Print `fields` as JSON, or else `text`."""
    if as_json:
        print_json({"ok": True, **fields})
    else:
        print(text)


def print_status(status: "Status", as_json: bool, ok: bool = True) -> None:
    """Print the status, and exit with status 1 unless `ok`."""
    print_result(as_json, {"ok": ok} | status.model_dump(exclude={"type"}), status.in_words())
    if not ok:
        raise typer.Exit(FAILED)
