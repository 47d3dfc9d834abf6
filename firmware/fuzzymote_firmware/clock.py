"""The site's time, as last received from the parent."""

from fuzzymote_firmware.storage.file_names import UNUSED_TIME_FILE
from fuzzymote_math.protocol.varints import decode_varints, encode_varints

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fuzzymote_firmware.hardware import Storage

DAY_S = 86400


class Clock:
    """The uptime until it is synchronised, and from then on the time since the site's epoch."""

    def __init__(self, get_uptime_ms: "Callable[[], int]", storage: "Storage") -> None:
        self._get_uptime_ms = get_uptime_ms
        self._storage = storage
        self.is_synchronised = False
        self.offset_ms = 0  # the site's time minus the uptime
        self._last_set_uptime_ms = 0
        self._unused_time_s = sum(decode_varints(storage.read(UNUSED_TIME_FILE)))

    def get_time_ms(self) -> int:
        """Return the site's time, or the uptime if the clock is not synchronised."""
        return self._get_uptime_ms() + self.offset_ms

    def set_time(self, time_ms: int) -> None:
        """Set the clock to `time_ms`, or as close to it as avoids reusing a time."""
        uptime_ms = self._get_uptime_ms()
        if self.is_synchronised:
            # Sample times only increase, so a step back would suspend sampling for as long. Limited to
            # the drift of a sleeping clock, a parent with the wrong time costs no sample.
            max_step_ms = (uptime_ms - self._last_set_uptime_ms) // 32
            min_time_ms = uptime_ms + self.offset_ms - max_step_ms
        else:
            if self._unused_time_s - time_ms // 1000 > DAY_S:
                self._unused_time_s = 0  # this far ahead, it was the device's time that was wrong
            min_time_ms = 1000 * self._unused_time_s
        self.offset_ms = max(time_ms, min_time_ms) - uptime_ms
        self.is_synchronised, self._last_set_uptime_ms = True, uptime_ms

    def reserve_times(self, last_used_time_s: int) -> None:
        """Record on flash that times up to `last_used_time_s` must not be used again after a restart."""
        if self.is_synchronised and last_used_time_s >= self._unused_time_s:
            self._unused_time_s = last_used_time_s + 1
            try:
                self._storage.replace_file(UNUSED_TIME_FILE, encode_varints([self._unused_time_s]))
            except OSError:
                pass

    def save_state(self) -> "tuple[list[int], bytes]":
        """Return the state that must survive deep sleep."""
        return [int(self.is_synchronised), self.offset_ms, self._last_set_uptime_ms], b""

    def restore_state(self, numbers: "list[int]", data: bytes) -> None:
        """Restore the `numbers` and `data` that `save_state` returned."""
        is_synchronised, self.offset_ms, self._last_set_uptime_ms = numbers
        self.is_synchronised = bool(is_synchronised)
