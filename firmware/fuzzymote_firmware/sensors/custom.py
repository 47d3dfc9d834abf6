"""A user's own function, from a file that `flash` installs beside this one."""

# /// sensors
# [custom]
# keys.file = { kind = "file" }
# keys.function = { kind = "function", default = "read" }
# listed = "channel"
# outputs = [{ name = "value", quantity = "" }]
# ///

from fuzzymote_firmware.sensors import Driver, import_sensor_module


class Sensor(Driver):
    """A user's function that returns one value for each channel."""

    def open(self) -> None:
        """Import the function."""
        self._function = getattr(import_sensor_module(self.options["file"]), self.options["function"])

    def read(self) -> "list[float | None]":
        """Return the function's values. Raise ValueError unless there is one for each channel."""
        values, channel_count = self._function(), len(self.options["names"])
        if not isinstance(values, (tuple, list)):
            values = [None] * channel_count if values is None else [values]
        if len(values) != channel_count:
            raise ValueError("%d values for %d channels" % (len(values), channel_count))
        return [value if value is None else float(value) for value in values]
