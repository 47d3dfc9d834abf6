"""The schema of the settings JSON that the host writes and a device reads.

Types only: this file is never flashed. Times and durations are in seconds, unless a key names its unit.
A tuple is a JSON array, which a device decodes as a list.
"""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

# Device id, key generation, settings id and model id; `settings.MEMBER_*` are the indices.
Member = tuple[int, int, int, int]
# Device id and channel name.
JointInput = tuple[int, str]
# The keys of a sensor's type, with `type` and `driver`.
SensorOptions = dict[str, Any]
# Index in the driver's values, channel index, scale, offset, minimum and maximum valid value, and the count
# that stands for no reading.
SensorOutput = tuple[int, int, float, float, float, float, int]
SensorEntry = tuple[SensorOptions, list[SensorOutput]]


class SchemeSettings(TypedDict):
    """The site-wide settings that give a record its meaning."""

    channels: Sequence[str]
    decimals: Sequence[int]
    quantities: Sequence[str]
    units: Sequence[str]
    clustered: Sequence[int]  # indices in `channels`
    lows: Sequence[int]  # the range of each clustered channel, in counts
    highs: Sequence[int]
    window: int
    hop: int
    tuning: Sequence[int]  # the arguments of `SubfcmParameters`
    drift: int  # in thousandths of the radius
    id: int


class SensorSettings(TypedDict):
    """The part of a device's settings that its sensors need."""

    sensors: list[SensorEntry]


class DeviceSettings(SensorSettings):
    """The settings of one device. Only a head has `forward_until` and `members`."""

    version: int
    scheme: SchemeSettings
    period: int  # between samples
    grace: int  # from the end of a hop until a head closes it
    round_ms: int  # the interval over which one parent's nodes spread their reports
    jumps: list[int]  # for each channel, the change in counts that is reported at once; 0 for none
    sleep: str  # "none", "light" or "deep"
    send_centres: bool
    live_until: int  # samples before this time are reported at once
    pull: int  # changes whenever the host requests the device's model
    joint: dict[str, JointInput]  # by the name of the model's input
    forward_until: NotRequired[int]  # readings before this time are forwarded to the host
    members: NotRequired[list[Member]]
