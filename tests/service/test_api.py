"""The API over real sockets: who gets in, the limits, the client and `spinal ctl`."""

import asyncio
import json
import re
import socket
import stat
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Frame, Opcode
from websockets.sync.client import connect

import spinal
from spinal.cli.main import app
from spinal.service import limits
from spinal.service.addresses import Listen, open_listening_sockets
from spinal.service.web.turns import TurnQueue
from testkit.turntable import swaying_policy

RELEASED_SCHEMAS = """
    Arm Choice Command Health Joint LeaseRequest Leased Loop Order Problem RecordingEntry Reply Reset
    Start Status Stop Timed
"""
RELEASED_OPERATIONS = """
    arm command estop health lease load login prometheus recording recordings release reset start status
    stop support switch unload
"""


def ctl(service, *words, code=0):
    result = CliRunner().invoke(app, ["ctl", "--folder", str(service.folder), *map(str, words), "--json"])
    assert result.exit_code == code, (result.output, result.exception)
    return json.loads(result.stdout)


def stream(service, hz=0, **options):
    options = {"subprotocols": ["spinal", f"token.{service.token}"], "proxy": None} | options
    return connect(f"{service.url.replace('http', 'ws')}/api/stream?hz={hz}", **options)


def estops(service):
    return int(service.connection._servo.mailbox.estop)


def test_no_route_answers_without_the_token(service):
    described = service.anonymous.get("/openapi.json", headers=service.bearer).json()
    routes = [(method, path) for path, methods in described["paths"].items() for method in methods]
    before = estops(service)
    for method, path in [*routes, ("get", "/"), ("get", "/login"), ("get", "/openapi.json")]:
        response = service.anonymous.request(method, path, params={"token": service.token})
        assert response.status_code == 401, path
        assert service.token not in response.text, path
    for wrong in (service.token[:-1], "", "é" * 64):
        headers = {"Authorization": f"Bearer {wrong}".strip().encode()}
        assert service.anonymous.post("/api/estop", headers=headers).status_code == 401
    with pytest.raises(InvalidStatus):
        stream(service, subprotocols=["spinal"])
    assert len(routes) > 15
    assert estops(service) == before
    assert service.anonymous.get("/docs", headers=service.bearer).status_code == 404


def test_the_names_on_which_generated_clients_depend_stay(service):
    response = service.anonymous.get("/openapi.json", headers=service.bearer)
    schemas = response.json()["components"]["schemas"]
    operations = {each["operationId"] for path in response.json()["paths"].values() for each in path.values()}
    assert set(schemas) >= set(RELEASED_SCHEMAS.split())
    assert operations >= set(RELEASED_OPERATIONS.split())
    assert [name for name, schema in schemas.items() if schema["title"] != name] == []
    assert set(re.findall(r"#/components/schemas/(\w+)", response.text)) <= set(schemas)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "Robot.Example:8750", "Origin": "http://robot.example:8750"}, 200),
        ({"Host": "[::1]:9000"}, 200),
    ],
)
def test_only_its_own_names_and_its_own_page_get_in(service, headers, status):
    response = service.anonymous.get("/api/status", headers=service.bearer | headers)
    assert (response.status_code, response.headers["x-frame-options"]) == (status, "DENY")
    assert "access-control-allow-origin" not in response.headers


def test_another_page_cannot_open_the_stream(service):
    with pytest.raises(InvalidStatus):
        stream(service, origin="http://other.example")


def test_the_cookie_opens_the_page_and_never_the_api(service):
    cookie = service.anonymous.post("/api/login", headers=service.bearer).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "strict" in cookie
    assert service.token not in cookie
    assert service.anonymous.get("/").status_code != 401
    for method, path in (("GET", "/api/status"), ("POST", "/api/estop"), ("GET", "/%61pi/recordings")):
        assert service.anonymous.request(method, path).status_code == 401
    service.anonymous.cookies.clear()
    assert ctl(service, "login")["url"] == f"{service.url}/login#token={service.token}"


def test_the_folder_is_its_owners_and_serves_one_service(service, tmp_path):
    for path in (
        service.folder,
        *(service.folder / name for name in ("api.sock", "stop.sock", "targets.sock", "token")),
    ):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    tmp_path.chmod(0o755)
    for listen, words in [
        (Listen(port=0, folder=service.folder), "another service"),
        (Listen(port=0, folder=tmp_path), "chmod 700"),
        (Listen(port=service.address[1], folder=tmp_path / "new"), "another --port"),
        (Listen("0.0.0.0", 0, folder=tmp_path / "new"), "--tls-cert"),
        (Listen(port=0, tls_cert=tmp_path / "none.pem"), "PEM"),
    ]:
        with ExitStack() as stack, pytest.raises(spinal.Refused, match=words):
            open_listening_sockets(listen, stack)
    assert ctl(service, "status")["state"] == "idle"


def test_a_token_lasts_and_may_be_saved_by_any_editor(tmp_path):
    def token():
        with ExitStack() as stack:
            return open_listening_sockets(Listen(port=None, folder=tmp_path / "service"), stack).served.token

    first = token()
    (tmp_path / "service/token").write_bytes(f"\ufeff{first} \r\n\r\n".encode())
    assert token() == first
    (tmp_path / "service/token").write_text("\n")
    with pytest.raises(spinal.Refused, match="32 to 256"):
        token()


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"lease": "x", "sent_s": 1, "velocity": [NaN, 0, 0]}', 422),
        (b'{"lease": "x", "sent_s": 1, "velocity": [0, 0, 0], "hold": true}', 422),
        (rb'{"lease": "\ud800", "sent_s": 1, "velocity": [0, 0, 0], "\ud800": 1}', 422),
        (b"[" * 4000, 400),
        (b"\xff", 400),
        (b" " * 5000, 413),
        (iter([b"{}"]), 413),
    ],
    ids=["nan", "unknown", "surrogate", "deep", "binary", "large", "chunked"],
)
def test_a_bad_body_is_refused_with_a_reason(service, body, status):
    headers = service.bearer | {"Content-Type": "application/json"}
    response = service.anonymous.post("/api/command", content=body, headers=headers)
    assert (response.status_code, set(response.json())) == (status, {"code", "message"})


def test_an_estop_needs_nothing_but_the_token(service):
    headers = service.bearer | {"Spinal-Lease": "x" * 500}
    assert service.anonymous.post("/api/estop", content=b"{" * 5000, headers=headers).status_code == 200
    assert ctl(service, "status")["stop_cause"] == "estop"
    assert service.anonymous.get("/health", headers=service.bearer).status_code == 503


def test_a_local_estop_succeeds_without_the_web_process(service, tmp_path):
    (tmp_path / "stop.sock").symlink_to(service.folder / "stop.sock")
    before = estops(service)
    with spinal.Client(folder=tmp_path) as client:
        client.estop()
    assert estops(service) == before + 1


def test_the_stream_answers_requests_and_refuses_large_ones(service):
    with stream(service) as websocket:
        for message, code in [
            ('{"action": "arm", "id": 7}', "lease"),
            ("{", "invalid"),
            ('{"action": "load"}', "invalid"),
        ]:
            websocket.send(message)
            reply = json.loads(websocket.recv(5))
            assert (reply["problem"]["code"], reply["id"]) == (code, 7 if code == "lease" else None)
        websocket.send(" " * 5000)
        with pytest.raises(ConnectionClosed):
            websocket.recv(5)


@pytest.mark.parametrize("rest", ['"why": "smoke"', '"id": "a1"', '"lease": 7', '"sent_s": NaN'])
def test_a_streamed_estop_counts_whatever_else_it_holds(service, rest):
    before = estops(service)
    with stream(service) as websocket:
        websocket.send(f'{{"action": "estop", {rest}}}')
        assert json.loads(websocket.recv(5))["problem"] is None
    assert estops(service) == before + 1


def test_a_client_past_its_rate_can_still_estop(service, monkeypatch):
    monkeypatch.setattr(limits, "CONNECTION_HZ", 20)
    monkeypatch.setattr(limits, "CONNECTION_BURST", 2)
    before = estops(service)
    with stream(service) as websocket:
        for _ in range(10):
            websocket.send('{"action": "arm"}')
        websocket.send('{"action": "estop", "id": 1}')
        replies = [json.loads(websocket.recv(5)) for _ in range(11)]
    assert {reply["problem"]["code"] for reply in replies if reply["id"] is None} == {"lease", "rate"}
    assert estops(service) == before + 1
    headers = service.bearer
    with type(service.anonymous)(
        base_url=service.url, headers=headers, verify=False, trust_env=False
    ) as eager:
        assert 429 in [eager.get("/api/status").status_code for _ in range(20)]
        assert {eager.post("/api/stop").status_code for _ in range(4)} == {200}
    monkeypatch.undo()


def test_idle_connections_without_the_token_never_keep_an_estop_out(service, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONNECTIONS", 12)
    before = estops(service)
    with stream(service) as known, ExitStack() as stack:
        idle_sockets = [stack.enter_context(socket.create_connection(service.address, 5)) for _ in range(30)]
        assert idle_sockets[0].recv(1) == b""
        stack.enter_context(spinal.Client(service.url, service.token)).estop()
        known.send('{"action": "estop"}')
        assert json.loads(known.recv(5))["problem"] is None
    assert estops(service) == before + 2


def test_an_estop_overtakes_a_flood_that_came_before_it(service):
    """uvicorn alone parses all that one read gives, up to 256 kB, before it looks at another connection."""
    pong = Frame(Opcode.PONG, b"").serialize(mask=True)
    last = Frame(Opcode.TEXT, b'{"action": "release"}').serialize(mask=True)
    with stream(service) as flooder, stream(service) as other:
        flooder.socket.sendall(pong * 8000 + last)
        other.send('{"action": "estop"}')
        estop_s = json.loads(other.recv(30))["time_s"]
        flood_ended_s = json.loads(flooder.recv(30))["time_s"]
    assert 0 < estop_s < flood_ended_s - 0.02


def test_an_estop_behind_a_few_refused_messages_waits_for_no_turn(service, monkeypatch):
    before = estops(service)
    with stream(service) as websocket, monkeypatch.context() as patch:
        patch.setattr(TurnQueue, "wait", lambda _: asyncio.Event().wait())
        for _ in range(90):
            websocket.send('{"action": "load"}')
        websocket.send('{"action": "estop"}')
        assert [json.loads(websocket.recv(30)) for _ in range(91)][-1]["problem"] is None
    assert estops(service) == before + 1


def test_a_client_that_never_reads_holds_up_nobody_and_can_still_estop(service):
    before = estops(service)
    with stream(service, 50, max_queue=1, close_timeout=0) as stalled, stream(service, 50) as other:
        for _ in range(2000):  # their refusals fill its buffers
            stalled.send('{"action": "load"}')
        stalled.send('{"action": "estop"}')
        assert any(json.loads(other.recv(5))["stop_cause"] == "estop" for _ in range(500))
    assert estops(service) == before + 1


def test_a_slow_reader_gets_the_newest_status(service):
    with spinal.Client(folder=service.folder) as client:
        statuses = client.telemetry(50)
        next(statuses)
        time.sleep(0.3)
        asked_s = client.status().time_s
        assert next(statuses).time_s > asked_s - 0.15
        statuses.close()


def test_metrics_parse_and_name_each_joint(service):
    text = service.anonymous.get("/metrics", headers=service.bearer).text
    found = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert [each.labels["state"] for each in found["spinal_state"] if each.value] == ["idle"]
    assert len(found["spinal_joint_temperature_celsius"]) == 4
    assert found["spinal_ticks"][0].value > 0
    assert service.anonymous.get("/health", headers=service.bearer).json() == {"ok": True, "state": "idle"}


def test_only_recordings_can_be_fetched_and_nothing_is_overwritten(service, tmp_path):
    content = bytes(range(256)) * 1000
    service.recordings.mkdir()
    (service.recordings / "a run?.mcap").write_bytes(content)
    (service.recordings / "notes.txt").write_text("private")
    (service.recordings / "link.mcap").symlink_to(service.folder / "token")
    assert [each["name"] for each in ctl(service, "recordings")["recordings"]] == ["a run?.mcap"]
    assert ctl(service, "fetch", "-o", tmp_path)["recording"] == str(tmp_path / "a run?.mcap")
    with spinal.Client(service.url, service.token) as client:
        for name in ("link.mcap", "notes.txt", "../service/token", "\0.mcap", "a run?.mcap"):
            with pytest.raises(spinal.Refused, match=r"no recording|exists already"):
                client.fetch(name, tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


@pytest.mark.slow
def test_a_shell_user_can_do_a_whole_run_in_separate_commands(service, tmp_path):
    assert ctl(service, "arm")["state"] == "ready"
    assert ctl(service, "start")["state"] == "running"
    assert ctl(service, "command", "-0.5,0,0", "--duration", 0.2)["command"] == [-0.5, 0, 0]
    assert ctl(service, "load", swaying_policy(tmp_path / "other.onnx"))["policies"] == ["swaying", "other"]
    assert ctl(service, "switch", "other")["policy"] == "other"
    with spinal.Client(folder=service.folder) as client, client.commanding("the first"):
        with pytest.raises(spinal.Denied, match="is the active policy"):
            client.unload("other")
        client.switch("swaying")
        with spinal.Client(folder=service.folder) as second, pytest.raises(spinal.Denied, match="the first"):
            second.commanding().__enter__()
        assert ctl(service, "stop")["state"] == "idle"
        with pytest.raises(spinal.Denied, match="lease"):
            client.arm()
    assert ctl(service, "unload", "other")["policies"] == ["swaying"]
    assert ctl(service, "estop")["ok"]
    with spinal.Client(folder=service.folder) as client:  # a new process would take longer than a status does
        assert client.wait_for("stopped")
    assert ctl(service, "reset")["state"] == "idle"


def test_an_upload_keeps_its_whole_name_and_replaces_only_when_asked(service, swaying):
    names = ["x" * 120 + "_1500", "x" * 120 + "_3000", "歩行", "走行 #2?%"]
    with spinal.Client(service.url, service.token) as client, client.commanding():
        for name in names:
            client.load(swaying, name)
        with pytest.raises(spinal.Denied, match="another policy has this name") as refusal:
            client.load(swaying, "歩行")
        assert refusal.value.code == "exists"
        client.load(swaying, "歩行", replace=True)
        for name in ("..", "a/b", "歩" * 84, "two\nlines"):
            with pytest.raises(spinal.Refused, match="a policy's name"):
                client.load(swaying, name)
        assert client.status().policies == ["swaying", *names]
        for name in names:
            client.unload(name)


@pytest.mark.parametrize(
    ("sent", "shown"), [("J%C3%BCrgen%0A", "Jürgen"), ("x" * 900, "x" * 255), ("%00", "an")]
)
def test_no_senders_name_makes_an_estop_fail(service, sent, shown):
    service.anonymous.post("/api/estop", headers=service.bearer | {"Spinal-Sender": sent})
    status = service.anonymous.get("/api/status", headers=service.bearer).json()
    assert (status["stop_cause"], status["last_stop"]["by"].split()[0]) == ("estop", shown)


def test_a_client_waits_for_a_service_that_starts_after_it(service, tmp_path):
    with pytest.raises(spinal.Unreachable):
        spinal.Client(folder=tmp_path / "later", wait_s=0.01)
    threading.Timer(0.1, (tmp_path / "later").symlink_to, [service.folder]).start()
    with spinal.Client(folder=tmp_path / "later", wait_s=30) as client:
        assert client.status().state == "idle"


def test_a_bad_policy_file_changes_nothing(service, tmp_path, scripted, monkeypatch):
    (tmp_path / "junk.onnx").write_bytes(b"junk" * 20000)
    with spinal.Client(service.url, service.token) as client, client.commanding():
        for path, words in ((tmp_path / "junk.onnx", r"^junk.onnx: [^[(]*$"), (scripted, "script")):
            with pytest.raises(spinal.Denied, match=words):
                client.load(path)
        monkeypatch.setattr(limits, "MAX_UPLOAD_BYTES", 1000)
        with pytest.raises(spinal.Denied, match="limit"):
            client.load(tmp_path / "junk.onnx")
        assert client.status().policies == ["swaying"]
    assert not list(service.folder.rglob("*.onnx"))


@pytest.mark.slow
def test_tls_is_verified_and_idle_handshakes_make_way_for_an_estop(tmp_path, swaying, serving, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=robot"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make.split(), *names, "-keyout", key, "-out", cert], check=True, capture_output=True)
    with serving(tmp_path, swaying, tls_cert=cert, tls_key=key) as service:
        with spinal.Client(service.url, service.token, ca=cert) as client, client.commanding():
            assert next(client.telemetry()).state == "idle"
            assert client.load(swaying, "again") in client.status().policies
        with (
            spinal.Client(service.url, service.token) as client,
            pytest.raises(spinal.Unreachable, match="CERT"),
        ):
            client.status()
        monkeypatch.setattr(limits, "MAX_CONNECTIONS", 12)
        with ExitStack() as stack:
            idle = [stack.enter_context(socket.create_connection(service.address, 5)) for _ in range(30)]
            assert idle[0].recv(1) == b""
            stack.enter_context(spinal.Client(service.url, service.token, ca=cert)).estop()
        assert estops(service) == 1


@pytest.mark.slow
def test_help_and_the_estop_import_little(service):
    def imported(*words):
        command = [sys.executable, "-X", "importtime", "-m", "spinal", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert "spinal.service" not in imported("--help")
    before, loaded = estops(service), imported("ctl", "--folder", service.folder, "estop")
    assert not [name for name in ("httpx", "fastapi", "numpy") if name in loaded]
    assert estops(service) == before + 1
