"""The fixed SUBFCM job, in floats and with the kernels: all potentials, then ten FCM sweeps.

This file also runs on MicroPython. Choosing the seeds from the potentials is not part of the job.
"""

from math import exp

from fuzzymote_math.subfcm import ONE, Clusterer
from fuzzymote_math.subfcm_kernels import FUZZY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

RADIUS = 0.15
CLUSTER_COUNT = 4
SWEEP_COUNT = 10


def run_float_job(points: "list[list[float]]") -> "list[list[float]]":
    """Cluster `points` as the baseline does: with lists and a distance function, visiting each pair once."""

    def compute_squared_distance(a: "list[float]", b: "list[float]") -> float:
        total = 0.0
        for axis in range(len(a)):
            difference = a[axis] - b[axis]
            total += difference * difference
        return total

    alpha = -4 / RADIUS**2
    potentials = [1.0] * len(points)
    for i, point in enumerate(points):
        for j in range(i):
            contribution = exp(alpha * compute_squared_distance(point, points[j]))
            potentials[i] += contribution
            potentials[j] += contribution
    centres = points[:CLUSTER_COUNT]
    axes = range(len(points[0]))
    for _ in range(SWEEP_COUNT):
        masses = [0.0] * CLUSTER_COUNT
        sums = [[0.0] * len(axes) for _ in centres]
        for point in points:
            inverse_distances = [1 / (compute_squared_distance(point, centre) + 1e-12) for centre in centres]
            total = sum(inverse_distances)
            for index in range(CLUSTER_COUNT):
                mass = (inverse_distances[index] / total) ** 2
                masses[index] += mass
                row = sums[index]
                for axis in axes:
                    row[axis] += mass * point[axis]
        centres = [[value / masses[index] for value in sums[index]] for index in range(CLUSTER_COUNT)]
    return centres


def run_kernel_job(points: "list[list[float]]", read_counter: "Callable[[], int]") -> int:
    """Cluster `points` with the kernels, and return how far `read_counter` advances during the job."""
    clusterer = Clusterer(len(points[0]), len(points))
    for point in points:
        clusterer.add_point([round(value * ONE) for value in point])
    radius = round(RADIUS * ONE)
    elapsed = -read_counter()
    for _ in clusterer.find_potentials(radius):
        pass
    elapsed += read_counter()
    # With ratios this low, the limit alone sets the number of centres.
    for _ in clusterer.find_seeds(1250, 0, 0, CLUSTER_COUNT, False):
        pass
    elapsed -= read_counter()
    # A negative tolerance disables early stopping.
    for _ in clusterer.refine_centres(FUZZY, SWEEP_COUNT, -1):
        pass
    return elapsed + read_counter()
