"""The [fire] table of site.toml."""

from datetime import date
from typing import Annotated

from msgspec import Meta, Struct

# The roles of channels in a fire rating, and the quantities that can fill each, in order of preference.
WEATHER_ROLES = {
    "temperature": ("temperature",),
    "humidity": ("humidity", "dew_point"),
    "wind": ("wind_speed",),
    "rain": ("rain", "rain_total", "rain_rate"),
}


class FireSection(Struct, frozen=True):
    """The settings for rating fire danger."""

    wind_height: Annotated[float, Meta(ge=0.5, le=200)] = 10  # metres
    since: date | None = None  # the first day rated; the three codes are those of the day before
    ffmc: Annotated[float, Meta(ge=0, le=101)] | None = None
    dmc: Annotated[float, Meta(ge=0, le=1000)] | None = None
    dc: Annotated[float, Meta(ge=0, le=3000)] | None = None
    drought_factor: Annotated[float, Meta(ge=0, le=10)] | None = None
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None  # for stations without one
    borrow: dict[str, str] = {}
    # The channel for each role, if several measure the same quantity.
    temperature: str = ""
    humidity: str = ""
    wind: str = ""
    rain: str = ""
