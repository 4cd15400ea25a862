"""Times the servo tick, the policy step, the whole path and the pacing, each beside its peers."""

import time
from contextlib import ExitStack, contextmanager

import numpy as np
from loop_rate_limiters import RateLimiter

from benchmarks.support import peers
from benchmarks.support.responder import Responder
from benchmarks.support.timing import interleaved, loaded_cores, now_ns, paced, sleep_until
from spinal.common.kernels import bind
from spinal.common.records import as_array
from spinal.runtime.operator.controls import Controls
from spinal.runtime.operator.operator import Operator
from spinal.runtime.policy_host.deployment import Deployment
from spinal.runtime.policy_host.rehearsal import Rehearsal
from spinal.runtime.processes import servo_io, supervisor
from spinal.runtime.recording.recorder import Recorder, RecordingExtras
from spinal.runtime.recording.ring_reader import RingReader
from spinal.runtime.setup.devices import Devices
from spinal.runtime.setup.servo_memory import assemble
from testkit.policies.motions import random_motion, tracking_policy
from testkit.sized_robots import HIDDEN, PATIENT, joint_names, make_policy, make_robot

TICK_NS, STEP_NS = 1_000_000, 20_000_000
ANSWER_AFTER_NS = 550_000  # into a tick, when the servo is done


def bring_up(controls, tick):
    """Arm and start the robot, calling `tick` until it runs."""
    operator = Operator(controls, (0, 0, 0), automatic=True, at_rest=True)
    while controls.state != "running":
        assert operator.sequence.advance(), controls.stop_message
        tick()


def servo_tick(folder, joints, buses):
    """Time the tick: receive, decode, check, limit, encode, send and record.

    Only Spinal parses the IMU too.
    """
    robot, spec = make_robot(folder, joints, buses, PATIENT), make_policy(folder, joints).spec
    with ExitStack() as stack:
        ours, theirs = Responder(buses, stack), Responder(buses, stack)
        servo = assemble(robot, spec)
        io = servo_io.connect(robot, servo, [end.fileno() for end in ours.host_sockets], ours.imu)
        tick, controls = bind(servo_io.run_ticks, servo, io, 1), Controls(robot, spec, servo, now_ns)

        def between():
            ours.reply()
            servo.exchange.completed, io.control.deadline_ns = servo.exchange.requested, 0

        drives, targets = peers.DamiaoMotor(robot, theirs.host_sockets, stack), [0.1] * joints
        bring_up(controls, lambda: paced(tick, TICK_NS, 1, between))
        figures = interleaved(
            12,
            spinal=lambda: paced(tick, TICK_NS, 250, between),
            damiao_motor=lambda: paced(
                lambda: (drives.read(), drives.write(targets)), TICK_NS, 250, theirs.reply
            ),
        )
        assert controls.state == "running", controls.stop_message
        return figures


def policy_step(folder):
    """Time a step from state to targets. Spinal warms its caches just before, as its policy process does."""
    runner = Deployment(make_robot(folder, 12, 4, {}), [make_policy(folder, 12)]).active
    efferent = peers.Efferent(folder / "network.onnx", 12)
    return beside_bare(runner, folder / "network.onnx", efferent=lambda: efferent.steps(25))


def tracking_step(folder):
    """Time the step of a policy of a G1's size, with a motion of three minutes and three waist joints."""
    names = joint_names(29)
    waist = dict(zip(names[12:15], ([0, 0, 1], [1, 0, 0], [0, 1, 0]), strict=True))
    motion, entry = random_motion(names, 9000), {"anchor": "torso", "anchor_joints": waist}
    policy = tracking_policy(folder / "policy.onnx", motion, hidden=HIDDEN, motion=entry)
    return beside_bare(Deployment(make_robot(folder, 29, 10, {}), [policy]).active, folder / "network.onnx")


def scan_step(folder):
    """Time the step of a policy that observes 187 heights, which are fed anew for each step."""
    policy = make_policy(folder, 12, scan=True)
    deployment = Deployment(make_robot(folder, 12, 4, {}), [policy])
    deployment.feeds.attach(0, policy.spec)
    heights = np.full(187, 0.3)
    return beside_bare(
        deployment.active,
        folder / "network.onnx",
        between=lambda: deployment.feeds.feed("height_scan", heights, now_ns()),
    )


def beside_bare(runner, network, between=lambda: None, **others):
    """Time a runner's steps, and a bare call of its network."""
    runner.refuse_if_slow()  # which times a step
    bare, rehearsal = peers.bare_onnxruntime(network), Rehearsal(runner)

    def ours():
        durations, due = [], now_ns()
        for _ in range(25):
            between()
            due += STEP_NS
            sleep_until(due - rehearsal.lead_ns)
            rehearsal.run(due)
            while (start := now_ns()) < due:
                pass
            assert runner.step(1)
            durations.append(now_ns() - start)
        return durations

    return interleaved(
        20,
        spinal=ours,
        bare_onnxruntime=lambda: paced(bare, STEP_NS, 25),
        **others,
    )


@contextmanager
def _running(robot, policy):
    """Start Spinal's real processes, recording. Yield their controls, and a call that replies to one tick."""
    with ExitStack() as stack:
        responder = Responder(len(robot.buses), stack)
        devices = Devices([end.fileno() for end in responder.host_sockets], responder.imu)
        deployment = Deployment(robot, [policy])
        stack.enter_context(Recorder(deployment, None, RecordingExtras()).in_own_process())
        controls = stack.enter_context(supervisor.running(deployment, devices))

        def answer():
            sleep_until((now_ns() - ANSWER_AFTER_NS) // TICK_NS * TICK_NS + TICK_NS + ANSWER_AFTER_NS)
            responder.reply()
            return responder.sent_ns

        bring_up(controls, answer)
        yield controls, answer
        assert controls.state == "running", controls.stop_message
        controls.estop()
        while controls.state != "stopped":
            answer()


def whole_path(folder):
    """Time the path from a tick's start, with feedback waiting, to the last frame with the new action."""
    robot, policy = make_robot(folder, 12, 4, PATIENT), make_policy(folder, 12)

    def ours():
        with _running(robot, policy) as (controls, answer):
            rings, frames_ns = controls._servo.rings, []
            wall_ahead_ns = max(time.time_ns() - now_ns() for _ in range(100))
            while rings.written.steps < 103:
                frames_ns += answer()
            steps = as_array(rings.steps)[3:103].copy()
            assert rings.written.steps <= len(rings.steps) + 3, "the ring has overwritten a step"
            frames_ns += answer() + answer()
        # The responder may be late and read several ticks at once. Only the tick that took the result counts.
        frames_ns = np.sort(frames_ns) - wall_ahead_ns
        last_frames_ns = frames_ns[np.searchsorted(frames_ns, steps["time_ns"]) + len(robot.joints) - 1]
        return (last_frames_ns - steps["requested_ns"]).tolist()

    def theirs():
        with ExitStack() as stack:
            responder = Responder(4, stack)
            program = peers.HandWritten(
                peers.DamiaoMotor(robot, responder.host_sockets, stack), folder / "network.onnx"
            )
            responder.reply()
            return paced(program.step, STEP_NS, 103, responder.reply)[3:]

    return interleaved(5, spinal=ours, hand_written=theirs)


def pacing(folder):
    """Measure the error of each period and of the mean rate, at 1 kHz with both cores loaded."""
    robot, policy = make_robot(folder, 12, 4, PATIENT), make_policy(folder, 12)
    periods = {"spinal": [], "efferent": [], "loop_rate_limiters": []}

    def errors(name, times):
        periods[name] += np.diff(times).tolist()
        return abs(np.diff(times) - TICK_NS).tolist()

    def ours():
        with _running(robot, policy) as (controls, answer):
            reader, times = RingReader(controls._servo), []
            while len(times) < 3000:
                for _ in range(100):
                    answer()
                times += reader.read().ticks["time_ns"].tolist()
            return errors("spinal", times)

    def theirs(name, wait):
        return errors(name, [wait() or now_ns() for _ in range(3000)])

    with loaded_cores():
        figures = interleaved(
            3,
            spinal=ours,
            efferent=lambda: theirs("efferent", peers.Efferent(None, 12, 1000).runner(None)._pace),
            loop_rate_limiters=lambda: theirs("loop_rate_limiters", RateLimiter(1000, warn=False).sleep),
        )
    for name, values in periods.items():
        figures[name]["rate_error_percent"] = round(100 * abs(TICK_NS / np.mean(values) - 1), 4)
    return figures
