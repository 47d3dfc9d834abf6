"""Conversion of text files, workbooks and LIBSVM files to chunks of complete UTF-8 lines."""

import codecs
import csv
import datetime as dt
import io
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
lazy from charset_normalizer import from_bytes
lazy from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from fuzzymote.errors import FuzzymoteError, format_suggestion

CHUNK_BYTES = 4 << 20
MAX_LINE_BYTES = 1 << 20
MAX_COLUMN_COUNT = 10_000
MAX_WORKBOOK_BYTES = 500_000_000
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

_COMPRESSION_BY_SIGNATURE = {b"\x1f\x8b": "gzip", b"BZh9": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
# A quote that stays open for longer than this is unmatched, not the start of a multi-line cell.
_MAX_QUOTED_BYTES = 1 << 16
_WORKBOOK_CHUNK_ROW_COUNT = 50_000


def check_column_count(column_count: int) -> None:
    """Raise FuzzymoteError if `column_count` exceeds `MAX_COLUMN_COUNT`."""
    if column_count > MAX_COLUMN_COUNT:
        raise FuzzymoteError(f"{column_count:,} columns exceed the limit of {MAX_COLUMN_COUNT:,} columns")


def read_text_chunks(path: Path, signature: bytes, encoding: str | None) -> Iterator[bytes]:
    """Yield the file at `path` as UTF-8 chunks in which every line ends in one line feed.

    `signature`, the file's first bytes, selects the decompression. Without `encoding`, it is detected.
    """
    compression = next(
        (name for prefix, name in _COMPRESSION_BY_SIGNATURE.items() if signature.startswith(prefix)), None
    )
    try:
        with path.open("rb") as file, pa.input_stream(file, compression=compression) as stream:
            chunks = iter(lambda: stream.read(CHUNK_BYTES), b"")
            yield from _align_to_lines(_transcode_to_utf8(chunks, encoding))
    except (UnicodeError, LookupError) as error:
        cause = (
            error
            if isinstance(error, LookupError)
            else f"the file is not text in {encoding or 'a common encoding'}"
        )
        raise FuzzymoteError(f"{cause}; save it as CSV in UTF-8, or give --encoding") from None
    except OSError as error:
        raise FuzzymoteError(f"the file is corrupt or truncated ({error}); copy or export it again") from None


def _transcode_to_utf8(chunks: Iterable[bytes], encoding: str | None) -> Iterator[bytes]:
    decoder = None
    for chunk in chunks:
        if decoder is None:
            if encoding is None and chunk.isascii() and b"\0" not in chunk[:4]:
                yield chunk
                continue
            decoder = codecs.getincrementaldecoder(encoding or _detect_encoding(chunk))()
        yield decoder.decode(chunk).replace("\ufeff", "").encode()
    if decoder:
        decoder.decode(b"", final=True)


def _detect_encoding(chunk: bytes) -> str:
    # A full chunk may end inside a multi-byte character.
    sample = chunk if len(chunk) < CHUNK_BYTES else chunk[: chunk.rfind(b"\n") & ~1].rpartition(b"\n")[0]
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    candidates = {name for match in matches for name in match.could_be_from_charset}
    is_utf16 = b"\0" in chunk[:64] or chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return next((name for name in _ENCODINGS if name in candidates and ("16" in name) == is_utf16), "utf_8")


def _align_to_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `chunks` re-split at line ends outside quotes, with every line end converted to a line feed."""
    remainder = b""
    for chunk in chunks:
        # Fixed-width exports, and memory cards that lost power, contain NUL padding.
        text = remainder + (chunk.replace(b"\0", b"") if b"\0" in chunk else chunk)
        trailing_returns = b""
        if b"\r" in text:
            trailing_returns = text[len(text.rstrip(b"\r")) :]  # the line feed may be in the next chunk
            text = text.removesuffix(trailing_returns).replace(b"\r\n", b"\n")
            # The second pass handles \r\r\n, which Python's csv module writes on Windows by default.
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
        end = text.rfind(b"\n") + 1
        if b'"' in text and text.count(b'"', 0, end) % 2:
            quoted_line_start = text.rfind(b"\n", 0, text.rfind(b'"', 0, end)) + 1
            end = quoted_line_start if end - quoted_line_start < _MAX_QUOTED_BYTES else end
        remainder = text[end:] + trailing_returns
        if (line_bytes := max(len(remainder), text.find(b"\n"))) > MAX_LINE_BYTES:
            raise FuzzymoteError(
                f"a line of at least {line_bytes:,} bytes exceeds the limit of 1 MB; is this a table?"
            )
        if end:
            yield text[:end]
    if remainder:
        yield remainder.rstrip(b"\r\n") + b"\n"


def read_workbook_chunks(path: Path, sheet: str | None) -> Iterator[bytes]:
    """Yield one sheet of the workbook at `path` as CSV, one line per row, so that it is parsed like text.

    `sheet` is a name or a 1-based number. It defaults to the only sheet that contains a table.
    """
    try:
        _check_workbook_size(path)
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        rows = iter(_select_sheet(workbook, sheet).to_python(skip_empty_area=False))
    except CalamineError, zipfile.BadZipFile:
        raise FuzzymoteError("the file is not a readable workbook; unpack it, or save it as CSV") from None
    for batch in itertools.batched(rows, _WORKBOOK_CHUNK_ROW_COUNT, strict=False):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([_format_cell(cell) for cell in row] for row in batch)
        yield text.getvalue().encode()


def _check_workbook_size(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked_bytes = sum(member.file_size for member in archive.infolist())
        if unpacked_bytes > MAX_WORKBOOK_BYTES:
            raise FuzzymoteError(
                f"the workbook unpacks to {unpacked_bytes:,} bytes, over the limit of 500 MB; save it as CSV"
            )


def _select_sheet(workbook: CalamineWorkbook, sheet: str | None) -> CalamineSheet:
    def load_sheet(name: str) -> CalamineSheet:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)

    names = workbook.sheet_names
    if sheet is None:
        candidates = [name for name in names if len(names) == 1 or _has_table(load_sheet(name))]
        if len(candidates) > 1:
            raise FuzzymoteError(
                f"the workbook has several sheets ({', '.join(candidates)}); choose one with --sheet"
            )
        sheet = (candidates or names)[0]
    names_by_key = {str(number): name for number, name in enumerate(names, 1)}
    names_by_key |= {name.casefold(): name for name in names}
    if sheet.casefold() not in names_by_key:
        raise FuzzymoteError(f"the workbook has no sheet {sheet!r}; {format_suggestion(sheet, names)}")
    return load_sheet(names_by_key[sheet.casefold()])


def _has_table(sheet: CalamineSheet) -> bool:
    """Return whether `sheet` has several rows with numbers, unlike a cover sheet or notes."""
    rows = sheet.to_python(nrows=200)
    return sum(any(re.match(r"-?\d", str(cell)) for cell in row) for row in rows) > 1


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"
    if isinstance(cell, dt.datetime):
        # Spreadsheets store times as floating-point days, so 10:00 can be read as 09:59:59.999.
        rounded = cell + dt.timedelta(milliseconds=2)
        return rounded.isoformat(" ", "seconds") if rounded.microsecond < 4000 else str(cell)
    return str(cell).replace("\n", " ")


def is_libsvm(chunk: bytes) -> bool:
    """Return whether the first line of `chunk` has LIBSVM's form, `label index:value ...`."""
    first_line = chunk[: chunk.find(b"\n")]
    has_clock_times = re.fullmatch(rb"\S+( \d\d?:\d\d)+ *", first_line)
    return bool(re.fullmatch(rb"[^\s:,]+(?: +\d+:[-+.\deE]+){2,} *", first_line) and not has_clock_times)


def convert_libsvm_to_csv(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield LIBSVM `chunks` as CSV: the label, then the features in order. An omitted feature is zero."""
    feature_count = line_number = 0
    for chunk in chunks:
        # Each row is [label, index, value, index, value, ...].
        rows = [line.replace(b":", b" ").split() for line in chunk.splitlines()]
        feature_count = feature_count or max(
            int(row[-2]) for row in rows if len(row) > 2 and row[-2].isdigit()
        )
        check_column_count(feature_count + 1)
        indices = [b"%d" % index for index in range(1, feature_count + 1)]
        for row in rows:
            line_number += 1
            if row and (row[1::2] != indices or len(row) % 2 == 0):
                features = dict(zip(row[1::2], row[2::2], strict=False))
                if len(features) * 2 + 1 != len(row) or not features.keys() <= set(indices):
                    raise FuzzymoteError(
                        f"line {line_number} is not index:value pairs from 1 to {feature_count}; fix it"
                    )
                row[1:] = [token for index in indices for token in (index, features.get(index, b"0"))]
        yield b"".join(b",".join(row[::2]) + b"\n" for row in rows)
