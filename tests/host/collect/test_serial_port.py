"""The host's end of a serial link, on a pty."""

import select
from contextlib import closing

import pytest
from serial.urlhandler.protocol_loop import Serial

from fuzzymote.collect import serial_port
from fuzzymote.collect.serial_port import SerialPort
from fuzzymote.emulate.terminal import Terminal
from fuzzymote.errors import FuzzymoteError
from fuzzymote_math.protocol.serial_lines import END, MORE, REQUEST, START, decode_line, encode_line


@pytest.fixture
def board_terminal():
    with closing(Terminal()) as terminal:
        yield terminal


def receive_frames(port):
    select.select([port.get_descriptor()], [], [], 0.2)
    return [request.frame for request in port.receive_requests()]


def test_port_extracts_frames_from_boot_noise_and_split_reads(board_terminal):
    with closing(SerialPort(board_terminal.path)) as port:
        line = encode_line(REQUEST, bytes(range(250)))
        board_terminal.write(b"\xff\x00ets Jul 29\r\n#fz>A\nE (12) wifi: #fz" + b"\xfe" * 2000 + line[:100])
        assert receive_frames(port) == []
        board_terminal.write(line[100:] + encode_line(END, b"an echo"))
        assert receive_frames(port) == [bytes(range(250))]


def test_second_reply_fragment_is_sent_only_on_request(board_terminal):
    with closing(SerialPort(board_terminal.path)) as port:
        board_terminal.write(encode_line(REQUEST, b"first try") + encode_line(REQUEST, b"second try"))
        for request in port.receive_requests():
            request.send_reply(bytes(range(250)))
        first_line = board_terminal.read()
        board_terminal.write(encode_line(MORE))
        port.receive_requests()
        second_line = board_terminal.read()
        assert max(len(first_line), len(second_line)) <= 259
        first_kind, first_fragment = decode_line(first_line)
        second_kind, second_fragment = decode_line(second_line)
        assert (first_kind, second_kind, first_fragment + second_fragment) == (START, END, bytes(range(250)))


def test_reply_does_not_block_when_board_stops_reading(board_terminal):
    with closing(SerialPort(board_terminal.path)) as port:
        board_terminal.write(encode_line(REQUEST, b"x"))
        (request,) = port.receive_requests()
        for _ in range(5000):
            request.send_reply(bytes(100))
        board_terminal.write(encode_line(REQUEST, b"y"))
        assert receive_frames(port) == [b"y"]


def test_port_reopens_after_reconnection(tmp_path, monkeypatch):
    monkeypatch.setattr(serial_port, "_REOPEN_INTERVAL_S", 0)
    symlink_path = tmp_path / "ttyUSB0"
    with closing(SerialPort(str(symlink_path))) as port:
        for frame in (b"before", b"after"):
            assert port.receive_requests() == [] and "is not plugged in" in port.state
            with closing(Terminal()) as board_terminal:
                symlink_path.symlink_to(board_terminal.path)
                port.receive_requests()
                board_terminal.write(encode_line(REQUEST, frame))
                assert receive_frames(port) == [frame] and port.state == f"serial {symlink_path}"
                symlink_path.unlink()
            assert port.receive_requests() == [] and port.get_descriptor() is None


def test_port_is_opened_exclusively(board_terminal):
    with closing(SerialPort(board_terminal.path)), closing(SerialPort(board_terminal.path)) as second_port:
        assert "in use by another program" in second_port.state


def test_opening_and_closing_port_never_resets_board(monkeypatch):
    """An ESP32 board is reset while RTS is raised and DTR is not."""
    states = []
    for method_name in ("_update_rts_state", "_update_dtr_state"):
        monkeypatch.setattr(Serial, method_name, lambda port: states.append((port.rts, port.dtr)))
    SerialPort("loop://").close()
    assert states[-1] == (False, False) and (True, False) not in states


def test_unknown_url_scheme_is_rejected():
    with pytest.raises(FuzzymoteError, match="--serial nonsense://"):
        SerialPort("nonsense://")
