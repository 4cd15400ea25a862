"""Decides on each request, in the supervisor: who may send it, and whether it is fresh and applies."""

import math
from collections.abc import Callable, Sequence

from spinal.api.connection import Connection
from spinal.common.errors import Refused
from spinal.common.libc import MILLISECOND, SECOND, now_ns
from spinal.policies.spec.command import Command
from spinal.policies.spec.command_entry import SPEEDS
from spinal.runtime.loop.phases import FRESH_ARM_NS
from spinal.runtime.loop.states import Phase
from spinal.service.control.lease import LEASE_S, RAN_OUT, Lease
from spinal.service.control.policy_store import PolicyStore
from spinal.service.control.sender_watch import SenderWatch
from spinal.service.control.stop_history import NORMAL_STOP, StopHistory
from spinal.service.control.stop_latch import ESTOP, StopLatch
from spinal.service.models import STOPS, UNNAMED, ClientRequest, Denied, Reply, Stop, TuningChange

FRESH_S = 1.0  # for any request but a command, which has the robot's `command_timeout_ms`
AHEAD_S = 0.02  # of a sender's guess at this clock
# Before a first idle, these mean that a device is not there yet.
MISSING_DEVICE_CAUSES = ("drive_missing", "bus_lost")
SERVICE = "the service"
API_LOST = Stop(
    cause="api_lost", message="The API's process froze or ended, so the robot was brought to rest."
)


def _values_of(request: ClientRequest, command: Command) -> Sequence[float]:
    """Check a command, and return the values that it gives without names."""
    if (request.velocity is not None) == bool(request.values or request.named):
        raise Denied("invalid", "command: give velocity, or else values or named")
    if request.velocity is not None and command.kind != "velocity":
        raise Denied(
            "invalid",
            f"command: this policy takes {command.in_words()}, not a velocity; "
            f"give values: {', '.join(command.names)}",
        )
    return request.velocity or request.values


def _is_zero_velocity(request: ClientRequest, command: Command) -> bool:
    """Return whether the command is a zero velocity, which is safe to obey out of order.

    Zeros of any other kind of command are a place to go.
    """
    only_speeds = len(request.values) <= len(SPEEDS) and request.named.keys() <= set(SPEEDS)
    return (
        command.kind == "velocity"
        and only_speeds
        and not any([*(request.velocity or request.values), *request.named.values()])
    )


class CommandArbiter:
    """Applies clients' requests to the robot, and holds the state that outlasts a connection.

    Stops come from any thread, and wait for nothing. Loads have one thread, and all other requests another.
    Targets and signals have theirs, in `DataSession`.
    """

    def __init__(
        self, policy_store: PolicyStore, clock: Callable[[], int] = now_ns, latch: StopLatch | None = None
    ) -> None:
        self.policy_store = policy_store
        self.lease = Lease()
        self.sender_watch = SenderWatch(self.lease, self.now_s)
        self._clock = clock
        self.connection: Connection | None = None
        self.is_open = False  # whether that connection is to last
        self.has_started = False  # whether that connection was ever idle
        self.closing = False  # whether the service is ending
        self.waiting_for: str | None = None
        self.latch = latch or StopLatch()
        self.history = StopHistory(self.latch, self.now_s)
        self.resets = 0
        self.supervised_s = self.now_s()  # the main thread's last sign of life
        self._stopped_s = -math.inf
        self._command_kind_changed_s = -math.inf  # the last switch to another kind of command
        self._commanded_s = -math.inf
        self._arm_asked_s = -math.inf

    @property
    def latched(self) -> Stop | None:
        """The stop that outlasts the connection, if there is one."""
        return self.latch.stop

    def now_s(self) -> float:
        return self._clock() / SECOND

    def attach(self, connection: Connection) -> None:
        """Start using a new connection. It gets an e-stop if a stop is latched."""
        self._make_earlier_requests_stale()
        self.policy_store.restore_tunings(connection)
        self.history.begin_connection()
        self.has_started = False
        self.connection = connection
        self.is_open = True
        self.supervised_s = self.now_s()
        if self.latched:
            connection.estop()

    def detach(self) -> None:
        """Stop using the connection. That ends the lease, unless the robot was never idle in it."""
        was_usable = self.connection is not None and self.has_started
        self.connection = None
        self.is_open = False
        if was_usable:
            self._invalidate_earlier_requests(None, "the service had to open its devices again")

    def read_stop(self, connection: Connection) -> Stop | None:
        """Return the connection's stop, after saving it.

        A stop that was latched earlier reaches this connection as an e-stop, but keeps its own cause here.
        """
        cause, message = connection.stop_cause, connection.stop_message
        if cause == "estop" and (latched := self.latched):
            return latched
        stop = Stop(cause=cause, message=message) if cause and message else None
        if stop and self.is_open and stop != self.latch.fault:  # nobody sees a stop that a kill would undo
            self.save_state(connection)
        return stop

    def save_state(self, connection: Connection) -> None:
        """Put on disk whether the connection is armed, and its stop unless that is being reset."""
        is_arming = connection.diagnostics.is_pending("arm")
        is_resetting = connection.diagnostics.is_pending("reset")
        cause, message = connection.stop_cause, connection.stop_message
        if (
            cause
            and message
            and not is_resetting
            and (self.has_started or cause not in MISSING_DEVICE_CAUSES)
        ):
            self.latch.fault = Stop(cause=cause, message=message)
        else:
            self.latch.fault = None
        is_armed = self.has_started and Phase.IDLE < connection.phase < Phase.LATCHED
        self.latch.armed = bool(is_arming or is_armed)
        self.latch.save()
        self.history.follow_latch(connection.times_armed)

    def note_end_of_run(self, connection: Connection) -> None:
        """Note a normal stop that no client asked for, as at a policy's end."""
        run = connection.times_armed  # first, because the robot may be armed meanwhile
        if not Phase.IDLE < connection.phase <= Phase.RUNNING and not connection.stop_cause:
            self.history.note_normal_stop(run)

    def handle(self, request: ClientRequest) -> Reply:
        """Carry out a request, and return its reply, which holds any refusal."""
        lease = None
        try:
            if request.action in STOPS:
                self.stop(request.action == "estop", request.lease, self._sender_of(request))
            elif request.action == "lease":
                lease = self._take_or_renew_lease(request)
            else:
                self._apply(request)
        except Refused as refusal:
            return Reply(id=request.id, time_s=self.now_s(), problem=Denied.of(refusal).problem)
        return Reply(id=request.id, time_s=self.now_s(), lease=lease, lease_s=LEASE_S if lease else None)

    def _sender_of(self, request: ClientRequest) -> str:
        """Return the name under which a request's sender holds the lease, or else the one that it gives."""
        now_s = self.now_s()
        holder = self.lease.holder(now_s) if self.lease.is_held_by(request.lease, now_s) else None
        sender = holder or request.holder
        return "an unnamed client" if sender == UNNAMED else sender

    def stop(
        self, emergency: bool, lease: str | None = None, sender: str = SERVICE, why: Stop = NORMAL_STOP
    ) -> None:
        """Stop or e-stop the robot, and end any lease but `lease`. `why` is for a normal stop."""
        was_latched = self.latched is not None
        if emergency:
            self.latch.stop = self.latched or ESTOP  # first, for a connection that is just being attached
        # Before the servo gets the stop, so that an arm request under way meets one or the other.
        deed = "pressed the e-stop" if emergency else "stopped the robot"
        self._invalidate_earlier_requests(lease, f"{sender} {deed}")
        if connection := self.connection:
            if emergency:
                connection.estop()
            else:
                connection.stop()
                self.history.note_normal_stop(connection.times_armed, sender, why)
        if emergency:
            if not was_latched:
                self.history.note_estop(sender, connection.times_armed if connection else 0)
            self.latch.save()  # last, so that the disk cannot delay the servo

    def stop_for_lost_api(self) -> None:
        """Request a normal stop, because nobody could now stop the robot through the API."""
        self.stop(emergency=False, why=API_LOST)

    def _invalidate_earlier_requests(self, lease: str | None, reason: str) -> None:
        """Make all requests that were sent until now stale, and end any lease but `lease`.

        Otherwise a program that arms whenever it can would undo a person's stop.
        """
        self._make_earlier_requests_stale()
        if not self.lease.is_held_by(lease, self._stopped_s):
            self.lease.end(reason if self.lease.holder(self._stopped_s) else RAN_OUT)

    def _make_earlier_requests_stale(self) -> None:
        self._stopped_s = self.now_s()
        self.sender_watch.forget()

    def _take_or_renew_lease(self, request: ClientRequest) -> str:
        if request.lease is None:
            lease = self.lease.take(request.holder, self.now_s())
            self._commanded_s = -math.inf
            return lease
        # While it compiles, the supervisor can stall for longer than a lease lasts. Nothing moves then.
        connection = self.connection
        is_opening = connection is None or (not self.has_started and connection.phase < Phase.IDLE)
        return self.lease.renew(request.lease, self.now_s(), may_be_late=is_opening)

    def _apply(self, request: ClientRequest) -> None:
        if request.action == "release":
            if self.lease.is_held_by(request.lease, self.now_s()):
                self.sender_watch.release()
                if connection := self.connection:
                    connection.drop_command()
        elif request.action == "reset":
            self._reset(request)
        elif request.action == "save":  # it only reads
            self.policy_store.save_tuned(self._connection_in(request), request.policy)
        elif request.action == "support":
            self._check_fresh(request)
            self._connection_in(request, "stopping").confirm_support()
        else:
            self.lease.renew(request.lease, self.now_s())
            self._apply_with_lease(request)

    def _apply_with_lease(self, request: ClientRequest) -> None:
        if request.action == "command":
            return self._command(request)
        if request.action != "load":  # it moves nothing, and its upload takes time
            self._check_fresh(request)
        if request.action == "arm":
            return self._arm(request)
        if request.action == "start":
            return self._start(self._connection_in(request, "ready"))
        if request.action == "tune":
            change = request.model_dump(include=set(TuningChange.model_fields))
            return self.policy_store.tune(self._connection_in(request), request.policy, change)
        if request.policy is None:
            raise Denied("invalid", f"{request.action}: needs policy, a name")
        act = {"switch": self._switch, "load": self.policy_store.load, "unload": self.policy_store.unload}[
            request.action
        ]
        return act(self._connection_in(request), request.policy)

    def _start(self, connection: Connection) -> None:
        """Start the policy. Without its signals it is refused, so that the sender learns why at once."""
        if stale := connection.stale_signals:
            name = min(stale)
            raise Denied("state", f"start: the signal {name} is not fresh: {stale[name]}; feed it first")
        connection.start()

    def _switch(self, connection: Connection, name: str) -> None:
        meaning = connection.spec.resolved_command().meaning
        self.policy_store.switch(connection, name)
        if connection.spec.resolved_command().meaning != meaning:
            self._command_kind_changed_s = self.now_s()

    def _reset(self, request: ClientRequest) -> None:
        """Clear the stop. With nothing to reset, do nothing."""
        self._check_fresh(request)
        connection = self.connection if self.is_open else None
        phase = connection.phase if connection else Phase.LATCHED
        if connection and phase != Phase.LATCHED and (self.latched or phase > Phase.IDLE):
            raise Denied("state", f"reset: the robot is {connection.state}, and has to be stopped")
        if phase == Phase.LATCHED:
            self.latch.stop = None
            self.latch.fault = None
            self.resets += 1
            self._invalidate_earlier_requests(request.lease, f"{self._sender_of(request)} reset the robot")
            if connection:
                connection.reset()
            self.latch.save()

    def _arm(self, request: ClientRequest) -> None:
        earlier_s = self._arm_asked_s
        self._arm_asked_s = self.now_s()
        connection = self._connection_in(request, "idle")
        if self._arm_asked_s - earlier_s <= (pause_s := FRESH_ARM_NS / SECOND + 0.05):
            raise Denied(
                "rate", f"arm: so soon after the last, it looks like a held button; wait {pause_s:g} s"
            )
        self.has_started = True  # the main thread may not have seen it idle yet
        self.latch.armed = True
        self.latch.save()
        if problem := self.latch.problem:
            raise Denied("state", f"arm: {problem}")
        if request.at_rest or connection.simulator:
            connection.confirm_at_rest()
        connection.arm()
        try:
            self.lease.renew(request.lease, self.now_s())
            self._check_fresh(request, math.inf)
        except Denied:  # a stop came from another thread meanwhile, and found the robot idle
            connection.stop()
            raise
        finally:
            self.policy_store.forget_unloaded(connection)

    def _command(self, request: ClientRequest) -> None:
        connection = self._connection_in(request, "running")
        command = connection.spec.resolved_command()
        values = _values_of(request, command)
        connection.checked_command(values, request.named)
        timeout_s = connection.robot.safety.command_timeout_ms * MILLISECOND / SECOND
        life_s = min(timeout_s, LEASE_S)
        age_s = self._check_fresh(request, life_s)
        assert request.sent_s is not None
        if request.sent_s < self._command_kind_changed_s:
            raise Denied("stale", "command: it was sent before the switch to another kind of command")
        if request.sent_s < self._commanded_s and not _is_zero_velocity(request, command):
            raise Denied("stale", "command: a newer one has overtaken it")
        self._commanded_s = max(self._commanded_s, request.sent_s)
        connection.command(*values, hold=False, **request.named)
        # Its life began at the sender, and never outlasts the lease.
        connection.shorten_command(age_s + timeout_s - life_s)

    def _check_fresh(self, request: ClientRequest, limit_s: float = FRESH_S) -> float:
        return self.check_fresh(request.action, request.sent_s, limit_s)

    def check_fresh(self, action: str, sent_s: float | None, limit_s: float) -> float:
        """Return a request's age, or refuse it as stale: its sender may no longer want it."""
        age_s = self.age_of(action, sent_s, limit_s)
        assert sent_s is not None
        if sent_s < self._stopped_s:
            raise Denied("stale", f"{action}: it was sent before the last stop or reset; ask again")
        return age_s

    def age_of(self, action: str, sent_s: float | None, limit_s: float) -> float:
        """Return a request's age, or refuse it if it is older than the limit, or from the future."""
        if sent_s is None or (age_s := self.now_s() - sent_s) < -AHEAD_S:
            raise Denied("invalid", f"{action}: sent_s should be the time_s of a recent status or reply")
        if age_s > limit_s:
            raise Denied("stale", f"{action}: it is {age_s:.2f} s old (limit {limit_s:g} s); ask again")
        return max(0.0, age_s)

    def _connection_in(self, request: ClientRequest, state: str | None = None) -> Connection:
        return self.connection_for(request.action, state)

    def connection_for(self, action: str, state: str | None = None) -> Connection:
        """Return the connection, or refuse the action if there is none or it is not in `state`."""
        connection = self.connection
        if connection and (action == "state" or (action == "support" and connection.state == state)):
            return connection  # also as the service ends
        if self.closing:
            problem = "the service is ending"
        elif self.waiting_for:
            problem = f"the service waits for {self.waiting_for}"
        elif connection is None or not self.is_open:
            problem = "the runtime is starting; ask again in a moment"
        elif state and (stop := self.read_stop(connection) or self.latched):
            problem = f"the robot was stopped, and needs a reset. {stop.message}"
        elif state and connection.state != state:
            problem = f"the robot is {connection.state}, and has to be {state}"
        else:
            return connection
        raise Denied("state", f"{action}: {problem}")
