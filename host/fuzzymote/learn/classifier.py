"""PANFIS as a scikit-learn classifier."""

# scikit-learn has no type annotations.
# mypy: allow-subclassing-any

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from fuzzymote.learn.labelled_rows import LabelledRows
from fuzzymote.learn.model import Model
from fuzzymote.learn.options import MergeMethod, Regularisation, TrainingOptions
from fuzzymote.learn.quantising import ModelInput, select_decimals
from fuzzymote.learn.rulebase import Floats
from fuzzymote.learn.stream import RowStream
from fuzzymote.learn.system import RuleSystem

_VALIDATION_ARGUMENTS = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class PanfisClassifier(ClassifierMixin, BaseEstimator):
    """A classifier of evolving fuzzy rules with full covariances and linear consequents, following PANFIS.

    One pass grows the rules, merging reduces them to `max_rules`, and refinement optimises them with the
    regularisation that cross-validation selects. Rows must be in time order. NaN is allowed and inputs need
    no scaling. Of more than 16 inputs, the most informative are used.

    Parameters
    ----------
    max_rules : the maximum number of rules. A device supports at most 32.
    parts : the number of consecutive row ranges to learn in parallel and then merge.
    merge : "moments", or "average" for the merging of the Scalable PANFIS paper.
    refine : False returns the merged rules of the single pass unchanged.
    setting : a `Regularisation`, such as another estimator's `system_.setting`, which skips cross-validation.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_ : as in scikit-learn.
    system_ : the rules in physical units, the columns that they use and the selected `setting`.

    Examples
    --------
    >>> readings = [[-71], [-70], [-73], [-41], [-44], [-40]]
    >>> PanfisClassifier().fit(readings, ["far"] * 3 + ["near"] * 3).predict([[-45]]).tolist()
    ['near']
    """

    def __init__(
        self,
        max_rules: int = 16,
        parts: int = 1,
        merge: MergeMethod = "moments",
        refine: bool = True,
        setting: Regularisation | None = None,
    ) -> None:
        self.max_rules = max_rules
        self.parts = parts
        self.merge = merge
        self.refine = refine
        self.setting = setting

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn new rules from the rows `X` and labels `y`. Cross-validation never splits one of `groups`."""
        values, labels = self._validate_rows(X, y, is_first_call=True)
        check_consistent_length(labels, groups)
        self._reset_learner(labels)
        group_ids = None if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
        class_indices = np.searchsorted(self.classes_, labels)
        self._learner.stream.add_rows(LabelledRows.from_arrays(values, class_indices, group_ids))
        self._learner.get_system()
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn from more rows `X` and labels `y`, in bounded memory. The first call requires `classes`.

        The rules are refitted on their next use, once the row count has grown by 2% or by 1,000.
        """
        is_first_call = not hasattr(self, "classes_")
        if is_first_call and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        values, labels = self._validate_rows(X, y, is_first_call)
        if is_first_call:
            self._reset_learner(np.asarray(classes))
        elif classes is not None and not np.array_equal(np.unique(np.asarray(classes)), self.classes_):
            raise ValueError(
                f"`classes={np.asarray(classes).tolist()}` differs from the first call to partial_fit, "
                f"{self.classes_.tolist()}"
            )
        if not (is_known := np.isin(labels, self.classes_)).all():
            raise ValueError(
                f"y contains {labels[~is_known].tolist()[0]!r}, "
                f"which is not among the classes {self.classes_.tolist()}"
            )
        self._learner.stream.add_rows(
            LabelledRows.from_arrays(values, np.searchsorted(self.classes_, labels))
        )
        return self

    @property
    def system_(self) -> RuleSystem:
        """The fitted rules, which are first refitted if enough rows have been added."""
        check_is_fitted(self, "classes_")
        return self._learner.get_system()

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probability of each of `classes_` for each row of `X`."""
        system = self.system_
        return system.predict_probabilities(validate_data(self, X, reset=False, **_VALIDATION_ARGUMENTS))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the most probable class for each row of `X`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def to_model(self, units: Sequence[str] | None = None, label: str = "label") -> Model:
        """Return the rules as a `Model` whose inputs have `units` and whose label column is named `label`.

        Unnamed inputs are called "1", "2" and so on.
        """
        system, input_count = self.system_, self.n_features_in_
        names = getattr(self, "feature_names_in_", range(1, input_count + 1))
        decimals = map(select_decimals, self._learner.stream.get_sample().values.T)
        input_fields = zip(map(str, names), units or [""] * input_count, decimals, strict=True)
        inputs = list(map(ModelInput._make, input_fields))
        return Model.from_rule_system(system, inputs, list(map(str, self.classes_)), label)

    def _validate_rows(self, X: ArrayLike, y: ArrayLike, is_first_call: bool) -> tuple[Floats, NDArray[Any]]:
        # The stream retains rows and the caller may reuse its buffer, so they are copied.
        values, labels = validate_data(self, X, y, reset=is_first_call, copy=True, **_VALIDATION_ARGUMENTS)
        check_classification_targets(labels)
        return values, labels

    def _reset_learner(self, labels: NDArray[Any]) -> None:
        options = TrainingOptions(self.max_rules, self.parts, self.merge, self.refine, setting=self.setting)
        self.classes_ = np.unique(labels)
        self._learner = _CachingLearner(RowStream(options), len(self.classes_))


class _CachingLearner:
    """A stream and its cached rules, so that predicting between small batches does not refit every time."""

    def __init__(self, stream: RowStream, class_count: int) -> None:
        self.stream, self._class_count = stream, class_count
        self._system: RuleSystem | None = None
        self._fitted_row_count = self._validated_row_count = 0

    def get_system(self) -> RuleSystem:
        """Return the rules, refitting them if they are stale, and validating again after 25% more rows."""
        row_count, options = self.stream.row_count, self.stream.options
        if self._system is None or row_count - self._fitted_row_count > min(row_count // 50, 999):
            if self._system and row_count < 1.25 * self._validated_row_count:
                options = replace(options, setting=self._system.setting)
            else:
                self._validated_row_count = row_count
            self._system = self.stream.build_system(self._class_count, options)
            self._fitted_row_count = row_count
        return self._system
