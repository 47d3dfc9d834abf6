"""Records about the device itself: its health, notes and model."""

from fuzzymote_firmware.storage.file_names import CRASH_FILE
from fuzzymote_math.port import const
from fuzzymote_math.protocol.frames import MAX_CHUNK_BYTES
from fuzzymote_math.protocol.records import HEALTH, MODEL, NOTE, encode_record, encode_records
from fuzzymote_math.protocol.varints import encode_varints

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuzzymote_firmware.clock import Clock
    from fuzzymote_firmware.config import ActiveConfig
    from fuzzymote_firmware.hardware import Hardware
    from fuzzymote_firmware.sampler import Sampler
    from fuzzymote_firmware.storage.blob_store import BlobStore
    from fuzzymote_firmware.storage.outbox import Outbox

_MAX_NOTE_BYTES = const(200)


class HealthReporter:
    """Queues the status records of the device `device_id` in `outbox`, each with a time of its own."""

    def __init__(
        self,
        hardware: "Hardware",
        device_id: int,
        clock: "Clock",
        config: "ActiveConfig",
        outbox: "Outbox",
        sampler: "Sampler",
    ) -> None:
        self._hardware = hardware
        self._device_id = device_id
        self._clock = clock
        self._config = config
        self._outbox = outbox
        self._sampler = sampler
        # Changes at each restart, when the counters start again from 0.
        self._run_id = int.from_bytes(hardware.get_random_bytes(3), "little")
        self._radio_wakeup_count = 0
        self.last_status_time_s = 0
        self.pending_notes: list[str] = []

    def add_note(self, text: str) -> None:
        """Send `text` to the host after the next health record."""
        self.pending_notes.append(text)

    def count_radio_wakeups(self) -> int:
        """Collect the hardware's count of radio wake-ups, and return the total since the last restart."""
        self._radio_wakeup_count += self._hardware.radio_wakeup_count
        self._hardware.radio_wakeup_count = 0
        return self._radio_wakeup_count

    def queue_health_record(self, rejected_frame_count: int, repeated_frame_count: int) -> None:
        """Queue a HEALTH record that includes the two frame counts, then any notes and crash report."""
        config, sampler, storage = self._config, self._sampler, self._hardware.storage
        values = [
            self._run_id,
            config.settings_id,
            config.model_id,
            sampler.sensors.read_battery_mv() if sampler.sensors else 0,
            self._outbox.dropped_count,
            self.count_radio_wakeups(),
            sampler.sample_count,
            sampler.unsynchronised_lost_count,
            sampler.failed_read_count,
            rejected_frame_count,
            repeated_frame_count,
        ]
        self._queue_status_record(HEALTH, encode_varints(values))
        while self.pending_notes:
            self._queue_status_record(NOTE, self.pending_notes.pop(0).encode()[:_MAX_NOTE_BYTES])
        if crash_report := storage.read(CRASH_FILE, 0, _MAX_NOTE_BYTES):
            self._queue_status_record(NOTE, b"crash: " + crash_report)
            self._outbox.commit_buffer()
            storage.remove_file(CRASH_FILE)

    def queue_model_records(self, blob_store: "BlobStore") -> None:
        """Queue a MODEL record: the active model's rule hit counts, then its blob from `blob_store`."""
        config = self._config
        hit_counts = encode_varints(list(config.model.classifier.hit_counts)) if config.model else b""
        # Read one part at a time, because a second copy of a large model would not fit the heap.
        part_count = 1 + (blob_store.get_size(config.model_id) + MAX_CHUNK_BYTES - 1) // MAX_CHUNK_BYTES
        time_s, body = self._allocate_status_time_s(), bytes((len(hit_counts),)) + hit_counts
        for part_index in range(part_count):
            self._outbox.buffer_records(
                [
                    encode_record(
                        self._device_id, MODEL, time_s, part_index, part_count, config.scheme_id, body
                    )
                ]
            )
            body = blob_store.read_chunk(config.model_id, part_index * MAX_CHUNK_BYTES)

    def save_state(self) -> "tuple[list[int], bytes]":
        """Return the state that must survive deep sleep."""
        return [self._run_id, self.count_radio_wakeups(), self.last_status_time_s], b""

    def restore_state(self, numbers: "list[int]", data: bytes) -> None:
        """Restore the `numbers` and `data` that `save_state` returned."""
        self._run_id, self._radio_wakeup_count, self.last_status_time_s = numbers

    def _queue_status_record(self, kind: int, body: bytes) -> None:
        time_s = self._allocate_status_time_s()
        self._outbox.buffer_records(
            encode_records(self._device_id, kind, time_s, self._config.scheme_id, body)
        )

    def _allocate_status_time_s(self) -> int:
        # The time is part of a record's key, so no two status records may share one.
        self.last_status_time_s = max(self._clock.get_time_ms() // 1000, self.last_status_time_s + 1)
        return self.last_status_time_s
