"""`spinal init`, `spinal sim` and `spinal handle`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from spinal.cli.options import (
    FaultOption,
    FramesOption,
    JsonOption,
    RobotArgument,
    RopeOption,
    SeedOption,
    ViewOption,
)
from spinal.cli.output import print_json
from spinal.cli.terrain_options import PayloadOption, TerrainOption, variation_of
from spinal.common.errors import Refused
from spinal.sim_harness.handling import client

HANDLING_HELP = "\n".join(["\b", *client.usage_lines()])  # \b keeps the lines apart


def init(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The robot's MJCF or URDF file.")],
    drive: Annotated[
        str,
        typer.Option(
            metavar="FAMILY",
            help="damiao, robstride, mit, odrive or moteus; or one model, as in mit/AK80-9; "
            "or a whole robot: unitree/go2, go2w, g1, h1 or h1_2; "
            "or a controller of ros2_control: ros2/effort, ros2/position or ros2/trajectory.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE")] = Path("robot.yaml"),
    adapter: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="socketcan (the default), damiao_usb2can, robstride_usbcan, fdcanusb, slcan or "
            "damiao_usb2fdcan.",
        ),
    ] = None,
    buses: Annotated[
        int | None,
        typer.Option(metavar="N", help="Use this many buses or adapters, and lower servo_hz to fit them."),
    ] = None,
    can_fd: Annotated[
        bool, typer.Option("--can-fd", help="The drives are set to CAN FD at 5 Mbit/s, as OpenArm's are.")
    ] = False,
    imu: Annotated[str, typer.Option(metavar="NAME", help="hipnuc, witmotion or xsens.")] = "hipnuc",
    fixed_base: Annotated[
        bool | None, typer.Option("--fixed-base/--floating-base", help="Overrule what the model suggests.")
    ] = None,
    interface: Annotated[
        str | None, typer.Option(metavar="NAME", help="The network interface to a Unitree robot, as eth0.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a starter robot file from a model. A file that it replaces is kept as a backup.

    Example: spinal init go2.xml --drive damiao -o robot.yaml
    """
    from spinal.robot.guesses import next_commands
    from spinal.robot_init.starter_file import write_starter
    from spinal.runtime.setup.compatibility import guesses

    starter = write_starter(model, output, drive, buses, fixed_base, imu, interface, adapter, can_fd)
    robot = starter.robot
    if as_json:
        counts = {"joints": len(robot.joints), "buses": len(robot.buses), "servo_hz": robot.servo_hz}
        print_json(
            {"ok": True, "robot": str(output), **counts, "notes": starter.notes, "guessed": guesses(robot)}
            | {"next": list(next_commands(robot))}
        )
        return
    drives = ", ".join(sorted({joint.drive for joint in robot.joints.values()}))
    buses_at = f"{len(robot.buses)} bus{'es' * (len(robot.buses) > 1)}, {robot.servo_hz:g} Hz"
    print(f"Wrote {output}: {len(robot.joints)} joints ({drives}), {buses_at}.")
    for note in starter.notes:
        print(f"Note: {note}")
    print("It simulates now:")
    print(f"  spinal run {output} policy.onnx --sim")
    if commands := list(next_commands(robot)):
        print("For hardware, correct any drive or limit that is not your robot's, then run:")
        print(*(f"  {command}" for command in commands), sep="\n")


def sim(
    robot: RobotArgument,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the sockets go. By default, a temporary folder.")
    ] = None,
    serve: Annotated[
        list[str] | None,
        typer.Option(
            metavar="BUS=INTERFACE",
            help="Serve a bus on SocketCAN, as bus0=vcan0, or through an adapter, as bus0=slcan.",
        ),
    ] = None,
    factory: Annotated[
        bool,
        typer.Option(
            "--factory", help="Be a new kit, for `spinal setup`: factory settings, unknown signs and zeros."
        ),
    ] = False,
    release_after: Annotated[
        float | None,
        typer.Option(metavar="S", help="Free a tethered robot this long after the first enable."),
    ] = None,
    duration: Annotated[float | None, typer.Option(metavar="S", help="End after this long.")] = None,
    fault: FaultOption = None,
    frames: FramesOption = None,
    view: ViewOption = False,
    seed: SeedOption = 0,
    rope: RopeOption = 0.0,
    terrain: TerrainOption = None,
    payload: PayloadOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the simulated robot alone, for any program to drive. Ctrl-C ends it.

    It prints its endpoints, and a robot file that names them. Fault times count from the first enable.
    Type a command of `spinal handle` at its terminal to pose, hang or push the robot.

    Example: spinal sim robot.yaml --view
    """
    from spinal.api.simulate import Endpoints, serve_simulation
    from spinal.common.processes import name_process

    terminal = 0 if os.isatty(0) and not as_json else None  # a program that starts it keeps its own keys

    def announce(endpoints: Endpoints) -> None:
        if as_json:
            print_json(
                {"robot": str(endpoints.robot_file), "buses": endpoints.buses, "imu": endpoints.imu_port}
            )
            return
        for bus, where in endpoints.buses.items():
            options = "".join(f", {key} {value}" for key, value in where.get("options", {}).items())
            print(f"{bus}: {where.get('interface', 'DDS on')} {where['channel']}{options}")
        if endpoints.imu_port:
            print(f"imu: {endpoints.imu_port}")
        if factory:
            words = ["spinal", "setup", str(robot), "--ports", str(endpoints.robot_file.parent)]
            print(f"No motor is plugged in yet. Set it up with: {shlex.join(words)}")
        else:
            print(f"Drive it with: spinal run {endpoints.robot_file} policy.onnx")
        typing = ", or type the command here" if terminal is not None else ""
        print(f"Handle it with: spinal handle {endpoints.robot_file.parent} COMMAND{typing}", flush=True)

    interfaces = dict(pair.partition("=")[::2] for pair in serve or [])
    if "" in interfaces.values():
        raise Refused("--serve: should be BUS=INTERFACE, such as bus0=vcan0")
    name_process("spinal-sim")
    serve_simulation(
        robot,
        announce,
        folder=folder,
        interfaces=interfaces,
        faults=fault or (),
        frames=frames,
        view=view,
        seed=seed,
        rope=rope,
        variation=variation_of(terrain, payload),
        release_after_s=release_after,
        duration_s=duration,
        terminal=terminal,
        factory=factory,
    )


def handle(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a running `spinal sim`.")],
    command: Annotated[list[str], typer.Argument(metavar="COMMAND...", help="One of those below.")],
    as_json: JsonOption = False,
) -> None:
    """Handle the robot of `spinal sim` as a person would, and show its true state.

    JOINT may be a pattern, such as '*_knee'. ANGLE is in rad or m, or has its unit, as in 30deg.

    Example: spinal handle kit tip pitch=45
    """
    state = client.handle(folder, command[0] if len(command) == 1 else shlex.join(command))
    if as_json:
        print_json({"ok": True, **state})
    else:
        print("\n".join(client.state_lines(state)))
