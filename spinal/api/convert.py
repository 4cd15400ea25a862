"""`spinal.convert`: write a recording as CSV, as Parquet or as a ROS 2 bag."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from spinal.common.errors import Refused
from spinal.common.files import open_atomically, refuse_input_as_output, refuse_other_kind
from spinal.conversion import tables
from spinal.conversion.bag import BagWriter
from spinal.conversion.bag_file import BAG_BEGINNING
from spinal.conversion.bag_frames import FrameWriter
from spinal.conversion.named_columns import TableBuilder
from spinal.conversion.selection import RecordedRun, SelectedBlock

BEGINNINGS = {".csv": tables.CSV_BEGINNING, ".parquet": tables.PARQUET_BEGINNING, ".mcap": BAG_BEGINNING}
SPREADSHEET_ROWS = 1_048_575  # below the heading, in Excel and LibreOffice


@dataclass
class Conversion:
    """What `convert` has written. Times count from the policy's start."""

    output: Path
    ticks: int = 0
    from_s: float = math.inf
    to_s: float = -math.inf
    notes: list[str] = field(default_factory=list)


def convert(
    recording: Path | str,
    output: Path | str,
    *,
    from_s: float | None = None,
    to_s: float | None = None,
    rate_hz: float | None = None,
    model: Path | str | None = None,
    progress: Callable[[Conversion], None] = lambda _: None,
) -> Conversion:
    """Write a run in the format that the output's suffix names: `.csv`, `.parquet` or `.mcap`.

    `from_s` and `to_s` count from the policy's start. Without `rate_hz`, every tick is kept.
    `model` is an MJCF or URDF file to describe in a bag, in place of the recorded one.
    """
    result, suffix = Conversion(Path(output)), Path(output).suffix.lower()
    span_s = -math.inf if from_s is None else from_s, math.inf if to_s is None else to_s
    if suffix not in BEGINNINGS:
        raise Refused(f"{output}: its suffix names no format; end the name with .csv, .parquet or .mcap")
    if not span_s[0] <= span_s[1]:
        raise Refused(
            f"--from and --to: should be a start and a later end, not {span_s[0]:g} and {span_s[1]:g}"
        )
    if rate_hz is not None and not rate_hz > 0:
        raise Refused(f"--rate: {rate_hz:g} should be more than 0 Hz; leave it out to keep every tick")
    if model and suffix != ".mcap":
        raise Refused("--model: only a bag describes the robot; leave it out, or write a .mcap file")
    refuse_input_as_output(result.output, [Path(recording)])
    refuse_other_kind(result.output, (BEGINNINGS[suffix],))
    run = RecordedRun(Path(recording))
    blocks = _counted(run.select(*span_s, rate_hz or math.inf), run, result, progress)
    with open_atomically(result.output) as file:
        if suffix == ".mcap":
            BagWriter(run, FrameWriter(run, Path(model) if model else None), file).write(blocks)
        else:
            write = tables.write_csv if suffix == ".csv" else tables.write_parquet
            write(map(TableBuilder(run).table, blocks), file)
    result.notes = list(dict.fromkeys(run.notes))
    if suffix == ".csv" and result.ticks > SPREADSHEET_ROWS:
        result.notes.append("a spreadsheet opens only a million rows; for one, use --rate, --from or --to")
    return result


def _counted(
    blocks: Iterator[SelectedBlock],
    run: RecordedRun,
    result: Conversion,
    progress: Callable[[Conversion], None],
) -> Iterator[SelectedBlock]:
    for block in blocks:
        time_s = run.time_s(block.every_tick["time_ns"][block.kept])
        result.ticks += len(time_s)
        result.from_s = float(time_s.min(initial=result.from_s))
        result.to_s = float(time_s.max(initial=result.to_s))
        progress(result)
        yield block
