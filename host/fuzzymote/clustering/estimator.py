"""SUBFCM as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fuzzymote.clustering.physical import Range, build_parameters, choose_ranges, find_clusters
from fuzzymote.errors import FuzzymoteError, format_suggestion


class Subfcm(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Subtractive fuzzy c-means, which finds the number of clusters itself, using the boards' kernels.

    Takes an array or a DataFrame of 1 to 8 columns, with NaN for missing values.

    Parameters
    ----------
    radius
        The radius of a cluster, as a share of each column's range. A smaller one finds
        more clusters, up to 32.
    ranges
        (low, high) for every column, or for some by name or position. By default a column named for
        a known quantity gets that quantity's range, and any other gets the range of its values.
    squash, accept, reject
        Chiu's ratios: the radius of a seed's influence, in radii, and the potentials, as shares of the
        first seed's, above which a seed is always accepted and below which seeding ends.
    exponent, tolerance, max_sweeps
        Parameters of fuzzy c-means, which stops when no centre moves by more than `tolerance` of a range.

    Attributes
    ----------
    cluster_centers_, n_clusters_
        The centres in the columns' units, by descending weight, and their number.
    labels_
        Each row's nearest cluster, or -1 for a row without values.
    shares_, spreads_
        Of the rows nearest each centre: their share, and their RMS distance as a share of the ranges.
    ranges_, clipped_
        Each column's range, and the number of its values that were clipped to that range.

    Examples
    --------
    >>> model = Subfcm(ranges=[(0, 40)]).fit([[10.0], [11.0], [12.0], [30.0], [31.0]])
    >>> model.cluster_centers_.round(1).tolist(), model.predict([[29.0]]).tolist()
    ([[11.0], [30.5]], [1])
    """

    def __init__(
        self,
        radius: float = 0.15,
        *,
        ranges: Mapping[str | int, Range] | Sequence[Range] | None = None,
        squash: float = 1.25,
        accept: float = 0.5,
        reject: float = 0.15,
        exponent: float = 2.0,
        tolerance: float = 0.0001,
        max_sweeps: int = 100,
    ) -> None:
        self.radius = radius
        self.ranges = ranges
        self.squash = squash
        self.accept = accept
        self.reject = reject
        self.exponent = exponent
        self.tolerance = tolerance
        self.max_sweeps = max_sweeps

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of `X`, weighted by `sample_weight`. `y` is ignored."""
        values = self._validate_values(X, reset=True)
        names = list(getattr(self, "feature_names_in_", map(str, range(values.shape[1]))))
        weights = None if sample_weight is None else np.asarray(sample_weight, np.float64)
        if weights is not None and weights.shape != (len(values),):
            raise ValueError(
                f"sample_weight has shape {weights.shape}; expected ({len(values)},), one per row"
            )
        try:
            parameters = build_parameters(
                **{key: value for key, value in self.get_params().items() if key != "ranges"}
            )
            weighted_values = values if weights is None else values[weights > 0]
            ranges = choose_ranges(weighted_values, names, self._get_explicit_ranges(names), {})
            self._clusters = clusters = find_clusters(values, ranges, parameters, weights)
        except FuzzymoteError as error:
            raise ValueError(str(error)) from None
        self.cluster_centers_ = clusters.centres
        self.shares_, self.spreads_ = clusters.shares, clusters.spreads
        self.ranges_, self.clipped_ = clusters.ranges, clusters.clipped_counts
        self.n_clusters_ = self._n_features_out = len(clusters.kernel_centres)
        self.labels_ = clusters.assign_labels(values)
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.int64]:
        """Return the nearest cluster of each row of `X`, or -1 for a row without values."""
        check_is_fitted(self)
        return self._clusters.assign_labels(self._validate_values(X, reset=False))

    def transform(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the membership of each row of `X` in each cluster. Rows sum to 1."""
        check_is_fitted(self)
        return self._clusters.compute_memberships(self._validate_values(X, reset=False))

    def _validate_values(self, X: ArrayLike, reset: bool) -> NDArray[np.float64]:
        return np.asarray(
            validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan")
        )

    def _get_explicit_ranges(self, names: list[str]) -> dict[str, Range]:
        if self.ranges is None:
            return {}
        if not isinstance(self.ranges, Mapping) and len(self.ranges) != len(names):
            raise ValueError(f"ranges has {len(self.ranges)} entries for {len(names)} columns")
        names_by_key: dict[str | int, str] = {
            key: name for index, name in enumerate(names) for key in (index, name)
        }
        explicit_ranges = {}
        for key, (low, high) in (
            self.ranges.items() if isinstance(self.ranges, Mapping) else enumerate(self.ranges)
        ):
            if key not in names_by_key:
                raise ValueError(
                    f"ranges names {key!r}, which is not a column; {format_suggestion(str(key), names)}"
                )
            explicit_ranges[names_by_key[key]] = low, high
        return explicit_ranges

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
