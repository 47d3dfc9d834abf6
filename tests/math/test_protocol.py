import hmac
import os
import subprocess
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fuzzymote_math
from fuzzymote.deploy.build.interpreter import find_micropython
from fuzzymote_math.counts import MAX_COUNT, MISSING, shift_decimals
from fuzzymote_math.protocol import frames, readings, records
from fuzzymote_math.protocol.centres import decode_centres
from fuzzymote_math.protocol.digest import Digest, decode_digest
from fuzzymote_math.protocol.request_handler import RequestHandler
from fuzzymote_math.protocol.varints import decode_varints, decode_zigzag, encode_varints, encode_zigzag
from tests.math import protocol_cases
from tests.math.protocol_cases import KEY, StubParent

Reply = namedtuple("Reply", "status ticket time_ms target_ids data")
NOTE_RECORDS = records.encode_records(7, records.NOTE, 1000, 2, b"hello")


def make_request(ticket, nonce=b"aaaa", key=KEY):
    return frames.sign_request(key, frames.REPORT, 7, nonce, ticket, records.pack_records(NOTE_RECORDS))


def exchange_frame(handler, frame):
    return Reply(*frames.verify_reply(KEY, frame, handler.handle_request(frame)))


@pytest.fixture
def session():
    """A request handler, its parent, and a request that it has processed."""
    parent = StubParent()
    handler = RequestHandler(parent, os.urandom)
    status, ticket, *_ = exchange_frame(handler, make_request(bytes(4)))
    assert (status, parent.stored_headers) == (frames.AGAIN, [])
    frame = make_request(ticket)
    assert exchange_frame(handler, frame).status == frames.DONE
    return handler, parent, frame


@given(st.binary(min_size=32, max_size=32), st.binary(max_size=300))
def test_mac_equals_hmac_sha256(secret, message):
    assert frames.HmacKey(secret).compute_mac(message) == hmac.digest(secret, message, "sha256")


def test_version_one_encoding_is_unchanged():
    batch = readings.Batch(1000, 2, 0)
    batch.add_sample([1000, 188, MISSING])
    batch.add_sample([1300, 187, 65])
    payload = records.pack_records(records.encode_records(7, records.READINGS, 1000, 6, bytes(batch.body)))
    body = (
        "10 0700 6e6e6e6e 74747474"
        + "19 0700 01 e8030000 00 01 06000000"
        + "00 02 00 00 f902 00 ac02 02 8301"
    )
    signed = bytes.fromhex(body)
    expected = signed + hmac.digest(bytes(range(32)), signed, "sha256")[:8]
    assert frames.sign_request(KEY, frames.REPORT, 7, b"nnnn", b"tttt", payload) == expected


def test_repeated_request_is_acknowledged_without_reprocessing(session):
    handler, parent, frame = session
    assert exchange_frame(handler, frame).status == frames.DONE
    assert len(parent.stored_headers) == 1


def test_replayed_request_is_not_processed_even_after_restart(session):
    handler, parent, frame = session
    exchange_frame(handler, make_request(exchange_frame(handler, frame).ticket, b"bbbb"))
    parent.stored_headers.clear()
    for receiver in (handler, RequestHandler(parent, os.urandom)):
        initial_count = receiver.repeated_count
        assert [exchange_frame(receiver, frame).status for _ in range(2)] == [frames.AGAIN] * 2
        assert (parent.stored_headers, receiver.repeated_count) == ([], initial_count + 2)


def test_handler_rejects_invalid_frames(session):
    handler, parent, frame = session
    invalid_frames = [
        make_request(frame[-frames.TICKET_BYTES :], key=frames.HmacKey(bytes(32))),
        handler.handle_request(frame),
        frame + b"\0",
        bytes(251),
    ]
    invalid_frames += [frame[:size] for size in range(len(frame))]
    assert [handler.handle_request(invalid_frame) for invalid_frame in invalid_frames] == [None] * len(
        invalid_frames
    )
    assert (handler.rejected_count, len(parent.stored_headers)) == (len(invalid_frames), 1)


def test_verify_reply_accepts_only_reply_to_same_request(session):
    handler, _, frame = session
    reply = handler.handle_request(frame)
    fields = Reply(*frames.verify_reply(KEY, frame, reply))
    assert (fields.time_ms, fields.target_ids) == (4_000_000_000_123, (2, 3))
    ticket = frame[frames.REQUEST_TICKET_OFFSET : frames.REQUEST_HEADER_BYTES]
    assert frames.verify_reply(KEY, make_request(ticket, b"cccc"), reply) is None
    assert frames.verify_reply(KEY, frame, frame) is None


@given(st.lists(st.integers(-(2**47), 2**47)))
def test_zigzag_varints_round_trip(values):
    assert [
        decode_zigzag(value)
        for value in decode_varints(encode_varints([encode_zigzag(value) for value in values]))
    ] == values


@given(st.binary(min_size=1, max_size=1500), st.randoms())
def test_join_parts_requires_all_parts_in_any_order(body, random):
    parts = records.encode_records(1, records.MODEL, 5, 2, body)
    assert all(len(records.pack_records([part])) <= frames.MAX_PAYLOAD_BYTES for part in parts)
    random.shuffle(parts)
    assert records.join_parts(parts + parts[:1]) == body
    assert len(parts) == 1 or records.join_parts(parts[1:]) is None


@given(st.tuples(*(st.integers(0, (1 << bit_count) - 1) for bit_count in (16, 8, 32, 8, 8, 32))), st.binary())
def test_header_accessors_return_encoded_fields(fields, body):
    record = records.encode_record(*fields, body)
    accessors = (
        records.get_device_id,
        records.get_kind,
        records.get_time_s,
        records.get_part_index,
        records.get_part_count,
        records.get_scheme_id,
    )
    assert tuple(accessor(record) for accessor in accessors) == records.decode_header(record) == fields
    assert records.get_body(record) == body


def test_decode_samples_returns_fields_at_named_indices():
    batch = readings.Batch(1000, 1, 6)
    batch.add_sample([1000, 188, 5, 90])
    (record,) = records.encode_records(7, records.READINGS, 1000, 2, bytes(batch.body))
    (sample,) = readings.decode_samples(record)
    assert (sample[readings.SAMPLE_TIME], sample[readings.SAMPLE_FIRST_COUNT]) == (1000, 188)
    assert (sample[readings.SAMPLE_CLASS_CODE], sample[readings.SAMPLE_CONFIDENCE]) == (5, 90)


@pytest.mark.parametrize(
    ("decode", "arguments", "message"),
    [
        (decode_varints, (b"\x01\x80",), "varint 1 is truncated"),
        (decode_varints, (b"\x80" * 7,), "varint 0 is too long"),
        (readings.decode_readings, (0, bytes([0, 9, 0, 0])), "invalid readings prefix [0, 9, 0, 0]"),
        (readings.decode_readings, (0, bytes([0, 1, 0, 0])), "invalid readings length 4"),
        (readings.decode_readings, (0, bytes([0, 0, 0, 0, 0])), "invalid sample interval 0"),
        (decode_digest, (0, [1, 1]), "invalid digest prefix [1, 1]"),
        (decode_digest, (0, [0, 1, 0, 5, 0, 3]), "invalid digest duration 3"),
        (decode_centres, ([1, 0], 1), "invalid centres length 2"),
        (decode_centres, ([0, 0, 5], 1), "invalid centre (0, 0, 5)"),
    ],
)
def test_decoder_error_names_invalid_value(decode, arguments, message):
    with pytest.raises(ValueError) as raised:
        decode(*arguments)
    assert str(raised.value) == message


COUNTS = st.one_of(st.integers(-MAX_COUNT, MAX_COUNT), st.just(MISSING))


@given(st.lists(st.tuples(COUNTS, COUNTS), min_size=1, max_size=40), st.integers(1, 9))
def test_digest_is_exact_for_any_batch_size(rows, batch_size):
    digest = Digest(2)
    samples = [[50 + 3 * index, *row] for index, row in enumerate(rows)]
    for start in range(0, len(rows), batch_size):
        digest.add_samples(0, samples[start : start + batch_size])
    decoded, remaining_values = decode_digest(50, decode_varints(encode_varints(digest.to_values())))
    assert (remaining_values, decoded.sample_count, decoded.last_time_s) == (
        [],
        len(rows),
        samples[-1][readings.SAMPLE_TIME],
    )
    assert decoded.record_times_s == [sample[readings.SAMPLE_TIME] for sample in samples[::batch_size]]
    for column, stats in zip(np.array(rows).T, decoded.channel_stats, strict=True):
        present_counts = column[column != MISSING]
        assert stats == (
            [
                len(present_counts),
                present_counts.sum(),
                present_counts.min(),
                present_counts.max(),
                present_counts[0],
                present_counts[-1],
            ]
            if len(present_counts)
            else [0] * 6
        )


def test_shift_decimals_converts_counts_between_steps():
    cases = [(1884, -1), (1885, -1), (-1886, -1), (19, 2), (MISSING, 1), (MAX_COUNT, 1)]
    assert [shift_decimals(*case) for case in cases] == [188, 189, -189, 1900, MISSING, MAX_COUNT]


@pytest.mark.parametrize("round_count", [1000, pytest.param(200_000, marks=pytest.mark.long)])
def test_decoders_match_micropython_when_input_is_corrupt(round_count):
    library_directory = str(Path(fuzzymote_math.__file__).parents[1])
    command = [find_micropython(), protocol_cases.__file__, "5", str(round_count)]
    output = subprocess.check_output(command, env={"MICROPYPATH": library_directory}, text=True)
    checksum, accepted_count = protocol_cases.fuzz_decoders(5, round_count)
    assert output.split() == [str(checksum), str(accepted_count)]
    assert 0.2 * round_count < accepted_count < 1.8 * round_count
