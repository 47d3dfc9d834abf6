"""Rules as sentences in physical units."""

import math
from dataclasses import dataclass

import numpy as np

from fuzzymote.learn.model import Model
from fuzzymote.learn.quantising import ModelInput
from fuzzymote.learn.rulebase import Floats, RuleBase, compute_softmax
from fuzzymote.learn.scaling import RANGE_MARGIN

_MIN_SIMILARITY_TO_MERGE = 0.8
_LINGUISTIC_TERMS = ("very low", "low", "medium", "high", "very high")
_TERM_BOUNDARIES = (-1.2, -0.35, 0.35, 1.2)  # in standard deviations from the input's mean
_MAX_CONDITIONS = 4
# A condition is stated if it adds this much to the mean distance q of the other classes' rules.
_MIN_SEPARATION = 0.5
# A trend is stated if one standard deviation of an input reduces the class's probability by this much.
_MIN_PROBABILITY_DROP = 0.15


@dataclass(frozen=True)
class Condition:
    """A rule's projection onto one input, a Gaussian fuzzy set. Fields are JSON keys."""

    input: str
    unit: str
    word: str  # the linguistic term
    centre: float
    width: float  # the standard deviation
    text: str
    stated: bool  # whether the sentence includes it


@dataclass(frozen=True)
class RuleText:
    """The description of one rule; `str` gives its sentence. Fields are JSON keys."""

    number: int  # from 1, as in `Model.predict`
    sentence: str
    conclusion: str  # the class at the rule's centre
    confidence: float  # that class's probability at the centre
    share: float  # the fraction of the training rows
    hits: int | None  # the win count on the device that the model was pulled from
    conditions: list[Condition]

    def __str__(self) -> str:
        return self.sentence


def describe(model: Model) -> list[RuleText]:
    """Describe each rule of `model`, ordered by class and then by decreasing support."""
    rules, variables = model.system.rules, model.variables
    probabilities = compute_softmax(rules.compute_centre_scores())
    labels = probabilities.argmax(axis=1)
    widths = np.sqrt(np.einsum("rjj->rj", rules.covariances))
    fuzzy_sets = [merge_fuzzy_sets(*columns) for columns in zip(rules.centres.T, widths.T, strict=True)]
    rule_texts = []
    for rule_index in np.lexsort((-rules.supports, labels)).tolist():
        stated_indices = _select_informative_inputs(rules, widths, rule_index, labels != labels[rule_index])
        conditions = [
            _build_condition(model, variable, index, fuzzy_sets[index][rule_index], index in stated_indices)
            for index, variable in enumerate(variables)
        ]
        premise = " and ".join(conditions[index].text for index in stated_indices)
        conclusion = model.classes[labels[rule_index]]
        trend = _format_trend(model, rule_index)
        rule_texts.append(
            RuleText(
                number=rule_index + 1,
                sentence=f"If {premise}, then {format_class_name(conclusion)}{trend}.",
                conclusion=conclusion,
                confidence=float(probabilities[rule_index].max()),
                share=float(rules.supports[rule_index] / rules.supports.sum()),
                hits=None if model.hits is None else model.hits[rule_index],
                conditions=conditions,
            )
        )
    return rule_texts


def merge_fuzzy_sets(centres: Floats, widths: Floats) -> Floats:
    """Merge the similar sets among `centres` and `widths`, and return each rule's [centre, width]."""
    fuzzy_sets = np.column_stack([centres, widths])
    widths = fuzzy_sets[:, 1]  # a view, which follows the merges
    while True:
        differences = np.abs(fuzzy_sets[:, None] - fuzzy_sets).sum(axis=2)
        similarities = np.where(differences > 0, np.exp(-2 * differences / (widths[:, None] + widths)), 0)
        if similarities.max() < _MIN_SIMILARITY_TO_MERGE:
            return fuzzy_sets
        first, second = divmod(int(similarities.argmax()), len(fuzzy_sets))
        is_member = (differences[first] == 0) | (differences[second] == 0)
        low, high = (fuzzy_sets[is_member] @ [1, -1]).min(), (fuzzy_sets[is_member] @ [1, 1]).max()
        fuzzy_sets[is_member] = (high + low) / 2, (high - low) / 2


def format_input_name(variable: ModelInput) -> str:
    """Return the name of `variable`, prefixed with "column" if it is a number."""
    return f"column {variable.name}" if variable.name.isdecimal() else variable.name


def format_class_name(name: str) -> str:
    """Return `name`, prefixed with "class" if it is a number."""
    return f"class {name}" if name.isdecimal() else name


def _select_informative_inputs(
    rules: RuleBase, widths: Floats, rule_index: int, is_other_class: np.ndarray
) -> list[int]:
    distances = (rules.centres - rules.centres[rule_index]) ** 2 / (widths**2 + widths[rule_index] ** 2) * 2
    separations = np.average(
        np.minimum(distances, 9), axis=0, weights=rules.supports * (is_other_class + 1e-9)
    )
    ranking: list[int] = np.argsort(-separations, kind="stable")[:_MAX_CONDITIONS].tolist()
    return ranking[:1] + [index for index in ranking[1:] if separations[index] >= _MIN_SEPARATION]


def _build_condition(
    model: Model, variable: ModelInput, index: int, fuzzy_set: Floats, is_stated: bool
) -> Condition:
    (centre, width), rules, scaling = fuzzy_set, model.system.rules, model.system.scaling
    mean = np.average(rules.centres[:, index], weights=rules.supports)
    boundaries = np.multiply(_TERM_BOUNDARIES, scaling.spreads[index])
    term = _LINGUISTIC_TERMS[int(np.digitize(centre - mean, boundaries))]
    # Print no value outside the training range. The bounds include a margin and were rounded outwards.
    low, high = scaling.lows[index], scaling.highs[index]
    margin = (high - low) * RANGE_MARGIN / (1 + 2 * RANGE_MARGIN) + 0.4 / 10**variable.decimals
    decimals = min(variable.decimals, 1 - math.floor(math.log10(width)))
    start, end = (
        _format_number(np.clip(centre + sign * width, low + margin, high - margin), decimals)
        for sign in (-1, 1)
    )
    interval = f"{start if start == end else f'{start} to {end}'} {variable.unit}".strip()
    text = f"{format_input_name(variable)} is {term} ({interval})"
    return Condition(variable.name, variable.unit, term, float(centre), float(width), text, is_stated)


def _format_number(value: float, decimals: int) -> str:
    rounded = round(float(value), decimals) + 0.0  # adding zero removes the sign of -0.0
    return f"{rounded:.{max(decimals, 0)}f}" if abs(decimals) < 7 else f"{rounded:.6g}"


def _format_trend(model: Model, rule_index: int) -> str:
    """Return a clause naming the input change that most favours another class, or "" if negligible."""
    rule = model.system.rules[[rule_index]]
    scores = rule.compute_centre_scores()[0]
    score_steps = rule.consequents[0, :, 1:].T * np.sqrt(rule.covariances[0].diagonal())[:, None]
    # The axes are direction, input and class.
    probabilities = compute_softmax(scores + np.stack([-score_steps, score_steps]))
    label = scores.argmax()
    direction, index = np.unravel_index(probabilities[:, :, label].argmin(), probabilities.shape[:2])
    if compute_softmax(scores)[label] - probabilities[direction, index, label] < _MIN_PROBABILITY_DROP:
        return ""
    other_label = np.where(np.arange(len(scores)) == label, -1, probabilities[direction, index]).argmax()
    change = f"{format_input_name(model.variables[index])} {('falls', 'rises')[direction]}"
    return f", tending to {format_class_name(model.classes[other_label])} as {change}"
