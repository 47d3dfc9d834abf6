"""Parsing of dates, times of day and time zones in their common formats."""

import datetime as dt
import re
from collections.abc import Callable
from dataclasses import dataclass
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fuzzymote.durations import parse_duration
from fuzzymote.errors import FuzzymoteError, format_suggestion
from fuzzymote.quantities import normalise_words
from fuzzymote.tables.numbers import MISSING_READING_TEXTS, to_floats

# Maps a row index to that row's location and value, for the start of an error message.
type RowFormatter = Callable[[int], str]

SECOND_US = 1_000_000
DAY_US = 86_400 * SECOND_US

_DATE_ORDERS = ("dmy", "mdy", "ymd")
# Only unambiguous abbreviations: CST, IST and BST each denote several zones.
_ZONE_OFFSETS_H = {"Z": 0, "WET": 0, "WEST": 1, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2, "EET": 2, "EEST": 3}
_ZONE_OFFSETS_H |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONE_OFFSETS_H |= {"AEST": 10, "AEDT": 11, "AWST": 8, "NZST": 12, "NZDT": 13, "JST": 9, "UTC": 0, "GMT": 0}
# Prefixes of the English, Dutch, German and French month names.
_MONTH_PATTERNS = (
    *("jan", "fe[bv]", "ma+r|mrt|mrz", "a[pv]r", "ma[iy]|mei", "jun|juin"),
    *("jul|juil", "aug|aou", "sep", "o[ck]t", "nov", "de[cz]"),
)
_DATETIME_PATTERN = (
    r"(?i)^(?P<date>.*?)[ T_,]+(?P<hour>\d\d?)"
    r"(?:[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<meridiem>[ap]\.?m\.?)?| ?(?P<hour_meridiem>[ap]m))"
    r" ?(?P<zone>[a-z]*(?: ?[-+][\d:]+)?)(?P<year> \d{4})?$"
)


@dataclass
class LocalTimes:
    """Wall-clock times as written in a file, with their UTC offsets."""

    times: NDArray[np.datetime64]  # NaT for missing times
    offsets_s: NDArray[np.float64] | None = None  # east of UTC; NaN for a time that states no offset
    date_order: str | None = None  # set if the dates allow only one order of day, month and year


def parse_utc_offset(text: str) -> float | None:
    """Return the seconds east of UTC for `text` such as "+02:00", "GMT-8" or "CEST", else None."""
    text = text.upper().replace(" ", "")
    if text in _ZONE_OFFSETS_H:
        return _ZONE_OFFSETS_H[text] * 3600.0
    match = re.fullmatch(r"(?:UTC|GMT)?(?P<sign>[-+])(?P<hours>0?\d|1[0-4]):?(?P<minutes>[0-5]\d)?", text)
    if not match:
        return None
    return float(f"{match['sign']}1") * (int(match["hours"]) * 3600 + int(match["minutes"] or 0) * 60)


def parse_zone(text: str) -> dt.tzinfo:
    """Parse `text` as a zone name, such as Europe/Brussels, or a fixed offset; else raise FuzzymoteError."""
    offset_s = parse_utc_offset(text)
    # These three abbreviations are also IANA zones, which observe summer time.
    if offset_s is not None and text.upper() not in ("CET", "EET", "WET"):
        return dt.timezone(dt.timedelta(seconds=offset_s))
    try:
        return ZoneInfo(text)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise FuzzymoteError(
            f"unknown zone {text!r}; {format_suggestion(text, available_timezones())}"
        ) from None


def parse_period_us(text: str) -> int:
    """Parse `text`, the value of --period, to microseconds.

    It is a duration or, unlike a site's periods, a value such as "20ms", "0.5s" or a number of seconds.
    """
    match = re.fullmatch(r"(?P<number>\d{1,6}(?:\.\d+)?) ?(?P<unit>ms|s|)", text.strip().lower())
    if match and (number := float(match["number"])):
        return round(number * (1000 if match["unit"] == "ms" else SECOND_US))
    return parse_duration(text, "--period") * SECOND_US


def parse_timestamps(texts: pa.ChunkedArray, date_order: str | None, format_row: RowFormatter) -> LocalTimes:
    """Parse `texts` as dates with optional times of day and zones. `date_order` is inferred if None.

    Raise FuzzymoteError, located by `format_row`, for an invalid or ambiguous value.
    """
    if local_times := _parse_iso_timestamps(texts):
        return local_times
    # Each distinct text is parsed once.
    encoded = pc.dictionary_encode(texts.fill_null("").combine_chunks())
    codes = encoded.indices.to_numpy()
    format_text = _index_by_code(format_row, codes)
    distinct = pc.utf8_trim_whitespace(pc.utf8_normalize(encoded.dictionary, "NFKC"))
    distinct = pc.replace_substring_regex(distinct, r"^(\d{8})[T_ ]?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4")
    distinct = pc.replace_substring_regex(distinct, r"^(\d{8})[T_ ]?(\d\d)(\d\d)(Z?)$", r"\1 \2:\3\4")
    matches = pc.extract_regex(distinct, _DATETIME_PATTERN)
    date_groups = pc.binary_join_element_wise(_get_group(matches, "date"), _get_group(matches, "year"), "")
    dates = pc.dictionary_encode(pc.if_else(matches.is_valid(), date_groups, distinct))
    date_codes = dates.indices.to_numpy()
    midnights, date_order = _parse_dates(
        dates.dictionary.to_pylist(), date_order, _index_by_code(format_text, date_codes)
    )
    times = midnights[date_codes] + _parse_times_of_day(matches, format_text)
    return LocalTimes(times[codes], _parse_offsets(matches, format_text)[codes], date_order)


def _index_by_code(format_row: RowFormatter, codes: NDArray[np.integer]) -> RowFormatter:
    """Return a formatter that takes a dictionary code and formats the first row of `codes` that has it."""
    return lambda code: format_row(int(np.argmax(codes == code)))


def _get_group(matches: pa.StructArray, name: str) -> pa.Array:
    return pc.struct_field(matches, name).fill_null("")


def _parse_times_of_day(matches: pa.StructArray, format_row: RowFormatter) -> NDArray[np.timedelta64]:
    hour, minute, second = (
        to_floats(pc.utf8_lpad(pc.replace_substring(_get_group(matches, name), ",", "."), 1, "0"))
        for name in ("hour", "minute", "second")
    )
    meridiem = pc.utf8_lower(
        pc.binary_join_element_wise(_get_group(matches, "meridiem"), _get_group(matches, "hour_meridiem"), "")
    )
    is_am, is_pm = (pc.starts_with(meridiem, letter).to_numpy(zero_copy_only=False) for letter in "ap")
    is_invalid = (
        (minute > 59) | (second >= 61) | (hour * 60 + minute > 1440) | ((is_am | is_pm) & (hour > 12))
    )
    if is_invalid.any():
        raise FuzzymoteError(f"{format_row(int(is_invalid.argmax()))} is not a time of day; fix that line")
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    return np.asarray(np.rint((hour * 3600 + minute * 60 + second) * SECOND_US).astype("m8[us]"))


def _parse_offsets(matches: pa.StructArray, format_row: RowFormatter) -> NDArray[np.float64]:
    zones = pc.dictionary_encode(_get_group(matches, "zone"))
    offsets_s = [parse_utc_offset(zone) if zone else np.nan for zone in zones.dictionary.to_pylist()]
    zone_codes: NDArray[np.int32] = zones.indices.to_numpy()
    if None in offsets_s:
        location = _index_by_code(format_row, zone_codes)(offsets_s.index(None))
        raise FuzzymoteError(f"{location} names an unknown or ambiguous zone; remove it and give --zone")
    return np.array(offsets_s, np.float64)[zone_codes]


def _parse_iso_timestamps(texts: pa.ChunkedArray) -> LocalTimes | None:
    """Parse `texts` with Arrow if all are ISO 8601, either all in UTC or all without a zone."""
    is_utc = len(texts) > 0 and pc.all(pc.ends_with(texts, "Z")).as_py()
    data_type = pa.timestamp("us", "UTC" if is_utc else None)
    try:
        texts[:16].cast(data_type)  # Arrow is slow to reject a long column
        times = texts.cast(data_type).to_numpy()
    except pa.ArrowInvalid:
        return None
    return LocalTimes(times, np.zeros(len(times)) if is_utc else None)


def _parse_date_candidates(text: str) -> dict[str, dt.date]:
    """Return the valid date that `text` denotes in each date order. An unambiguous date is in every order."""
    words = normalise_words(re.sub(r"(?<=\d)(st|nd|rd|th|er)\b|[年月日]", " ", text)).split()
    numbers = [word for word in words if word.isdecimal()]
    names = [word for word in words if not word.isdecimal()]
    named_months = [
        month for name in names for month, pattern in enumerate(_MONTH_PATTERNS, 1) if re.match(pattern, name)
    ]
    if len(numbers) == 1 and len(compact := numbers[0]) == 8:
        numbers = [compact[:4], compact[4:6], compact[6:]]
    if named_months and len(numbers) == 2:
        numbers.insert(1, str(named_months[-1]))
    if len(numbers) != 3:
        return {}
    first, middle, last = numbers
    year_first, day_first, month_first = (first, middle, last), (last, middle, first), (last, first, middle)
    if len(first) == 4:
        parts_by_order = dict.fromkeys(_DATE_ORDERS, year_first)
    elif named_months:
        parts_by_order = {
            "dmy": day_first,
            "mdy": day_first,
            "ymd": year_first if len(last) < 4 else day_first,
        }
    else:
        parts_by_order = {"dmy": day_first, "mdy": month_first, "ymd": year_first}
    candidates = {}
    for order, (year, month, day) in parts_by_order.items():
        if len(year) in (2, 4) and len(month) < 3 and len(day) < 3:
            try:
                candidates[order] = dt.date(int(_expand_year(int(year))), int(month), int(day))
            except ValueError:
                continue
    return candidates


def _expand_year(year: NDArray[np.float64] | int) -> NDArray[np.float64]:
    """Map a two-digit `year` to 1969..2068."""
    return np.where(np.less(year, 100), year + np.where(np.less(year, 69), 2000, 1900), year)


def _parse_dates(
    texts: list[str], date_order: str | None, format_row: RowFormatter
) -> tuple[NDArray[np.datetime64], str | None]:
    """Return the midnights of `texts`, and the date order if exactly one fits all of them."""
    candidates_by_index = {}
    orders = [date_order] if date_order else list(_DATE_ORDERS)
    for index, text in enumerate(texts):
        if text.lower() not in MISSING_READING_TEXTS:
            candidates = candidates_by_index[index] = _parse_date_candidates(text)
            orders = [order for order in orders if order in candidates]
            if not orders:
                if not candidates:
                    reason = "is not a date"
                elif date_order:
                    reason = f"is not a date in the order {date_order}"
                else:
                    reason = "has day and month in another order than the previous dates"
                raise FuzzymoteError(f"{format_row(index)} {reason}; fix that line, or give --time-column")
    dates_by_order = {
        order: [candidates[order] for candidates in candidates_by_index.values()] for order in orders
    }
    if len(orders) > 1 and candidates_by_index:
        orders = _select_date_orders(dates_by_order, [texts[index] for index in candidates_by_index])
    for index, candidates in candidates_by_index.items():
        if len(dates := sorted({candidates[order] for order in orders})) > 1:
            flags = " or ".join(f"--date-order {order}" for order in orders)
            raise FuzzymoteError(f"{format_row(index)} could be {' or '.join(map(str, dates))}; give {flags}")
    midnights = np.full(len(texts), np.datetime64("NaT", "us"))
    midnights[list(candidates_by_index)] = dates_by_order[orders[0]]
    return midnights, orders[0] if len(orders) == 1 else None


def _select_date_orders(dates_by_order: dict[str, list[dt.date]], texts: list[str]) -> list[str]:
    """Return the keys of `dates_by_order` that remain plausible, given the dates' span and punctuation."""
    orders = list(dates_by_order)
    if "ymd" in orders:
        # In the wrong order, consecutive days become consecutive years.
        spans = {order: max(dates) - min(dates) for order, dates in dates_by_order.items()}
        ymd_span = spans.pop("ymd")
        has_month_names = any(re.search(r"[^\W\d]{3}", text) for text in texts)
        if ymd_span * 10 < min(spans.values()):
            return ["ymd"]
        if has_month_names or ymd_span > 10 * min(spans.values()):
            orders.remove("ymd")
    if "dmy" in orders and all("." in text for text in texts):
        return ["dmy"]  # month-first dates are not written with dots
    return orders


def build_dates(parts: dict[str, NDArray[np.float64]], format_row: RowFormatter) -> NDArray[np.datetime64]:
    """Return midnights from `parts`, which has "year" and either "month" and "day" or "day_of_year".

    Raise FuzzymoteError, located by `format_row`, for an invalid date.
    """
    year = _expand_year(parts["year"])
    has_month = "month" in parts
    month, day = (parts["month"], parts["day"]) if has_month else (np.ones_like(year), parts["day_of_year"])
    is_present = ~np.isnan(year + month + day)
    is_invalid = is_present & (
        (month < 1) | (month > 12) | (day < 1) | (day > 366) | (year > 9999) | (day % 1 != 0)
    )
    is_usable = is_present & ~is_invalid
    months = np.where(is_usable, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("M8[M]")
    days = months.astype("M8[D]") + np.where(is_usable, day - 1, 0).astype(np.int64).astype("m8[D]")
    # A day that overflows its month or year, such as 30 February, is invalid.
    period_type = "M8[M]" if has_month else "M8[Y]"
    is_invalid |= days.astype(period_type) != months.astype(period_type)
    if is_invalid.any():
        raise FuzzymoteError(f"{format_row(int(is_invalid.argmax()))} is not a date; fix that line")
    return np.where(is_present, days.astype("M8[us]"), np.datetime64("NaT", "us"))


def to_utc(
    times: NDArray[np.datetime64],
    zone: dt.tzinfo,
    get_station_keys: Callable[[], pd.Series],
    format_row: RowFormatter,
) -> NDArray[np.datetime64]:
    """Convert wall-clock `times` in `zone` to UTC.

    In the hour that repeats when summer time ends, the transition is where a station's times stop
    increasing; `get_station_keys` returns each row's station. Raise FuzzymoteError, located by
    `format_row`, for a time that does not exist in `zone`.
    """
    if (fixed_offset := zone.utcoffset(None)) is not None:
        return times - np.timedelta64(fixed_offset)
    index = pd.DatetimeIndex(times)
    earlier, later = (
        index.tz_localize(zone, np.full(len(times), is_summer), "NaT").tz_convert(None).to_numpy(copy=True)
        for is_summer in (True, False)
    )
    if (is_nonexistent := np.isnat(earlier) & ~np.isnat(times)).any():
        raise FuzzymoteError(
            f"{format_row(int(is_nonexistent.argmax()))} does not exist in {zone}; "
            "if the logger ignores summer time, give its offset, such as --zone +01:00"
        )
    earlier, later = np.minimum(earlier, later), np.maximum(earlier, later)
    ambiguous_rows = np.flatnonzero(earlier < later)
    if len(ambiguous_rows):
        ambiguous_rows = ambiguous_rows[::-1] if times[0] > times[-1] else ambiguous_rows
        ambiguous_times = pd.Series(times[ambiguous_rows])
        group_keys = [get_station_keys().to_numpy()[ambiguous_rows], times[ambiguous_rows].astype("M8[Y]")]
        has_stepped_back = ambiguous_times <= ambiguous_times.groupby(group_keys).shift()
        later_rows = ambiguous_rows[has_stepped_back.groupby(group_keys).cummax().to_numpy(bool)]
        earlier[later_rows] = later[later_rows]
    return np.asarray(earlier)
