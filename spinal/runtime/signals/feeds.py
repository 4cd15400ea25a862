"""Carries the values of outside signals from the program that feeds them to the policies' processes.

Nobody takes a lock. A feeder fills a spare buffer and then names it the newest, so one that is killed midway
leaves the last value whole. A checksum tells the reader if a buffer changed while it was copied.
"""

import json
import math
import struct
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spinal.common.errors import Refused, suggest
from spinal.common.libc import NEVER, SECOND, fence
from spinal.common.records import Floats, field_view, get_text, put_text, shared_zeros
from spinal.policies.pipeline.io import ABSURD, PolicyIO
from spinal.policies.spec.height_scan import HeightScan
from spinal.policies.spec.observation_terms import MAX_OBSERVATION
from spinal.policies.spec.outside_signals import SimulatedSource
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.runtime.loop.memory.freshness import CHANNELS
from spinal.runtime.loop.memory.servo import Servo

BUFFERS = 3
READ_TRIES = 4 * BUFFERS
DECLARATION_BYTES = 8192
QUICKLY_CHECKED = 1024  # values, past which numpy is quicker even with cold caches
OLDEST_S = 86_400.0
_DOUBLE = np.dtype(np.float64)
_NUMBERS = (float, int, np.floating, np.integer)
_STAMP, _CHECKSUM = struct.Struct("q"), struct.Struct("<I")  # before and after the values
_WHOLE = zlib.crc32(_CHECKSUM.pack(0))  # the CRC of any bytes that end with their own CRC


class FedSignal(NamedTuple):
    """One channel, as the policies that share it declare it."""

    channel: int
    shape: tuple[int, ...]
    sim: SimulatedSource | HeightScan | None
    max_age_ms: float  # the shortest of its policies


def _words(count: int) -> memoryview:
    """Allocate shared integers. A memoryview is several times quicker to index than an array."""
    return shared_zeros(count, np.int64).data


class Feeds:
    """The outside signals of a connection. Any of its threads and forked processes may feed them."""

    def __init__(self, servo: Servo) -> None:
        self._servo, self._stamps = servo, servo.mailbox.signal_ns.data
        self._step_due_ns = field_view(servo.exchange, "due_ns")
        size = _STAMP.size + 8 * min(len(servo.io.signals), MAX_OBSERVATION) + _CHECKSUM.size
        memory = shared_zeros((CHANNELS, BUFFERS, size), np.uint8, populated=False)
        self._buffers = [[buffer.data for buffer in channel] for channel in memory]
        self._newest, self._newest_ns, self._silenced, self._taken_over = (_words(CHANNELS) for _ in range(4))
        # Shared, so that a process that was forked earlier learns of the signals of a later policy.
        self._declarations = shared_zeros((CHANNELS, DECLARATION_BYTES), np.uint8, populated=False)
        self._edits = _words(1)  # odd while the declarations change
        self._signals: dict[str, FedSignal] = {}
        self._edits_seen = 0
        # These two are only of the process that loads policies.
        self._specs: dict[int, PolicySpec] = {}
        self._channels: dict[tuple[str, tuple[int, ...]], int] = {}

    @property
    def signals(self) -> Mapping[str, FedSignal]:
        """The declared signals by name. It is a new object after each change."""
        if (edits := self._edits[0]) != self._edits_seen and edits % 2 == 0:
            fence()
            texts = [get_text(row) for row in self._declarations]
            fence()
            if self._edits[0] == edits:
                self._signals, self._edits_seen = _parsed(texts), edits
        return self._signals

    @property
    def next_step_ns(self) -> int:
        """When the active policy's next step is due. It is in the past while none runs."""
        return int(self._step_due_ns[()])

    def attach(self, number: int, spec: PolicySpec) -> None:
        """Give an installed policy its channels. `refuse_conflicts` must have passed it."""
        keys = [(name, spec.shape_of(name)) for name in spec.signals]
        if len(self._channels.keys() | keys) > CHANNELS:
            raise Refused(f"signals: a connection carries {CHANNELS} at most; unload a policy that has some")
        rules = self._servo.profiles[number % len(self._servo.profiles)].stale
        for rule, key in enumerate(keys):
            if key not in self._channels:
                self._channels[key] = channel = min(set(range(CHANNELS)).difference(self._channels.values()))
                self._stamps[channel] = self._newest_ns[channel] = -NEVER
                self._silenced[channel] = self._taken_over[channel] = 0
            rules.channels[rule] = self._channels[key]
        if keys:
            self._specs[number] = spec
            self._publish()

    def detach(self, number: int) -> None:
        """Free the channels that only this policy used."""
        if self._specs.pop(number, None):
            self._publish()

    def _publish(self) -> None:
        sources: dict[tuple[str, tuple[int, ...]], Any] = {}
        ages_ms: dict[str, float] = {}
        for spec in self._specs.values():
            for name, signal in spec.signals.items():
                key, source = (name, spec.shape_of(name)), signal.simulated_source(name)
                sources[key] = source.model_dump() if source else sources.get(key)
                ages_ms[name] = min(signal.max_age_ms, ages_ms.get(name, math.inf))
        self._channels = {key: channel for key, channel in self._channels.items() if key in sources}
        declared = {channel: [*key, sources[key], ages_ms[key[0]]] for key, channel in self._channels.items()}
        self._edits[0] += 1
        fence()
        for channel, row in enumerate(self._declarations):
            put_text(row, json.dumps(declared[channel]) if channel in declared else "")
        fence()
        self._edits[0] += 1

    def find(self, name: str) -> FedSignal:
        signals = self.signals
        if isinstance(name, str) and (signal := signals.get(name) or signals.get(name.strip().lower())):
            return signal
        advice = suggest(str(name), signals) if signals else "declare it under signals in the policy's spec"
        raise Refused(f"unknown signal {name!r:.80}; {advice}")

    def feed(self, name: str, values: ArrayLike, now_ns: int, age_s: float = 0.0) -> None:
        """Check and store a program's value. From then on, the simulator leaves this signal to it."""
        signal = self.find(name)
        content = _checked(name, signal.shape, values)
        if not (isinstance(age_s, _NUMBERS) and 0 <= age_s <= OLDEST_S):
            raise Refused(f"feed {name}: age_s is {age_s!r:.60}; give 0 to {OLDEST_S:,.0f} seconds")
        self._taken_over[signal.channel] = 1
        self._write(signal.channel, content, now_ns - int(float(age_s) * SECOND))

    def feed_simulated(self, name: str, values: Floats, now_ns: int) -> None:
        """Check and store the simulator's value, unless a program feeds this signal."""
        signal = self.find(name)
        if not self._taken_over[signal.channel]:
            self._write(signal.channel, _checked(name, signal.shape, values), now_ns)

    def silence(self, name: str | None, silenced: bool) -> None:
        """Drop the values of one signal or of all, as a simulated fault."""
        for channel in range(CHANNELS) if name is None else [self.find(name).channel]:
            self._silenced[channel] = int(silenced)

    def _write(self, channel: int, values: bytes, measured_ns: int) -> None:
        content = _STAMP.pack(measured_ns) + values
        content += _CHECKSUM.pack(zlib.crc32(content))
        size = len(content)
        # No call until the fence, so Python lets no other thread in. A value that was overtaken is dropped.
        if measured_ns >= self._newest_ns[channel] and not self._silenced[channel]:
            spare = (self._newest[channel] + 1) % BUFFERS
            self._buffers[channel][spare][:size] = content
            self._newest[channel], self._newest_ns[channel] = spare, measured_ns
            fence()  # the servo asks for a step as soon as it sees the time
            if measured_ns > self._stamps[channel]:
                self._stamps[channel] = measured_ns

    def read(self, channel: int, values: memoryview, not_before_ns: int) -> bool:
        """Copy the newest whole value into these bytes. False if none was measured since that time."""
        end = _STAMP.size + len(values)
        for attempt in range(READ_TRIES):
            buffer = self._buffers[channel][(self._newest[channel] - attempt) % BUFFERS]
            content = bytes(buffer[: end + _CHECKSUM.size])
            if zlib.crc32(content) == _WHOLE and _STAMP.unpack_from(content)[0] >= not_before_ns:
                values[:] = content[_STAMP.size : end]
                return True
        return False


class FedInputs:
    """Writes a policy's outside signals before each of its steps, which the servo asks for only if fresh."""

    def __init__(self, feeds: Feeds, slot: int, rules_by_name: Mapping[str, int], servo: Servo) -> None:
        rules = servo.profiles[slot].stale  # filled once the policy has passed its trial
        self._channels, self._max_ages_ns = rules.channels.data, rules.max_age_ns.data
        self._is_scan = rules.is_scan.data  # the robot halts on the last scan, however old
        # Views that need no numpy, whose calls are slow after a sleep has left the caches cold.
        self._feeds, self._requested_ns = feeds, field_view(servo.status.policy, "requested_ns")
        self._inputs = [
            (name, rule, getattr(servo.io, name).data.cast("B")) for name, rule in rules_by_name.items()
        ]
        self._spare = memoryview(bytearray(max(len(values) for _, _, values in self._inputs)))

    def rehearse(self) -> None:
        """Warm the processor's caches by reading each signal, without keeping it."""
        for _, rule, values in self._inputs:
            self._read(rule, self._spare[: len(values)])

    def _read(self, rule: int, values: memoryview) -> bool:
        not_before_ns = -NEVER if self._is_scan[rule] else self._requested_ns[()] - self._max_ages_ns[rule]
        return self._feeds.read(self._channels[rule], values, not_before_ns)

    def __call__(self, _: PolicyIO) -> None:
        for name, rule, values in self._inputs:
            if not self._read(rule, values):
                raise RuntimeError(f"the signal {name} has no whole value; feed it from one process only")


def _parsed(texts: list[str]) -> dict[str, FedSignal]:
    signals = {}
    for channel, text in enumerate(texts):
        if text:
            name, shape, sim, max_age_ms = json.loads(text)
            source = sim and (HeightScan if "convention" in sim else SimulatedSource)(**sim)
            signals[name] = FedSignal(channel, tuple(shape), source, max_age_ms)
    return signals


def _checked(name: str, shape: tuple[int, ...], values: ArrayLike) -> bytes:
    """Return the values as doubles, row after row."""
    # Each call of numpy is slow after a sleep, so the usual array is checked without one.
    size = math.prod(shape)
    if type(values) is np.ndarray and values.dtype is _DOUBLE and values.shape in (shape, (size,)):
        content = values.tobytes()
        if size <= QUICKLY_CHECKED and math.hypot(*memoryview(content).cast("d")) < ABSURD:
            return content
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:  # rows of different lengths, or a tensor on a GPU
        raise Refused(f"feed {name}: is no array ({error!s:.200}); give the shape {list(shape)}") from None
    if array.dtype.kind not in "fiub":
        raise Refused(f"feed {name}: should be numbers in the shape {list(shape)}, not {values!r:.60}")
    # Flat values are taken row after row, and a batch of one is unwrapped. A transposed array is refused.
    if array.shape not in (shape, (1, *shape)) and not (array.ndim <= 1 and array.size == size):
        raise Refused(f"feed {name}: has the shape {list(array.shape)}; give the shape {list(shape)}")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise Refused(f"feed {name}: has masked values; give a measured value for each")
    doubles = array.astype(np.float64, order="C").ravel()  # a copy, which the caller cannot change any more
    if not np.abs(doubles).max() < ABSURD:
        index = int(np.argmin(np.abs(doubles) < ABSURD))
        place = [int(each) for each in np.unravel_index(index, shape)]
        raise Refused(
            f"feed {name}: value {place} is {doubles[index]:g}; give finite numbers below {ABSURD:g}"
        )
    return doubles.tobytes()
