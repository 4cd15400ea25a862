"""The drive families, and the one place that picks a family's code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from spinal.common.errors import suggest
from spinal.common.kernels import inner
from spinal.drivers import damiao
from spinal.drivers.drive import Drive, Heard, Ranges, Scales
from spinal.drivers.frames import Frame, wire_time_ns

DAMIAO = 1


@dataclass(frozen=True)
class Family:
    name: str
    code: int
    models: Mapping[str, Ranges]
    ids: range
    reply_offset: int
    errors: Mapping[int, str]
    set_scales: Callable[[Scales, Ranges], None]

    def exchange_ns(self, bitrate: int) -> int:
        """Wire time of one command and its reply."""
        return 2 * wire_time_ns(8, False, bitrate)


FAMILIES = {
    "damiao": Family(
        "damiao", DAMIAO, damiao.MODELS, damiao.IDS, damiao.REPLY_OFFSET, damiao.ERRORS, damiao.set_scales
    ),
}


def find_family(name: str) -> Family:
    if family := FAMILIES.get(name.strip().lower()):
        return family
    raise ValueError(f"unknown drive family '{name}'; {suggest(name, FAMILIES)}")


def find_model(name: str) -> tuple[Family, str]:
    """The family and the model's proper name, from `family/model` in any letter case."""
    family_name, slash, wanted = name.partition("/")
    if not slash:
        raise ValueError(f"'{name}' should be family/model, such as damiao/DM8009")
    family = find_family(family_name)
    for model in family.models:
        if model.lower() == wanted.strip().lower():
            return family, model
    raise ValueError(f"unknown {family.name} model '{wanted}'; {suggest(wanted, family.models)}")


@inner
def encode(drive: Drive, frame: Frame) -> None:
    if drive.family == DAMIAO:
        damiao.encode(drive, frame)


@inner
def decode(drive: Drive, frame: Frame) -> Heard:
    if drive.family == DAMIAO:
        return damiao.decode(drive, frame)
    return Heard.NOTHING
