"""The log of `collect`."""

import errno
import io
import json
import logging
import os
import re
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress

import pytest

from fuzzymote.collect import background, serial_port, service
from fuzzymote.collect.background import run_background_tasks
from fuzzymote.collect.log_config import log_to_stderr
from fuzzymote.collect.service import open_service
from fuzzymote.emulate.terminal import Terminal
from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.secrets import load_secrets
from fuzzymote_math.protocol.records import NOTE, encode_records
from tests.sites import make_site

LINE_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4} (DEBUG|INFO|WARNING|ERROR) (.*)")
LOOPBACK_FLAGS = ("--udp", "127.0.0.1:0", "--for", "1s")


@pytest.fixture
def site(tmp_path):
    return make_site(tmp_path / "site", {"n": {"id": 1, "link": "wifi"}})


@pytest.fixture
def log_reader(capsys):
    """A function that returns "LEVEL message" for each line logged since its last call."""
    with log_to_stderr("info"):
        yield lambda: parse_log(capsys.readouterr().err)


@pytest.fixture
def udp_service(site, log_reader, monkeypatch):
    """A service on loopback that runs its periodic checks in every iteration."""
    monkeypatch.setattr(service, "_CHECK_INTERVAL_S", -1)
    with open_service(site, [], ["127.0.0.1:0"]) as udp_service:
        udp_service.serve_requests(0)
        log_reader()
        yield udp_service


def parse_log(text):
    return [" ".join(LINE_PATTERN.fullmatch(line).groups()) for line in text.splitlines()]


def serve_datagram(udp_service, data):
    (port,) = udp_service.ports
    with socket.socket(type=socket.SOCK_DGRAM) as client_socket:
        client_socket.sendto(data, ("127.0.0.1", port.port_number))
    udp_service.serve_requests(30)


def edit_file(path, old_text, new_text):
    """Replace `old_text` with `new_text` in `path`, and advance its modification time by a second."""
    text, modification_time_s = path.read_text(), path.stat().st_mtime + 1
    assert old_text in text
    path.write_text(text.replace(old_text, new_text))
    os.utime(path, (modification_time_s, modification_time_s))


def build_collect_command(site, *flags):
    return [sys.executable, "-m", "fuzzymote", "collect", site.directory, *LOOPBACK_FLAGS, *flags]


def read_until_closed(master_descriptor):
    output = b""
    # Reading a pty's master side raises EIO once the slave side has closed.
    with suppress(OSError):
        while chunk := os.read(master_descriptor, 65536):
            output += chunk
    return output.decode()


def test_collect_logs_start_port_and_stop_outside_json_output(site, fuzzymote):
    result = fuzzymote("collect", site.directory, *LOOPBACK_FLAGS, "--json")
    assert result.json == {"records_stored": 0}
    start_line, port_line, stop_line = parse_log(result.err)
    assert start_line == f"INFO Started collecting into {site.directory / 'site.db'}"
    assert re.fullmatch(r"INFO Listening: udp 127\.0\.0\.1:\d+", port_line)
    assert stop_line == "INFO Stopped collecting; records stored: 0, frames rejected: 0"
    assert not logging.getLogger("fuzzymote").handlers


def test_log_level_omits_lower_levels(site, fuzzymote, tmp_path):
    port_path = tmp_path / "ttyUSB0"
    result = fuzzymote(
        "collect", site.directory, *LOOPBACK_FLAGS, "--serial", port_path, "--log-level", "WARNING"
    )
    assert parse_log(result.err) == [
        f"WARNING Not listening: serial {port_path} is not plugged in; waiting for it"
    ]
    assert fuzzymote("collect", site.directory, *LOOPBACK_FLAGS, "--log-level", "verbose").code == 2


@pytest.mark.parametrize("is_stderr_terminal", [True, False])
def test_log_lines_reach_stderr_destination_beside_live_table(site, tmp_path, is_stderr_terminal):
    master_descriptor, slave_descriptor = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200", "TTY_COMPATIBLE": "1"}
    with (log_path := tmp_path / "log.txt").open("w") as log_file:
        stderr = slave_descriptor if is_stderr_terminal else log_file
        with subprocess.Popen(
            build_collect_command(site), stdout=slave_descriptor, stderr=stderr, env=environment
        ):
            os.close(slave_descriptor)
            terminal_output = read_until_closed(master_descriptor)
    os.close(master_descriptor)
    assert "Stored 0 records." in terminal_output
    if is_stderr_terminal:
        # The table is erased before a log line is printed, and is redrawn below it.
        assert re.search(r"\x1b\[2K\S+ INFO Stopped collecting", terminal_output)
    else:
        assert len(parse_log(log_path.read_text())) == 3 and "INFO" not in terminal_output


@pytest.mark.parametrize(("inode_offset", "prefix"), [(0, "<6>"), (1, "")])
def test_lines_have_priority_prefix_only_when_stderr_is_journal(site, tmp_path, inode_offset, prefix):
    with (log_path := tmp_path / "log.txt").open("w") as log_file:
        status = log_path.stat()
        environment = os.environ | {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino + inode_offset}"}
        output = subprocess.check_output(
            build_collect_command(site, "--json"), stderr=log_file, env=environment
        )
    assert json.loads(output) == {"records_stored": 0}
    lines = log_path.read_text().splitlines()
    assert len(lines) == 3 and all(re.fullmatch(prefix + LINE_PATTERN.pattern, line) for line in lines)


def test_service_logs_each_port_state_change_once(site, tmp_path, log_reader, monkeypatch):
    def serve_and_read_log():
        for _ in range(5):
            serial_service.serve_requests(0)
        return log_reader()

    monkeypatch.setattr(serial_port, "_REOPEN_INTERVAL_S", 0)
    port_path = tmp_path / "ttyUSB0"
    absent_line = f"WARNING Not listening: serial {port_path} is not plugged in; waiting for it"
    with open_service(site, [str(port_path)], []) as serial_service:
        assert serve_and_read_log() == [absent_line]
        with closing(Terminal()) as terminal:
            port_path.symlink_to(terminal.path)
            assert serve_and_read_log() == [f"INFO Listening: serial {port_path}"]
            port_path.unlink()
        failure_line, last_line = serve_and_read_log()
        assert failure_line.startswith(f"WARNING Not listening: serial {port_path} has failed")
        assert last_line == absent_line


def test_invalid_frame_flood_logs_one_count_per_interval(udp_service, log_reader, monkeypatch):
    monkeypatch.setattr(service, "_COUNT_LOG_INTERVAL_S", 3600)
    for index in range(300):
        serve_datagram(udp_service, b"invalid %d" % index)
    assert log_reader() == ["WARNING Frames rejected as malformed or unauthenticated: 1"]
    monkeypatch.setattr(service, "_COUNT_LOG_INTERVAL_S", 0)
    for _ in range(3):
        udp_service.serve_requests(0)
    assert log_reader() == ["WARNING Frames rejected as malformed or unauthenticated: 299"]


def test_unreadable_records_are_logged_with_sender_and_reason(udp_service, log_reader):
    records = [record for time_s in range(50) for record in encode_records(7, NOTE, time_s, 0, b"text")]
    udp_service.collector.store_records(1, records)
    udp_service.serve_requests(0)
    assert log_reader() == [
        "WARNING Unreadable records quarantined: 50; the last was from n: "
        "device id 7 is not one of the sender's nodes"
    ]


def test_service_logs_rejected_and_applied_edits(site, udp_service, log_reader):
    edit_file(site.directory / "site.toml", "window", "windoow")
    for _ in range(3):
        udp_service.serve_requests(0)
    (line,) = log_reader()
    assert line.startswith("ERROR Rejected an edit, keeping the earlier settings: ") and "windoow" in line
    edit_file(site.directory / "site.toml", "windoow", "window")
    udp_service.serve_requests(0)
    assert log_reader() == ["INFO Reloaded site.toml and secrets.toml"]


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ('wifi_password = ""', "wifi_password = 86427531"),
        ('wifi_password = ""', 'wifi_password = ["86427531"]'),
        ('wifi_password = ""', 'wifi_password = "86427531'),
        ('mqtt_password = ""', 'mqtt_pasword = "86427531"'),
        ('site_key = "', 'site_key = "86427531'),
    ],
)
def test_log_omits_secrets_when_secrets_file_is_invalid(site, udp_service, log_reader, old_text, new_text):
    site_key = load_secrets(site).site_key
    edit_file(site.directory / "secrets.toml", old_text, new_text)
    udp_service.serve_requests(0)
    (line,) = log_reader()
    assert line.startswith("ERROR") and "secrets.toml" in line
    assert "86427531" not in line and site_key[:16] not in line


def test_database_error_and_recovery_are_logged_once(udp_service, log_reader, monkeypatch):
    def raise_disk_error(frames):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(udp_service.collector, "handle_frames", raise_disk_error)
        for _ in range(3):
            serve_datagram(udp_service, b"frame")
    (line,) = log_reader()
    assert line.startswith("ERROR The collector cannot store records (database or disk is full)")
    monkeypatch.setattr(service, "_RECOVERY_DELAY_S", -1)
    serve_datagram(udp_service, b"frame")
    assert log_reader() == ["INFO The collector is storing records again"]


def test_background_failure_and_recovery_are_logged_once(udp_service, log_reader, monkeypatch):
    remaining_errors, success_event = [FuzzymoteError("injected")] * 3, threading.Event()

    def run_task(site, store):
        if remaining_errors:
            raise remaining_errors.pop()
        success_event.set()

    monkeypatch.setattr(background, "_MIN_PAUSE_S", 0)
    with run_background_tasks(udp_service.collector, {"test task": run_task}):
        assert success_event.wait(60)
    assert log_reader() == ["ERROR The test task failed: injected", "INFO The test task has recovered"]


def test_repeated_message_is_omitted_until_interval_ends(log_reader, monkeypatch):
    logger = logging.getLogger("fuzzymote.collect.service")
    for _ in range(1000):
        logger.warning("port lost")
    logger.warning("port found")
    last_repeat = "WARNING port lost (repeats are omitted for up to 600 s)"
    assert log_reader() == ["WARNING port lost"] * 9 + [last_repeat, "WARNING port found"]
    later_time_s = time.monotonic() + 600
    monkeypatch.setattr(time, "monotonic", lambda: later_time_s)
    logger.warning("port lost")
    assert log_reader() == ["WARNING port lost"]


def test_logging_does_not_raise_when_stderr_is_full(monkeypatch):
    class FullStream(io.StringIO):
        def write(self, text):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, log_to_stderr("info"):
        patch.setattr(sys, "stderr", FullStream())
        logging.getLogger("fuzzymote.collect.service").error("message")
