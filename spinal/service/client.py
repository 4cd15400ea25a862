"""The Python client of the service's API. It imports nothing of the runtime."""

import math
import os
import secrets
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from spinal.common.errors import Refused, suggest
from spinal.common.files import refuse_unless_new
from spinal.service import folder as local
from spinal.service.client_clock import ServiceClock
from spinal.service.client_transport import ClientTransport, refusing_file_errors
from spinal.service.models import (
    Denied,
    RecordingInfo,
    Reply,
    RobotDescription,
    State,
    Status,
    check_policy_name,
)

if TYPE_CHECKING:  # an e-stop from the command line must not wait for numpy to load
    from numpy.typing import ArrayLike

    from spinal.common.robot_state import MeasuredState, RobotState
    from spinal.service.client_data import DataClient

    Targets = ArrayLike | Mapping[str, ArrayLike] | None

LOAD_TIMEOUT_S = 330.0
POLL_S = 0.05
RENEW_S = 0.5
RETRY_S = 0.25


class Client:
    """A client of the service's API.

    With no `url`, it finds the service that this user runs on this computer, or the one in `folder`.
    A refusal raises `Denied`, which is a `Refused` with a `code`. No answer raises `Unreachable`.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca: Path | str | None = None,
        folder: Path | str | None = None,
        wait_s: float = 0.0,
    ) -> None:
        """`ca` is the service's certificate, or that of whoever signed it.

        For up to `wait_s`, this waits for a service that does not answer yet, or is still `starting`.
        """
        self._folder = local.service_folder(folder)
        self._clock = ServiceClock()
        self._lease: str | None = None
        deadline = time.monotonic() + wait_s
        while True:
            try:
                with ExitStack() as on_failure:
                    self._transport = ClientTransport(url, token, ca, self._folder)
                    on_failure.callback(self._transport.close)
                    if wait_s:
                        self.wait_while("starting", timeout_s=deadline - time.monotonic())
                    on_failure.pop_all()
                return
            except local.Unreachable:
                if not time.monotonic() < deadline:
                    raise
            time.sleep(RETRY_S)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if data := self._data_in_use:
            data.close()
        self._transport.close()

    @cached_property
    def _data(self) -> "DataClient":
        from spinal.service.client_data import DataClient

        return DataClient(self._transport)

    @property
    def _data_in_use(self) -> "DataClient | None":
        return vars(self).get("_data")

    def status(self) -> Status:
        status = Status.model_validate_json(self._transport.request("GET", "/api/status").content)
        self._clock.sync(status.time_s)
        return status

    def wait_for(self, *states: State, timeout_s: float = 30.0) -> bool:
        """Wait for one of the states. False if the robot stopped on a fault, or the time ran out."""
        for state in set(states) - set(get_args(State)):
            raise Refused(f"unknown state '{state}'; {suggest(state, get_args(State))}")
        deadline = time.monotonic() + timeout_s
        while (state := self.status().state) not in states:
            if state in ("stopped", "holding") or time.monotonic() > deadline:
                return False
            time.sleep(POLL_S)
        return True

    def wait_while(self, *states: State, timeout_s: float = 30.0) -> Status:
        """Wait until the robot leaves these states or awaits support, or the time runs out.

        Return the last status.
        """
        deadline = time.monotonic() + timeout_s
        while (status := self.status()).state in states and not status.awaits_support:
            if time.monotonic() > deadline:
                break
            time.sleep(POLL_S)
        return status

    def telemetry(self, hz: float = 25.0) -> Generator[Status, None, None]:
        """Yield statuses, up to 50 a second. A loop that is slower than that gets the newest each time."""
        if not 0 < hz <= 50:
            raise Refused(f"hz: {hz:g} should be above 0 and at most 50")
        with closing(self._transport.newest_statuses(hz)) as messages:
            for message in messages:
                yield Status.model_validate_json(message)

    def read_state(self) -> "RobotState":
        """Return the robot's state after the newest tick of the servo."""
        return self._data.read_state()

    def measure(self, after_tick: int = -1) -> "MeasuredState":
        """Return the newest state with its time, and the readings of the last second after a tick."""
        return self._data.measure(after_tick)

    def describe(self) -> RobotDescription:
        """Return the robot's joints and its URDF. The first call waits while the model is read."""
        response = self._transport.request("GET", "/api/robot", timeout=LOAD_TIMEOUT_S)
        return RobotDescription.model_validate_json(response.content)

    def states(self, hz: float | None = None) -> Generator["RobotState", None, None]:
        """Yield states as the servo ticks, or at this rate. A slower loop gets the newest each time."""
        return self._data.states(hz)

    def feed(self, name: str, values: "ArrayLike", age_s: float = 0.0) -> bool:
        """Give an outside signal its newest values, as `Connection.feed` does. It needs no lease.

        False if they were dropped, because the service is opening its devices.
        """
        called_s = time.monotonic()
        return self._data.feed(name, values, age_s, called_s)

    def send(
        self,
        position: "Targets" = None,
        velocity: "Targets" = None,
        torque: "Targets" = None,
        dt_s: float | None = None,
        *,
        age_s: float = 0.0,
    ) -> bool:
        """Give the running stream targets, as `Connection.send` does.

        False if they were dropped, because they came too late or no stream was running.
        """
        lease = self._require_lease("send")
        targets = {"position": position, "velocity": velocity, "torque": torque}
        return self._data.send(lease, targets, dt_s, age_s)

    def estop(self) -> None:
        """Damp now, then disable. It latches until `reset`, and needs no lease."""
        if self._transport.is_remote:
            return self._stop("estop")
        local.stop_directly(self._folder, "estop", self._lease)
        with suppress(local.Unreachable):  # the servo has it; this only waits until the status shows it
            self._stop("estop")
        return None

    def stop(self) -> None:
        """Come to rest under control, then disable. It needs no lease, and ends anyone else's."""
        self._stop("stop")

    def _stop(self, action: str) -> None:
        headers = {**self._lease_header(), "Spinal-Sender": quote(local.own_name())}
        self._read_reply(self._transport.request("POST", f"/api/{action}", headers=headers))

    def reset(self) -> None:
        """Go from `stopped` to `idle`. It moves nothing, and ends anyone else's lease."""
        self._post("reset", lease=self._lease, holder=local.own_name(), sent_s=self._now_s())

    def confirm_support(self) -> None:
        """Say that the stopping robot is held, so that its policy can let go."""
        self._post("support", sent_s=self._now_s())

    @contextmanager
    def commanding(self, holder: str | None = None) -> Iterator[Self]:
        """Hold the lease. A lease that is lost is never taken again unasked. The end drops the command.

        If an exception ends it, a stream that this client sent targets to has lost its sender.
        """
        self._clock.reset()
        lease = self._lease = self._post("lease", holder=holder or local.own_name()).lease
        done = threading.Event()
        renewer = threading.Thread(target=self._renew, args=(lease, done), daemon=True)
        renewer.start()
        has_failed = True
        try:
            yield self
            has_failed = False
        except SystemExit as end:
            has_failed = bool(end.code)
            raise
        finally:
            done.set()
            self._lease = None
            if lease and (data := self._data_in_use):
                with suppress(Refused, local.Unreachable):
                    data.end_sending(lease, has_failed)
            with suppress(Refused, local.Unreachable):  # then it runs out
                self._post("release", lease=lease)
            renewer.join()

    def _renew(self, lease: str | None, done: threading.Event) -> None:
        while not done.wait(RENEW_S):
            with suppress(Refused, local.Unreachable):  # the next request says so
                self._post("lease", lease=lease)

    def arm(self, at_rest: bool = False) -> None:
        """From `idle`: enable the drives and ramp to the default pose."""
        self._post_with_lease("arm", at_rest=at_rest)

    def start(self) -> None:
        """From `ready`: run the policy."""
        self._post_with_lease("start")

    def command(self, *values: float, **named: float) -> bool:
        """Set the command, as `Connection.command` does. False if it came too late to count."""
        return self.relay_command(values, named, 0.0)

    def relay_command(self, values: Sequence[float], named: Mapping[str, float], age_s: float) -> bool:
        """Set a command that was given `age_s` ago, and which lapses that much sooner."""
        numbers = [_finite_number("command", value) for value in values]
        by_name = {name: _finite_number(f"command: {name}", value) for name, value in named.items()}
        try:
            self._post_with_lease(
                "command", _finite_number("command: age_s", age_s), values=numbers, named=by_name
            )
        except Denied as denied:
            if denied.code != "stale":
                raise
            return False
        return True

    def switch(self, policy: str) -> None:
        """Make another policy the active one, also while running."""
        self._post_with_lease("switch", policy=policy)

    def unload(self, policy: str) -> None:
        """Forget a policy that is not active."""
        self._post_with_lease("unload", policy=policy)

    def load(self, path: Path | str, name: str | None = None, *, replace: bool = False) -> str:
        """Upload a policy file, and return its name once it is loaded. A bad one changes nothing.

        A name that another policy has is refused, unless `replace` is true.
        """
        path = Path(path)
        name = name or path.stem
        check_policy_name(name)
        route = f"/api/policies/{quote(name)}{'?replace=true' if replace else ''}"
        self._require_lease("load")
        with refusing_file_errors(path, "read"), path.open("rb") as file:
            headers = self._lease_header()
            self._read_reply(
                self._transport.request("PUT", route, content=file, headers=headers, timeout=LOAD_TIMEOUT_S)
            )
        return name

    def tune(
        self,
        *,
        kp: float | Mapping[str, float] | None = None,
        kd: float | Mapping[str, float] | None = None,
        scale: float | Mapping[str, float] | None = None,
        low_pass: float | Mapping[str, float] | None = None,
        joints: str | Sequence[str] | None = None,
        reset: bool = False,
        save: Path | str | None = None,
    ) -> dict[str, dict[str, float]]:
        """Tune the active policy, as `Connection.tune` does. `save` is a new file on this computer.

        Only a change needs the lease.
        """
        if save is not None:
            refuse_unless_new(Path(save))
        given = {"kp": kp, "kd": kd, "scale": scale, "low_pass": low_pass}
        values = {key: _tuned_value(key, value) for key, value in given.items() if value is not None}
        if values or reset:
            patterns = None if joints is None else [joints] if isinstance(joints, str) else list(joints)
            self._post_with_lease("tune", **values, joints=patterns, reset=reset)
        if save is not None:
            self._download("/api/tuned", Path(save), timeout=LOAD_TIMEOUT_S)
        return self.status().tuning

    def recordings(self) -> list[RecordingInfo]:
        """List the service's recordings, newest first."""
        return TypeAdapter(list[RecordingInfo]).validate_json(
            self._transport.request("GET", "/api/recordings").content
        )

    def fetch(self, name: str | None = None, to: Path | str = ".") -> Path:
        """Copy a recording, by default the newest, to a new file or into a folder. It is whole or absent."""
        name = name or next((each.name for each in self.recordings()), None)
        if name is None:
            raise Denied("missing", "the service has no recording yet")
        target = Path(to, Path(name).name) if Path(to).is_dir() else Path(to)
        if target.exists():
            raise Refused(f"{target}: exists already; give another path")
        self._download(f"/api/recordings/{quote(name, safe='')}", target)
        return target

    def _download(self, route: str, target: Path, **options: Any) -> None:
        draft = target.with_name(f".spinal-{secrets.token_hex(6)}")
        with ExitStack() as stack, refusing_file_errors(target, "written"), draft.open("xb") as file:
            stack.callback(draft.unlink, missing_ok=True)
            response = self._transport.request("GET", route, stream=True, **options)
            stack.callback(response.close)
            try:
                file.writelines(response.iter_bytes())
            except httpx.TransportError as error:
                raise self._transport.unreachable(error) from None
            file.flush()
            os.fsync(file.fileno())
            draft.rename(target)

    def _lease_header(self) -> Mapping[str, str]:
        return {"Spinal-Lease": self._lease} if self._lease else {}

    def _require_lease(self, action: str) -> str:
        if (lease := self._lease) is None:
            raise Denied("lease", f"{action}: needs the lease; call it inside `with client.commanding():`")
        return lease

    def _post_with_lease(self, action: str, age_s: float = 0.0, /, **fields: object) -> None:
        self._require_lease(action)
        self._post(action, lease=self._lease, sent_s=self._now_s() - age_s, **fields)

    def _post(self, action: str, **fields: object) -> Reply:
        return self._read_reply(self._transport.request("POST", f"/api/{action}", json=fields))

    def _read_reply(self, response: httpx.Response) -> Reply:
        reply = Reply.model_validate_json(response.content)
        self._clock.sync(reply.time_s)
        return reply

    def _now_s(self) -> float:
        """Return the service's time. Without a lease no renewals keep it fresh, so this asks anew."""
        if self._lease is None:
            self._clock.reset()
            self.status()
        return self._clock.now_s()


def _tuned_value(key: str, value: float | Mapping[str, float]) -> object:
    """Return a value as JSON can carry it."""
    if isinstance(value, Mapping):
        return {name: _tuned_value(key, each) for name, each in value.items()}
    return _finite_number(f"tune: {key}", value)


def _finite_number(what: str, value: float) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(value)):
            return number
    raise Denied("invalid", f"{what}: give a finite number for each value, not {value!r:.40}")
