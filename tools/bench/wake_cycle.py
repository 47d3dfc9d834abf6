"""Runs on MicroPython: a node's work for each reading, and a baseline that does the same job.

The baseline sends each reading as JSON under HMAC-SHA256, and checks an acknowledgement. Neither side
is charged for sensors, radio, flash or the parent's work. Reads settings, and prints JSON.
"""

import json
import os
import sys
import time
from hashlib import sha256

from fuzzymote_firmware.node.node import Node
from fuzzymote_math.protocol.frames import KEEP_CURRENT, HmacKey
from fuzzymote_math.protocol.request_handler import RequestHandler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableSequence
    from typing import Any

_SECRET = bytes(range(32))
# MicroPython's processor clock is too coarse, so runs are short, and the minimum is the undisturbed one.
_HOP_COUNT = 10
_RUN_COUNT = 100


class MockHardware:
    """The hardware, storage, link and parent of a node. The link always replies, so no record is stored."""

    connect_timeout_ms = poll_interval_ms = radio_wakeup_count = now_ms = parent_ns = sent_bytes = 0
    timeout_ms = 100

    def __init__(self) -> None:
        self.storage = self.uplink = self
        self._key, self._handler = HmacKey(_SECRET), RequestHandler(self, os.urandom)
        self._reply: bytes | None = None

    def get_uptime_ms(self) -> int:
        return self.now_ms

    def get_random_bytes(self, size: int) -> bytes:
        return os.urandom(size)

    def open_sensors(self, settings: object) -> "MockSensors":
        return MockSensors()

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        return b""

    def list_files(self) -> "list[str]":
        return []

    def remove_file(self, name: str, data: bytes = b"") -> None:
        pass

    replace_file = remove_file

    def is_ready(self) -> bool:
        return True

    open = close = confirm_parent = is_ready

    def send_frame(self, frame: bytes) -> None:
        start = time.time_ns()
        self._reply = self._handler.handle_request(frame)
        self.sent_bytes += len(frame)
        self.parent_ns += time.time_ns() - start

    def receive_frame(self) -> "bytes | None":
        return self._reply

    def get_key(self, device: int) -> HmacKey:
        return self._key

    def store_records(self, device: int, records: "list[bytes]") -> bool:
        return True

    def read_blob_chunk(self, device: int, blob: int, offset: int) -> "tuple[int, bytes]":
        return 0, b""

    def get_target_ids(self, device: int) -> "tuple[int, int]":
        return KEEP_CURRENT, KEEP_CURRENT

    def get_time_ms(self) -> int:
        return self.now_ms + 1


class MockSensors:
    """Two sensors with nearly constant readings."""

    def get_next_sample_time_s(self, time: int, period: int) -> int:
        return (time // period + 1) * period

    def start_conversions(self) -> int:
        return 0

    read_battery_mv = start_conversions

    def read(self, time: "int | None", counts: "MutableSequence[int]") -> int:
        noise = (time or 0) % 7
        counts[0], counts[1] = 2150 + noise, 612 - noise
        return 0


def measure_firmware(settings: bytes) -> "dict[str, float]":
    """Run a node with `settings` for several hops; return its time and bytes for each reading."""
    hardware: Any = MockHardware()
    hop_s = json.loads(settings)["scheme"]["hop"]
    node = Node(hardware, (2, _SECRET), settings)
    elapsed_ns = [0, 0]  # on samples, and on the wakes that also report
    while hardware.now_ms < _HOP_COUNT * hop_s * 1000:
        sent_bytes, start = hardware.sent_bytes, time.time_ns()
        while not (wait_ms := node.run_step()):
            pass
        elapsed_ns[hardware.sent_bytes > sent_bytes] += time.time_ns() - start
        hardware.now_ms += wait_ms
    elapsed_ns[1] -= hardware.parent_ns
    sample_count = node.sampler.sample_count
    return {
        "sample_us": elapsed_ns[0] / sample_count / 1000,
        "report_us": elapsed_ns[1] / _HOP_COUNT / 1000,
        "reading_us": sum(elapsed_ns) / sample_count / 1000,
        "reading_bytes": hardware.sent_bytes / sample_count,
    }


def _compute_hmac(message: bytes) -> bytes:
    """Compute the HMAC of `message` as a one-shot call does, deriving the padded keys each time."""
    key = _SECRET + bytes(32)
    inner = sha256(bytes(byte ^ 0x36 for byte in key) + message).digest()
    return sha256(bytes(byte ^ 0x5C for byte in key) + inner).digest()


def measure_baseline(reading_count: int) -> "dict[str, float]":
    """Encode and authenticate `reading_count` readings as JSON; return the time and bytes for each."""
    start, sent_bytes = time.time_ns(), 0
    for index in range(reading_count):
        reading = {"id": 2, "time": 60 * index, "temperature": (2150 + index % 7) / 100, "humidity": 61.2}
        message = json.dumps(reading).encode()
        frame = message + _compute_hmac(message)[:8]
        sent_bytes += len(frame)
        _compute_hmac(b"ok" + frame[-8:])
    return {
        "reading_us": (time.time_ns() - start) / reading_count / 1000,
        "reading_bytes": sent_bytes / reading_count,
    }


if __name__ == "__main__":
    settings_json = sys.stdin.read().encode()
    print(json.dumps([(measure_firmware(settings_json), measure_baseline(200)) for _ in range(_RUN_COUNT)]))
