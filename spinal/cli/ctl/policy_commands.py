"""`spinal ctl switch`, `load`, `unload` and `tune`."""

from pathlib import Path
from typing import Annotated

import typer

from spinal.cli.ctl.session import open_client, print_result, print_status
from spinal.cli.options import JsonOption
from spinal.cli.tuning_options import JointsOption, KdOption, KpOption, LowPassOption, SaveOption, ScaleOption
from spinal.common.errors import Refused

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="As `spinal ctl status` lists it.")]


def switch(context: typer.Context, name: NameArgument, as_json: JsonOption = False) -> None:
    """Make another policy the active one, also while running.

    Example: spinal ctl switch trot
    """
    with open_client(context, as_json, lease=True) as client:
        client.switch(name)
        print_status(client.status(), as_json)


def load(
    context: typer.Context,
    policy: Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file on this computer.")],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="By default, the file's.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a policy that has this name.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Upload a policy, check it and warm it up, without switching to it. A bad one changes nothing.

    Example: spinal ctl load trot.onnx
    """
    with open_client(context, as_json, lease=True) as client:
        client.load(policy, name, replace=replace)
        print_status(client.status(), as_json)


def unload(context: typer.Context, name: NameArgument, as_json: JsonOption = False) -> None:
    """Forget a policy that is not active.

    Example: spinal ctl unload trot
    """
    with open_client(context, as_json, lease=True) as client:
        client.unload(name)
        print_status(client.status(), as_json)


def tune(
    context: typer.Context,
    kp: KpOption = None,
    kd: KdOption = None,
    scale: ScaleOption = None,
    low_pass: LowPassOption = None,
    joints: JointsOption = None,
    reset: Annotated[bool, typer.Option("--reset", help="First go back to the file's values.")] = False,
    save: SaveOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ramp the active policy to other gains, scale or low-pass, also while running.

    With no option, it shows the tuning. A tuning ends with the service, unless you save it.

    Example: spinal ctl tune --kp 1.2 --low-pass 0.6 --save walk-tuned.onnx
    """
    changes = reset or any(value is not None for value in (kp, kd, scale, low_pass))
    if joints and not changes:
        raise Refused("--joints: needs something to change; add --kp, --kd, --scale, --low-pass or --reset")
    with open_client(context, as_json, lease=changes) as client:
        client.tune(
            kp=kp, kd=kd, scale=scale, low_pass=low_pass, joints=joints or None, reset=reset, save=save
        )
        status = client.status()
    lines = [f"{status.policy}: {status.tuned or 'nothing is tuned'}", *([f"Wrote {save}"] if save else [])]
    fields = {"policy": status.policy, "tuning": status.tuning, "saved": str(save) if save else None}
    print_result(as_json, fields, "\n".join(lines))
