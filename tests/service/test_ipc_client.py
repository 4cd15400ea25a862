"""The web process asks the supervisor for statuses only while somebody reads them."""

import asyncio
from contextlib import ExitStack

import pytest

from spinal.common.processes import is_readable
from spinal.service.ipc import make_ipc_sockets
from spinal.service.web import ipc_client
from spinal.service.web.ipc_client import IpcClient


@pytest.fixture
def ends():
    """The supervisor's socket for statuses, and the web process's client."""
    with ExitStack() as stack:
        supervisor_ends, web_ends = make_ipc_sockets(stack)
        yield supervisor_ends.statuses, IpcClient(web_ends)


def was_asked(supervisor):
    return is_readable(supervisor.fileno()) and bool(supervisor.recv(1))


def publish(supervisor, ipc, text):
    supervisor.send(text.encode())
    ipc._read_statuses()


def test_statuses_are_asked_for_as_long_as_there_is_a_subscriber(ends):
    (supervisor, ipc), seen = ends, []
    publish(supervisor, ipc, "unasked")
    assert not was_asked(supervisor)
    ipc.subscribe(seen.append)
    for text in ("first", "second"):
        assert was_asked(supervisor)
        assert not was_asked(supervisor)
        publish(supervisor, ipc, text)
    assert was_asked(supervisor)
    ipc.subscribers.clear()
    publish(supervisor, ipc, "last")
    assert not was_asked(supervisor)
    assert seen == ["first", "second"]


@pytest.mark.parametrize(("answers", "wait_s", "expected"), [(True, 600, "new"), (False, 0, "old")])
def test_a_reader_gets_a_new_status_unless_the_supervisor_stalls(
    ends, monkeypatch, answers, wait_s, expected
):
    supervisor, ipc = ends
    monkeypatch.setattr(ipc_client, "SILENT_S", 600)
    monkeypatch.setattr(ipc_client, "STATUS_WAIT_S", wait_s)
    publish(supervisor, ipc, "old")
    ipc._status_received_s -= 0.1

    async def read():
        reading = asyncio.create_task(ipc.status_text())
        await asyncio.sleep(0)
        assert was_asked(supervisor)
        if answers:
            publish(supervisor, ipc, "new")
        return await reading

    assert asyncio.run(read()) == expected
