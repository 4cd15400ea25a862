"""The `spinal` command. Each command imports what it needs when it runs, so that help is quick."""

import io
import sys

import typer

from spinal.cli import (
    doctor_command,
    policy_commands,
    replay_command,
    report_command,
    robot_commands,
    validate_command,
)
from spinal.cli.output import REFUSED, print_json
from spinal.common.errors import Refused

app = typer.Typer(
    help="Take a trained robot policy to real motors.\n\nExample: spinal run robot.yaml policy.onnx --sim",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(robot_commands.init)
app.command()(policy_commands.export)
app.command("import")(policy_commands.import_)
app.command()(policy_commands.check)
app.command()(robot_commands.run)
app.command()(robot_commands.sim)
app.command()(validate_command.validate)
app.command()(replay_command.replay)
app.command()(report_command.report)
app.command()(doctor_command.doctor)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # units such as N·m, in an ASCII locale
    try:
        app()
    except Refused as refusal:
        print(f"spinal: {refusal}", file=sys.stderr)
        _refuse_in_json(str(refusal))
        sys.exit(REFUSED)
    except SystemExit as end:
        if end.code == REFUSED and (mistake := getattr(end.__context__, "format_message", None)):
            _refuse_in_json(mistake())
        raise


def _refuse_in_json(message: str) -> None:
    if "--json" in sys.argv:
        print_json({"ok": False, "problems": message.splitlines()})
