"""The known-answer test that a board runs at each cold boot."""

import struct
from functools import cache
from random import Random
from zlib import crc32

import msgspec

from fuzzymote_firmware.board.selftest import compute_kernel_checksums
from fuzzymote_math import classifier, features
from fuzzymote_math.port import use_port_mode

_INPUT_COUNT, _RULE_COUNT, _CLASS_COUNT = 2, 3, 3


@cache
def build_known_answers() -> bytes:
    """Return the JSON of a test model, and of the checksums that the kernels must compute from it."""
    model = _build_model()
    with use_port_mode("plain"):
        return msgspec.json.encode({"model": model.hex(), "answers": compute_kernel_checksums(model)})


def _build_plan() -> bytes:
    """Encode a plan with one feature of every kind."""
    words = [
        features.VERSION,
        0,
        features.CLOCK_MASK,
        _INPUT_COUNT,
        len(features.KINDS),
        *[0, 1] * _INPUT_COUNT,
    ]
    for kind, (name, min_width, limits, _) in enumerate(features.KINDS):
        words += [kind, kind % _INPUT_COUNT, 0, min_width and min_width + 2, 1, 0]
        words += [limit // 3 for limit in limits * (_INPUT_COUNT if name == "distance" else 1)]
    return struct.pack(f"<{len(words)}i", *words)


def _build_model() -> bytes:
    """Encode a model with arbitrary rules over the plan's first three features."""
    random, variable_count, plan = Random(0), 3, _build_plan()
    text = b"\0" * (2 * _INPUT_COUNT + _CLASS_COUNT)
    header_fields = (
        _INPUT_COUNT,
        variable_count,
        _RULE_COUNT,
        _CLASS_COUNT,
        0,
        500,
        200,
        len(text),
        len(plan),
        0,
    )
    blob = struct.pack(classifier.HEADER_FORMAT, classifier.MAGIC, classifier.VERSION, *header_fields)
    for source in range(variable_count):
        blob += struct.pack(classifier.VARIABLE_FORMAT, source, -5000, 8000, 0)
    for rule in range(_RULE_COUNT):
        blob += struct.pack("<HH", 20 * rule, 1)
        for length in classifier.get_row_lengths(variable_count, _CLASS_COUNT):
            words = [random.randint(-20, 20), *(random.randint(-200, 200) for _ in range(length - 1))]
            blob += struct.pack(f"<{length}H", *(32768 + word for word in words))
    blob += bytes(_INPUT_COUNT) + text + plan
    return blob + struct.pack("<I", crc32(blob))
