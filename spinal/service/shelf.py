"""The service's policies. They outlast a connection, so that a recovery brings back the same ones."""

import shutil
from pathlib import Path

from spinal.api.connection import Connection
from spinal.common.errors import Refused
from spinal.policies.file import PolicyFile
from spinal.runtime.roster import name_policies


class Shelf:
    def __init__(self, policies: list[PolicyFile], uploads: Path) -> None:
        """The web process puts each new file in `uploads`. Those of an earlier service are forgotten."""
        self._files: dict[str, PolicyFile | Path] = dict(name_policies(policies))
        self.active = next(iter(self._files))
        self._uploads, self._kept = uploads, uploads / "loaded"
        shutil.rmtree(uploads, ignore_errors=True)
        self._kept.mkdir(parents=True, exist_ok=True)

    @property
    def names(self) -> list[str]:
        return list(self._files)

    def active_first(self) -> list[PolicyFile | Path]:
        return [file for name, file in sorted(self._files.items(), key=lambda item: item[0] != self.active)]

    def switch(self, connection: Connection, name: str) -> None:
        connection.switch(name)
        self.active = name

    def load(self, connection: Connection, name: str) -> None:
        path = self._uploads / f"{name}.onnx"
        try:
            connection.load(path, name)
            self._files = self._files | {name: path.replace(self._kept / path.name)}
        except OSError as error:
            connection.unload(name)
            raise Refused(f"{self._kept}: cannot be written ({error.strerror}); free some space") from None
        except Refused as refusal:
            raise Refused(str(refusal).replace(f"{self._uploads}/", "")) from None

    def unload(self, connection: Connection, name: str) -> None:
        connection.unload(name)
        files = dict(self._files)
        if isinstance(file := files.pop(name, None), Path):
            file.unlink(missing_ok=True)
        self._files = files
