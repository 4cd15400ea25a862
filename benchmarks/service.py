"""Times the loop and the e-stop while the service has clients, which share the robot's cores."""

import asyncio
import contextlib
import http.client
import json
import multiprocessing
import random
import socket
import threading
import time
from contextlib import ExitStack, contextmanager

import numpy as np
from loop_rate_limiters import RateLimiter
from websockets.asyncio.client import connect

import spinal
from benchmarks.loop import STEP_NS, TICK_NS
from benchmarks.safety.stops import start_standalone
from benchmarks.support import peers
from benchmarks.support.responder import Responder
from benchmarks.support.timing import now_ns, paced, percentiles
from spinal.common.processes import name_process
from spinal.service.folder import read_token, service_folder
from testkit.bus_log import BusLog
from testkit.processes import Process
from testkit.sized_robots import make_policy, make_robot

STREAMS, STATUS_HZ, COMMANDS_HZ = 20, 50, 500
FLOODERS = 16  # connections of each kind
TRIALS, WATCH_S = 100, 10
_FORK = multiprocessing.get_context("fork")


async def _clients(url, token, lease, counts):
    """Open many status streams. One of them never reads, and one also sends commands."""
    uri = f"{url.replace('http', 'ws')}/api/stream?hz={STATUS_HZ}"
    options = {"subprotocols": ["spinal", f"token.{token}"], "proxy": None, "ping_interval": None}
    stalled, commander, *others = [await connect(uri, **options) for _ in range(STREAMS)]
    stalled.transport.pause_reading()

    async def read(stream):
        async for message in stream:
            if message.startswith('{"type":"status"'):
                counts[0] += 1
            else:
                counts[1] += message.endswith('"problem":null}')

    async def command():
        began = time.monotonic()
        for number in range(1 << 30):
            await asyncio.sleep(began + number / COMMANDS_HZ - time.monotonic())
            order = {"action": "command", "id": number, "lease": lease, "velocity": [0.3, 0, 0]}
            await commander.send(json.dumps(order | {"sent_s": now_ns() / 1e9}))

    await asyncio.gather(command(), *map(read, [commander, *others]))


def _flood(address, token, recording):
    """Flood the service: requests with and without the token, tiny frames, reconnections and a download."""
    head = "HTTP/1.1\r\nHost: localhost\r\n"
    known = f"{head}Authorization: Bearer {token}\r\n"
    upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    upgrade += f"Sec-WebSocket-Key: {'A' * 22}==\r\n"

    def drain(connection):
        with contextlib.suppress(OSError):
            while connection.recv(1 << 20):
                pass

    def pour(opening, repeated):
        while True:
            with contextlib.suppress(OSError), socket.create_connection(address) as connection:
                connection.sendall(opening.encode())
                connection.recv(1 << 16)
                if repeated:
                    threading.Thread(target=drain, args=[connection], daemon=True).start()
                while repeated:
                    connection.sendall(repeated * 1000)

    requests = [f"GET /api/status {head}\r\n", f"GET /api/status {known}\r\n"] * FLOODERS
    kinds = [(each, each.encode()) for each in [*requests, f"GET /api/recordings/{recording} {known}\r\n"]]
    kinds += [(requests[0], b"")] * FLOODERS
    kinds += [(f"GET /api/stream {known}{upgrade}\r\n", b"\x81\x82\0\0\0\0{}")] * FLOODERS
    for kind in kinds:
        threading.Thread(target=pour, args=kind, daemon=True).start()
    threading.Event().wait()


@contextmanager
def beside(work):
    """Run `work` in another process during the block."""
    process = _FORK.Process(target=lambda: (name_process("clients"), work()))
    process.start()
    try:
        time.sleep(1)
        yield
        assert process.is_alive()
    finally:
        process.kill()
        process.join()


def bring_up(client):
    if client.wait_while("damping").state == "stopped":
        client.reset()
    assert client.wait_for("idle", timeout_s=240), client.status()
    client.arm()
    assert client.wait_for("ready"), client.status()
    client.start()
    assert client.wait_for("running"), client.status()


def _watch(client, service, counts):
    """Watch the service for a while. Return that span of time, and its rates, processor use and memory."""
    own = [
        service.find_processes().processes["spinal"],
        *service.processes["spinal"].children(recursive=True),
    ]

    def totals():
        loop, used = client.status().loop, dict.fromkeys([False, True], 0.0)
        for each in own:
            used[each.name() == "spinal-api"] += sum(each.cpu_times()[:2])
        return np.array([*used.values(), *counts, loop.missed_ticks, loop.late_policy_steps])

    before, began_ns = totals(), now_ns()
    time.sleep(WATCH_S)
    ended_ns, change = now_ns(), totals() - before
    assert client.status().state == "running", client.status()
    rates = ("cores_but_api", "api_cores", "statuses_hz", "commands_hz")
    figures = dict(zip(rates, (change[:4] / WATCH_S).round(3).tolist(), strict=True))
    memory_mb = round(sum(each.memory_full_info().pss for each in own) / 1e6)
    figures |= {"missed_ticks": int(change[4]), "late_steps": int(change[5]), "memory_mb": memory_mb}
    return (began_ns, ended_ns), figures


def _loop_in(recording, span):
    """Return the loop's timing within a span of a recording."""
    ticks = recording.ticks[(recording.ticks["time_ns"] > span[0]) & (recording.ticks["time_ns"] < span[1])]
    stepped, periods = np.isin(ticks["time_ns"], recording.steps["asked_ns"]), np.diff(ticks["time_ns"])
    steps = recording.steps[np.isin(recording.steps["asked_ns"], ticks["time_ns"])]
    busy_ns = dict(zip(recording.ticks["time_ns"].tolist(), recording.ticks["busy_ns"].tolist(), strict=True))
    paths = [step["time_ns"] - step["asked_ns"] + busy_ns[step["time_ns"]] for step in steps]
    rate_error = {"rate_error_percent": round(100 * abs(TICK_NS / periods.mean() - 1), 4)}
    return {
        "tick": percentiles(ticks["busy_ns"][~stepped]),
        "whole_path": percentiles(paths),
        "period_error": percentiles(abs(periods - TICK_NS)) | rate_error,
    }


def _peers(folder, robot):
    """Time the peers of `benchmarks.loop`, beside the same clients and the running service."""

    def period_error(wait):
        return percentiles(abs(np.diff([wait() or now_ns() for _ in range(2000)]) - TICK_NS))

    with ExitStack() as stack:
        responder, targets = Responder(len(robot.buses), stack), [0.1] * len(robot.joints)
        drives = peers.DamiaoMotor(robot, responder.host_sockets, stack)
        tick = paced(lambda: (drives.read(), drives.write(targets)), TICK_NS, 2000, responder.reply)
        path = paced(peers.HandWritten(drives, folder / "network.onnx").step, STEP_NS, 150, responder.reply)
    return {
        "damiao_motor_tick": percentiles(tick),
        "hand_written_path": percentiles(path),
        "efferent_period_error": period_error(peers.Efferent(None, 12, 1000).runner(None)._pace),
        "rate_limiter_period_error": period_error(RateLimiter(1000, warn=False).sleep),
    }


def _estops(client, address, headers, simulated, reconnects):
    """Time e-stops from before the request, or its connection, to the last drive's first damping frame."""
    robot, frames, clock = simulated
    delays, connection, armed = [], http.client.HTTPConnection(*address), time.monotonic()
    for _ in range(TRIALS):
        connection.request("GET", "/health", headers=headers)
        connection.getresponse().read()
        if reconnects:
            connection.close()
        skip_bytes, clock.logging = frames.stat().st_size, True
        time.sleep(random.uniform(0.03, 0.05))  # any phase of the policy's period
        since = time.time()
        connection.request("POST", "/api/estop", headers=headers)
        connection.getresponse().read()
        time.sleep(0.02)
        clock.logging = False
        assert client.wait_while("damping").stop_cause == "estop", client.status()
        client.reset()
        bus_log = BusLog(frames, robot, skip_bytes)
        assert all(bus_log.kinds(name)[:2] == ["stiff", "damp"] for name in robot.joints)
        delays.append(1000 * bus_log.stop_delay(since))
        time.sleep(max(0, armed + 0.8 - time.monotonic()))  # or the next arm is taken for a held button
        bring_up(client)
        armed = time.monotonic()
    p50, p99, worst = np.percentile(delays, [50, 99, 100]).round(2).tolist()
    return {"p50_ms": p50, "p99_ms": p99, "worst_ms": worst, "trials": len(delays)}


def service(folder):
    robot = make_robot(folder, 12, 4, {"ramp_s": 0.01, "damping_s": 0.05})
    policy, frames, figures, spans = make_policy(folder, 12), folder / "frames.log", {}, {}
    counts = _FORK.RawArray("q", 2)
    with ExitStack() as stack:
        simulator, served = start_standalone(robot, folder, frames, stack)
        process = stack.enter_context(Process("serve", served.path, policy.path, "--port", 0))
        url, token = process.first_line()["url"], read_token(service_folder() / "token")
        address, client = ("127.0.0.1", int(url.rpartition(":")[2])), stack.enter_context(spinal.Client())
        assert client.wait_for("idle", timeout_s=240)
        lease = stack.enter_context(client.commanding())._lease
        headers = {"Authorization": f"Bearer {token}", "Spinal-Lease": lease}
        simulated = robot, frames, simulator.world.clock
        bring_up(client)
        spans["quiet"], figures["quiet"] = _watch(client, process, counts)
        with beside(lambda: asyncio.run(_clients(url, token, lease, counts))):
            spans["loaded"], figures["loaded"] = _watch(client, process, counts)
            figures |= _peers(folder, robot)
            name = client.status().recording
            with beside(lambda: _flood(address, token, name)):
                spans["flooded"], figures["flooded"] = _watch(client, process, counts)
            time.sleep(0.5)  # for the recorder
            recording = spinal.load_recording(client.fetch(name, folder))
            figures["loaded_estop"] = _estops(client, address, headers, simulated, reconnects=True)
            with beside(lambda: _flood(address, token, name)):
                figures["flooded_estop"] = _estops(client, address, headers, simulated, reconnects=False)
    for load, span in spans.items():
        figures |= {f"{load}_{key}": value for key, value in _loop_in(recording, span).items()}
    return figures


def targets(found):
    """Yield the service's figures that have targets, in the form of `benchmarks.__main__.targets`."""

    def ratio(peer, ours, key):
        return round(found[peer][key] / found[f"loaded_{ours}"][key], 2)

    yield "served_tick", ratio("damiao_motor_tick", "tick", "p50_us"), 6, None
    yield "served_tick_p99", ratio("damiao_motor_tick", "tick", "p99_us"), 4, None
    yield "served_whole_path", ratio("hand_written_path", "whole_path", "p50_us"), 2, None
    yield "served_whole_path_p99", ratio("hand_written_path", "whole_path", "p99_us"), 2, None
    pacers = ("efferent_period_error", "rate_limiter_period_error")
    yield "served_period_error_p99", min(ratio(peer, "period_error", "p99_us") for peer in pacers), 2, None
    yield "served_rate_error_percent", found["loaded_period_error"]["rate_error_percent"], None, 0.05
    yield "served_cores_but_api", found["loaded"]["cores_but_api"], None, 0.25
    yield "served_memory_mb", found["loaded"]["memory_mb"], None, 450
    for load in ("loaded", "flooded"):
        yield f"{load}_estop_p99_ms", found[f"{load}_estop"]["p99_ms"], None, 10
