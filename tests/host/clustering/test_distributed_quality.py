"""Real hour-long windows, clustered by the simulated firmware and collector, and by the float equations."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import tomlkit
from scipy.spatial.distance import cdist

from fuzzymote.clustering.deviation import compute_deviation, find_subtractive_seeds, run_fuzzy_c_means
from fuzzymote.clustering.weighted import cluster_points
from fuzzymote.demo.data import RECORDING
from fuzzymote.simulate.run import simulate_site
from fuzzymote.site.config import load_site
from fuzzymote.site.create import InitOptions
from fuzzymote.site.from_recording import create_site_from_recording
from fuzzymote.tables.recording import Recording
from fuzzymote_math.drift import DEFAULT_DRIFT
from fuzzymote_math.subfcm import CENTRE_COORDINATES, ONE, SubfcmParameters
from tests.math.subfcm_samples import to_points
from tools.network_quality import compute_quality, iter_scaled_windows

RADIUS = 0.15
HEAD_COUNT = 3
MAX_DEVIATION_BY_CHANNEL_COUNT = {2: 0.007, 3: 0.02, 4: 0.02}
MAX_DEVIATION_WITH_DRIFT = 0.05
DEMO_RANGES = {"temperature": (-15, 45), "humidity": (0, 100), "wind": (0, 50), "rain": (0, 10)}
BEIJING_RANGES = {"TEMP": (-15, 45), "DEWP": (-35, 30), "WSPM": (0, 14), "PM2.5": (0, 400)}


class RangedRecording(NamedTuple):
    """Complete rows of time, station and channels, and the clustering range of each channel."""

    frame: pd.DataFrame
    ranges: dict[str, tuple[float, float]]

    @property
    def hours(self):
        """The rows, grouped by hour."""
        return self.frame.groupby(self.frame["time"].dt.floor("1h"))

    def select_first_hours(self, hour_count):
        """Return the recording of the first `hour_count` hours that have readings."""
        return self._replace(frame=self.frame[self.hours.ngroup() < hour_count])

    def select_quick_sample(self):
        """Return the first hours that contain about 40,000 readings, and at most four days."""
        return self.select_first_hours(min(96, 40_000 // self.hours.size().iloc[0]))


def select_channels(frame, ranges, channel_count):
    """Return the complete rows of the first `channel_count` channels in `ranges`."""
    names = list(ranges)[:channel_count]
    frame = frame[["time", "station", *names]].dropna().sort_values(["time", "station"], ignore_index=True)
    return RangedRecording(frame, {name: ranges[name] for name in names})


@cache
def read_beijing(data_directory):
    """Return the readings of all Beijing stations."""
    frame = pd.concat(map(pd.read_csv, sorted((data_directory / "beijing").glob("PRSA*"))), ignore_index=True)
    return frame.assign(time=pd.to_datetime(frame[["year", "month", "day", "hour"]], utc=True))


def load_intel_lab(data_directory, channel_count):
    """Use `channel_count` neighbouring motes as the channels of one station, as the set has only one."""
    temperatures = np.loadtxt(data_directory / "intel_lab" / "subsfin.txt.gz")
    station_count = temperatures.shape[1] // channel_count
    ranges = {f"mote{index}": (-15, 45) for index in range(channel_count)}
    values = temperatures[:, : station_count * channel_count].reshape(-1, channel_count)
    frame = pd.DataFrame(values, columns=list(ranges))
    frame["time"] = pd.to_datetime(frame.index // station_count * 30, unit="s", origin="2004-02-28", utc=True)
    frame["station"] = [f"s{index:02}" for index in frame.index % station_count]
    return select_channels(frame, ranges, channel_count)


@pytest.fixture(params=["demo", "beijing", "intel_lab"])
def recording_loader(request):
    """Return a function from a channel count to a RangedRecording."""
    if request.param == "demo":
        return lambda channel_count: select_channels(pd.read_parquet(RECORDING), DEMO_RANGES, channel_count)
    data_directory = request.getfixturevalue("shared_data")
    if request.param == "beijing":
        return lambda channel_count: select_channels(
            read_beijing(data_directory), BEIJING_RANGES, channel_count
        )
    return lambda channel_count: load_intel_lab(data_directory, channel_count)


def create_site(site_directory, recording, drift, send_mode):
    """Create a site for `recording` in which every node has `send = send_mode`."""
    options = InitOptions(ranges=recording.ranges, radius=RADIUS, drift=drift, head_count=HEAD_COUNT)
    create_site_from_recording(site_directory, Recording(recording.frame, {}, []), None, options)
    site_path = site_directory / "site.toml"
    document = tomlkit.parse(site_path.read_text(encoding="utf-8"))
    for station in recording.frame["station"].unique():
        document["devices"][station]["send"] = send_mode
    site_path.write_text(tomlkit.dumps(document), encoding="utf-8")
    return load_site(site_directory)


def assert_network_matches_central_clustering(output_directory, recording, send_mode):
    """Simulate `recording` with drift suppression off and on, and check deviation and cluster counts."""
    max_deviations = {
        0: MAX_DEVIATION_BY_CHANNEL_COUNT[len(recording.ranges)],
        DEFAULT_DRIFT / 1000: MAX_DEVIATION_WITH_DRIFT,
    }
    for drift, max_deviation in max_deviations.items():
        site = create_site(output_directory / f"{send_mode}-{drift}", recording, drift, send_mode)
        assert simulate_site(site).readings_counted == len(recording.frame)
        windows = list(iter_scaled_windows(site, recording.frame))
        assert len(windows) == recording.hours.ngroups
        assert all(window.is_comparable for window in windows)
        quality = compute_quality(windows, RADIUS)
        print(f"drift {drift}: deviation {quality.deviation:.2%}, same count {quality.same_count_share:.0%}")
        assert quality.deviation <= max_deviation
        assert quality.same_count_share >= 0.8


def assert_kernels_match_float_equations(recording):
    """Cluster each hour of `recording` centrally, in fixed point and in floating point."""
    lows, highs = np.array(list(recording.ranges.values())).T
    window_count, errors = recording.hours.ngroups, []
    for _, hour in recording.hours:
        readings = ((hour[list(recording.ranges)].to_numpy() - lows) / (highs - lows)).clip(0, 1)
        centres = cluster_points(to_points(readings), None, None, SubfcmParameters())[:, CENTRE_COORDINATES:]
        seeds = find_subtractive_seeds(readings, RADIUS)
        if len(centres) == len(seeds):
            errors.append(
                cdist(centres / ONE, run_fuzzy_c_means(readings, seeds)).min(axis=1).mean() / RADIUS
            )
    print(f"oracle: same count {len(errors) / window_count:.1%}, centre error {np.mean(errors):.2%}")
    assert len(errors) >= 0.95 * window_count
    assert np.mean(errors) <= 0.01


# The long test below runs every combination.
@pytest.mark.parametrize(
    ("recording_loader", "channel_count", "send_mode"),
    [
        ("demo", 2, "readings"),
        ("demo", 3, "centres"),
        ("demo", 4, "readings"),
        ("beijing", 4, "readings"),
        ("intel_lab", 3, "centres"),
    ],
    indirect=["recording_loader"],
)
def test_network_matches_central_clustering(tmp_path, recording_loader, channel_count, send_mode):
    recording = recording_loader(channel_count).select_quick_sample()
    assert_network_matches_central_clustering(tmp_path, recording, send_mode)


def test_kernels_match_float_equations(recording_loader):
    assert_kernels_match_float_equations(recording_loader(4).select_quick_sample())


@pytest.mark.long
@pytest.mark.parametrize("channel_count", [2, 3, 4])
def test_clustering_meets_thresholds_on_long_recordings(tmp_path, recording_loader, channel_count):
    recording = recording_loader(channel_count).select_first_hours(1000)
    assert_network_matches_central_clustering(tmp_path, recording, "readings")
    assert_network_matches_central_clustering(tmp_path, recording, "centres")
    assert_kernels_match_float_equations(recording)


def test_float_reference_matches_worked_example():
    readings = np.array([[0.1], [0.1], [0.1], [0.9], [0.9], [np.nan]])
    assert find_subtractive_seeds(readings, RADIUS).tolist() == [[0.1], [0.9]]
    assert compute_deviation(readings, [[0.13], [0.9]], RADIUS) == pytest.approx(0.1)
    assert compute_deviation(readings, [[0.42]], RADIUS) == pytest.approx(0)
