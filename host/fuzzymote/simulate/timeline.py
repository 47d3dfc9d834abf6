"""Virtual time."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count


class Timeline:
    """A discrete-event scheduler that starts at `now_ms`. Simultaneous callbacks run in scheduling order."""

    def __init__(self, now_ms: int) -> None:
        self.now_ms = now_ms
        self._queue: list[tuple[int, int, Callable[[], None]]] = []
        self._sequence_numbers = count()

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> None:
        """Schedule `callback` to run after `delay_ms`."""
        heappush(self._queue, (self.now_ms + delay_ms, next(self._sequence_numbers), callback))

    def call_at(self, time_ms: int, callback: Callable[[], None]) -> None:
        """Schedule `callback` to run at `time_ms`."""
        heappush(self._queue, (time_ms, next(self._sequence_numbers), callback))

    def run_until(self, end_ms: int) -> None:
        """Run every callback that is due up to and including `end_ms`, and advance the time to it."""
        queue = self._queue
        while queue and queue[0][0] <= end_ms:
            self.now_ms, _, callback = heappop(queue)
            callback()
        self.now_ms = max(self.now_ms, end_ms)
