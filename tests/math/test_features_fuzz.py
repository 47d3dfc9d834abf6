"""For all bytes that the parser and `restore` accept, the kernel stays within 32 bits and its buffers."""

import json
import random
import struct
from collections import Counter

import pytest

from fuzzymote_math.counts import MAX_COUNT, MISSING
from fuzzymote_math.features import CLOCK_MASK, KINDS, MAX_VALUE, MAX_WINDOW, Features
from fuzzymote_math.port import use_port_mode
from tests.math import plan_cases
from tests.math.runtimes import run_micropython

BOUNDARY_WORDS = (
    0,
    1,
    -1,
    2,
    16,
    17,
    256,
    257,
    1 << 27,
    1 << 28,
    1 << 29,
    1 << 30,
    (1 << 31) - 1,
    -(1 << 31),
)


def draw_in_range(rng, low, high):
    """Return `low`, `high`, or a value between them of any order of magnitude."""
    return rng.choice([low, high, rng.randint(low, high), low + (high - low >> rng.randrange(28))])


def make_valid_plan(rng):
    input_count, feature_count = rng.choice([1, 1, 2, 16]), rng.randint(1, 5)
    words = [1, 0, draw_in_range(rng, 1, CLOCK_MASK), input_count, feature_count]
    for _ in range(input_count):
        words += (
            rng.choice([0, draw_in_range(rng, -MAX_COUNT, MAX_COUNT)]),
            rng.choice([1, draw_in_range(rng, 1, MAX_COUNT)]),
        )
    for _ in range(feature_count):
        kind = rng.randrange(len(KINDS))
        name, min_width, parameter_limits, _ = KINDS[kind]
        width = draw_in_range(rng, min_width, MAX_WINDOW) if min_width else 0
        gain = draw_in_range(rng, 1, 1000)
        max_offset = MAX_COUNT - gain * (MAX_VALUE >> 4)
        newest = draw_in_range(rng, 0, MAX_WINDOW - width) if min_width else 0
        words += (
            kind,
            rng.randrange(input_count),
            newest,
            width,
            gain,
            draw_in_range(rng, -max_offset, max_offset),
        )
        words += [
            draw_in_range(rng, 1, limit)
            for limit in parameter_limits * (input_count if name == "distance" else 1)
        ]
    return struct.pack(f"<{len(words)}i", *words)


def corrupt_bytes(rng, blob):
    blob = bytearray(blob)
    byte_offset = rng.randrange(len(blob))
    match rng.randrange(5):
        case 0:
            del blob[byte_offset:]
        case 1:
            blob += rng.randbytes(rng.choice([1, 4, 24]))
        case 2:
            blob[byte_offset] ^= 1 << rng.randrange(8)
        case _:
            struct.pack_into("<i", blob, byte_offset & ~3, rng.choice(BOUNDARY_WORDS))
    return bytes(blob)


def forge_state(rng, plan):
    """Return a state for `plan` with an unreachable history of extremes, and each checked word in range."""
    features = Features(plan)
    state = features.state
    state[4:] = b"".join(
        rng.choices(
            [b"\0\0", b"\xff\xff", rng.randbytes(2)],
            [rng.random() ** 4 for _ in range(3)],
            k=len(state) // 2 - 2,
        )
    )
    for byte_offset, high in features._state_limits:
        struct.pack_into("<i", state, byte_offset, draw_in_range(rng, 0, high))
    return corrupt_bytes(rng, state) if rng.random() < 0.3 else bytes(state)


def make_case(seed):
    rng = random.Random(seed)
    plan = make_valid_plan(rng)
    state = forge_state(rng, plan).hex() if seed % 3 == 1 else None
    counts = [
        MISSING,
        MAX_COUNT,
        -MAX_COUNT,
        MAX_COUNT,
        -MAX_COUNT,
        0,
        1,
        MAX_COUNT + 1,
        rng.randint(-9999, 9999),
    ]
    samples = [[rng.choice([0, 0, 0, 0, CLOCK_MASK]), rng.choices(counts, k=16)] for _ in range(8)]
    return {
        "plan": (corrupt_bytes(rng, plan) if seed % 3 == 2 else plan).hex(),
        "state": state,
        "samples": samples,
    }


@pytest.mark.parametrize("case_count", [600, pytest.param(20_000, marks=pytest.mark.long)])
def test_accepted_plan_runs_identically_without_overflow(case_count, tmp_path):
    cases = [make_case(seed) for seed in range(case_count)]
    with use_port_mode("checked"):
        expected = [plan_cases.run_case(case) for case in cases]
    result_counts = Counter(result if isinstance(result, str) else "accepted" for result in expected)
    assert result_counts["accepted"] > case_count / 2
    assert result_counts["invalid plan"] > case_count / 10
    assert result_counts["invalid state"] > case_count / 50
    counts = {count for result in expected if isinstance(result, list) for row in result for count in row}
    assert min(counts) == MISSING and max(counts) <= MAX_COUNT
    assert [plan_cases.run_case(case) for case in cases] == expected
    (tmp_path / "cases").write_text("".join(json.dumps(case) + "\n" for case in cases))
    output_lines = run_micropython(tmp_path, ("counts", "port", "features"), plan_cases.__file__, "cases")
    assert list(map(json.loads, output_lines)) == expected


def test_plan_error_names_version_when_version_is_newer():
    with pytest.raises(ValueError, match="version 2 is newer"):
        Features(b"\x02" + make_valid_plan(random.Random(0))[1:])
