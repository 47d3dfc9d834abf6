"""Records on flash that wait for their hop to end, one file for each hop."""

from array import array

from fuzzymote_firmware.storage.file_names import SPOOL_TEMPLATE, iter_matching_files
from fuzzymote_firmware.storage.record_file import iter_records, read_record
from fuzzymote_math.port import const
from fuzzymote_math.protocol.centres import decode_centres
from fuzzymote_math.protocol.digest import Digest, decode_digest
from fuzzymote_math.protocol.readings import SAMPLE_FIRST_COUNT, SAMPLE_TIME, decode_readings
from fuzzymote_math.protocol.records import (
    READINGS,
    get_body,
    get_device_id,
    get_kind,
    get_time_s,
    join_parts,
    pack_records,
)
from fuzzymote_math.protocol.varints import decode_varints
from fuzzymote_math.subfcm import (
    CENTRE_COORDINATES,
    CENTRE_SPREAD,
    CENTRE_WEIGHT,
    ChannelScaler,
    Clusterer,
    SubfcmParameters,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator

    from fuzzymote_firmware.hardware import Storage
    from fuzzymote_math.protocol.settings_schema import SchemeSettings

    RecordSink = Callable[[list[bytes]], None]

_MAX_SPOOL_BYTES = const(600000)
_MAX_HOP_COUNT = const(64)
# Limits for one hop, which bound the heap whatever a device sends. The host clusters the excess.
_MAX_RECORD_COUNT = const(2700)
_MAX_DEVICE_RECORD_COUNT = const(400)
_MAX_SUMMARY_RECORD_COUNT = const(8)
_MAX_CLASS_CODE_COUNT = const(64)


class Spool:
    """Stores the records made under `scheme`, and feeds them to `clusterer` in device and time order.

    Its generators yield 0 after each short step.
    """

    def __init__(self, storage: "Storage", scheme: "SchemeSettings", clusterer: Clusterer) -> None:
        self._storage = storage
        self._scheme_id = scheme["id"]
        self._hop_s = scheme["hop"]
        self._channel_count = len(scheme["channels"])
        self._sample_indices = [SAMPLE_FIRST_COUNT + index for index in scheme["clustered"]]
        self._scaler = ChannelScaler(scheme["lows"], scheme["highs"])
        self._point = array("i", [0] * len(self._sample_indices))
        self.parameters = SubfcmParameters(*scheme["tuning"])
        self.clusterer = clusterer
        # The size of each hop's file in bytes, by the start of the hop.
        self.hop_sizes: dict[int, int] = {}
        for name, (scheme_id, start_s) in iter_matching_files(storage, SPOOL_TEMPLATE):
            if scheme_id == self._scheme_id:
                self.hop_sizes[start_s] = storage.get_file_size(name)

    def get_file_name(self, start_s: int) -> str:
        """Return the name of the file of the hop at `start_s`."""
        return SPOOL_TEMPLATE % (self._scheme_id, start_s)

    def add_record(self, record: bytes) -> bool:
        """Append `record` to the file of its hop. Return False if the spool or the flash is full."""
        start_s = get_time_s(record) // self._hop_s * self._hop_s
        sizes = self.hop_sizes
        if sum(sizes.values()) > _MAX_SPOOL_BYTES or (start_s not in sizes and len(sizes) >= _MAX_HOP_COUNT):
            return False
        try:
            self._storage.append_to_file(self.get_file_name(start_s), pack_records([record]))
        except OSError:
            return False
        sizes[start_s] = sizes.get(start_s, 0) + len(record) + 1
        return True

    def remove_hop(self, start_s: int) -> None:
        """Remove the file of the hop at `start_s`."""
        self._storage.remove_file(self.get_file_name(start_s))
        del self.hop_sizes[start_s]

    def index_hop(
        self, start_s: int, relay_records: "RecordSink"
    ) -> "Generator[int, None, dict[int, array[int]]]":
        """Return the offsets of each device's records in the hop at `start_s`.

        The offsets are in order of arrival, which is time order except for duplicates. Records beyond the
        limits are passed to `relay_records`.
        """
        offsets: dict[int, array[int]] = {}
        remaining_count = _MAX_RECORD_COUNT
        for offset, record in iter_records(self._storage, self.get_file_name(start_s)):
            device_id = get_device_id(record)
            if device_id not in offsets:
                offsets[device_id] = array("I")
            if remaining_count and len(offsets[device_id]) < _MAX_DEVICE_RECORD_COUNT:
                offsets[device_id].append(offset)
                remaining_count -= 1
            else:
                relay_records([record])
            yield 0
        return offsets

    def iter_hop_records(self, start_s: int, offsets: "array[int]") -> "Iterator[bytes]":
        """Yield the records at `offsets` in the hop at `start_s`."""
        name = self.get_file_name(start_s)
        for offset in offsets:
            yield read_record(self._storage, name, offset)

    def decode_valid_readings(self, record: bytes) -> "tuple[int, list[list[int]]]":
        """Return the model id and the samples of the READINGS `record`.

        There are no samples if it is malformed, has another channel count or spans two hops.
        """
        time_s, hop_s = get_time_s(record), self._hop_s
        try:
            channel_count, model_id, samples = decode_readings(time_s, get_body(record))
        except ValueError:
            return 0, []
        if channel_count != self._channel_count or samples[-1][SAMPLE_TIME] // hop_s != time_s // hop_s:
            return 0, []
        return model_id, samples

    def reset_clusterer(self) -> None:
        """Clear the clusterer's points, and give it the scheme's parameters."""
        self.clusterer.start_job(self.parameters)

    def feed_clusterer(
        self, start_s: int, offsets: "array[int]", relay_records: "RecordSink"
    ) -> "Generator[int, None, list[Digest]]":
        """Add one device's records, at `offsets` in the hop at `start_s`, and return their digests.

        Records that cannot be used are passed to `relay_records`.
        """
        clusterer, point, sample_indices = self.clusterer, self._point, self._sample_indices
        digest = Digest(self._channel_count)
        summary_parts: dict[int, list[bytes]] = {}
        summary_record_count = 0
        for record in self.iter_hop_records(start_s, offsets):
            time_s = get_time_s(record)
            if get_kind(record) != READINGS:
                summary_record_count += 1
                if summary_record_count > _MAX_SUMMARY_RECORD_COUNT:
                    relay_records([record])
                else:
                    summary_parts.setdefault(time_s, []).append(record)
            else:
                # Usually a duplicate, but only the host can distinguish that from a time used twice.
                is_out_of_order = digest.sample_count and time_s <= digest.last_time_s
                if is_out_of_order or len(digest.class_counts) > _MAX_CLASS_CODE_COUNT:
                    relay_records([record])
                    continue
                model_id, samples = self.decode_valid_readings(record)
                if not samples:
                    relay_records([record])
                    continue
                digest.add_samples(model_id, samples)
                for sample in samples:
                    if self._scaler.scale_counts(
                        array("i", [sample[index] for index in sample_indices]), point
                    ):
                        digest.clipped_count += 1
                    if clusterer.add_point(point):
                        yield from self._reduce_points()
                # Frees them before the next record is decoded. After `del`, stale stack slots would not.
                samples.clear()
            yield 0
        digests = [digest] if digest.sample_count else []
        if summary_parts:
            yield from self._feed_summaries(start_s, summary_parts, digests, relay_records)
        return digests

    def compute_centres(self) -> "Generator[int, None, list[tuple[int, ...]]]":
        """Summarise the clusterer's points, and return the centres."""
        for _ in self.clusterer.summarise_points():
            yield 0
        return self.clusterer.get_centres()

    def _feed_summaries(
        self,
        start_s: int,
        summary_parts: "dict[int, list[bytes]]",
        digests: "list[Digest]",
        relay_records: "RecordSink",
    ) -> "Iterator[int]":
        """Add the centres of each valid SUMMARY in `summary_parts`, and append its digest to `digests`."""
        covered_until_s = -1
        for time_s in sorted(summary_parts):
            try:
                digest, values = decode_digest(
                    time_s, decode_varints(join_parts(summary_parts[time_s]) or b"")
                )
                centres = decode_centres(values, len(self._sample_indices))
                # This limits a node's weight to one sample a second, whatever it claims.
                is_valid = (
                    sum([centre[CENTRE_WEIGHT] for centre in centres]) <= digest.sample_count
                    and covered_until_s < time_s <= digest.last_time_s < start_s + self._hop_s
                    and sum([len(earlier.class_counts) for earlier in digests]) <= _MAX_CLASS_CODE_COUNT
                )
            except ValueError:
                is_valid = False
            if not is_valid:
                relay_records(summary_parts[time_s])
                continue
            covered_until_s = digest.last_time_s
            digests.append(digest)
            for centre in centres:
                point = array("i", centre[CENTRE_COORDINATES:])
                if self.clusterer.add_point(point, centre[CENTRE_WEIGHT], centre[CENTRE_SPREAD]):
                    yield from self._reduce_points()

    def _reduce_points(self) -> "Iterator[int]":
        for _ in self.clusterer.reduce_points():
            yield 0
