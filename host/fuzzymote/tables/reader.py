"""The entry points for reading delimited text (optionally compressed), LIBSVM, Parquet and workbooks."""

import dataclasses
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from pyarrow import parquet

from fuzzymote.errors import FuzzymoteError
from fuzzymote.tables import source
from fuzzymote.tables.columns import BatchState
from fuzzymote.tables.layout import Layout, detect_layout
from fuzzymote.tables.options import DEFAULT_OPTIONS, TableOptions
from fuzzymote.tables.rows import Block, SkipReason, parse_chunks
from fuzzymote.tables.table import Table
from fuzzymote.tables.writer import FORMULA_START

__all__ = ["Table", "read_batches", "read_table"]

# Limits of `read_table`. They do not apply to `read_batches`.
MAX_FILE_BYTES = 2_000_000_000
MAX_CELL_COUNT = 200_000_000

_BATCH_CELL_COUNT = 4_000_000
_PARQUET_SIGNATURE = b"PAR1"


def read_table(path: Path | str, options: TableOptions = DEFAULT_OPTIONS) -> Table:
    """Read the entire table at `path` into memory. `options` overrides the detected layout.

    Raise FuzzymoteError if the file is unreadable, has no data rows or exceeds a size limit.
    """
    path = Path(path)
    with _prefix_errors(path):
        if (file_bytes := path.stat().st_size) > MAX_FILE_BYTES:
            raise FuzzymoteError(f"{file_bytes:,} bytes exceed the limit of 2 GB; split the file")
        layout, stream = _open_table(path, options, MAX_CELL_COUNT)
        blocks, row_count = [], 0
        for block in stream:
            blocks.append(block)
            row_count += len(block)
            _check_cell_count(row_count * layout.column_count, MAX_CELL_COUNT)
        _check_rows(blocks, 0)
    return Table(path, options, layout, blocks, BatchState())


def read_batches(
    path: Path | str, options: TableOptions = DEFAULT_OPTIONS, rows: int = 250_000
) -> Iterator[Table]:
    """Yield the table at `path` in batches of at most `rows` rows, in bounded memory.

    `options` is as for `read_table`. Each batch has its own notes.
    """
    path, state, preceding_row_count = Path(path), BatchState(), 0
    with _prefix_errors(path):
        layout, stream = _open_table(path, options, None)
    batches = _group_blocks(stream, max(1, min(rows, _BATCH_CELL_COUNT // layout.column_count)))
    while True:
        with _prefix_errors(path):
            blocks = next(batches, [])
            _check_rows(blocks, preceding_row_count)
        if not blocks:
            return
        table = Table(path, options, layout, blocks, state, preceding_row_count)
        preceding_row_count += len(table)
        yield table


def _group_blocks(blocks: Iterator[Block], batch_row_count: int) -> Iterator[list[Block]]:
    """Group `blocks` into batches of `batch_row_count` rows, splitting those that cross a boundary."""
    batch: list[Block] = []
    capacity = batch_row_count
    for block in blocks:
        while len(block) > capacity:
            columns, line_numbers = block.columns, block.line_numbers
            prefix = dataclasses.replace(
                block, columns=[column[:capacity] for column in columns], line_numbers=line_numbers[:capacity]
            )
            yield [*batch, prefix]
            block = Block([column[capacity:] for column in columns], line_numbers[capacity:])
            batch, capacity = [], batch_row_count
        batch.append(block)
        capacity -= len(block)
    yield batch


@contextmanager
def _prefix_errors(path: Path) -> Iterator[None]:
    """Re-raise read errors as a FuzzymoteError whose message starts with `path`."""
    try:
        yield
    except FuzzymoteError as error:
        raise FuzzymoteError(f"{path}: {error}") from None
    except pa.ArrowException as error:
        raise FuzzymoteError(
            f"{path}: the file is corrupt ({str(error).splitlines()[0]}); export it again"
        ) from None
    except OSError as error:
        raise FuzzymoteError(f"{path}: {error.strerror or str(error).splitlines()[0]}") from None


def _check_cell_count(cell_count: int, max_cell_count: int | None) -> None:
    if max_cell_count and cell_count > max_cell_count:
        raise FuzzymoteError(
            f"at least {cell_count:,} cells exceed the limit of {max_cell_count:,} cells; split the file"
        )


def _check_rows(blocks: list[Block], preceding_row_count: int) -> None:
    row_count = sum(map(len, blocks)) + preceding_row_count
    malformed_lines = [line for block in blocks for line in block.skipped_lines.get(SkipReason.MALFORMED, ())]
    if len(malformed_lines) > max(2, row_count / 10):
        raise FuzzymoteError(
            f"{len(malformed_lines):,} rows have the wrong number of cells, the first on line "
            f"{malformed_lines[0]}; fix them, or give --delimiter or --skip-lines"
        )
    if not row_count:
        raise FuzzymoteError("the file has no rows of data; export it again, or give --no-header")


def _open_table(
    path: Path, options: TableOptions, max_cell_count: int | None
) -> tuple[Layout, Iterator[Block]]:
    if path.exists() and not path.is_file():
        raise FuzzymoteError("the path is a directory or a pipe; name a file")
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == _PARQUET_SIGNATURE:
        return _open_parquet(path, max_cell_count)
    if signature in source.WORKBOOK_SIGNATURES:
        chunks = source.read_workbook_chunks(path, options.sheet)
        options = dataclasses.replace(options, delimiter=",")
    else:
        chunks = source.read_text_chunks(path, signature, options.encoding)
    first_chunk = next(chunks, b"")
    if source.is_libsvm(first_chunk):
        chunks = source.convert_libsvm_to_csv(itertools.chain([first_chunk], chunks))
        first_chunk, options = next(chunks), dataclasses.replace(options, delimiter=",", header=False)
    layout = detect_layout(first_chunk, options)
    return layout, parse_chunks(itertools.chain([first_chunk], chunks), layout)


def _open_parquet(path: Path, max_cell_count: int | None) -> tuple[Layout, Iterator[Block]]:
    file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
    names = [
        column.name
        for column in file.schema_arrow
        if not pa.types.is_nested(column.type) and not column.name.startswith("__index_level_")
    ]
    if not 0 < len(names) <= source.MAX_COLUMN_COUNT:
        raise FuzzymoteError(
            f"the file has {len(names):,} non-nested columns; the limit is 1 to {source.MAX_COLUMN_COUNT:,}"
        )
    _check_cell_count(file.metadata.num_rows * len(names), max_cell_count)

    def read_blocks() -> Iterator[Block]:
        row_number = 1
        with file:
            for batch in file.iter_batches(max(1, _BATCH_CELL_COUNT // 4 // len(names)), columns=names):
                columns = [pa.chunked_array([_cast_to_supported_type(column)]) for column in batch.columns]
                yield Block(columns, np.arange(row_number, row_number + len(batch)))
                row_number += len(batch)

    return Layout(",", len(names), header=names), read_blocks()


def _cast_to_supported_type(column: pa.Array) -> pa.Array:
    """Return `column` as float64, integers, timestamps or strings."""
    data_type = column.type
    if data_type == pa.float64() or pa.types.is_integer(data_type) or pa.types.is_timestamp(data_type):
        return column
    if pa.types.is_floating(data_type):
        return column.cast(pa.string()).cast(pa.float64())  # 21.3, not 21.299999237
    if pa.types.is_duration(data_type):
        return pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    try:
        # Parquet text is not escaped, so a leading apostrophe is doubled to survive `normalise_text`.
        return pc.replace_substring_regex(column.cast(pa.string()), f"^('{FORMULA_START})", r"'\1")
    except pa.ArrowException:
        return pa.nulls(len(column), pa.string())  # binary data contains no readings
