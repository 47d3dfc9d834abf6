"""The drift test: whether a window's centres must be sent, or the last ones sent still represent them."""

from fuzzymote_math.port import const
from fuzzymote_math.subfcm import CENTRE_COORDINATES, CENTRE_WEIGHT, ONE

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from fuzzymote_math.subfcm import SubfcmParameters

    Centre = Sequence[int]

DEFAULT_DRIFT = const(100)
# The proximity of two points that are half a radius apart.
_MAX_PROBE_PROXIMITY = const(768)


def iter_drift_checks(
    old: "Sequence[Centre]", new: "Sequence[Centre]", parameters: "SubfcmParameters", threshold: int
) -> "Iterator[bool]":
    """Yield, for each probe, whether the weight near it has moved between the summaries `old` and `new`.

    `threshold` is the permitted displacement, in thousandths of `parameters.radius`. Two summaries of similar
    readings need not have the same centres, so centres are not matched. Instead, at probes chosen among the
    centres of both, the share and the mean position of the nearby weight are compared. Weight that appears
    or disappears counts as displaced by the radius.
    """
    if not (threshold and old and new):
        yield True
        return
    radius = parameters.radius * (ONE // 1000)
    probes: list[Centre] = []
    for probe in list(old) + list(new):
        if any(_compute_proximity(probe, other, radius) > _MAX_PROBE_PROXIMITY for other in probes):
            continue
        probes.append(probe)
        old_moments = _compute_local_moments(probe, old, radius)
        new_moments = _compute_local_moments(probe, new, radius)
        old_share, new_share = old_moments[CENTRE_WEIGHT], new_moments[CENTRE_WEIGHT]
        if not (old_share and new_share):
            yield True
            continue
        squared_displacement = ((new_share - old_share) * radius >> 14) ** 2
        for axis in range(CENTRE_COORDINATES, len(probe)):
            squared_displacement += (new_moments[axis] // new_share - old_moments[axis] // old_share) ** 2
        yield squared_displacement > (radius * threshold // 1000) ** 2


def _compute_proximity(first: "Centre", second: "Centre", radius: int) -> int:
    """Return max(0, 1024 * (1 - distance² / `radius`²)). An absent channel is far from every value."""
    margin = radius * radius
    for axis in range(CENTRE_COORDINATES, len(first)):
        difference = first[axis] - second[axis]
        if not -radius < difference < radius:
            return 0
        margin -= difference * difference
    return max(0, (margin // radius << 10) // radius)


def _compute_local_moments(probe: "Centre", centres: "Sequence[Centre]", radius: int) -> "list[int]":
    """Return the share (of 2**14) of the weight of `centres` near `probe`, and its moments about `probe`.

    The result is indexed like a centre.
    """
    total_weight = sum([centre[CENTRE_WEIGHT] for centre in centres]) or 1
    moments = [0] * len(probe)
    for centre in centres:
        if proximity := _compute_proximity(probe, centre, radius):
            share = (centre[CENTRE_WEIGHT] * proximity << 4) // total_weight + 1
            moments[CENTRE_WEIGHT] += share
            for axis in range(CENTRE_COORDINATES, len(probe)):
                moments[axis] += share * (centre[axis] - probe[axis])
    return moments
