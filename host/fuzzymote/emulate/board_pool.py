"""A site's virtual boards and their shared clock."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path
from random import Random

from fuzzymote.deploy.build.crosscompile import get_host_arch
from fuzzymote.deploy.build.image import build_board_files
from fuzzymote.emulate.board import SwitchSpec, VirtualBoard
from fuzzymote.emulate.process import compile_mocks
from fuzzymote.emulate.radio import VirtualMedium
from fuzzymote.emulate.terminal import Terminal
from fuzzymote.errors import FuzzymoteError
from fuzzymote.hardware.boards import load_board
from fuzzymote.site.config import Site
from fuzzymote.site.desired_state import read_desired_states
from fuzzymote.site.device_config import build_device_configs, is_sending_centres
from fuzzymote.site.secrets import Secrets
from fuzzymote.site.sensors import parse_device_sensors
from fuzzymote.site.store import Store
from fuzzymote_firmware.hardware import Sensors

# Objects on the 64-bit unix port are up to twice their size on a board.
_BASE_HEAP_BYTES = {"node": 96_000, "head": 128_000}
_BASE_HEAP_NODE_COUNT = 40
_HEAP_BYTES_PER_EXTRA_NODE = 800
# The base heap is enough for clustering or for a model, but with objects of that size not for both.
_CLUSTERING_EXTRA_HEAP_BYTES = 16_000
# Each board uses up to six of the 1,024 descriptors that select() supports.
_MAX_BOARD_COUNT = 150
# Rain gauge tips per anemometer pulse, so that the default wind frequency gives light rain.
_RAIN_GAUGE_FREQUENCY_RATIO = 1e-4
_BSSID_PATTERN = re.compile(r"(?:[0-9a-f]{2}[:-]){5}[0-9a-f]{2}")
_get_event_time_us = attrgetter("event_time_us")


class BoardPool:
    """The boards of `site`, initially blank and off, and the virtual clock `now_us`.

    Boards run one at a time, and the clock stops while one does, so the host's load changes nothing.
    Closing `stack` kills their processes and deletes their flash.
    """

    def __init__(self, site: Site, stack: ExitStack, now_us: int, collector_port: int, seed: int = 0) -> None:
        if len(site.devices) > _MAX_BOARD_COUNT:
            raise FuzzymoteError(
                f"{len(site.devices)} devices are over the limit of {_MAX_BOARD_COUNT} virtual boards; "
                "use `fuzzymote simulate`"
            )
        self.site, self.now_us = site, now_us
        self.medium = VirtualMedium(
            lambda: self.now_us,
            site.radio.port,
            collector_port,
            random=Random(seed),
            access_points=_assign_signal_strengths(site),
        )
        temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fuzzymote-")))
        compile_mocks(mock_directory := temporary_directory / "mocks")
        self.boards: dict[str, VirtualBoard] = {}
        for name, device in site.devices.items():
            (flash_directory := temporary_directory / str(device.id)).mkdir()
            spec, heap_bytes = load_board(device.board), _compute_heap_bytes(site, name)
            board = VirtualBoard(name, spec, self.medium, flash_directory, mock_directory, heap_bytes)
            stack.callback(board.close)
            board.switches = _find_switches(site, name)
            self.boards[name] = board

    def install_firmware(self, secrets: Secrets, store: Store) -> None:
        """Write each board's firmware, with its key from `secrets` and its desired state from `store`."""
        configs = build_device_configs(self.site, read_desired_states(store))
        for name, board in self.boards.items():
            board.install(build_board_files(self.site, secrets, name, configs[name], get_host_arch()))

    def attach_recordings(self, recordings: Mapping[str, Sensors]) -> None:
        """Replace every board's drivers with its entry in `recordings`, or with no sensors."""
        for name, board in self.boards.items():
            board.is_replaying, board.recording = True, recordings.get(name)

    def attach_terminal(self, name: str) -> str:
        """Create a serial port for the board `name`, and return its path."""
        self.boards[name].terminal = terminal = Terminal()
        return terminal.path

    def power_on_boards(self, stagger_s: float) -> None:
        """Power on the heads at once, and the nodes in sequence within `stagger_s`."""
        for index, (name, board) in enumerate(self.boards.items()):
            fraction = 0 if self.site.devices[name].role == "head" else (1 + index / len(self.boards)) / 2
            board.power_on(round(1e6 * stagger_s * fraction))

    def get_next_board(self) -> VirtualBoard:
        """Return the board whose event is due first."""
        return min(self.boards.values(), key=_get_event_time_us)


def _assign_signal_strengths(site: Site) -> dict[str, int]:
    """Return an in-range dBm, by hexadecimal BSSID, for every access point that a sensor of `site` names."""
    bssids = _BSSID_PATTERN.findall(str([device.sensors for device in site.devices.values()]).lower())
    return {re.sub("[:-]", "", bssid): -50 - 7 * index % 40 for index, bssid in enumerate(bssids)}


def _compute_heap_bytes(site: Site, name: str) -> int:
    role = site.devices[name].role
    extra_node_count = max(0, len(site.get_members(name)) - _BASE_HEAP_NODE_COUNT)
    heap_bytes = _BASE_HEAP_BYTES[role] + _HEAP_BYTES_PER_EXTRA_NODE * extra_node_count
    is_clustering = role == "head" or is_sending_centres(site, name)
    return heap_bytes + (_CLUSTERING_EXTRA_HEAP_BYTES if is_clustering else 0)


def _find_switches(site: Site, name: str) -> list[SwitchSpec]:
    return [
        SwitchSpec(sensor.options["pin"], _RAIN_GAUGE_FREQUENCY_RATIO if sensor.type == "rain_gauge" else 1)
        for sensor in parse_device_sensors(site, name)
        if sensor.options.get("debounce_ms")
    ]
