"""Labelled samples in the order in which a node reads them, and excerpts small enough to search on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fuzzymote.features.kernel_rows import RESTART_COLUMN
from fuzzymote_math.counts import MISSING
from fuzzymote_math.features import MAX_WINDOW

UNLABELLED = -1


def to_floats(counts: NDArray[np.int32]) -> NDArray[np.float64]:
    """Convert `counts` to floats, with NaN for MISSING."""
    return np.where(counts == MISSING, np.nan, counts)


@dataclass(frozen=True)
class Excerpt:
    """Segments of a stream. Only the rows at `scored_indices` are scored; the others are their history."""

    rows: NDArray[np.int32]  # kernel rows
    scored_indices: NDArray[np.intp]
    classes: NDArray[np.intp]  # of the scored rows


@dataclass(frozen=True)
class Stream:
    """Kernel `rows`, sorted by group and time, and their `classes`."""

    rows: NDArray[np.int32]
    classes: NDArray[np.intp]

    def extract_excerpt(
        self, row_mask: NDArray[np.bool_], max_scored_count: int, max_computed_count: int
    ) -> Excerpt:
        """Extract the labelled rows in `row_mask`, with their history.

        Over `max_computed_count` rows, take evenly spaced segments. Score at most `max_scored_count` rows.
        """
        scored = np.flatnonzero(row_mask & (self.classes != UNLABELLED))
        if len(scored) > max_computed_count:
            segment_count = max_computed_count // (2 * MAX_WINDOW)
            segment_starts = np.linspace(0, len(scored) - MAX_WINDOW, segment_count).astype(int)
            scored = scored[(segment_starts[:, None] + np.arange(MAX_WINDOW)).ravel()]
        if len(scored) > max_scored_count:
            # Random, because every nth row could alias a daily cycle.
            scored = np.sort(np.random.default_rng(0).choice(scored, max_scored_count, replace=False))
        restarts = np.flatnonzero(self.rows[:, RESTART_COLUMN])
        group_starts = restarts[np.searchsorted(restarts, scored, "right") - 1]
        history_starts = np.maximum(scored - MAX_WINDOW, group_starts)
        edges = np.zeros(len(self.rows) + 1, np.int32)
        np.add.at(edges, history_starts, 1)
        np.add.at(edges, scored + 1, -1)
        included = np.flatnonzero(np.cumsum(edges))
        rows = self.rows[included]
        rows[:, RESTART_COLUMN] |= np.diff(included, prepend=-2) > 1
        return Excerpt(rows, np.searchsorted(included, scored), self.classes[scored])

    @property
    def max_window(self) -> int:
        """The upper bound of W: at most the upper quartile of group lengths, and a tenth of the stream."""
        group_lengths = np.diff(np.flatnonzero(self.rows[:, RESTART_COLUMN]), append=len(self.rows))
        return int(np.clip(min(np.quantile(group_lengths, 0.75), len(self.rows) / 10), 2, MAX_WINDOW))
