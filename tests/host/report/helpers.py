"""Small sites with synthetic weather, a mock device, and other helpers of the report's tests."""

import os
import shutil
import socket
import time
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import tomlkit

from fuzzymote.collect.collector import Collector
from fuzzymote.report.survey import survey_span
from fuzzymote.simulate.run import simulate_site
from fuzzymote.site.config import load_site
from fuzzymote.site.scheme import build_scheme
from fuzzymote.site.secrets import create_secrets_file, load_secrets
from fuzzymote.site.store import Store
from fuzzymote.tables.writer import write_table
from fuzzymote_math.protocol import frames, readings, records

START_TIME = pd.Timestamp("2024-07-01", tz="UTC")
WEATHER_CHANNELS = {
    "temperature": {"quantity": "temperature", "unit": "°C", "step": 0.1},
    "humidity": {"quantity": "humidity", "unit": "%", "step": 1},
    "wind": {"quantity": "wind_speed", "unit": "km/h", "step": 0.1},
    "rain": {"quantity": "rain", "unit": "mm", "step": 0.1},
}
# Contains the metacharacters of HTML, Jinja, MQTT and matplotlib.
METACHARACTER_NAME = "</script><img src=x onerror=alert(1)>{{7*7}} a/b+#$x$"


def find_program(name):
    """Return the path of the program `name`. If it is missing, skip the test, or fail it in CI."""
    path = shutil.which(name, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if not path and "CI" not in os.environ:
        pytest.skip(f"{name} is not installed")
    assert path, f"CI needs {name}"
    return path


def wait_until(condition, timeout_s=60):
    """Poll `condition`, and return its first truthy result. Fail the test after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(0.05)
    return result


def generate_weather(stations=("a", "b", "c"), day_count=4, period_minutes=15):
    """Generate warm days, calm and saturated nights, and a shower on the third morning.

    Later `stations` are hotter and drier.
    """
    rng = np.random.default_rng(1)
    hours = np.arange(0, 24 * day_count, period_minutes / 60)
    diurnal_cycle = np.sin((hours - 8) / 24 * 2 * np.pi)
    station_frames = []
    for index, station in enumerate(stations):
        temperature_noise, humidity_noise, wind_noise = rng.normal(size=(3, len(hours)))
        columns = {
            "time": START_TIME + pd.to_timedelta(np.rint(hours * 60), unit="min"),
            "station": station,
            "temperature": (18 + 5 * (index % 3) + 7 * diurnal_cycle + 0.3 * temperature_noise).round(1),
            "humidity": (85 - 22 * (index % 3) - 35 * diurnal_cycle + humidity_noise).clip(5, 100).round(),
            "wind": (18 * diurnal_cycle + wind_noise).clip(0).round(1),
            "rain": 0.4 * ((hours > 52) & (hours < 55)),
        }
        station_frames.append(pd.DataFrame(columns))
    return pd.concat(station_frames, ignore_index=True)


def mask_hours(frame, station, start_hour, end_hour):
    """Return the mask of the rows of `station` in `frame` from `start_hour` until before `end_hour`."""
    hours = (frame["time"] - START_TIME) / pd.Timedelta(hours=1)
    return (frame["station"] == station) & (hours >= start_hour) & (hours < end_hour)


def create_site(site_directory, devices, channels=WEATHER_CHANNELS, **overrides):
    """Write a site with `devices`, `channels` and the top-level keys `overrides`, and load it."""
    document = {
        "epoch": datetime(2024, 6, 24, tzinfo=UTC),
        "network": {"sample_period": "15m"},
        "channels": channels,
        "devices": {name: {"id": index + 1} | device for index, (name, device) in enumerate(devices.items())},
    }
    site_directory.mkdir(exist_ok=True)
    (site_directory / "site.toml").write_text(tomlkit.dumps(document | overrides), encoding="utf-8")
    if not (site_directory / "secrets.toml").exists():
        create_secrets_file(site_directory)
    return load_site(site_directory)


def simulate_replay(
    site_directory, frame, channels=WEATHER_CHANNELS, position_unit="degrees", prepare_site=None, **overrides
):
    """Create a site with one head, call `prepare_site` on it, and simulate it on the readings in `frame`."""
    devices = {"head": {"role": "head"}}
    for index, name in enumerate(frame["station"].unique()):
        positions = {
            "degrees": {"lat": 45 + 0.02 * (index % 2), "lon": 5 + 0.03 * index},
            "metres": {"x": 10.0 * index, "y": 8.0 * (index % 2)},
        }
        devices[name] = {"head": "head"} | positions.get(position_unit, {})
    site = create_site(site_directory, devices, channels, **overrides)
    write_table(frame[["time", "station", *channels]].sort_values(["time", "station"]), site.recording_path)
    if prepare_site:
        prepare_site(site)
    simulate_site(site)
    return site


def read_view(site):
    """Return the view of all the records of `site`."""
    with Store(site) as store:
        return survey_span(site, store)


def find_step(view, hour):
    """Return the step of `view` whose hop starts `hour` hours after START_TIME."""
    return view.times.tolist().index(view.site.to_site_time(START_TIME) + 3600 * (hour + 1))


class MockDevice:
    """Sends readings as the device `name` would. `destination` is a loopback UDP port or a Collector."""

    def __init__(self, site, name, destination):
        self._site, self._device_id, self._destination = site, site.devices[name].id, destination
        self._key = frames.HmacKey(load_secrets(site).derive_device_secret(site, name))
        self._ticket = bytes(frames.TICKET_BYTES)

    def send_sample(self, time_s, *counts):
        batch = readings.Batch(time_s, len(counts), 0)
        batch.add_sample([time_s, *counts])
        scheme_id = build_scheme(self._site).id
        payload = records.pack_records(
            records.encode_records(self._device_id, records.READINGS, time_s, scheme_id, bytes(batch.body))
        )
        # The first attempt may only obtain a ticket.
        for _ in range(2):
            request = frames.sign_request(
                self._key, frames.REPORT, self._device_id, os.urandom(4), self._ticket, payload
            )
            status, self._ticket, *_ = frames.verify_reply(self._key, request, self._send_request(request))
            if status == frames.DONE:
                return
        pytest.fail(f"the sample at {time_s} was not acknowledged: status {status}")

    def _send_request(self, request):
        if isinstance(self._destination, Collector):
            [reply] = self._destination.handle_frames([request])
            return reply
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
            udp_socket.settimeout(20)
            udp_socket.sendto(request, ("127.0.0.1", self._destination))
            return udp_socket.recv(300)
