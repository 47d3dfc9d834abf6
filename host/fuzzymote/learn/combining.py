"""Merging separately trained models, without their training data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fuzzymote.errors import FuzzymoteError
from fuzzymote.learn.fitting import MAX_REFINEMENT_ROWS, InputSelection, merge_and_refine
from fuzzymote.learn.labelled_rows import LabelledRows
from fuzzymote.learn.model import Model
from fuzzymote.learn.options import DEFAULT_OPTIONS, TrainingOptions
from fuzzymote.learn.quantising import ModelInput, check_unit, select_decimals
from fuzzymote.learn.rulebase import Integers
from fuzzymote.learn.scaling import Scaling
from fuzzymote.learn.system import RuleSystem
from fuzzymote.learn.training import build_natural_sort_key
from fuzzymote.tables.names import normalise_key
from fuzzymote_math.classifier import MAX_CLASSES

_MIN_SYNTHETIC_ROWS_PER_RULE = 10
# Below this support, a model's class boundaries are unreliable, so synthetic rows take their rule's class.
_MIN_SUPPORT_TO_LABEL = 300
_MAX_CALIBRATION_ROWS = 2000


def merge_models(
    models: Sequence[Model], options: TrainingOptions = DEFAULT_OPTIONS, names: Sequence[str] = ()
) -> Model:
    """Merge the rules of `models` under `options`, and refine them on synthetic rows from each model.

    Ranges, class sets and the order of inputs may differ. `names` identify the models in error messages.
    """
    first = models[0]
    if len(models) == 1 and first.rule_count <= options.max_rules:
        return replace(first, system=replace(first.system, rules_before_merge=first.rule_count))
    names = names or [f"model {number}" for number in range(1, len(models) + 1)]
    orders = [
        _match_variables(model, name, first, names[0]) for model, name in zip(models, names, strict=True)
    ]
    spellings = {normalise_key(name): name for model in reversed(models) for name in model.classes}
    classes = sorted(spellings.values(), key=build_natural_sort_key)
    if len(classes) > MAX_CLASSES:
        raise FuzzymoteError(
            f"together the models have {len(classes)} classes; a device supports at most {MAX_CLASSES}"
        )

    total_support = sum(model.system.summary.supports.sum() for model in models)
    rng = np.random.default_rng(0)
    mean_confidence = 0.0
    bases, batches, lows, highs = [], [], [], []
    for model, order in zip(models, orders, strict=True):
        class_indices = [classes.index(spellings[normalise_key(name)]) for name in model.classes]
        base = model.system.summary if options.refine else model.system.rules
        bases.append(base.reorder_inputs(order).remap_classes(len(classes), class_indices))
        batch, confidence_sum = _draw_synthetic_rows(model.system, MAX_REFINEMENT_ROWS / total_support, rng)
        mean_confidence += confidence_sum / total_support
        labels = np.array(class_indices)[batch.labels]
        batches.append(replace(batch, values=batch.values[:, order], labels=labels))
        lows.append(model.system.scaling.lows[order])
        highs.append(model.system.scaling.highs[order])
    rows = LabelledRows.concatenate_batches(batches)
    scaling = replace(
        Scaling.fit(rows.values, rows.labels), lows=np.min(lows, axis=0), highs=np.max(highs, axis=0)
    )
    rules_before_merge = sum(model.rule_count for model in models)
    scaled_bases = [scaling.to_scaled(base) for base in bases]
    selection = InputSelection(np.arange(len(orders[0])), scaling)
    system = merge_and_refine(scaled_bases, rules_before_merge, rows, selection, options)
    if options.refine:
        system = _limit_confidence(system, rows.subsample_rows(_MAX_CALIBRATION_ROWS), mean_confidence)
    if first.plan:
        system = replace(system, columns=first.system.columns)
        return Model.from_rule_system(system, first.sources, classes, first.label, first.plan, first.group)
    inputs = _merge_inputs(models, orders, scaling)
    return Model.from_rule_system(system, inputs, classes, first.label, None, first.group)


def _match_variables(model: Model, name: str, reference: Model, reference_name: str) -> Integers:
    """Return the index in `model` of each variable of `reference`. Raise FuzzymoteError if they differ."""
    if model.plan != reference.plan:
        raise FuzzymoteError(
            f"{name} and {reference_name} have different plans; train both with the same --plan"
        )
    indices = {normalise_key(variable.name): index for index, variable in enumerate(model.variables)}
    reference_keys = [normalise_key(variable.name) for variable in reference.variables]
    if unmatched_keys := indices.keys() ^ set(reference_keys):
        raise FuzzymoteError(
            f"{name} and {reference_name} have different inputs "
            f"({', '.join(sorted(unmatched_keys)[:6])} in only one); train both with the same --columns"
        )
    order = np.array([indices[key] for key in reference_keys])
    for variable, index in zip(reference.variables, order, strict=True):
        check_unit(variable.name, model.variables[index].unit, variable.unit, name)
    return order


def _merge_inputs(models: Sequence[Model], orders: Sequence[Integers], scaling: Scaling) -> list[ModelInput]:
    """Return each variable with the finest decimals among `models` that can represent its merged range."""
    inputs = []
    for index, variable in enumerate(models[0].variables):
        matches = [model.variables[order[index]] for model, order in zip(models, orders, strict=True)]
        # An irrational multiple of the largest magnitude needs every decimal that a count can hold.
        max_decimals = select_decimals(np.array([max(-scaling.lows[index], scaling.highs[index]) / np.pi]))
        decimals = min(max_decimals, max(match.decimals for match in matches))
        inputs.append(ModelInput(variable.name, max(match.unit for match in matches), decimals))
    return inputs


def _draw_synthetic_rows(
    system: RuleSystem, sampling_rate: float, rng: np.random.Generator
) -> tuple[LabelledRows, float]:
    """Draw `sampling_rate` rows per training row from the summary of `system`, and label them with its rules.

    Return the rows and the weighted sum of the rules' confidence in them.
    """
    scaling = system.scaling
    summary = scaling.to_scaled(system.summary)
    row_counts = np.maximum(summary.supports * sampling_rate, _MIN_SYNTHETIC_ROWS_PER_RULE).astype(int)
    covariance_roots = np.linalg.cholesky(summary.covariances)
    points = np.concatenate(
        [
            centre + rng.standard_normal((row_count, len(centre))) @ root.T
            for centre, root, row_count in zip(summary.centres, covariance_roots, row_counts, strict=True)
        ]
    )
    values = np.clip(points * scaling.spreads + scaling.fill_values, scaling.lows, scaling.highs)
    probabilities = replace(system, columns=np.arange(values.shape[1])).predict_probabilities(values)
    labels = probabilities.argmax(axis=1)
    if summary.supports.sum() < _MIN_SUPPORT_TO_LABEL:
        labels = np.repeat(summary.class_counts.argmax(axis=1), row_counts)
    weights = np.repeat(summary.supports / row_counts, row_counts)
    sampling_keys = rng.random(len(values))
    rows = replace(LabelledRows.from_arrays(values, labels), weights=weights, sampling_keys=sampling_keys)
    return rows[rng.permutation(len(rows))], float(weights @ probabilities.max(axis=1))


def _limit_confidence(system: RuleSystem, rows: LabelledRows, max_confidence: float) -> RuleSystem:
    """Scale down the scores of `system` until its mean confidence on `rows` is about `max_confidence`.

    Synthetic rows have no label noise, so rules refined on them are overconfident.
    """
    while _compute_mean_confidence(system, rows) > max_confidence + 0.01:
        system = replace(system, rules=replace(system.rules, consequents=system.rules.consequents * 0.8))
    return system


def _compute_mean_confidence(system: RuleSystem, rows: LabelledRows) -> float:
    return float(np.average(system.predict_probabilities(rows.values).max(axis=1), weights=rows.weights))
