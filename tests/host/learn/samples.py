"""Seeded tables and models for the tests of learning."""

import numpy as np
import pandas as pd

from fuzzymote.learn.dataset import Dataset
from fuzzymote.learn.model import Model
from fuzzymote.learn.options import DEFAULT_REGULARISATION, TrainingOptions
from fuzzymote.learn.quantising import ModelInput
from fuzzymote.learn.rulebase import RuleBase
from fuzzymote.learn.scaling import Scaling
from fuzzymote.learn.system import RuleSystem
from fuzzymote.learn.training import train

# Skips cross-validation, which dominates training time.
FAST_OPTIONS = TrainingOptions(setting=DEFAULT_REGULARISATION)
_CLASS_MEANS = {"fog": (4, 96, 3), "heat": (33, 30, 8), "storm": (14, 80, 45)}


def make_weather_frame(row_count=300, seed=0, classes=tuple(_CLASS_MEANS)):
    """Return `row_count` rows that cycle through the well separated `classes`, with noise from `seed`."""
    labels = np.resize(classes, row_count)
    noise = np.random.default_rng(seed).normal(size=(row_count, 3)) * (1.5, 3, 2)
    values = (np.array([_CLASS_MEANS[label] for label in labels]) + noise).round(1)
    return pd.DataFrame(values, columns=["temperature", "humidity", "wind"]).assign(sky=labels)


def train_model(frame, options=FAST_OPTIONS, label="sky"):
    """Return a model trained under `options` to predict the column `label` of `frame`."""
    return train(Dataset.from_frame(frame, label), options, score=False).model


def compute_accuracy(model, frame):
    """Return the fraction of the rows of `frame` that `model` classifies correctly."""
    return (model.predict(frame)["predicted"] == frame[model.label].astype(str)).mean()


def make_random_rules(input_count, rule_count, class_count, seed=0):
    """Draw `rule_count` rules over `input_count` inputs and `class_count` classes from `seed`."""
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(rule_count, input_count, input_count)) / input_count**0.5
    one_hot_labels = np.eye(class_count)[np.arange(rule_count) % class_count]
    return RuleBase(
        centres=rng.normal(size=(rule_count, input_count)),
        covariances=roots @ roots.transpose(0, 2, 1) + 0.2 * np.eye(input_count),
        log_weights=rng.normal(size=rule_count),
        class_counts=one_hot_labels * rng.integers(20, 200, (rule_count, 1)),
        consequents=rng.normal(size=(rule_count, class_count, input_count + 1)),
    )


def make_random_model(input_count, rule_count, class_count):
    """Return a model of `rule_count` random rules over `input_count` inputs and `class_count` classes."""
    rules = make_random_rules(input_count, rule_count, class_count)
    scaling = Scaling(*np.outer([-6.0, 6, 0, 1], np.ones(input_count)))
    system = RuleSystem(np.arange(input_count), scaling, rules, 3.0 * input_count, rules, None, rule_count)
    inputs = [ModelInput(f"temperature_{index}", "°C", 2) for index in range(input_count)]
    classes = [f"class_{index}" for index in range(class_count)]
    return Model.from_rule_system(system, inputs, classes, "activity")


def sample_rows_near_rules(model, row_count):
    """Return `row_count` rows drawn around the rule centres of `model`."""
    rng, centres = np.random.default_rng(1), model.system.rules.centres
    values = rng.choice(centres, row_count) + rng.normal(size=(row_count, centres.shape[1]))
    return pd.DataFrame(values.round(2), columns=[model_input.name for model_input in model.inputs])
