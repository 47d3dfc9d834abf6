"""What nodes and heads have in common: their components, and the scheduling of those components' work."""

from fuzzymote_firmware.clock import Clock
from fuzzymote_firmware.config import ActiveConfig
from fuzzymote_firmware.health import HealthReporter
from fuzzymote_firmware.parent_client import ParentClient
from fuzzymote_firmware.sampler import Sampler
from fuzzymote_firmware.storage.blob_store import BlobStore
from fuzzymote_firmware.storage.file_names import (
    QUARANTINED_SPOOL_TEMPLATE,
    SPOOL_TEMPLATE,
    iter_matching_files,
)
from fuzzymote_firmware.storage.outbox import Outbox
from fuzzymote_firmware.storage.record_file import find_latest_time_s, iter_records
from fuzzymote_firmware.updater import Updater
from fuzzymote_math.protocol.frames import HmacKey
from fuzzymote_math.protocol.records import READINGS, encode_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fuzzymote_firmware.hardware import Hardware
    from fuzzymote_firmware.inference import BoundModel
    from fuzzymote_firmware.storage.spool import Spool
    from fuzzymote_math.protocol.readings import Batch

# The flags are the first byte of a READINGS body.
_FLAGS_INDEX = 0


class Device:
    """The base of `Node` and `Head`, which connects their components and runs them in short steps.

    `identity` is the device's id and secret, and `flashed_settings` the JSON that it was flashed with.
    A subclass ends its constructor by calling `updater.activate_stored_config`.
    """

    max_outbox_segment_count: int
    clusterer_capacity: int  # in points

    def __init__(self, hardware: "Hardware", identity: "tuple[int, bytes]", flashed_settings: bytes) -> None:
        self.hardware = hardware
        self.id, secret = identity
        self._key = HmacKey(secret)
        storage = hardware.storage
        self.config = config = ActiveConfig()
        self.clock = clock = Clock(hardware.get_uptime_ms, storage)
        self.outbox = outbox = Outbox(storage, self.max_outbox_segment_count)
        self._blob_store = blob_store = BlobStore(storage)
        self.sampler = sampler = Sampler(hardware, clock, config, self._store_readings)
        self.health = health = HealthReporter(hardware, self.id, clock, config, outbox, sampler)
        self.updater = updater = Updater(
            storage,
            blob_store,
            config,
            flashed_settings,
            sampler.flush_batch,
            self._apply_settings,
            health.add_note,
        )
        self.parent_client = ParentClient(hardware, self.id, self._key, clock, config, outbox, updater, self)
        self.spool: Spool | None = None
        self._hop_job: Iterator[int] | None = None  # the end-of-hop work in progress
        self._hop_end_s = 0  # the end of the hop whose job runs next; 0 before the first is scheduled

    @property
    def is_idle(self) -> bool:
        """Whether the device may sleep until its next step; only lightly while a sensor converts."""
        return not (self.parent_client.session or self._hop_job or self.sampler.backfill_job)

    @property
    def bound_model(self) -> "BoundModel | None":
        """The active model, if there is one."""
        return self.config.model

    def run_step(self) -> int:
        """Do a short piece of work, and return the milliseconds until the next is due."""
        wait_ms = self.sampler.run_step()
        if self._hop_job:
            wait_ms = 0
            for _ in self._hop_job:
                break
            else:
                self._hop_job = None
        elif self.clock.is_synchronised and not self.sampler.backfill_job:
            wait_ms = min(wait_ms, self._schedule_hop_job(self.clock.get_time_ms()))
        return min(wait_ms, self.parent_client.run_step())

    def shut_down(self) -> None:
        """Write the samples and records that are only in RAM to flash."""
        self.sampler.flush_batch()
        self.outbox.commit_buffer()

    def create_snapshot(self) -> bytes:
        """Return the state that must survive deep sleep. Only a node implements this."""
        raise NotImplementedError

    def count_radio_wakeups(self) -> int:
        """Return the number of radio wake-ups since the last restart."""
        return self.health.count_radio_wakeups()

    def queue_model_records(self) -> None:
        """Queue the active model and its rule hit counts for the host."""
        self.health.queue_model_records(self._blob_store)

    # The `SessionListener` of the parent client.

    def synchronise_clock(self, time_ms: int) -> None:
        """Set the clock to the parent's `time_ms`. The first call also starts the timestamp backfill."""
        if not self.clock.is_synchronised:
            self.sampler.flush_batch()
            self.sampler.start_timestamp_backfill()
            # A parent that also lost the time must not make the device reuse the time of an unsent record.
            file_names = self.outbox.list_newest_files() + [name for name, _ in self._iter_spool_files()]
            time_ms = max(time_ms, 1000 * find_latest_time_s(self.hardware.storage, file_names, self.id))
        self.clock.set_time(time_ms)

    def reserve_used_times(self) -> None:
        """Prevent a restart from reusing the times of the records that are about to leave the outbox."""
        self.clock.reserve_times(max(self.health.last_status_time_s, self.sampler.last_sample_time_s))

    def apply_pending_update(self) -> bool:
        """Activate the target settings or model if its blob has been downloaded and no job is running.

        Return True if the session must continue: a health record was queued, or timestamps are being
        backfilled.
        """
        if self._hop_job or self.sampler.backfill_job:
            return bool(self.sampler.backfill_job)
        if not self.clock.is_synchronised:
            return False
        pull_number = self.config.settings["pull"]
        # The first health record after a restart precedes any update.
        if self.health.last_status_time_s and not self.updater.activate_next_target():
            return False
        self._queue_health_record()
        if self.config.settings["pull"] != pull_number:
            self.queue_model_records()
        return True

    # What the roles implement or override.

    def _schedule_hop_job(self, now_ms: int) -> int:
        """Start the end-of-hop job if it is due at `now_ms`. Return the milliseconds until it is due."""
        raise NotImplementedError

    def _store_readings(self, batch: "Batch", flags: int) -> None:
        """Spool or queue `batch` as a READINGS record with `flags`."""
        raise NotImplementedError

    def _is_clustering(self) -> bool:
        """Return whether the device clusters under its active settings, and so needs a spool."""
        raise NotImplementedError

    def _is_hop_reported(self, scheme_id: int, start_s: int) -> bool:
        """Return whether the results of the spooled hop at `start_s` under `scheme_id` have been queued."""
        return False

    def _queue_health_record(self) -> None:
        self.health.queue_health_record(self.parent_client.rejected_count, 0)

    def _apply_settings(self) -> None:
        """Reconfigure the spool, the sensors and the schedule for the settings in `config`."""
        config = self.config
        self._open_spool()
        self.sampler.apply_settings(self.hardware.open_sensors(config.settings))
        self._relay_stale_spool_files()
        current_hop_end_s = (self.clock.get_time_ms() // 1000 // config.hop_s + 1) * config.hop_s
        self._hop_end_s = min(self._hop_end_s, current_hop_end_s)

    def _encode_batch(self, batch: "Batch", flags: int) -> bytes:
        batch.body[_FLAGS_INDEX] = flags
        (record,) = encode_records(
            self.id, READINGS, batch.start_time_s, self.config.scheme_id, bytes(batch.body)
        )
        return record

    def _open_spool(self) -> None:
        clusterer = self.spool.clusterer if self.spool else None
        self.spool = None
        if self._is_clustering():
            from fuzzymote_firmware.storage.spool import Spool
            from fuzzymote_math.subfcm import Clusterer

            scheme = self.config.settings["scheme"]
            channel_count = len(scheme["clustered"])
            if clusterer is None or clusterer.channel_count != channel_count:
                clusterer = None  # frees its buffers before the new ones are allocated
                clusterer = Clusterer(channel_count, self.clusterer_capacity)
            self.spool = Spool(self.hardware.storage, scheme, clusterer)

    def _relay_stale_spool_files(self) -> None:
        """Move to the outbox the spooled records that the active spool cannot use; the host clusters them."""
        storage = self.hardware.storage
        for name, (scheme_id, start_s) in self._iter_spool_files():
            if self.spool and name == self.spool.get_file_name(start_s):
                continue
            if not self._is_hop_reported(scheme_id, start_s):
                for _, record in iter_records(storage, name):
                    self.outbox.buffer_records([record])
                self.outbox.commit_buffer()
            storage.remove_file(name)

    def _iter_spool_files(self) -> "Iterator[tuple[str, tuple[int, ...]]]":
        return iter_matching_files(self.hardware.storage, SPOOL_TEMPLATE, QUARANTINED_SPOOL_TEMPLATE)
