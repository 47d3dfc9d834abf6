import logging
import multiprocessing
import socket
from datetime import UTC, datetime
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

from fuzzymote.errors import FuzzymoteError
from fuzzymote.publish.live_site import LiveSite
from fuzzymote.publish.publisher_process import run_publisher_process
from fuzzymote.publish.web_server import open_listener, serve_page
from tests.host.report.helpers import MockDevice, create_site, wait_until


class Response(NamedTuple):
    status: int
    body: bytes
    etag: str | None


def send_get_request(listener, path="/", **headers):
    connection = HTTPConnection(urlsplit(listener.url).netloc, timeout=60)
    connection.request(
        "GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()}
    )
    http_response = connection.getresponse()
    response = Response(http_response.status, http_response.read(), http_response.getheader("ETag"))
    connection.close()
    return response


@pytest.fixture
def listener():
    listener = open_listener("0")
    assert listener.socket.getsockname()[0] == "127.0.0.1"
    with serve_page(listener, lambda: "the page"):
        yield listener


def test_live_page_keeps_view_state_when_new_records_arrive(page, collector_factory, tmp_path):
    site = create_site(tmp_path, {"a": {"x": 0, "y": 0}, "b": {"x": 5, "y": 5}})
    collector = collector_factory(site, "--web-address", "127.0.0.1:0")
    page.set_default_timeout(60_000)
    page.goto(collector.wait_for_output(r"Live page: (\S+)\n")[1])
    assert "No readings yet" in page.inner_text("#headline")
    now = site.to_site_time(datetime.now(UTC))
    device_a, device_b = (MockDevice(site, name, collector.port) for name in "ab")
    device_a.send_sample(now, 213, 55, 0, 0)
    page.wait_for_selector("#readings:has-text('temperature 21.3 °C')")
    device_a.send_sample(now - 3 * 3600, 150, 55, 0, 0)
    page.wait_for_selector("#time[max='3']")

    page.fill("#time", "0")
    page.select_option("#station", "b")
    page.locator("#layers").get_by_text("humidity").click()
    page.click("#devices summary")
    step_label, devices_top = page.inner_text("#step-label"), page.locator("#devices").bounding_box()["y"]
    device_b.send_sample(now - 4 * 3600, 100, 40, 0, 0)
    page.wait_for_selector("#time[max='4']")
    assert (page.inner_text("#step-label"), page.input_value("#station")) == (step_label, "b")
    assert page.locator("#layers label:has(:checked)").inner_text() == "humidity"
    assert page.get_attribute("#devices", "open") is None
    assert page.evaluate("document.activeElement.tagName") == "SUMMARY"
    assert page.locator("#devices").bounding_box()["y"] == pytest.approx(devices_top, abs=2)

    assert collector.stop_process() == 0
    page.wait_for_selector("#offline:visible")


def test_server_returns_body_only_for_modified_root_page(listener):
    response = send_get_request(listener)
    assert (response.status, response.body) == (200, b"the page")
    cached_response = send_get_request(listener, If_None_Match=response.etag)
    assert (cached_response.status, cached_response.body) == (304, b"")
    assert send_get_request(listener, "/secrets.toml").status == 404


def test_server_rejects_request_when_host_name_is_unknown(listener):
    for host in ("localhost:8470", "[::1]:80"):
        assert send_get_request(listener, Host=host).status == 200
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:80", "", "["):
        assert send_get_request(listener, Host=host).status == 421


def test_open_listener_raises_when_address_is_in_use_or_malformed():
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        for address in (str(bound_socket.getsockname()[1]), "127.0.0.1:99999", "127.0.0.1:80/page"):
            with pytest.raises(FuzzymoteError, match="choose another --web-address"):
                open_listener(address)


def test_publisher_process_forwards_repeated_warning_once(tmp_path, caplog):
    create_site(tmp_path, {"a": {}})
    (tmp_path / "NOTES.txt").write_bytes(b"\xff")
    listener = open_listener("127.0.0.1:0")
    with run_publisher_process(tmp_path, listener, None):
        assert [send_get_request(listener).status for _ in range(2)] == [503, 503]
    [record] = caplog.records
    assert (record.name, record.levelno) == ("fuzzymote.publish.live_site", logging.WARNING)
    assert "NOTES.txt is not UTF-8" in record.message


def test_live_site_logs_recovery_once(tmp_path, caplog):
    create_site(tmp_path, {"a": {}})
    (tmp_path / "NOTES.txt").write_bytes(b"\xff")
    live_site = LiveSite(tmp_path)
    with caplog.at_level(logging.INFO, "fuzzymote"):
        assert live_site.get_page() is None
        (tmp_path / "NOTES.txt").unlink()
        assert all(live_site.get_page() for _ in range(2))
    assert [record.levelno for record in caplog.records] == [logging.WARNING, logging.INFO]


def test_publisher_process_keeps_serving_after_sigterm(tmp_path, caplog):
    create_site(tmp_path, {"a": {}})
    listener, existing_children = open_listener("127.0.0.1:0"), set(multiprocessing.active_children())
    with run_publisher_process(tmp_path, listener, None):
        assert send_get_request(listener).status == 200
        [process] = set(multiprocessing.active_children()) - existing_children
        process.terminate()
        assert send_get_request(listener).status == 200
    assert caplog.records == []


def test_publisher_process_logs_error_when_subprocess_dies(tmp_path, caplog):
    create_site(tmp_path, {"a": {}})
    existing_children = set(multiprocessing.active_children())
    with run_publisher_process(tmp_path, None, None):
        [process] = set(multiprocessing.active_children()) - existing_children
        process.kill()
        wait_until(lambda: "have stopped" in caplog.text)
    assert [record.levelno for record in caplog.records] == [logging.ERROR]
