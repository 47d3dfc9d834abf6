"""The flashed firmware: its size on both instruction sets, and that linking changes no behaviour."""

import shutil
import sys
from importlib.resources import files
from pathlib import Path
from types import ModuleType

import pytest

import fuzzymote_firmware
from fuzzymote.deploy.build import firmware, linker
from fuzzymote.deploy.build.crosscompile import compile_module
from fuzzymote.deploy.build.firmware import build_firmware
from fuzzymote.deploy.build.image import SELF_TEST_PREFIX, parse_self_test
from fuzzymote.deploy.build.linker import Linker, find_source_path
from fuzzymote.deploy.build.short_names import shorten_names
from fuzzymote_math.protocol import readings

ARCHITECTURES = ["xtensawin", "rv32imc"]
READINGS_MODULE = "fuzzymote_math.protocol.readings"
VARINTS_MODULE = "fuzzymote_math.protocol.varints"
SENSORS_PACKAGE = "fuzzymote_firmware.sensors"
USER_DRIVER = f"{SENSORS_PACKAGE}.user"
# Those of a complete weather station.
DRIVERS = (SENSORS_PACKAGE, *(f"{SENSORS_PACKAGE}.{driver}" for driver in ("bme280", "pulses", "adc", "dht")))


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_firmware_module_compiles(arch):
    for source_path in Path(fuzzymote_firmware.__file__).parent.rglob("*.py"):
        assert compile_module(source_path, arch)[:2] == b"M\x06"


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize(("role", "max_bytes"), [("node", 52_000), ("head", 64_000)])
def test_firmware_size_is_within_limit(role, max_bytes, arch):
    # Wi-Fi is the link with the most code.
    assert sum(map(len, build_firmware(role, "wifi", True, DRIVERS, arch).modules.values())) <= max_bytes


def test_linking_preserves_behaviour_and_line_numbers(monkeypatch):
    unit_roots = {
        "joined": ["fuzzymote_math.protocol.frames", VARINTS_MODULE],
        READINGS_MODULE: [READINGS_MODULE],
    }
    texts, source_maps = Linker(unit_roots).link_units()
    batch = readings.Batch(100, 2, 0)
    for sample in (samples := [[100, -5, 70000], [160, 3, 69000]]):
        batch.add_sample(sample)
    for name, text in shorten_names(texts, {"decode_readings"}).items():
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        exec(text, vars(module))
    assert module.decode_readings(100, batch.body) == (2, 0, samples)
    linked_lines = texts["joined"].decode().splitlines()
    (line_offset,) = (span.line_offset for span in source_maps["joined"] if span.file_name == "varints.py")
    source_lines = find_source_path(VARINTS_MODULE).read_text().splitlines()
    line_index = next(
        index for index, line in enumerate(source_lines) if line.startswith("def encode_zigzag")
    )
    assert linked_lines[line_offset + line_index] == source_lines[line_index]
    assert b"def sign_reply" not in texts["joined"]


def test_linker_inlines_literals_and_renames_colliding_globals(tmp_path, monkeypatch):
    sources = {
        "constants": (
            'SIZE = 3\nKINDS = (SIZE, 4)\nTEMPLATE = "o%d"\nUNUSED = "unused"\nPADDING = b"x" * 64\n'
            "def pack(number):\n    return TEMPLATE % number\n"
        ),
        "user": (
            "from struct import pack\nfrom fuzzymote_firmware import constants\n"
            'def run():\n    return pack("B", constants.SIZE), constants.pack(7), constants.KINDS\n'
            "RESULT = [run(), constants.PADDING]\n"
        ),
    }
    for name, text in sources.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.setattr(
        "fuzzymote.deploy.build.linker.find_source_path",
        lambda module: tmp_path / f"{module.partition('.')[2]}.py",
    )
    text = Linker({"joined": ["fuzzymote_firmware.user"]}).link_units().texts["joined"]
    exec(text, namespace := {})
    assert namespace["RESULT"] == [(b"\x03", "o7", (3, 4)), b"x" * 64]
    assert {"SIZE", "KINDS", "TEMPLATE", "UNUSED", "PADDING"} & set(namespace) == {"PADDING"}


@pytest.fixture
def link_user_driver(tmp_path, monkeypatch):
    """A function that links a node's firmware with the driver `source`, and returns the text of each unit."""
    package_directory = tmp_path / "fuzzymote_firmware"
    shutil.copytree(Path(fuzzymote_firmware.__file__).parent, package_directory)
    monkeypatch.setattr(
        linker, "files", lambda name: package_directory if name == package_directory.name else files(name)
    )

    def link_source(source):
        (package_directory / "sensors" / "user.py").write_text(source)
        return firmware._link_firmware("node", "espnow", False, (SENSORS_PACKAGE, USER_DRIVER)).texts

    return link_source


def test_platform_names_are_kept_when_user_driver_defines_them(link_user_driver):
    texts = link_user_driver("def soft_reset(bus):\n    pass\n\ndef reset_cause(bus):\n    pass\n")
    for call in (b"machine.soft_reset(", b"machine.reset_cause("):
        assert call in texts["fuzzymote_firmware.core"]


def test_linking_preserves_user_driver_behaviour(link_user_driver):
    source = (
        'MODE = "slow"\nGAIN = 1\n'
        "class Sensor:\n"
        '    def open(self):\n        global MODE, GAIN\n        MODE, GAIN = "fast", 2\n'
        "    def start(self):\n        return MODE, GAIN\n"
        "    def read(self):\n        raise NotImplementedError\n"
    )
    exec(link_user_driver(source)[USER_DRIVER], namespace := {})
    sensor = namespace["Sensor"]()
    sensor.open()
    assert sensor.start() == ("fast", 2)
    with pytest.raises(NotImplementedError):
        sensor.read()


def test_self_test_line_is_parsed_among_noise():
    line = SELF_TEST_PREFIX + b'{"id": 3, "failed": ["rules"]}\r\n'
    output = b"\xffets Jul" + line + b"#fz>AAAA\n" + SELF_TEST_PREFIX + b"{\n"
    assert parse_self_test(output).failed == ["rules"]
    assert parse_self_test(line[:-3]) is None
