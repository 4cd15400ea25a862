"""Targets, outside signals and states through the service's real sockets, with a robot in lockstep."""

import itertools
import json
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import spinal
from spinal.service import client_data, limits
from spinal.service.control import lease
from spinal.service.data_models import MAX_DATA_BYTES
from spinal.service.limits import cost_of
from testkit.turntable import linear_policy, write_robot

WRIST = 0  # in the robot file's order


@pytest.fixture(scope="module")
def running_service(tmp_path_factory, serving):
    """A fixed base with a stream, and a policy `fed` whose targets are the signal `goal`."""
    folder = tmp_path_factory.mktemp("data")
    stream = spinal.Stream(gravity_compensation=False, max_age_ms=1000)
    stream.save(write_robot(folder / "robot.yaml", fixed_base=True), folder / "stream.onnx")
    signals = {"goal": {"shape": [2, 2], "max_age_ms": 60_000}}
    fed = linear_policy(folder / "fed.onnx", ["goal"], np.eye(4), signals=signals)
    with serving(folder, [folder / "stream.onnx", fed], fixed_base=True) as service:
        yield service


@pytest.fixture
def client(service):
    with spinal.Client(folder=service.folder) as client:
        yield client


def bring_up(client, policy="stream"):
    client.switch(policy)
    while True:
        with suppress(spinal.Denied):  # soon after the last test's, it looks like a held button
            client.arm()
            break
        assert client.status().state == "idle"
        time.sleep(0.6)
    assert client.wait_for("ready")
    client.start()
    assert client.wait_for("running")


def await_target(client, value):
    """Wait until the wrist's target has this value."""
    states = itertools.islice(client.states(), 2000)
    assert any(abs(state.target[WRIST] - value) < 1e-4 for state in states)


def websocket(service, path="data", token=None):
    subprotocols = ["spinal", f"token.{token or service.token}"]
    return connect(f"{service.url.replace('http', 'ws')}/api/{path}", subprotocols=subprotocols, proxy=None)


def ask(channel, **request):
    channel.send(json.dumps(request))
    return json.loads(channel.recv(5))


def test_a_stream_follows_targets_in_order_by_name_and_in_rows(client):
    with pytest.raises(spinal.Denied, match="needs the lease"):
        client.send([0, 0, 0, 0])
    with client.commanding():
        assert not client.send([0, 0, 0, 0])
        bring_up(client)
        assert client.send([0.02, 0, 0, 0])
        await_target(client, 0.02)
        assert client.send({"wrist": np.float32(-0.02)}, torque={"elbow": 0.1})
        await_target(client, -0.02)
        rows = np.linspace([-0.02, 0, 0, 0], [0.01, 0, 0, 0], 5000)  # more than a socket's buffer
        assert client.send(rows, dt_s=np.float32(2e-5))
        await_target(client, 0.01)
        for arguments, cause in [
            (([0, 0, 0],), "give 4 numbers"),
            (({"wirst": 0},), "wrist"),
            (([np.nan, 0, 0, 0],), "wrist is nan"),
            ((["a"] * 4,), "only numbers"),
            ((np.zeros((70_000, 4)), None, None, 0.01), "2,097,152 at most"),
            (([[0] * 4], None, None, "soon"), "dt_s"),
        ]:
            with pytest.raises(spinal.Denied, match=cause):
                client.send(*arguments)
        assert client.read_state().target[WRIST] == pytest.approx(0.01, abs=1e-4)
        assert client.status().stream_delay_s == 0


def test_a_release_ends_a_chunk_and_latches_nothing_but_an_exception_latches(client):
    with client.commanding():
        bring_up(client)
        client.send({"wrist": np.linspace(0, 1, 5000)}, dt_s=0.002)
    settled = list(itertools.islice(client.states(50), 12))
    assert settled[-1].target[WRIST] == pytest.approx(settled[-4].target[WRIST], abs=1e-4)
    assert client.status().state == "running"
    with suppress(KeyboardInterrupt), client.commanding():
        client.send({"wrist": 0})
        raise KeyboardInterrupt
    assert client.wait_for("holding")
    assert client.status().stop_cause == "sender_lost"


@pytest.mark.parametrize("how", ["connection ends", "lease runs out"])
def test_an_arm_holds_when_its_sender_is_gone_and_not_when_another_client_is(
    service, client, how, monkeypatch
):
    with client.commanding():
        bring_up(client)
    taken = service.anonymous.post("/api/lease", json={}, headers=service.bearer).json()
    target = {"action": "send", "lease": taken["lease"], "sent_s": taken["time_s"], "position": {"wrist": 0}}
    with websocket(service) as sender:
        assert ask(sender, **target)["accepted"]
        with websocket(service) as other:
            assert ask(other, **target | {"lease": "guess"})["problem"]["code"] == "lease"
            assert ask(other, action="abort", lease="guess")["problem"]["code"] == "lease"
        assert client.wait_while("running", timeout_s=0.1).state == "running"
        if how == "lease runs out":
            monkeypatch.setattr(lease, "LEASE_S", 0.0)
            ask(sender, **target)
        else:
            sender.close()
        assert client.wait_for("holding", timeout_s=1.5)
    assert client.status().stop_cause == "sender_lost"


def test_an_arm_holds_when_a_local_sender_disconnects(client):
    with client.commanding():
        bring_up(client)
        assert client.send({"wrist": 0})
        client._data.close()
        assert client.wait_for("holding")
    assert client.status().stop_cause == "sender_lost"


def test_the_socket_for_local_targets_closes_past_its_limits(service, client, monkeypatch):
    with client._transport.open_targets_socket() as channel:
        channel._channel.sendall((2 * MAX_DATA_BYTES).to_bytes(4, "little"))
        with pytest.raises(ConnectionError):
            channel.recv()
    monkeypatch.setattr(limits, "MAX_DATA_CONNECTIONS", 0)
    with client.commanding():
        with client._transport.open_targets_socket() as channel, pytest.raises(ConnectionError):
            channel.recv()
        monkeypatch.undo()
        assert not client.send([0, 0, 0, 0])


def test_old_targets_and_those_after_anothers_stop_move_nothing(service, client):
    with client.commanding(), websocket(service) as channel:
        bring_up(client)
        now_s = ask(channel, action="time")["time_s"]
        target = {"action": "send", "lease": client._lease, "position": {"wrist": 1}, "id": 5}
        late = ask(channel, **target, sent_s=now_s - 1.1)
        assert (late["problem"]["code"], late["id"], late["accepted"]) == ("stale", 5, False)
        assert ask(channel, **target, sent_s=now_s + 60)["problem"]["code"] == "invalid"
        assert client.send({"wrist": 0})
        with spinal.Client(folder=service.folder) as other:
            other.stop()
        with pytest.raises(spinal.Denied, match=r"control was lost, because .* stopped the robot"):
            client.send({"wrist": 1})
    assert client.wait_for("idle")


def test_a_signal_needs_no_lease_and_keeps_its_age(service, client):
    with spinal.Client(service.url, service.token) as sensor, client.commanding():
        assert sensor.feed("goal", [[0, 0], [0.05, 0]])
        bring_up(client, "fed")
        await_target(client, -0.25)
        sensor.feed("goal", [0, 0, 0.9, 0], age_s=50)  # older than the last one
        for name, values, cause in [("gaol", [0], "goal"), ("goal", [0], "shape"), ("goal", None, "values")]:
            with pytest.raises(spinal.Denied, match=cause):
                sensor.feed(name, values)
        targets = [state.target[WRIST] for state in itertools.islice(client.states(50), 4)]
        assert targets == pytest.approx([-0.25] * 4, abs=1e-4)
        assert client.status().stream_delay_s is None


def test_a_reader_that_was_away_gets_a_new_state_and_no_backlog(client, monkeypatch):
    monkeypatch.setattr(client_data, "WINDOW", 8)
    states = client.states()
    first = next(states)
    while (newest := client.read_state()).tick < first.tick + 200:
        time.sleep(0.02)
    assert next(states).tick >= newest.tick
    assert not first.position.flags.writeable
    for hz in (0, -1, np.nan, "fast"):
        with pytest.raises(spinal.Denied, match="hz"):
            client.states(hz)


@pytest.mark.parametrize("path", ["data", "states"])
def test_data_needs_the_token(service, path):
    with pytest.raises(InvalidStatus):
        websocket(service, path, "x" * 64)
    with spinal.Client(service.url, "x" * 64) as client, pytest.raises(spinal.Denied, match="token"):
        client.read_state() if path == "data" else next(client.states())


def test_past_the_limits_data_is_refused_and_an_estop_is_not(service, client):
    with ExitStack() as stack:
        with websocket(service) as channel, pytest.raises(ConnectionClosed, match="1009"):
            channel.send(bytes(MAX_DATA_BYTES + 1))
            channel.recv(5)
        with pytest.raises(ConnectionClosed, match="1013"):
            for _ in range(limits.MAX_DATA_CONNECTIONS + 1):
                ask(stack.enter_context(websocket(service)), action="time")
        assert service.anonymous.post("/api/estop", headers=service.bearer).status_code == 200
    assert client.status().stop_cause == "estop"
    assert (cost_of(b""), round(cost_of(bytes(MAX_DATA_BYTES)))) == (1, 128)


@contextmanager
def slow_network(address, is_open):
    """Yield the URL of a relay that delays each reply, and holds replies back while `is_open` is clear."""

    def copy(source, target, is_reply):
        with suppress(OSError):
            while content := source.recv(1 << 16):
                if is_reply:
                    time.sleep(0.01)
                    is_open.wait()
                target.sendall(content)
            target.shutdown(socket.SHUT_RDWR)

    def relay():
        with suppress(OSError):
            while near := stack.enter_context(listener.accept()[0]):
                far = stack.enter_context(socket.create_connection(address))
                for job in ((near, far, False), (far, near, True)):
                    threading.Thread(target=copy, args=job, daemon=True).start()

    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=relay, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_on_a_slow_network_calls_do_not_wait_and_the_next_one_raises_a_refusal(service, client):
    (is_open := threading.Event()).set()
    with (
        slow_network(service.address, is_open) as url,
        spinal.Client(url, service.token) as far,
        far.commanding(),
    ):
        bring_up(far)
        assert far.send({"wrist": 0.0})
        is_open.clear()
        assert far.send({"wrist": 0.01})
        assert far.send({"wrist": 1e12})
        await_target(client, 0.01)
        is_open.set()
        with pytest.raises(spinal.Denied, match="1e\\+12"):
            for _ in range(500):
                far.send({"wrist": 0.01})
                time.sleep(0.01)
