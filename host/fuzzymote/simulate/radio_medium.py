"""A medium in which frames take time, share a radio channel and collide."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fuzzymote.simulate.links import HOST_COMMIT_US, LINK_MODELS, LinkModel
from fuzzymote.simulate.medium import HOST, FrameCallback, Medium
from fuzzymote.simulate.positions import compute_positions
from fuzzymote.simulate.processor import Processor
from fuzzymote.simulate.radio_channel import RadioChannel, Transmission
from fuzzymote.simulate.timeline import Timeline
from fuzzymote.site.config import Site
from fuzzymote.site.sensors import load_device_board

# As in 802.11, the radio itself retransmits a frame that collided.
_MAX_ATTEMPT_COUNT = 7


@dataclass(slots=True)
class TrafficCounters:
    """The counts of one device's frames to its parent, and its airtime in either direction."""

    sent_count: int = 0
    lost_count: int = 0
    collided_count: int = 0  # frames that collided at every attempt
    overflowed_count: int = 0  # received, but the parent's queue was full
    collision_count: int = 0  # attempts that collided
    transmit_us: int = 0


@dataclass(slots=True)
class _PendingFrame:
    sender: str
    receiver: str
    link: LinkModel
    duration_us: int
    is_upstream: bool
    deliver: Callable[[], None] | None  # None for a frame that is lost even without a collision


class RadioMedium(Medium):
    """The links of `site`, with airtime and collisions once `is_timed` is set; until then a `Medium`.

    `loss` is the loss that remains after the radio's own retransmissions.
    """

    def __init__(self, timeline: Timeline, seed: int, site: Site) -> None:
        super().__init__(timeline, seed)
        self.site = site
        self.is_timed = False
        self.is_last_frame_lost = False
        self.processors = {name: Processor(load_device_board(site, name).clock_mhz) for name in site.devices}
        self.traffic = {name: TrafficCounters() for name in (HOST, *site.devices)}
        self._parents = {name: device.head for name, device in site.devices.items()}
        self._links = {name: LINK_MODELS[device.link] for name, device in site.devices.items()}
        self._channel = RadioChannel(self._parents, compute_positions(site), self.random)

    def send_frame(self, sender: str, receiver: str, frame: bytes, deliver: FrameCallback) -> None:
        """Send `frame` from `sender` to `receiver`, and call `deliver` with it if and when it arrives."""
        if not self.is_timed:
            super().send_frame(sender, receiver, frame, deliver)
            return
        is_upstream = self._parents.get(sender) == receiver
        link, traffic = self._links[sender if is_upstream else receiver], self.traffic[sender]
        duration_us, processor = link.compute_frame_us(len(frame)), self.processors.get(sender)
        self.is_last_frame_lost = is_lost = self.random.random() < self.loss
        traffic.sent_count += is_upstream
        traffic.lost_count += is_upstream and is_lost
        # The boards' millisecond ticks are not in phase.
        ready_us = 1000 * self.timeline.now_ms + int(1000 * self.random.random())
        ready_us += processor.pending_us if processor else HOST_COMMIT_US
        if processor:
            processor.add_time(duration_us)
        if link.is_wireless:
            callback = None if is_lost else partial(deliver, frame)
            pending = _PendingFrame(sender, receiver, link, duration_us, is_upstream, callback)
            self._start_attempt(pending, ready_us, 0)
        elif not is_lost:
            self._call_at_us(ready_us + duration_us + link.latency_us, partial(deliver, frame))

    def _start_attempt(self, pending: _PendingFrame, ready_us: int, retry_count: int) -> None:
        now_us = 1000 * self.timeline.now_ms
        transmission = self._channel.schedule_transmission(
            pending.sender, pending.receiver, now_us, max(ready_us, now_us), pending.duration_us, retry_count
        )
        self.traffic[pending.sender].transmit_us += pending.duration_us
        self._call_at_us(
            transmission.end_us + pending.link.latency_us,
            partial(self._finish_attempt, pending, transmission, retry_count + 1),
        )

    def _finish_attempt(self, pending: _PendingFrame, transmission: Transmission, attempt_count: int) -> None:
        if not pending.deliver:
            return
        if not transmission.is_corrupted:
            pending.deliver()
            return
        traffic = self.traffic[pending.sender]
        traffic.collision_count += pending.is_upstream
        if attempt_count < _MAX_ATTEMPT_COUNT:
            self._start_attempt(pending, transmission.end_us, attempt_count)
        else:
            traffic.collided_count += pending.is_upstream

    def _call_at_us(self, time_us: int, callback: Callable[[], None]) -> None:
        self.timeline.call_at(-(-time_us // 1000), callback)
