"""Synchronises a broker's retained messages with a site, and reconnects after outages."""

import logging
import sys
from contextlib import suppress
from typing import Any, Self

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from fuzzymote.publish.live_site import LiveSite
from fuzzymote.publish.mqtt_broker import Broker
from fuzzymote.publish.mqtt_messages import build_messages, compute_short_id, get_root_topic
from fuzzymote.report.survey import SiteView
from fuzzymote.site.secrets import load_secrets

logger = logging.getLogger(__name__)

_MAX_RECONNECT_DELAY_S = 15
_OFFLINE_PUBLISH_TIMEOUT_S = 1


class MqttPublisher:
    """A context manager that publishes `live_site` to `broker`, and logs each change of connection state.

    Nothing is queued while it is disconnected: each new connection is sent the full current state.
    """

    def __init__(self, broker: Broker, live_site: LiveSite) -> None:
        self._broker, self._live_site = broker, live_site
        self._root_topic = get_root_topic(live_site.site, broker.topic_prefix)
        self._status_topic = f"{self._root_topic}/status"
        self._logged_state = ""
        self._is_refused = False
        self._connection_count = self._published_connection_count = 0
        self._published_view: SiteView | None = None
        self._published_messages: dict[str, bytes] = {}
        client_id = f"fuzzymote{compute_short_id(self._root_topic)}"
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id)
        secrets = load_secrets(live_site.site)
        if secrets.mqtt_username:
            client.username_pw_set(secrets.mqtt_username, secrets.mqtt_password or None)
        if broker.is_tls:
            client.tls_set_context(broker.create_tls_context())
        client.will_set(self._status_topic, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, _MAX_RECONNECT_DELAY_S)
        client.on_connect = self._handle_connect
        client.on_connect_fail = self._handle_connect_failure
        client.on_disconnect = self._handle_disconnect

    def __enter__(self) -> Self:
        self._log_state(logging.INFO, "connecting")
        self._client.connect_async(self._broker.host, self._broker.port)
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        # A deliberate disconnection is not an outage.
        self._client.on_disconnect = None
        if self._client.is_connected():
            with suppress(RuntimeError):
                message_info = self._client.publish(self._status_topic, "offline", qos=1, retain=True)
                message_info.wait_for_publish(_OFFLINE_PUBLISH_TIMEOUT_S)
            self._client.disconnect()
            self._client.loop_stop()

    def publish_changes(self) -> None:
        """Publish the messages that have changed, or all of them on a new connection."""
        connection_count = self._connection_count
        is_new_connection = connection_count != self._published_connection_count
        view = self._live_site.get_latest_view() if self._client.is_connected() else None
        if view is None or (view is self._published_view and not is_new_connection):
            return
        # Subscribers would treat a simulation's final state as current, and might act on it.
        messages = {} if view.status.simulated else build_messages(view, self._root_topic)
        messages[self._status_topic] = b"online"
        # An empty payload deletes a retained message.
        for topic, payload in (dict.fromkeys(self._published_messages, b"") | messages).items():
            if is_new_connection or self._published_messages.get(topic) != payload:
                self._client.publish(topic, payload, retain=True)
        self._published_view, self._published_messages = view, messages
        self._published_connection_count = connection_count

    def _log_state(self, level: int, state: str) -> None:
        """Log `state` at `level`, unless it repeats the previous state, as it does at each retry."""
        if state != self._logged_state:
            self._logged_state = state
            logger.log(level, "MQTT %s: %s", self._broker, state)

    def _handle_connect(
        self, _client: Client, _userdata: Any, _flags: Any, reason: ReasonCode, _properties: Any
    ) -> None:
        self._is_refused = reason.is_failure
        if self._is_refused:
            remedy = "check mqtt_username and mqtt_password in secrets.toml, then restart"
            self._log_state(logging.WARNING, f"refused ({reason}); {remedy}")
        else:
            self._connection_count += 1
            self._log_state(logging.INFO, f"publishing under {self._root_topic}/")

    def _handle_connect_failure(self, *_: Any) -> None:
        self._is_refused = False
        # paho calls this from its exception handler, but does not pass the exception.
        self._log_state(
            logging.WARNING, f"cannot connect ({sys.exception()}); retrying while collection continues"
        )

    def _handle_disconnect(self, *_: Any) -> None:
        # A disconnection follows every refusal, which has already been logged.
        if not self._is_refused:
            self._log_state(logging.WARNING, "the connection was closed; retrying while collection continues")
