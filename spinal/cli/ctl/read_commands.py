"""The `spinal ctl` commands that only read: the status, recordings and the login link."""

import contextlib
import itertools
from pathlib import Path
from typing import Annotated

import typer

from spinal.cli.ctl.session import (
    ServiceAddress,
    open_client,
    print_result,
    print_status,
)
from spinal.cli.options import JsonOption


def status(context: typer.Context, as_json: JsonOption = False) -> None:
    """Show the state, and why the robot stopped or what the service waits for.

    Example: spinal ctl status --json
    """
    with open_client(context, as_json) as client:
        print_status(client.status(), as_json)


def telemetry(
    context: typer.Context,
    hz: Annotated[float, typer.Option("--hz", metavar="N", help="Up to 50.")] = 10,
    count: Annotated[int | None, typer.Option(metavar="N", min=1, help="By default, until Ctrl-C.")] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each whole status as a line of JSON.")
    ] = False,
) -> None:
    """Stream the status.

    Example: spinal ctl telemetry --hz 50 --json
    """
    with open_client(context, as_json) as client, contextlib.closing(client.telemetry(hz)) as statuses:
        for each in itertools.islice(statuses, count):
            print(each.model_dump_json() if as_json else each.in_one_line(), flush=True)


def recordings(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the recordings, newest first, and mark the current one and those with faults.

    Example: spinal ctl recordings
    """
    with open_client(context, as_json) as client:
        found = client.recordings()
    lines = [each.in_one_line() for each in found]
    print_result(
        as_json, {"recordings": [each.model_dump() for each in found]}, "\n".join(lines) or "None yet."
    )


def fetch(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="By default, the newest.")] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PATH", help="A new file, or a folder.")
    ] = Path(),
    as_json: JsonOption = False,
) -> None:
    """Copy a recording to this computer.

    Example: spinal ctl fetch -o fall.mcap
    """
    with open_client(context, as_json) as client:
        path = client.fetch(name, output)
    print_result(as_json, {"recording": str(path)}, f"Wrote {path}")


def login(context: typer.Context, as_json: JsonOption = False) -> None:
    """Print a link that logs a browser in. It holds the token, so treat it as a password.

    Example: spinal ctl login
    """
    from spinal.service.folder import TOKEN, login_url, read_token, read_url

    address: ServiceAddress = context.obj
    with open_client(context, as_json) as client:
        client.status()
    token = read_token(address.token_file if address.url and address.token_file else address.folder / TOKEN)
    url = login_url(address.url or read_url(address.folder), token)
    print_result(as_json, {"url": url}, url)
