"""A plan: which features of which sub-windows to compute, as a JSON file and as a device's bytes."""

import math
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.features.kernel_rows import FIRST_COUNT_COLUMN, build_kernel_rows
from fuzzymote.files import write_atomically
from fuzzymote_math.features import CLOCK_MASK, KINDS, VERSION, Features, advance


class FeatureKind(NamedTuple):
    """A row of the kernel's `KINDS` table."""

    name: str
    min_width: int  # 0 if it reads no sub-window
    parameter_limits: tuple[int, ...]
    state_limits: tuple[int, ...]  # of each word that it carries from sample to sample


FEATURE_KINDS = tuple(FeatureKind(*row) for row in KINDS)
KIND_INDICES = {kind.name: index for index, kind in enumerate(FEATURE_KINDS)}
# The value of `Plan.gap_s` that disables gap detection.
NO_GAP = CLOCK_MASK

# These kinds are dimensionless, in thousandths. The others have their input's unit.
_UNITLESS_KINDS = ("hurst", "distance")
_MAX_FILE_BYTES = 1 << 20
_MAX_DECIMALS = 30
_NAME_TEMPLATES = {
    "reading": "{input}",
    "difference": "{input} minus its mean {ages}",
    "hurst": "Hurst exponent of {input} {ages}",
    "macd": "MACD of {input}",
    "volatility": "volatility of {input}",
    "distance": "distance to centre {centre}",
}


class PlanInput(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An input channel, whose history holds 16-bit levels: (count - `centre`) / `step`."""

    name: str
    unit: str
    decimals: int
    centre: int = 0
    step: int = 1


class Feature(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A statistic of one input over `width` samples, the latest of them `newest` samples ago."""

    kind: str
    input: int = 0  # index in `Plan.inputs`
    newest: int = 0
    width: int = 0
    gain: int = 1  # counts of the feature per level
    offset: int = 0
    parameters: tuple[int, ...] = ()


class Plan(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `features` to compute from `inputs`. Raises ValueError for a plan that a device would reject."""

    version: int = VERSION
    inputs: tuple[PlanInput, ...]
    features: tuple[Feature, ...]
    step_ms: int = 0  # the median sample period of the tuning data; 0 if it had no times
    gap_s: int = NO_GAP  # a longer interval between readings restarts an input's history

    def __post_init__(self) -> None:
        for feature in self.features:
            if feature.kind not in KIND_INDICES:
                suggestion = format_suggestion(feature.kind, KIND_INDICES)
                raise ValueError(f"unknown feature kind {feature.kind!r}; {suggestion}")
            expected_count = _count_parameters(KIND_INDICES[feature.kind], len(self.inputs))
            if len(feature.parameters) != expected_count:
                raise ValueError(
                    f"a {feature.kind} feature has the wrong number of parameters: "
                    f"{len(feature.parameters)}, not {expected_count}"
                )
        names: set[str] = set()
        for plan_input in self.inputs:
            if plan_input.name in names:
                raise ValueError(f"two inputs have the same name, {plan_input.name!r}")
            names.add(plan_input.name)
            if abs(plan_input.decimals) > _MAX_DECIMALS:
                raise ValueError(
                    f"input {plan_input.name!r} has decimals={plan_input.decimals}, "
                    f"outside -{_MAX_DECIMALS}..{_MAX_DECIMALS}"
                )
        try:
            Features(self.to_device_bytes())
        except (ValueError, struct.error) as error:
            raise ValueError(f"its numbers are outside a device's limits: {error}") from error

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Read the JSON file at `path`. Raise FuzzymoteError if it is invalid or of a newer version."""
        with open(path, "rb") as file:
            text = file.read(_MAX_FILE_BYTES).removeprefix(b"\xef\xbb\xbf")
        try:
            version = msgspec.json.decode(text, type=_VersionHeader).version
            if version > VERSION:
                raise FuzzymoteError(
                    f"{path} was made by a newer fuzzymote (plan version {version}); upgrade, or tune again"
                )
            return msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise FuzzymoteError(f"{path} is not a plan ({error}); make one with `fuzzymote tune`") from error

    def save(self, path: Path | str) -> None:
        """Write the plan to `path` as JSON, atomically."""
        with write_atomically(Path(path)) as temporary_path:
            temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    def to_device_bytes(self) -> bytes:
        """Encode the plan for `Features`. Input names are omitted: a model's own bytes carry those."""
        words = [self.version, self.step_ms, self.gap_s, len(self.inputs), len(self.features)]
        for plan_input in self.inputs:
            words += plan_input.centre, plan_input.step
        for feature in self.features:
            words += KIND_INDICES[feature.kind], feature.input, feature.newest, feature.width
            words += feature.gain, feature.offset, *feature.parameters
        return struct.pack(f"<{len(words)}i", *words)

    @classmethod
    def from_device_bytes(cls, blob: bytes, inputs: Iterable[tuple[str, str, int]]) -> Self:
        """Decode `blob`, with each input's name, unit and decimals from `inputs`.

        Raise ValueError if `blob` is invalid.
        """
        Features(blob)  # validates the counts and kinds that are trusted below
        words = iter(np.frombuffer(blob, "<i4").tolist())

        def read_words(word_count: int) -> list[Any]:
            return [next(words) for _ in range(word_count)]

        version, step_ms, gap_s, input_count, feature_count = read_words(5)
        scales = [read_words(2) for _ in range(input_count)]
        plan_inputs = tuple(
            PlanInput(name, unit, decimals, centre, step)
            for (name, unit, decimals), (centre, step) in zip(inputs, scales, strict=True)
        )
        features = []
        for _ in range(feature_count):
            kind_index, input_index, newest, width, gain, offset = read_words(6)
            parameters = tuple(read_words(_count_parameters(kind_index, input_count)))
            kind = FEATURE_KINDS[kind_index].name
            features.append(Feature(kind, input_index, newest, width, gain, offset, parameters))
        return cls(
            version=version, inputs=plan_inputs, features=tuple(features), step_ms=step_ms, gap_s=gap_s
        )

    @property
    def state_bytes(self) -> int:
        """The size of the state that a node must keep through deep sleep."""
        return len(Features(self.to_device_bytes()).state)

    @property
    def window(self) -> int:
        """The number of samples that the sub-windows cover."""
        return max(1, *(feature.newest + feature.width for feature in self.features))

    @property
    def feature_names(self) -> list[str]:
        """A unique, readable name for each feature."""
        names = []
        centre_count = 0
        for feature in self.features:
            centre_count += feature.kind == "distance"
            template = _NAME_TEMPLATES.get(feature.kind, feature.kind + " of {input} {ages}")
            if feature.width == 1:
                template = template.removeprefix("mean of ").replace("its mean", "itself")
            input_name = self.inputs[feature.input].name
            name = template.format(input=input_name, ages=_format_ages(feature), centre=centre_count)
            while name in names:
                name += "'"
            names.append(name)
        return names

    @property
    def feature_units(self) -> list[str]:
        """Each feature's unit; empty if it is dimensionless."""
        return [
            "" if feature.kind in _UNITLESS_KINDS else self.inputs[feature.input].unit
            for feature in self.features
        ]

    @property
    def feature_decimals(self) -> list[int]:
        """Each feature's decimals: its value is its count times 10 ** -decimals."""
        decimals = []
        for feature in self.features:
            plan_input = self.inputs[feature.input]
            is_reading = feature.kind == "reading"
            extra_decimals = 0 if is_reading else round(math.log10(feature.gain / plan_input.step))
            decimals.append(3 if feature.kind in _UNITLESS_KINDS else plan_input.decimals + extra_decimals)
        return decimals

    def transform(
        self, counts: ArrayLike, groups: ArrayLike | None = None, times: ArrayLike | None = None
    ) -> NDArray[np.int32]:
        """Return the feature counts of each row of `counts`, exactly as a node computes them, or MISSING.

        Each value of `groups` is a separate stream, whose rows may be interleaved with others'. With `times`
        (dates, or seconds), rows are processed in time order and a gap restarts the history.
        """
        order, rows = build_kernel_rows(counts, groups, times)
        feature_counts = np.empty((len(rows), len(self.features)), np.int32)
        feature_counts[order] = self.compute_features(rows)
        return feature_counts

    def compute_features(self, rows: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return the feature counts of `rows`, which come from `build_kernel_rows`, in that order."""
        input_count = rows.shape[1] - FIRST_COUNT_COLUMN
        if input_count != len(self.inputs):
            raise FuzzymoteError(f"the plan takes {len(self.inputs)} inputs, not {input_count}")
        engine = Features(self.to_device_bytes())
        feature_counts = np.empty((len(rows), len(self.features)), np.int32)
        rows = np.ascontiguousarray(rows)
        advance(engine.feature_records, engine.input_records, engine.state, rows, feature_counts, len(rows))
        return feature_counts


class _VersionHeader(msgspec.Struct):
    version: int


def _count_parameters(kind_index: int, input_count: int) -> int:
    parameter_count = len(FEATURE_KINDS[kind_index].parameter_limits)
    return parameter_count * (input_count if kind_index == KIND_INDICES["distance"] else 1)


def _format_ages(feature: Feature) -> str:
    if feature.newest == 0:
        return f"over the last {feature.width}"
    if feature.width == 1:
        return f"({feature.newest} back)"
    return f"({feature.newest} to {feature.newest + feature.width - 1} back)"
