"""A node: samples with its radio off, and reports once a hop or when a reading or its class changes."""

from fuzzymote_firmware.device import Device
from fuzzymote_firmware.node.snapshot import encode_snapshot, restore_snapshot
from fuzzymote_math.port import const
from fuzzymote_math.protocol.readings import SUMMARISED, URGENT
from fuzzymote_math.protocol.records import SUMMARY, encode_records
from fuzzymote_math.protocol.varints import encode_varints

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fuzzymote_firmware.hardware import Hardware
    from fuzzymote_firmware.node.snapshot import StateOwner
    from fuzzymote_firmware.storage.spool import Spool
    from fuzzymote_math.protocol.readings import Batch

# 1024 divided by the golden ratio, which spreads any run of ids evenly over the round of reports.
_SLOT_MULTIPLIER = const(633)


class Node(Device):
    """A device that reports its own samples. `snapshot` comes from `create_snapshot` before deep sleep."""

    max_outbox_segment_count = 64
    # Fewer points at a time cost a node less heap, and less battery for each point.
    clusterer_capacity = 128

    def __init__(
        self,
        hardware: "Hardware",
        identity: "tuple[int, bytes]",
        flashed_settings: bytes,
        snapshot: bytes = b"",
    ) -> None:
        super().__init__(hardware, identity, flashed_settings)
        self.updater.activate_stored_config()
        if not (snapshot and restore_snapshot(self._list_state_owners(), self._list_context_ids(), snapshot)):
            self.sampler.discard_unsynchronised_samples()

    def create_snapshot(self) -> bytes:
        """Commit the outbox, and return the state that must survive deep sleep, which fits RTC memory."""
        self.outbox.commit_buffer()
        return encode_snapshot(self._list_state_owners(), self._list_context_ids())

    def save_state(self) -> "tuple[list[int], bytes]":
        """Return the schedule's state that must survive deep sleep."""
        return [self._hop_end_s], b""

    def restore_state(self, numbers: "list[int]", data: bytes) -> None:
        """Restore the `numbers` and `data` that `save_state` returned."""
        (self._hop_end_s,) = numbers

    def _list_state_owners(self) -> "list[StateOwner]":
        owners: list[StateOwner] = [self, self.clock, self.outbox, self.health, self.updater]
        owners += self.parent_client, self.sampler
        if self.config.model:
            owners.append(self.config.model)
        return owners

    def _list_context_ids(self) -> "list[int]":
        # State that was saved under other settings or another model must not be restored.
        return [self.id, self.config.settings_id, self.config.model_id]

    def _is_clustering(self) -> bool:
        return self.config.settings["send_centres"]

    def _store_readings(self, batch: "Batch", flags: int) -> None:
        is_spooled = self.spool and self.spool.add_record(self._encode_batch(batch, flags))
        if flags & URGENT or not is_spooled:
            flags |= SUMMARISED if is_spooled else 0
            self.outbox.buffer_records([self._encode_batch(batch, flags)])
        if flags & URGENT:
            self.parent_client.schedule_session(0)

    def _schedule_hop_job(self, now_ms: int) -> int:
        wait_ms = self._hop_end_s * 1000 - now_ms
        if wait_ms > 0:
            return wait_ms
        hop_s = self.config.hop_s
        start_s = now_ms // 1000 // hop_s * hop_s
        # Straight after a restart, there is work only if the spool holds a hop that has ended.
        if self._hop_end_s or (self.spool and min(self.spool.hop_sizes or [start_s]) < start_s):
            self._hop_job = self._report_hops(start_s)
        self._hop_end_s = start_s + hop_s
        return 0

    def _report_hops(self, end_s: int) -> "Iterator[int]":
        """Queue the records of the hops before `end_s`, and schedule a session in this node's slot."""
        self.sampler.flush_batch_before(end_s)
        if self.spool:
            for start_s in sorted(self.spool.hop_sizes):
                if start_s < end_s:
                    yield from self._summarise_hop(self.spool, start_s)
        self._queue_health_record()
        slot_delay_ms = (self.id * _SLOT_MULTIPLIER & 1023) * self.config.settings["round_ms"] >> 10
        self.parent_client.schedule_session(slot_delay_ms)

    def _summarise_hop(self, spool: "Spool", start_s: int) -> "Iterator[int]":
        queue_records = self.outbox.buffer_records
        spool.reset_clusterer()
        for offsets in (yield from spool.index_hop(start_s, queue_records)).values():
            for digest in (yield from spool.feed_clusterer(start_s, offsets, queue_records)):
                values = digest.to_values()
                for centre in (yield from spool.compute_centres()):
                    values += centre
                time_s = digest.record_times_s[0]
                queue_records(
                    encode_records(self.id, SUMMARY, time_s, self.config.scheme_id, encode_varints(values))
                )
        self.outbox.commit_buffer()
        spool.remove_hop(start_s)
