"""The site time that the host sends to devices."""

import time
from collections.abc import Callable

from fuzzymote.site.config import Site
from fuzzymote.site.store import Store

# The furthest that a sleeping device's clock runs ahead. Following a lead this small would make
# the host and its devices advance each other's clocks without limit.
_MAX_DRIFT_S = 900


class HostClock:
    """The system time, made monotonic even across the restart of a host with no battery-backed clock."""

    def __init__(
        self,
        site: Site,
        store: Store,
        get_system_time_s: Callable[[], float] = time.time,
        get_monotonic_time_s: Callable[[], float] = time.monotonic,
    ) -> None:
        self._get_system_time_s = get_system_time_s
        self._get_monotonic_time_s = get_monotonic_time_s
        self._epoch_s = site.epoch.timestamp()
        min_time_s = 0 if store.is_simulated else store.get_clock_floor(_MAX_DRIFT_S)
        # Site time minus monotonic time. It never decreases.
        self._offset_s = min_time_s + 1 - get_monotonic_time_s()
        self._direct_device_count = len(site.get_members(""))
        self._device_offsets_s: dict[int, float] = {}

    @property
    def system_lag_s(self) -> float:
        """How far the system clock is behind the time that is sent to devices."""
        return self.get_time_ms() / 1000 - (self._get_system_time_s() - self._epoch_s)

    def get_time_ms(self) -> int:
        """Return the milliseconds since the site's epoch."""
        system_time_s = self._get_system_time_s() - self._epoch_s
        monotonic_time_s = self._get_monotonic_time_s()
        self._offset_s = max(self._offset_s, system_time_s - monotonic_time_s)
        return int(1000 * (self._offset_s + monotonic_time_s))

    def record_device_time(self, device_id: int, device_time_s: int) -> None:
        """Record that the clock of `device_id`, which reports to the host, has reached `device_time_s`.

        The host's clock advances to the latest time that a majority of those devices have reached.
        """
        device_offset_s = device_time_s + 1 - self._get_monotonic_time_s()
        if device_offset_s > self._offset_s + _MAX_DRIFT_S:
            self._device_offsets_s[device_id] = device_offset_s
            later_offsets_s = sorted(
                (offset_s for offset_s in self._device_offsets_s.values() if offset_s > self._offset_s),
                reverse=True,
            )
            majority_index = self._direct_device_count // 2
            if len(later_offsets_s) > majority_index:
                self._offset_s = later_offsets_s[majority_index]
