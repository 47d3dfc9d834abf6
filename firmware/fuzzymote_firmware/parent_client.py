"""A device's sessions with its parent, in which it empties the outbox and downloads updates."""

from struct import pack

from fuzzymote_firmware.links.limits import REQUEST_ATTEMPT_COUNT, SEARCH_ATTEMPT_COUNT
from fuzzymote_math.port import const
from fuzzymote_math.protocol.frames import (
    AGAIN,
    DONE,
    FETCH,
    REPORT,
    TICKET_BYTES,
    sign_request,
    verify_reply,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterator
    from typing import Protocol

    from fuzzymote_firmware.clock import Clock
    from fuzzymote_firmware.config import ActiveConfig
    from fuzzymote_firmware.hardware import Hardware
    from fuzzymote_firmware.storage.outbox import Outbox
    from fuzzymote_firmware.updater import Updater
    from fuzzymote_math.protocol.frames import HmacKey

    class SessionListener(Protocol):
        """The callbacks of a session."""

        def synchronise_clock(self, time_ms: int) -> None:
            """Handle the `time_ms` in a reply from the parent."""

        def reserve_used_times(self) -> None:
            """Prepare for records to leave the outbox."""

        def apply_pending_update(self) -> bool:
            """Activate a downloaded update, now that the outbox is empty. Return True to be called again."""


_READY_POLL_INTERVAL_MS = const(50)
_FIRST_RETRY_DELAY_MS = const(2000)
# The retry delay grows to the length of a hop, or to this if a hop is shorter.
_MIN_RETRY_DELAY_LIMIT_MS = const(60000)
_NEVER_MS = 1 << 46  # over two thousand years
_NONCE_BYTES = const(4)
# The reply to a FETCH starts with the size of the blob.
_BLOB_SIZE_BYTES = const(4)


class ParentClient:
    """Sends `outbox` to the parent, with retries, and downloads the blobs that `updater` is missing."""

    def __init__(
        self,
        hardware: "Hardware",
        device_id: int,
        key: "HmacKey",
        clock: "Clock",
        config: "ActiveConfig",
        outbox: "Outbox",
        updater: "Updater",
        listener: "SessionListener",
    ) -> None:
        self._hardware = hardware
        self._device_id = device_id
        self._key = key
        self._clock = clock
        self._config = config
        self._outbox = outbox
        self._updater = updater
        self._listener = listener
        self._ticket = bytes(TICKET_BYTES)
        self._next_session_uptime_ms = 0
        self.session: Iterator[int] | None = None  # yields the milliseconds to wait
        self.retry_delay_ms = 0  # 0 unless the last session failed
        self.rejected_count = 0  # received frames that were not the expected reply

    def schedule_session(self, delay_ms: int) -> None:
        """Start a session after `delay_ms`, unless one is scheduled sooner."""
        uptime_ms = self._hardware.get_uptime_ms() + delay_ms
        self._next_session_uptime_ms = min(self._next_session_uptime_ms, uptime_ms)

    def run_step(self) -> int:
        """Start or continue a session if one is due, and return the milliseconds until the next step."""
        if self.session is None:
            wait_ms = self._next_session_uptime_ms - self._hardware.get_uptime_ms()
            if wait_ms > 0:
                return wait_ms
            self.session = self._run_session()
        for wait_ms in self.session:
            return wait_ms
        self.session = None
        return 0

    def save_state(self) -> "tuple[list[int], bytes]":
        """Return the state that must survive deep sleep."""
        return [self._next_session_uptime_ms, self.retry_delay_ms, self.rejected_count], self._ticket

    def restore_state(self, numbers: "list[int]", data: bytes) -> None:
        """Restore the `numbers` and `data` that `save_state` returned."""
        self._next_session_uptime_ms, self.retry_delay_ms, self.rejected_count = numbers
        self._ticket = data

    def _run_session(self) -> "Iterator[int]":
        hardware = self._hardware
        uplink = hardware.uplink
        uplink.open()
        deadline_ms = hardware.get_uptime_ms() + uplink.connect_timeout_ms
        while not uplink.is_ready() and hardware.get_uptime_ms() < deadline_ms:
            yield _READY_POLL_INTERVAL_MS
        has_succeeded = uplink.is_ready() and (yield from self._transfer_data())
        uplink.close()
        self._outbox.commit_buffer()
        self._next_session_uptime_ms = _NEVER_MS
        if has_succeeded and self._clock.is_synchronised:
            self.retry_delay_ms = 0
        else:
            # Each session costs battery, so a long outage is probed only about once a hop.
            max_delay_ms = max(self._config.hop_s * 1000, _MIN_RETRY_DELAY_LIMIT_MS)
            self.retry_delay_ms = min(self.retry_delay_ms * 4 or _FIRST_RETRY_DELAY_MS, max_delay_ms)
            self.schedule_session(self.retry_delay_ms + self._get_jitter_ms(self.retry_delay_ms // 4))
        if uplink.poll_interval_ms:
            self.schedule_session(uplink.poll_interval_ms)

    def _transfer_data(self) -> "Generator[int, None, bool]":
        """Send records and download blobs until none is left. Return False if a request fails."""
        outbox, blob_store = self._outbox, self._updater.blob_store
        has_reply = False
        while True:
            if not (has_reply and outbox.is_empty()):
                if payload := outbox.peek_payload():
                    self._listener.reserve_used_times()
                if (yield from self._send_request(REPORT, payload)) is None:
                    return False
                outbox.acknowledge_payload(payload)
                has_reply = True
            elif self._listener.apply_pending_update():
                yield 0
            elif blob_id := self._updater.find_missing_blob_id():
                payload = pack("<II", blob_id, blob_store.get_downloaded_size(blob_id))
                data = yield from self._send_request(FETCH, payload)
                if not data:
                    return False
                blob_size = int.from_bytes(data[:_BLOB_SIZE_BYTES], "little")
                try:
                    if not blob_store.append_chunk(blob_id, blob_size, data[_BLOB_SIZE_BYTES:]):
                        return False
                except OSError:
                    return False  # the flash is full until the outbox has drained
            else:
                return True

    def _send_request(self, verb: int, payload: bytes) -> "Generator[int, None, bytes | None]":
        """Send `payload` until the parent replies. Return the data of a DONE reply, and otherwise None."""
        hardware = self._hardware
        uplink = hardware.uplink
        remaining_attempt_count, signed_ticket = REQUEST_ATTEMPT_COUNT, b""
        while remaining_attempt_count:
            remaining_attempt_count -= 1
            if signed_ticket != self._ticket:
                signed_ticket, nonce = self._ticket, hardware.get_random_bytes(_NONCE_BYTES)
                request = sign_request(self._key, verb, self._device_id, nonce, signed_ticket, payload)
            uplink.send_frame(request)
            deadline_ms = (
                hardware.get_uptime_ms() + uplink.timeout_ms + self._get_jitter_ms(uplink.timeout_ms)
            )
            while True:
                frame = uplink.receive_frame()
                reply = None if frame is None else verify_reply(self._key, request, frame)
                wait_ms = deadline_ms - hardware.get_uptime_ms()
                self.rejected_count += frame is not None and reply is None
                if reply or wait_ms <= 0:
                    break
                yield wait_ms if frame is None else 0
            if reply:
                uplink.confirm_parent()
                status, self._ticket, time_ms, self._updater.target_ids, data = reply
                if time_ms:
                    self._listener.synchronise_clock(time_ms)
                if status != AGAIN:
                    return data if status == DONE else None
                remaining_attempt_count = remaining_attempt_count or 1
            elif not remaining_attempt_count and uplink.search_for_parent():
                remaining_attempt_count = SEARCH_ATTEMPT_COUNT
        return None

    def _get_jitter_ms(self, max_jitter_ms: int) -> int:
        """Return a random delay below `max_jitter_ms`, so that devices that collided do not collide again."""
        return max_jitter_ms * self._hardware.get_random_bytes(1)[0] >> 8
