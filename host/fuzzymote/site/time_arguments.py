"""The parser of the time and duration flags of all commands."""

import re
from datetime import datetime, time, timedelta

from fuzzymote.durations import parse_duration
from fuzzymote.errors import FuzzymoteError
lazy from fuzzymote.site.config import END_OF_TIME, Site


def parse_duration_flag[Default](text: str | None, flag: str, default_s: Default) -> int | Default:
    """Return the seconds in `text`, the value of `flag`, or `default_s` if the flag is absent or empty."""
    return parse_duration(text, flag) if text else default_s


def parse_iso_datetime(text: str, flag: str) -> datetime:
    """Parse `text`, the value of `flag`, as an ISO 8601 date or time. It is naive unless it has an offset."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise FuzzymoteError(
            f"{flag} is {text!r}; write a time such as 2026-03-01 or 2026-03-01T14:00"
        ) from None


def parse_time(site: Site, text: str, flag: str) -> int:
    """Return the site time of `text`, the value of `flag`, which defaults to the time zone of `site`.

    `text` is an ISO 8601 date or time, a clock time today, 'now', or a duration followed by 'ago'.
    """
    text, now = text.strip(), datetime.now(site.zone)
    if text.lower() == "now":
        return site.to_site_time(now)
    if text.lower().endswith(" ago"):
        return site.to_site_time(now) - parse_duration(text[: -len(" ago")], flag)
    try:
        if clock_time := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d))?", text):
            hour, minute, second = map(int, clock_time.groups("0"))
            timestamp = datetime.combine(now.date(), time(hour, minute, second))
        else:
            timestamp = parse_iso_datetime(text, flag)
    except ValueError, FuzzymoteError:
        raise FuzzymoteError(f"{flag} is {text!r}; write 2025-06-01 14:00, 14:00, '2h ago' or now") from None
    if timestamp.tzinfo is None:
        timestamp = timestamp.replace(tzinfo=site.zone)
        if (offset := timestamp.utcoffset()) != timestamp.replace(fold=1).utcoffset():
            offset_hours = (offset or timedelta()) // timedelta(hours=1)
            raise FuzzymoteError(
                f"{flag} {text} falls in a change of summer time; "
                f"add its offset, such as {offset_hours:+03}:00"
            )
    return site.to_site_time(timestamp)


def parse_time_range(site: Site, start_text: str | None, end_text: str | None) -> tuple[int, int]:
    """Return the times in `site` of --from (`start_text`) and --to (`end_text`). Both are optional."""
    start = parse_time(site, start_text, "--from") if start_text else 0
    end = parse_time(site, end_text, "--to") if end_text else END_OF_TIME
    if end <= start:
        start_name = repr(start_text) if start_text else "the site's epoch"
        end_name = repr(end_text) if end_text else "the maximum site time"
        raise FuzzymoteError(f"--to must be later than --from, but {end_name} is not after {start_name}")
    return start, end
