"""Weighted SUBFCM in fixed point: subtractive seeding finds the clusters, and fuzzy c-means refines them.

The input points and the output centres both have a weight and a spread, so the same code runs on a node,
a head and the host. See docs/methods/subfcm.md.
"""

from array import array

from fuzzymote_math.counts import MISSING
from fuzzymote_math.port import const
from fuzzymote_math.subfcm_kernels import (
    ABSENT,
    CRISP,
    DECAY,
    FUZZY,
    MAX_CENTRES,
    ONE,
    POWERED,
    Workspace,
    get_bit_length,
)

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Iterator, MutableSequence, Sequence

    __all__ = ["ABSENT", "MAX_CENTRES", "ONE", "ChannelScaler", "Clusterer", "SubfcmParameters"]

# Indices in a centre, which is (weight, spread, *coordinates).
CENTRE_WEIGHT = const(0)
CENTRE_SPREAD = const(1)
CENTRE_COORDINATES = const(2)

_SUMMARY_RADIUS_DIVISOR = const(6)
_SUMMARY_SWEEPS = const(3)
# Values of `rounding` in `Workspace.refine_centres`.
_ROUND_TO_NEAREST = const(128)
_KEEP_POSITIONS = const(-1)


class ChannelScaler:
    """A linear map of each channel from its range in counts, given by `lows` and `highs`, onto 0..ONE."""

    def __init__(self, lows: "Sequence[int]", highs: "Sequence[int]") -> None:
        self.ranges = []
        for low, high in zip(lows, highs):
            if low >= high:
                raise ValueError("empty range %d..%d" % (low, high))
            # Dropping low bits keeps the product with ONE a small int.
            shift = get_bit_length(high - low >> 17)
            self.ranges.append((low, high, shift, high - low >> shift))

    def scale_counts(self, counts: "Sequence[int]", point: "MutableSequence[int]") -> int:
        """Write the coordinates of `counts` to `point`. Return how many were clipped to their range."""
        clipped_count = axis = 0
        for low, high, shift, span in self.ranges:
            count = counts[axis]
            if count == MISSING:
                point[axis] = ABSENT
            elif low <= count <= high:
                point[axis] = ((count - low >> shift) * ONE + span // 2) // span
            else:
                point[axis] = 0 if count < low else ONE
                clipped_count += 1
            axis += 1  # noqa: SIM113 (enumerate allocates)
        return clipped_count


class ParameterError(ValueError):
    """An out-of-range SUBFCM parameter. `limits` is (name, low, high)."""

    limits: "tuple[str, int, int]"


class SubfcmParameters:
    """The parameters of SUBFCM. Raises ParameterError if one is out of range.

    `radius`, `squash`, `accept`, `reject` and `exponent` are in thousandths, `tolerance` is in millionths of
    the range, and `max_sweeps` is a count.
    """

    def __init__(
        self,
        radius: int = 150,
        squash: int = 1250,
        accept: int = 500,
        reject: int = 150,
        exponent: int = 2000,
        tolerance: int = 100,
        max_sweeps: int = 100,
    ) -> None:
        self.radius = _check_parameter("radius", radius, 10, 1000)
        self.squash = _check_parameter("squash", squash, 1000, 2500)
        self.accept = _check_parameter("accept", accept, 1, 1000)
        self.reject = _check_parameter("reject", reject, 1, accept)
        self.exponent = _check_parameter("exponent", exponent, 1100, 4000)
        self.tolerance = _check_parameter("tolerance", tolerance, 0, 100000)
        self.max_sweeps = _check_parameter("max_sweeps", max_sweeps, 0, 1000)


def _check_parameter(name: str, value: int, low: int, high: int) -> int:
    if not low <= value <= high:
        error = ParameterError("%s=%d is outside %d..%d" % (name, value, low, high))
        error.limits = name, low, high
        raise error
    return value


class Clusterer(Workspace):
    """A reusable SUBFCM engine for up to `capacity` points of `channel_count` coordinates at a time.

        clusterer.start_job(parameters)
        for point in points:
            if clusterer.add_point(point):
                yield from clusterer.reduce_points()
        yield from clusterer.find_clusters()
        centres = clusterer.get_centres()

    `summarise_points` and `find_clusters` keep the points, so more can be added afterwards.
    """

    def __init__(self, channel_count: int, capacity: int = 512) -> None:
        super().__init__(channel_count, capacity)
        self.capacity = capacity
        self.start_job(SubfcmParameters())

    def start_job(self, parameters: SubfcmParameters) -> None:
        """Remove all points, and use `parameters` for the next ones."""
        self.clear_points()
        self._parameters = parameters
        self._rounding = _ROUND_TO_NEAREST

    def find_clusters(self) -> "Iterator[None]":
        """Find the fuzzy centres. The weight and spread of each are those of the points nearest to it."""
        parameters = self._parameters
        mode, powers = FUZZY, DECAY
        if (exponent := parameters.exponent) != 2000:
            mode = POWERED
            powers = _build_power_table(1000000 // (exponent - 1000)) + _build_power_table(exponent)
        yield from self._seed_centres(1, MAX_CENTRES)
        tolerance = parameters.tolerance // (1000000 // ONE)
        yield from self.refine_centres(
            mode, parameters.max_sweeps, tolerance * tolerance, _ROUND_TO_NEAREST, powers
        )
        yield from self.refine_centres(CRISP, 1, 0, _KEEP_POSITIONS)

    def summarise_points(
        self, max_centres: int = MAX_CENTRES, rounding: int = _ROUND_TO_NEAREST
    ) -> "Iterator[None]":
        """Find at most `max_centres` centres, each the mean, count and spread of its nearest points.

        `rounding` is passed to `refine_centres`.
        """
        yield from self._seed_centres(_SUMMARY_RADIUS_DIVISOR, max_centres)
        yield from self.refine_centres(CRISP, _SUMMARY_SWEEPS, 0, rounding)

    def reduce_points(self) -> "Iterator[None]":
        """Replace the points by their summary, which frees at least half of the capacity."""
        # Always rounding to the nearest would stop a heavy centre from following light points.
        self._rounding += 159
        yield from self.summarise_points(self.capacity // 2, self._rounding & 255)
        centres = self.get_centres()
        self.clear_points()
        for centre in centres:
            self.add_point(centre[CENTRE_COORDINATES:], centre[CENTRE_WEIGHT], centre[CENTRE_SPREAD])

    def _seed_centres(self, radius_divisor: int, max_centres: int) -> "Iterator[None]":
        parameters = self._parameters
        radius = parameters.radius * (ONE // 1000) // radius_divisor
        if self.total_weight:
            yield from self.find_potentials(radius)
            yield from self.find_seeds(
                parameters.squash,
                parameters.accept,
                parameters.reject,
                min(max_centres, MAX_CENTRES),
                radius_divisor > 1,
            )


def _build_power_table(power_thousandths: int) -> "array[int]":
    """Tabulate 2**15 * (index / 256) ** power as exp(power * log), inverting DECAY for the logarithm."""
    table = array("H", bytes(2 * 258))
    step = 0
    for index in range(256, 0, -1):
        while DECAY[step + 1] >= index << 6:
            step += 1
        logarithm = (step << 6) + (DECAY[step] - (index << 6) << 6) // (DECAY[step] - DECAY[step + 1])
        decay_index, fraction = divmod(logarithm * power_thousandths // 1000, 64)
        if decay_index < 640:
            table[index] = DECAY[decay_index] * (64 - fraction) + DECAY[decay_index + 1] * fraction >> 5
    return table
