"""Samples lost in restarts. A device cannot count what a power cut erased, so the gap is measured."""

from collections import Counter
from itertools import pairwise

from fuzzymote.site.config import END_OF_TIME
from fuzzymote.site.history.records import History, SampleSegment

_MAX_RESTART_COUNT = 20


def count_restart_losses(history: History) -> Counter[int]:
    """Count, by device id, the samples that `history` lacks around the latest restarts, downtime included."""
    site, store = history.site, history.store
    device_names = {device.id: name for name, device in site.devices.items()}
    loss_counts: Counter[int] = Counter()
    for device_id in store.get_restarted_device_ids():
        if device_id not in device_names or not store.get_device_sample_time_range(device_id, END_OF_TIME):
            continue
        period_s = site.get_sample_period_s(device_names[device_id])
        counted_until = 0
        for run, next_run in pairwise(reversed(store.get_latest_runs(device_id, _MAX_RESTART_COUNT + 1))):
            start, end = max(site.get_hop_start(run.last_time), counted_until), next_run.start_time
            expected_count = (end - 1) // period_s - (start - 1) // period_s
            stored_count = sum(
                _count_samples_in_range(segment, start, end, period_s)
                for segment in history.read_segments(site.get_hop_start(start), end, device_id)
            )
            loss_counts[device_id] += max(0, expected_count - stored_count)
            counted_until = max(start, end)
    return loss_counts


def _count_samples_in_range(segment: SampleSegment, start: int, end: int, period_s: int) -> int:
    """Count the samples of `segment` from `start` to `end`, assuming that those outside are periodic."""
    earlier_count = max(0, -((segment.time - start) // period_s))
    later_count = max(0, (segment.digest.last_time_s - end) // period_s + 1)
    return max(0, segment.digest.sample_count - earlier_count - later_count)
