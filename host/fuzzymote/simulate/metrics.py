"""The counts of readings and radio wake-ups of a simulated or emulated run."""

from dataclasses import dataclass

from fuzzymote.site.config import Site
from fuzzymote.site.history.records import History
from fuzzymote.site.history.status import sum_health_counters
from fuzzymote.site.store import Store
from fuzzymote_math.protocol.readings import decode_readings
from fuzzymote_math.protocol.records import READINGS

_HOPS_PER_BATCH = 48


@dataclass(frozen=True)
class RunMetrics:
    """The totals of a run. Field names are keys of `--json` output."""

    readings_taken: int
    readings_counted: int  # in a window's model, individually or through a digest
    readings_stored: int  # individually, so that `export readings` gives them
    radio_wakeups: int  # of nodes; heads always listen

    def format_lines(self) -> list[str]:
        """Return the totals as lines of text."""
        lines = [
            f"Readings: {self.readings_taken:,} taken, {self.readings_counted:,} counted in the clusters, "
            f"{self.readings_stored:,} stored one by one."
        ]
        if self.radio_wakeups:
            ratio = self.readings_taken / self.radio_wakeups
            saving = f", {ratio:.1f} times less often than once per reading" if ratio >= 1.05 else ""
            lines.append(f"Radio: nodes woke it {self.radio_wakeups:,} times{saving}.")
        return lines


@dataclass(frozen=True)
class DeliveredReadings:
    """The numbers of readings that reached the store."""

    total_count: int  # individually or through a digest
    individual_count: int
    late_count: int  # of the total, those that their head did not cluster


def compute_run_metrics(
    site: Site, store: Store, reading_count: int | None = None, wakeup_count: int | None = None
) -> RunMetrics:
    """Return the totals of `site` in `store`.

    `reading_count` and `wakeup_count` default to the sums that the devices last reported.
    """
    health_by_id, delivered = sum_health_counters(store), count_delivered_readings(site, store)
    if reading_count is None:
        reading_count = sum(health.sample_count for health in health_by_id.values())
    if wakeup_count is None:
        node_ids = {device.id for device in site.devices.values() if device.role == "node"}
        wakeup_count = sum(health_by_id[node_id].wakeup_count for node_id in node_ids & health_by_id.keys())
    return RunMetrics(reading_count, delivered.total_count, delivered.individual_count, wakeup_count)


def count_delivered_readings(site: Site, store: Store) -> DeliveredReadings:
    """Count the readings of `site` in `store`."""
    history = History(site, store)
    head_clustered_ids = {
        device.id for device in site.devices.values() if device.head or device.role == "head"
    }
    batch_s = site.hop_s * _HOPS_PER_BATCH
    total_count = individual_count = late_count = 0
    for start_s in range(*(history.get_extent() or (0, 0)), batch_s):
        for segment in history.read_segments(start_s, start_s + batch_s):
            total_count += segment.digest.sample_count
            if not segment.head_id and segment.device_id in head_clustered_ids:
                late_count += segment.digest.sample_count
    for record in history.iter_records((READINGS,)):
        _, _, samples = decode_readings(record.time, record.body)
        individual_count += len(samples)
    return DeliveredReadings(total_count, individual_count, late_count)
