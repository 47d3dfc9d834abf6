"""The device engine: it matches the float rules, is identical on every runtime, and is safe on any bytes."""

import json
import random
import struct
from array import array
from binascii import crc32

import numpy as np
import pytest

from fuzzymote.errors import FuzzymoteError
from fuzzymote.learn.model import Model
from fuzzymote_math import classifier, rule_kernel
from fuzzymote_math.classifier import Classifier
from fuzzymote_math.counts import MAX_COUNT, MISSING
from fuzzymote_math.port import use_port_mode
from tests.host.learn.samples import make_random_model, sample_rows_near_rules
from tests.math import rule_cases
from tests.math.runtimes import check_on_all_runtimes, claim_kernels, run_micropython

# Counts of variables, rules and classes.
SHAPES = [(1, 1, 1), (1, 3, 2), (2, 4, 3), (7, 16, 4), (11, 8, 5), (15, 6, 2), (16, 32, 16)]
ENGINE_MODULES = ("counts", "port", "classifier", "rule_kernel", "features")


def to_count_arrays(frame):
    return [array("i", row) for row in np.rint(frame.to_numpy() * 100).astype(int).tolist()]


@pytest.mark.parametrize("shape", SHAPES)
def test_fixed_point_inference_matches_float_rules(shape):
    model = make_random_model(*shape)
    frame = sample_rows_near_rules(model, 1000)
    predictions, probabilities = model.predict(frame), model.predict_probabilities(frame)
    class_indices = np.array([model.classes.index(name) for name in predictions["predicted"]])
    assert (class_indices == probabilities.argmax(axis=1)).mean() > 0.985
    assert (
        np.abs(predictions["confidence"] - probabilities[np.arange(len(frame)), class_indices]).mean() < 0.015
    )


@claim_kernels(rule_kernel.infer_class)
def test_infer_class_agrees_on_every_runtime():
    with check_on_all_runtimes():
        for shape in SHAPES:
            model = make_random_model(*shape)
            engine = Classifier(model.to_device_bytes())
            extreme_samples = [
                array("i", [count] * shape[0]) for count in (MISSING, MAX_COUNT, -MAX_COUNT, -(1 << 31))
            ]
            for counts in to_count_arrays(sample_rows_near_rules(model, 4)) + extreme_samples:
                engine.classify(counts)


def test_prediction_does_not_depend_on_previous_rows():
    model = make_random_model(5, 16, 4)
    frame = sample_rows_near_rules(model, 500)
    assert model.predict(frame[::-1])[::-1].equals(model.predict(frame))


def test_classify_matches_model_predictions_and_hit_counts():
    model = make_random_model(4, 6, 3)
    frame, engine = sample_rows_near_rules(model, 200), Classifier(model.to_device_bytes())
    actual = [
        (engine.classes[engine.classify(counts)], engine.confidence / 100, engine.novel)
        for counts in to_count_arrays(frame)
    ]
    expected = model.predict(frame)
    assert actual == list(expected.iloc[:, :3].itertuples(index=False, name=None))
    assert list(engine.hit_counts) == np.bincount(expected["rule"] - 1, minlength=6).tolist()
    with pytest.raises(ValueError, match="too few inputs: 3 of 4"):
        engine.classify(array("i", [0] * 3))


def test_standalone_engine_matches_host_without_allocating(tmp_path):
    model = make_random_model(3, 5, 3)
    frame = sample_rows_near_rules(model, 30)
    frame.iloc[0, 1], frame.iloc[1, 0] = np.nan, 1e12
    model.save(tmp_path / "model.bin")
    script = f"""
import array, micropython
from fuzzymote_math.classifier import Classifier
engine = Classifier(open("model.bin", "rb").read())
for row in {json.dumps(frame.to_numpy().tolist()).replace("NaN", "None")}:
    print(engine.predict(row), engine.novel)
counts = array.array("i", [100, -200, 300])
micropython.heap_lock()
engine.classify(counts)
micropython.heap_unlock()
"""
    expected = [f"{row.predicted} {row.novel}" for row in model.predict(frame).itertuples()]
    assert run_micropython(tmp_path, ENGINE_MODULES, "-c", script) == expected


def test_model_of_sixteen_rules_fits_three_kilobytes():
    assert len(make_random_model(8, 16, 4).to_device_bytes()) <= 3000


def test_classifier_rejects_every_truncation_and_bit_flip():
    blob = make_random_model(2, 2, 2).to_device_bytes()
    flipped_blobs = [
        blob[:offset] + bytes([blob[offset] ^ 1 << offset % 8]) + blob[offset + 1 :]
        for offset in range(len(blob))
    ]
    for invalid_blob in [
        *flipped_blobs,
        *(blob[:length] for length in range(len(blob))),
        blob + b"\0",
        memoryview(blob),
    ]:
        with pytest.raises(ValueError):
            Classifier(invalid_blob)
    with pytest.raises(ValueError, match="version 2 is from a newer"):
        Classifier(blob[:4] + b"\x02" + blob[5:])


def test_damaged_model_error_names_field_and_value():
    blob = make_random_model(2, 2, 2).to_device_bytes()
    with pytest.raises(ValueError, match=f"damaged model: length={len(blob) - 1}"):
        Classifier(blob[:-1])
    with pytest.raises(ValueError, match="damaged model: crc=7"):
        Classifier(blob[:-4] + struct.pack("<I", 7))


def make_extreme_row(rng, length, max_magnitude):
    """Return a row of `length` words whose value can approach `max_magnitude`, the parser's limit."""
    sign, offset = rng.choice([1, -1, 0]), min(max_magnitude, rng.choice([0, 32767, rng.randrange(32768)]))
    weight = min(32767, 4 * (max_magnitude - offset) // (length - 1))
    return [32768 + (sign or rng.choice([1, -1])) * value for value in [-offset] + [weight] * (length - 1)]


def forge_case(seed):
    """Return samples, and model bytes at or beyond the limits with a valid CRC."""
    rng = random.Random(seed)
    variable_count, rule_count, class_count = (
        rng.choice([1, maximum, rng.randint(1, 5)]) for maximum in (16, 32, 16)
    )
    text = "\0".join(f"n{index}" for index in range(1 + 2 * variable_count + class_count)).encode()
    gain, novelty = rng.choice([1, 4095]), rng.randrange(65536)
    header = (
        classifier.MAGIC,
        1,
        variable_count,
        variable_count,
        rule_count,
        class_count,
        0,
        gain,
        novelty,
        len(text),
        0,
        seed,
    )
    body = bytearray(struct.pack(classifier.HEADER_FORMAT, *header))
    for source in range(variable_count):
        low = rng.choice([-MAX_COUNT, 0, MAX_COUNT - 1])
        high = min(MAX_COUNT, low + rng.choice([1, 16383, 16384, 1 << 28]))
        body += struct.pack(classifier.VARIABLE_FORMAT, source, low, high, rng.choice([low, high]))
    max_distance = rng.choice([0, 50, 32000, 32000])
    for rule in range(rule_count):
        # Identical rules all fire at once, which maximises the sums.
        if not rule or seed % 2:
            words = [rng.choice([0, 65535]), 1]
            for row, length in enumerate(classifier.get_row_lengths(variable_count, class_count)):
                words += make_extreme_row(
                    rng, length, max_distance if row < variable_count else classifier.MAX_SCORE
                )
        body += struct.pack(f"<{len(words)}H", *words)
    body += bytes(variable_count) + text
    for _ in range(rng.choice([0, 0, 1, 3])):
        byte_offset = rng.randrange(rng.choice([22, 22 + 14 * variable_count, len(body)]))
        body[byte_offset] = rng.choice([0, 1, 17, 33, 127, 128, 255, rng.randrange(256)])
    counts = [MISSING, MAX_COUNT, -MAX_COUNT, 0, (1 << 31) - 1, -(1 << 31), rng.randrange(20000)]
    samples = [[MAX_COUNT] * 16, [-MAX_COUNT] * 16, rng.choices(counts, k=16)]
    return {"blob": (body + struct.pack("<I", crc32(body))).hex(), "samples": samples}


@pytest.mark.parametrize("case_count", [300, pytest.param(20_000, marks=pytest.mark.long)])
def test_accepted_model_runs_identically_without_overflow(case_count, tmp_path):
    cases = [forge_case(seed) for seed in range(case_count)]
    with use_port_mode("checked"):
        expected = [rule_cases.run_case(case) for case in cases]
    assert case_count / 5 < expected.count("rejected") < case_count / 2
    accepted = [predictions for predictions in expected if predictions != "rejected"]
    assert all(0 < confidence <= 100 for predictions in accepted for _, confidence, _ in predictions)
    (tmp_path / "cases").write_text("".join(json.dumps(case) + "\n" for case in cases))
    output_lines = run_micropython(tmp_path, ENGINE_MODULES, rule_cases.__file__, "cases")
    assert list(map(json.loads, output_lines)) == expected
    for case in cases:
        try:
            assert Model.from_device_bytes(bytes.fromhex(case["blob"])).to_json()
        except FuzzymoteError as error:
            assert "cannot be run" in str(error)
