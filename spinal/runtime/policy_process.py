"""`spinal-policy`: observation, inference and the action pipeline. It never touches a bus."""

import os
import resource
from collections.abc import Callable

from spinal.common import libc
from spinal.common.kernels import bind, kernel
from spinal.common.libc import MICROSECOND, MILLISECOND, SECOND
from spinal.common.processes import Priority, become_realtime, keep_in_memory
from spinal.runtime.cycle import Pace
from spinal.runtime.deployment import Deployment
from spinal.runtime.memory import PolicyLink

# After 20 ms of sleep the caches are cold, and a step takes several times as long. So the policy wakes
# early, rehearses, and spins until the question comes.
LEAD_NS = 400 * MICROSECOND
LONGEST_SPIN_NS = 1200 * MICROSECOND
IDLE_NS = 100 * MILLISECOND
HUNG_US = 2_000_000  # a real-time process that hangs would otherwise keep its core for ever
REHEARSE, IDLE = -1, -2


@kernel
def await_question(link: PolicyLink, pace: Pace, rehearsed: bool) -> int:
    """The run that the next question belongs to; or `REHEARSE` just before one is due; or `IDLE`."""
    now_ns, due_ns = libc.monotonic_ns(), link.due_ns
    if rehearsed:
        link.waiting_on_cpu = libc.current_cpu()
        while libc.monotonic_ns() < now_ns + LONGEST_SPIN_NS and link.asked == link.answered:
            pass
    rehearse_ns = due_ns - LEAD_NS
    rehearsing = not rehearsed and now_ns < rehearse_ns < now_ns + SECOND
    until_ns = rehearse_ns if rehearsing else now_ns + IDLE_NS
    while link.asked == link.answered:
        link.waiting_on_cpu = -1
        if libc.monotonic_ns() >= until_ns:
            return REHEARSE if rehearsing else IDLE
        libc.await_ring(pace.question_bell, until_ns)
    libc.fence()
    return link.run


@kernel
def publish_answer(link: PolicyLink, pace: Pace, sound: bool) -> None:
    link.failed, link.waiting_on_cpu = not sound, -1
    libc.fence()
    link.answered = link.asked
    libc.ring(pace.answer_bell)


def bind_kernels(link: PolicyLink, pace: Pace) -> tuple[Callable[[bool], int], Callable[[bool], None]]:
    return bind(await_question, link, pace, then=(False,)), bind(publish_answer, link, pace, then=(False,))


def serve(deployment: Deployment, pace: Pace, supervisor_pid: int) -> None:
    rehearse, answer = deployment.policy.rehearse, deployment.answer
    wait, publish = bind_kernels(deployment.servo.link, pace)
    keep_in_memory()
    if become_realtime(Priority.POLICY) and resource.getrlimit(resource.RLIMIT_RTTIME)[1] < 0:
        resource.setrlimit(resource.RLIMIT_RTTIME, (HUNG_US, HUNG_US))
    rehearse()
    outcome = IDLE
    while True:
        outcome = wait(outcome == REHEARSE)
        if outcome == REHEARSE:
            rehearse()
            continue
        if outcome != IDLE:
            publish(answer(outcome))
        if os.getppid() != supervisor_pid:
            return
