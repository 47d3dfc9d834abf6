"""Encoding a rule system as the bytes that `fuzzymote_math.classifier` runs, and decoding it."""

import struct
from binascii import crc32
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzymote.learn.quantising import ModelInput, compute_counts_per_unit, to_counts
from fuzzymote.learn.rulebase import Floats, Integers, RuleBase
from fuzzymote.learn.scaling import Scaling
from fuzzymote.learn.system import RuleSystem
from fuzzymote_math.classifier import (
    HEADER_FORMAT,
    MAGIC,
    MAX_GAIN,
    MAX_SCORE,
    VARIABLE_FORMAT,
    VERSION,
    get_row_lengths,
)

# The kernel's fixed-point scales: see fuzzymote_math.rule_kernel.
_WORD_BIAS = 32768
_WEIGHT_SCALE = 8192
_SIGMA_SCALE = 32
_Q_SCALE = 64
_MAX_SCALED_INPUT, _SCALED_INPUT_MIDPOINT = 4095, 2048
_MAX_WORD = 0xFFFF
# A rule's words are its penalty, its fraction of the training rows, and then its rows of coefficients.
_PENALTY_WORD, _SUPPORT_WORD, _FIRST_ROW_WORD = range(3)
_HEADER_BYTES = struct.calcsize(HEADER_FORMAT)
_CRC_FORMAT = "<I"


class _Header(NamedTuple):
    """The fields of HEADER_FORMAT."""

    magic: bytes
    version: int
    input_count: int
    variable_count: int
    rule_count: int
    class_count: int
    reserved: int
    gain: int
    novelty_limit: int
    text_bytes: int
    plan_bytes: int
    training_row_count: int


def encode_system(
    system: RuleSystem, sources: Sequence[ModelInput], inputs: Sequence[ModelInput], text: bytes, plan: bytes
) -> bytes:
    """Return the device bytes of `system`, with the decimals of `inputs`, the names in `text` and `plan`.

    `system.columns` indexes `sources`, which are `inputs` or the plan's features.
    """
    scaling = system.scaling
    factors = _MAX_SCALED_INPUT / (scaling.highs - scaling.lows)
    rules = system.rules.rescale_inputs(factors, -scaling.lows * factors - _SCALED_INPUT_MIDPOINT)
    order = _rank_inputs_by_separation(rules)
    rules = rules.reorder_inputs(order)

    weights = np.rint(rules.compute_whitening_matrices() * _SIGMA_SCALE * _WEIGHT_SCALE)
    distance_rows = np.concatenate([weights @ rules.centres[:, :, None] / _WEIGHT_SCALE, weights], axis=2)
    # Only differences between scores matter, so the first class's score is defined as zero.
    score_rows = rules.consequents[:, 1:] - rules.consequents[:, :1]
    score_rows = np.concatenate([-score_rows[:, :, :1], score_rows[:, :, 1:] * _WEIGHT_SCALE], axis=2)
    score_bounds = np.abs(score_rows[:, :, 0]) + np.abs(score_rows[:, :, 1:]).sum(axis=2) / 4
    score_step = max(
        np.abs(score_rows).max(initial=0) / (_WORD_BIAS - 1), score_bounds.max(initial=0) / (MAX_SCORE - 8)
    )
    gain = max(1, int(np.ceil(score_step * _WEIGHT_SCALE)))
    rows = np.concatenate([distance_rows, score_rows * _WEIGHT_SCALE / gain], axis=1)
    rows = np.pad(np.rint(rows), ((0, 0), (0, 0), (0, 1)))

    penalties = (rules.log_weights.max() - rules.log_weights) * 2 * _Q_SCALE
    support_fractions = rules.supports / rules.supports.sum() * _MAX_WORD
    row_lengths = get_row_lengths(len(order), rules.class_count)
    row_words = (rows[:, index, :length] + _WORD_BIAS for index, length in enumerate(row_lengths))
    words = np.column_stack([penalties, support_fractions, *row_words])

    variables = [sources[column] for column in system.columns]
    bounds = to_counts(np.array([scaling.lows, scaling.highs, scaling.fill_values]), variables)
    header = _Header(
        magic=MAGIC,
        version=VERSION,
        input_count=len(inputs),
        variable_count=len(order),
        rule_count=len(rules),
        class_count=rules.class_count,
        reserved=0,
        gain=min(gain, MAX_GAIN),
        novelty_limit=min(round(system.novelty_limit * _Q_SCALE), _MAX_WORD),
        text_bytes=len(text),
        plan_bytes=len(plan),
        training_row_count=min(round(rules.supports.sum()), 0xFFFFFFFF),
    )
    body = b"".join(
        [
            struct.pack(HEADER_FORMAT, *header),
            *(struct.pack(VARIABLE_FORMAT, system.columns[index], *bounds[:, index]) for index in order),
            np.clip(np.rint(words), 0, _MAX_WORD).astype("<u2").tobytes(),
            struct.pack(f"{len(inputs)}b", *(model_input.decimals for model_input in inputs)),
            text,
            plan,
        ]
    )
    return body + struct.pack(_CRC_FORMAT, crc32(body))


def extract_plan_bytes(blob: bytes) -> bytes:
    """Return the encoded plan within the device bytes `blob`."""
    end = len(blob) - struct.calcsize(_CRC_FORMAT)
    return blob[end - _decode_header(blob).plan_bytes : end]


def decode_system(blob: bytes, sources: Sequence[ModelInput]) -> RuleSystem:
    """Return the rules in `blob`, to its fixed-point precision. `Classifier` must have accepted `blob`.

    `sources` are the model's inputs, or its plan's features.
    """
    header = _decode_header(blob)
    variable_count, rule_count = header.variable_count, header.rule_count
    rules_offset = _HEADER_BYTES + struct.calcsize(VARIABLE_FORMAT) * variable_count
    columns, *bounds = np.array(list(struct.iter_unpack(VARIABLE_FORMAT, blob[_HEADER_BYTES:rules_offset]))).T
    lows, highs, fill_values = np.array(bounds) / compute_counts_per_unit(
        [sources[index] for index in columns]
    )

    row_lengths = get_row_lengths(variable_count, header.class_count)
    word_count = rule_count * (_FIRST_ROW_WORD + sum(row_lengths))
    words = np.frombuffer(blob, "<u2", word_count, rules_offset).reshape(rule_count, -1).astype(float)
    row_words = np.split(words[:, _FIRST_ROW_WORD:] - _WORD_BIAS, np.cumsum(row_lengths)[:-1], axis=1)
    rows = np.zeros((rule_count, len(row_lengths), variable_count + 2))
    for index, row in enumerate(row_words):
        rows[:, index, : row.shape[1]] = row
    offsets, weights = rows[:, :, :1], rows[:, :, 1:-1] / _WEIGHT_SCALE
    whitening = weights[:, :variable_count] / _SIGMA_SCALE
    # The ridge is below the resolution of the weights; it matters only where one has rounded to zero.
    covariances = np.linalg.inv(whitening.transpose(0, 2, 1) @ whitening + 1e-12 * np.eye(variable_count))
    centres = covariances @ whitening.transpose(0, 2, 1) @ offsets[:, :variable_count] / _SIGMA_SCALE
    score_rows = np.concatenate([-offsets, weights], axis=2)[:, variable_count:] * header.gain / _WEIGHT_SCALE
    supports = np.maximum(words[:, _SUPPORT_WORD], 0.5) / _MAX_WORD * max(header.training_row_count, 1)
    rules = RuleBase(
        centres=centres[:, :, 0],
        covariances=(covariances + covariances.transpose(0, 2, 1)) / 2,
        log_weights=words[:, _PENALTY_WORD] / -2 / _Q_SCALE,
        class_counts=np.zeros((rule_count, header.class_count)),
        consequents=np.pad(score_rows, ((0, 0), (1, 0), (0, 0))),
    )
    rules.class_counts[np.arange(rule_count), rules.compute_centre_scores().argmax(axis=1)] = supports
    steps: Floats = (highs - lows) / _MAX_SCALED_INPUT
    rules = rules.rescale_inputs(steps, lows + _SCALED_INPUT_MIDPOINT * steps)
    return RuleSystem(
        columns=columns,
        scaling=Scaling(lows, highs, fill_values, spreads=(highs - lows) / 6),
        rules=rules,
        novelty_limit=header.novelty_limit / _Q_SCALE,
        summary=rules,
        setting=None,
        rules_before_merge=rule_count,
    )


def _decode_header(blob: bytes) -> _Header:
    return _Header._make(struct.unpack_from(HEADER_FORMAT, blob))


def _rank_inputs_by_separation(rules: RuleBase) -> Integers:
    """Return the order of inputs in which the kernel rejects distant rules soonest."""
    distances = (rules.centres[:, None] - rules.centres) ** 2 / np.einsum("rjj->rj", rules.covariances)
    return np.argsort(-np.einsum("a,abj->j", rules.supports, np.minimum(distances, 16)), kind="stable")
