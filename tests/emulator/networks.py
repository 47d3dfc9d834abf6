"""Small networks of virtual boards, and a model for them."""

from functools import cache

import numpy as np
import pandas as pd

from fuzzymote.emulate.lockstep import COMMISSIONING_S, Emulation
from fuzzymote.features.plan import Feature, Plan, PlanInput
from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.training import train
from fuzzymote.site.frames import readings_frame
from fuzzymote.site.history.status import read_site_status
from tests.sites import START_S, WeatherSensors

HEAD = {"id": 1, "role": "head"}


class EmulatedNetwork(Emulation):
    """An emulation of a `tests.sites.make_site` site, running by START_S. Its nodes replay `weather`."""

    def __init__(self, site, seed=0):
        self.site = site
        self.weather = {
            name: _SynchronisedWeatherSensors(device.id, self)
            for name, device in site.devices.items()
            if device.role == "node"
        }
        super().__init__(site, START_S - COMMISSIONING_S, self.weather, seed, is_durable=False)

    @property
    def now_ms(self):
        return int(self.now * 1000)

    def stop_sampling_and_drain(self):
        for weather in self.weather.values():
            weather.end_time_s = self.now
        self.drain()

    def read_readings(self):
        return readings_frame(self.site, self.store)

    def read_status(self, name):
        return next(
            status for status in read_site_status(self.site, self.store).devices if status.name == name
        )

    def get_timestamps(self, name):
        """Return the timestamp of each sample that the node `name` has taken."""
        return [timestamp for _, timestamp in self.weather[name].sample_log]

    def assert_all_samples_stored(self):
        """Drain the network, then assert no crash, and one row with the right timestamp per sample."""
        self.stop_sampling_and_drain()
        readings = self.read_readings()
        for name in self.weather:
            rows, timestamps = readings[readings.station == name], self.get_timestamps(name)
            assert len(timestamps) > 0
            assert rows.serial.tolist() == list(range(len(timestamps))), name
            assert [self.site.to_site_time(row_time) for row_time in rows.time] == timestamps
        self.assert_no_crash()

    def assert_no_crash(self):
        for board in self.boards.values():
            assert b"crashed" not in board.output and b"Traceback" not in board.output, board.output[-500:]


class _SynchronisedWeatherSensors(WeatherSensors):
    """Sensors that take no sample until the device's clock is synchronised."""

    def read(self, time_s, counts):
        return -1 if time_s is None else super().read(time_s, counts)


def make_nodes(node_count, head="h", first_id=2, **settings):
    """Return the device tables of `node_count` nodes of `head` with `settings`, named after their ids."""
    device_ids = range(first_id, first_id + node_count)
    return {f"n{device_id}": {"id": device_id, "head": head, **settings} for device_id in device_ids}


@cache
def train_trend_model():
    """Return a model of whether the temperature is rising, which needs a plan's window features."""
    inputs = (PlanInput("t", "°C", 2, 2000), PlanInput("rh", "%", 1, 500))
    features = (Feature("difference", 0, 1, 6), Feature("slope", 0, 0, 8), Feature("macd", 1))
    times = np.arange(START_S, START_S + 18000, 30)
    frame = pd.DataFrame({"t": 28 + 1.5 * np.sin(times / 700), "rh": 35 - 3 * np.sin(times / 700)}).round(2)
    frame["label"] = np.where(np.cos(times / 700) > 0, "rising", "falling")
    return train(
        Dataset.from_frame(frame, "label"), plan=Plan(inputs=inputs, features=features), score=False
    ).model
