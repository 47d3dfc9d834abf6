"""Virtual boards and the real collector, in virtual time.

No result may depend on real time, so this module does not use the collector's `Service`, whose timers do.

    with Emulation(site) as network:
        network.run_for(3600)
        network.boards["north"].power_cut()
        network.air.channel = 11
        network.run_until(lambda: network.store.get_latest_time() > 7200, within_s=86400)
"""

import select
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import Self

from fuzzymote.collect.collector import Collector
from fuzzymote.collect.lock import lock_site
from fuzzymote.collect.ports import UdpPort, dispatch_requests
from fuzzymote.collect.serial_port import SerialPort
from fuzzymote.deploy.build.image import get_data_directory
from fuzzymote.emulate.board import VirtualBoard
from fuzzymote.emulate.board_pool import BoardPool
from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import Site, load_site
from fuzzymote.site.secrets import generate_secrets
from fuzzymote.site.store import MetadataKey, Store
from fuzzymote_firmware.hardware import Sensors
from fuzzymote_firmware.storage.file_names import OUTBOX_SEGMENT_TEMPLATE

# Time for the boards to boot, find their heads, synchronise their clocks and fetch their models.
COMMISSIONING_S = 60
_MAX_DRAIN_HOP_COUNT = 48
_OUTBOX_SEGMENT_GLOB = OUTBOX_SEGMENT_TEMPLATE.replace("%d", "[0-9]*")
# Real time after which a loopback datagram counts as lost. That is an error, never a simulated loss.
_LOOPBACK_TIMEOUT_S = 60


class Emulation:
    """A run of `site` on virtual boards, with temporary keys. It replaces any earlier simulation in site.db.

    The boards are powered on at the site time `start`, by default now. They replay `recordings`, or
    without those their drivers read the mock chips. The same `seed` gives the same run. With `is_durable`
    false, commits do not wait for the disk.
    """

    def __init__(
        self,
        site: Site,
        start: int | None = None,
        recordings: Mapping[str, Sensors] | None = None,
        seed: int = 0,
        *,
        is_durable: bool = True,
    ) -> None:
        if start is None:
            start = max(1, site.get_current_time())
        with ExitStack() as stack:
            stack.enter_context(lock_site(site))
            self.store = stack.enter_context(Store(site, is_durable=is_durable))
            self._udp_port = stack.enter_context(closing(UdpPort("127.0.0.1:0")))
            self._pool = pool = BoardPool(site, stack, start * 1_000_000, self._udp_port.port_number, seed)
            self.boards, self.air = pool.boards, pool.medium
            self._secrets = generate_secrets()
            # An error in the site must be raised before the earlier simulation is cleared.
            pool.install_firmware(self._secrets, self.store)
            self.store.clear_simulated_records()
            self.store.set_metadata(MetadataKey.EMULATED, 1)
            self.collector = Collector(
                site, self._secrets, self.store, lambda: pool.now_us // 1000, simulated=True
            )
            self._serial_ports = {
                name: stack.enter_context(closing(SerialPort(pool.attach_terminal(name))))
                for name, device in site.devices.items()
                if device.link == "serial"
            }
            if recordings is not None:
                pool.attach_recordings(recordings)
            pool.power_on_boards(COMMISSIONING_S / 3)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def now(self) -> float:
        """The site time, in seconds."""
        return self._pool.now_us / 1e6

    def reload(self) -> None:
        """Apply edits to site.toml, as a running `collect` does. Nothing else applies them."""
        self.collector.apply_site_config(load_site(self._pool.site.directory), self._secrets)

    def run_to(self, time_s: float) -> None:
        """Run the network until the site time `time_s`."""
        pool, end_time_us = self._pool, round(time_s * 1e6)
        self.collector.refresh_desired_state()
        while (board := pool.get_next_board()).event_time_us <= end_time_us:
            pool.now_us = max(pool.now_us, board.event_time_us)
            board.run_event()
            if board.radio.has_sent_to_host:
                self._serve_udp_request(board)
            if board.has_written_to_terminal:
                self._serve_serial_requests(board)
        pool.now_us = max(pool.now_us, end_time_us)

    def run_for(self, seconds: float) -> None:
        """Run the network for `seconds` of site time."""
        self.run_to(self.now + seconds)

    def run_until(self, condition: Callable[[], object], within_s: float, every_s: float = 1) -> None:
        """Run in steps of `every_s` until `condition` is true; raise TimeoutError after `within_s`."""
        deadline_s = self.now + within_s
        while not condition():
            if self.now >= deadline_s:
                raise TimeoutError(f"the condition is still false after within_s={within_s} of site time")
            self.run_for(every_s)

    def drain(self) -> None:
        """Run until the current hop has closed and every outbox is empty, or for at most 48 hops."""
        site = self._pool.site
        close_time_s = (int(self.now) // site.hop_s + 1) * site.hop_s + site.grace_s
        upload_duration_s = min(60, (site.hop_s - site.grace_s) / 2)
        data_directories = [
            board.flash / get_data_directory(site, self._secrets, name) for name, board in self.boards.items()
        ]
        for hop_index in range(_MAX_DRAIN_HOP_COUNT):
            self.run_to(close_time_s + hop_index * site.hop_s + upload_duration_s)
            if not any(any(directory.glob(_OUTBOX_SEGMENT_GLOB)) for directory in data_directories):
                return

    def _serve_udp_request(self, board: VirtualBoard) -> None:
        """Complete the exchange of the one datagram that `board` sent in its last event.

        A loaded kernel may defer loopback delivery, so the request and the reply are both awaited.
        """
        radio = board.radio
        radio.has_sent_to_host = False
        _wait_for_datagram(self._udp_port.get_descriptor(), board.name)
        if dispatch_requests(self._udp_port.receive_requests(), self.collector) and radio.host_socket:
            _wait_for_datagram(radio.host_socket.fileno(), board.name)
            radio.receive_host_replies()

    def _serve_serial_requests(self, board: VirtualBoard) -> None:
        """Reply to the requests from `board`. Linux flushes a pty's pending bytes on a poll or read."""
        board.has_written_to_terminal = False
        port = self._serial_ports[board.name]
        while (descriptor := port.get_descriptor()) is not None and _is_readable(descriptor, 0):
            dispatch_requests(port.receive_requests(), self.collector)
        if not port.is_open:
            raise FuzzymoteError(f"the serial port of virtual board {board.name} is closed: {port.state}")
        board.read_terminal_input()


def _is_readable(descriptor: int, timeout_s: float) -> bool:
    readable_descriptors, _, _ = select.select([descriptor], [], [], timeout_s)
    return bool(readable_descriptors)


def _wait_for_datagram(descriptor: int, board_name: str) -> None:
    if not _is_readable(descriptor, _LOOPBACK_TIMEOUT_S):
        raise FuzzymoteError(
            f"a datagram of virtual board {board_name} did not arrive within {_LOOPBACK_TIMEOUT_S} s; "
            "check that no firewall drops UDP on 127.0.0.1"
        )
