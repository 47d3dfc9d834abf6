"""Each station's daily fire danger, computed from its digests."""

import datetime as dt
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fuzzymote.fire import daily, ratings
from fuzzymote.fire.canadian import STANDARD_LATITUDE
from fuzzymote.quantities import QUANTITIES
from fuzzymote.site.config import Site
from fuzzymote.site.history.digest_table import FROZEN, DigestTable
from fuzzymote.site.history.time_columns import to_site_times, to_utc_times

# The start values apply only to stations whose first complete day is at most this late.
_MAX_START_DELAY = pd.Timedelta(days=3)
_DAY_S = 86_400
# A reading counts as the noon reading for this long after noon.
_NOON_TOLERANCE_S = 2 * 3600
# No time zone is more degrees of longitude than this from its meridian.
_MAX_MERIDIAN_DISTANCE_DEGREES = 50
_NOON_COLUMNS = ["temp", "rh", "wind"]
_RATING_COLUMNS = ["ffmc", "dmc", "dc", "isi", "bui", "fwi", "danger", "ffdi", "ffdi_danger"]
_COLUMN_LABELS = {"temp": "temperature", "rh": "humidity", "wind": "wind", "rain": "rain"}


@dataclass
class SiteDanger:
    """A site's fire ratings, with notes on their limits.

    `days` is the result of `ratings.rate`, plus `noon` (a site time) and `why` (why a day is unrated).
    `channels` names the channels of temperature, humidity, wind and rain. Both are empty if not rated.
    """

    days: pd.DataFrame | None = None
    channels: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def rate_stations(site: Site, table: DigestTable) -> SiteDanger:
    """Rate each station and day in `table`, the digests of `site`.

    The values equal those of `fwi` on the same readings, except that a day with a frozen noon is unrated.
    """
    candidates = site.find_weather_channels()
    if not (candidates["temperature"] and candidates["humidity"]):
        return SiteDanger()
    if reason := _find_unrated_reason(site, candidates):
        return SiteDanger(notes=[f"Not rated: {reason}."])
    channel_names = [name for (name,) in candidates.values()]
    recorded_weather = pd.DataFrame()
    if len(table.hop_starts):
        recorded_weather = _compute_daily_weather(site, table, channel_names, include_frozen=True)
    if recorded_weather.empty:
        return SiteDanger(notes=["Fire danger is rated at noon, once there are 24 hours of readings."])
    if len(recorded_weather["date"].unique()) > 2 and recorded_weather["temp"].isna().all():
        advice = "`fuzzymote fwi` rates a file of daily values"
        return SiteDanger(notes=[f"Not rated: no temperature was read around noon; {advice}."])
    valid_weather = recorded_weather
    if table.states.any():
        keys = ["station", "date"]
        unfrozen_weather = _compute_daily_weather(site, table, channel_names, include_frozen=False)
        valid_weather = recorded_weather[keys].merge(unfrozen_weather, how="left", on=keys)
        valid_weather["rain_partial"] = valid_weather["rain_partial"].fillna(False).astype(bool)
    days, is_unrated = _rate_valid_days(site, valid_weather, recorded_weather)
    utc_offset = daily.get_standard_offset(site.zone, days["date"].max().year)
    days["noon"] = to_site_times(site, days["date"] + (dt.timedelta(hours=12) - utc_offset))
    noon_channels = [name for role, (name,) in candidates.items() if role != "rain"]
    uncertain_noons = _find_uncertain_noons(site, table, noon_channels, int(days["noon"].iloc[0]))
    is_uncertain = pd.MultiIndex.from_frame(days[["station", "noon"]]).isin(uncertain_noons)
    days["provisional"] |= is_uncertain & ~is_unrated
    return SiteDanger(days, channel_names, _build_notes(site, days, utc_offset))


def _find_unrated_reason(site: Site, candidates: dict[str, list[str]]) -> str | None:
    """Return why `candidates`, the channel names by role, do not allow a rating; None if they do."""
    if missing_roles := [role for role, names in candidates.items() if not names]:
        return f"the site has no channel of {' or '.join(missing_roles)}"
    for role, names in candidates.items():
        if len(names) > 1:
            return f"{role} could be {' or '.join(names)}; choose one with `{role}` under [fire] in site.toml"
    (wind_channel,) = candidates["wind"]
    if not site.channels[wind_channel].unit:
        # Reading m/s as km/h would severely understate the danger.
        return f'{wind_channel} states no unit; give it unit = "km/h", or m/s, mph or kn, in site.toml'
    return None


def _rate_valid_days(
    site: Site, valid_weather: pd.DataFrame, recorded_weather: pd.DataFrame
) -> tuple[pd.DataFrame, pd.Series[bool]]:
    """Return the ratings, blank on the days that `valid_weather` lacks, and a mask of those days."""
    valid_weather = _fill_borrowed_weather(site, valid_weather)
    # A frozen day's weather is still the best estimate with which to carry the moisture codes across it.
    fallback_weather = _fill_borrowed_weather(site, recorded_weather)
    fallback_columns = {column: fallback_weather[column] for column in ratings.WEATHER_QUANTITIES}
    days = _rate_days(site, valid_weather.fillna(fallback_columns))
    strict_days = _rate_days(site, valid_weather)
    is_missing = strict_days[list(ratings.WEATHER_QUANTITIES)].isna().assign(rain=days["rain"].isna())
    is_unrated = is_missing[_NOON_COLUMNS].any(axis=1) | days["fwi"].isna()
    is_provisional = days["provisional"] | strict_days["provisional"] | strict_days["fwi"].isna()
    days["provisional"] = is_provisional & ~is_unrated
    days.loc[is_unrated, _RATING_COLUMNS] = np.nan
    days["why"] = ""
    days.loc[is_unrated, "why"] = [
        "no usable reading of "
        + (", ".join(_COLUMN_LABELS[column] for column in is_missing.columns[mask]) or "the weather")
        for mask in is_missing[is_unrated].to_numpy()
    ]
    return days, is_unrated


def _find_uncertain_noons(
    site: Site, table: DigestTable, channel_names: list[str], reference_noon: int
) -> list[tuple[str, int]]:
    """Return the stations and noons whose hop lacks so many readings that its first may be too late.

    A digest does not hold the time of each channel's first reading.
    """
    channel_indices = [list(site.channels).index(name) for name in channel_names]
    min_counts = table.statistics["count"][:, channel_indices].min(axis=1)
    noons = table.first_times - (table.first_times - reference_noon) % _DAY_S
    deadlines = noons + _NOON_TOLERANCE_S
    max_first_times = table.last_times - (min_counts - 1) * table.sample_periods_s[table.station_indices]
    is_uncertain = (table.first_times < deadlines) & (max_first_times >= deadlines) & (min_counts > 0)
    return [
        (table.stations[table.station_indices[row_index]], int(noons[row_index]))
        for row_index in np.flatnonzero(is_uncertain)
    ]


def _compute_daily_weather(
    site: Site, table: DigestTable, channel_names: list[str], include_frozen: bool
) -> pd.DataFrame:
    """Return the weather by station and day. `daily` drops implausible readings, as it does for `fwi`."""
    key_columns = {
        "station": pd.Categorical.from_codes(table.station_indices, pd.Index(table.stations)).astype("str"),
        "start": to_utc_times(site, table.first_times),
        "end": to_utc_times(site, table.last_times + 1),
    }
    summaries, units = {}, {}
    for name in channel_names:
        channel_index, channel = list(site.channels).index(name), site.channels[name]
        columns = {
            statistic: values[:, channel_index].copy() for statistic, values in table.statistics.items()
        }
        is_frozen = table.states[:, channel_index] == FROZEN
        if include_frozen:
            # Frozen rain is always dropped: a constant positive amount would lower the codes for weeks.
            is_frozen &= (channel.quantity in ("rain", "rain_rate")) & (columns["max"] > 0)
        elif channel.quantity not in daily.RAIN_QUANTITIES:
            follows_freeze = np.roll(is_frozen, 1) & (np.diff(table.station_indices, prepend=-1) == 0)
            columns["first"][follows_freeze & (columns["first"] == np.roll(columns["last"], 1))] = np.nan
            precedes_freeze = np.roll(is_frozen, -1) & (np.diff(table.station_indices, append=-1) == 0)
            columns["last"][precedes_freeze] = np.nan
        columns["count"][is_frozen] = 0
        summaries[channel.quantity] = pd.DataFrame(key_columns | columns)
        units[channel.quantity] = channel.unit or QUANTITIES[channel.quantity].unit
    weather = daily.daily_from_summaries(summaries, units, site.zone, site.fire.wind_height)
    first_day = pd.Timestamp(site.fire.since or dt.date(1970, 1, 1))
    return weather[weather["date"] >= first_day].reset_index(drop=True)


def _fill_borrowed_weather(site: Site, weather: pd.DataFrame) -> pd.DataFrame:
    stations = set(weather["station"].unique())
    sources = {
        station: source for station, source in site.fire.borrow.items() if {station, source} <= stations
    }
    return ratings.borrow_wind_and_rain(weather, sources) if sources else weather


def _get_latitudes(site: Site) -> dict[str, float]:
    latitudes = {name: device.lat for name, device in site.devices.items() if device.lat is not None}
    default_latitude = site.fire.latitude
    if default_latitude is None:
        default_latitude = float(np.median(list(latitudes.values()))) if latitudes else STANDARD_LATITUDE
    return dict.fromkeys(site.devices, default_latitude) | latitudes


def _rate_days(site: Site, weather: pd.DataFrame) -> pd.DataFrame:
    fire = site.fire
    first_days = weather.dropna(subset=list(ratings.WEATHER_QUANTITIES)).groupby("station")["date"].min()
    season_start = pd.Timestamp(fire.since) if fire.since else weather["date"].min()
    seeded_stations = first_days[first_days <= season_start + _MAX_START_DELAY].index
    start_codes = dict.fromkeys(map(str, seeded_stations), ratings.Codes(fire.ffmc, fire.dmc, fire.dc))
    return ratings.rate(weather, _get_latitudes(site), start_codes, fire.drought_factor)


def _build_notes(site: Site, days: pd.DataFrame, utc_offset: dt.timedelta) -> list[str]:
    notes = []
    if days["provisional"].any():
        notes.append(
            "A provisional rating may be far too low. The index remembers weeks of drought, so it needs "
            "52 days of readings, or the true start values (dmc and dc under [fire] in site.toml); "
            "lost or frozen days unsettle it again for a while."
        )
    usable_day_counts = days.groupby("station")[["wind", "rain"]].count().min(axis=1)
    if days["date"].nunique() > 2 and (unrated_count := int((usable_day_counts == 0).sum())):
        notes.append(
            f"Stations without wind or rain go unrated ({unrated_count:,} here); "
            "`borrow` under [fire] in site.toml lets them use a neighbour's."
        )
    meridian = utc_offset / dt.timedelta(minutes=4)
    longitudes = [device.lon for device in site.devices.values() if device.lon is not None]
    distance_degrees = min(
        (abs((longitude - meridian + 180) % 360 - 180) for longitude in longitudes), default=0
    )
    if distance_degrees > _MAX_MERIDIAN_DISTANCE_DEGREES:
        notes.append(
            f"Noon is taken in {site.zone.key}, {distance_degrees / 15:.0f} hours from the stations' own. "
            "Unless a recording's local times were read as that zone's, this understates the danger; "
            "set `timezone`."
        )
    if 12 * 3600 % site.hop_s:
        notes.append("The hop does not divide 12 hours, so the readings used may be up to 2 hours from noon.")
    if site.fire.latitude is None and all(device.lat is None for device in site.devices.values()):
        notes.append(
            "Day lengths are taken as those north of 30° N; set `latitude` under [fire] in site.toml."
        )
    return notes
