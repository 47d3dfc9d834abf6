"""The transport of frames between a sender and a receiver."""

from collections.abc import Callable
from random import Random

from fuzzymote.simulate.timeline import Timeline

# The host's name as a sender or receiver.
HOST = ""
_LATENCY_MS = 3

type FrameCallback = Callable[[bytes], None]


class Medium:
    """A medium that drops each frame, on any link and in either direction, with the probability `loss`."""

    def __init__(self, timeline: Timeline, seed: int) -> None:
        self.timeline = timeline
        self.random = Random(seed)
        self.loss = 0.0

    def send_frame(self, sender: str, receiver: str, frame: bytes, deliver: FrameCallback) -> None:
        """Send `frame` from `sender` to `receiver`, and call `deliver` with it unless it is lost."""
        if self.random.random() >= self.loss:
            self.timeline.call_later(_LATENCY_MS, lambda: deliver(frame))
