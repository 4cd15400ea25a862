"""One servo tick. It does no I/O and reads no clock, so it runs alike live and on virtual time.

It has two halves, so that a policy step can run between them and its targets leave in the same tick.
"""

from spinal.common.kernels import inner, separate
from spinal.common.libc import fence
from spinal.runtime.loop import (
    checks,
    drive_orders,
    imu_sensing,
    linkage,
    phases,
    policy_exchange,
    sensing,
    switching,
    telemetry,
    tuning,
)
from spinal.runtime.loop.faults import Cause
from spinal.runtime.loop.gravity import compensation
from spinal.runtime.loop.memory.servo import Servo, ServoStatus
from spinal.runtime.loop.skills import ending, pose_change, starting
from spinal.runtime.loop.states import Phase, is_armed
from spinal.runtime.loop.stream import following, waypoints


@separate
def sense(servo: Servo, now_ns: int, packet_count: int) -> bool:
    """Read the inbox and the IMU's bytes. Return whether the policy's inputs now hold a request."""
    _start_tick(servo, now_ns)
    telemetry.record_inputs(servo, packet_count)
    sensing.read_packets(servo, packet_count)
    sensing.check_late_replies(servo)
    linkage.update_joints(servo, is_armed(servo.status.phase))
    starting.set_tilt_limit(servo)
    imu_sensing.read_imu(servo)
    switching.switch_if_requested(servo)
    return (
        servo.status.found.cause == Cause.NONE
        and not servo.status.blind
        and policy_exchange.write_request(servo)
    )


@separate
def act(servo: Servo, completed: int) -> bool:
    """Check, decide and fill the outbox. Return whether to send it.

    `completed` is the last request whose result the policy has given.
    """
    status = servo.status
    _take_requests(servo)
    tuning.follow_request(servo)
    if completed == servo.exchange.requested != status.policy.taken:
        policy_exchange.take_result(servo)
    telemetry.record_waypoints(servo)
    waypoints.take(servo)
    checks.detect(servo)
    ending.follow(servo)
    pose_change.request_slowing(servo)
    phases.advance(servo)
    following.note_phase(servo)
    drive_orders.set_orders(servo)
    if status.may_send:
        _encode(servo)
    telemetry.record_tick(servo, completed)
    compensation.remove_from_targets(servo)
    _count(status)
    return status.may_send


@inner
def _start_tick(servo: Servo, now_ns: int) -> None:
    status, imu = servo.status, servo.imu
    if status.counters.ticks == 0:
        status.now_ns = status.counters.first_tick_ns = status.entered_ns = status.listening_ns = now_ns
        imu.heard_ns = imu.valid_ns = imu.changed_ns = now_ns - servo.settings.imu_silence_ns
        imu.awaited_ns = servo.settings.imu_silence_ns
    status.previous_ns, status.now_ns = status.now_ns, now_ns
    fence()  # the time changes first, so that a snapshot can tell that a tick is under way
    status.found.cause, status.found.rests = Cause.NONE, False
    checks.count_missed_ticks(status, servo.settings.period_ns)


@inner
def _take_requests(servo: Servo) -> None:
    """Copy the mailbox. The e-stop is read first, so that an earlier reset cannot seem to follow it."""
    status, estop = servo.status, servo.mailbox.estop
    fence()
    status.earlier = status.requests
    status.requests = servo.mailbox
    status.requests.estop = estop
    fence()  # before anything that a request refers to, such as a policy's slot


@inner
def _encode(servo: Servo) -> None:
    counters = servo.status.counters
    for link in servo.links:
        servo.codec.encode(link, servo.drives, servo.outbox)
        link.unanswered += 1
    for each in servo.joints:
        joint = linkage.motor_of(servo, each)
        requests = servo.drives[joint.drive].feedback_requests
        joint.unanswered += requests
        joint.frames_sent += requests
        ratio = abs(joint.commanded_torque) / joint.limits.torque_nm
        counters.peak_torque_ratio = max(counters.peak_torque_ratio, ratio)


@inner
def _count(status: ServoStatus) -> None:
    if status.phase == Phase.RUNNING:
        status.counters.policy_ticks += 1
    fence()  # the count tells other processes that the tick is in the rings
    status.counters.ticks += 1
