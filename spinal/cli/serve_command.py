"""`spinal serve`."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spinal.cli.options import (
    ClockOption,
    FaultOption,
    FramesOption,
    JsonOption,
    RobotArgument,
    SimTruthOption,
    TermOption,
    refuse_unless_simulated,
)
from spinal.cli.output import FAILED, print_json
from spinal.cli.terrain_options import PayloadOption, TerrainOption, variation_of
from spinal.common.errors import Refused

if TYPE_CHECKING:
    from spinal.robot.robot_file import Robot
    from spinal.service.addresses import Served

PATH_OPTIONS = ("robot", "policies", "tls_cert", "tls_key", "folder", "frames")
COMPILE_OPTIONS = ("robot", "policies", "stream", "term", "sim_truth")  # that `spinal compile` takes too


def serve(
    context: typer.Context,
    robot: RobotArgument,
    policies: Annotated[
        list[Path] | None, typer.Argument(metavar="POLICY...", help="The first starts as active.")
    ] = None,
    stream: Annotated[
        bool, typer.Option("--stream", help="Add a policy named stream, which follows a client's targets.")
    ] = False,
    sim: Annotated[bool, typer.Option("--sim", help="Simulate: open no device.")] = False,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Beyond loopback, it needs TLS.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="0 takes any free one.")] = 8750,
    no_network: Annotated[bool, typer.Option("--no-network", help="Listen on the Unix socket only.")] = False,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="A PEM certificate.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its key.")] = None,
    plain_http: Annotated[
        bool, typer.Option("--plain-http", help="Listen beyond loopback without TLS, the token in clear.")
    ] = False,
    name: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="A DNS name that clients use. Repeatable.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the sockets and token of a second service.")
    ] = None,
    gamepad: Annotated[bool, typer.Option("--gamepad", help="Let gamepads stop the robot.")] = False,
    unit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Do not serve, but write a systemd unit that does.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="The unit's account. By default yours, and never root.")
    ] = None,
    term: TermOption = None,
    sim_truth: SimTruthOption = False,
    fault: FaultOption = None,
    frames: FramesOption = None,
    terrain: TerrainOption = None,
    payload: PayloadOption = None,
    clock: ClockOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep a robot ready for `spinal ctl`, programs and the dashboard. It never arms by itself.

    Example: spinal serve robot.yaml walk.onnx trot.onnx --sim
    """
    sim_options = {"--sim-truth": sim_truth, "--fault": fault, "--frames": frames, "--clock": clock}
    refuse_unless_simulated(sim, sim_options | {"--terrain": terrain, "--payload": payload})
    if user and not unit:
        raise Refused("--user: applies to a unit only; add --unit")
    if not (policies or stream):
        raise Refused("serve: there is no policy; give a policy file, or --stream")
    gc.disable()  # imports make a great deal to collect, and none of it is garbage
    from spinal.api.connection import Simulation
    from spinal.api.stream import Stream
    from spinal.common.processes import name_process
    from spinal.policies.pipeline.user_terms import load_terms
    from spinal.robot.robot_file import load_robot
    from spinal.service import serving
    from spinal.service.addresses import Listen
    from spinal.service.control.main_loop import log, log_to_stderr

    name_process("spinal")
    gc.freeze()
    gc.enable()
    log_to_stderr()

    def announce(served: "Served") -> None:
        if as_json:
            print_json({"ok": True, "url": served.url, "folder": str(served.folder)})
        log.info("serving in %s", served.folder)
        if simulation and simulation.waits:
            log.info("simulated time waits whenever this computer stalls")
        if served.url:
            log.info("the page is at %s; `spinal ctl login` prints a link that logs in", served.url)

    listen = Listen(host, None if no_network else port, tls_cert, tls_key, plain_http, name or (), folder)
    varied = variation_of(terrain, payload)
    simulation = (
        Simulation(False, None, fault or (), sim_truth, frames, variation=varied, clock=clock)
        if sim
        else None
    )
    terms = load_terms(term or [])
    given: serving.Policies = [*(policies or ()), *([Stream()] if stream else ())]
    if unit:
        listen.tls()
        serving.check_files(loaded := load_robot(robot), given, simulation, terms)
        return _write_unit(unit, user, None if sim else loaded, context, as_json)
    if not serving.serve(
        robot, given, simulation, listen=listen, terms=terms, gamepad=gamepad, announce=announce
    ):
        raise typer.Exit(FAILED)
    return None


def _write_unit(
    unit: Path, user: str | None, robot: "Robot | None", context: typer.Context, as_json: bool
) -> None:
    from spinal.service.systemd import write_unit
    from spinal.service.unit_devices import unit_devices

    devices = unit_devices(robot, context.params["gamepad"])
    compiling = [*_arguments(context, COMPILE_OPTIONS), *([] if context.params["sim"] else ["--no-sim"])]
    steps = write_unit(unit, _arguments(context), user, devices, compiling)
    if as_json:
        print_json(
            {"ok": True, "unit": str(unit), "steps": steps, "groups": devices.groups, "notes": devices.notes}
        )
    else:
        for note in devices.notes:
            print(f"Note: {note}")
        print(f"Wrote {unit}. To start it now and at each boot:", *steps, sep="\n  ")


def _arguments(context: typer.Context, only: tuple[str, ...] = ()) -> list[str]:
    """Rebuild this command line, or `only` a part of it, with absolute paths for any working directory."""
    words = []
    for option in context.command.params:
        value = context.params[option.name or ""]
        if option.name in ("unit", "user", "as_json") or value == option.default or value is None:
            continue
        if only and option.name not in only:
            continue
        prefix = f"{option.opts[0]}=" if option.param_type_name == "option" else ""
        for each in value if isinstance(value, list | tuple) else [value]:
            if option.name == "term":
                name, _, source = each.partition("=")
                each = f"{name}={Path(source.strip()).absolute() if '.py:' in source else source}"
            elif option.name in PATH_OPTIONS:
                each = Path(each).absolute()
            words.append(option.opts[0] if each is True else f"{prefix}{each}")
    return words
