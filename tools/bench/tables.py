"""Reading tables, beside pandas.read_csv, and fire weather."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from fuzzymote.fire.daily import daily_from_readings
from fuzzymote.fire.ratings import rate
from fuzzymote.tables.reader import read_table
from fuzzymote.tables.recording import read_recording
from fuzzymote.tables.writer import write_table
from tools.bench.timing import measure_call_s, measure_command_s

_UNITS = {"temperature": "°C", "humidity": "%", "wind_speed": "km/h", "rain": "mm"}
# VmHWM, unlike ru_maxrss, does not inherit the parent's peak.
_BATCH_SCRIPT = """
import re, sys, time
from pathlib import Path
from fuzzymote.tables.reader import read_batches
for table in read_batches(sys.argv[1]):
    table.numeric(), table.times(), table.parse_labels("station")
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def _make_weather(station_count: int, step_count: int, step: str) -> pd.DataFrame:
    times = pd.date_range("2024-01-01", periods=step_count, freq=step, tz="UTC")
    names = [f"node{number:04}" for number in range(station_count)]
    frame = pd.MultiIndex.from_product([times, names], names=["time", "station"]).to_frame(index=False)
    random = np.random.default_rng(0).random((4, len(frame)))
    return frame.assign(
        temperature=(35 * random[0]).round(2),
        humidity=(20 + 70 * random[1]).round(1),
        wind_speed=(30 * random[2]).round(1),
        rain=np.maximum(0, 40 * random[3] - 38).round(1),
    )


def _read_columns(path: Path) -> object:
    table = read_table(path)
    return table.numeric(), table.times(), table.parse_labels("station")


def _measure_reader(directory: Path) -> dict[str, float]:
    metrics = {}
    for size, step_count, repeat_count in (("1k", 10, 5), ("1m", 10_000, 2)):
        frame, path = _make_weather(100, step_count, "5min"), directory / f"{size}.csv"
        metrics[f"table_write_{size}_s"] = measure_call_s(partial(write_table, frame, path), 1)
        own_s = measure_call_s(partial(_read_columns, path), repeat_count)
        pandas_s = measure_call_s(partial(pd.read_csv, path, parse_dates=["time"]), repeat_count)
        metrics |= {f"table_read_{size}_s": own_s, f"table_read_{size}_vs_pandas": pandas_s / own_s}
    metrics["recording_read_1m_s"] = measure_call_s(partial(read_recording, [path]), 1)
    if sys.platform == "linux":
        header, _, body = path.read_bytes().partition(b"\n")
        with (directory / "10m.csv").open("wb") as file:
            file.writelines([header + b"\n", *[body] * 10])
        output = subprocess.check_output([sys.executable, "-c", _BATCH_SCRIPT, file.name]).split()
        metrics |= {"table_batches_10m_s": float(output[0]), "table_batches_10m_mb": int(output[1]) / 1024}
    return metrics


def _measure_fire_indices(directory: Path) -> dict[str, float]:
    names = {"time": "date", "temperature": "temp", "humidity": "rh", "wind_speed": "wind"}
    year, hourly = _make_weather(1000, 365, "D").rename(columns=names), _make_weather(1000, 24 * 30, "h")
    write_table(year[year["station"] == "node0000"], directory / "year.csv")
    return {
        "fwi_1000_stations_year_s": measure_call_s(partial(rate, year), 2),
        "fwi_1000_stations_hourly_month_s": measure_call_s(
            lambda: rate(daily_from_readings(hourly, _UNITS)), 2
        ),
        "fwi_command_year_s": measure_command_s("fwi", directory / "year.csv", "-o", directory / "out.csv"),
    }


def measure_metrics() -> dict[str, float]:
    """Time the table reader and writer, and the fire indices."""
    with tempfile.TemporaryDirectory() as directory:
        return _measure_reader(Path(directory)) | _measure_fire_indices(Path(directory))
