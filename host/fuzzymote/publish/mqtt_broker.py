"""Parses and validates the MQTT broker's address before collection starts."""

import importlib.util
import ssl
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from fuzzymote.errors import FuzzymoteError

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Broker(NamedTuple):
    """The connection settings of an MQTT broker."""

    host: str
    port: int
    is_tls: bool
    ca_path: Path | None
    topic_prefix: str  # empty for the default root topic

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def create_tls_context(self) -> ssl.SSLContext:
        """Create a context that verifies the broker's certificate and host name.

        Raise FuzzymoteError if `ca_path` cannot be loaded.
        """
        try:
            return ssl.create_default_context(cafile=self.ca_path)
        except OSError as error:
            raise FuzzymoteError(
                f"--mqtt-ca {self.ca_path}: {error.strerror}; give a PEM certificate"
            ) from None


def parse_broker(url: str, ca_path: Path | None = None) -> Broker:
    """Parse `url` into a broker whose certificate is verified against `ca_path`, or the system's authorities.

    Raise FuzzymoteError if either is invalid. No message includes `url`, which might contain a password.
    """
    if "@" in url:
        raise FuzzymoteError(
            "--mqtt takes no user name or password, because other users can read a command line; "
            "put mqtt_username and mqtt_password in secrets.toml"
        )
    if (broker := _parse_url(url, ca_path)) is None:
        raise FuzzymoteError("--mqtt takes mqtt://HOST[:PORT][/TOPIC] or, for TLS, mqtts://...")
    if ca_path:
        if not broker.is_tls:
            raise FuzzymoteError(f"--mqtt-ca {ca_path} requires TLS; begin the --mqtt address with mqtts://")
        broker.create_tls_context()
    if not importlib.util.find_spec("paho"):
        raise FuzzymoteError("--mqtt needs paho-mqtt; run `pip install 'fuzzymote[mqtt]'`")
    return broker


def _parse_url(url: str, ca_path: Path | None) -> Broker | None:
    """Return the broker at `url`, or None if `url` is malformed."""
    try:
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or not parts.hostname.encode("idna"):
            return None
        port = parts.port or _DEFAULT_PORTS[parts.scheme]
    except ValueError:
        return None
    topic_prefix = parts.path.strip("/")
    if (
        any(character in url for character in "+#?")
        or topic_prefix.startswith("$")
        or not topic_prefix.isprintable()
    ):
        return None
    return Broker(parts.hostname, port, parts.scheme == "mqtts", ca_path, topic_prefix)
