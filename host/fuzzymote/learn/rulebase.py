"""A rule base and its floating-point inference."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.integer[Any]]

# Scores are log-odds. The least-squares target is this score for a row's class and zero for the others.
TARGET_SCORE = 6.0
_BLOCK_ROW_COUNT = 8192


def compute_softmax(scores: Floats, axis: int = -1) -> Floats:
    """Return the softmax of `scores` along `axis`."""
    # The floor keeps the exponential and later products clear of slow subnormal numbers.
    probabilities: Floats = np.exp(np.maximum(scores - scores.max(axis=axis, keepdims=True), -20))
    probabilities /= probabilities.sum(axis=axis, keepdims=True)
    return probabilities


def build_regressors(points: Floats) -> Floats:
    """Return the regressors z = [1, x] of each row x of `points`."""
    return np.column_stack([np.ones(len(points)), points])


@dataclass(frozen=True)
class RuleBase:
    """R fuzzy rules over p inputs and C classes.

    Rule i fires at exp(log_weight_i - q_i / 2), where q_i is the squared Mahalanobis distance from its
    centre. The class scores are the mean of the rules' linear consequents, weighted by firing strength.
    """

    centres: Floats  # R x p
    covariances: Floats  # R x p x p
    log_weights: Floats  # R
    class_counts: Floats  # R x C: the training rows that each rule represents
    consequents: Floats  # R x C x (1 + p), intercept first

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, indices: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[indices] for field in fields(self)))

    @classmethod
    def concatenate_rules(cls, bases: Sequence[Self]) -> Self:
        """Return one rule base with the rules of all `bases`, in order."""
        return cls(*(np.concatenate([getattr(base, field.name) for base in bases]) for field in fields(cls)))

    @property
    def supports(self) -> Floats:
        """The number of training rows that each rule represents."""
        return np.asarray(self.class_counts.sum(axis=1))

    @property
    def class_count(self) -> int:
        """The number of classes, C."""
        return int(self.class_counts.shape[1])

    def compute_log_volumes(self) -> Floats:
        """Return ln sqrt(det S) of each rule's covariance S."""
        return np.asarray(np.linalg.slogdet(self.covariances)[1] / 2)

    def compute_whitening_matrices(self) -> Floats:
        """Return each rule's lower triangular L, such that q = |L (x - centre)|^2."""
        spreads = np.sqrt(np.einsum("rjj->rj", self.covariances))
        correlations = self.covariances / spreads[:, :, None] / spreads[:, None, :]
        return np.asarray(np.tril(np.linalg.inv(np.linalg.cholesky(correlations))) / spreads[:, None, :])

    def compute_centre_scores(self) -> Floats:
        """Return the class scores of each rule's consequent at the rule's centre."""
        return np.asarray(np.einsum("rcj,rj->rc", self.consequents, build_regressors(self.centres)))

    def apply_density_weights(self) -> Self:
        """Return a copy whose normalised firing strengths are the posterior of a Gaussian mixture."""
        return replace(self, log_weights=np.log(self.supports) - self.compute_log_volumes())

    def remap_classes(self, class_count: int, class_indices: Sequence[int] | None = None) -> Self:
        """Return a copy over `class_count` classes, with the current ones at `class_indices` or first."""
        mapping = np.eye(class_count)[range(self.class_count) if class_indices is None else class_indices]
        consequents = mapping.T @ self.consequents
        return replace(self, class_counts=self.class_counts @ mapping, consequents=consequents)

    def reorder_inputs(self, order: Integers) -> Self:
        """Return a copy whose input j is the current input `order[j]`."""
        return replace(
            self,
            centres=self.centres[:, order],
            covariances=self.covariances[:, order][:, :, order],
            consequents=self.consequents[:, :, np.r_[0, order + 1]],
        )

    def rescale_inputs(self, factors: Floats, offsets: Floats) -> Self:
        """Return the equivalent rules for inputs transformed to x * `factors` + `offsets`."""
        slopes = self.consequents[:, :, 1:] / factors
        intercepts = self.consequents[:, :, :1] - (slopes @ offsets)[:, :, None]
        return replace(
            self,
            centres=self.centres * factors + offsets,
            covariances=self.covariances * np.outer(factors, factors),
            consequents=np.concatenate([intercepts, slopes], axis=2),
        )

    def compute_distances(self, points: Floats) -> Floats:
        """Return q of each of the n `points` from each rule, n x R."""
        whitening = self.compute_whitening_matrices()
        stacked_whitening = whitening.reshape(-1, points.shape[1])
        offsets = np.einsum("rjk,rk->rj", whitening, self.centres).ravel()
        distances = np.empty((len(points), len(self)))
        for start in range(0, len(points), _BLOCK_ROW_COUNT):
            block = slice(start, start + _BLOCK_ROW_COUNT)
            whitened = (points[block] @ stacked_whitening.T - offsets).reshape(-1, *self.centres.shape)
            distances[block] = np.einsum("nrj,nrj->nr", whitened, whitened)
        return distances

    def compute_firing(self, points: Floats) -> Floats:
        """Return each rule's normalised firing strength at each of the n `points`, n x R."""
        return compute_softmax(self.log_weights - self.compute_distances(points) / 2)

    def predict_probabilities(self, points: Floats) -> Floats:
        """Return the class probabilities of the n `points`, n x C."""
        stacked_consequents = self.consequents.reshape(-1, points.shape[1] + 1)
        scores = np.empty((len(points), self.class_count))
        for start in range(0, len(points), _BLOCK_ROW_COUNT):
            block = slice(start, start + _BLOCK_ROW_COUNT)
            rule_scores = build_regressors(points[block]) @ stacked_consequents.T
            rule_scores = rule_scores.reshape(-1, *self.class_counts.shape)
            scores[block] = np.einsum("nr,nrc->nc", self.compute_firing(points[block]), rule_scores)
        return compute_softmax(scores)
