"""SUBFCM on a table that was read from a file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fuzzymote import quantities
from fuzzymote.clustering.physical import (
    Clusters,
    Range,
    choose_ranges,
    find_clusters,
    sample_finite_values,
)
from fuzzymote.errors import FuzzymoteError
from fuzzymote.tables.table import Table
from fuzzymote_math.protocol.readings import MAX_CHANNELS
from fuzzymote_math.subfcm import MAX_CENTRES, ONE, SubfcmParameters


@dataclass(frozen=True)
class ClusteredTable:
    """A table, the `values` of its clustered columns, their `clusters`, and `notes` for the user."""

    table: Table
    values: pd.DataFrame
    clusters: Clusters
    notes: list[str]

    @property
    def used_row_count(self) -> int:
        """The number of rows that had a value to cluster."""
        return int(self.clusters.weights.sum())

    @property
    def decimals(self) -> list[int]:
        """The number of decimals that the kernels resolve in each column."""
        return [max(0, math.ceil(math.log10(ONE / (high - low)))) for low, high in self.clusters.ranges]

    def append_memberships(self) -> pd.DataFrame:
        """Return the table's frame, plus each row's one-based cluster and its membership in each cluster."""
        frame = self.table.frame
        memberships = self.clusters.compute_memberships(self.values.to_numpy())
        labels = pd.Series(memberships.argmax(axis=1) + 1, dtype="Int64").mask(np.isnan(memberships[:, 0]))
        new_columns = {"cluster": labels} | {
            f"membership_{number}": membership.round(4) for number, membership in enumerate(memberships.T, 1)
        }
        prefix = ""
        while any(prefix + name in frame for name in new_columns):
            prefix += "new_"
        return pd.concat([frame, pd.DataFrame(new_columns).add_prefix(prefix)], axis=1)


def cluster_table(
    table: Table, columns: Sequence[str], ranges: Mapping[str, Range], parameters: SubfcmParameters
) -> ClusteredTable:
    """Cluster the `columns` of `table` with `parameters`. `ranges` overrides inferred ranges, by column.

    If `columns` is empty, use every numeric column for which distance is meaningful.
    """
    values, notes = table.numeric(columns), []
    explicit_ranges = {table.resolve_column(name): bounds for name, bounds in ranges.items()}
    inferred_quantities = {
        name: quantities.infer_quantity(
            name, table.units.get(name), sample_finite_values(values[name].to_numpy())
        )
        for name in values.columns
        if name not in explicit_ranges
    }
    if not columns:
        reasons = {
            name: _find_exclusion_reason(values[name], inferred)
            for name, inferred in inferred_quantities.items()
        }
        exclusions = {name: reason for name, reason in reasons.items() if reason}
        if 0 < len(exclusions) < values.shape[1]:
            values = values.drop(columns=list(exclusions))
            descriptions = ", ".join(f"{name} ({reason})" for name, reason in exclusions.items())
            notes.append(f"Not clustered unless named in --columns: {descriptions}.")
    names = list(values.columns)
    if len(names) > MAX_CHANNELS:
        raise FuzzymoteError(
            f"{table.path}: {len(names)} columns are more than the {MAX_CHANNELS} that can be clustered; "
            f"choose some, as in --columns '{','.join(names[:3])}'"
        )
    if unclustered_names := sorted(explicit_ranges.keys() - set(names)):
        raise FuzzymoteError(
            f"--range names {unclustered_names[0]!r}, which is not clustered; add it to --columns"
        )
    notes += quantities.describe_assumed_units(
        {name: inferred_quantities.get(name) for name in names}, table.units
    )
    array = values.to_numpy()
    clusters = find_clusters(array, choose_ranges(array, names, explicit_ranges, table.units), parameters)
    for name, clipped_count, (low, high) in zip(names, clusters.clipped_counts, clusters.ranges, strict=True):
        if clipped_count:
            notes.append(
                f"{name}: {clipped_count:,} outside {low:g} to {high:g}, taken as at its ends (--range)."
            )
    if len(clusters.kernel_centres) == MAX_CENTRES:
        notes.append(f"Stopped at the limit of {MAX_CENTRES} clusters; a larger --radius gives fewer.")
    return ClusteredTable(table, values, clusters, notes)


def _find_exclusion_reason(column: pd.Series[float], inferred: quantities.QuantityUnit | None) -> str:
    """Return why `column`, whose quantity is `inferred`, is not clustered by default, or an empty string."""
    if not column.min() < column.max():
        return "constant"
    if inferred and not quantities.QUANTITIES[inferred.quantity].is_clustered:
        return inferred.quantity.replace("_", " ")
    return ""
