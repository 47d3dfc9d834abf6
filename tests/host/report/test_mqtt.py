import getpass
import json
import logging
import socket
import subprocess
from datetime import UTC, datetime
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import CallbackAPIVersion, Client

from fuzzymote.errors import FuzzymoteError
from fuzzymote.publish.live_site import LiveSite
from fuzzymote.publish.mqtt import MqttPublisher
from fuzzymote.publish.mqtt_broker import parse_broker
from fuzzymote.publish.mqtt_messages import build_messages, escape_topic_level
from tests.host.report.helpers import (
    METACHARACTER_NAME,
    MockDevice,
    create_site,
    find_program,
    read_view,
    wait_until,
)

PASSWORD = "tulip-57-kettle"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        return probe_socket.getsockname()[1]


class Mosquitto:
    """A broker on loopback, without persistence. `tls_port` requires TLS and a password."""

    def __init__(self, working_directory):
        self._working_directory = working_directory
        self.port, self.tls_port = find_free_port(), find_free_port()
        self.certificate_path = working_directory / "broker.pem"
        self.messages = {}  # the latest payload of each topic
        self._process = self._subscriber = None
        arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=broker"
        arguments += " -addext subjectAltName=IP:127.0.0.1 -keyout broker.key -out broker.pem"
        self._run_program("openssl", *arguments.split())
        self._run_program("mosquitto_passwd", "-c", "-b", "users", "station", PASSWORD)
        (working_directory / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\nper_listener_settings true\n"
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\n"
            f"listener {self.tls_port} 127.0.0.1\npassword_file users\n"
            "certfile broker.pem\nkeyfile broker.key\n"
        )

    def _run_program(self, name, *arguments):
        subprocess.run(
            [find_program(name), *arguments], cwd=self._working_directory, check=True, capture_output=True
        )

    def _is_listening(self):
        with socket.socket() as probe_socket:
            return probe_socket.connect_ex(("127.0.0.1", self.tls_port)) == 0

    def _handle_message(self, _client, _userdata, message):
        self.messages[message.topic] = message.payload.decode()

    def start_process(self):
        command = [find_program("mosquitto"), "-c", "mosquitto.conf"]
        self._process = subprocess.Popen(command, cwd=self._working_directory, stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)
        self.messages = {}
        self._subscriber = Client(CallbackAPIVersion.VERSION2)
        self._subscriber.on_message = self._handle_message
        self._subscriber.connect("127.0.0.1", self.port)
        self._subscriber.subscribe("#")
        self._subscriber.loop_start()

    def stop_process(self):
        if self._process:
            self._subscriber.disconnect()
            self._subscriber.loop_stop()
            self._process.terminate()
            self._process.wait(20)


@pytest.fixture
def mosquitto(tmp_path_factory):
    find_program("mosquitto")
    mosquitto = Mosquitto(tmp_path_factory.mktemp("broker"))
    yield mosquitto
    mosquitto.stop_process()


def set_password(site, password):
    path = site.directory / "secrets.toml"
    text = path.read_text().partition("mqtt_username")[0]
    path.write_text(f'{text}mqtt_username = "station"\nmqtt_password = "{password}"\n')


def test_collect_continues_when_broker_is_down(mosquitto, collector_factory, tmp_path):
    site = create_site(tmp_path, {METACHARACTER_NAME: {}}, name="farm/1")
    set_password(site, PASSWORD)
    collector = collector_factory(
        site, "--mqtt", f"mqtts://127.0.0.1:{mosquitto.tls_port}", "--mqtt-ca", mosquitto.certificate_path
    )
    device, now = MockDevice(site, METACHARACTER_NAME, collector.port), site.to_site_time(datetime.now(UTC))
    topic = f"fuzzymote/farm%2F1/{escape_topic_level(METACHARACTER_NAME)}/readings/temperature"
    collector.wait_for_output("cannot connect")
    device.send_sample(now - 2, 213, 55, 0, 0)
    mosquitto.start_process()
    wait_until(lambda: mosquitto.messages.get(topic) == "21.3")
    device.send_sample(now - 1, 220, 55, 0, 0)
    wait_until(lambda: mosquitto.messages.get(topic) == "22.0")

    mosquitto.stop_process()
    device.send_sample(now, 230, 55, 0, 0)
    mosquitto.start_process()
    wait_until(lambda: mosquitto.messages.get("fuzzymote/farm%2F1/status") == "online")
    wait_until(lambda: mosquitto.messages.get(topic) == "23.0")
    discovery_configs = [
        json.loads(payload)
        for name, payload in mosquitto.messages.items()
        if name.startswith("homeassistant/")
    ]
    [temperature_config] = [config for config in discovery_configs if config["state_topic"] == topic]
    assert (temperature_config["device_class"], temperature_config["unit_of_measurement"]) == (
        "temperature",
        "°C",
    )
    assert temperature_config["device"]["name"] == METACHARACTER_NAME
    assert len({config["unique_id"] for config in discovery_configs}) == len(discovery_configs)

    collector.process.kill()
    wait_until(lambda: mosquitto.messages[temperature_config["availability_topic"]] == "offline")
    assert PASSWORD not in collector.output


def test_publisher_sends_only_status_when_site_is_simulated(mosquitto, faulty_site, caplog):
    caplog.set_level(logging.INFO, "fuzzymote")
    mosquitto.start_process()
    address = f"127.0.0.1:{mosquitto.port}"
    with MqttPublisher(parse_broker(f"{address}/hill"), LiveSite(faulty_site.directory)) as publisher:
        wait_until(lambda: publisher.publish_changes() or mosquitto.messages.get("hill/status"))
    assert set(mosquitto.messages) == {"hill/status"}
    assert caplog.messages == [f"MQTT {address}: connecting", f"MQTT {address}: publishing under hill/"]


def test_messages_include_danger_except_from_faulty_sensors(faulty_site):
    view = LiveSite(faulty_site.directory).get_latest_view()
    messages = {topic: payload.decode() for topic, payload in build_messages(view, "hill").items()}
    assert float(messages["hill/a/fwi"]) == pytest.approx(read_view(faulty_site).fwi[-1, 0], abs=0.1)
    assert (messages["hill/a/rating"], messages["hill/b/rating"]) == ("provisional", "unrated")
    for subtopic in ("danger", "readings/temperature"):
        assert messages[f"hill/b/{subtopic}"] == messages[f"hill/c/{subtopic}"] == "None"
    assert "frozen" in messages["hill/b/faults"]
    assert json.loads(messages["hill/c/state"])["stale"]


@pytest.mark.parametrize(
    ("is_trusted", "expected_message"), [(True, "check mqtt_username"), (False, "certificate verify failed")]
)
def test_publisher_logs_cause_when_password_or_certificate_is_invalid(
    mosquitto, tmp_path, caplog, is_trusted, expected_message
):
    site = create_site(tmp_path, {"a": {}})
    set_password(site, "wrong" if is_trusted else PASSWORD)
    mosquitto.start_process()
    broker = parse_broker(
        f"mqtts://127.0.0.1:{mosquitto.tls_port}", mosquitto.certificate_path if is_trusted else None
    )
    with MqttPublisher(broker, LiveSite(site.directory)) as publisher:
        wait_until(lambda: expected_message in caplog.text)
        publisher.publish_changes()
    assert not mosquitto.messages


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        (f"mqtt://me:{PASSWORD}@127.0.0.1", "secrets.toml"),
        (f"mqtt://127.0.0.1/?password={PASSWORD}", "mqtt://HOST"),
        ("http://127.0.0.1:1883", "mqtt://HOST"),
        ("mqtt://127.0.0.1:port", "mqtt://HOST"),
        ("mqtt://127.0.0.1/a/+", "mqtt://HOST"),
        ("mqtt://", "mqtt://HOST"),
    ],
)
def test_parse_broker_rejects_invalid_url_without_echoing_it(url, expected_message):
    with pytest.raises(FuzzymoteError, match=expected_message) as error_info:
        parse_broker(url)
    assert PASSWORD not in str(error_info.value)


def test_parse_broker_rejects_unusable_ca_file(tmp_path):
    with pytest.raises(FuzzymoteError, match="mqtts://"):
        parse_broker("mqtt://127.0.0.1", tmp_path / "ca.pem")
    with pytest.raises(FuzzymoteError, match="PEM"):
        parse_broker("mqtts://127.0.0.1", tmp_path / "ca.pem")


@given(st.text(min_size=1))
def test_escape_topic_level_encodes_any_name_as_one_level(name):
    level = escape_topic_level(name)
    assert level.isprintable()
    assert not set(level) & set("/+#$ ")
    assert unquote(level) == name
