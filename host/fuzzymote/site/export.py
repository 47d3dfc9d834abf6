"""Export of a site's tables to files."""

from collections.abc import Callable
from pathlib import Path

import msgspec
import pandas as pd

from fuzzymote.files import reject_site_file, write_atomically
from fuzzymote.geometry import build_geojson_feature, encode_geojson
from fuzzymote.site import frames
from fuzzymote.site.config import Site
from fuzzymote.site.history.status import read_site_status
from fuzzymote.site.history.time_columns import to_utc_times
from fuzzymote.site.store import Store
from fuzzymote.tables.writer import write_table

_COORDINATE_COLUMNS = ("lat", "lon", "x", "y")


def _read_digest_rows(site: Site, store: Store, start: int, end: int) -> pd.DataFrame:
    frame = frames.digest_frame(site, store, start, end)
    frame = frame.round(dict.fromkeys(frame.select_dtypes(float).columns, 9))
    return frame.set_axis(["_".join(filter(None, levels)) for levels in frame.columns], axis=1)


def _read_station_rows(site: Site, store: Store, start: int, end: int) -> pd.DataFrame:
    rows = []
    for status in read_site_status(site, store).devices:
        device = site.devices[status.name]
        coordinates = {
            axis: value for axis in _COORDINATE_COLUMNS if (value := getattr(device, axis)) is not None
        }
        rows.append(
            {
                "station": status.name,
                **coordinates,
                "role": device.role,
                "head": device.head or None,
                "last_contact": status.last_contact,
                "stale": status.silent or not status.last_contact,
            }
        )
    frame = pd.DataFrame(rows)
    columns = [name for name in ("station", *_COORDINATE_COLUMNS, "role", "head", "stale") if name in frame]
    return frame[columns].assign(last_contact=pd.to_datetime(frame["last_contact"], utc=True))


def _read_label_rows(site: Site, store: Store, start: int, end: int) -> pd.DataFrame:
    labels = [label for label in store.get_labels() if label.start < end and label.end > start]
    station_names = store.get_station_names(site)
    return pd.DataFrame(
        {
            "station": pd.array([station_names.get(label.device_id) for label in labels], "str"),
            "label": pd.array([label.class_name for label in labels], "str"),
            "start": to_utc_times(site, [label.start for label in labels]),
            "end": to_utc_times(site, [label.end for label in labels]),
        }
    )


_TABLE_READERS: dict[str, Callable[[Site, Store, int, int], pd.DataFrame]] = {
    "readings": frames.readings_frame,
    "clusters": frames.clusters_frame,
    "stations": _read_station_rows,
    "digests": _read_digest_rows,
    "classes": frames.classes_frame,
    "labels": _read_label_rows,
}


def export_table(site: Site, store: Store, table_name: str, output_path: Path, start: int, end: int) -> int:
    """Write the table `table_name` of `site` in `store`, from `start` to `end`, and return its row count.

    The suffix of `output_path` selects CSV, Parquet or GeoJSON.
    """
    reject_site_file(output_path)
    frame = _TABLE_READERS[table_name](site, store, start, end)
    if output_path.suffix.lower() in (".geojson", ".json"):
        _write_geojson(site, frame, output_path)
    else:
        write_table(frame, output_path)
    return len(frame)


def _write_geojson(site: Site, frame: pd.DataFrame, output_path: Path) -> None:
    """Write each row as a point at its station. GeoJSON requires degrees, so x and y give no geometry."""
    positions = {name: (device.lon, device.lat) for name, device in site.devices.items()}
    rows = msgspec.json.decode(frame.to_json(orient="records", date_format="iso", date_unit="s"))
    features = (build_geojson_feature(*positions.get(row.get("station"), (None, None)), row) for row in rows)
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(encode_geojson(features))
