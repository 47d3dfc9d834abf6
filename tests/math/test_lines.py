from hypothesis import given
from hypothesis import strategies as st

from fuzzymote_math.protocol.frames import MAX_FRAME_BYTES
from fuzzymote_math.protocol.serial_lines import (
    END,
    MAX_FRAGMENT_BYTES,
    MAX_LINE_BYTES,
    REQUEST,
    START,
    decode_line,
    encode_line,
)


@given(st.binary(max_size=MAX_FRAME_BYTES), st.binary(max_size=80), st.sampled_from([b"", b"\r"]))
def test_printable_line_round_trips_when_preceded_by_noise(frame, noise, line_ending):
    line = encode_line(REQUEST, frame)
    assert line[:1] == b"#" and line[:-1].decode("ascii").isprintable() and len(line) <= MAX_LINE_BYTES
    assert decode_line(noise + line[:-1] + line_ending) == (REQUEST, frame)


@given(st.binary(max_size=40))
def test_decode_line_accepts_arbitrary_bytes(data):
    kind, decoded = decode_line(b"#fz" + data)
    assert len(kind) <= 1 and len(decoded) <= len(data)


def test_fragment_size_fits_frame_and_ring_buffer():
    assert 2 * MAX_FRAGMENT_BYTES >= MAX_FRAME_BYTES
    assert len(encode_line(START, bytes(MAX_FRAGMENT_BYTES))) + len(encode_line(END, bytes(29))) <= 259
