"""Reads the sensors that the settings list. The host has already resolved channels, units and calibration.

Each other module here is one driver: a subclass of `Driver` named `Sensor`, below a `/// sensors` comment
that tells the host which types and keys it offers. docs/sensors.md shows how to add one.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableSequence, Sequence
    from typing import Any

    from fuzzymote_firmware.links.espnow import Radio
    from fuzzymote_math.protocol.settings_schema import SensorOptions, SensorOutput, SensorSettings


class Driver:
    """The base of all drivers. Any exception is a failed read: the driver is closed, and later opened again.

    `read` returns one value for each output, where None is a missing reading but no fault. The other methods
    are optional. `start` begins a conversion, possibly replacing an unread one, and returns its duration in
    milliseconds. `resume` is called whenever settings are applied, which may leave the driver open.
    """

    options: "SensorOptions"
    radio: "Radio"

    def open(self) -> "Any":
        """Do nothing; the default for each of a driver's methods."""

    resume = start = read = close = open


class SensorSlot:
    """One entry of a device's `sensors`, whose driver is opened on demand with `options` and `radio`."""

    driver: "Driver | None" = None
    fault: "Exception | None" = None  # why the latest sample failed
    outputs: "list[SensorOutput]"

    def __init__(self, options: "SensorOptions", radio: "Radio") -> None:
        self.options, self.radio = options, radio

    def call_driver(self, method_name: str) -> "Any":
        """Return the result of the driver's `method_name`. On an exception, set `fault` and close it."""
        try:
            if not self.driver:
                driver = import_sensor_module(self.options["driver"]).Sensor()
                driver.options, driver.radio = self.options, self.radio
                driver.open()
                self.driver = driver
            return getattr(self.driver, method_name)()
        except Exception as error:
            self.fault = error
            if self.driver:
                self.driver.close()
            self.driver = None


class SensorSet:
    """The `Sensors` of a real board."""

    slots: "Sequence[SensorSlot]" = ()

    def get_next_sample_time_s(self, time_s: int, period_s: int) -> int:
        """Return the first multiple of `period_s` after `time_s`."""
        return (time_s // period_s + 1) * period_s

    def start_conversions(self) -> int:
        """Start each sensor's conversion, and return the duration of the longest in milliseconds."""
        wait_ms = 0
        for slot in self.slots:
            slot.fault = None
            wait_ms = max(wait_ms, slot.call_driver("start") or 0)
        return wait_ms

    def read(self, time_s: "int | None", counts: "MutableSequence[int]") -> int:
        """Fill in `counts`. Return the number of failed sensors, or -1 if no sensor feeds a channel."""
        failed_count, has_outputs = 0, False
        for slot in self.slots:
            values: Any = not slot.fault and slot.call_driver("read")
            for value_index, channel_index, scale, offset, min_value, max_value, absent_count in slot.outputs:
                has_outputs = True
                if not values:
                    break
                value = values[value_index]
                if value is None:
                    counts[channel_index] = absent_count
                elif min_value <= value <= max_value:
                    counts[channel_index] = round(value * scale + offset)
                else:
                    slot.fault = ValueError("%s is out of range" % value)
            failed_count += bool(slot.fault)
        return failed_count if has_outputs else -1

    def read_battery_mv(self) -> int:
        """Return the voltage from the first battery sensor that can be read, or 0."""
        for slot in self.slots:
            if (calibration := slot.options.get("millivolts")) and (values := slot.call_driver("read")):
                scale, offset_mv = calibration
                return max(0, int(values[0] * scale + offset_mv + 0.5))
        return 0


_sensor_set = SensorSet()


def import_sensor_module(name: str) -> "Any":
    """Import and return the module `name` of this package."""
    return __import__(__name__ + "." + name, None, None, ("*",))


def open_sensors(settings: "SensorSettings", radio: "Radio") -> "SensorSet | None":
    """Return the sensors that `settings` lists, or None. Raise ValueError if a driver is not installed.

    A sensor with unchanged options stays open, so that new settings lose no pulses. Drivers may use `radio`.
    """
    slots = []
    for options, outputs in settings["sensors"]:
        for slot in _sensor_set.slots:
            if slot.options == options:
                break
        else:
            slot = SensorSlot(options, radio)
        slot.outputs = outputs
        slots.append(slot)
    for slot in _sensor_set.slots:
        if slot not in slots:
            slot.call_driver("close")
    _sensor_set.slots = slots
    for slot in slots:
        slot.call_driver("resume")
        # An ImportError for a module of this package, as opposed to a library that a user's file imports.
        if "named '" + __name__ in str(slot.fault):
            raise ValueError("no %s driver; flash this board again" % slot.options["type"])
    return _sensor_set if slots else None
