"""Tables and sites as inputs with labels, for training, tuning, scoring and predicting."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.learn.quantising import ModelInput, check_unit, select_decimals
from fuzzymote.learn.rulebase import Integers
from fuzzymote.tables.dates import parse_zone
from fuzzymote.tables.names import normalise_key
from fuzzymote.tables.options import TableOptions
from fuzzymote.tables.reader import Table, read_batches
lazy from fuzzymote.site.time_arguments import parse_iso_datetime
lazy from fuzzymote.site.training import read_training_table

type Paths = Sequence[Path | str] | Path | str

_DEFAULT_TABLE_OPTIONS = TableOptions()
_MIN_ROWS_TO_DETECT_COUNTER = 20
_MAX_NOTES_PER_FILE = 10
# The fields of a Dataset that have an element for each row.
_PER_ROW_FIELDS = ("inputs", "labels", "groups", "parts", "times", "stations")
# A site's training table begins with these columns: time, station, head and label.
_SITE_KEY_COLUMN_COUNT = 4


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs and labels in reading order. Unlabelled rows are retained, as window features need them."""

    inputs: pd.DataFrame  # floats, NaN where missing
    labels: pd.Series[str]  # null where unlabelled
    groups: Integers | None = None  # an id for each stream of rows: each file, device and --group value
    parts: Integers | None = None  # an id for each head of a site
    times: pd.Series[pd.Timestamp] | None = None
    units: dict[str, str] = field(default_factory=dict)
    declared_decimals: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    label: str = "label"
    group: str | None = None
    stations: pd.Series[str] | None = None
    malformed_indices: tuple[int, ...] = ()  # for each malformed row of the files, the valid rows before it

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, label: str, columns: Sequence[str] | None = None, group: str | None = None
    ) -> Self:
        """Build a dataset from `frame`, which is in time order and has its classes in the column `label`.

        `columns` defaults to every other numeric column. The column `group` identifies each stream of rows.
        """
        frame = frame.rename(columns=str).reset_index(drop=True)
        for name in [label, *(columns or ()), *([group] if group else ())]:
            if name not in frame:
                raise FuzzymoteError(f"there is no column {name!r}; {format_suggestion(name, frame.columns)}")
        numeric_names = [
            name for name in frame.select_dtypes(["number", "bool"]) if name not in (label, group)
        ]
        groups = pd.factorize(frame[group], use_na_sentinel=False)[0] if group else None
        inputs = frame[list(columns or numeric_names)].astype(np.float64)
        return cls(inputs, frame[label].convert_dtypes().astype("str"), groups, label=label, group=group)

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: Any) -> Self:
        """Return the subset selected by `rows`: a slice, a mask or row indices."""
        subset: dict[str, Any] = {}
        for name in _PER_ROW_FIELDS:
            if (column := getattr(self, name)) is not None:
                is_array = isinstance(column, np.ndarray)
                subset[name] = column[rows] if is_array else column.iloc[rows].reset_index(drop=True)
        return replace(self, malformed_indices=(), **subset)

    @classmethod
    def concatenate_batches(cls, batches: Sequence[Self]) -> Self:
        """Return the rows and notes of all `batches`, in order, with the metadata of the last."""
        if len(batches) == 1:
            return batches[0]
        combined: dict[str, Any] = dict.fromkeys(_PER_ROW_FIELDS)
        for name in _PER_ROW_FIELDS:
            columns = [getattr(batch, name) for batch in batches]
            if all(column is not None for column in columns):
                is_array = isinstance(columns[0], np.ndarray)
                combined[name] = (
                    np.concatenate(columns) if is_array else pd.concat(columns, ignore_index=True)
                )
        offsets = accumulate(map(len, batches), initial=0)
        combined["malformed_indices"] = tuple(
            offset + index
            for batch, offset in zip(batches, offsets, strict=False)
            for index in batch.malformed_indices
        )
        return replace(batches[-1], notes=[note for batch in batches for note in batch.notes], **combined)

    @cached_property
    def decimals(self) -> dict[str, int]:
        """The decimals of each input: as its site declares them, or else inferred from its values."""
        inferred = {name: select_decimals(values.to_numpy()) for name, values in self.inputs.items()}
        return inferred | self.declared_decimals  # type: ignore[return-value]

    @property
    def has_validation_groups(self) -> bool:
        """Whether a held-out score should come from other groups, rather than from later rows."""
        return self.groups is not None and (self.group is not None or self.times is None)

    def sort_by_time(self) -> Self:
        """Return the rows in stable time order. A row without a time stays beside its neighbour."""
        if self.times is None or self.times.is_monotonic_increasing:
            return self
        return self[np.argsort(self.times.ffill().bfill().dt.tz_localize(None).to_numpy(), kind="stable")]


def load_dataset(
    paths: Paths,
    label: str | None = None,
    columns: Sequence[str | ModelInput] | None = None,
    group: str | None = None,
    since: datetime | str | None = None,
    table_options: TableOptions = _DEFAULT_TABLE_OPTIONS,
) -> Dataset:
    """Read `paths` (files, directories of files or sites) as one dataset, parsing files by `table_options`.

    `label`, `columns` and `group` name columns; a model's `inputs` as `columns` also checks their units.
    Rows before `since` are excluded.
    """
    return Dataset.concatenate_batches(
        list(read_datasets(paths, label, columns, group, since, table_options))
    )


def read_datasets(
    paths: Paths,
    label: str | None = None,
    columns: Sequence[str | ModelInput] | None = None,
    group: str | None = None,
    since: datetime | str | None = None,
    table_options: TableOptions = _DEFAULT_TABLE_OPTIONS,
    default_group: str | None = None,
) -> Iterator[Dataset]:
    """Yield the rows of `load_dataset`, for the same arguments, in batches of bounded size.

    If `group` is None, the column `default_group` is used in the files that have it.
    """
    start_time = _parse_since(since, table_options)
    reader = _DatasetReader(label, columns or (), group, default_group, start_time, table_options)
    for path in expand_directories(paths):
        yield from reader.read_site(path) if is_site(path) else reader.read_file(path)


def is_site(path: Path) -> bool:
    """Return whether `path` is a site directory."""
    return (path / "site.toml").is_file()


def expand_directories(paths: Paths) -> list[Path]:
    """Return `paths`, with each directory that is not a site replaced by its files, in sorted order."""
    expanded: list[Path] = []
    for path in map(Path, [paths] if isinstance(paths, Path | str) else paths):
        if path.is_dir() and not is_site(path):
            files = sorted(file for file in path.iterdir() if file.is_file() and file.name[0] not in "._")
            if not files:
                raise FuzzymoteError(f"{path} is neither a site nor a directory of tables; name the files")
            expanded += files
        else:
            expanded.append(path)
    return expanded


def _parse_since(since: datetime | str | None, options: TableOptions) -> pd.Timestamp | None:
    if since is None:
        return None
    timestamp = pd.Timestamp(parse_iso_datetime(since, "--since") if isinstance(since, str) else since)
    return timestamp.tz_localize(parse_zone(options.zone)) if options.zone and not timestamp.tz else timestamp


def _drop_row_counters(inputs: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Drop the columns of `inputs` that change by a constant step, and report them in `notes`.

    No sensor does that, and such a column leaks the label when rows are sorted by class.
    """
    steps = inputs.diff()[1:]
    counters = inputs.columns[((steps - steps.mean()).abs() < 1e-6 * steps.mean().abs()).all()]
    if len(inputs) < _MIN_ROWS_TO_DETECT_COUNTER or len(counters) in (0, len(inputs.columns)):
        return inputs
    notes.append(f"did not learn from {', '.join(counters)}, which only counts rows (--columns overrides)")
    return inputs.drop(columns=counters)


class _DatasetReader:
    """A reader that applies the first source's input names, units and label spellings to later sources."""

    def __init__(
        self,
        label: str | None,
        columns: Iterable[str | ModelInput],
        group: str | None,
        default_group: str | None,
        since: pd.Timestamp | None,
        options: TableOptions,
    ) -> None:
        self._label, self._group, self._default_group = label, group, default_group
        self._since, self._options = since, options
        self._requested_names = [column if isinstance(column, str) else column.name for column in columns]
        self._units = {column.name: column.unit for column in columns if isinstance(column, ModelInput)}
        self._input_names = list(self._units)
        self._label_name = ""
        self._label_spellings: dict[str, str] = {}
        self._ids: dict[tuple[object, ...], int] = {}

    def read_site(self, path: Path) -> Iterator[Dataset]:
        """Yield the site at `path` as one batch."""
        since = None if self._since is None else self._since.to_pydatetime()
        frame, units, decimals = read_training_table(
            path, self._input_names or self._requested_names or None, since
        )
        inputs = frame.iloc[:, _SITE_KEY_COLUMN_COUNT:]
        self._register_inputs(list(inputs.columns), units, path)
        labels = self._unify_spellings(frame["label"].astype("str"))
        yield Dataset(
            inputs=inputs.set_axis(self._input_names, axis=1).astype(np.float64),
            labels=labels,
            groups=self._assign_row_ids(path, frame["station"]),
            parts=self._assign_row_ids((path, "head"), frame["head"]),
            times=frame["time"],
            units=self._units,
            declared_decimals=dict(decimals),
            notes=[f"{path}: {len(frame):,} rows, {labels.count():,} of them labelled"],
            group="station" if self._group else None,
            stations=frame["station"],
        )

    def read_file(self, path: Path) -> Iterator[Dataset]:
        """Yield the file at `path` in batches, each delayed by one so that the last has the row counts."""
        batch, notes = None, []
        total_count = used_count = early_count = 0
        pending_lines: list[int] = []  # malformed lines, which may be reported before the batch they are in
        for table in read_batches(path, self._options):
            if batch is not None:
                yield batch
            pending_lines += table.malformed_lines
            indices = np.searchsorted(table.lines, pending_lines)
            malformed_indices = tuple(indices[indices < len(table)].tolist())
            batch = replace(self._convert_table(table), malformed_indices=malformed_indices)
            pending_lines = pending_lines[len(malformed_indices) :]
            total_count += len(table) + table.excluded_row_count
            early_count += len(table) - len(batch)
            used_count += batch.labels.count() if self._label else len(batch)
            notes += table.notes
            parsed_count = table.preceding_row_count + len(table)
        assert batch is not None
        excluded_counts = {
            "before --since": early_count,
            "without a label": parsed_count - early_count - used_count,
        }
        exclusions = [f"left out {count:,} {reason}" for reason, count in excluded_counts.items() if count]
        usage = f"{path.name}: used {used_count:,} of {total_count:,} rows"
        yield replace(
            batch,
            malformed_indices=batch.malformed_indices + (len(batch),) * len(pending_lines),
            notes=["; ".join([usage, *exclusions, *notes[:_MAX_NOTES_PER_FILE]])],
        )

    def _convert_table(self, table: Table) -> Dataset:
        label = table.resolve_column(self._label) if self._label else None
        group = (
            table.resolve_column(self._group) if self._group else table.find_column(self._default_group or "")
        )
        station = table.station_column if table.station_column != label else None
        inputs = table.numeric(self._input_names or self._requested_names, exclude=(label, group))
        if not self._input_names and not self._requested_names:
            inputs = _drop_row_counters(inputs, table.notes)
        if label in inputs:
            raise FuzzymoteError(
                f"{label!r} is the label, so it cannot be an input; check --label and --columns"
            )
        self._label_name = self._label_name or label or "label"
        self._register_inputs(list(inputs.columns), table.units, table.path)
        keys = [table.parse_names(column) for column in dict.fromkeys((group, station)) if column]
        if label:
            labels = self._unify_spellings(table.parse_labels(label))
        else:
            labels = pd.Series(index=inputs.index, dtype="str")
        if keys:
            groups = self._assign_row_ids(table.path, *keys)
        else:
            groups = np.full(len(table), self._assign_id(table.path), np.int32)
        batch = Dataset(
            inputs=inputs.set_axis(self._input_names, axis=1),
            labels=labels,
            groups=groups,
            times=table.times(),
            units=self._units,
            label=self._label_name,
            group=group,
            stations=keys[-1] if station else None,
        )
        if self._since is None:
            return batch
        if batch.times is None:
            raise FuzzymoteError(f"{table.path} has no times for --since; name them with --time-column")
        since = self._since if self._since.tz else self._since.tz_localize("UTC")
        return batch[(batch.times >= since).to_numpy()]

    def _register_inputs(self, column_names: list[str], units: dict[str, str], source: Path) -> None:
        """Adopt `column_names` and `units` if they are the first; otherwise check the units of `source`."""
        self._input_names = self._input_names or column_names
        for name, column_name in zip(self._input_names, column_names, strict=True):
            check_unit(name, units.get(column_name, ""), self._units.get(name, ""), source)
            self._units[name] = self._units.get(name) or units.get(column_name, "")

    def _unify_spellings(self, labels: pd.Series[str]) -> pd.Series[str]:
        spellings = {
            name: self._label_spellings.setdefault(normalise_key(name), name)
            for name in labels.dropna().unique()
        }
        is_unchanged = all(name == spelling for name, spelling in spellings.items())
        return labels if is_unchanged else labels.map(spellings)

    def _assign_id(self, *key: object) -> int:
        return self._ids.setdefault(key, len(self._ids))

    def _assign_row_ids(self, source: object, *keys: pd.Series[Any]) -> Integers:
        """Return an id for each row, unique to `source` and the row's combination of `keys`."""
        codes, combinations = pd.MultiIndex.from_arrays([key.fillna("") for key in keys]).factorize()
        ids = np.array([self._assign_id(source, *combination) for combination in combinations], np.int32)
        return np.asarray(ids[codes])
