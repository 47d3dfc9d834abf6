"""Classifies vectors made of several members' readings, joined by sample time."""

from array import array

from fuzzymote_math.counts import MISSING
from fuzzymote_math.protocol.readings import SAMPLE_FIRST_COUNT, SAMPLE_TIME, Batch
from fuzzymote_math.protocol.records import CLASSES, READINGS, encode_records, get_kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fuzzymote_firmware.config import ActiveConfig
    from fuzzymote_firmware.inference import BoundModel
    from fuzzymote_firmware.storage.spool import RecordSink, Spool


def classify_hop(
    model: "BoundModel",
    head_id: int,
    config: "ActiveConfig",
    spool: "Spool",
    start_s: int,
    offsets: "dict[int, array[int]]",
    queue_records: "RecordSink",
) -> "Iterator[int]":
    """Classify the hop at `start_s` with the joint `model`, and queue CLASSES records of `head_id`.

    `offsets` locates each device's records in `spool`. There is one class for each time at which any of the
    model's devices has a sample; the other devices' counts are then missing.
    """
    channel_count = len(config.settings["scheme"]["channels"])
    streams = [
        _iter_samples(spool, start_s, offsets.get(device_id or head_id), channel_count)
        for device_id in model.device_ids
    ]
    samples = [next(stream) for stream in streams]
    batch = None
    while any(samples):
        time_s = min([sample[SAMPLE_TIME] for sample in samples if sample])
        counts = []
        for stream_index, sample in enumerate(samples):
            if sample and sample[SAMPLE_TIME] == time_s:
                counts += sample[SAMPLE_FIRST_COUNT:]
                samples[stream_index] = next(streams[stream_index])
            else:
                counts += [MISSING] * channel_count
        batch = batch or Batch(time_s, 0, config.model_id)
        if batch.add_sample([time_s] + model.classify_sample(time_s, counts)) or not any(samples):
            queue_records(
                encode_records(head_id, CLASSES, batch.start_time_s, config.scheme_id, bytes(batch.body))
            )
            batch = None
        yield 0


def _iter_samples(
    spool: "Spool", start_s: int, offsets: "array[int] | None", channel_count: int
) -> "Iterator[list[int]]":
    """Yield the time and the counts of one device's samples in time order, then an empty list."""
    width = SAMPLE_FIRST_COUNT + channel_count
    last_time_s = -1
    for record in spool.iter_hop_records(start_s, offsets) if offsets else ():
        if get_kind(record) != READINGS:
            continue
        # One record of every device is decoded at a time, and as lists they would take six times the heap.
        values = array("i")
        _, samples = spool.decode_valid_readings(record)
        for sample in samples:
            if sample[SAMPLE_TIME] > last_time_s:
                last_time_s = sample[SAMPLE_TIME]
                values.extend(array("i", [last_time_s - start_s] + sample[SAMPLE_FIRST_COUNT:width]))
        samples.clear()
        for index in range(0, len(values), width):
            yield [start_s + values[index]] + list(values[index + SAMPLE_FIRST_COUNT : index + width])
    yield []
