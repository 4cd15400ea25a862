"""Compiles the runtime's kernels before a run needs them. It starts no process and opens no device."""

from spinal.common.libc import now_ns
from spinal.runtime.policy_host.deployment import Deployment
from spinal.runtime.processes import policy_process, servo_watchdog
from spinal.runtime.processes.servo_io import connect
from spinal.runtime.recording import recorded_inputs
from spinal.runtime.streams.sender import TargetSender


def compile_live(deployment: Deployment) -> None:
    """Compile the loops of the servo, the watchdog and the policy."""
    io = connect(deployment.robot, deployment.servo, [])
    servo_watchdog.compile_kernels(deployment.servo, io)
    policy_process.bind_kernels(deployment.runners[0], io.control)


def compile_all(deployment: Deployment) -> None:
    """Compile for a live run and for a replay. The deployment has compiled its drivers and policies."""
    compile_live(deployment)
    deployment.compile_step()
    recorded_inputs.compile_kernel(deployment.servo)
    if any(runner.file.spec.stream for runner in deployment.runners.values()):
        TargetSender(deployment.servo, list(deployment.robot.joints), now_ns)
