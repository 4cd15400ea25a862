"""Runs one episode as an operator would, and samples what the simulated robot truly does."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spinal.common import rotations
from spinal.common.libc import SECOND
from spinal.robot.model.kinematics import joint_addresses
from spinal.robot.model.parts import find_part
from spinal.runtime.deployment_controls import DeploymentControls
from spinal.runtime.linkages.linkage_layout import motor_torques
from spinal.runtime.loop.faults import FAULTS, Cause
from spinal.runtime.loop.phases import SOFTEN_NS
from spinal.runtime.loop.states import Phase
from spinal.runtime.operator.key_bindings import speed_places
from spinal.runtime.operator.run_sequence import RunSequence
from spinal.sim_harness.fault_injection import Fault
from spinal.sim_harness.plant.plant import CLEARANCE_M
from spinal.sim_harness.plant.terrain import TREAD_M
from spinal.sim_harness.simulator import Simulator
from spinal.sim_harness.validation.episodes import NOMINAL, CommandSegment, Episode
from spinal.sim_harness.validation.foot_tracker import Feet
from spinal.sim_harness.validation.scenario import TERRAIN

SCORED_SAMPLE_S, SAMPLE_S = 0.01, 0.1  # between samples, in a scored episode and in any other
PHASE_STEP_S = 0.05  # while the robot arms or stops
PLACING_STEP_S = 0.004
PUSH_S = 0.2
RING_READ_S = 1.0  # well within the servo's rings
WATCH_FALL_S = 1.5
CLEAR_M = 0.7  # past a course's end, where the hind feet have left it too
CROSSING_TIMES = 3.0  # the time that a course would take at the commanded speed
STEERING_GAIN, STEERING_RAD_S = 1.0, 0.3  # per second; the fastest turn


@dataclass
class RolloutSamples:
    """What the robot did from the policy's start. Each list but `torque` has an item for each sample."""

    time_s: list[float] = field(default_factory=list)
    pose: list[Any] = field(default_factory=list)  # of the base: position and orientation
    tip: list[Any] = field(default_factory=list)
    tip_rotation: list[Any] = field(default_factory=list)  # matrices, in the same frame
    foot_position: list[Any] = field(default_factory=list)
    foot_down: list[Any] = field(default_factory=list)
    motion_sums: list[tuple[int, float, float]] = field(default_factory=list)
    torque: list[Any] = field(default_factory=list)  # blocks of servo ticks
    feet: Feet | None = None
    failure: str | None = None
    message: str = ""


def _faults_of(episode: Episode, mass_kg: float) -> list[Fault]:
    """Return an episode's delay and pushes. The delay is on the wire, as that of a slow adapter is."""
    conditions = episode.conditions
    faults = [Fault(kind="delay", ms=conditions.delay_ms)] if conditions.delay_ms else []
    force_n = min(1e5, mass_kg * conditions.push_m_s / PUSH_S)
    for segment in episode.segments if force_n else ():
        x, y = force_n * math.cos(segment.push_heading_rad), force_n * math.sin(segment.push_heading_rad)
        faults.append(Fault(kind="push", at_s=segment.push_s, for_s=PUSH_S, x=x, y=y))
    return faults


class Rollout:
    """One episode, on a lockstep connection."""

    def __init__(
        self,
        controls: DeploymentControls,
        wait: Callable[[float], None],
        simulator: Simulator,
        episode: Episode,
    ) -> None:
        self.controls, self.simulator, self.episode = controls, simulator, episode
        self.samples = RolloutSamples()
        self._wait, self._plant, self._run_measures = wait, simulator.plant, simulator.world.measures
        self._sequence = RunSequence(controls, at_rest=True)
        self._tick_reader = controls.tick_reader() if episode.group == NOMINAL else None
        mass_kg = self._plant.model.body_subtreemass[self._plant.base] if self._plant.floating else 0.0
        simulator.faults.plan(_faults_of(episode, float(mass_kg)))
        self._tip = None
        if (tip := controls.spec.tip) and not self._plant.floating:
            kind, number = find_part(self._plant.model, tip, ("site", "body"), simulator.wiring.model_path)
            self._tip = getattr(self._plant.data, kind)(number)

    def run(self, max_tilt_rad: float) -> RolloutSamples:
        """Start the policy and give it each command, until the last ends or the robot fails."""
        if self._start_policy():
            follow = self._cross_course if self.episode.group in TERRAIN else self._follow_commands
            follow(max_tilt_rad + math.radians(abs(self.episode.conditions.slope_deg)))
        elif not self._stopped():
            self._fail("no_start", f"the robot stayed in the state {self.controls.state}")
        self._read_torques()
        return self.samples

    def stop_robot(self) -> None:
        """Let a fall play out, then stop as an operator would. Only a recording needs this."""
        if self.samples.failure:
            self._wait(WATCH_FALL_S)
        self._sequence.finish(self._wait, PHASE_STEP_S)

    def _start_policy(self) -> bool:
        controls = self.controls
        if not self._sequence.reach(Phase.READY, self._wait_and_read, PHASE_STEP_S):
            return False
        if self._tick_reader and self._plant.floating and not controls.spec.motion:
            self.samples.feet = Feet(self._plant, self.simulator.wiring, controls.spec)
        self._send_command(self.episode.segments[0])
        self._sequence.advance()  # which starts the policy
        if self.episode.conditions.start_offset_rad:
            self._place_off_pose()
        started = self._sequence.reach(Phase.RUNNING, self._wait_and_read, PLACING_STEP_S)
        self._run_measures.max_tilt_rad = 0.0  # it may have got up from its side
        return started

    def _send_command(self, segment: CommandSegment) -> None:
        if segment.values:  # a policy that observes no position gets none
            self.controls.command(*segment.values, hold=True)

    def _wait_and_read(self, seconds: float) -> None:
        self._wait(seconds)
        self._read_torques(when_due=True)

    def _place_off_pose(self) -> None:
        """Move the robot to its start offset just before its policy starts, as arming would undo it."""
        plant, robot, generator = self._plant, self.simulator.wiring, random.Random(self.episode.seed)
        qpos, before, most = plant.data.qpos, plant.data.qpos.copy(), self.episode.conditions.start_offset_rad
        addresses = joint_addresses(plant.model, robot.joints).qpos
        for address, joint in zip(addresses, robot.joints.values(), strict=True):
            offset = generator.uniform(-most, most) * joint.per_rad
            if joint.range_rad:
                qpos[address] = np.clip(qpos[address] + offset, *joint.range_rad)
        plant.close_loops(before)
        if plant.floating and (heights := plant.heights_above_floor()):
            qpos[plant.base_qpos + 2] += CLEARANCE_M - min(heights.values())
        change, began_ns = qpos - before, self.controls.clock()
        while self.controls.phase in (Phase.READY, Phase.SOFTENING) and not self.controls.stop_cause:
            # Smoothly, or the runtime would rightly take it for an encoder's jump.
            progress = min(1.0, (self.controls.clock() - began_ns) / (0.8 * SOFTEN_NS))
            qpos[:], plant.data.qvel[:] = before + progress * change, 0.0
            if plant.tether >= 0:
                plant.data.eq_active[plant.tether] = False  # so it takes hold anew
            self._wait(PLACING_STEP_S)

    def _follow_commands(self, max_tilt_rad: float) -> None:
        sample_s = SCORED_SAMPLE_S if self._tick_reader else SAMPLE_S
        self._take_sample()
        for segment in self.episode.segments:
            self._send_command(segment)
            while (left_s := segment.end_s - self.samples.time_s[-1]) * SECOND > self.simulator.step_ns / 2:
                self._wait(min(sample_s, left_s))
                self._take_sample()
                if self._has_failed(max_tilt_rad):
                    return

    def _has_failed(self, max_tilt_rad: float) -> bool:
        if self._stopped():
            return True
        if self._run_measures.max_tilt_rad > max_tilt_rad:
            against = " against the reference" if self.samples.motion_sums else ""
            self._fail("tilt", f"tilted past {max_tilt_rad:.3g} rad{against}")
        elif self._run_measures.fell:
            self._fail("fell", "the robot went down")
        return self.samples.failure is not None

    def _cross_course(self, max_tilt_rad: float) -> None:
        """Walk over the terrain, and keep the heading as an operator would."""
        plant, segment, course = self._plant, self.episode.segments[0], self._plant.course
        if course is None:  # an obstacle of size 0
            return self._follow_commands(max_tilt_rad)
        goal_m, values = course.length_m + CLEAR_M, list(segment.values)
        command = self.controls.spec.resolved_command()
        turn = speed_places(command)[2]
        span = () if turn is None else command.axes[turn].span or ()
        most_rad_s = min([STEERING_RAD_S, *map(abs, span)])
        max_tilt_rad += math.atan2(self.episode.conditions.step_m, TREAD_M)
        self._take_sample()
        while (done_m := course.progress_m(plant.data.xpos[plant.base])) < goal_m:
            if self.samples.time_s[-1] > CROSSING_TIMES * goal_m / segment.command[0]:
                return self._fail("stuck", f"did not get across: it came {done_m:.1f} of {goal_m:.1f} m")
            if turn is not None:
                off_rad = course.heading_rad - rotations.heading_rad(plant.data.xquat[plant.base])
                wanted = STEERING_GAIN * math.remainder(off_rad, math.tau)
                values[turn] = min(max(wanted, -most_rad_s), most_rad_s)
            self.controls.command(*values, hold=True)
            self._wait(SAMPLE_S)
            self._take_sample()
            if self._has_failed(max_tilt_rad):
                break
        return None

    def _take_sample(self) -> None:
        samples, plant = self.samples, self._plant
        samples.time_s.append((self.controls.clock() - self.controls.diagnostics.policy_started_ns) / SECOND)
        if plant.floating:
            samples.pose.append(plant.data.qpos[plant.base_qpos : plant.base_qpos + 7].copy())
        if self.controls.spec.motion:
            samples.motion_sums.append(self.controls.diagnostics.motion_sums)
        if self._tip is not None:
            base = plant.data.body(plant.base)  # the policy's frame, where the model has a free base
            origin, axes = (base.xpos, base.xmat.reshape(3, 3)) if plant.bolted else (0.0, np.eye(3))
            samples.tip.append((self._tip.xpos - origin) @ axes)
            samples.tip_rotation.append(axes.T @ self._tip.xmat.reshape(3, 3))
        if samples.feet and samples.feet.links:
            samples.foot_position.append(samples.feet.positions())
            samples.foot_down.append(samples.feet.touching())
        self._read_torques(when_due=True)

    def _read_torques(self, when_due: bool = False) -> None:
        """Copy the motors' torques out of the servo's rings."""
        reader = self._tick_reader
        if reader is None or (when_due and reader.waiting < RING_READ_S * self.controls.robot.servo_hz):
            return
        if batch := reader.read(settled=True):
            ticks = batch.ticks[batch.ticks["phase"] == Phase.RUNNING]
            self.samples.torque.append(motor_torques(self.controls.robot, ticks["position"], ticks["torque"]))

    def _stopped(self) -> bool:
        """Return whether a fault has stopped the robot, and note that as the failure."""
        if cause := self.controls.stop_cause:
            # The advice is about the robot file, and one episode cannot tell whether that is the cause.
            advice = FAULTS[Cause[cause.upper()]].advice
            self._fail(cause, (self.controls.stop_message or "").removesuffix(f". {advice}"))
        return cause is not None

    def _fail(self, failure: str, message: str) -> None:
        self.samples.failure, self.samples.message = failure, message
