"""The options of `spinal ctl` itself, and the list of its commands."""

import typer

from spinal.cli.ctl import policy_commands, read_commands, state_commands
from spinal.cli.ctl.session import CaOption, FolderOption, ServiceAddress, TokenFileOption, UrlOption

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@app.callback()
def ctl(
    context: typer.Context,
    url: UrlOption = None,
    token_file: TokenFileOption = None,
    ca: CaOption = None,
    folder: FolderOption = None,
) -> None:
    """Talk to `spinal serve`. With no options, to the one that you run on this computer.

    Example: spinal ctl status
    """
    from spinal.service.folder import service_folder

    context.obj = ServiceAddress(url, token_file, ca, service_folder(folder))


app.command()(read_commands.status)
app.command()(state_commands.estop)
app.command()(state_commands.stop)
app.command()(state_commands.support)
app.command()(state_commands.reset)
app.command()(state_commands.arm)
app.command()(state_commands.start)
# A value may begin with a minus.
app.command(context_settings={"ignore_unknown_options": True})(state_commands.command)
app.command()(policy_commands.switch)
app.command()(policy_commands.load)
app.command()(policy_commands.unload)
app.command()(policy_commands.tune)
app.command()(read_commands.telemetry)
app.command()(read_commands.recordings)
app.command()(read_commands.fetch)
app.command()(read_commands.login)
