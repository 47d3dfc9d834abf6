"""Measures how far the simulated network's clusters deviate from central clustering, on full recordings.

python -m tools.network_quality
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fuzzymote.clustering.deviation import compute_deviation, count_central_clusters
from fuzzymote.demo.data import RECORDING
from fuzzymote.simulate.run import simulate_site
from fuzzymote.site.config import Site
from fuzzymote.site.create import InitOptions
from fuzzymote.site.frames import clusters_frame
from fuzzymote.site.from_recording import create_site_from_recording
from fuzzymote.site.store import Store
from fuzzymote.tables.options import TableOptions
from fuzzymote.tables.recording import Recording, read_recording
from tools.bench.data import find_shared_data

DEMO_CHANNELS = ["temperature", "humidity", "wind", "rain"]
# Central seeding is slow, so cluster counts are compared in at most this many evenly spaced windows.
_MAX_COUNTED_WINDOWS = 400


class Quality(NamedTuple):
    """The agreement between a network's clusters and central clustering."""

    deviation: float  # the mean over the windows, as a share of the radius
    same_count_share: float  # the share of windows with as many clusters as central SUBFCM finds


class ScaledWindow(NamedTuple):
    """The readings of one window and the network's centres for it, both scaled to 0..1."""

    readings: NDArray[np.float64]
    centres: NDArray[np.float64]

    @property
    def is_comparable(self) -> bool:
        """Whether central clustering is defined: it needs complete centres and a complete reading."""
        return not (np.isnan(self.centres).any() or np.isnan(self.readings).any(axis=1).all())


def iter_scaled_windows(site: Site, frame: pd.DataFrame) -> Iterator[ScaledWindow]:
    """Yield each hourly window of `site`, which has been simulated on the recording `frame`."""
    with Store(site) as store:
        clusters = clusters_frame(site, store)
    channel_names = site.clustered_channels
    lows, highs = np.array([site.channels[name].range for name in channel_names]).T
    hours = frame.groupby(frame["time"].dt.floor("1h"))
    for start_time, window_clusters in clusters.groupby("start"):
        readings = (hours.get_group(start_time)[channel_names].to_numpy() - lows) / (highs - lows)
        centres = (window_clusters[channel_names].to_numpy() - lows) / (highs - lows)
        yield ScaledWindow(readings.clip(0, 1), centres)


def compute_quality(windows: list[ScaledWindow], radius: float, count_stride: int = 1) -> Quality:
    """Compare the comparable `windows` with central clustering at `radius`.

    Cluster counts are compared in every `count_stride`th window.
    """
    deviations, agreements = [], []
    for index, window in enumerate(windows):
        if window.is_comparable:
            deviations.append(compute_deviation(window.readings, window.centres, radius))
            if index % count_stride == 0:
                agreements.append(count_central_clusters(window.readings, radius) == len(window.centres))
    return Quality(float(np.mean(deviations)), float(np.mean(agreements)))


def measure_network_quality(site_directory: Path, frame: pd.DataFrame, drift: float | None) -> Quality:
    """Create a site in `site_directory` with default settings except `drift`, simulate it, and score it.

    `frame` is the recording: time, station and the channels.
    """
    site, _ = create_site_from_recording(
        site_directory, Recording(frame, {}, []), None, InitOptions(drift=drift)
    )
    simulate_site(site)
    windows = list(iter_scaled_windows(site, frame))
    return compute_quality(windows, site.clustering.radius, len(windows) // _MAX_COUNTED_WINDOWS + 1)


def load_shared_recordings(data_directory: Path) -> dict[str, pd.DataFrame]:
    """Read the public recordings in `data_directory`, and return them by name."""
    intel_path = data_directory / "intel_lab" / "subsfin.txt.gz"
    intel_options = TableOptions(wide="temperature", names="1-4,6-14,16-54", start="2004-02-28", period="30s")
    beijing_paths = sorted(data_directory.glob("beijing/PRSA*"))
    return {
        "intel_lab": read_recording(intel_path, None, intel_options).frame,
        "beijing": read_recording(beijing_paths, ["TEMP", "DEWP", "WSPM", "PM2.5"]).frame,
    }


def main() -> None:
    """Print a Markdown table of the quality for each recording and channel count."""
    recordings = {"demo": pd.read_parquet(RECORDING)[["time", "station", *DEMO_CHANNELS]]}
    if data_directory := find_shared_data():
        recordings |= load_shared_recordings(data_directory)
    print("| Data | Channels | Deviation, drift 0 | Same count | Deviation, default drift | Same count |")
    print("|---|---|---|---|---|---|")
    for name, frame in recordings.items():
        channel_names = list(frame.columns.drop(["time", "station"]))
        for channel_count in range(min(2, len(channel_names)), len(channel_names) + 1):
            recording = frame[["time", "station", *channel_names[:channel_count]]]
            with tempfile.TemporaryDirectory() as temporary_directory:
                qualities = [
                    measure_network_quality(Path(temporary_directory, str(drift)), recording, drift)
                    for drift in (0, None)
                ]
            cells = " | ".join(
                f"{quality.deviation:.2%} | {quality.same_count_share:.0%}" for quality in qualities
            )
            print(f"| {name} | {channel_count} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
