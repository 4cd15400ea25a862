"""A command on a pseudo-terminal that behaves as a person's does."""

import codecs
import contextlib
import os
import select
import signal
import subprocess
import threading

from testkit.processes import SPINAL

CURSOR_QUERY, CURSOR_ANSWER = "\x1b[6n", b"\x1b[1;1R"


class CommandAtTerminal:
    """Runs `spinal`, keeps what it shows, and answers its queries for the cursor."""

    def __init__(self, arguments, folder, environment):
        self._screen, self._device = os.openpty()
        self.shown = ""
        self.process = subprocess.Popen(
            [*SPINAL, *map(str, arguments)],
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._device),
            cwd=folder,
            env=os.environ | {"TERM": "dumb"} | environment,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._reader.join()
        os.close(self._screen)
        os.close(self._device)

    @property
    def has_ended(self):
        """Whether it has ended, and all that it showed has been read."""
        return not self._reader.is_alive()

    def type(self, keys):
        os.write(self._screen, keys.encode())

    def _read(self):
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while select.select([self._screen], [], [], 0.05)[0] or self.process.poll() is None:
            if select.select([self._screen], [], [], 0)[0]:
                text = decoder.decode(os.read(self._screen, 65536))
                os.write(self._screen, CURSOR_ANSWER * text.count(CURSOR_QUERY))
                self.shown += text.replace(CURSOR_QUERY, "").replace("\r", "")
