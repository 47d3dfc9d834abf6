"""Generates many devices' traffic from one loopback socket, to load a running collector."""

import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fuzzymote.site.config import Site
from fuzzymote.site.scheme import build_scheme
from fuzzymote.site.secrets import load_secrets
from fuzzymote_math.protocol import frames, records
from fuzzymote_math.protocol.readings import Batch

SAMPLES_PER_FRAME = 12
_MAX_PENDING_COUNT = 128
_RETRY_S = 0.5
_DEVICE_ID_FIELD = slice(1, 3)


def find_free_port() -> int:
    """Return an unused UDP port on the loopback interface."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def run_collector_process(site_directory: Path, port: int, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Start `fuzzymote collect` on `site_directory` at loopback `port`, and yield it once it is listening.

    `options` go to Popen. The process exits after two minutes at most.
    """
    command = [
        sys.executable,
        "-m",
        "fuzzymote",
        "collect",
        str(site_directory),
        "--udp",
        f"127.0.0.1:{port}",
        "--for",
        "2m",
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            assert process.stderr
            if not any("Listening" in line for line in process.stderr):
                raise RuntimeError(f"collect did not start on port {port}")
            yield process
        finally:
            process.kill()


class LoadGenerator:
    """A sender of READINGS records for each device that reports to the host, in turn, as firmware does.

    `acknowledged` holds the device id and time of each record that the collector has confirmed.
    """

    def __init__(self, site: Site, port: int) -> None:
        secrets = load_secrets(site)
        self._keys = {
            site.devices[name].id: frames.HmacKey(secrets.derive_device_secret(site, name))
            for name in site.get_members("")
        }
        self._address = ("127.0.0.1", port)
        self._scheme_id = build_scheme(site).id
        self._channel_count = len(site.channels)
        self._tickets = dict.fromkeys(self._keys, bytes(4))
        self._times = dict.fromkeys(self._keys, 86400)
        self._idle_devices = list(self._keys)
        self._pending_requests: dict[int, tuple[bytes, float]] = {}
        self._bodies = [self._encode_body(variant) for variant in range(7)]
        self.acknowledged: set[tuple[int, int]] = set()
        self.retransmission_count = 0

    def send_records(self, record_count: int, timeout_s: float) -> int:
        """Send until `record_count` more records are acknowledged or `timeout_s` ends; return the count."""
        initial_count, deadline = len(self.acknowledged), time.monotonic() + timeout_s
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
            udp_socket.bind(("127.0.0.1", 0))
            udp_socket.setblocking(False)
            while (
                len(self.acknowledged) - initial_count < record_count and (now := time.monotonic()) < deadline
            ):
                for device_id, (frame, sent_at) in self._pending_requests.items():
                    if now - sent_at > _RETRY_S:
                        self._send_frame(udp_socket, device_id, frame)
                        self.retransmission_count += 1
                while self._idle_devices and len(self._pending_requests) < _MAX_PENDING_COUNT:
                    self._send_frame(
                        udp_socket, device_id := self._idle_devices.pop(0), self._build_request(device_id)
                    )
                wait_s = 0.05
                while select.select([udp_socket], [], [], wait_s)[0]:
                    self._handle_reply(udp_socket.recv(256))
                    wait_s = 0
        return len(self.acknowledged) - initial_count

    def _encode_body(self, variant: int) -> bytes:
        batch = Batch(0, self._channel_count, 0)
        for second in range(SAMPLES_PER_FRAME):
            batch.add_sample([second] + [300 + 80 * variant + second] * self._channel_count)
        return bytes(batch.body)

    def _build_request(self, device_id: int) -> bytes:
        record = records.encode_records(
            device_id, records.READINGS, self._times[device_id], self._scheme_id, self._bodies[device_id % 7]
        )
        key, ticket = self._keys[device_id], self._tickets[device_id]
        return frames.sign_request(
            key, frames.REPORT, device_id, os.urandom(4), ticket, records.pack_records(record)
        )

    def _send_frame(self, udp_socket: socket.socket, device_id: int, frame: bytes) -> None:
        udp_socket.sendto(frame, self._address)
        self._pending_requests[device_id] = frame, time.monotonic()

    def _handle_reply(self, frame: bytes) -> None:
        device_id = int.from_bytes(frame[_DEVICE_ID_FIELD], "little")
        if device_id in self._pending_requests and (
            reply := frames.verify_reply(self._keys[device_id], self._pending_requests[device_id][0], frame)
        ):
            status, self._tickets[device_id], *_ = reply
            if status == frames.DONE:
                self.acknowledged.add((device_id, self._times[device_id]))
                self._times[device_id] += 3600
            del self._pending_requests[device_id]
            self._idle_devices.append(device_id)
