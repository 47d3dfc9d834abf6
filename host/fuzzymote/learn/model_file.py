"""The model file: versioned JSON in physical units."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from fuzzymote.errors import FuzzymoteError
from fuzzymote.features.plan import Plan
from fuzzymote.learn.options import Regularisation
from fuzzymote.learn.quantising import MAX_DECIMALS, ModelInput
from fuzzymote.learn.rulebase import RuleBase
from fuzzymote.learn.scaling import Scaling
from fuzzymote.learn.system import RuleSystem
from fuzzymote_math.classifier import MAX_CLASSES, MAX_RULES, MAX_VARIABLES

VERSION = 1

# The field names of these structs are the file's keys, except where `msgspec.field` gives another.
type _NonNegativeInt = Annotated[int, Meta(ge=0)]
type _NonNegativeFloat = Annotated[float, Meta(ge=0, le=1e300)]


class _FileHeader(Struct):
    format: Literal["fuzzymote-model"]
    version: Annotated[int, Meta(ge=1)]


class _StoredInput(Struct):
    name: str
    unit: str
    decimals: Annotated[int, Meta(ge=-MAX_DECIMALS, le=MAX_DECIMALS)]


class _StoredVariable(Struct):
    """A column index, then that column's element of each field of `Scaling`."""

    source: _NonNegativeInt
    low: float
    high: float
    fill: float
    spread: Annotated[float, Meta(gt=0)]


class _StoredRegularisation(Struct):
    width_padding: float = msgspec.field(name="blur")
    label_noise: float = msgspec.field(name="doubt")
    l2_penalty: float = msgspec.field(name="stiffness")
    shrinkage: float = 0.1
    split: bool = False


class _StoredRule(Struct):
    """One rule's element of each field of `RuleBase`."""

    centre: list[float]
    covariance: list[list[float]]
    log_weight: float
    class_counts: list[_NonNegativeFloat]
    consequent: list[list[float]]


class _StoredModel(_FileHeader, omit_defaults=True, forbid_unknown_fields=True):
    label: str
    classes: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_CLASSES)]
    inputs: Annotated[list[_StoredInput], Meta(min_length=1, max_length=255)]
    variables: Annotated[list[_StoredVariable], Meta(min_length=1, max_length=MAX_VARIABLES)]
    novelty_limit: _NonNegativeFloat
    setting: _StoredRegularisation | None
    rules_before_merge: _NonNegativeInt
    rules: Annotated[list[_StoredRule], Meta(min_length=1, max_length=MAX_RULES)]
    summary: Annotated[list[_StoredRule], Meta(min_length=1, max_length=256)]
    plan: Plan | None = None
    group: str | None = None
    hits: tuple[_NonNegativeInt, ...] | None = None
    pulled_bytes: bytes | None = None


# The fields of `Model` that are stored without conversion.
_UNCONVERTED_FIELDS = ("label", "classes", "plan", "group", "hits", "pulled_bytes")


def encode_model(model_fields: Mapping[str, Any]) -> bytes:
    """Return the JSON for `model_fields`, the fields of a `Model`, with a line for each key and list item."""
    system: RuleSystem = model_fields["system"]
    variable_arrays = (system.columns, *vars(system.scaling).values())
    stored = _StoredModel(
        format="fuzzymote-model",
        version=VERSION,
        inputs=[_StoredInput(*model_input) for model_input in model_fields["inputs"]],
        variables=list(map(_StoredVariable, *(array.tolist() for array in variable_arrays), strict=True)),
        novelty_limit=system.novelty_limit,
        setting=_StoredRegularisation(**asdict(system.setting)) if system.setting else None,
        rules_before_merge=system.rules_before_merge,
        rules=_encode_rules(system.rules),
        summary=_encode_rules(system.summary),
        **{name: model_fields[name] for name in _UNCONVERTED_FIELDS},
    )
    lines = []
    for key, value in msgspec.to_builtins(stored).items():
        text = msgspec.json.encode(value)
        if key in ("inputs", "variables", "rules", "summary"):
            text = b"[\n  %b\n ]" % b",\n  ".join(map(msgspec.json.encode, value))
        lines.append(b' "%b": %b' % (key.encode(), text))
    return b"{\n%b\n}\n" % b",\n".join(lines)


def decode_model(text: bytes) -> dict[str, Any]:
    """Return the fields of the `Model` in the JSON `text`.

    Raise ValueError if it is malformed or inconsistent, and FuzzymoteError if its version is newer.
    """
    try:
        if (version := msgspec.json.decode(text, type=_FileHeader).version) > VERSION:
            raise FuzzymoteError(
                f"it was made by a newer fuzzymote (format {version}, not {VERSION}); upgrade, or train again"
            )
        stored = msgspec.json.decode(text, type=_StoredModel)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    _check_consistency(stored)
    columns, *scaling_arrays = _transpose_structs(stored.variables)
    class_count, variable_count = len(stored.classes), len(columns)
    system = RuleSystem(
        columns=columns,
        scaling=Scaling(*scaling_arrays),
        rules=_decode_rules(stored.rules, class_count, variable_count),
        novelty_limit=stored.novelty_limit,
        summary=_decode_rules(stored.summary, class_count, variable_count),
        setting=Regularisation(**msgspec.structs.asdict(stored.setting)) if stored.setting else None,
        rules_before_merge=stored.rules_before_merge,
    )
    inputs = tuple(ModelInput(*msgspec.structs.astuple(stored_input)) for stored_input in stored.inputs)
    return {"inputs": inputs, "system": system} | {
        name: getattr(stored, name) for name in _UNCONVERTED_FIELDS
    }


def _check_consistency(stored: _StoredModel) -> None:
    inputs = [msgspec.structs.astuple(stored_input) for stored_input in stored.inputs]
    if plan := stored.plan:
        plan_inputs = [(plan_input.name, plan_input.unit, plan_input.decimals) for plan_input in plan.inputs]
        if inputs != plan_inputs:
            raise ValueError(f"its inputs {inputs} differ from its plan's inputs {plan_inputs}")
    for names in stored.classes, [stored_input.name for stored_input in stored.inputs]:
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the name {duplicates[0]!r} is duplicated")
    source_count = len(plan.features if plan else inputs)
    if (max_source := max(variable.source for variable in stored.variables)) >= source_count:
        raise ValueError(f"a variable has source {max_source}, outside 0..{source_count - 1}")
    if stored.hits is not None and len(stored.hits) != len(stored.rules):
        raise ValueError(f"it has {len(stored.hits)} hit counts for {len(stored.rules)} rules")


def _transpose_structs(structs: Sequence[Struct]) -> list[np.ndarray]:
    """Return an array for each field of `structs`."""
    return [np.array(values) for values in zip(*map(msgspec.structs.astuple, structs), strict=True)]


def _encode_rules(rules: RuleBase) -> list[_StoredRule]:
    return list(map(_StoredRule, *(array.tolist() for array in vars(rules).values()), strict=True))


def _decode_rules(stored_rules: Sequence[_StoredRule], class_count: int, variable_count: int) -> RuleBase:
    arrays = _transpose_structs(stored_rules)
    expected_shapes = {
        "centre": (variable_count,),
        "covariance": (variable_count, variable_count),
        "log_weight": (),
        "class_counts": (class_count,),
        "consequent": (class_count, variable_count + 1),
    }
    for array, (key, expected_shape) in zip(arrays, expected_shapes.items(), strict=True):
        if array.shape[1:] != expected_shape:
            raise ValueError(f"a rule's {key} has shape {array.shape[1:]}, expected {expected_shape}")
    rules = RuleBase(*arrays)
    if not rules.supports.all():
        raise ValueError(f"the class_counts of rule {rules.supports.argmin() + 1} are all zero")
    np.linalg.cholesky(rules.covariances)  # raises a ValueError unless all are positive definite
    return rules
