"""secrets.toml: the key from which every device's key is derived, and the Wi-Fi and MQTT credentials."""

import os
import re
from pathlib import Path

from msgspec import Struct

from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import Site
from fuzzymote.toml_files import parse_section, read_toml
from fuzzymote_math.protocol.frames import HmacKey

VERSION = 1
_TEMPLATE = """\
# Keep this file private, and keep a copy: with a new key every board must be flashed again.
version = {version}
site_key = "{key}"

# For boards with link = "wifi".
wifi_ssid = ""
wifi_password = ""

# For `collect --mqtt`.
mqtt_username = ""
mqtt_password = ""
"""


class Secrets(Struct, frozen=True):
    """The contents of secrets.toml. Its representation omits the values."""

    site_key: str
    version: int = VERSION
    wifi_ssid: str = ""
    wifi_password: str = ""
    mqtt_username: str = ""
    mqtt_password: str = ""

    def __repr__(self) -> str:
        return "Secrets(...)"

    def __rich_repr__(self) -> list[tuple[str, str]]:
        return []

    def derive_device_secret(self, site: Site, device_name: str) -> bytes:
        """Derive the secret of `device_name` in `site` from its head's secret, or from the site key."""
        device = site.get_device(device_name)
        parent_secret = (
            self.derive_device_secret(site, device.head) if device.head else bytes.fromhex(self.site_key)
        )
        return HmacKey(parent_secret).derive_child_secret(device.id, device.generation)


def generate_secrets() -> Secrets:
    """Return secrets with a random site key."""
    return Secrets(os.urandom(32).hex())


def create_secrets_file(site_directory: Path) -> None:
    """Create secrets.toml in `site_directory`, readable by its owner only. Raise if it exists."""
    descriptor = os.open(site_directory / "secrets.toml", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(_TEMPLATE.format(version=VERSION, key=generate_secrets().site_key))
        file.flush()
        os.fsync(descriptor)


def load_secrets(site: Site) -> Secrets:
    """Read and validate the secrets.toml of `site`. An error message never includes a secret."""
    path = site.directory / "secrets.toml"
    if not path.is_file():
        raise FuzzymoteError(
            f"{path} is missing; restore your copy, or run `fuzzymote init {site.directory}` for new keys "
            "and flash every board again"
        )
    document = read_toml(path, VERSION)
    try:
        secrets = parse_section(document, Secrets, "")
    except FuzzymoteError as error:
        raise FuzzymoteError(f"{path}: {error}") from None
    if not re.fullmatch(r"[0-9a-fA-F]{64}", secrets.site_key):
        raise FuzzymoteError(f"{path}: site_key must be 64 hexadecimal digits; restore your copy")
    return secrets
