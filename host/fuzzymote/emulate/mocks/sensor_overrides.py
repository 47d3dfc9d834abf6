"""Replacements for the firmware's sensors, which replay a recording or stop sampling at a set time."""

import sys

from emulator_rpc import call_emulator
from micropython import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SENSORS_PACKAGE = const("fuzzymote_firmware.sensors")
_NO_SAMPLE = const(-1)


class RecordedSensors:
    """A replacement for the sensors package, and its `Sensors`, that reads a recording from the emulator."""

    def __init__(self, has_recording: bool) -> None:
        self._has_recording = has_recording
        sys.modules[_SENSORS_PACKAGE] = self  # type: ignore[assignment]

    def open_sensors(self, settings: object, radio: object) -> object:
        """Return this object, or None if the device has no recording. `settings` and `radio` are ignored."""
        return self if self._has_recording else None

    def get_next_sample_time_s(self, time_s: int, period_s: int) -> "Any":
        """Return the recording's first sample time after `time_s`, for the sample period `period_s`."""
        return call_emulator("get_next_sample_time", time_s, period_s)

    def start_conversions(self) -> int:
        """Return 0: a recorded sample needs no conversion time."""
        return 0

    def read(self, time_s: int, counts: "list[int]") -> int:
        """Copy the sample at `time_s` into `counts` and return 0, or return -1 if there is none."""
        recorded_counts = call_emulator("read_recorded_sample", time_s)
        if not recorded_counts:
            return _NO_SAMPLE
        counts[:] = recorded_counts
        return 0

    def read_battery_mv(self) -> int:
        """Return 0, which means unknown."""
        return 0


class TimeLimitedSensors:
    """A wrapper of the board's own drivers that takes no sample at or after `end_time_s`."""

    def __init__(self, end_time_s: int) -> None:
        self._end_time_s = end_time_s
        __import__(_SENSORS_PACKAGE)
        package = sys.modules[_SENSORS_PACKAGE]
        self._open_real_sensors, package.open_sensors = package.open_sensors, self._open_sensors

    def _open_sensors(self, settings: object, radio: object) -> object:
        self._sensors = self._open_real_sensors(settings, radio)
        return self._sensors and self

    def read(self, time_s: int, counts: "list[int]") -> "Any":
        """Read the drivers into `counts`, or return -1 if `time_s` has reached the end time."""
        return _NO_SAMPLE if (time_s or 0) >= self._end_time_s else self._sensors.read(time_s, counts)

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._sensors, name)
