"""Reads TOML into structs. Every error names the offending key."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from fuzzymote.errors import FuzzymoteError, format_suggestion

MAX_FILE_BYTES = 8_000_000


def read_toml(path: Path, version: int) -> dict[str, Any]:
    """Read the TOML file at `path`, whose `version` key must be absent or equal to `version`."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FuzzymoteError(f"{path} is over the limit of {MAX_FILE_BYTES // 1_000_000} MB")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise FuzzymoteError(f"{path} is not UTF-8, which TOML requires; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise FuzzymoteError(f"{path} is not valid TOML: {error}") from None
    if (file_version := document.get("version", version)) != version:
        raise FuzzymoteError(
            f"{path} has version {file_version}, but this fuzzymote reads {version}; upgrade fuzzymote"
        )
    return document


def parse_section[Section: msgspec.Struct](
    table: object, section_type: type[Section], key_path: str
) -> Section:
    """Convert `table` to `section_type`. `key_path` is its dotted name, or empty for the top level."""
    prefix = f"{key_path}." if key_path else ""
    valid_keys = section_type.__struct_fields__
    for key in table if isinstance(table, dict) else ():
        if key not in valid_keys:
            raise FuzzymoteError(f"unknown key {prefix}{key}; {format_suggestion(key, valid_keys)}")
    try:
        return msgspec.convert(table, section_type)
    except msgspec.ValidationError as error:
        message, _, field_path = str(error).replace("`", "").partition(" - at $.")
        if match := re.fullmatch(r"Invalid enum value '(.*)'", message):
            field_types = {field.name: field.type for field in msgspec.structs.fields(section_type)}
            choices = filter(None, getattr(field_types.get(field_path), "__args__", ()))
            message = f"{match[1]!r} is not valid; {format_suggestion(match[1], map(str, choices))}"
        message = message.replace("Object missing required field", "missing key")
        raise FuzzymoteError(
            f"{(prefix + field_path).rstrip('.') or 'the file'}: {message[0].lower()}{message[1:]}"
        ) from None
