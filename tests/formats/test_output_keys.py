"""The keys of `--json` output and the columns of exports, as released. Commands may add to them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

RELEASED_KEYS = Path(__file__).with_name("v1") / "output_keys.json"
EXPORT_TABLES = ("readings", "clusters", "digests", "classes", "stations", "labels")
COMMAND_LINES = (
    "init site --replay weather.csv --stations stations.csv --heads 1 --timezone UTC",
    "cluster weather.csv --columns temperature,humidity",
    "fwi weather.csv -o danger.csv",
    "tune weather.csv --label sky --group station --particles 2 --iterations 1 -o plan.json",
    "train weather.csv --label sky --columns temperature,humidity -o model.json",
    "merge model.json model.json -o merged.json",
    "evaluate model.json weather.csv",
    "predict model.json weather.csv -o predicted.csv",
    "rules model.json",
    "push site model.json --no-wait",
    "simulate site",
    "label site clear --device a --from 2026-06-01 --to 2026-06-02",
    "status site",
    "report site -o report.html",
    "report site -o map.geojson",
    *(f"export site {table} -o {table}.csv" for table in EXPORT_TABLES),
)


def write_recording(directory):
    """Write three days of weather at two stations; the thermometer of `b` is frozen on the last two."""
    times = pd.date_range("2026-06-01", periods=3 * 96, freq="15min", tz="UTC")
    cycle = np.sin(np.arange(len(times)) * 2 * np.pi / 96)
    noise = np.random.default_rng(0).normal(0, 0.3, len(times))
    station = pd.DataFrame(
        {
            "time": times,
            "temperature": (20 + 8 * cycle + noise).round(1),
            "humidity": (55 - 20 * cycle + noise).round(1),
            "wind_kmh": (10 + 5 * noise).round(1),
            "rain_mm": 0.0,
            "sky": np.where(cycle > 0, "clear", "cloudy"),
        }
    )
    frozen = station["temperature"].where(station.index < 96, 21.5)
    stations = [station.assign(station="a"), station.assign(station="b", temperature=frozen)]
    pd.concat(stations).to_csv(directory / "weather.csv", index=False)
    (directory / "stations.csv").write_text("station,lat,lon\na,51.0,3.7\nb,51.001,3.701\n")


def list_key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, f"{prefix}[]")}
    if isinstance(value, dict):
        return {path for key, item in value.items() for path in list_key_paths(item, f"{prefix}.{key}")} | {
            f"{prefix}.{key}" for key in value
        }
    return set()


def collect_output_keys(fuzzymote, directory):
    write_recording(directory)
    keys = {line: list_key_paths(fuzzymote(*line.split(), "--json").json) for line in COMMAND_LINES}
    for name in (*EXPORT_TABLES, "danger", "predicted"):
        keys[f"{name}.csv"] = set(pd.read_csv(directory / f"{name}.csv"))
    for name in ("map.geojson", "model.json", "plan.json"):
        keys[name] = list_key_paths(json.loads((directory / name).read_bytes()))
    return keys


def test_commands_keep_released_output_keys(tmp_path, monkeypatch, fuzzymote):
    monkeypatch.chdir(tmp_path)
    actual = collect_output_keys(fuzzymote, tmp_path)
    expected = json.loads(RELEASED_KEYS.read_bytes())
    missing = {output: set(keys.split()) - actual[output] for output, keys in expected.items()}
    assert {output: keys for output, keys in missing.items() if keys} == {}
