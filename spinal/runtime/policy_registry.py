"""The loaded policies of a run, by name. Any thread may switch between them, load one or unload one."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from spinal.common.errors import Refused, suggest
from spinal.common.files import read_bytes
from spinal.common.libc import MILLISECOND, SECOND, fence
from spinal.common.processes import is_readable
from spinal.policies.policy_file import PolicyFile, parse_policy
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.policies.spec.tuning import Tuning
from spinal.runtime.loop.memory.freshness import NO_POLICY
from spinal.runtime.loop.memory.profiles import MAX_POLICIES
from spinal.runtime.loop.memory.requests import NO_MEANING
from spinal.runtime.loop.states import Phase, state_of
from spinal.runtime.operator.messages import why_cannot_start
from spinal.runtime.operator.signal_status import stale_signals
from spinal.runtime.policy_host.deployment import Deployment
from spinal.runtime.policy_host.loader import MAX_FILE_BYTES, Loader
from spinal.runtime.policy_host.policy_tuner import PolicyTuner
from spinal.runtime.recording.recorder import Recorder
from spinal.runtime.setup.policy_conflicts import (
    blends_briefly,
    fallbacks_of,
    refuse_conflicts,
    why_joint_cannot_switch,
)
from spinal.runtime.setup.servo_memory import joint_profiles_of
from spinal.runtime.setup.skill_rules import named_successor
from spinal.runtime.setup.successors import Successors

MAX_NAME = 255  # so that any file's name fits
SWITCH_WAIT_S = 0.5


@dataclass(frozen=True)
class LoadedPolicy:
    """A policy that the servo can switch to."""

    number: int
    spec: PolicySpec
    pidfd: int = -1  # of its process; in lockstep it has none

    def has_ended(self) -> bool:
        return self.pidfd >= 0 and is_readable(self.pidfd)


def name_policies(policies: list[PolicyFile]) -> dict[str, PolicyFile]:
    """Return the policies by their files' stems, or refuse if two have the same."""
    if not 0 < len(policies) <= MAX_POLICIES:
        raise Refused(f"policy: give 1 to {MAX_POLICIES} files, not {len(policies)}")
    named: dict[str, PolicyFile] = {}
    for policy in policies:
        if other := named.get(policy.path.stem):
            raise Refused(f"{policy.path}: has the same name as {other.path}; rename one, or leave it out")
        named[policy.path.stem] = policy
    return named


class PolicyRegistry:
    """Keeps the run's policies by name, and checks each switch, load and unload."""

    def __init__(
        self,
        deployment: Deployment,
        pidfds: Mapping[int, int] | None = None,
        loader: Loader | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        """`pidfds` are those of the policies' processes, by number. Without them, policies run right here."""
        self._deployment, self._servo = deployment, deployment.servo
        self._loader, self._recorder, self._live = loader, recorder, pidfds is not None
        # Only `_loading` is held for long, and no stop needs either.
        self._lock, self._loading = threading.RLock(), threading.Lock()
        self._loaded: dict[str, LoadedPolicy] = {}  # replaced, never changed, so readers need no lock
        self._named: dict[int, tuple[str, PolicySpec]] = {}  # by slot
        self._last_number, self._closed = len(deployment.runners) - 1, False
        self._successors = Successors(deployment.robot, self._servo)
        self._tuners: dict[str, PolicyTuner] = {}
        for number, runner in deployment.runners.items():
            policy = LoadedPolicy(number, runner.file.spec, os.dup(pidfds[number]) if pidfds else -1)
            self._register(runner.file.path.stem, policy, runner.file.path, runner.file.content)

    @property
    def active(self) -> tuple[str, PolicySpec]:
        """The name and spec of the policy that was last asked for, by `switch` or by the servo."""
        return self._named[self._servo.mailbox.policy % len(self._servo.profiles)]

    def close(self) -> None:
        with self._lock:
            loaded, self._closed = self._loaded, True
            self._loaded = {name: LoadedPolicy(policy.number, policy.spec) for name, policy in loaded.items()}
            for policy in loaded.values():
                if policy.pidfd >= 0:
                    os.close(policy.pidfd)

    @property
    def specs(self) -> dict[str, PolicySpec]:
        return {name: policy.spec for name, policy in self._loaded.items()}

    @property
    def lost_processes(self) -> list[str]:
        ended = [policy for policy in self._loaded.values() if policy.has_ended()]
        # Another thread may have unloaded it meanwhile, or closed its descriptor.
        lost = ["spinal-policy"] if any(policy in self._loaded.values() for policy in ended) else []
        return lost + (["spinal-load"] if self._loader and self._loader.has_ended() else [])

    @property
    def _numbers_in_use(self) -> set[int]:
        """The numbers that the servo has or may yet take, read in the order that a request travels."""
        servo = self._servo
        asked = servo.mailbox.policy
        fence()
        taken = servo.status.requests.policy
        fence()
        return {asked, taken, servo.status.policy.sizes.number}

    @property
    def is_switching(self) -> bool:
        return len(self._numbers_in_use) > 1

    def switch(self, name: str) -> None:
        """Ask the servo to switch to a policy, or refuse if that is not safe now."""
        with self._lock:
            policy = self._find(name)
            if name == self.active[0]:
                return
            if reason := self._why_not_switch(policy):
                raise Refused(f"switch to {name}: {reason}")
            self._end_hung(spared=policy)
            if policy.spec.resolved_command().meaning != self.active[1].resolved_command().meaning:
                self._servo.mailbox.command_meaning = NO_MEANING  # or a switch back would revive the command
            self._servo.mailbox.rests_at_default = False  # the operator vouched for another policy's pose
            self._successors.note_leaving(*self.active)
            self._link_fallbacks()
            fence()
            self._servo.mailbox.policy = policy.number

    def switch_refusal(self, name: str) -> str | None:
        """Return why `switch` would be refused now. It takes no lock, which arming may hold for long."""
        if (policy := self._loaded.get(name)) is None:
            return "no policy has this name"
        return None if name == self.active[0] else self._why_not_switch(policy)

    @contextlib.contextmanager
    def arming(self) -> Iterator[None]:
        """Hold off switches between the workspace guard's check and the request to arm."""
        with self._lock:
            if self.is_switching:
                self._end_hung(spared=self._find(self.active[0]))
                if self._deployment.robot.workspace:
                    raise Refused(f"arm: the switch to {self.active[0]} takes a tick or two; arm again")
            yield

    def starting(self) -> contextlib.AbstractContextManager[object]:
        """Return the lock that keeps a start from coming between a switch's check and its request."""
        return self._lock

    def tuner(self, name: str) -> PolicyTuner:
        """Return what tunes a policy. Refused once the connection has ended."""
        with self._lock:
            self._find(name)
            return self._tuners[name]

    @property
    def tuning(self) -> Tuning:
        """That of the active policy. It can still be read after the connection has ended."""
        tuner = self._tuners.get(self.active[0])  # without the lock, which arming may hold for long
        return tuner.tuning if tuner else {}

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise Refused("the connection has ended; connect again")

    def _find(self, name: str) -> LoadedPolicy:
        self._refuse_if_closed()
        if name not in self._loaded:
            raise Refused(f"unknown policy '{name}'; {suggest(name, self._loaded)}")
        return self._loaded[name]

    def _why_not_switch(self, policy: LoadedPolicy) -> str | None:
        servo, robot = self._servo, self._deployment.robot
        # Requests before the phase: the servo may be turning one into the other.
        arming = servo.mailbox.arm != servo.status.earlier.arm
        starting = servo.mailbox.start != servo.status.earlier.start
        fence()
        starting |= servo.status.start_held
        fence()
        phase = Phase(servo.status.phase)
        if policy.has_ended():
            return "its process has ended; load its file again"
        if (phase <= Phase.IDLE or phase == Phase.LATCHED) and not arming:
            return None
        if Phase.RUNNING < phase < Phase.LATCHED:
            return f"the robot is {state_of(phase)}; wait until it is idle"
        if robot.workspace:
            return "the workspace guard has not checked the way from one policy to another; stop first"
        running = starting or phase >= Phase.SOFTENING
        if phase == Phase.RUNNING and (stale := stale_signals(servo, policy.number)):
            return f"its signal {min(stale)} is not fresh: {stale[min(stale)]}; feed it first"
        if running and policy.spec.chunk and not robot.fixed_base:
            return "nothing would balance the robot until its first chunk; switch while idle or ready"
        if phase >= Phase.READY and (reason := why_cannot_start(robot, servo, policy.number, running)):
            return reason
        for number in self._numbers_in_use:
            old_spec = self._named[number % len(servo.profiles)][1]
            is_brief = running and blends_briefly(robot, old_spec, policy.spec)
            pairs = zip(
                joint_profiles_of(servo, number), joint_profiles_of(servo, policy.number), strict=True
            )
            for name, joint, (old, new) in zip(robot.joints, servo.joints, pairs, strict=False):
                if reason := why_joint_cannot_switch(
                    name, robot.joints[name].units, joint, old, new, is_brief
                ):
                    return reason
        gap_ns, period_ns = min(servo.imu.gaps_ns), SECOND / policy.spec.rate_hz
        faster = period_ns < servo.settings.policy_period_ns - 1
        if robot.imu and faster and gap_ns > 1.25 * period_ns + servo.settings.period_ns:
            return (
                f"the IMU sends every {gap_ns / MILLISECOND:.3g} ms, too seldom for it; raise the IMU's rate"
            )
        return None

    def _end_hung(self, spared: LoadedPolicy) -> None:
        """Unload a policy that still owes a result after a stop, since it could write over the next one's."""
        exchange = self._servo.exchange
        # Read before the phase, so that it is no request of a run that begins meanwhile.
        requested = exchange.requested
        fence()
        if (
            not self._live
            or Phase.READY < self._servo.status.phase < Phase.LATCHED
            or exchange.completed >= requested
        ):
            return
        for name, policy in self._loaded.items():
            if policy.number == exchange.policy and policy is not spared:
                self._remove(name)
        if exchange.policy != spared.number:
            fence()
            self._servo.mailbox.abandoned = requested

    def load(self, path: Path, content: bytes | None, name: str) -> None:
        """Load a policy under this name. Without `content`, the file is read."""
        if self._loader is None:
            raise Refused(f"{path}: this connection loads no policies; connect with loadable=True")
        if not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise Refused(
                f"{path}: a policy's name must be 1 to {MAX_NAME} printable characters; give another"
            )
        with self._loading:
            with self._lock:
                self._check_name_and_limit(name)
                number = self._free_number()
            content = content or read_bytes(path, MAX_FILE_BYTES)
            if len(content) > MAX_FILE_BYTES:
                raise Refused(f"{path}: is above {MAX_FILE_BYTES:,} bytes; give it at the start")
            spec, pidfd = self._loader.load(path, content, number)
            policy = LoadedPolicy(number, spec, pidfd)
            try:
                if not self._live:
                    os.close(pidfd)
                    policy = LoadedPolicy(number, spec)
                    self._deployment.add(parse_policy(path, content), number)
                refuse_conflicts(self._deployment.robot, self.specs | {name: spec}, only=name)
                self._register(name, policy, path, content)
            except BaseException:
                self._end(policy)
                raise

    def _check_name_and_limit(self, name: str) -> None:
        self._refuse_if_closed()
        if name in self._loaded:
            self._refuse_if_active(name)
        elif len(self._loaded) >= MAX_POLICIES:
            raise Refused(f"{name}: {MAX_POLICIES} policies are loaded, which is the limit; unload one")

    def _free_number(self) -> int:
        slots = self._deployment.capacity.slots
        taken = {policy.number % slots for policy in self._loaded.values()}
        self._last_number += 1
        while self._last_number % slots in taken:
            self._last_number += 1
        return self._last_number

    def _register(self, name: str, policy: LoadedPolicy, path: Path, content: bytes) -> None:
        with self._lock:
            self._deployment.feeds.attach(policy.number, policy.spec)
        if self._recorder:
            self._recorder.policy_files.add(policy.number, name, path, content, policy.spec)
        with self._lock:
            self._check_name_and_limit(name)  # again: a load takes long
            if name in self._loaded:
                self._remove(name)
            self._named[policy.number % len(self._servo.profiles)] = name, policy.spec
            robot = self._deployment.robot
            self._tuners[name] = PolicyTuner(
                robot, self._servo, policy.number, policy.spec, path.name, content
            )
            self._loaded = self._loaded | {name: policy}
            fence()  # its channels and rules, before the servo may switch to it
            self._link_fallbacks()

    def _link_fallbacks(self) -> None:
        """Tell the servo the number of each policy that an `on_stale` or an `end` calls for."""
        self._successors.link(self.specs, {name: each.number for name, each in self._loaded.items()})
        for policy in self._loaded.values():
            rules, named = (
                self._servo.profiles[policy.number % len(self._servo.profiles)].stale,
                fallbacks_of(policy.spec),
            )
            for rule, stale in enumerate(policy.spec.stale_rules()):
                fallback = self._loaded.get(named[stale]) if stale in named else None
                rules.fallbacks[rule] = fallback.number if fallback else NO_POLICY

    def _falling_back_on(self, name: str) -> list[str]:
        """Return the policies whose `on_stale` names this one."""
        return [other for other, each in self._loaded.items() if name in fallbacks_of(each.spec).values()]

    def unload(self, name: str) -> None:
        deadline = time.monotonic() + (SWITCH_WAIT_S if self._live else 0.0)
        while self.is_switching and time.monotonic() < deadline:
            time.sleep(0.002)
        with self._lock:
            self._refuse_if_active(name)
            if others := self._falling_back_on(name):
                raise Refused(f"{name}: the on_stale of {others[0]} switches to it; unload that first")
            if others := [other for other, spec in self.specs.items() if named_successor(spec) == name]:
                raise Refused(f"{name}: the end of {others[0]} switches to it; unload that first")
            self._remove(name)

    def _refuse_if_active(self, name: str) -> None:
        number = self._find(name).number
        if name == self.active[0]:
            raise Refused(f"{name}: is the active policy; switch to another first, or use another name")
        if number in self._numbers_in_use:
            raise Refused(f"{name}: has not yet handed over to {self.active[0]}; try again in a moment")
        users = {self._loaded[other].number for other in self._falling_back_on(name)} & self._numbers_in_use
        users |= self._successors.leading_to(number) & self._numbers_in_use
        if users and Phase.IDLE < self._servo.status.phase < Phase.LATCHED:
            raise Refused(f"{name}: the active policy may switch to it at any moment; stop first")

    def _remove(self, name: str) -> None:
        policy = self._loaded[name]
        self._loaded = {other: each for other, each in self._loaded.items() if other != name}
        self._link_fallbacks()
        del self._tuners[name]
        self._end(policy)

    def _end(self, policy: LoadedPolicy) -> None:
        self._deployment.runners.pop(policy.number % self._deployment.capacity.slots, None)
        with self._lock:
            self._deployment.feeds.detach(policy.number)
        if policy.pidfd >= 0:  # once it is killed it runs no more of its code
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(policy.pidfd, signal.SIGKILL)
            os.close(policy.pidfd)
        if self._recorder:
            self._recorder.policy_files.drop(policy.number)
