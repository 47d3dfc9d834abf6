"""Labelling of samples while they are being taken."""

from collections.abc import Generator, Iterable, Sequence

from fuzzymote.site.config import Site
from fuzzymote.site.history.records import History
from fuzzymote.site.labels import Label, add_labels
from fuzzymote.site.store import Store
from fuzzymote_math.protocol.readings import SAMPLE_TIME, decode_readings
from fuzzymote_math.protocol.records import READINGS


def label_live_samples(
    site: Site,
    store: Store,
    class_name: str,
    device_names: Sequence[str],
    max_duration_s: int,
    ticks: Iterable[None],
) -> Generator[int]:
    """Label `device_names` of `site` as `class_name` in `store`, extending the label at each of `ticks`.

    Yield the number of samples received so far. The devices, and the members of any heads among them,
    report each sample at once for at most `max_duration_s`.
    """
    start = end = site.get_current_time()
    labelled_ids = [site.get_device(name).id for name in device_names]
    reporting_ids = {
        site.devices[member_name].id
        for name in device_names
        for member_name in (name, *site.get_members(name))
    }
    try:
        _request_live_reporting(store, reporting_ids, start + max_duration_s)
        for _ in ticks:
            if (next_end := site.get_current_time() + 1) > end:
                end = next_end
                add_labels(store, [Label(device_id, class_name, start, end) for device_id in labelled_ids])
                yield _count_received_samples(site, store, reporting_ids, start, end)
    finally:
        _request_live_reporting(store, reporting_ids, end)


def _request_live_reporting(store: Store, device_ids: set[int], end: int) -> None:
    with store.open_transaction():
        for device_id in device_ids:
            store.set_live_until(device_id, end)


def _count_received_samples(site: Site, store: Store, device_ids: set[int], start: int, end: int) -> int:
    sample_count = 0
    for record in History(site, store).iter_records((READINGS,), start - site.hop_s, end):
        if record.device_id in device_ids:
            _, _, samples = decode_readings(record.time, record.body)
            sample_count += sum(start <= sample[SAMPLE_TIME] < end for sample in samples)
    return sample_count
