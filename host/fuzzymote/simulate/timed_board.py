"""A simulated board whose work takes time, whose queues are bounded, and whose activity is counted."""

from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

from fuzzymote.simulate.board import DeviceFactory, SimulatedBoard, SimulatedDownlink, SimulatedUplink
from fuzzymote.simulate.links import LINK_MODELS
from fuzzymote.simulate.medium import FrameCallback, Medium
from fuzzymote.simulate.processor import (
    FRAME_BYTECODE_COUNT,
    STEP_BYTECODE_COUNT,
    TimedClusterer,
    TimedStorage,
)
from fuzzymote.simulate.radio_medium import RadioMedium, TrafficCounters
from fuzzymote.site.sensors import load_device_board
from fuzzymote_firmware.board.limits import MIN_DEEP_SLEEP_MS, MIN_LIGHT_SLEEP_MS
from fuzzymote_firmware.hardware import Sensors
from fuzzymote_firmware.links import limits
from fuzzymote_math.protocol.frames import get_sender_id

_MAX_SIMULATED_POLL_COUNT = 20
# A busy board yields to the rest of the network after this much work.
_TIME_SLICE_US = 10_000


@dataclass(slots=True)
class Activity:
    """The counts and durations that determine a board's charge."""

    busy_ms: int = 0
    session_count: int = 0
    listening_ms: int = 0  # in sessions, once the radio is ready
    light_wakeup_count: int = 0
    light_sleep_ms: int = 0
    deep_wakeup_count: int = 0
    transmit_us: int = 0


class TimedBoard(SimulatedBoard):
    """A board on a `RadioMedium`. Its work takes time only after `start_timing`."""

    def __init__(
        self, name: str, medium: Medium, create_device: DeviceFactory, sensors: Sensors | None, seed: str
    ) -> None:
        assert isinstance(medium, RadioMedium)
        super().__init__(name, medium, create_device, sensors, seed)
        self.radio_medium = medium
        self.sleep_mode = medium.site.devices[name].sleep
        self.processor = medium.processors[name]
        self.activity = Activity()
        self.storage = TimedStorage(self.processor, load_device_board(medium.site, name).storage_bytes)
        self.uplink = TimedUplink(self)
        self.downlink = TimedDownlink(self)
        self._step_us = self._busy_until_ms = 0

    def start_timing(self) -> None:
        """Reset `activity`, and from now on account for the time that the firmware's work takes."""
        self.activity = Activity()
        self.processor.is_timed = True
        self._step_us = int(STEP_BYTECODE_COUNT * self.processor.bytecode_us)
        if spool := self.device and self.device.spool:
            untimed = spool.clusterer
            spool.clusterer = TimedClusterer(self.processor, untimed.channel_count, untimed.capacity)

    def reset_session_counters(self) -> None:
        """Reset the traffic, sessions and busy time, but not the counts of sleep."""
        self.activity = replace(self.activity, busy_ms=0, session_count=0, listening_ms=0)
        self.radio_medium.traffic[self.name] = TrafficCounters()

    def snapshot_activity(self) -> Activity:
        """Return a copy of `activity` that includes the airtime."""
        return replace(self.activity, transmit_us=self.radio_medium.traffic[self.name].transmit_us)

    def get_uptime_ms(self) -> int:
        """Return the time since power-on, including work that is ahead of virtual time."""
        return self._timeline.now_ms - self._power_on_time_ms + self.processor.pending_us // 1000

    def run_device(self) -> None:
        """Step the firmware for at most one time slice, unless it is still busy, and count its activity."""
        device, now_ms = self.device, self._timeline.now_ms
        if not device:
            return
        if now_ms < self._busy_until_ms:
            self._set_alarm(self._busy_until_ms)
            return
        processor, activity = self.processor, self.activity
        wait_ms = 0
        while not wait_ms and processor.pending_us < _TIME_SLICE_US:
            wait_ms = device.run_step()
            processor.pending_us += self._step_us
        busy_ms, processor.pending_us = divmod(processor.pending_us, 1000)
        activity.busy_ms += busy_ms
        self._busy_until_ms = now_ms + busy_ms
        self._set_alarm(self._busy_until_ms + wait_ms)
        if wait_ms >= MIN_LIGHT_SLEEP_MS and device.is_idle:
            if wait_ms >= MIN_DEEP_SLEEP_MS and self.sleep_mode == "deep":
                activity.deep_wakeup_count += 1
            else:
                activity.light_wakeup_count += 1
                activity.light_sleep_ms += wait_ms


class TimedUplink(SimulatedUplink):
    """The uplink of `board`, with its link's startup time and timeouts."""

    connect_timeout_ms = limits.CONNECT_TIMEOUT_MS
    _board: TimedBoard

    def __init__(self, board: TimedBoard) -> None:
        super().__init__(board)
        self._link = LINK_MODELS[board.radio_medium.site.devices[board.name].link]
        self._ready_uptime_ms = self._failure_count = 0

    def open(self) -> None:
        """Start and count a session, and begin the radio's startup."""
        super().open()
        board = self._board
        board.activity.session_count += 1
        self.poll_interval_ms = 0
        # A board that never sleeps keeps its radio on, and stays associated.
        is_radio_off = board.radio_medium.is_timed and board.sleep_mode != "none"
        self._ready_uptime_ms = board.get_uptime_ms() + (self._link.startup_ms if is_radio_off else 0)

    def is_ready(self) -> bool:
        """Return whether the radio has started."""
        return self._board.get_uptime_ms() >= self._ready_uptime_ms

    def send_frame(self, frame: bytes) -> None:
        """Send `frame` to the parent, and set `timeout_ms` by whether its radio acknowledged it."""
        board, link = self._board, self._link
        board.processor.add_bytecodes(FRAME_BYTECODE_COUNT)
        super().send_frame(frame)
        is_lost = board.radio_medium.is_last_frame_lost
        self.timeout_ms = link.unacknowledged_timeout_ms if is_lost else link.reply_timeout_ms

    def confirm_parent(self) -> None:
        """Reset the count of consecutive failures."""
        self._failure_count = 0

    def search_for_parent(self) -> bool:
        """Account for a scan that finds nothing, and return False."""
        # A board that never sleeps polls continually. Only the polls after a failure are simulated.
        self._failure_count += 1
        if self._board.sleep_mode == "none" and self._failure_count <= _MAX_SIMULATED_POLL_COUNT:
            self.poll_interval_ms = limits.POLL_INTERVAL_MS
        self._board.activity.listening_ms += self._link.scan_ms
        return False

    def close(self) -> None:
        """End the session, and count its listening time."""
        if self._receive_queue is not None:
            self._board.activity.listening_ms += max(0, self._board.get_uptime_ms() - self._ready_uptime_ms)
        super().close()


class _Member(NamedTuple):
    name: str
    queue_name: str


class _QueueRelease(NamedTuple):
    uptime_ms: int
    queue_name: str
    size: int


class TimedDownlink(SimulatedDownlink):
    """The downlink of `board`. ESP-NOW's ring and the UDP socket's queue each drop frames when full."""

    _board: TimedBoard

    def __init__(self, board: TimedBoard) -> None:
        super().__init__(board)
        site = board.radio_medium.site
        self._members = {
            site.devices[name].id: _Member(name, "wifi" if site.devices[name].link == "wifi" else "espnow")
            for name in site.get_members(board.name)
        }
        # In bytes for ESP-NOW, and in frames for UDP.
        self._free_capacity = {"espnow": limits.ESPNOW_HEAD_RING_BYTES, "wifi": limits.UDP_QUEUE_FRAME_COUNT}
        # A frame that is read ahead of virtual time occupies its queue until that time is reached.
        self._releases: deque[_QueueRelease] = deque()

    def enqueue_request(self, frame: bytes, send_reply: FrameCallback) -> None:
        """Queue `frame`, whose reply goes to `send_reply`, or count an overflow if its queue is full."""
        board, releases = self._board, self._releases
        while releases and releases[0].uptime_ms <= board.get_uptime_ms():
            release = releases.popleft()
            self._free_capacity[release.queue_name] += release.size
        member = self._members[get_sender_id(frame)]
        size = _get_queued_size(frame, member.queue_name)
        if size > self._free_capacity[member.queue_name]:
            board.radio_medium.traffic[member.name].overflowed_count += 1
        else:
            self._free_capacity[member.queue_name] -= size
            super().enqueue_request(frame, send_reply)

    def receive_frame(self) -> bytes | None:
        """Return the oldest unread request, or None, and account for the time to handle it."""
        frame = super().receive_frame()
        if frame is not None:
            queue_name = self._members[get_sender_id(frame)].queue_name
            size = _get_queued_size(frame, queue_name)
            self._releases.append(_QueueRelease(self._board.get_uptime_ms(), queue_name, size))
            self._board.processor.add_bytecodes(FRAME_BYTECODE_COUNT)
        return frame


def _get_queued_size(frame: bytes, queue_name: str) -> int:
    return 1 if queue_name == "wifi" else len(frame) + limits.ESPNOW_RING_OVERHEAD_BYTES
