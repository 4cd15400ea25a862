"""Bounded reading and atomic writing of users' files."""

import io
import itertools
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent

from spinal.common.errors import Refused

MAX_YAML_BYTES = 512 * 1024
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 40_000  # keys and values, with aliases expanded
MCAP_MAGIC = b"\x89MCAP0\r\n"


def expand_home(name: str, field: str) -> Path:
    """Expand a leading `~` or `~user`. `field` says where the name was written, for the error."""
    try:
        return Path(name).expanduser()
    except (RuntimeError, ValueError):
        raise Refused(
            f"{field}: '{name}' begins with a home folder that this computer lacks; "
            "write ~/ for your own, or give the whole path"
        ) from None


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a file, and refuse one that is unreadable or larger than `limit` bytes."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise Refused(f"{path}: cannot be read ({error.strerror}); check the path") from None
    except ValueError as error:
        raise Refused(f"{str(path)!r}: cannot be read ({error}); check the path") from None
    if len(content) > limit:
        raise Refused(f"{path}: larger than the limit of {limit:,} bytes; is it the right file?")
    return content


@contextmanager
def in_memory(content: bytes) -> Iterator[int]:
    """Yield the descriptor of an in-memory file with this content, to pass to another process."""
    with os.fdopen(os.memfd_create("spinal"), "wb") as file:
        file.write(content)
        file.flush()
        yield file.fileno()


def content_of(descriptor: int) -> bytes:
    """Read a whole file by its descriptor, without moving its offset."""
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


def read_yaml(path: Path, constructor: type[SafeConstructor] = SafeConstructor) -> Any:
    """Read plain data from a YAML file. A subclass of `SafeConstructor` can add more tags."""
    return parse_yaml(read_bytes(path, MAX_YAML_BYTES), path, constructor)


def parse_yaml(content: bytes, path: Path, constructor: type[SafeConstructor] = SafeConstructor) -> Any:
    """Parse YAML within the limits on depth and size. `path` is only for error messages."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer, yaml.Constructor = _CountingComposer, constructor
    yaml.max_depth = MAX_YAML_DEPTH
    try:
        return yaml.load(content)
    except _TooManyValues:
        raise Refused(f"{path}: expands to more than the limit of {MAX_YAML_VALUES:,} values") from None
    except MaxDepthExceededError:
        raise Refused(f"{path}: nested deeper than the limit of {MAX_YAML_DEPTH} levels") from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        if "\N{NO-BREAK SPACE}".encode() in content:
            hint += "; the file has no-break spaces, so replace them with plain ones"
        raise Refused(f"{path}{line}: not valid YAML: {str(error.problem)[:200]}{hint}") from None
    except (YAMLError, ValueError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise Refused(f"{path}: not valid YAML: {reason}; save it as UTF-8 text") from None


class _TooManyValues(Exception):
    """A YAML document expands to more than `MAX_YAML_VALUES` values."""


class _CountingComposer(Composer):
    """Counts values with aliases expanded, and stops before a document with too many is built."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False
        self._count = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        before, is_alias = self._count, self.parser.check_event(AliasEvent)
        node = super().compose_node(parent, index)
        # A node without a size is still open, so an alias of it would never end.
        self._count += self._sizes.get(id(node), MAX_YAML_VALUES) if is_alias else 1
        if self._count > MAX_YAML_VALUES:
            raise _TooManyValues
        self._sizes[id(node)] = self._count - before
        return node


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a crash leaves either the old file or the whole new one."""
    with open_atomically(path) as file:
        file.write(content)


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file, which replaces `path` only if the block ends without an error."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise Refused(f"{path}: is not a regular file; give another path")
    if target.exists() and not target.stat().st_mode & 0o222:  # a rename would not ask
        raise Refused(f"{path}: is read-only; give another path, or make it writable")
    draft = target.with_name(f".spinal-{secrets.token_hex(6)}")
    try:
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Refused(f"{path}: cannot be written ({error.strerror}); give another path") from None


def make_folder(folder: Path, fix: str) -> None:
    """Create a folder and its parents. If that fails, the error message ends with `fix`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refused(f"{folder}: cannot be made ({error.strerror}); {fix}") from None


def refuse_input_as_output(output: Path, inputs: Iterable[Path]) -> None:
    if output.resolve() in [each.resolve() for each in inputs]:
        raise Refused(f"{output}: is an input of this command; give the output a file of its own")


def refuse_other_kind(path: Path, beginnings: tuple[bytes, ...]) -> None:
    """Refuse to replace a file that has none of these beginnings, so that a slip after -o loses nothing."""
    try:
        if not path.resolve().parent.is_dir():
            raise Refused(f"{path}: its folder does not exist; make it, or give another path")
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(64)
            if head and not head.lstrip().lower().startswith(tuple(each.lower() for each in beginnings)):
                kind = "a recording" if head.startswith(MCAP_MAGIC) else "another kind of file"
                raise Refused(f"{path}: is {kind}, which would be lost; give another path")
    except OSError as error:
        raise Refused(f"{path}: cannot be written ({error.strerror}); give another path") from None


def refuse_unless_new(path: Path) -> None:
    """Refuse an output that would replace a file, or whose folder is missing."""
    if path.exists():
        raise Refused(f"{path}: exists already, and would be lost; give another path")
    if not path.parent.is_dir():
        raise Refused(f"{path}: cannot be written, as its folder does not exist; give another path")


def backup_name(path: Path) -> Path:
    """Return the first unused name among PATH.bak, PATH.bak1, PATH.bak2 and so on."""
    names = (path.with_name(f"{path.name}.bak{number or ''}") for number in itertools.count())
    return next(name for name in names if not name.exists())


def write_keeping_backup(path: Path, content: bytes) -> Path | None:
    """Write a file, and return the path of the earlier file's backup if there was one that differed."""
    backup = None
    if path.is_file() and (earlier := read_bytes(path, MAX_YAML_BYTES)) != content:
        backup = backup_name(path)
        write_atomically(backup, earlier)
    write_atomically(path, content)
    return backup


def yaml_text(content: object) -> str:
    """Format `content` as YAML, with keys in order and each list or map of plain values on one line."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width, yaml.sort_base_mapping_type_on_output = 4096, False  # type: ignore[assignment]
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(content, text)
    return text.getvalue()
