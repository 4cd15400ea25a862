"""Starts and ends the processes of a live run. The calling process becomes the supervisor."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from spinal.common.libc import NEVER, now_ns
from spinal.common.processes import STOP_SIGNALS, Child
from spinal.drivers.links.shared_clock import WaitingClock
from spinal.robot.rate_checks import policy_wait_ns
from spinal.runtime.loop.states import Phase
from spinal.runtime.operator.controls import Controls
from spinal.runtime.policy_host.deployment import Deployment
from spinal.runtime.policy_host.loader import Loader
from spinal.runtime.processes import ahead_of_time, policy_process, servo_process, servo_watchdog
from spinal.runtime.processes.servo_io import ServoIO, connect
from spinal.runtime.processes.tick_waiter import TickWaiter
from spinal.runtime.processes.waiting_clock import eventfds_of
from spinal.runtime.setup.devices import Devices, watching_switches

SWITCH_INTERVAL_S = 0.0002  # how long an e-stop thread waits for the GIL; Python's default is 5 ms


def prepare(deployment: Deployment) -> None:
    """Time the policies and compile the kernels, which is slow once. It comes before any device is opened."""
    for runner in deployment.runners.values():
        if not runner.step_ns:
            runner.refuse_if_slow()
    ahead_of_time.compile_live(deployment)


class LiveControls(Controls):
    """With the processes behind the policies."""

    pidfds: dict[int, int]  # by the policy's number
    await_tick: TickWaiter
    loader: Loader | None = None


@contextmanager
def running(
    deployment: Deployment, devices: Devices, loadable: bool = False, clock: WaitingClock | None = None
) -> Iterator[LiveControls]:
    """Start the servo and the policies, idle. However the block ends, the drives end disabled."""
    prepare(deployment)
    servo, supervisor = deployment.servo, os.getpid()
    io = connect(deployment.robot, servo, devices.links, devices.imu, clock)
    read_clock = now_ns if clock is None else partial(_waiting_now_ns, io)
    controls, control = (
        LiveControls(deployment.robot, deployment.active.file.spec, servo, read_clock),
        io.control,
    )
    with ExitStack() as stack:
        eventfds = [os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC) for _ in range(len(servo.profiles) + 1)]
        for eventfd in eventfds:
            stack.callback(os.close, eventfd)
        control.request_eventfds[: len(servo.profiles)], control.result_eventfd = eventfds[:-1], eventfds[-1]
        if clock is None or clock.is_outside:
            control.policy_wait.spare_ns = policy_wait_ns(deployment.robot)
        controls.pidfds, controls.await_tick = {}, TickWaiter(servo, io, read_clock)
        for number, runner in deployment.runners.items():
            policy = Child(
                "spinal-policy", partial(policy_process.serve, runner, control, supervisor), eventfds
            )
            stack.callback(policy.end, grace_s=0)
            controls.pidfds[number] = policy.pidfd
        if loadable:
            controls.loader = Loader(
                deployment, lambda new: policy_process.serve(new, control, os.getppid()), eventfds
            )
            stack.callback(controls.loader.close)
        stack.enter_context(watching_switches(devices.switches, servo.mailbox, controls.clock))
        # Until the watchdog's first lease, the wall clock runs on trust, and a waiting clock stands still.
        servo.mailbox.supervised_until_ns = first_lease_ns = NEVER if clock is None else int(clock.tick_ns)
        kept = eventfds + eventfds_of(clock) + devices.descriptors
        child = servo_process.start(servo, io, kept, devices.join, stack)
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        stack.enter_context(_surviving_signals())
        # Last, as only `_shut_down` ends it: left behind, it would tick on descriptors that are closed.
        watch = partial(servo_watchdog.watch, servo, io, child.pid, child.pidfd)
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        stack.callback(_shut_down, controls, io, watcher)
        # The thread needs the interpreter lock until its first lease, and the program may soon keep that.
        while servo.mailbox.supervised_until_ns == first_lease_ns and watcher.is_alive():
            time.sleep(0.001)
        try:
            yield controls
        except Exception:
            controls.estop()  # the program that steers the robot has failed
            raise


def _waiting_now_ns(io: ServoIO) -> int:
    """Return the waiting clock's time. It goes on after the run, so that no wait is endless."""
    clock = io.clock
    return int(max(clock.tick_ns, now_ns() - clock.lag_ns) if io.control.exit_requested else clock.tick_ns)


@contextmanager
def _surviving_signals() -> Iterator[None]:
    """Turn signals into an orderly exit. By default they would end or suspend the supervisor at once."""

    def leave(number: int, _: object) -> None:
        if number == signal.SIGHUP:  # a closing terminal sends it twice
            signal.signal(number, signal.SIG_IGN)
        raise SystemExit(128 + number)

    numbers = (*STOP_SIGNALS, signal.SIGTSTP) if threading.current_thread() is threading.main_thread() else ()
    with ExitStack() as stack:
        for number in numbers:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.SIG_IGN if number == signal.SIGTSTP else leave)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _shut_down(controls: Controls, io: ServoIO, watcher: threading.Thread) -> None:
    """Stop the robot, and wait for the servo to exit. A Ctrl-C makes the stop harder, and never skips it."""
    while watcher.is_alive():
        try:
            controls.stop(hurry=True)
            io.control.exit_requested = controls.phase <= Phase.IDLE or controls.phase == Phase.LATCHED
            time.sleep(0.01)
        except (KeyboardInterrupt, SystemExit):
            controls.estop()
