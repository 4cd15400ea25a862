"""`spinal ros`."""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from spinal.cli.ctl.session import (
    CaOption,
    FolderOption,
    ServiceAddress,
    TokenFileOption,
    UrlOption,
    failing_if_unreachable,
    print_result,
)
from spinal.cli.options import JsonOption
from spinal.cli.output import print_json
from spinal.common.errors import Refused

ROS_ARGS = "--ros-args"


class RosCommand(TyperCommand):
    """Sets aside ROS's own arguments, which run from `--ros-args` to `--` or to the end."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own, for_ros = list[str](), list[str]()
        words = own
        for word in args:
            if word == ROS_ARGS or (word == "--" and words is for_ros):
                words = for_ros if word == ROS_ARGS else own
            else:  # ROS has no --json, and people add it at the end
                (own if word == "--json" else words).append(word)
        ctx.meta[ROS_ARGS] = for_ros
        return super().parse_args(ctx, own)


def ros(
    context: typer.Context,
    allow_arm: Annotated[
        bool, typer.Option("--allow-arm", help="Let anyone on the ROS domain arm, start, reset and switch.")
    ] = False,
    hz: Annotated[float, typer.Option("--hz", metavar="HZ", help="Of joint_states, imu and odom.")] = 50.0,
    signal: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=TOPIC[:MEASURE][@FRAME]", help="Feed an outside signal from this topic."),
    ] = None,
    same_frame: Annotated[
        list[str] | None, typer.Option(metavar="FRAME", help="Another name of the base's frame.")
    ] = None,
    frame_prefix: Annotated[str, typer.Option(metavar="TEXT", help="Put before each frame's name.")] = "",
    no_tf: Annotated[bool, typer.Option("--no-tf", help="Leave odom's transform to another node.")] = False,
    print_urdf: Annotated[
        bool, typer.Option("--print-urdf", help="Print the robot's URDF, and end.")
    ] = False,
    wait: Annotated[float, typer.Option(metavar="S", min=0, help="For the service, at the start.")] = 10.0,
    url: UrlOption = None,
    token_file: TokenFileOption = None,
    ca: CaOption = None,
    folder: FolderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a ROS 2 node on `spinal serve`. ROS's own arguments follow --ros-args.

    Example: spinal ros --allow-arm --ros-args -r __ns:=/dog
    """
    from spinal.service.client import Client
    from spinal.service.folder import service_folder

    token = ServiceAddress(url, token_file, ca, service_folder(folder)).read_token()
    topics = {}
    for text in signal or ():
        name, equals, topic = (part.strip() for part in text.partition("="))
        if not (name and equals) or name in topics:
            raise Refused(
                f"--signal: {text!r:.80} should be NAME=TOPIC, once for each name, as in cube=/pose"
            )
        topics[name] = topic

    def announce(name: str) -> None:
        rights = "may arm the robot" if allow_arm else "may steer and stop the robot, but not arm it"
        print(f"The node {name} is ready. Anyone on its ROS domain {rights}.", file=sys.stderr)
        if as_json:
            print_json({"ok": True, "node": name, "allow_arm": allow_arm})
            sys.stdout.flush()

    with failing_if_unreachable(as_json):
        if print_urdf:
            with Client(url, token, ca=ca, folder=folder) as client:
                robot = client.describe()
            if robot.urdf is None:
                raise Refused(robot.notes[0])
            return print_result(as_json, {"urdf": robot.urdf}, robot.urdf)
        from spinal.service.ros import node

        return node.ros(
            url,
            token,
            ca=ca,
            folder=folder,
            allow_arm=allow_arm,
            hz=hz,
            tf=not no_tf,
            frame_prefix=frame_prefix,
            same_frames=same_frame or (),
            signals=topics,
            ros_args=context.meta[ROS_ARGS],
            wait_s=wait,
            announce=announce,
        )
