"""What the links require of the board. Types only: this file is never flashed."""

from typing import Any, Protocol

from fuzzymote_firmware.identity import Identity


class LinkContext(Protocol):
    """The board's identity, poller, wake-up counter and uptime."""

    identity: Identity
    poller: Any  # a `select.poll`; input on an object registered with it ends the board's wait
    radio_wakeup_count: int

    def get_uptime_ms(self) -> int:
        """Return the board's uptime."""
