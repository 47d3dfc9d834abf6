"""The files that make a board one of a site's devices, and the self-test result that it then prints."""

from hashlib import sha256

import msgspec

from fuzzymote.deploy.build.crosscompile import compile_module
from fuzzymote.deploy.build.firmware import build_firmware, get_module_path
from fuzzymote.deploy.build.known_answers import build_known_answers
from fuzzymote.deploy.build.linker import find_source_path
from fuzzymote.deploy.checks import check_device
from fuzzymote.site.config import Site
from fuzzymote.site.device_config import DeviceConfig, register_site_config
from fuzzymote.site.secrets import Secrets, load_secrets
from fuzzymote.site.sensors import find_driver_modules
from fuzzymote.site.store import Store
from fuzzymote_firmware.identity import Identity
from fuzzymote_firmware.storage.file_names import IDENTITY_PATH, SELF_TEST_PATH, SETTINGS_PATH, SOURCES_PATH
from fuzzymote_math.protocol.frames import HmacKey

IDENTITY_VERSION = 1
MAIN_PATH = "main.py"
# Distinguishes the main.py of any release from one that the user has written or edited.
MAIN_HASH_PATH = "fuzzymote/main.sha256"
# A compiled module under one of these that `build_board_files` does not return is stale.
CODE_DIRECTORIES = ("lib/fuzzymote_firmware",)
_DATA_DIRECTORY_PREFIX = "fuzzymote/data-"
SELF_TEST_PREFIX = b"fuzzymote self-test "


class SelfTest(msgspec.Struct, frozen=True):
    """The result that a board prints once after each cold boot, when it has taken its first sample."""

    id: int
    failed: list[str]  # the kernels that gave a wrong result; with any, the firmware does not start
    error: str = ""  # the exception that prevented the firmware from starting
    free: int = 0  # bytes of heap
    counts: list[int] = []  # the first sample: a count or MISSING for each channel
    failed_reads: int = 0

    @property
    def passed(self) -> bool:
        """Whether every kernel gave the expected result and the firmware started."""
        return not (self.failed or self.error)


def parse_self_test(output: bytes) -> SelfTest | None:
    """Parse the last complete self-test line in a board's `output`; return None if there is none."""
    for line in reversed(output.split(b"\n")[:-1]):
        if SELF_TEST_PREFIX in line:
            try:
                return msgspec.json.decode(line.rpartition(SELF_TEST_PREFIX)[2], type=SelfTest)
            except msgspec.DecodeError:
                continue
    return None


def get_data_directory(site: Site, secrets: Secrets, name: str) -> str:
    """Return the path of the data directory of device `name` on its board.

    It depends on the device id, the epoch of `site` and the key in `secrets`. So a reflashed device finds its
    unsent records again, and a board that is given another identity never sends them.
    """
    purpose = f"data {site.get_device(name).id} {site.epoch.timestamp():.0f}"
    return _DATA_DIRECTORY_PREFIX + _derive_tag(secrets, purpose)


def build_board_files(
    site: Site, secrets: Secrets, name: str, config: DeviceConfig, arch: str
) -> dict[str, bytes]:
    """Build the files of device `name` of `site` for `arch`, with its key from `secrets` and its `config`.

    Return them by path on the board, in the order to write them; main.py is last.
    """
    device, identity = site.get_device(name), _build_identity(site, secrets, name)
    sensor_modules = find_driver_modules(site, name)
    drivers = tuple(module for module in sensor_modules if find_source_path(module).exists())
    firmware = build_firmware(device.role, device.link, bool(identity["wifi"]), drivers, arch)
    files = dict(firmware.modules)
    for module, source in sensor_modules.items():
        if module not in drivers:
            files[get_module_path(module, source)] = compile_module(source, arch)
    files[SELF_TEST_PATH] = build_known_answers()
    # With it, a crash report names the source file of a line in a linked module.
    files[SOURCES_PATH] = msgspec.json.encode(firmware.contents)
    files[SETTINGS_PATH] = config.settings_json
    files[IDENTITY_PATH] = msgspec.json.encode(identity)
    files[MAIN_PATH] = firmware.main
    return files


def prepare_board_files(site: Site, name: str, arch: str) -> dict[str, bytes]:
    """Check device `name` of `site`, and build its files for `arch`, by path on the board.

    The site's settings are registered in site.db first, so that the host can decode the device's records.
    """
    check_device(site, name)
    secrets = load_secrets(site)
    with Store(site) as store:
        configs = register_site_config(site, store)
    return add_main_hash(build_board_files(site, secrets, name, configs[name], arch))


def add_main_hash(files: dict[str, bytes]) -> dict[str, bytes]:
    """Return `files` preceded by the file that holds the hash of their main.py."""
    return {MAIN_HASH_PATH: sha256(files[MAIN_PATH]).hexdigest().encode(), **files}


def _build_identity(site: Site, secrets: Secrets, name: str) -> Identity:
    device = site.get_device(name)
    has_wifi = any(
        site.devices[device_name].link == "wifi" for device_name in (name, *site.get_members(name))
    )
    return {
        "version": IDENTITY_VERSION,
        "id": device.id,
        "role": device.role,
        "secret": secrets.derive_device_secret(site, name).hex(),
        "head": site.devices[device.head].id if device.head else 0,
        "link": device.link,
        "token": _derive_tag(secrets, "token"),
        "data": get_data_directory(site, secrets, name),
        "channel": site.radio.channel,
        "txpower": site.radio.txpower,
        "wifi": [secrets.wifi_ssid, secrets.wifi_password] if has_wifi else None,
        "host": "" if device.head else site.radio.host,
        "port": site.radio.port,
    }


def _derive_tag(secrets: Secrets, purpose: str) -> str:
    return HmacKey(bytes.fromhex(secrets.site_key)).compute_mac(b"\x01" + purpose.encode())[:4].hex()
