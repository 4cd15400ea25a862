"""The process `spinal-policy`, which runs observation, inference and action. Each policy has its own."""

import ctypes
import os
import resource
import signal
import traceback
from collections.abc import Callable
from pathlib import Path

from spinal.common import libc
from spinal.common.kernels import bind, inner, kernel
from spinal.common.libc import MICROSECOND, MILLISECOND, SECOND
from spinal.common.processes import Priority, become_realtime, keep_in_memory
from spinal.common.records import field_view, make_read_only, paged_table, put_text, record
from spinal.runtime.loop.memory.exchange import PolicyExchange, StepResult
from spinal.runtime.policy_host.policy_runner import PolicyRunner, result_rows
from spinal.runtime.policy_host.rehearsal import Rehearsal
from spinal.runtime.processes.servo_io import LoopControl

LONGEST_SPIN_NS = 1200 * MICROSECOND  # from the end of a rehearsal to the request
IDLE_NS = 100 * MILLISECOND
HUNG_US = 2_000_000  # a real-time process that hangs would otherwise keep its core for ever
REHEARSE, IDLE = -1, -2
CALLS_SHOWN = 3  # of a crash; the innermost may be a library's


def first_tick_ns(due_ns: int, period_ns: int) -> int:
    """Return the time of the first tick at or after `due_ns`, which is the one that requests the step."""
    return (due_ns + period_ns - 1) // period_ns * period_ns


@kernel
def await_request(
    exchange: PolicyExchange, result: StepResult, number: int, eventfd: int, rehearsed: bool, rehearse_ns: int
) -> int:
    """Wait for a request and return its run; or `REHEARSE` at `rehearse_ns`; or `IDLE`."""
    now_ns, active = libc.monotonic_ns(), exchange.policy == number
    if rehearsed and active:
        result.waiting_on_cpu = libc.current_cpu()
        while libc.monotonic_ns() < now_ns + LONGEST_SPIN_NS and exchange.requested == exchange.completed:
            pass
        if not _is_requested(exchange, result, number):
            result.waiting_on_cpu = -1
    rehearsing = active and not rehearsed and now_ns < rehearse_ns < now_ns + SECOND
    until_ns = rehearse_ns if rehearsing else now_ns + IDLE_NS
    while not _is_requested(exchange, result, number):
        if libc.monotonic_ns() >= until_ns:
            result.waiting_on_cpu = libc.current_cpu() if rehearsing else -1
            return REHEARSE if rehearsing else IDLE
        libc.wait_eventfd(eventfd, until_ns)
    return exchange.run


@inner
def _is_requested(exchange: PolicyExchange, result: StepResult, number: int) -> bool:
    """Return whether a request waits for this policy, and not for another that is busy with it."""
    requested = exchange.requested
    libc.fence()
    addressed = exchange.policy == number
    libc.fence()
    return addressed and exchange.completed < requested and result.completed != requested


@kernel
def publish_result(
    exchange: PolicyExchange, result: StepResult, control: LoopControl, succeeded: bool
) -> None:
    """Mark the request as completed, and wake the servo."""
    result.failed, result.waiting_on_cpu = not succeeded, -1
    libc.fence()
    result.completed = exchange.requested
    libc.signal_eventfd(control.result_eventfd)


def bind_kernels(
    runner: PolicyRunner, control: LoopControl
) -> tuple[Callable[[bool, int], int], Callable[[bool], None]]:
    """Return `await_request` and `publish_result`, bound to this policy."""
    exchange, eventfd = runner.servo.exchange, int(control.request_eventfds[runner.slot])
    wait = bind(await_request, exchange, runner.header, runner.number, eventfd, then=(False, 0))
    return wait, bind(publish_result, exchange, runner.header, control, then=(False,))


def _publish_to_nobody(exchange: PolicyExchange) -> Callable[[bool], None]:
    """Return `publish_result` on memory of its own, so that its code can be rehearsed."""
    # Paged like the real result, because a record of another size would get other code.
    result, control = paged_table(StepResult, 1)[0], record(LoopControl)
    control.result_eventfd = -1
    return bind(publish_result, exchange, result, control, then=(False,))


def _crash_handler(result: StepResult, eventfd: int) -> Callable[[int], None]:
    """Return a handler that tells the servo of a segmentation fault. Without it, the step times out."""

    def report(_: int) -> None:
        try:
            calls = reversed(traceback.extract_stack(limit=CALLS_SHOWN + 1)[:-1])
            where = ", called from ".join(f"{Path(each.filename).name}:{each.lineno}" for each in calls)
            put_text(result.problem, f"its process touched memory that is not its own, in {where}")
            libc.fence()
            result.crashed = True
            os.eventfd_write(eventfd, 1)
        finally:
            os._exit(1)

    return report


def serve(runner: PolicyRunner, control: LoopControl, parent_pid: int) -> None:
    """Run a policy's steps on request, until the supervisor is gone and the requests cease."""
    if runner.chunks:  # first, so that the fork has neither the handler nor the priority
        runner.own_memory |= runner.chunks.start_process()
    # Not by `signal.signal`, whose handlers wait for an instruction that never completes.
    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(_crash_handler(runner.header, int(control.result_eventfd)))
    ctypes.CDLL(None).signal(int(signal.SIGSEGV), handler)
    make_read_only(spared=[*result_rows(runner.servo, runner.number), *runner.own_memory])
    rehearsal, period_ns = Rehearsal(runner), runner.robot.period_ns
    due_ns = field_view(runner.servo.exchange, "due_ns")
    wait, publish = bind_kernels(runner, control)
    rehearse_publishing = _publish_to_nobody(runner.servo.exchange)
    keep_in_memory()
    if become_realtime(Priority.POLICY) and resource.getrlimit(resource.RLIMIT_RTTIME)[1] < 0:
        resource.setrlimit(resource.RLIMIT_RTTIME, (HUNG_US, HUNG_US))
    rehearsal.run_once()
    outcome = IDLE
    while True:
        request_ns = first_tick_ns(due_ns[()], period_ns)
        outcome = wait(outcome == REHEARSE, request_ns - rehearsal.lead_ns)
        if outcome == REHEARSE:
            rehearsal.run(request_ns)
            rehearse_publishing(True)
            continue
        if outcome != IDLE:
            publish(runner.step(outcome))
            if runner.saved.wanted:  # after the result, so that the servo never waits for it
                runner.save_state(int(runner.header.completed))
        elif os.getppid() != parent_pid or (runner.chunks and runner.chunks.is_lost):
            return  # only when idle: an orphan goes on until the servo has stopped the robot
