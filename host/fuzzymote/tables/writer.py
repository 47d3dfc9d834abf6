"""Atomic table output, with text escaped against spreadsheet formula injection."""

import csv
import gzip
import io
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
lazy from pyarrow import parquet

from fuzzymote.errors import FuzzymoteError
from fuzzymote.files import write_atomically

# Text that starts with this pattern is escaped with a leading apostrophe, which the reader removes.
FORMULA_START = r"'*[=+\-@\t\r]"


def write_table(frame: pd.DataFrame, path: Path | str) -> None:
    """Write `frame` to `path` atomically: Parquet for .parquet, else CSV (tabs for .tsv, gzip for .gz).

    Raise FuzzymoteError if the suffix names an unsupported format, such as .xlsx.
    """
    path = Path(path)
    suffixes = [suffix.lower() for suffix in path.suffixes]
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".geojson", ".zip"):
        raise FuzzymoteError(f"{path}: cannot write this table as {path.suffix}; use .csv or .parquet")
    table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        delimiter = "\t" if ".tsv" in suffixes else ","
        if suffixes[-1:] in ([".parquet"], [".pq"]):
            parquet.write_table(table, file)
        elif suffixes[-1:] == [".gz"]:
            with gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0) as gzip_file:
                _write_csv(table, gzip_file, delimiter)
        else:
            _write_csv(table, file, delimiter)


def _write_csv(table: pa.Table, file: io.BufferedIOBase, delimiter: str) -> None:
    header = io.StringIO()
    names = ["'" + name if re.match(FORMULA_START, name) else name for name in table.column_names]
    csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(names)
    file.write(header.getvalue().encode())
    columns, has_special_characters = [], False
    for column in table.columns:
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            columns.append(column)
            continue
        encoded = pc.dictionary_encode(column.combine_chunks())
        texts = _format_cells(encoded.dictionary)
        # Spreadsheets in many locales split at semicolons, which would expose a formula that follows one.
        if pc.any(pc.match_substring_regex(texts, r'[",;\t\r\n]')).as_py():
            has_special_characters = True
        columns.append(texts.take(encoded.indices))
    options = pyarrow.csv.WriteOptions(
        include_header=False,
        delimiter=delimiter,
        quoting_style="needed" if has_special_characters else "none",
    )
    pyarrow.csv.write_csv(pa.table(columns, names=names), file, options)


def _format_cells(values: pa.Array) -> pa.Array:
    """Format timestamps as ISO 8601, and other `values` as text with formulas escaped."""
    if pa.types.is_timestamp(values.type):
        times = values.cast(pa.timestamp("us"), safe=False)
        if pc.all(pc.equal(pc.subsecond(times), 0)).as_py():
            times = times.cast(pa.timestamp("s"))
        texts = pc.replace_substring(times.cast(pa.string()), " ", "T")
        return pc.binary_join_element_wise(texts, "Z" if values.type.tz else "", "")
    texts = values.cast(pa.string())
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, f"^{FORMULA_START}"), pc.match_substring_regex(texts, r"^-[\d.]+$")
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
