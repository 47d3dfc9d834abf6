"""Formatting of a new site.toml, with explanatory comments."""

from itertools import starmap
from typing import Any

import tomlkit

_KEY_COMMENTS = {
    "version": "of this file's format",
    "timezone": "for labels, status, reports and fire weather's noon",
    "epoch": "devices count time, and windows are aligned, from here; never change it",
    "sample_period": "how often a node reads its sensors",
    "window": 'clusters are found in each window; add hop = "15m" to make windows slide',
    "forward_readings": "true: heads pass every reading on, as export and training need",
    "wind_height": "of the anemometers, in metres; too high a figure understates fire danger",
    "radius": "as a share of each channel's range; smaller finds more clusters",
    "drift": "heads resend centres that move by this share of the radius; 0: always",
}
_SECTION_COMMENTS = {
    "channels": (
        "What is measured. Readings are stored as whole steps, and never clipped. The range only scales a",
        "channel for clustering; a change by a tenth of it between two samples is reported at once.",
    ),
    "devices": (
        "A node with no `head` reports straight to the host. Keep each id: stored data is filed under it.",
        "Positions are lat and lon, or x and y in metres.",
    ),
}


def format_site_toml(document: dict[str, Any]) -> str:
    """Return `document`, which has the structure of site.toml, as commented TOML."""
    lines = ["# A fuzzymote site; safe to commit. Keys and passwords are in secrets.toml, data in site.db."]
    for key, value in document.items():
        if not isinstance(value, dict):
            lines.append(_format_assignment(key, value, _KEY_COMMENTS.get(key)))
        elif key in _SECTION_COMMENTS:
            lines += ["", *(f"# {comment}" for comment in _SECTION_COMMENTS[key])]
            for name, table in value.items():
                header = f"[{key}.{tomlkit.key(name).as_string()}]"
                lines += [header, *starmap(_format_assignment, table.items()), ""]
            lines.pop()
        else:
            lines += ["", f"[{key}]"]
            lines += [_format_assignment(name, value[name], _KEY_COMMENTS.get(name)) for name in value]
    return "\n".join(lines) + "\n"


def _format_assignment(key: str, value: Any, comment: str | None = None) -> str:
    text = f"{tomlkit.key(key).as_string()} = {_format_inline_value(value)}"
    return f"{text:<34}  # {comment}" if comment else text


def _format_inline_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(starmap(_format_assignment, value.items())) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_format_inline_value, value)) + "]"
    return str(tomlkit.item(value).as_string())
