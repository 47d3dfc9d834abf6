"""Small sites, sensors, networks and models for tests."""

import math
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.training import train
from fuzzymote.simulate.medium import Medium
from fuzzymote.simulate.network import COMMISSIONING_S, SimulatedNetwork
from fuzzymote.simulate.timeline import Timeline
from fuzzymote.site.create import write_site
from fuzzymote.site.store import Store
from fuzzymote.site.template import format_site_toml
from fuzzymote_math.counts import MISSING

EPOCH = datetime(2026, 1, 5, tzinfo=UTC)
START_S = 86400
DEVICES = {
    "h1": {"id": 1, "role": "head"},
    "a": {"id": 2, "head": "h1"},
    "b": {"id": 3, "head": "h1"},
    "solo": {"id": 4, "link": "wifi"},
}


def make_site(site_directory, devices=DEVICES, clustering=None, **network):
    """Write a site to `site_directory`, with two clustered channels and a third that numbers the samples."""
    channels = {
        "t": {"unit": "°C", "quantity": "temperature", "step": 0.01, "range": [0, 40]},
        "rh": {"unit": "%", "step": 0.1, "range": [0, 100]},
        "serial": {"step": 1, "range": [0, 100_000], "jump": 0, "clustered": False},
    }
    document = {
        "epoch": EPOCH,
        "network": {"sample_period": "1m", "window": "10m"} | network,
        "clustering": {"drift": 0} | (clustering or {}),
        "channels": channels,
        "devices": devices,
    }
    return write_site(site_directory, format_site_toml(document))


class SampleTimes(NamedTuple):
    """When a sample was taken, by the timeline and by the device's clock."""

    true_time_s: int
    device_time_s: int | None  # None while the clock is unsynchronised


class WeatherSensors:
    """Sensors in one of two climates, by the parity of `device_id`. They log each sample in `sample_log`."""

    def __init__(self, device_id, timeline):
        self.device_id, self.timeline = device_id, timeline
        self.sample_log = []
        self.end_time_s = math.inf
        self.temperature_offset = 0  # in counts

    def compute_counts(self, time_s):
        """Return the temperature and humidity counts at `time_s`. Humidity is missing one minute in 17."""
        oscillation, climate_index = math.sin(time_s / 700 + self.device_id), self.device_id % 2
        temperature = round(2800 - 1500 * climate_index + 150 * oscillation) + self.temperature_offset
        humidity = round(350 + 400 * climate_index - 30 * oscillation)
        return [temperature, MISSING if (time_s // 60 + self.device_id) % 17 == 0 else humidity]

    def get_next_sample_time_s(self, time_s, period_s):
        """Return the first multiple of `period_s` after `time_s`."""
        return (time_s // period_s + 1) * period_s

    def start_conversions(self):
        """Return 0: there is no conversion to wait for."""
        return 0

    def read(self, time_s, counts):
        """Fill `counts` with the sample at `time_s`. Return -1 before START_S and from `end_time_s`."""
        now_s = self.timeline.now_ms // 1000
        if not START_S <= (time_s or now_s) < self.end_time_s:
            return -1
        counts[:3] = [*self.compute_counts(time_s or now_s), len(self.sample_log)]
        self.sample_log.append(SampleTimes(now_s, time_s))
        return 0

    def read_battery_mv(self):
        """Return a constant voltage."""
        return 3700


class NetworkFixture:
    """A simulated network of `site`, commissioned just before START_S.

    With `database_path=None` it uses the site's own site.db. `sampling_devices` defaults to all nodes.
    """

    def __init__(self, site, seed=0, medium_type=Medium, database_path=":memory:", sampling_devices=None):
        self.site = site
        self.timeline = Timeline(1000 * (START_S - COMMISSIONING_S - 1))
        self.medium = medium_type(self.timeline, seed)
        self.store = Store(site, database_path, is_durable=False)
        names = sampling_devices or [name for name, device in site.devices.items() if device.role == "node"]
        self.weather = {name: WeatherSensors(site.devices[name].id, self.timeline) for name in names}
        self.network = SimulatedNetwork(site, self.store, self.medium, self.weather, seed)
        self.boards = self.network.boards
        self.network.commission_devices()

    @property
    def now_s(self):
        """The true site time."""
        return self.timeline.now_ms // 1000

    @property
    def sample_count(self):
        """The number of samples that all devices have taken."""
        return sum(len(sensors.sample_log) for sensors in self.weather.values())

    def run_for(self, duration_s):
        """Load the desired state from the store, then advance the time by `duration_s`."""
        self.network.collector.refresh_desired_state()
        self.timeline.run_until(self.timeline.now_ms + round(1000 * duration_s))

    def drain_network(self):
        """Stop sampling, and run until every outbox is empty."""
        for sensors in self.weather.values():
            sensors.end_time_s = self.now_s
        self.network.drain_outboxes()

    def apply_site(self, site):
        """Switch the collector to `site`, as after an edit of site.toml."""
        self.site = site
        self.network.collector.apply_site_config(site, self.network.secrets)


@cache
def train_climate_model(threshold=20, columns=("t", "rh")):
    """Train a model on two `columns` that predicts "warm" if the first exceeds `threshold`, else "cool"."""
    random = np.random.default_rng(0)
    temperature_name, humidity_name = columns
    temperatures, humidities = random.uniform(5, 35, 300).round(2), random.uniform(20, 90, 300).round(1)
    frame = pd.DataFrame({temperature_name: temperatures, humidity_name: humidities})
    frame["label"] = np.where(temperatures > threshold, "warm", "cool")
    return train(Dataset.from_frame(frame, "label"), score=False).model
