"""The membership of each station in the global clusters, at a series of time steps."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fuzzymote.clustering.weighted import compute_memberships, scale_counts
from fuzzymote.site.config import Site
from fuzzymote.site.history.digest_table import FloatArray, IntArray
from fuzzymote.site.history.merging import to_physical_centres
from fuzzymote.site.history.status import SiteStatus
from fuzzymote.site.history.window_models import WindowModel, read_window_models
from fuzzymote.site.scheme import Scheme
from fuzzymote.site.store import Store
from fuzzymote_math.counts import MAX_COUNT, MISSING
from fuzzymote_math.subfcm import SubfcmParameters

# A cluster is rated if the memberships of its rated stations sum to at least this.
_MIN_RATED_MEMBERSHIP = 0.5
# Its rating is provisional if provisional stations hold more than this share of that sum.
_MAX_PROVISIONAL_SHARE = 0.1


@dataclass
class StepCluster:
    """One global cluster at one time step."""

    number: int
    centre: list[float]  # by clustered channel
    memberships: FloatArray  # by station; NaN for a station without valid readings
    station_count: int  # of the stations whose largest membership is in this cluster
    fwi: float  # the mean over the stations, weighted by membership; NaN if unrated
    provisional: bool


def read_step_models(
    site: Site, store: Store, times: IntArray, status: SiteStatus
) -> list[WindowModel | None]:
    """Return the window model of `site` in `store` that applies at each of `times`, or None.

    `times` is ascending and not empty. `status` gives the current time.
    """
    now = site.to_site_time(status.now)
    window_models = read_window_models(site, store, int(times[0]) - 2 * site.hop_s, int(times[-1]))
    models_by_end = {model.end: model for model in window_models}
    step_models = []
    for time in times.tolist():
        current, previous = models_by_end.get(time), models_by_end.get(time - site.hop_s)
        # Until a window has closed, its model includes only the few readings that were relayed at once.
        is_open = time + site.grace_s > now and not status.simulated
        step_models.append((previous or current) if is_open else (current or previous))
    return step_models


def scale_readings(scheme: Scheme, readings: FloatArray) -> NDArray[np.uint16]:
    """Convert `readings`, whose last axis is the clustered channels of `scheme`, to SUBFCM coordinates."""
    decimals = np.array(scheme.decimals)[list(scheme.clustered)]
    counts = np.rint(readings * 10.0**decimals).clip(-MAX_COUNT, MAX_COUNT)
    points, _ = scale_counts(np.nan_to_num(counts, nan=MISSING), scheme.lows, scheme.highs)
    return points.reshape(readings.shape)


def build_step_clusters(
    scheme: Scheme,
    model: WindowModel,
    points: NDArray[np.uint16],
    fwi: FloatArray,
    is_provisional: NDArray[np.bool_],
) -> list[StepCluster]:
    """Return the clusters of `model` under `scheme`, in its order.

    `points`, `fwi` and `is_provisional` give each station's coordinates and fire rating.
    """
    memberships = compute_memberships(points, model.centres, SubfcmParameters(*scheme.tuning))
    is_member = ~np.isnan(memberships).any(axis=1)
    memberships[~is_member] = np.nan
    station_counts = np.bincount(memberships[is_member].argmax(axis=1), minlength=len(model.numbers))
    rated_memberships = np.nan_to_num(memberships) * ~np.isnan(fwi)[:, None]
    weights = rated_memberships.sum(axis=0)
    divisors = np.where(weights >= _MIN_RATED_MEMBERSHIP, weights, np.nan)
    cluster_fwi = np.nan_to_num(fwi) @ rated_memberships / divisors
    is_cluster_provisional = is_provisional @ rated_memberships > _MAX_PROVISIONAL_SHARE * weights
    centres = to_physical_centres(scheme, model.centres).tolist()
    return [
        StepCluster(
            number=number,
            centre=centres[index],
            memberships=memberships[:, index],
            station_count=int(station_counts[index]),
            fwi=float(cluster_fwi[index]),
            provisional=bool(is_cluster_provisional[index]),
        )
        for index, number in enumerate(model.numbers)
    ]
