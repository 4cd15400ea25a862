"""Turns received packets into the state of the joints, and notices late replies."""

import math

from spinal.common.kernels import inner, separate
from spinal.common.libc import MILLISECOND, SECOND
from spinal.drivers.drive import Drive, Heard
from spinal.drivers.links.link import LinkState, Packet, PacketKind
from spinal.runtime.loop import transmission
from spinal.runtime.loop.faults import Cause, report
from spinal.runtime.loop.linkage import motor_of
from spinal.runtime.loop.memory.joints import Joint
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.states import Phase, is_armed, is_stiff

MIN_UNANSWERED = 5
MISSED_ROUNDS = 3  # of replies from the other drives of its link
BLIND_NS, BLIND_TICKS = 8 * MILLISECOND, 2
GAP_MEMORY = 4  # a long gap counts as usual for this many times its length
TIMING_TOLERANCE = 0.05
WINDOW_RAD, STEADY_RAD_S, SPEED_RATIO = 0.2, 2.0, 1.15
SHORTEST_WINDOW_NS, LONGEST_WINDOW_NS = 40 * MILLISECOND, 500 * MILLISECOND


@separate
def read_packets(servo: Servo, count: int) -> None:
    """Decode the first `count` packets of the inbox, in order."""
    status, imu = servo.status, servo.imu
    imu.from_link.fresh = False
    for position in range(count):
        packet: Packet = servo.inbox[position]
        link = servo.links[packet.bus]
        reader = imu.from_link if packet.bus == servo.settings.imu_link_number else imu.from_other_links
        kind = servo.codec.decode(packet, link, servo.drives, reader)
        if kind == PacketKind.ESTOP:
            report(status.found, Cause.ESTOP, 0, 0.0, 0.0)
        if kind == PacketKind.DECODED or kind == PacketKind.ESTOP:
            _update_joints(servo, link, packet.time_ns)
        elif kind != PacketKind.IGNORED:
            status.counters.error_frames += 1
            if kind == PacketKind.LINK_LOST:
                report(status.found, Cause.BUS_LOST, packet.bus, packet.error_number, 0.0)


@inner
def _update_joints(servo: Servo, link: LinkState, arrival_ns: int) -> None:
    """Act on what the packet that was just decoded meant to each drive of its link."""
    for slot in range(link.first, link.first + link.count):
        drive, index = servo.drives[slot], servo.joint_of_drive[slot]
        if drive.heard == Heard.FEEDBACK and not _is_finite(drive):
            # NaN passes every check, and as a setpoint it would send a position drive to its zero.
            transmission.restore_feedback(motor_of(servo, servo.joints[index]), drive)
            servo.status.counters.error_frames += 1
        elif drive.heard == Heard.FEEDBACK:
            _take_feedback(servo, index, drive, arrival_ns)
            _note_reply(link, motor_of(servo, servo.joints[index]), servo.settings.bus_silence_ns)
        elif drive.heard == Heard.SETTING:
            if drive.configured:  # earlier feedback may have been decoded with other ranges
                motor_of(servo, servo.joints[index]).reported = False
        elif drive.heard == Heard.COMMANDER:
            servo.status.has_second_commander = True
            report(servo.status.found, Cause.SECOND_COMMANDER, index, 0.0, 0.0)
        drive.heard = Heard.NOTHING  # or a packet for another drive would pass for one more reply


@inner
def _is_finite(drive: Drive) -> bool:
    return math.isfinite(drive.position) and math.isfinite(drive.velocity) and math.isfinite(drive.torque)


@inner
def _note_reply(link: LinkState, joint: Joint, longest_gap_ns: int) -> None:
    """Update the link's timing. A drive that replies a second time begins a new round of replies."""
    if joint.reply_round == link.reply_round:
        link.reply_round += 1
    gap_ns = min(joint.heard_ns - link.heard_ns, longest_gap_ns)
    link.usual_gap_ns = max(gap_ns, link.usual_gap_ns - gap_ns // GAP_MEMORY)
    joint.reply_round = link.reply_round
    link.heard_ns = joint.heard_ns
    link.unanswered = 0


@inner
def check_late_replies(servo: Servo) -> None:
    """Mark the servo as blind while all replies of a link are later than usual, as over some USB adapters."""
    status, late = servo.status, -1
    for link in servo.links:
        if link.unanswered >= BLIND_TICKS and status.now_ns - link.heard_ns > link.usual_gap_ns + BLIND_NS:
            late = servo.joint_of_drive[link.first]
    status.blind = late >= 0 and is_stiff(status.phase)
    if not status.blind:
        status.not_blind_ns = status.now_ns
        return
    blind_ns, limit_ns = status.now_ns - status.not_blind_ns, servo.settings.bus_silence_ns
    if blind_ns > limit_ns:  # the gaps of several links have followed each other
        report(status.found, Cause.DRIVE_SILENT, late, blind_ns / MILLISECOND, limit_ns / MILLISECOND)
    status.counters.blind_ticks += 1
    waited_ns = status.now_ns - status.previous_ns
    if status.phase == Phase.RISING or status.phase == Phase.RESTING:  # the ramp waits, and has no step
        status.entered_ns += waited_ns
    if status.policy.taken == servo.exchange.requested:  # a policy that is not asked is not late
        status.policy.targets_ns += waited_ns


@inner
def _take_feedback(servo: Servo, index: int, drive: Drive, arrival_ns: int) -> None:
    joint, settings, found = motor_of(servo, servo.joints[index]), servo.settings, servo.status.found
    before, before_rad_s = joint.position, joint.velocity
    interval_ns = arrival_ns - joint.heard_ns
    # A reply that was held up arrives just before the next, which is nonetheless a long step later.
    span_s = max(interval_ns, joint.interval_ns, settings.period_ns) / SECOND
    transmission.take_feedback(joint, drive, span_s)
    possible = settings.encoder_jump_rad * joint.per_rad + joint.limits.speed_rad_s * span_s
    was_silent = is_silent(servo, joint, arrival_ns)
    joint.jumped = abs(joint.position - before) > possible
    if was_silent or joint.jumped:  # the drive may have rebooted
        joint.turn_known = False
        if not is_armed(servo.status.phase):
            if joint.reported:  # and lost the timeout that it was just given
                drive.setup_step, drive.configured = 0, False
        elif was_silent:
            limit_ms = allowed_silence_ns(servo, joint) / MILLISECOND
            report(found, Cause.DRIVE_SILENT, index, interval_ns / MILLISECOND, limit_ms)
        else:
            report(found, Cause.ENCODER_JUMP, index, joint.position - before, possible)
    if not drive.ranges_are_read:
        joint.speed_window.reported_rad += (before_rad_s + joint.velocity) / 2 * interval_ns / SECOND
        _compare_speed(joint, arrival_ns, settings.period_ns)
    joint.heard_ns, joint.interval_ns = arrival_ns, interval_ns
    joint.reported, joint.unanswered = True, 0
    joint.frames_heard += 1


@inner
def _compare_speed(joint: Joint, now_ns: int, period_ns: int) -> None:
    """Compare reported speed with the change in position. They disagree if a table of ranges is wrong."""
    window = joint.speed_window
    moved, lasted_ns = joint.position - window.first_rad, now_ns - window.began_ns
    if lasted_ns <= LONGEST_WINDOW_NS:
        if abs(moved) < WINDOW_RAD * joint.per_rad or lasted_ns < SHORTEST_WINDOW_NS:
            return
        # Replies that come in batches were not measured when they arrived.
        sampled_ns = (joint.frames_heard - window.first_reply) * period_ns
        is_timed = abs(sampled_ns - lasted_ns) <= TIMING_TOLERANCE * lasted_ns
        # A drive filters its speed. The lag cancels only if the speed ends as it began.
        if is_timed and abs(joint.velocity - window.first_rad_s) < STEADY_RAD_S * joint.per_rad:
            window.ratio = window.reported_rad / moved
            if window.ratio > SPEED_RATIO:
                window.mismatches = max(window.mismatches, 0) + 1
            elif window.ratio < 1 / SPEED_RATIO:
                window.mismatches = min(window.mismatches, 0) - 1
            else:
                window.mismatches = 0
    window.began_ns = now_ns
    window.first_reply = joint.frames_heard
    window.reported_rad = 0.0
    window.first_rad, window.first_rad_s = joint.position, joint.velocity


@inner
def is_silent(servo: Servo, joint: Joint, now_ns: int) -> bool:
    """Return whether a drive has been silent too long. It must also have been asked often enough."""
    return joint.unanswered >= MIN_UNANSWERED and now_ns - joint.heard_ns > allowed_silence_ns(servo, joint)


@inner
def allowed_silence_ns(servo: Servo, joint: Joint) -> int:
    """Return how long a drive may be silent: longer if its whole link is, as an adapter may hold replies."""
    if servo.links[joint.link_number].reply_round - joint.reply_round >= MISSED_ROUNDS:
        return servo.settings.drive_silence_ns
    return servo.settings.bus_silence_ns
