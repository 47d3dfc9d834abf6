"""Lloyd's k-means with a deterministic initialisation, fast enough for a fitness function."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from fuzzymote_math.cpython_numba import cached_njit

ITERATION_COUNT = 10


def select_initial_centres(points: NDArray[np.floating], cluster_count: int) -> NDArray[np.float32]:
    """Return `cluster_count` evenly spaced rows of `points`, so that all plans start from the same rows."""
    indices = (np.arange(cluster_count) * 2 + 1) * len(points) // (2 * cluster_count)
    return np.array(points[indices], np.float32, order="C")


def run_kmeans(
    points: NDArray[np.floating], cluster_count: int
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Run ITERATION_COUNT iterations on `points`. Return each row's cluster and `cluster_count` centres."""
    centres = select_initial_centres(points, cluster_count)
    columns = np.ascontiguousarray(points.T, np.float32)
    assignments = np.zeros(len(points), np.int32)
    distance_buffers = np.empty((2, len(points)), np.float32)
    for _ in range(ITERATION_COUNT):
        sums = np.zeros((cluster_count, points.shape[1] + 1))
        _assign_clusters(columns, centres, assignments, distance_buffers, sums)
        coordinate_sums, sizes = sums[:, :-1], sums[:, -1:]
        np.divide(coordinate_sums, sizes, out=centres, where=sizes > 0, casting="same_kind")
    return assignments, centres


@partial(cached_njit, nogil=True)
def _assign_clusters(
    columns: NDArray[np.float32],
    centres: NDArray[np.float32],
    assignments: NDArray[np.int32],
    distance_buffers: NDArray[np.float32],
    sums: NDArray[np.float64],
) -> None:
    """Assign each row to its nearest centre, and add its coordinates and a 1 to that centre's `sums`."""
    # Rows are the inner loop throughout, so that the compiler vectorises it.
    column_count, row_count = columns.shape
    min_distances, distances = distance_buffers[0], distance_buffers[1]
    for cluster in range(len(centres)):
        for row in range(row_count):
            distances[row] = 0
        for column in range(column_count):
            centre = centres[cluster, column]
            for row in range(row_count):
                difference = columns[column, row] - centre
                distances[row] += difference * difference
        for row in range(row_count):
            is_nearer = (cluster == 0) | (distances[row] < min_distances[row])
            min_distances[row] = distances[row] if is_nearer else min_distances[row]
            assignments[row] = cluster if is_nearer else assignments[row]
    for row in range(row_count):
        sums[assignments[row], column_count] += 1
        for column in range(column_count):
            sums[assignments[row], column] += columns[column, row]
