"""A recording that is still being written downloads whole, as the `mcap` library judges it."""

import asyncio
import io
import itertools

import httpx
import pytest
from fastapi import FastAPI
from mcap.reader import make_reader
from mcap.stream_reader import StreamReader

import spinal
from spinal.runtime.recording.mcap_records import ENDING, settled_size
from spinal.runtime.recording.reader import Recording, read_chunks
from spinal.runtime.recording.writer import RecordingFile
from spinal.service.web.recording_routes import recording_routes


def ticks_in(content):
    list(StreamReader(io.BytesIO(content), validate_crcs=True).records)
    return sum(
        1 for _ in make_reader(io.BytesIO(content), validate_crcs=True).iter_messages(topics=["/servo"])
    )


@pytest.fixture
def growing(recorded, tmp_path):
    """An open recording with two chunks, and the batches that it has yet to get."""
    original = spinal.load_recording(recorded)
    batches = (chunk.batch for chunk in read_chunks(Recording(recorded)))
    file = RecordingFile(tmp_path / "now.mcap", original.about, original.attachments)
    for batch in itertools.islice(batches, 2):
        file.add(batch, None, [])
    yield file, batches
    file.close()


@pytest.mark.parametrize("finishes", [False, True])
def test_a_download_is_whole_though_the_file_grows_or_ends_meanwhile(growing, tmp_path, finishes):
    file, batches = growing
    held, app = ticks_in(file.path.read_bytes()), FastAPI()
    app.include_router(recording_routes(ipc=None, folder=tmp_path))  # only the list asks the supervisor

    async def writing_meanwhile(scope, receive, send):
        async def send_and_write(message):
            if message["type"] == "http.response.start":
                file.finish({}) if finishes else file.add(next(batches), None, [])
            await send(message)

        await app(scope, receive, send_and_write)

    async def download():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(writing_meanwhile)) as client:
            return await client.get("http://localhost/api/recordings/now.mcap")

    response = asyncio.run(download())
    assert len(response.content) == int(response.headers["Content-Length"])
    assert ticks_in(response.content) == held > 0


def test_a_copy_is_whole_at_any_point_of_a_write(growing):
    file, batches = growing
    before = file.path.read_bytes()
    file.add(next(batches), None, [])
    after, start = file.path.read_bytes(), len(before) - len(ENDING)
    counts = set()
    for done in [
        *range(start, start + 60, 6),
        *range(start, len(after), 9000),
        *range(len(after) - 99, len(after), 9),
    ]:
        file.path.write_bytes(after[:done] + before[done:])
        with file.path.open("rb") as reading:
            size, ending = settled_size(reading)
        counts.add(after[:size] + ending)
    assert {ticks_in(each) for each in counts} == {ticks_in(before), ticks_in(after)}


def test_a_recording_that_is_being_written_is_not_called_damaged(growing):
    file, batches = growing
    recording = Recording(file.path)
    for _ in read_chunks(recording):
        file.add(next(batches), None, [])
    assert recording.damage is None
