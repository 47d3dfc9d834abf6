"""A simulated board: the `Hardware` that the real firmware runs on, in virtual time."""

from collections import deque
from collections.abc import Callable
from random import Random

from fuzzymote.simulate.medium import FrameCallback, Medium
from fuzzymote.simulate.storage import MemoryStorage
from fuzzymote_firmware.device import Device
from fuzzymote_firmware.hardware import Sensors
from fuzzymote_math.protocol.settings_schema import DeviceSettings

# A parent's entry point. It takes a request, and the function that sends the reply.
type RequestCallback = Callable[[bytes, FrameCallback], None]
type DeviceFactory = Callable[[SimulatedBoard], Device]

_NO_ALARM = -1


class SimulatedBoard:
    """A board called `name` on `medium`, whose work takes no time.

    `create_device` constructs its firmware at each power-on, and `seed` seeds its random bytes.
    """

    def __init__(
        self, name: str, medium: Medium, create_device: DeviceFactory, sensors: Sensors | None, seed: str
    ) -> None:
        self.name = name
        self.medium = medium
        self.storage = MemoryStorage()
        self.uplink = SimulatedUplink(self)
        self.downlink = SimulatedDownlink(self)
        self.radio_wakeup_count = 0
        self.device: Device | None = None
        self.get_random_bytes = Random(seed).randbytes
        self._timeline = medium.timeline
        self._create_device = create_device
        self._sensors = sensors
        self._power_on_time_ms = 0
        self._alarm_time_ms = _NO_ALARM

    def power_on(self) -> None:
        """Boot the firmware, and run it until it first waits."""
        self._power_on_time_ms = self._timeline.now_ms
        self.device = self._create_device(self)
        self.run_device()

    def power_off(self) -> None:
        """Cut the power. Only `storage` is preserved."""
        self.device = None
        self.uplink.close()
        self.downlink.receive_queue.clear()

    def get_uptime_ms(self) -> int:
        """Return the time since power-on."""
        return self._timeline.now_ms - self._power_on_time_ms

    def open_sensors(self, settings: DeviceSettings) -> Sensors | None:
        """Return the board's sensors, regardless of `settings`."""
        return self._sensors

    def run_device(self) -> None:
        """Step the firmware until it asks to wait, and set an alarm for the end of the wait."""
        if device := self.device:
            while not (wait_ms := device.run_step()):
                pass
            self._set_alarm(self._timeline.now_ms + wait_ms)

    def _set_alarm(self, time_ms: int) -> None:
        if time_ms != self._alarm_time_ms:
            self._alarm_time_ms = time_ms
            self._timeline.call_at(time_ms, self._handle_alarm)

    def _handle_alarm(self) -> None:
        # A superseded alarm stays in the timeline's queue, and is ignored here.
        if self._timeline.now_ms == self._alarm_time_ms:
            self._alarm_time_ms = _NO_ALARM
            self.run_device()


class SimulatedUplink:
    """The `Uplink` of `board`, which is always connected."""

    connect_timeout_ms = 0
    timeout_ms = 100
    poll_interval_ms = 0

    def __init__(self, board: SimulatedBoard) -> None:
        self.parent_name = ""
        self.deliver_request: RequestCallback = lambda frame, send_reply: None
        self._board = board
        self._receive_queue: deque[bytes] | None = None  # None while the link is closed

    def open(self) -> None:
        """Start a session, and count a radio wake-up."""
        self._receive_queue = deque()
        self._board.radio_wakeup_count += 1

    def is_ready(self) -> bool:
        """Return whether the link can send."""
        return True

    def send_frame(self, frame: bytes) -> None:
        """Send `frame` to the parent."""
        board = self._board
        board.medium.send_frame(
            board.name,
            self.parent_name,
            frame,
            lambda request: self.deliver_request(request, self._send_parent_reply),
        )

    def receive_frame(self) -> bytes | None:
        """Return the oldest unread reply, or None."""
        return self._receive_queue.popleft() if self._receive_queue else None

    def confirm_parent(self) -> None:
        """Do nothing: a simulated parent's address never changes."""

    def search_for_parent(self) -> bool:
        """Return False: there is no other address to try."""
        return False

    def close(self) -> None:
        """End the session. Later replies are dropped."""
        self._receive_queue = None

    def _send_parent_reply(self, frame: bytes) -> None:
        self._board.medium.send_frame(self.parent_name, self._board.name, frame, self._enqueue_reply)

    def _enqueue_reply(self, frame: bytes) -> None:
        if self._receive_queue is not None:
            self._receive_queue.append(frame)
            self._board.run_device()


class SimulatedDownlink:
    """The `Downlink` of `board`, with an unbounded queue."""

    def __init__(self, board: SimulatedBoard) -> None:
        self.receive_queue: deque[tuple[bytes, FrameCallback]] = deque()
        self._board = board
        self._send_reply: FrameCallback = lambda frame: None

    def enqueue_request(self, frame: bytes, send_reply: FrameCallback) -> None:
        """Queue `frame`, whose reply goes to `send_reply`, and run the device, unless the board is off."""
        if self._board.device:
            self.receive_queue.append((frame, send_reply))
            self._board.run_device()

    def receive_frame(self) -> bytes | None:
        """Return the oldest unread request, or None."""
        if not self.receive_queue:
            return None
        frame, self._send_reply = self.receive_queue.popleft()
        return frame

    def send_reply(self, frame: bytes) -> None:
        """Send `frame` to the sender of the last request."""
        self._send_reply(frame)
