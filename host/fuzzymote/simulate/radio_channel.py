"""The site's one radio channel: 802.11 carrier sense, random backoff and collisions."""

from bisect import bisect_left, insort
from collections.abc import Mapping
from dataclasses import dataclass
from math import dist, nan
from operator import attrgetter
from random import Random

import numpy as np

from fuzzymote.simulate.medium import HOST
from fuzzymote.simulate.positions import Position

_RANGE_M = 150
# A frame survives interference from this many times its own distance: 9 dB, if power falls with the cube.
_CAPTURE_RATIO = 2
_SLOT_US = 20
_INTERFRAME_SPACE_US = 50
_MIN_SLOT_COUNT, _MAX_SLOT_COUNT = 32, 1024
_MAX_FRAME_US = 3000
_UNKNOWN_POSITION = Position(nan, nan)
_get_start_us = attrgetter("start_us")


@dataclass(slots=True)
class Transmission:
    """One attempt to send a frame. `is_corrupted` is final only after `end_us`."""

    sender_index: int
    receiver_index: int
    start_us: int
    end_us: int
    is_corrupted: bool = False


class RadioChannel:
    """A channel shared by the host and the devices in `parents`, which maps each to its parent's name.

    Parent and member are always in range. Others are if their `positions` are within 150 m or unknown.
    `random` draws the backoffs.
    """

    def __init__(self, parents: Mapping[str, str], positions: Mapping[str, Position], random: Random) -> None:
        self._indices = indices = {name: index for index, name in enumerate((HOST, *parents))}
        self._positions = [positions.get(name, _UNKNOWN_POSITION) for name in indices]
        x, y = np.array(self._positions, float).T
        # Negated, so that a NaN distance is in range.
        in_range = [
            bytearray(~((x - x[index]) ** 2 + (y - y[index]) ** 2 > _RANGE_M**2))
            for index in indices.values()
        ]
        for name, parent in parents.items():
            in_range[indices[name]][indices[parent]] = in_range[indices[parent]][indices[name]] = True
        self._in_range = [bytes(row) for row in in_range]
        self._random = random
        self._transmissions: list[Transmission] = []  # sorted by start

    def schedule_transmission(
        self, sender: str, receiver: str, now_us: int, ready_us: int, duration_us: int, retry_count: int = 0
    ) -> Transmission:
        """Schedule `duration_us` from `sender` to `receiver`, after `ready_us`, a backoff and carrier sense.

        The backoff doubles with `retry_count`. Transmissions that have ended by `now_us` are discarded.
        """
        transmissions, sender_index = self._transmissions, self._indices[sender]
        while transmissions and transmissions[0].end_us <= now_us:
            del transmissions[0]
        in_sender_range = self._in_range[sender_index]
        slot_count = min(_MIN_SLOT_COUNT << retry_count, _MAX_SLOT_COUNT)
        backoff_us = _INTERFRAME_SPACE_US + _SLOT_US * int(self._random.random() * slot_count)
        start_us = ready_us + backoff_us
        unsensed_end_us = 0
        for other in transmissions:
            if in_sender_range[other.sender_index] and start_us < other.end_us:
                if other.start_us >= start_us + duration_us:
                    break
                # Two radios that start in the same slot cannot sense each other in time.
                if -_SLOT_US < other.start_us - start_us < _SLOT_US and other.sender_index != sender_index:
                    unsensed_end_us = max(unsensed_end_us, other.end_us)
                    continue
                start_us = other.end_us + backoff_us
                # Once deferred, the sender also senses the frames that it would have collided with.
                if start_us < unsensed_end_us:
                    start_us = unsensed_end_us + backoff_us
        scheduled = Transmission(sender_index, self._indices[receiver], start_us, start_us + duration_us)
        for other in transmissions[bisect_left(transmissions, start_us - _MAX_FRAME_US, key=_get_start_us) :]:
            if other.start_us >= scheduled.end_us:
                break
            if start_us < other.end_us:
                scheduled.is_corrupted = scheduled.is_corrupted or self._can_corrupt(other, scheduled)
                other.is_corrupted = other.is_corrupted or self._can_corrupt(scheduled, other)
        insort(transmissions, scheduled, key=_get_start_us)
        return scheduled

    def _can_corrupt(self, interference: Transmission, signal: Transmission) -> bool:
        receiver_position = self._positions[signal.receiver_index]
        signal_distance_m = dist(receiver_position, self._positions[signal.sender_index])
        interference_distance_m = dist(receiver_position, self._positions[interference.sender_index])
        is_captured = interference_distance_m > _CAPTURE_RATIO * signal_distance_m
        return bool(self._in_range[signal.receiver_index][interference.sender_index]) and not is_captured
