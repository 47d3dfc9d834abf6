"""Fire danger indices and classes for each station and day."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.fire import canadian, mcarthur
from fuzzymote.fire.canadian import DEFAULT_START_CODES, SPIN_UP_DAYS, STANDARD_LATITUDE, Floats
from fuzzymote.quantities import QUANTITIES

DISCLAIMER = "These are indices, not official warnings."

# The lower bound of each danger class.
FWI_CLASSES = {"low": 0, "moderate": 5, "high": 10, "very high": 20, "extreme": 30}
FFDI_CLASSES = {
    "low-moderate": 0,
    "high": 12,
    "very high": 25,
    "severe": 50,
    "extreme": 75,
    "catastrophic": 100,
}

# The quantity of each column of daily weather.
WEATHER_QUANTITIES = {"temp": "temperature", "rh": "humidity", "wind": "wind_speed", "rain": "rain"}

_MAX_START_CODES = {"ffmc": 101, "dmc": 1000, "dc": 3000}


class Codes(NamedTuple):
    """The moisture codes on the day before the first. A code that is None takes its spring default."""

    ffmc: float | None = None
    dmc: float | None = None
    dc: float | None = None


def _build_initial_state(codes: Codes) -> tuple[float, ...]:
    """Return FFMC, DMC, DC and the number of provisional days, which is 0 if DMC and DC are both known."""
    for name, code in codes._asdict().items():
        if code is not None and not 0 <= code <= _MAX_START_CODES[name]:
            raise FuzzymoteError(
                f"{name.upper()} cannot start at {code:g}; give 0 to {_MAX_START_CODES[name]}"
            )
    values = (
        default if code is None else code for code, default in zip(codes, DEFAULT_START_CODES, strict=True)
    )
    return (*values, SPIN_UP_DAYS if codes.dmc is None or codes.dc is None else 0)


def classify_danger(values: ArrayLike, classes: Mapping[str, int] = FWI_CLASSES) -> pd.Categorical[str]:
    """Return the class of each index in `values`, or null for NaN. `classes` has the lower bounds by name."""
    numbers = np.atleast_1d(np.asarray(values, np.float64))
    codes = np.where(np.isnan(numbers), -1, np.searchsorted(list(classes.values()), numbers, "right") - 1)
    return pd.Categorical.from_codes(codes, pd.Index(list(classes)), ordered=True)


def borrow_wind_and_rain(weather: pd.DataFrame, neighbours: Mapping[str, str]) -> pd.DataFrame:
    """Return daily `weather` with each station's missing wind and rain filled from its entry in `neighbours`.

    Raise FuzzymoteError if `neighbours` names a station that is not in `weather`.
    """
    stations = list(weather["station"].unique())
    for name in (*neighbours, *neighbours.values()):
        if name not in stations:
            raise FuzzymoteError(f"there is no station {name!r}; {format_suggestion(name, stations)}")
    neighbour_keys = weather[["date"]].assign(station=weather["station"].map(dict(neighbours)).astype("str"))
    neighbour_weather = neighbour_keys.merge(weather, on=["station", "date"], how="left").set_axis(
        weather.index
    )
    return weather.assign(
        wind=weather["wind"].fillna(neighbour_weather["wind"]),
        rain=weather["rain"].fillna(neighbour_weather["rain"]),
    )


def _resolve_latitudes(latitude: float | Mapping[str, float], station_names: pd.Index) -> Floats:
    latitudes = np.array(
        [
            latitude.get(name, STANDARD_LATITUDE) if isinstance(latitude, Mapping) else latitude
            for name in station_names
        ]
    )
    if len(invalid_latitudes := latitudes[~(abs(latitudes) <= 90)]):
        raise FuzzymoteError(
            f"latitude {invalid_latitudes[0]:g} is outside -90 to 90; are latitude and longitude swapped?"
        )
    return latitudes


def rate(
    weather: pd.DataFrame,
    latitude: float | Mapping[str, float] = STANDARD_LATITUDE,
    start: Codes | Mapping[str, Codes] | None = None,
    drought_factor: float | None = None,
) -> pd.DataFrame:
    """Return daily `weather` sorted by station and date, with its fire danger indices added.

    `weather` has date, temp (°C), rh (%), wind (km/h at 10 m), rain (mm) and, for several stations, station.
    `latitude` sets the day length and `start` the initial codes; either may be a mapping by station.
    `drought_factor` overrides the one computed for the FFDI.

    The added columns are ffmc, dmc, dc, isi, bui, fwi, danger, provisional, drought_factor, ffdi and
    ffdi_danger. A day with a missing or implausible value is unrated, and leaves the codes unchanged.
    Raise FuzzymoteError for a duplicate date, or for a latitude or start code that is out of range.
    """
    stations, station_names = pd.factorize(weather.get("station", pd.Series("", weather.index)), sort=True)
    dates = weather["date"].to_numpy("M8[D]")
    order = np.lexsort((dates, stations))
    weather, stations, dates = weather.take(order).reset_index(drop=True), stations[order], dates[order]
    if len(duplicate_rows := np.flatnonzero((np.diff(stations) == 0) & (dates[1:] == dates[:-1]))):
        raise FuzzymoteError(
            f"date {dates[duplicate_rows[0]]} occurs twice; remove one, or name the stations"
        )
    values = weather[list(WEATHER_QUANTITIES)].to_numpy(np.float64).T
    low, high = np.array([QUANTITIES[name].plausible_range for name in WEATHER_QUANTITIES.values()]).T[
        :, :, None
    ]
    is_valid = ((values >= low) & (values <= high)).all(axis=0) & ~np.isnat(dates)
    values, stations, dates = np.ascontiguousarray(values[:, is_valid]), stations[is_valid], dates[is_valid]
    temp, rh, wind, rain = values
    np.minimum(rh, 100, out=rh)

    is_station_start = np.diff(stations, prepend=-2) != 0
    day_numbers = dates.astype(np.int64)
    gap_days = np.where(is_station_start, -1, np.diff(day_numbers, prepend=0) - 1)
    latitudes = _resolve_latitudes(latitude, station_names)[stations]
    start_codes = [
        (start.get(name) if isinstance(start, Mapping) else start) or Codes() for name in station_names
    ]
    initial_states = np.array(
        [_build_initial_state(start_codes[station]) for station in stations[is_station_start]], np.float64
    ).reshape(-1, 4)
    month_indices = dates.astype("M8[M]").astype(np.int64) % 12
    codes = canadian.compute_moisture_codes(values, month_indices, latitudes, gap_days, initial_states)
    isi, bui = canadian.compute_isi(codes.ffmc, wind), canadian.compute_bui(codes.dmc, codes.dc)
    drought_factors = (
        mcarthur.compute_drought_factors(codes.dc, rain, day_numbers, is_station_start)
        if drought_factor is None
        else drought_factor
    )

    def build_column(valid_day_values: ArrayLike) -> Floats:
        column = np.full(len(weather), np.nan)
        column[is_valid] = valid_day_values
        return column

    fwi = build_column(canadian.compute_fwi(isi, bui))
    ffdi = build_column(mcarthur.compute_ffdi(temp, rh, wind, drought_factors))
    return weather.assign(
        ffmc=build_column(codes.ffmc),
        dmc=build_column(codes.dmc),
        dc=build_column(codes.dc),
        isi=build_column(isi),
        bui=build_column(bui),
        fwi=fwi,
        danger=classify_danger(fwi),
        provisional=(build_column(codes.is_provisional) == 1)
        | (is_valid & weather.get("rain_partial", False)),
        drought_factor=build_column(drought_factors),
        ffdi=ffdi,
        ffdi_danger=classify_danger(ffdi, FFDI_CLASSES),
    )
