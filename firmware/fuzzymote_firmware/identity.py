"""The schema of identity.json. Types only: this file is never flashed."""

from typing import TypedDict


class Identity(TypedDict):
    """The configuration that only `flash` can change, because a wrong value would cut the link."""

    version: int
    id: int
    role: str  # "node" or "head"
    secret: str  # in hexadecimal
    head: int  # the parent's device id, or 0 if the parent is the host
    link: str  # "espnow", "wifi" or "serial"
    token: str  # identifies the site in discovery frames; in hexadecimal
    data: str  # the path of the data directory
    channel: int
    txpower: float | None  # in dBm; None keeps the chip's default
    wifi: list[str] | None  # the SSID and the password
    host: str  # the collector's name or address; empty to broadcast
    port: int  # the collector's UDP port
