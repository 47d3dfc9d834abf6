"""The mocks enforce the chip's limits."""

import textwrap

import pytest

from fuzzymote.emulate.lockstep import Emulation
from tests.sites import START_S, make_site

PRELUDE = """
import espnow, machine, network, select, socket, sys, time
station = network.WLAN(network.STA_IF)
station.active(True)
link = espnow.ESPNow()
link.active(True)
def connect_wifi():
    station.connect("", "")
    time.sleep(2)
def open_socket():
    return socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
"""


@pytest.fixture
def program_runner(tmp_path):
    """A function that runs `program` as main.py, calls `on_started` a second in, and returns the output."""

    def run_program(program, on_started=lambda network: None):
        with Emulation(make_site(tmp_path, {"n": {"id": 1, "link": "wifi"}}), START_S) as network:
            board = network.boards["n"]
            board.install({"main.py": (PRELUDE + textwrap.dedent(program)).encode()})
            board.power_on()
            network.run_for(1)
            on_started(network)
            network.run_for(10)
            return board.output.decode("latin-1")

    return run_program


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (
            "for index in range(99): link.add_peer(bytes([index]) * 6); print(index + 1, end=' ')",
            " 20 Traceback",
        ),
        (
            "link.add_peer(b'abcdef')\nfor size in (250, 251): print(link.send(b'abcdef', bytes(size)))",
            "False\nTraceback",
        ),
        ("link.send(b'abcdef', b'x')", "ESP_ERR_ESPNOW_NOT_FOUND"),
        ("station.connect('', ''); station.connect('', '')", "Wifi Internal Error"),
        (
            "connect_wifi(); sock = open_socket()\n"
            "for index in range(9): sock.sendto(b'x', ('198.19.7.7', 1)); print(index + 1)",
            "4\nTraceback",
        ),
        ("machine.lightsleep(5)", "radio must be off"),
        ("machine.RTC().memory(bytes(2049))", "buffer too long"),
        ("machine.WDT(timeout=500); time.sleep(1)", "rst:0x3"),
        ("station.active(False); print(time.ticks_ms()); machine.deepsleep(5000)", "\xff400\n"),
        ("bytearray(96000)", "MemoryError"),
    ],
)
def test_mock_enforces_chip_limit(program_runner, program, expected):
    assert expected in program_runner(program)


def test_socket_queues_six_datagrams(program_runner):
    program = """
        connect_wifi(); sock = open_socket(); sock.bind(("", 7))
        for index in range(9): sock.sendto(bytes([65 + index]), ("255.255.255.255", 7))
        while True: print(sock.recvfrom(9)[0].decode(), end="")
    """
    assert "ABCDEFTraceback" in program_runner(program)


def test_serial_ring_holds_259_bytes(program_runner):
    program = """
        time.sleep(2); poller = select.poll(); poller.register(sys.stdin); byte_count = 0
        while poller.poll(0): byte_count += len(sys.stdin.buffer.read(1))
        print("read", byte_count)
    """
    assert "read 259" in program_runner(program, lambda network: network.boards["n"].type(b"x" * 340))


def test_mock_names_fit_four_string_pools(tmp_path):
    """A fifth pool would be allocated outside the board's heap, and give the firmware 3.5 kB too much."""
    with Emulation(make_site(tmp_path, {"n": {"id": 1, "link": "wifi"}}), START_S) as network:
        board = network.boards["n"]
        board.install({"main.py": b"import micropython; micropython.qstr_info()"})
        network.run_for(30)
        assert b"n_pool=4," in board.output
