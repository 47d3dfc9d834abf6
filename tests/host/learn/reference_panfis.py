"""An oracle for the single pass, which follows docs/methods/panfis.md and imports nothing from fuzzymote.

It uses no recursion: a rule stores its covariance instead of an inverse and a determinant, and its
consequent is solved in one batch from all of its weighted rows.
"""

from collections import Counter

import numpy as np
from scipy.stats import chi2


class ReferenceRule:
    """A rule for the class `label`, created at `x` with `widths` on that class's row `creation_count`."""

    def __init__(self, x, widths, label, class_count, creation_count):
        self.label, self.creation_count, self.support = label, creation_count, 1
        self.centre, self.covariance = x, np.diag(widths**2)
        # The normal equations of ridge regression, with penalty 1 / omega, towards the constant `label`.
        self._gram_matrix = np.eye(len(x) + 1) / 10
        self._right_sides = np.outer(self._gram_matrix[0], np.eye(class_count)[label])

    @property
    def consequent(self):
        """The least-squares coefficients, with a row for each class."""
        return np.linalg.solve(self._gram_matrix, self._right_sides).T

    def compute_distance(self, x):
        """Return the squared Mahalanobis distance of `x`."""
        return (x - self.centre) @ np.linalg.solve(self.covariance, x - self.centre)

    def add_to_antecedent(self, x):
        """Pool `x` into the mean and covariance."""
        second_moment = self.support * (self.covariance + np.outer(self.centre, self.centre)) + np.outer(x, x)
        self.centre = (self.support * self.centre + x) / (self.support + 1)
        self.support += 1
        self.covariance = second_moment / self.support - np.outer(self.centre, self.centre)

    def add_to_consequent(self, z, target, weight):
        """Add the regressors `z` and their `target` to the normal equations with `weight`."""
        self._gram_matrix += weight * np.outer(z, z)
        self._right_sides += weight * np.outer(z, target)


class ReferenceLearner:
    """The single pass over `class_count` classes. `branch_counts` counts the outcomes of its decisions."""

    def __init__(self, class_count):
        self.branch_counts = Counter()
        self._rules_by_class = [[] for _ in range(class_count)]
        self._row_counts = Counter()

    @property
    def rules(self):
        """The rules of every class, in order of class."""
        return [rule for class_rules in self._rules_by_class for rule in class_rules]

    def learn_row(self, x, label):
        """Learn from the scaled row `x` of the class `label`."""
        self._row_counts[label] += 1
        row_count, class_rules = self._row_counts[label], self._rules_by_class[label]
        class_count = len(self._rules_by_class)
        if not class_rules:
            class_rules.append(ReferenceRule(x, np.ones(len(x)), label, class_count, row_count))
            return
        distances = {rule: rule.compute_distance(x) for rule in self.rules}
        winner, z = min(class_rules, key=distances.get), np.r_[1, x]
        firing = {rule: np.exp((min(distances.values()) - q) / 2) for rule, q in distances.items()}
        firing = {rule: strength for rule, strength in firing.items() if strength > 1 / np.e}
        phi = {rule: strength / sum(firing.values()) for rule, strength in firing.items()}

        widths = np.clip(np.abs(x - winner.centre) / np.sqrt(2 * np.log(1 / 0.6)), 0.3, 1)
        trial = ReferenceRule(x, widths, label, class_count, row_count)
        error = 1 - sum(phi[rule] * rule.consequent[label] @ z for rule in phi)
        if self._is_rule_needed(trial, distances[winner], error) and self._insert_rule(trial, winner):
            return
        winner.add_to_antecedent(x)
        if row_count <= 200 or row_count % 31 == 0:
            self.branch_counts["warm-up row" if row_count <= 200 else "strided row"] += 1
            for rule in phi:
                rule.add_to_consequent(
                    z, np.eye(class_count)[label], phi[rule] * (1 if row_count <= 200 else 31)
                )

    def _is_rule_needed(self, trial, winner_distance, error):
        coverage_limit = chi2.ppf(0.99, len(trial.centre))
        if winner_distance <= coverage_limit:
            return False
        volumes = np.sqrt(
            [np.linalg.det(rule.covariance) for rule in (trial, *self._rules_by_class[trial.label])]
        )
        is_significant = abs(error) * volumes[0] / volumes.sum() >= 0.01
        is_new_mode = winner_distance > 4 * coverage_limit
        self.branch_counts[
            "significant" if is_significant else "new mode" if is_new_mode else "insignificant"
        ] += 1
        return is_significant or is_new_mode

    def _insert_rule(self, trial, winner):
        class_rules = self._rules_by_class[trial.label]
        if len(class_rules) < 32 // len(self._rules_by_class):
            class_rules.append(trial)
            return True
        ages = {rule: trial.creation_count - rule.creation_count for rule in class_rules}
        significances = {
            rule: rule.support / age for rule, age in ages.items() if age > 50 and rule.support < 50
        }
        pruned = min(significances, key=significances.get, default=None)
        if pruned is None or significances[pruned] >= 0.01:
            self.branch_counts["no free slot"] += 1
            return False
        self.branch_counts["pruned"] += 1
        winner.support += pruned.support
        class_rules[class_rules.index(pruned)] = trial
        return True
