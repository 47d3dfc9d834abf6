"""Parsing of time and duration flags."""

from datetime import datetime

import pytest

from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import END_OF_TIME
from fuzzymote.site.time_arguments import (
    parse_duration_flag,
    parse_iso_datetime,
    parse_time,
    parse_time_range,
)
from tests.sites import make_site


@pytest.fixture
def site(tmp_path):
    """A site in UTC whose epoch is 2026-01-05."""
    return make_site(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("2026-01-06", 86400), (" 2026-01-05 01:30 ", 5400), ("2026-01-05T03:00+02:00", 3600)],
)
def test_iso_time_is_converted_to_site_time(site, text, expected):
    assert parse_time(site, text, "--at") == expected


@pytest.mark.parametrize(("text", "expected"), [("9:05", "09:05:00"), ("23:59:58", "23:59:58")])
def test_clock_time_has_optional_seconds(site, text, expected):
    assert f"{site.to_datetime(parse_time(site, text, '--at')):%H:%M:%S}" == expected


@pytest.mark.parametrize(("text", "age_s"), [("Now", 0), ("2h ago", 7200)])
def test_relative_time_counts_back_from_current_time(site, text, age_s):
    earliest_now = site.get_current_time()
    assert earliest_now <= parse_time(site, text, "--at") + age_s <= site.get_current_time()


def test_time_range_is_unbounded_when_flags_are_absent(site):
    assert parse_time_range(site, None, None) == (0, END_OF_TIME)


def test_duration_flag_returns_default_when_absent():
    assert [parse_duration_flag(text, "--for", 7) for text in ("1m30s", None)] == [90, 7]


def test_iso_datetime_is_naive_when_offset_is_absent():
    assert parse_iso_datetime("2026-03-01T14:00", "--since") == datetime(2026, 3, 1, 14)


def test_parse_errors_name_flag_and_value(site):
    with pytest.raises(FuzzymoteError, match="--at is '25:00'"):
        parse_time(site, "25:00", "--at")
    with pytest.raises(FuzzymoteError, match="--timeout is 'soon'"):
        parse_duration_flag("soon", "--timeout", 7)
    with pytest.raises(FuzzymoteError, match="--since is 'March'"):
        parse_iso_datetime("March", "--since")
