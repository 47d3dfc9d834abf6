"""Runs model bytes on samples, on CPython or (as a script, given a file of cases) on MicroPython."""

import json
import sys
from array import array
from binascii import unhexlify

from fuzzymote_math.classifier import Classifier


def run_case(case):
    """Return the class, confidence and novelty of each sample in `case`, or "rejected"."""
    try:
        engine = Classifier(unhexlify(case["blob"]))
    except ValueError:
        return "rejected"
    samples = [array("i", sample) for sample in case["samples"]]
    return [[engine.classify(sample), engine.confidence, engine.novel] for sample in samples]


if __name__ == "__main__":
    with open(sys.argv[1]) as cases:
        for line in cases:
            print(json.dumps(run_case(json.loads(line))))
