"""Closes a head's windows in an order such that a restart at any point only repeats the same records."""

from fuzzymote_firmware.clock import DAY_S
from fuzzymote_firmware.storage.file_names import WINDOW_STATE_FILE
from fuzzymote_math.drift import iter_drift_checks
from fuzzymote_math.port import const
from fuzzymote_math.protocol.centres import decode_centres
from fuzzymote_math.protocol.records import CENTRES, DIGEST, encode_records
from fuzzymote_math.protocol.varints import decode_varints, encode_varints

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterator

    from fuzzymote_firmware.clock import Clock
    from fuzzymote_firmware.config import ActiveConfig
    from fuzzymote_firmware.hardware import Storage
    from fuzzymote_firmware.storage.outbox import Outbox
    from fuzzymote_firmware.storage.spool import RecordSink, Spool
    from fuzzymote_math.protocol.digest import Digest

# Centres are sent in full at least this often, even if they have not drifted.
_HEARTBEAT_HOP_COUNT = const(12)


class WindowCloser:
    """Clusters each window of the head `device_id`, and queues its digests and centres in `outbox`.

    A hop is first sealed, after which it accepts no records, and then closed, once its results are in the
    outbox. The seal reaches flash before any result does, so the results depend on the spool alone.
    """

    def __init__(
        self, storage: "Storage", device_id: int, clock: "Clock", config: "ActiveConfig", outbox: "Outbox"
    ) -> None:
        self._storage = storage
        self._device_id = device_id
        self._clock = clock
        self._config = config
        self._outbox = outbox
        state = decode_varints(storage.read(WINDOW_STATE_FILE)) or [0, 0, 0, 0]
        self._scheme_id, self._sealed_until_s, self._closed_until_s, self._sent_end_s, *sent_values = state
        # The centres last sent in full. As a list, 32 of them would take several times the heap.
        self._sent_centres = encode_varints(sent_values)

    def is_hop_open(self, time_s: int) -> bool:
        """Return whether the hop that contains `time_s` accepts records."""
        # Hops far in the future would never close, and would keep the spool full.
        clock = self._clock
        now_s = clock.get_time_ms() // 1000 if clock.is_synchronised else self._sealed_until_s + DAY_S
        return self._sealed_until_s <= time_s <= now_s + self._config.hop_s

    def is_hop_closed(self, scheme_id: int, start_s: int) -> bool:
        """Return whether the hop at `start_s` was closed under the scheme `scheme_id`."""
        return scheme_id == self._scheme_id and start_s < self._closed_until_s

    def close_windows(self, spool: "Spool", until_s: int) -> "Iterator[int]":
        """Close, in short steps, each window of `spool` that ends at or before `until_s`."""
        config = self._config
        hop_s, window_s = config.hop_s, config.settings["scheme"]["window"]
        if self._scheme_id != config.scheme_id:
            self._scheme_id, self._sent_end_s, self._sent_centres = config.scheme_id, 0, b""
            self._closed_until_s = self._closed_until_s // hop_s * hop_s
        while True:
            for start_s in list(spool.hop_sizes):
                if start_s + window_s <= self._closed_until_s:
                    spool.remove_hop(start_s)
            end_s = (
                max(self._closed_until_s, min(spool.hop_sizes)) + hop_s if spool.hop_sizes else until_s + 1
            )
            if end_s > until_s:
                self._sealed_until_s = max(self._sealed_until_s, until_s)
                return
            self._sealed_until_s = max(self._sealed_until_s, end_s)
            self._write_state()
            yield from self._close_window(spool, end_s - window_s, end_s)
            self._outbox.commit_buffer()
            self._closed_until_s = end_s
            self._write_state()

    def _close_window(self, spool: "Spool", start_s: int, end_s: int) -> "Iterator[int]":
        sample_count = yield from self._digest_window(spool, start_s, end_s)
        if not sample_count:
            return
        centres = yield from spool.compute_centres()
        scheme = self._config.settings["scheme"]
        age_hop_count = (end_s - self._sent_end_s) // self._config.hop_s
        if scheme["drift"] and age_hop_count < _HEARTBEAT_HOP_COUNT:
            sent_centres = decode_centres(decode_varints(self._sent_centres), len(scheme["clustered"]))
            for has_drifted in iter_drift_checks(sent_centres, centres, spool.parameters, scheme["drift"]):
                if has_drifted:
                    break
                yield 0
            else:
                self._queue_centres(end_s, encode_varints([sample_count, age_hop_count]))
                return
            sent_centres.clear()
        self._sent_end_s = end_s
        self._sent_centres = b"".join([encode_varints(centre) for centre in centres])
        centres.clear()  # like `sent_centres`, they would leave too little heap to queue the records
        self._queue_centres(end_s, encode_varints([sample_count, 0]) + self._sent_centres)

    def _digest_window(self, spool: "Spool", start_s: int, end_s: int) -> "Generator[int, None, int]":
        """Feed the window to the clusterer, queue its newest hop's digests, and return its sample count."""
        config = self._config
        newest_start_s = end_s - config.hop_s
        spool.reset_clusterer()
        sample_count = 0
        for hop_start_s in range(start_s, end_s, config.hop_s):
            is_newest = hop_start_s == newest_start_s
            # The records of an older hop were queued with an earlier window.
            queue_records = self._outbox.buffer_records if is_newest else lambda _: None
            offsets = yield from spool.index_hop(hop_start_s, queue_records)
            joint_model = config.model if is_newest and config.model and config.model.is_joint else None
            for device_id in sorted(offsets):
                # Only a joint model needs the offsets again, and the heap is at its peak here.
                device_offsets = offsets[device_id] if joint_model else offsets.pop(device_id)
                digests = yield from spool.feed_clusterer(hop_start_s, device_offsets, queue_records)
                sample_count += self._queue_digests(device_id, digests, queue_records)
                digests.clear()  # frees them before the next device's records are decoded
            if joint_model:
                from fuzzymote_firmware.head.joint_inference import classify_hop

                yield from classify_hop(
                    joint_model, self._device_id, config, spool, hop_start_s, offsets, queue_records
                )
        return sample_count

    def _queue_digests(self, device_id: int, digests: "list[Digest]", queue_records: "RecordSink") -> int:
        """Pass a DIGEST record for each of `digests` to `queue_records`, and return their sample count."""
        sample_count = 0
        for digest in digests:
            sample_count += digest.sample_count
            time_s, body = digest.record_times_s[0], encode_varints(digest.to_values())
            queue_records(encode_records(device_id, DIGEST, time_s, self._config.scheme_id, body))
        return sample_count

    def _queue_centres(self, end_s: int, body: bytes) -> None:
        self._outbox.buffer_records(
            encode_records(self._device_id, CENTRES, end_s, self._config.scheme_id, body)
        )

    def _write_state(self) -> None:
        progress = [self._scheme_id, self._sealed_until_s, self._closed_until_s, self._sent_end_s]
        try:
            self._storage.replace_file(WINDOW_STATE_FILE, encode_varints(progress) + self._sent_centres)
        except OSError:
            pass  # the flash is full; the host falls back on digests if a restart then repeats a window
