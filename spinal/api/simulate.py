"""The simulated robot alone, for any program to drive."""

import math
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from spinal.common.errors import Refused
from spinal.common.processes import handling_stop_signals
from spinal.robot.robot_file import Robot, as_robot
from spinal.runtime.loop.faults import FAULTS, Cause
from spinal.runtime.operator.controls import check_duration
from spinal.sim_harness.emulators.factory import reset_to_factory
from spinal.sim_harness.factory_kit import plug_into_usb, require_adapters
from spinal.sim_harness.fault_injection import Fault
from spinal.sim_harness.handling.server import HandlingServer
from spinal.sim_harness.plant.miswiring import as_assembled
from spinal.sim_harness.plant.variation import Variation
from spinal.sim_harness.plant.viewer import open_viewer
from spinal.sim_harness.simulator import Simulator
from spinal.sim_harness.standalone import Endpoints, Standalone
from spinal.sim_harness.transport.frame_log import FrameLog

__all__ = ["Endpoints", "serve_simulation"]


def serve_simulation(
    robot: Robot | Path | str,
    announce: Callable[[Endpoints], None],
    *,
    folder: Path | None = None,
    interfaces: Mapping[str, str] | None = None,
    faults: Sequence[Fault | str] = (),
    frames: Path | None = None,
    view: bool = False,
    seed: int = 0,
    rope: float = 0.0,
    variation: Variation | None = None,
    release_after_s: float | None = None,
    duration_s: float | None = None,
    terminal: int | None = None,
    factory: bool = False,
) -> None:
    """Serve until a signal comes or the time is up. `announce` is called once hosts can connect.

    The robot obeys `handle`, and the same commands from the descriptor `terminal`.
    With `factory` it is a new kit: its devices have their factory settings, its motors are not plugged in,
    and each sign, zero and IMU mounting that the file only guesses is drawn from `seed`.
    """
    check_duration(duration_s)
    wiring, done = as_robot(robot), threading.Event()
    if factory:
        require_adapters(wiring, interfaces or {})
        wiring = as_assembled(wiring, seed)
    simulator = Simulator(wiring, None, faults, seed, variation, rope, handled=True)
    with ExitStack() as stack:
        show = open_viewer(simulator.plant, stack) if view else lambda: None
        log = (
            stack.enter_context(FrameLog(frames, simulator, (wiring.path, wiring.model_path)))
            if frames
            else None
        )
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spinal-sim-")))
        stack.enter_context(handling_stop_signals(lambda _: done.set()))
        standalone = Standalone(simulator, folder, stack, interfaces, log, factory)
        handling = HandlingServer(simulator, folder, stack, terminal)
        if factory:
            reset_to_factory(simulator)
            handling.commands.unplug_all()
            plug_into_usb(folder, standalone.endpoints.buses, standalone.imu)
        standalone.server.prepare()
        announce(standalone.endpoints)
        end = time.monotonic() + (duration_s or math.inf)

        def carry_on() -> bool:
            show()
            return not (done.is_set() or simulator.world.support.diverged) and time.monotonic() < end

        standalone.serve(carry_on, release_after_s, handling)
    if simulator.world.support.diverged:
        entry = FAULTS[Cause.DIVERGED]
        raise Refused(f"{wiring.model_path}: {entry.meaning}. {entry.advice}")
