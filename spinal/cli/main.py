"""The `spinal` command. Each command imports what it needs when it runs, so that help is quick."""

import io
import sys

import typer

from spinal.cli import (
    calibrate_command,
    compile_command,
    confirm_command,
    convert_command,
    demo_command,
    doctor_command,
    policy_commands,
    replay_command,
    report_command,
    rig_command,
    robot_commands,
    ros_command,
    run_command,
    serve_command,
    setup_command,
    unitree_commands,
    validate_command,
)
from spinal.cli.ctl.app import app as ctl_app
from spinal.cli.ctl.state_commands import estop_at_once
from spinal.cli.output import REFUSED, print_json
from spinal.cli.train import arm_command, quadruped_command
from spinal.common.errors import Refused

app = typer.Typer(
    help="Take a trained robot policy to real motors.\n\nExample: spinal demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(demo_command.demo)
app.command()(robot_commands.init)
app.command()(policy_commands.export)
app.command("import")(policy_commands.import_)
app.command()(policy_commands.check)
app.command("compile")(compile_command.compile_)
app.command()(run_command.run)
app.command()(serve_command.serve)
app.add_typer(ctl_app, name="ctl")
app.command(cls=ros_command.RosCommand)(ros_command.ros)
app.command()(robot_commands.sim)
app.command(epilog=robot_commands.HANDLING_HELP)(robot_commands.handle)
app.command()(validate_command.validate)
app.command()(replay_command.replay)
app.command()(report_command.report)
app.command()(convert_command.convert)
app.command()(setup_command.setup)
app.command()(calibrate_command.calibrate)
app.command()(confirm_command.confirm)
app.command()(rig_command.rig)
app.command()(doctor_command.doctor)
app.add_typer(unitree_commands.app, name="unitree")
train = typer.Typer(
    help="Train a bundled robot's policies again.\n\nExample: spinal train arm",
    no_args_is_help=True,
    rich_markup_mode=None,
)
train.command()(quadruped_command.quadruped)
train.command()(arm_command.arm)
app.add_typer(train, name="train")


def main() -> None:
    """Run the command line. Refused input ends with a message and status 2."""
    estop_at_once(sys.argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # units such as N·m, in an ASCII locale
    try:
        app()
    except Refused as refusal:
        print(f"spinal: {refusal}", file=sys.stderr)
        _print_json_refusal(str(refusal))
        sys.exit(REFUSED)
    except SystemExit as end:
        if end.code == REFUSED and (usage_error := getattr(end.__context__, "format_message", None)):
            _print_json_refusal(usage_error())
        raise


def _print_json_refusal(message: str) -> None:
    if "--json" in sys.argv:
        print_json({"ok": False, "problems": message.splitlines()})
