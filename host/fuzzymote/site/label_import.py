"""Import of labels from a table with the columns station, label, start and end."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.site.config import Site
from fuzzymote.site.labels import Label
from fuzzymote.tables.names import normalise_key
from fuzzymote.tables.options import TableOptions
from fuzzymote.tables.reader import read_table

# The accepted names of each required column.
_COLUMN_NAMES = {
    "station": ("station", "device", "node"),
    "label": ("label", "class"),
    "start": ("start", "from", "begin"),
    "end": ("end", "to", "until"),
}


def read_label_file(site: Site, path: Path, options: TableOptions) -> tuple[list[Label], str]:
    """Read the labels at `path` with `options`. Times default to the zone of `site`.

    Return the labels, and a line that states how many rows were used.
    """
    options = replace(options, zone=options.zone or site.zone.key)
    table = read_table(path, options)
    columns = {}
    for role, names in _COLUMN_NAMES.items():
        if (column := next(filter(None, map(table.find_column, names)), None)) is None:
            raise FuzzymoteError(
                f"{path} has no column {role}; a label file has station, label, start and end"
            )
        columns[role] = column
    times = {
        role: read_table(path, replace(options, time_column=columns[role])).times()
        for role in ("start", "end")
    }
    frame = pd.DataFrame(
        {
            "station": table.parse_names(columns["station"]),
            "label": table.parse_labels(columns["label"]),
            **times,
        }
    )
    device_ids = {normalise_key(name): device.id for name, device in site.devices.items()}
    labels = []
    for row_index, (station, class_name, start, end) in enumerate(frame.itertuples(index=False)):
        if frame.iloc[row_index].isna().any() or end <= start:
            raise FuzzymoteError(
                f"{table.format_location(row_index)}: a label needs a station, a class, a start and a "
                f"later end, not {station!r}, {class_name!r}, {start} and {end}"
            )
        if (device_id := device_ids.get(normalise_key(station))) is None:
            raise FuzzymoteError(
                f"{table.format_location(row_index)}: the site has no device {station!r}; "
                f"{format_suggestion(station, site.devices)}"
            )
        labels.append(Label(device_id, class_name, site.to_site_time(start), site.to_site_time(end)))
    return labels, table.usage(len(labels))
