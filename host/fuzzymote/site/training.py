"""A site's readings and labels as a training table."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.site.config import Site, load_site
from fuzzymote.site.device_config import get_joint_inputs
from fuzzymote.site.frames import build_label_column, readings_frame
from fuzzymote.site.history.time_columns import to_site_times
from fuzzymote.site.store import Store
from fuzzymote.tables.names import normalise_key


class TrainingTable(NamedTuple):
    """Rows with time, station, head, label and the inputs, and the unit and decimals of each input."""

    frame: pd.DataFrame
    units: dict[str, str]
    decimals: dict[str, int]


class _InputSource(NamedTuple):
    device_name: str  # empty if the input is a channel of every station
    channel: str


def read_training_table(path: Path, columns: Sequence[str] | None, since: datetime | None) -> TrainingTable:
    """Read the inputs `columns` of the site at `path`, from `since` on; by default, all that have readings.

    Columns named `device.channel` give one row for each sample time, joined as their head joins them and
    labelled with the head's labels.
    """
    site = load_site(path)
    start = site.to_site_time(since if since.tzinfo else since.replace(tzinfo=site.zone)) if since else 0
    with Store(site) as store:
        readings, labels = readings_frame(site, store, start), store.get_labels()
    if readings.empty:
        raise FuzzymoteError(
            f"{path} holds no readings{f' since {since.isoformat()}' if since else ''}; "
            "set forward_readings = true in site.toml and collect, or use `fuzzymote label --now`"
        )
    recorded_channels = [name for name in site.channels if readings[name].notna().any()]
    head_name, sources = _resolve_inputs(site, columns or recorded_channels)
    if head_name:
        frame = _join_inputs(readings, sources).assign(station=head_name, head=head_name)
        times = to_site_times(site, frame["time"])
        frame["label"] = build_label_column(labels, times, np.full_like(times, site.devices[head_name].id))
    else:
        head_names = {
            name: name if device.role == "head" else device.head for name, device in site.devices.items()
        }
        # Drop the rows that hold only a head's joint class.
        has_readings = readings[recorded_channels].notna().any(axis=1)
        frame = readings[has_readings | readings["station"].map(head_names).ne(readings["station"])]
        frame = frame.assign(head=frame["station"].map(head_names).fillna(""))
    channels = {name: site.channels[source.channel] for name, source in sources.items()}
    return TrainingTable(
        frame=frame.reindex(columns=["time", "station", "head", "label", *sources]).reset_index(drop=True),
        units={name: channel.unit for name, channel in channels.items()},
        decimals={name: channel.decimals for name, channel in channels.items()},
    )


def _resolve_inputs(site: Site, columns: Sequence[str]) -> tuple[str, dict[str, _InputSource]]:
    """Return the name of the head that joins `columns`, or "" if none is needed, and each input's source."""
    device_names = {device.id: name for name, device in site.devices.items()}
    input_names: set[str] = set()
    for head_name in ("", *(name for name, device in site.devices.items() if device.role == "head")):
        sources = {name: _InputSource(head_name, name) for name in site.channels}
        if head_name:
            for name, joint_input in get_joint_inputs(site, head_name).items():
                sources[name] = _InputSource(device_names[joint_input.device_id], joint_input.channel)
        spellings = {normalise_key(name): name for name in sources}
        if all(normalise_key(column) in spellings for column in columns):
            selected_names = [spellings[normalise_key(column)] for column in columns]
            return head_name, {name: sources[name] for name in selected_names}
        input_names |= set(sources)
    for column in columns:
        if normalise_key(column) not in map(normalise_key, input_names):
            suggestion = format_suggestion(column, input_names if "." in column else site.channels)
            raise FuzzymoteError(f"{site.directory} has no channel {column!r}; {suggestion}")
    raise FuzzymoteError(
        f"the columns {', '.join(columns)} are of devices under different heads, which no device can join"
    )


def _join_inputs(readings: pd.DataFrame, sources: dict[str, _InputSource]) -> pd.DataFrame:
    readings = readings.drop_duplicates(["time", "station"]).set_index("time")
    columns = {
        name: readings.loc[readings["station"] == source.device_name, source.channel]
        for name, source in sources.items()
    }
    return pd.concat(columns, axis=1, sort=True).rename_axis("time").reset_index()
