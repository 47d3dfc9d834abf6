"""Feeds plans, saved states and samples to Features. Runs on CPython and, given a file, on MicroPython."""

import json
import sys
from binascii import unhexlify

from fuzzymote_math.features import Features


def run_case(case):
    """Return the features of the samples in `case`, or which of its plan and state was rejected."""
    try:
        features = Features(unhexlify(case["plan"]))
    except ValueError:
        return "invalid plan"
    if case["state"] is not None:
        try:
            features.restore(unhexlify(case["state"]))
        except ValueError:
            return "invalid state"
    results = [list(features.push_sample(counts, time_s)) for time_s, counts in case["samples"]]
    features.restore(bytes(features.state))
    return results


def push_with_heap_locked(case):
    import micropython  # noqa: PLC0415 (CPython also loads this file)

    features = Features(unhexlify(case["plan"]))
    time_s, counts = case["samples"][0]
    micropython.heap_lock()
    features.push_sample(counts)
    features.push_sample(counts, time_s)
    micropython.heap_unlock()


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        for line in file:
            case = json.loads(line)
            result = run_case(case)
            if result != "invalid plan":
                push_with_heap_locked(case)
            print(json.dumps(result))
