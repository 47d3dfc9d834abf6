"""The public labelled data sets, each with the fixed split into training and test rows."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fuzzymote.learn.dataset import Dataset, load_dataset

Split = tuple[Dataset, Dataset]


def _split_by_mask(dataset: Dataset, is_training: NDArray[np.bool_]) -> Split:
    return dataset[is_training], dataset[~is_training]


def split_interleaved(dataset: Dataset) -> Split:
    """Split `dataset` so that seven of every ten consecutive rows are for training."""
    return _split_by_mask(dataset, np.arange(len(dataset)) % 10 < 7)


def _split_by_group(dataset: Dataset) -> Split:
    assert dataset.groups is not None
    return _split_by_mask(dataset, dataset.groups % 3 != 0)


def load_wifi_rooms(data_directory: Path) -> Split:
    """Load `wifi_rooms` from `data_directory`; three of every ten rows are the test set."""
    return split_interleaved(load_dataset(data_directory / "wifi_rooms", "8"))


def load_rfid_wearable(data_directory: Path) -> Split:
    """Load `rfid_wearable` from `data_directory`; every third recording is the test set."""
    return _split_by_group(load_dataset(data_directory / "rfid_wearable", "9", list("23456")))


def load_elec2(data_directory: Path) -> Split:
    """Load `elec2` from `data_directory`; the last 30% of rows are the test set."""
    dataset = load_dataset(data_directory / "elec2", "class")
    return _split_by_mask(dataset, np.arange(len(dataset)) < int(0.7 * len(dataset)))


def load_gas_drift(data_directory: Path) -> Split:
    """Load `gas_drift` from `data_directory`; batches 1 to 6 are for training, 8 and 9 for testing."""
    dataset = load_dataset(data_directory / "gas_drift", "1")
    assert dataset.groups is not None
    return _split_by_mask(dataset, dataset.groups < 6)


def load_home_activity(data_directory: Path) -> Split:
    """Load `home_activity` from `data_directory`; every third trial is the test set."""
    sensors = [*(f"R{number}" for number in range(1, 9)), "Temp", "Humidity"]
    dataset = load_dataset(
        data_directory / "home_activity" / "HT_Sensor_per_minute.csv.gz", "class", sensors, "id"
    )
    return _split_by_group(dataset[dataset.inputs.notna().any(axis=1).to_numpy()])


def load_algerian_fires(data_directory: Path) -> Split:
    """Load `algerian_fires` from `data_directory`; Bejaia is for training, Sidi Bel-Abbes for testing."""
    dataset = load_dataset(data_directory / "algerian_fires", "Classes")
    return _split_by_mask(dataset, np.arange(len(dataset)) < 122)


DATASET_LOADERS: dict[str, Callable[[Path], Split]] = {
    load.__name__.removeprefix("load_"): load
    for load in (
        load_wifi_rooms,
        load_rfid_wearable,
        load_elec2,
        load_gas_drift,
        load_home_activity,
        load_algerian_fires,
    )
}
