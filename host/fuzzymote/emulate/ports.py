"""Virtual boards in real time, each with a serial port that other programs can open."""

import math
import select
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fuzzymote.emulate.board import VirtualBoard
from fuzzymote.emulate.board_pool import BoardPool
from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import Site
from fuzzymote.site.secrets import load_secrets
from fuzzymote.site.store import MetadataKey, Store
from fuzzymote_math.protocol.serial_lines import MAX_LINE_BYTES, encode_line
lazy from fuzzymote.simulate.replay import ReplaySensors, load_replay

_LINE_MARKER = encode_line(kind=b"").rstrip()
_MAX_WAIT_S = 0.1
# The speed is 1 for this long after a board sends a request to the collector, or receives typed input.
_REAL_TIME_DURATION_S = 3
# Above speed 1, virtual time that a slow host has not simulated is dropped beyond this backlog.
_MAX_BACKLOG_US = 100_000
_RECORDING_DELAY_S = 60
_POWER_ON_STAGGER_S = 2


class RealTimeEmulation:
    """The boards of `site`, flashed unless `blank`, on a clock that runs at `speed` times real time.

    `ports` maps each device to its serial port. UDP for the host goes to `udp_port` on loopback.
    """

    def __init__(self, site: Site, stack: ExitStack, blank: bool, speed: float, udp_port: int | None) -> None:
        now_s = site.get_current_time()
        self.udp_port = udp_port or site.radio.port
        self._pool = pool = BoardPool(site, stack, now_s * 1_000_000, self.udp_port, seed=time.time_ns())
        self.boards = pool.boards
        with Store(site) as store:
            last_virtual_record_id = store.get_metadata(MetadataKey.LAST_VIRTUAL_RECORD)
            if store.get_newest_record_id() > last_virtual_record_id and not store.is_simulated:
                raise FuzzymoteError(
                    f"{store.path} holds data from real boards, which `collect` would mix with synthetic "
                    "readings; copy the site's other files to a new directory and emulate there"
                )
            stack.callback(_mark_records_as_virtual, site)
            if not blank:
                pool.install_firmware(load_secrets(site), store)
        if site.recording_path.is_file():
            self._attach_shifted_recording(now_s + _RECORDING_DELAY_S)
        self.ports = {name: pool.attach_terminal(name) for name in site.devices}
        self._speed = speed
        # By board: the monotonic time until which it needs the speed to be 1.
        self._real_time_deadlines_s = dict.fromkeys(self.boards, 0.0)
        pool.power_on_boards(0 if blank else _POWER_ON_STAGGER_S)

    def run_for(self, duration_s: float, stop_event: threading.Event | None = None) -> None:
        """Run the boards for `duration_s` of site time, or until `stop_event` is set."""
        pool = self._pool
        end_time_us = pool.now_us + duration_s * 1e6
        # `target_time_us` is the virtual time that corresponds to the monotonic time `real_time_s`.
        target_time_us, real_time_s = float(pool.now_us), time.monotonic()
        while pool.now_us < end_time_us and not (stop_event and stop_event.is_set()):
            speed = 1 if max(self._real_time_deadlines_s.values()) > real_time_s else self._speed
            idle_us = max(0, pool.get_next_board().event_time_us - target_time_us)
            self._receive_input(min(idle_us / 1e6 / speed, _MAX_WAIT_S))
            previous_real_time_s, real_time_s = real_time_s, time.monotonic()
            target_time_us += (real_time_s - previous_real_time_s) * 1e6 * speed
            board = pool.get_next_board()
            pool.now_us = max(pool.now_us, min(board.event_time_us, int(target_time_us)))
            if board.event_time_us <= pool.now_us:
                self._run_board_event(board)
                if self._speed > 1:
                    target_time_us = min(target_time_us, pool.now_us + _MAX_BACKLOG_US)

    def _run_board_event(self, board: VirtualBoard) -> None:
        board.run_event()
        has_sent_line = board.has_written_to_terminal and _LINE_MARKER in board.output[-MAX_LINE_BYTES:]
        if has_sent_line or board.radio.has_sent_to_host:
            self._real_time_deadlines_s[board.name] = time.monotonic() + _REAL_TIME_DURATION_S
        board.has_written_to_terminal = board.radio.has_sent_to_host = False

    def _receive_input(self, timeout_s: float) -> None:
        """Wait at most `timeout_s` for serial input and for the collector's datagrams, and deliver them."""
        boards = self.boards.values()
        terminal_boards = {board.terminal.descriptor: board for board in boards if board.terminal}
        socket_boards = {
            board.radio.host_socket.fileno(): board for board in boards if board.radio.host_socket
        }
        readable_descriptors, _, _ = select.select([*terminal_boards, *socket_boards], [], [], timeout_s)
        for descriptor in readable_descriptors:
            if board := terminal_boards.get(descriptor):
                is_reply = board.read_terminal_input().startswith(_LINE_MARKER)
            else:
                board, is_reply = socket_boards[descriptor], True
                board.radio.receive_host_replies()
            self._real_time_deadlines_s[board.name] = (
                0 if is_reply else time.monotonic() + _REAL_TIME_DURATION_S
            )

    def _attach_shifted_recording(self, start_time_s: int) -> None:
        replay = load_replay(self._pool.site)
        shift_s = start_time_s - min(int(times[0]) for times, _ in replay.values())
        self._pool.attach_recordings(
            {name: ReplaySensors(times + shift_s, counts) for name, (times, counts) in replay.items()}
        )


def _mark_records_as_virtual(site: Site) -> None:
    """Record in site.db that every record so far came from virtual boards."""
    with Store(site) as store:
        store.set_metadata(MetadataKey.LAST_VIRTUAL_RECORD, store.get_newest_record_id())


@contextmanager
def offered_boards(
    site: Site, blank: bool = False, speed: float = 1, udp_port: int | None = None
) -> Iterator[RealTimeEmulation]:
    """Yield a `RealTimeEmulation` of `site`, `blank`, `speed` and `udp_port`, running in a thread."""
    with ExitStack() as stack:
        emulation = RealTimeEmulation(site, stack, blank, speed, udp_port)
        stop_event = threading.Event()
        thread = threading.Thread(target=emulation.run_for, args=(math.inf, stop_event))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop_event.set)
        yield emulation
