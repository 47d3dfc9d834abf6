"""Physical quantities: their units and ranges, unit conversion, and inference from a column's name."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, cast

lazy import numpy as np
lazy from numpy.typing import ArrayLike, NDArray

from fuzzymote.errors import FuzzymoteError, format_suggestion


class Conversion(NamedTuple):
    """A linear unit conversion: `value * scale + offset`."""

    scale: float
    offset: float = 0.0


class Bounds(NamedTuple):
    """A closed range of values."""

    low: float
    high: float


class QuantityUnit(NamedTuple):
    """A key of `QUANTITIES` and the unit of a column's values. An empty `unit` is unknown."""

    quantity: str
    unit: str


@dataclass(frozen=True)
class Quantity:
    """A physical quantity. Its ranges and decimals are in the standard unit, the first key of `units`."""

    name: str
    units: dict[str, Conversion]  # from each unit to the standard unit
    clustering_range: Bounds  # ordinary conditions; the cluster radius is a fraction of it
    plausible_range: Bounds  # a reading outside it is a fault
    decimals: int
    low_adjective: str  # used in cluster names
    high_adjective: str
    is_clustered: bool = True

    @property
    def unit(self) -> str:
        """The standard unit."""
        return next(iter(self.units))


def _build_conversions(scales: dict[str, float]) -> dict[str, Conversion]:
    return {unit: Conversion(scale) for unit, scale in scales.items()}


_TEMPERATURE_UNITS = {"°C": Conversion(1.0), "°F": Conversion(5 / 9, -160 / 9), "K": Conversion(1.0, -273.15)}
_PERCENT_UNITS = _build_conversions({"%": 1, "fraction": 100})
_SPEED_UNITS = _build_conversions({"km/h": 1, "m/s": 3.6, "mph": 1.609344, "kn": 1.852})
_ANGLE_UNITS = _build_conversions({"°": 1})
_DEPTH_UNITS = _build_conversions({"mm": 1, "cm": 10, "in": 25.4})
_RAIN_RATE_UNITS = _build_conversions({"mm/h": 1, "in/h": 25.4})
_PRESSURE_UNITS = _build_conversions({"hPa": 1, "Pa": 0.01, "kPa": 10, "inHg": 33.86389, "mmHg": 1.333224})
_IRRADIANCE_UNITS = _build_conversions({"W/m²": 1})
_ILLUMINANCE_UNITS = _build_conversions({"lx": 1})
_GAS_UNITS = _build_conversions({"ppm": 1})
_PARTICULATE_UNITS = _build_conversions({"µg/m³": 1, "mg/m³": 1000})
_SIGNAL_UNITS = _build_conversions({"dBm": 1})
_VOLTAGE_UNITS = _build_conversions({"V": 1, "mV": 0.001})

QUANTITIES = {
    quantity.name: quantity
    for quantity in (
        Quantity("temperature", _TEMPERATURE_UNITS, Bounds(-15, 45), Bounds(-90, 85), 2, "cold", "hot"),
        Quantity("dew_point", _TEMPERATURE_UNITS, Bounds(-35, 30), Bounds(-90, 50), 2, "dry", "muggy"),
        Quantity("humidity", _PERCENT_UNITS, Bounds(0, 100), Bounds(0, 105), 1, "dry", "humid"),
        Quantity("wind_speed", _SPEED_UNITS, Bounds(0, 50), Bounds(0, 300), 1, "calm", "windy"),
        Quantity("wind_gust", _SPEED_UNITS, Bounds(0, 90), Bounds(0, 410), 1, "steady", "gusty"),
        # A direction is circular and a total is monotonic, so Euclidean distance suits neither.
        Quantity(
            "wind_direction", _ANGLE_UNITS, Bounds(0, 360), Bounds(0, 360), 0, "", "", is_clustered=False
        ),
        Quantity("rain", _DEPTH_UNITS, Bounds(0, 10), Bounds(0, 900), 2, "rainless", "rainy"),
        Quantity(
            "rain_total",
            _DEPTH_UNITS,
            Bounds(0, 100),
            Bounds(0, 100_000),
            2,
            "rainless",
            "rainy",
            is_clustered=False,
        ),
        Quantity("rain_rate", _RAIN_RATE_UNITS, Bounds(0, 20), Bounds(0, 900), 1, "rainless", "rainy"),
        Quantity(
            "pressure",
            _PRESSURE_UNITS,
            Bounds(950, 1050),
            Bounds(300, 1100),
            2,
            "low-pressure",
            "high-pressure",
        ),
        Quantity("radiation", _IRRADIANCE_UNITS, Bounds(0, 1200), Bounds(-1000, 2500), 1, "dark", "sunny"),
        Quantity("light", _ILLUMINANCE_UNITS, Bounds(0, 100_000), Bounds(0, 200_000), 1, "dark", "bright"),
        Quantity("soil_moisture", _PERCENT_UNITS, Bounds(0, 60), Bounds(0, 100), 1, "parched", "sodden"),
        Quantity("co2", _GAS_UNITS, Bounds(350, 2500), Bounds(0, 100_000), 0, "fresh", "stuffy"),
        Quantity("particulates", _PARTICULATE_UNITS, Bounds(0, 400), Bounds(0, 10_000), 1, "clear", "smoky"),
        Quantity("rssi", _SIGNAL_UNITS, Bounds(-100, -20), Bounds(-150, 20), 1, "weak", "strong"),
        Quantity(
            "voltage", _VOLTAGE_UNITS, Bounds(0, 5), Bounds(0, 60), 3, "flat", "charged", is_clustered=False
        ),
    )
}

_UNIT_ALIASES = {
    "°C": "c °c degc degreec degreesc celsius degreescelsius oc",
    "°F": "f °f degf degreef degreesf fahrenheit degreesfahrenheit",
    "K": "kelvin degk",
    "%": "%rh rh% pct percent procent prozent",
    "km/h": "kmh kph kmph km/hr km/u kmh-1",
    "m/s": "mps ms-1 m/sec meters/second metres/second",
    "mph": "mi/h miles/hour",
    "kn": "kt kts knot knots",
    "mm": "l/m2 millimeters millimetres",
    "in": "inch inches",
    "mm/h": "mm/hr mm/u mmh",
    "in/h": "in/hr",
    "hPa": "mb mbar millibar",
    "°": "deg degt degree degrees graden grad",
    "W/m²": "wm2 wm-2",
    "µg/m³": "ug/m3",
    "lx": "lux",
    "V": "volt volts",
}

# A name with one of these words is a statistic, a flag or a derived value, and matches no quantity.
_EXCLUDED_WORDS = (
    r"sd\d*|std|stdev|flag|qc|quality|status|count|id|chill|windchill|delta|diff|cpu|vapou?r|duration"
)
_RAIN_WORDS = r"(rain|precip|neerslag|regen|niederschlag|pluie)\w*|prec|prcp|pr|ppt|\w+rain(in|mm)?"
# The first match has priority, so that "wind direction" is not inferred to be a speed.
_NAME_PATTERNS = {
    "dew_point": r"dew|dewp|dewpt\w?|dewpoint|dauwpunt|taupunkt|rosee",
    "wind_direction": r"wd|wdir|winddir\w*|windrichting|windrichtung|direction|wind dir",
    "wind_gust": r"gusts?|gst|windgust\w*|rukwind|windstoot|windboe|boen?|rafales?",
    "wind_speed": r"wind|windspeed\w*|windsnelheid|windgeschwindigkeit|vent|ws|wspd|wspm|wnd",
    "rain_rate": (
        rf"({_RAIN_WORDS}) (rate|intensity)|rainrate\w*|(neerslag|niederschlags|regen)(intens|rate)\w*"
    ),
    "rain": _RAIN_WORDS,
    "soil_moisture": r"soil moisture|vwc|bodemvocht\w*|bodenfeuchte|humidite (du )?sol",
    "humidity": r"rh|relh|hum|humid\w*|relhum|\w*vochtigheid|\w*feuchte|\w*feuchtigkeit",
    "temperature": r"\w*temperat(ure|uur|ur)|temp[cf]?|tmp[cf]|air ?t[cf]?|airtemp|atmp|wtmp|tair|^ta?$",
    "pressure": r"pressure|press?|pression|baro\w*|bp|slp|mslp|luchtdruk|luftdruck",
    "radiation": r"radiation|irradiance|solarradiation|ghi|\w*straling|\w*strahlung|rayonnement",
    "light": r"lux|illuminance",
    "co2": r"e?co 2",
    "particulates": r"pm (1|10|25|2 5)|fijnstof|feinstaub",
    "rssi": r"rssi?|signal strength",
    "voltage": r"voltage|v?batt?v?|battery|batterij|batterie|spanning|spannung",
}
_RUNNING_TOTAL_PATTERN = re.compile(r"total|cum|som\b|summe|daily|today|counter")
# Units that identify the quantity of a column whose name is not recognised.
_QUANTITY_BY_UNIT = {
    "°C": "temperature",
    "°F": "temperature",
    "hPa": "pressure",
    "dBm": "rssi",
    "lx": "light",
}
# Names that imply a unit by convention: fuzzymote's own layout, and the Beijing air quality data set's.
_CONVENTIONAL_UNITS = {"wind": "km/h", "wspm": "m/s"}
# The plausible range ends at a sensor's limit, 85 °C, but air temperature does not stay above this.
_MAX_AIR_TEMPERATURE_C = 57


def _build_unit_key(text: str) -> str:
    return re.sub(r"[\s^_.()\[\]]", "", unicodedata.normalize("NFKC", text.replace("º", "°")).casefold())


_UNITS_BY_KEY = {
    _build_unit_key(unit): unit for quantity in QUANTITIES.values() for unit in quantity.units
} | {_build_unit_key(alias): unit for unit, aliases in _UNIT_ALIASES.items() for alias in aliases.split()}


def normalise_unit(unit: str) -> str | None:
    """Return the canonical spelling of `unit` ("°C" for "Deg C"), or None if it is unknown."""
    return _UNITS_BY_KEY.get(_build_unit_key(unit))


def normalise_words(name: str) -> str:
    """Return `name` as lower-case words without accents, separated by single spaces.

    "AirTC_Avg" becomes "air tc avg", and "Humidité2" becomes "humidite 2".
    """
    unaccented = "".join(
        char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char)
    )
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unaccented)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def _get_quantity(name: str) -> Quantity:
    if name not in QUANTITIES:
        raise FuzzymoteError(f"unknown quantity {name!r}; {format_suggestion(name, QUANTITIES)}")
    return QUANTITIES[name]


def _get_conversion_to_standard(quantity: str, unit: str) -> Conversion:
    units = _get_quantity(quantity).units
    if (canonical_unit := normalise_unit(unit)) not in units:
        raise FuzzymoteError(f"{unit!r} is not a unit of {quantity}; choose from {', '.join(units)}")
    return units[canonical_unit]


def convert[Values](values: Values, quantity: str, from_unit: str, to_unit: str) -> Values:
    """Convert `values` (a number, array or series) of `quantity` from `from_unit` to `to_unit`.

    Raise FuzzymoteError if the quantity or either unit is unknown or empty.
    """
    source = _get_conversion_to_standard(quantity, from_unit)
    target = _get_conversion_to_standard(quantity, to_unit)
    if source == target:
        return values
    return cast(Values, (cast(Any, values) * source.scale + source.offset - target.offset) / target.scale)


def to_standard_unit[Values](values: Values, quantity: str, unit: str) -> Values:
    """Convert `values` of `quantity` from `unit` to the standard unit. An empty `unit` is the standard."""
    return convert(values, quantity, unit, _get_quantity(quantity).unit) if unit else values


def get_conversion(quantity: str, from_unit: str, to_unit: str | None = None) -> Conversion:
    """Return the scale and offset that convert `quantity` from `from_unit` to `to_unit`.

    `to_unit` defaults to the standard unit. If any argument is empty, the conversion is the identity.
    """
    if not quantity or not from_unit or to_unit == "":
        return Conversion(1.0)
    to_unit = to_unit or _get_quantity(quantity).unit
    zero, one = (convert(value, quantity, from_unit, to_unit) for value in (0.0, 1.0))
    return Conversion(one - zero, zero)


def _convert_bounds(bounds: Bounds, quantity: str, unit: str) -> Bounds:
    """Convert `bounds` from the standard unit to `unit`, rounded to five significant digits."""
    standard_unit = QUANTITIES[quantity].unit
    converted = (convert(bound, quantity, standard_unit, unit or standard_unit) for bound in bounds)
    return Bounds(*(float(f"{bound:.5g}") for bound in converted))


def get_clustering_range(quantity: str, unit: str = "") -> Bounds:
    """Return the fixed range that scales `quantity` for clustering, in `unit` or else the standard unit."""
    return _convert_bounds(QUANTITIES[quantity].clustering_range, quantity, unit)


def get_plausible_range(quantity: str, unit: str = "") -> Bounds:
    """Return the range of valid readings of `quantity`, in `unit` or else the standard unit."""
    return _convert_bounds(QUANTITIES[quantity].plausible_range, quantity, unit)


def find_stated_unit(quantity: str, column_name: str, unit: str | None = None) -> str:
    """Return the unit of `quantity` that `unit` spells or, without `unit`, that `column_name` contains.

    Names such as "temp_f" and "WS_ms_Avg" contain a unit. Return "" if no unit of `quantity` is stated.
    """
    words = normalise_words(column_name).split()
    name_parts = [*map("/".join, pairwise(words)), *words[1:], *column_name.split("_")[1:]]
    name_parts += re.findall(r"(?:te?mp|\bt|airt|pt|rain|speed|gust)(c|f|in|mm|mph|kmh)\b", " ".join(words))
    for text in [unit] if unit else name_parts:
        # "ms" after a speed is m/s. "in" is inches only at the end of a name; elsewhere it is a preposition.
        candidate = "m/s" if text == "ms" else normalise_unit(text)
        if candidate in QUANTITIES[quantity].units and (unit or text != "in" or words[-1].endswith("in")):
            return candidate
    return ""


def describe_assumed_units(
    inferred_quantities: Mapping[str, QuantityUnit | None], stated_units: Mapping[str, str]
) -> list[str]:
    """Return one note that lists the columns whose unit was assumed, or no note if there are none.

    `inferred_quantities` holds results of `infer_quantity`. It and `stated_units` are keyed by column name.
    """
    assumptions = [
        f"{name} in {inferred.unit}"
        for name, inferred in inferred_quantities.items()
        if inferred
        and inferred.unit not in ("", "%")
        and len(QUANTITIES[inferred.quantity].units) > 1
        and not find_stated_unit(inferred.quantity, name, stated_units.get(name))
    ]
    return (
        [f"No unit is stated, so assumed: {', '.join(assumptions)} (--unit COL=UNIT)."] if assumptions else []
    )


def is_running_total(values: NDArray[np.float64]) -> bool:
    """Return whether rain `values`, in time order, are cumulative.

    A total rarely decreases from a positive value; per-sample amounts do so at the end of every shower.
    """
    differences = (values[1:] - values[:-1])[values[:-1] > 0]
    return bool(len(differences) >= 8 and (differences < 0).mean() < 0.15 and (differences > 0).any())


def _infer_unit(quantity: str, values: NDArray[np.float64]) -> str | None:
    """Return the first unit in which `values` are plausible, "" for a speed, or None if there is none."""
    units = QUANTITIES[quantity].units
    if not len(values):
        return "" if units is _SPEED_UNITS else QUANTITIES[quantity].unit
    low, high = np.quantile(values, [0.1, 0.9], method="nearest")
    if units is _SPEED_UNITS:
        return "" if low >= 0 else None  # negative values indicate a vector component, not a speed
    if units is _PERCENT_UNITS and low > 0 and values.max() <= 1:
        return "fraction"
    if quantity == "voltage" and 30 < high <= 100:
        return None  # could equally be a battery's charge in percent
    for unit in units:
        plausible = get_plausible_range(quantity, unit)
        if plausible.low <= low and high <= (_MAX_AIR_TEMPERATURE_C if unit == "°C" else plausible.high):
            return unit
    return None


def _match_quantity(column_name: str, unit: str | None) -> str | None:
    """Return the first quantity that matches `column_name` and accepts `unit`."""
    words = normalise_words(column_name)
    if re.search(rf"\b({_EXCLUDED_WORDS})\b", words):
        return None
    matches = [name for name, pattern in _NAME_PATTERNS.items() if re.search(rf"\b({pattern})\b", words)]
    if "rain" in matches:
        matches.append("rain_rate")
    if unit and not matches:
        return _QUANTITY_BY_UNIT.get(normalise_unit(unit) or "")
    return next((name for name in matches if not unit or find_stated_unit(name, column_name, unit)), None)


def infer_quantity(column_name: str, unit: str | None = None, values: ArrayLike = ()) -> QuantityUnit | None:
    """Infer a column's quantity and unit from `column_name`, its stated `unit` and its `values`.

    Return None if the column is not recognised. Without a stated unit the standard unit is assumed, unless
    `values` are implausible in it. Values do not identify the unit of a speed, which is then "" (unknown).

    >>> infer_quantity("Luchtdruk", "", [101739, 101731])
    QuantityUnit(quantity='pressure', unit='Pa')
    """
    quantity = _match_quantity(column_name, unit)
    if quantity is None:
        return None
    words = normalise_words(column_name)
    numbers = np.asarray(values, dtype=np.float64).ravel()
    numbers = numbers[np.isfinite(numbers)]
    if quantity == "rain" and not unit and find_stated_unit("rain_rate", column_name):
        quantity = "rain_rate"
    elif quantity == "rain" and (_RUNNING_TOTAL_PATTERN.search(words) or is_running_total(numbers)):
        quantity = "rain_total"
    if known_unit := find_stated_unit(quantity, column_name, unit) or _CONVENTIONAL_UNITS.get(words):
        return QuantityUnit(quantity, known_unit)
    # A column named "t" is either time or temperature, and time never decreases.
    if words == "t" and (np.diff(numbers) >= 0).all():
        return None
    inferred_unit = _infer_unit(quantity, numbers)
    return None if inferred_unit is None else QuantityUnit(quantity, inferred_unit)
