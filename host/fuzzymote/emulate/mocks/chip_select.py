"""Mock of `select`. A pollable object has an attribute `flag`, its bit in the chip's status flags."""

from chip_constants import STDIN_FLAG
from emulator_rpc import call_emulator, state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

POLLIN = 1
# A board that counts pulses never sleeps, so all its waits are in `poll`, which updates these.
switches: "list[Any]" = []


class poll:
    """A set of objects that are polled for input."""

    def __init__(self) -> None:
        self._sources: set[Any] = set()
        self._flags = 0

    def register(self, source: "Any", events: int = POLLIN) -> None:
        """Add `source` to the set. `events` is ignored."""
        self._sources.add(source)
        self._flags |= source.flag

    def unregister(self, source: "Any") -> None:
        """Remove `source` from the set."""
        self._sources.discard(source)
        self._flags &= ~source.flag

    def poll(self, timeout_ms: int = -1) -> "Any":
        """Wait at most `timeout_ms` for input, and return (source, POLLIN) for each readable source."""
        if timeout_ms and not _get_ready_flags() & self._flags:
            call_emulator("wait_for_flags", timeout_ms * 1000, self._flags)
            for switch in switches:
                switch.generate_edges()
        ready_flags = _get_ready_flags()
        return (
            [(source, POLLIN) for source in self._sources if ready_flags & source.flag]
            if ready_flags & self._flags
            else ()
        )


def _get_ready_flags() -> int:
    return state.flags | (STDIN_FLAG if state.unread_input else 0)
