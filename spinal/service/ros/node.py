"""Puts the ROS node together, and runs its threads."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from spinal.common.errors import Refused
from spinal.common.processes import handling_stop_signals
from spinal.drivers.ros import import_ros
from spinal.service.client import Client
from spinal.service.folder import Unreachable, service_folder, stop_directly
from spinal.service.ros import signals as signal_topics
from spinal.service.ros.bridge import RETRY_S, Bridge, RosSettings
from spinal.service.ros.commands import CommandTopics
from spinal.service.ros.diagnostics import DiagnosticsPublisher
from spinal.service.ros.lease_holder import LeaseHolder
from spinal.service.ros.outputs import StatePublisher
from spinal.service.ros.services import StateServices, StopSender, offer
from spinal.service.ros.subscriptions import BOOL, EMPTY, EstopTopic, InputTopic

NAME = "spinal"
LOWEST_HZ, HIGHEST_HZ = 5.0, 500.0  # below, the odometry would miss ticks of a large robot
SPIN_S = 0.1
TEND_S = 0.2
JOIN_S = 3.0
CALL_THREADS = 3
# rclpy holds the interpreter lock while it prints, so a terminal that hangs would block the stops.
QUIET = "--ros-args", "--disable-stdout-logs"


def ros(
    url: str | None = None,
    token: str | None = None,
    *,
    ca: Path | str | None = None,
    folder: Path | str | None = None,
    allow_arm: bool = False,
    hz: float = 50.0,
    tf: bool = True,
    frame_prefix: str = "",
    same_frames: Sequence[str] = (),
    signals: Mapping[str, str] | None = None,
    ros_args: Sequence[str] = (),
    wait_s: float = 10.0,
    announce: Callable[[str], None] = lambda _: None,
    until: threading.Event | None = None,
) -> None:
    """Run a ROS 2 node on a service, until a signal comes or `until` is set. `Client` takes the first four.

    `allow_arm` lets ROS arm, start, reset and switch. States go out `hz` times a second. `same_frames` are
    more names of the base's frame. `signals` gives `TOPIC[:MEASURE][@FRAME]` by a signal's name. `ros_args`
    are the words after `--ros-args`. `announce` gets the node's name once it takes commands.

    It raises `Unreachable` if no service answers within `wait_s`. Later it waits for as long as it takes.
    """
    if not LOWEST_HZ <= hz <= HIGHEST_HZ:
        raise Refused(f"hz: is {hz:g}; give {LOWEST_HZ:g} to {HIGHEST_HZ:g}")
    topics = {name: signal_topics.parse_topic(name, text) for name, text in (signals or {}).items()}
    frames = [name.lstrip("/") for name in ([same_frames] if isinstance(same_frames, str) else same_frames)]
    settings = RosSettings(allow_arm, hz, tf, frame_prefix.lstrip("/"), frames)
    connect = partial(Client, url, token, ca=ca, folder=folder)
    until = until or threading.Event()
    with ExitStack() as stack:
        stack.enter_context(handling_stop_signals(lambda _: until.set()))
        with _refusing_names():
            node = _open_node(stack, NAME, _open_context(stack, [*QUIET, *ros_args]))
        if not _await_service(connect, wait_s, until):
            return
        bridge = Bridge(settings, connect)
        if url:
            client = stack.enter_context(connect())
            stops = StopSender(bridge, lambda action: getattr(client, action)())
        else:
            stops = StopSender(bridge, partial(stop_directly, service_folder(folder)))
        with _refusing_names():
            parts = _NodeParts(bridge, node, stops, topics, stack)
        parts.run(until, announce)


def _await_service(connect: Callable[[], Client], wait_s: float, until: threading.Event) -> bool:
    """Wait for a service that is started together with the node. False if the node is to end."""
    deadline_s = time.monotonic() + wait_s
    while True:
        try:
            with connect() as client:
                client.status()
            return True
        except Unreachable:
            if not time.monotonic() < deadline_s:
                raise
        if until.wait(RETRY_S):
            return False


@contextmanager
def _refusing_names() -> Iterator[None]:
    """Turn rclpy's errors for arguments and names into a refusal."""
    errors = import_ros("rclpy.exceptions").NameValidationException, RuntimeError, ValueError
    try:
        yield
    except errors as error:
        reason = " ".join(str(error).partition(", at ")[0].split())
        raise Refused(f"ROS refuses it: {reason}; check the topics' names and --ros-args") from None


def _open_context(stack: ExitStack, arguments: list[str]) -> Any:
    context = import_ros().Context()
    context.init(arguments)
    stack.callback(context.try_shutdown)
    return context


def _open_node(stack: ExitStack, name: str, context: Any, **options: Any) -> Any:
    node = import_ros().create_node(name, context=context, **options)
    stack.callback(node.destroy_node)
    return node


class _NodeParts:
    """The node's topics and services, and the threads that serve them.

    An executor serves whole nodes, so whatever must not wait for something else has a node of its own. The
    stops also have their own DDS participant, whose socket no flood of commands reaches.
    """

    def __init__(
        self,
        bridge: Bridge,
        node: Any,
        stops: StopSender,
        topics: Mapping[str, signal_topics.SignalTopic],
        stack: ExitStack,
    ) -> None:
        self._bridge, self._node, self._stack = bridge, node, stack
        self._failure: BaseException | None = None
        lease = LeaseHolder(bridge, f"ROS node {node.get_fully_qualified_name()}"[:255])
        self._commands, self._signals = (
            CommandTopics(bridge, lease),
            signal_topics.SignalTopics(bridge, topics),
        )
        self._states, self._diagnostics = StatePublisher(bridge, node), DiagnosticsPublisher(bridge, node)
        calls = self._helper_node("calls", node.context)
        self._services = StateServices(bridge, lease, stops, calls, node.resolve_service_name)
        self._spinners = [self._spinner(calls, CALL_THREADS), *map(self._spinner, self._stop_nodes(stops))]
        self._inputs = {each.source: each for each in _input_topics(self._commands)}
        self._add_signals(topics)
        for each in self._inputs.values():
            each.match_publishers(node, bridge)

    def _helper_node(self, suffix: str, context: Any) -> Any:
        """Return a node beside the main one, which gives it its names with all remapping done."""
        node = self._node
        options = {"use_global_arguments": False, "enable_rosout": False, "start_parameter_services": False}
        return _open_node(
            self._stack, f"{node.get_name()}_{suffix}", context, namespace=node.get_namespace(), **options
        )

    def _stop_nodes(self, stops: StopSender) -> list[Any]:
        context, names = _open_context(self._stack, [*QUIET]), self._node
        stop, estop = self._helper_node("stop", context), self._helper_node("estop", context)
        offer(stop, names.resolve_service_name("~/stop"), stops.stop)
        offer(estop, names.resolve_service_name("~/estop"), stops.estop)
        hearers = {BOOL: estop, EMPTY: self._helper_node("estop_empty", names.context)}
        topic = EstopTopic(names.resolve_topic_name("~/estop"), hearers, stops.take_message)
        estop.create_timer(TEND_S, partial(topic.match_publishers, self._bridge))
        estop.create_timer(RETRY_S, stops.send_owed)
        return [stop, *hearers.values()]

    def _spinner(self, node: Any, threads: int = 1) -> Callable[[], None]:
        """Return a function that serves a node once, or waits briefly."""
        executors = import_ros("rclpy.executors")
        if threads > 1:
            executor = executors.MultiThreadedExecutor(threads, context=node.context)
        else:
            executor = executors.SingleThreadedExecutor(context=node.context)
        executor.add_node(node)
        self._stack.callback(executor.shutdown, JOIN_S)
        return partial(executor.spin_once, SPIN_S)

    def _add_signals(self, names: Mapping[str, object]) -> None:
        for name in names:
            if (source := f"signal {name}") not in self._inputs:
                topic, take = self._signals.topic_of(name).topic, partial(self._signals.take, name)
                self._inputs[source] = InputTopic(source, topic, signal_topics.TYPES, take)

    def run(self, until: threading.Event, announce: Callable[[str], None]) -> None:
        """Take messages in this thread, until the node is to end or another thread fails."""
        bridge, spin = self._bridge, self._spinner(self._node)
        jobs = [bridge.follow_status, self._states.run, self._commands.run, self._signals.run]
        jobs += [partial(bridge.write_log, self._node.get_logger().warning)]
        jobs += [partial(self._repeat, each) for each in self._spinners]
        threads = [threading.Thread(target=self._guard, args=(job,), daemon=True) for job in jobs]
        is_announced, due_s = False, 0.0
        try:
            for thread in threads:
                thread.start()
            while not (until.is_set() or bridge.done.is_set()):
                spin()
                bridge.note_awake()
                if time.monotonic() >= due_s:
                    due_s = time.monotonic() + TEND_S
                    self._tend()
                    if bridge.robot and bridge.status and not is_announced:
                        is_announced = True
                        announce(self._node.get_fully_qualified_name())
        finally:
            bridge.done.set()
            deadline_s = time.monotonic() + JOIN_S
            for thread in threads:
                thread.join(max(0.0, deadline_s - time.monotonic()))
        if self._failure:
            raise self._failure

    def _tend(self) -> None:
        """Follow the service's policies and the topics' publishers."""
        bridge = self._bridge
        if status := bridge.status:
            self._add_signals(status.signals)
            self._services.offer_switches(status.policies)
        for each in self._inputs.values():
            with bridge.reporting(each.source), _refusing_names():
                each.match_publishers(self._node, bridge)
        self._diagnostics.publish_if_due(self._states.lacking)

    def _repeat(self, spin: Callable[[], None]) -> None:
        while not self._bridge.done.is_set():
            spin()

    def _guard(self, job: Callable[[], None]) -> None:
        """End the whole node if a thread fails, so that it never looks alive without its stops."""
        try:
            job()
        except BaseException as error:
            if not self._bridge.done.is_set():
                self._failure = error
        finally:
            self._bridge.done.set()


def _input_topics(commands: CommandTopics) -> list[InputTopic]:
    twists, poses = (
        [f"geometry_msgs/msg/{name}" for name in names]
        for names in (("Twist", "TwistStamped"), ("PoseStamped", "Pose", "PointStamped", "Point"))
    )
    trajectories = ["trajectory_msgs/msg/JointTrajectory"]
    return [
        InputTopic("cmd_vel", "cmd_vel", twists, commands.velocity),
        InputTopic("pose", "~/pose", poses, commands.pose, reliable=True),
        InputTopic(
            "command", "~/command", ["std_msgs/msg/Float64MultiArray"], commands.values, reliable=True
        ),
        InputTopic(
            "joint_targets", "~/joint_targets", ["sensor_msgs/msg/JointState"], commands.targets, 4, True
        ),
        InputTopic("joint_trajectory", "~/joint_trajectory", trajectories, commands.trajectory, 4, True),
    ]
