import contextlib
import gzip
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from fuzzymote.errors import FuzzymoteError
from fuzzymote.tables import reader, source
from fuzzymote.tables.options import TableOptions
from fuzzymote.tables.precision import infer_decimals
from fuzzymote.tables.reader import read_batches, read_table
from fuzzymote.tables.recording import read_recording
from fuzzymote.tables.writer import write_table

HEADER = "time,station,temp,rh\n"
ROWS = [f"2024-05-13T{hour:02}:00:00,Liège,{hour - 3}.25,{40 + hour}\n" for hour in range(12)]
BODY = "".join(ROWS)
CANONICAL = HEADER + BODY
EXPECTED = pd.DataFrame(
    {
        "time": pd.date_range("2024-05-13", periods=12, freq="h", tz="UTC"),
        "station": "Liège",
        "temp": [float(f"{hour - 3}.25") for hour in range(12)],
        "rh": np.arange(40.0, 52),
    }
)
VARIANTS = {
    "canonical": CANONICAL,
    "semicolons and decimal commas": CANONICAL.replace(",", ";").replace(".", ","),
    "tabs": CANONICAL.replace(",", "\t"),
    "aligned": CANONICAL.replace(",", "   "),
    "spaces and decimal commas": CANONICAL.replace(",", " ").replace(".", ","),
    "spaces, also in the time": CANONICAL.replace(",", " ").replace("T", " "),
    "spaces after commas": CANONICAL.replace(",", ", "),
    "quoted decimal commas": re.sub(r"(-?\d+)\.25", r'"\1,25"', CANONICAL),
    "CR line ends": CANONICAL.replace("\n", "\r"),
    "doubled line ends": CANONICAL.replace("\n", "\r\r\n"),
    "byte-order mark": CANONICAL.encode("utf-8-sig"),
    "Windows": CANONICAL.replace("\n", "\r\n").encode("cp1252"),
    "UTF-16": CANONICAL.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CANONICAL.encode()),
    "titles": "Garden, north side\nExported,2024-06-01\n\n" + CANONICAL,
    "padded titles": "Garden,,,\nSerial,1234,,\n,,,\n" + CANONICAL,
    "comments": "# logger 7, rev 2\n" + HEADER + "".join(ROWS[:5]) + "# rebooted\n" + "".join(ROWS[5:]),
    "unit row": HEADER + ",,°C,%\n" + BODY,
    "units in names": "time,station,temp (°C),rh [%]\n" + BODY,
    "units in cells": CANONICAL.replace(".25", ".25 °C"),
    "repeated header": HEADER + "".join(ROWS[:5]) + HEADER.upper() + "".join(ROWS[5:]),
    "empty rows and columns": CANONICAL.replace("\n", ",,\n") + ",,,,,\n\n",
    "empty first column": "".join("," + line for line in CANONICAL.splitlines(True)),
    "totals": CANONICAL + "Total,,33.0,546\n",
    "unsorted": HEADER + "".join(reversed(ROWS)),
    "repeated rows": CANONICAL + ROWS[3],
    "letter case": CANONICAL.replace("Liège", " LIÈGE ", 2),
    "NUL padding": CANONICAL + "\0" * 40,
    "index column": "," + HEADER + "".join(f"{index},{row}" for index, row in enumerate(ROWS)),
    "omitted final cells": HEADER[:-1] + ",remark\n" + BODY.replace("41\n", "41,wiped\n"),
    "line break in a cell": CANONICAL.replace("\n", ",\n").replace("41,\n", '41,"one\ntwo"\n'),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("chunk_bytes", [source.CHUNK_BYTES, 401])
def test_text_variant_parses_like_canonical_csv(file_factory, monkeypatch, variant, chunk_bytes):
    monkeypatch.setattr(source, "CHUNK_BYTES", chunk_bytes + ("16" in variant))
    assert_frame_equal(read_recording([file_factory(VARIANTS[variant])]).frame, EXPECTED)


def test_workbook_and_parquet_parse_like_csv(tmp_path):
    frame = EXPECTED.assign(time=EXPECTED["time"].dt.tz_localize(None))
    with pd.ExcelWriter(tmp_path / "book.xlsx") as workbook:
        pd.DataFrame({"About": ["From the garden", "By the shed"]}).to_excel(
            workbook, sheet_name="Notes", index=False
        )
        frame.to_excel(workbook, sheet_name="Data", index=False, startrow=2, startcol=1)
    frame.astype({"temp": "float32", "rh": "int16", "station": "category"}).to_parquet(tmp_path / "t.parquet")
    for name in ("book.xlsx", "t.parquet"):
        assert_frame_equal(read_recording([tmp_path / name]).frame, EXPECTED)
    with pytest.raises(FuzzymoteError, match="did you mean 'Data'"):
        read_table(tmp_path / "book.xlsx", TableOptions(sheet="Date"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1\t2\n3\t4\n", {"1": [1, 3], "2": [2, 4]}),
        ("x\n1,5\n2\n2,25\n", {"x": [1.5, 2, 2.25]}),
        ("x\n1.5\n2\n", {"x": [1.5, 2]}),
        ("1.5,2\n", {"1": [1.5], "2": [2]}),
        ("a;b\n1.234,5;1,234\n2.000;7\n", {"a": [1234.5, 2000], "b": [1.234, 7]}),
        ('a,b\n"1,234",0.5\n7,−2\n', {"a": [1234, 7], "b": [0.5, -2]}),
        ("a;b\n1 234,5;(3)\n2;4-\n", {"a": [1234.5, 2], "b": [-3, -4]}),
        ("a,b\nNA,1\ninf,#DIV/0!\n2,\n", {"a": [np.nan, np.nan, 2], "b": [1, np.nan, np.nan]}),
        ("a,b\nnan,nan\n1,2\n3,4\n", {"a": [np.nan, 1, 3], "b": [np.nan, 2, 4]}),
        ("a,a\n1,2\n3,4\n", {"a": [1, 3], "a_2": [2, 4]}),
        ("0,1,2\n.5,1.5,2\n.25,3.5,1\n", {"0": [0.5, 0.25], "1": [1.5, 3.5], "2": [2, 1]}),
        ("1 1:0.5 2:3 3:1\n2 3:7\n", {"1": [1, 2], "2": [0.5, 0], "3": [3, 0], "4": [1, 7]}),
        ("id\tx\t\ty\n5\t1\t2\n5\t3\t4\n", {"id": [5, 5], "x": [1, 3], "y": [2, 4]}),
    ],
)
def test_numeric_parses_number_formats(file_factory, text, expected):
    frame = read_table(file_factory(text)).numeric()
    assert_frame_equal(frame, pd.DataFrame(expected, dtype=float))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows of data"),
        ("a,b\n1,2\n3,oops\n4,5\n", "line 3: 'oops' in column 'b'.*--missing"),
        ('a,b\n"1,234",2\n"5,678",3\n', "line 2: '1,234'.*--decimal"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "2 names, but rows have 4 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "line 3 opens a quote"),
        (
            "a,b,c\n" + "1,2,3\n" * 9 + "1,2\n" * 4,
            "4 rows have the wrong number of cells, the first on line 11",
        ),
        ("a,b\n1 °C,1\n2 °C,2\n3 °F,3\n", "line 4"),
        ('{"a": 1}\n', "not a table"),
        (gzip.compress(CANONICAL.encode())[:-20], "truncated"),
        (b"PAR1 and no more", "corrupt"),
        (b"PK\x03\x04 and no more", "not a readable workbook"),
        ("1," * 600_000, "limit of 1 MB"),
        ("1," * 20_000 + "\n", "limit of 10,000 columns"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_invalid_file_error_states_cause(file_factory, content, message):
    with pytest.raises(FuzzymoteError, match=message):
        read_table(file_factory(content)).numeric()


def test_cell_limit_does_not_apply_to_batches(file_factory, monkeypatch):
    monkeypatch.setattr(reader, "MAX_CELL_COUNT", 10)
    with pytest.raises(FuzzymoteError, match="limit of 10 cells"):
        read_table(file_factory(CANONICAL))
    assert sum(map(len, read_batches(file_factory(CANONICAL)))) == 12


def test_malformed_row_is_skipped_with_note(file_factory):
    table = read_table(file_factory(CANONICAL.replace("4.25,47", "4.25 47")))
    assert (
        table.usage(11)
        == "table.csv: used 11 of 12 rows; left out 1 row with the wrong number of cells (line 9)"
    )


def test_line_numbers_are_correct_when_chunk_is_split(file_factory):
    rows = [f"{index}.5,{index},x\n" for index in range(30_000)]
    rows[9000], rows[20_000], rows[29_000] = "\n", "1,2,3,4\n", "1.5,oops,x\n"
    table = read_table(file_factory("Title\na,b,c\n" + "".join(rows)))
    assert (len(table), table.notes[-1][-12:]) == (29_998, "(line 20003)")
    with pytest.raises(FuzzymoteError, match="line 29003: 'oops'"):
        table.numeric()


def test_invalid_cells_are_ignored_when_column_is_unused(file_factory):
    table = read_table(file_factory("date,a,b\n01/02/2024,1,2\nnever,3,oops\n03/02/2024,4,5\n"))
    assert table.numeric([" A "])["a"].tolist() == [1, 3, 4]
    assert table.frame["b"].tolist() == ["2", "oops", "5"]


def parse_column(file_factory, name, values, **options):
    table = read_table(
        file_factory(f"k,{name}\n" + "".join(f"1,{value}\n" for value in values)), TableOptions(**options)
    )
    return table.parse_numbers(name), table.notes


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", [1.5, 2, 3, -9999]),
        ("x", [900, 1400, 2000, -200]),
        ("x", [10, 20, 30, 7999]),
        ("temp", [20, 21, -127]),
        ("rain", [0, 0, 999.9]),
        ("co2", [400, 450, 600, 9999]),
    ],
)
def test_marker_becomes_nan_with_note(file_factory, name, values):
    numbers, notes = parse_column(file_factory, name, values)
    assert np.isnan(numbers).tolist() == [False] * (len(values) - 1) + [True]
    assert f"line {len(values) + 1} (--keep-value={values[-1]}" in notes[0]
    assert parse_column(file_factory, name, values, keep_value=(str(values[-1]),))[0].tolist() == values


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("rh", [40, 41, 42, 99, 99]),
        ("pressure", [1010, 1011, 1012, 999, 999]),
        ("rssi", [-50, -51, -52, -99, -99]),
        ("rain", [0, 1, 2, 99, 99]),
        ("x", [-500, -200, -200, 300]),
        ("x", list(range(100))),
        ("x", [-200, -150, -20, 100]),
    ],
)
def test_plausible_reading_is_kept_when_equal_to_marker(file_factory, name, values):
    numbers, notes = parse_column(file_factory, name, values)
    assert (numbers.tolist(), notes) == (values, [])


def test_missing_option_accepts_text_number_or_column_prefix(file_factory):
    numbers, _ = parse_column(file_factory, "x", [1, "ERR", -1.0, 5, 6], missing=("err", "x=-1", "k=5"))
    np.testing.assert_equal(numbers, [1, np.nan, np.nan, 5, 6])


def test_labels_merge_only_by_spacing_case_or_trailing_zeros(file_factory):
    cells = [
        "1",
        "1.0",
        "01",
        "Not fire ",
        "not  fire",
        "not fire",
        "none",
        "",
        "12345678901234567891",
        "1e3",
    ]
    labels = read_table(file_factory("x,class\n" + "".join(f"0.5,{cell}\n" for cell in cells))).parse_labels(
        "CLASS"
    )
    assert labels.fillna("").tolist() == ["1", "1", "01", *["Not fire"] * 3, *cells[6:]]


def test_summary_word_is_kept_when_in_label_column(file_factory):
    table = read_table(file_factory("class,x,y\ngood,1,2\nmax,3,\ngood,2,3\ngood,2,3\naverage,1,2\n"))
    assert table.parse_labels("class").tolist() == ["good", "max", "good", "good", "average"]


def test_concatenated_batches_equal_table(file_factory, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 500)
    rows = [
        f"{index / 4},{-9999 if index % 50 == 9 else index},{'Wet' if index < 100 else 'wet'}\n"
        for index in range(300)
    ]
    path = file_factory("a,b,c\n" + "".join(rows[:150]) + "a,b,c\n" + "".join(rows[150:]))
    options = TableOptions(start="2024-01-01", period="1min")
    table, batches = read_table(path, options), list(read_batches(path, options, rows=70))
    assert [len(batch) for batch in batches] == [70, 70, 70, 70, 20]
    assert_frame_equal(pd.concat([batch.numeric() for batch in batches], ignore_index=True), table.numeric())
    assert [time for batch in batches for time in batch.times()] == table.times().tolist()
    assert {label for batch in batches for label in batch.parse_labels("c")} == {"Wet"}
    assert batches[-1].lines[-1] == 302


@given(st.lists(st.sampled_from([*'0019,,;\t\n\n\n ".:-/#aT\0é', "2024-05-13", "time"]), max_size=60))
def test_reader_raises_only_fuzzymote_error_for_arbitrary_text(tmp_path_factory, tokens):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("".join(tokens), "utf-8")
    with contextlib.suppress(FuzzymoteError):
        table = read_table(path)
        assert len(table.frame) in (len(table), 0)
        read_recording([path])


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.tsv", "out.parquet"])
def test_write_table_round_trips(tmp_path, name):
    names = ["=1+1", "+a", "@b", "-c", "'=d", "e,f", 'g"h', "i;=j", "'k", "-5", "#l", "Воло"]
    frame = EXPECTED.assign(station=names, rh=[np.nan, *np.random.default_rng(0).random(11)]).rename(
        columns={"temp": "=t"}
    )
    write_table(frame, tmp_path / name)
    assert_frame_equal(read_recording([tmp_path / name]).frame, frame, check_exact=True)


def test_csv_output_has_escaped_formulas_with_iso_times(tmp_path):
    write_table(EXPECTED[:1].assign(station="=cmd()"), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == HEADER + "2024-05-13T00:00:00Z,'=cmd(),-3.25,40\n"


@pytest.mark.parametrize(
    ("values", "expected"),
    [([], 0), ([3, np.nan], 0), ([0.1 + 0.2, 21.25], 2), ([1 / 3, 100], 5), ([101325.125], 2), ([5e9], -3)],
)
def test_infer_decimals_returns_exact_or_finest_precision(values, expected):
    assert infer_decimals(values) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b,note\n" + "1.5,2,ok;3;4\n" * 9, {"a": [1.5] * 9, "b": [2] * 9}),
        ("a,b,tags\n" + "1.5,2,3|4\n" * 9, {"a": [1.5] * 9, "b": [2] * 9}),
        ("Hall A, Liège\n" + "1,5;2\n" * 9, {"1": [1.5] * 9, "2": [2] * 9}),
        ("0,1,label\n" + "7,8,3\n" * 9, {"0": [7] * 9, "1": [8] * 9, "label": [3] * 9}),
        (
            "a,b,c,k\n,,,x\n" + "1,2,3,x\n" * 9,
            {name: [np.nan] + [value] * 9 for value, name in enumerate("abc", 1)},
        ),
        ("oven temp (°C)\n20\n60\n97.5\n99\n99.9\n", {"oven temp": [20, 60, 97.5, 99, 99.9]}),
        ("air temp (°C)\n20\n21\n22\n99.9\n", {"air temp": [20, 21, 22, np.nan]}),
    ],
)
def test_regular_files_do_not_trigger_layout_heuristics(file_factory, text, expected):
    assert_frame_equal(read_table(file_factory(text)).numeric(), pd.DataFrame(expected, dtype=float))


def test_station_names_remain_distinct_when_numerically_equal(file_factory):
    path = file_factory(
        "time,station,v\n" + "".join(f"2024-05-13,{name},1.5\n" for name in ("1.1", "1.10", "2.5"))
    )
    assert read_recording(path).frame["station"].tolist() == ["1.1", "1.10", "2.5"]


@pytest.mark.parametrize(("period", "expected_s"), [("20ms", 0.02), ("0.5", 0.5), ("1h30m", 5400)])
def test_period_option_sets_row_interval(file_factory, period, expected_s):
    times = read_table(file_factory("v\n1\n2\n"), TableOptions(start="2024-01-01", period=period)).times()
    assert (times[1] - times[0]).total_seconds() == expected_s
