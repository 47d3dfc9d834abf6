"""The [radio] table of site.toml."""

import re
from typing import Annotated

from msgspec import Meta, Struct

DEFAULT_UDP_PORT = 47700


class RadioSection(Struct, frozen=True):
    """The radio settings. They are flashed, because a wrong value sent over the link would break it."""

    # The ESP-NOW channel. A head on Wi-Fi uses its access point's channel instead, as do its nodes.
    channel: Annotated[int, Meta(ge=1, le=13)] = 1
    txpower: Annotated[float, Meta(ge=2, le=21)] | None = None  # dBm
    # The name or IPv4 address of the computer that runs `collect`. If it is empty, boards broadcast.
    host: str = ""
    port: Annotated[int, Meta(ge=1, le=65534)] = DEFAULT_UDP_PORT  # the host's; heads listen on the next

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9.-]{0,253}", self.host):
            raise ValueError(
                f"host must be a name or an IPv4 address alone, not {self.host!r}; set the port with `port`"
            )
