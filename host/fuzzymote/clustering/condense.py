"""Reduction of any number of weighted points to a bounded number, with a k-d tree."""

import numpy as np
from numpy.typing import NDArray

from fuzzymote_math.cpython_numba import cached_njit, defer_blas_import
from fuzzymote_math.subfcm import ABSENT

type _Ints = NDArray[np.int64]
type _Floats = NDArray[np.float64]
type _Order = NDArray[np.uint32]
type _Points = NDArray[np.uint16]

# Columns of a cell's moments: weighted sums of 1, spread², each coordinate, and each coordinate².
_WEIGHT, _SQUARED_SPREAD, _COORDINATES = range(3)


def condense_points(
    points: _Points, weights: _Ints, spreads: _Ints, max_cells: int
) -> tuple[_Points, _Ints, _Ints]:
    """Return the means, weights and spreads of at most `max_cells` cells of a k-d tree over `points`.

    The cell with the largest squared error is split next, at the mean of its highest-variance channel, so
    the order of the points does not matter. `weights` must be positive. Points that lack different channels
    never share a cell, so `max_cells` must be at least 2**channel_count.
    """
    point_count, channel_count = points.shape
    order = np.arange(point_count, dtype=np.uint32)
    starts = np.zeros(1, np.int64)
    if points.max() == ABSENT:
        absence_masks = np.packbits(points == ABSENT, axis=1).ravel()
        order = np.argsort(absence_masks, kind="stable").astype(np.uint32)
        starts = np.unique(absence_masks[order], return_index=True)[1]
    with defer_blas_import():
        moments = _grow_tree(np.ascontiguousarray(points), weights, spreads, order, starts, max_cells)
    squares_start = _COORDINATES + channel_count
    totals = moments[:, _WEIGHT]
    averages = moments / totals[:, None]
    means = averages[:, _COORDINATES:squares_start]
    variances = averages[:, _SQUARED_SPREAD] + (averages[:, squares_start:] - means**2).sum(axis=1)
    spreads = np.rint(np.sqrt(variances.clip(0))).astype(np.int64)
    return np.rint(means).astype(np.uint16), totals.astype(np.int64), spreads


@cached_njit
def _grow_tree(
    points: _Points, weights: _Ints, spreads: _Ints, order: _Order, root_starts: _Ints, max_cells: int
) -> _Floats:
    """Return the moments of each cell, permuting the row indices in `order`. Roots begin at `root_starts`."""
    channel_count = points.shape[1]
    squares_start = _COORDINATES + channel_count
    moments = np.zeros((max_cells, squares_start + channel_count))
    starts, ends = np.zeros(max_cells, np.int64), np.full(max_cells, len(points))
    errors, split_axes = np.zeros(max_cells), np.zeros(max_cells, np.int64)

    def accumulate_moments(cell: int) -> None:
        for position in range(starts[cell], ends[cell]):
            row = order[position]
            weight = float(weights[row])
            moments[cell, _WEIGHT] += weight
            moments[cell, _SQUARED_SPREAD] += weight * spreads[row] * spreads[row]
            for axis in range(channel_count):
                weighted = weight * points[row, axis]
                moments[cell, _COORDINATES + axis] += weighted
                moments[cell, squares_start + axis] += weighted * points[row, axis]

    def update_error(cell: int) -> None:
        errors[cell] = max_error = 0.0
        for axis in range(channel_count):
            error = (
                moments[cell, squares_start + axis]
                - moments[cell, _COORDINATES + axis] ** 2 / moments[cell, _WEIGHT]
            )
            errors[cell] += error
            if error > max_error:
                max_error, split_axes[cell] = error, axis

    cell_count = len(root_starts)
    for cell in range(cell_count):
        starts[cell] = root_starts[cell]
        if cell:
            ends[cell - 1] = root_starts[cell]
    for cell in range(cell_count):
        accumulate_moments(cell)
        update_error(cell)
    while cell_count < max_cells:
        cell = int(errors.argmax())
        if errors[cell] <= 0:
            break
        start, end, axis = starts[cell], ends[cell], split_axes[cell]
        mean = int(moments[cell, _COORDINATES + axis] / moments[cell, _WEIGHT])
        middle = start
        for position in range(start, end):
            # An unconditional swap avoids an unpredictable branch.
            row = order[position]
            order[position] = order[middle]
            order[middle] = row
            middle += points[row, axis] <= mean
        if middle in (start, end):
            errors[cell] = 0
            continue
        # Only the smaller side's moments are summed; the other side's follow by subtraction.
        if middle - start < end - middle:
            starts[cell_count], ends[cell_count], starts[cell] = start, middle, middle
        else:
            starts[cell_count], ends[cell_count], ends[cell] = middle, end, middle
        accumulate_moments(cell_count)
        for column in range(moments.shape[1]):
            moments[cell, column] -= moments[cell_count, column]
        update_error(cell)
        update_error(cell_count)
        cell_count += 1
    return moments[:cell_count]
