"""A trained model: named inputs and classes, an optional feature plan, and the rules."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

# Loading, describing and pushing a model need neither pandas nor numba.
lazy import pandas as pd

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.features.plan import Plan
from fuzzymote.files import write_atomically
from fuzzymote.learn.device_format import decode_system, encode_system, extract_plan_bytes
from fuzzymote.learn.model_file import decode_model, encode_model
from fuzzymote.learn.quantising import Counts, ModelInput, compute_counts_per_unit, to_counts, to_values
from fuzzymote.learn.rulebase import Floats
from fuzzymote.learn.system import RuleSystem
from fuzzymote_math.classifier import MAGIC, MAX_CLASSES, MAX_RULES, Classifier
from fuzzymote_math.counts import MAX_COUNT
lazy from fuzzymote.learn.engine import classify_counts

_MAX_FILE_BYTES = 16_000_000
_MAX_NAME_BYTES = 4000


def get_plan_features(plan: Plan) -> tuple[ModelInput, ...]:
    """Return the name, unit and decimals of each feature that `plan` computes."""
    return tuple(map(ModelInput, plan.feature_names, plan.feature_units, plan.feature_decimals, strict=True))


def get_plan_inputs(plan: Plan) -> tuple[ModelInput, ...]:
    """Return the name, unit and decimals of each reading that `plan` requires."""
    return tuple(ModelInput(reading.name, reading.unit, reading.decimals) for reading in plan.inputs)


@dataclass(frozen=True, eq=False)
class Model:
    """A trained classifier that can be saved, applied to a DataFrame or encoded for a device."""

    label: str  # the name of the label column
    inputs: tuple[ModelInput, ...]
    classes: tuple[str, ...]
    system: RuleSystem
    plan: Plan | None = None
    group: str | None = None  # the name of the column that identifies each stream of rows
    hits: tuple[int, ...] | None = None  # the number of samples that each rule won on a device
    # A model from a device retains its bytes, because encoding its decoded rules would round differently.
    pulled_bytes: bytes | None = None

    @classmethod
    def from_rule_system(
        cls,
        system: RuleSystem,
        columns: Sequence[ModelInput],
        classes: Sequence[str],
        label: str,
        plan: Plan | None = None,
        group: str | None = None,
    ) -> Self:
        """Build a model from `system`, which was learned on `columns` and predicts `classes`.

        Without a `plan`, unused columns are dropped. Raise FuzzymoteError if a device's limits are exceeded.
        """
        if len(classes) > MAX_CLASSES or len(system.rules) > MAX_RULES:
            raise FuzzymoteError(
                f"a device supports at most {MAX_CLASSES} classes and {MAX_RULES} rules, "
                f"not {len(classes)} and {len(system.rules)}; merge some classes or lower max_rules"
            )
        variables = tuple(columns[index] for index in system.columns)
        counts_per_unit = compute_counts_per_unit(variables)
        lows = np.clip(np.floor(system.scaling.lows * counts_per_unit + 1e-6), -MAX_COUNT, MAX_COUNT - 1)
        highs = np.clip(np.ceil(system.scaling.highs * counts_per_unit - 1e-6), lows + 1, MAX_COUNT)
        fill_values = np.rint(system.scaling.fill_values * counts_per_unit) / counts_per_unit
        system = replace(system, scaling=replace(system.scaling, fill_values=fill_values))
        system = system.replace_bounds(lows / counts_per_unit, highs / counts_per_unit)
        # The kernel evaluates rules in order, and is fastest if the most probable come first.
        system = replace(system, rules=system.rules[np.argsort(-system.rules.supports, kind="stable")])
        if plan is None:
            system = replace(system, columns=np.arange(len(variables)))
        model = cls(label, get_plan_inputs(plan) if plan else variables, tuple(classes), system, plan, group)
        Classifier(model.to_device_bytes())  # validates the encoding
        return model

    @property
    def sources(self) -> tuple[ModelInput, ...]:
        """The columns that `system.columns` indexes: the inputs, or the plan's features."""
        return get_plan_features(self.plan) if self.plan else self.inputs

    @property
    def variables(self) -> tuple[ModelInput, ...]:
        """The `sources` that the rules use, in the rules' order."""
        sources = self.sources
        return tuple(sources[index] for index in self.system.columns)

    @property
    def rule_count(self) -> int:
        """The number of rules."""
        return len(self.system.rules)

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Read a JSON model file or device bytes from `path`. Raise FuzzymoteError if it is neither."""
        with open(path, "rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        try:
            if len(content) > _MAX_FILE_BYTES:
                raise FuzzymoteError(
                    f"it is too large to be a model (over {_MAX_FILE_BYTES:,} bytes); "
                    "create one with `fuzzymote train`"
                )
            return cls.from_device_bytes(content) if content.startswith(MAGIC) else cls.from_json(content)
        except FuzzymoteError as error:
            raise FuzzymoteError(f"{path}: {error}") from None

    def save(self, path: Path | str) -> None:
        """Write the model to `path` as JSON, or as device bytes if the suffix is .bin."""
        path = Path(path)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(self.to_device_bytes() if path.suffix == ".bin" else self.to_json())

    def to_json(self) -> bytes:
        """Return the content of the model file."""
        return encode_model(vars(self))

    @classmethod
    def from_json(cls, text: bytes | str) -> Self:
        """Decode the model file content `text`. Raise FuzzymoteError unless a device can run it."""
        content = text.encode() if isinstance(text, str) else text
        try:
            model = cls(**decode_model(content.removeprefix(codecs.BOM_UTF8)))
            if model.pulled_bytes:
                return replace(cls.from_device_bytes(model.pulled_bytes), group=model.group, hits=model.hits)
            with np.errstate(all="raise", under="ignore"):
                Classifier(model.to_device_bytes())
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise FuzzymoteError(
                f"it is not a valid model ({error}); create one with `fuzzymote train`"
            ) from None
        return model

    def to_device_bytes(self) -> bytes:
        """Return the encoding that `fuzzymote_math.classifier.Classifier` runs."""
        if self.pulled_bytes:
            return self.pulled_bytes
        names = [model_input.name for model_input in self.inputs]
        units = [model_input.unit for model_input in self.inputs]
        text = "\0".join([self.label, *names, *units, *self.classes]).encode()
        if len(text) > _MAX_NAME_BYTES:
            raise FuzzymoteError(
                f"column and class names total {len(text)} bytes, over the limit of {_MAX_NAME_BYTES}; "
                "shorten them"
            )
        plan_bytes = self.plan.to_device_bytes() if self.plan else b""
        return encode_system(self.system, self.sources, self.inputs, text, plan_bytes)

    @classmethod
    def from_device_bytes(cls, blob: bytes) -> Self:
        """Decode the device bytes `blob`. Raise FuzzymoteError unless a device can run them."""
        blob = bytes(blob)
        try:
            classifier = Classifier(blob)
            inputs = tuple(
                map(ModelInput, classifier.inputs, classifier.units, classifier.decimals, strict=True)
            )
            plan = Plan.from_device_bytes(extract_plan_bytes(blob), inputs) if classifier.features else None
            system = decode_system(blob, get_plan_features(plan) if plan else inputs)
        except ValueError as error:
            raise FuzzymoteError(
                f"these bytes cannot be run ({error}); save or push the model again"
            ) from None
        return cls(classifier.label, inputs, tuple(classifier.classes), system, plan, pulled_bytes=blob)

    def replace_hits(self, hits: Sequence[int]) -> Self:
        """Return a copy with `hits`, the number of samples that each rule won on a device."""
        if len(hits) != self.rule_count:
            raise FuzzymoteError(f"{len(hits)} hit counts do not match a model of {self.rule_count} rules")
        return replace(self, hits=tuple(map(int, hits)))

    def predict(
        self, frame: pd.DataFrame, groups: ArrayLike | None = None, times: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Classify each row of `frame` exactly as a node does.

        Return the columns `predicted`, `confidence` (0 to 1), `novel` and `rule` (from 1). `groups` and
        `times` matter only with a plan, whose windows never cross groups or long gaps.
        """
        predictions = classify_counts(self.to_device_bytes(), self._compute_counts(frame, groups, times))
        columns = {
            "predicted": pd.array(self.classes, dtype="str").take(predictions.labels),
            "confidence": predictions.confidence_percent / 100,
            "novel": predictions.novelty_flags == 1,
            "rule": predictions.winner_indices + 1,
        }
        return pd.DataFrame(columns, index=frame.index)

    def predict_probabilities(
        self, frame: pd.DataFrame, groups: ArrayLike | None = None, times: ArrayLike | None = None
    ) -> Floats:
        """Return floating-point class probabilities for `frame`. `groups` and `times` are as in `predict`."""
        if self.plan:
            values = to_values(self._compute_counts(frame, groups, times), self.sources)
        else:
            values = self._extract_inputs(frame)
        return self.system.predict_probabilities(values)

    def _extract_inputs(self, frame: pd.DataFrame) -> Floats:
        columns_by_name = {str(column): column for column in frame.columns}
        names = [model_input.name for model_input in self.inputs]
        for name in names:
            if name not in columns_by_name:
                suggestion = format_suggestion(name, columns_by_name)
                raise FuzzymoteError(f"the model needs a column {name!r}; {suggestion}")
        return frame[[columns_by_name[name] for name in names]].to_numpy(np.float64, na_value=np.nan)

    def _compute_counts(
        self, frame: pd.DataFrame, groups: ArrayLike | None, times: ArrayLike | None
    ) -> Counts:
        counts = to_counts(self._extract_inputs(frame), self.inputs)
        return self.plan.transform(counts, groups, times) if self.plan else counts
