"""Writes tables as CSV or as Parquet."""

import itertools
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet

CSV_BEGINNING, PARQUET_BEGINNING = b'"time_s",', b"PAR1"
ROW_GROUP_BYTES = 32 << 20
# A spreadsheet computes a cell that begins so. In many countries it also begins a new cell at a semicolon.
_FORMULA = r"""(^|[;\t\r\n])([\s"]*[=+\-@])"""


def write_csv(tables: Iterator[pa.Table], file: BinaryIO) -> None:
    first = next(tables := map(_without_formulas, tables))
    with pyarrow.csv.CSVWriter(file, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write(table)


def _without_formulas(table: pa.Table) -> pa.Table:
    columns = [_as_text(each) if each.type == pa.string() else each for each in table.columns]
    return pa.table(columns, _as_text(pa.array(table.column_names)).to_pylist())


def _as_text(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before what a spreadsheet would take for a formula."""
    return pyarrow.compute.replace_substring_regex(texts, _FORMULA, r"\1'\2")


def write_parquet(tables: Iterator[pa.Table], file: BinaryIO) -> None:
    """Write large row groups, because the writer keeps each group's description in memory."""
    group = [next(tables)]
    texts = [field.name for field in group[0].schema if field.type == pa.string()]
    size = 0
    with pyarrow.parquet.ParquetWriter(
        file, group[0].schema, compression="zstd", use_dictionary=texts
    ) as writer:
        for table in tables:
            if size >= ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
            group.append(table)
            size += table.get_total_buffer_size()
        writer.write_table(pa.concat_tables(group))
