"""Takes samples on schedule, classifies them and batches them into READINGS records."""

from fuzzymote_firmware.storage.file_names import UNSYNCHRONISED_FILE
from fuzzymote_firmware.storage.record_file import ENOSPC, iter_records
from fuzzymote_math.counts import MISSING
from fuzzymote_math.port import const
from fuzzymote_math.protocol.readings import SAMPLE_CLASS_CODE, SAMPLE_TIME, URGENT, Batch, decode_readings
from fuzzymote_math.protocol.records import READINGS, encode_records, get_body, get_time_s, pack_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from fuzzymote_firmware.clock import Clock
    from fuzzymote_firmware.config import ActiveConfig
    from fuzzymote_firmware.hardware import Hardware, Sensors

_MAX_UNSYNCHRONISED_BYTES = const(131072)
# A change of class is reported at once when the new class has lasted this many samples.
_CLASS_DEBOUNCE_SAMPLE_COUNT = const(3)
_NO_CLASS = const(-1)
_WAIT_WITHOUT_SENSORS_MS = const(3600000)


class Sampler:
    """Samples the sensors, and passes each finished batch and its flags to `store_readings`.

    Until `clock` is synchronised, samples are stamped with the uptime and wait in a file of their own.
    """

    def __init__(
        self,
        hardware: "Hardware",
        clock: "Clock",
        config: "ActiveConfig",
        store_readings: "Callable[[Batch, int], None]",
    ) -> None:
        self._hardware = hardware
        self._clock = clock
        self._config = config
        self._store_readings = store_readings
        self._batch: Batch | None = None
        self._next_sample_time_s = 0
        self._reported_class = self._latest_class = _NO_CLASS
        self._class_run_length = 0
        self.sensors: Sensors | None = None
        self.backfill_job: Iterator[None] | None = None
        self.conversion_end_ms = 0  # the uptime at which the conversions in progress end; 0 if there are none
        self.last_sample_time_s = 0
        self.sample_count = self.unsynchronised_lost_count = self.failed_read_count = 0
        self.latest_counts: list[int] = []  # each channel's last count that was not missing

    def apply_settings(self, sensors: "Sensors | None") -> None:
        """Sample `sensors` from now on, under the active settings."""
        settings = self._config.settings
        self.sensors = sensors
        self._period_s = settings["period"]
        self._jump_thresholds = settings["jumps"]
        self._live_until_s = settings["live_until"]
        self._missing_counts = [MISSING] * len(self._jump_thresholds)
        self.latest_counts = self._missing_counts[:]
        self.conversion_end_ms = 0
        self._schedule_sample(self._clock.get_time_ms() // 1000)

    def run_step(self) -> int:
        """Take a sample if one is due, and return the milliseconds until the next step."""
        sensors = self.sensors
        if self.backfill_job:
            for _ in self.backfill_job:
                return 0
            self.backfill_job = None
        if sensors is None:
            return _WAIT_WITHOUT_SENSORS_MS
        now_ms = self._clock.get_time_ms()
        if not self.conversion_end_ms:
            wait_ms = self._next_sample_time_s * 1000 - now_ms
            if wait_ms > 0:
                return wait_ms
            if -wait_ms >= self._period_s * 1000:
                # After a long stall or a step of the clock, do not stamp this sample with a past time.
                self._next_sample_time_s = now_ms // 1000
            self.conversion_end_ms = self._hardware.get_uptime_ms() + sensors.start_conversions() or 1
        wait_ms = self.conversion_end_ms - self._hardware.get_uptime_ms()
        if wait_ms > 0:
            return wait_ms
        self.conversion_end_ms = 0
        self._take_sample(sensors, self._next_sample_time_s)
        self._schedule_sample(self._next_sample_time_s)
        return max(0, self._next_sample_time_s * 1000 - self._clock.get_time_ms())

    def flush_batch(self, flags: int = 0) -> None:
        """Store the open batch, if there is one, with the READINGS `flags`."""
        batch = self._batch
        if not batch:
            return
        if self._clock.is_synchronised:
            self._store_readings(batch, flags)
        else:
            self._store_unsynchronised_batch(batch)
        self._batch = None

    def flush_batch_before(self, end_s: int) -> None:
        """Store the open batch if it starts before `end_s`; a sample at `end_s` belongs to the next hop."""
        if self._batch and self._batch.start_time_s < end_s:
            self.flush_batch()

    def start_timestamp_backfill(self) -> None:
        """Start converting stored samples from uptime to site time. Call as the clock is synchronised."""
        self.backfill_job = self._backfill_timestamps()
        self.conversion_end_ms = 0

    def discard_unsynchronised_samples(self) -> None:
        """Count and remove the samples stamped with an earlier uptime, which can no longer be converted."""
        for _, samples in self._drain_unsynchronised_file():
            self.unsynchronised_lost_count += len(samples)

    def save_state(self) -> "tuple[list[int], bytes]":
        """Return the state that must survive deep sleep."""
        batch = self._batch
        numbers = [
            batch.start_time_s if batch else 0,
            self._next_sample_time_s,
            self.last_sample_time_s,
            self.sample_count,
            self.unsynchronised_lost_count,
            self.failed_read_count,
            self._reported_class,
            self._latest_class,
            self._class_run_length,
        ]
        return numbers + self.latest_counts, bytes(batch.body) if batch else b""

    def restore_state(self, numbers: "list[int]", data: bytes) -> None:
        """Restore the `numbers` and `data` that `save_state` returned."""
        (
            batch_start_s,
            self._next_sample_time_s,
            self.last_sample_time_s,
            self.sample_count,
            self.unsynchronised_lost_count,
            self.failed_read_count,
            self._reported_class,
            self._latest_class,
            self._class_run_length,
            *self.latest_counts,
        ) = numbers
        if data:
            _, model_id, samples = decode_readings(batch_start_s, data)
            for sample in samples:
                self._add_sample(sample, model_id)

    def _schedule_sample(self, after_s: int) -> None:
        if not (self._clock.is_synchronised or self._next_sample_time_s):
            self._next_sample_time_s = after_s or 1  # a sample at power-on shows whether the wiring works
        elif self.sensors:
            after_s = max(after_s, self.last_sample_time_s)
            self._next_sample_time_s = self.sensors.get_next_sample_time_s(after_s, self._period_s)

    def _take_sample(self, sensors: "Sensors", time_s: int) -> None:
        counts = self._missing_counts[:]
        failed_read_count = sensors.read(time_s if self._clock.is_synchronised else None, counts)
        if failed_read_count < 0:
            return
        self.sample_count += 1
        self.failed_read_count += failed_read_count
        is_urgent, latest_counts = time_s < self._live_until_s, self.latest_counts
        for channel_index, count in enumerate(counts):
            if count != MISSING:
                previous = latest_counts[channel_index]
                if previous != MISSING and 0 < self._jump_thresholds[channel_index] <= abs(count - previous):
                    is_urgent = True
                latest_counts[channel_index] = count
        sample, model, model_id = [time_s] + counts, self._config.model, 0
        if model and not model.is_joint:
            model_id = self._config.model_id
            sample += model.classify_sample(time_s, counts)
            is_urgent = self._detect_class_change(sample[SAMPLE_CLASS_CODE] >> 1) or is_urgent
        self._add_sample(sample, model_id, is_urgent)

    def _detect_class_change(self, class_index: int) -> bool:
        """Debounce `class_index`, and return True once each time a new class has lasted long enough."""
        run_length = self._class_run_length + 1 if class_index == self._latest_class else 1
        self._latest_class, self._class_run_length = (
            class_index,
            min(run_length, _CLASS_DEBOUNCE_SAMPLE_COUNT),
        )
        if run_length < _CLASS_DEBOUNCE_SAMPLE_COUNT or class_index == self._reported_class:
            return False
        self._reported_class = class_index
        return True

    def _add_sample(self, sample: "list[int]", model_id: int, is_urgent: bool = False) -> None:
        hop_s, time_s = self._config.hop_s, sample[SAMPLE_TIME]
        if self._batch and self._batch.start_time_s // hop_s != time_s // hop_s:
            self.flush_batch()
        if not self._batch:
            self._batch = Batch(time_s, len(self._missing_counts), model_id)
        self.last_sample_time_s = time_s
        if self._batch.add_sample(sample) or is_urgent:
            self.flush_batch(URGENT if is_urgent else 0)

    def _store_unsynchronised_batch(self, batch: Batch) -> None:
        storage = self._hardware.storage
        try:
            if storage.get_file_size(UNSYNCHRONISED_FILE) > _MAX_UNSYNCHRONISED_BYTES:
                raise OSError(ENOSPC)
            records = encode_records(0, READINGS, batch.start_time_s, 0, bytes(batch.body))
            storage.append_to_file(UNSYNCHRONISED_FILE, pack_records(records))
        except OSError:
            _, _, samples = decode_readings(0, batch.body)
            self.unsynchronised_lost_count += len(samples)

    def _backfill_timestamps(self) -> "Iterator[None]":
        offset_s = self._clock.offset_ms // 1000
        self.last_sample_time_s = 0
        for model_id, samples in self._drain_unsynchronised_file():
            for sample in samples:
                sample[SAMPLE_TIME] += offset_s
                if sample[SAMPLE_TIME] > 0:
                    self._add_sample(sample, model_id)
            yield
        self.flush_batch(URGENT)
        self._schedule_sample(self._clock.get_time_ms() // 1000)

    def _drain_unsynchronised_file(self) -> "Iterator[tuple[int, list[list[int]]]]":
        """Yield the model id and the samples of each record in the file, then remove it."""
        storage = self._hardware.storage
        for _, record in iter_records(storage, UNSYNCHRONISED_FILE):
            _, model_id, samples = decode_readings(get_time_s(record), get_body(record))
            yield model_id, samples
        storage.remove_file(UNSYNCHRONISED_FILE)
