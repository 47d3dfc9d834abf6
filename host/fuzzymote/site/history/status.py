"""The status of each device. This module imports no numpy, so that `status` starts quickly."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from fuzzymote.durations import format_approximate_duration
from fuzzymote.site.config import Site
from fuzzymote.site.desired_state import read_desired_states
from fuzzymote.site.device_config import DeviceConfig, build_device_configs
from fuzzymote.site.history.active_faults import describe_active_faults
from fuzzymote.site.history.class_codes import ClassCounts, get_class_name, is_novel
from fuzzymote.site.history.losses import count_restart_losses
from fuzzymote.site.history.record_decoding import Health, decode_health
from fuzzymote.site.history.records import History, SampleSegment
from fuzzymote.site.store import MetadataKey, Store
from fuzzymote_math.protocol import records
from fuzzymote_math.protocol.digest import STAT_COUNT, STAT_LAST
from fuzzymote_math.protocol.frames import KEEP_CURRENT, NO_MODEL

_RECENT_HOP_COUNT = 24
_SILENT_HOP_COUNT = 3
_MAX_NOTE_COUNT = 50
_CRASH_PREFIX = "crash: "
# A share of novel input is reported only if it is of at least this many samples.
_MIN_NOVELTY_SAMPLE_COUNT = 5
# The fields of `Health` that each restart resets.
_RUN_COUNTERS = (
    "wakeup_count",
    "sample_count",
    "unsynchronised_loss_count",
    "failed_read_count",
    "rejected_frame_count",
    "repeated_frame_count",
)


@dataclass
class DeviceStatus:
    """The status of one device. The field names are the keys of `status --json`.

    Counts cover the device's lifetime, except that `clipped`, `classes` and `novel_share` cover recent hops.
    """

    name: str
    role: str
    head: str
    last_contact: datetime | None = None
    age_s: int | None = None
    silent: bool = False
    battery_v: float | None = None
    model: str | None = None
    pending: list[str] = field(default_factory=list)  # "settings" and "model", until the device runs them
    latest: dict[str, float] = field(default_factory=dict)
    classes: dict[str, int] = field(default_factory=dict)
    novel_share: float | None = None
    readings_taken: int = 0
    radio_wakeups: int = 0
    restarts: int = 0
    dropped_records: int = 0
    undated_lost: int = 0
    missing_at_restarts: int = 0
    failed_reads: int = 0
    clipped: int = 0
    rejected_frames: int = 0
    repeated_frames: int = 0
    last_crash: str | None = None
    faults: list[str] = field(default_factory=list)


@dataclass
class SiteStatus:
    """The status of the host and of every device. The field names are the keys of `status --json`."""

    name: str
    simulated: bool
    origin: str  # "simulated" or "emulated"; empty for real boards
    synthetic: bool  # whether the weather was generated too
    now: datetime  # for a simulation, the end of the run
    rejected_frames: int
    repeated_frames: int
    unreadable_records: int
    devices: list[DeviceStatus]


class Note(NamedTuple):
    """A NOTE record, as one printable line."""

    time: int
    text: str


def read_site_status(site: Site, store: Store) -> SiteStatus:
    """Return the status of `site`, from one snapshot of `store`."""
    with store.open_transaction(is_write=False):
        latest_time, is_simulated = store.get_latest_time() or 0, store.is_simulated
        now = latest_time if is_simulated else max(latest_time, site.get_current_time())
        origin = "emulated" if store.get_metadata(MetadataKey.EMULATED) else "simulated"
        return SiteStatus(
            name=site.name,
            simulated=is_simulated,
            origin=origin if is_simulated else "",
            synthetic=bool(store.get_metadata(MetadataKey.SYNTHETIC)),
            now=site.to_datetime(now),
            rejected_frames=store.get_metadata(MetadataKey.REJECTED_FRAMES),
            repeated_frames=store.get_metadata(MetadataKey.REPEATED_FRAMES),
            unreadable_records=store.count_unreadable_records(),
            devices=_read_device_statuses(History(site, store), now),
        )


def sum_health_counters(store: Store) -> dict[int, Health]:
    """Return each device's latest health in `store`, by id, with its counters summed over all its runs.

    `run_number` is replaced by the number of runs.
    """
    totals: dict[int, Health] = {}
    previous_dropped_counts: dict[int, int] = {}
    for run in store.iter_runs():
        health = decode_health(run.health_body)
        total = totals.get(run.device_id) or Health(*[0] * len(health))
        # This counter is kept on flash, so only the replacement of a board resets it.
        newly_dropped_count = health.dropped_record_count
        if newly_dropped_count >= (previous_count := previous_dropped_counts.get(run.device_id, 0)):
            newly_dropped_count -= previous_count
        previous_dropped_counts[run.device_id] = health.dropped_record_count
        totals[run.device_id] = health._replace(
            run_number=total.run_number + 1,
            dropped_record_count=total.dropped_record_count + newly_dropped_count,
            **{name: getattr(total, name) + getattr(health, name) for name in _RUN_COUNTERS},
        )
    return totals


def read_notes(store: Store, device_id: int) -> list[Note]:
    """Return the latest notes of `device_id` in `store`, newest first."""
    notes = []
    for record in store.get_latest_records(device_id, records.NOTE, _MAX_NOTE_COUNT):
        text = records.get_body(record).decode(errors="replace")
        printable_text = "".join(character if character.isprintable() else " " for character in text)
        notes.append(Note(records.get_time_s(record), printable_text.strip()))
    return notes


def find_rejection_reason(notes: Sequence[Note], blob_kind: str, blob_id: int) -> str | None:
    """Return the reason that `notes` give for rejecting `blob_id`, or None.

    `blob_kind` is "settings" or "model".
    """
    prefix = f"refused {blob_kind} {blob_id:08x}: "
    return next((note.text.removeprefix(prefix) for note in notes if note.text.startswith(prefix)), None)


def _read_device_statuses(history: History, now: int) -> list[DeviceStatus]:
    site, store = history.site, history.store
    health_totals, loss_counts = sum_health_counters(store), count_restart_losses(history)
    model_names, class_names = store.get_model_names(), store.get_class_names()
    configs = build_device_configs(site, read_desired_states(store))
    _, end = history.get_extent() or (0, 0)
    start = end - _RECENT_HOP_COUNT * site.hop_s
    segments: dict[int, list[SampleSegment]] = defaultdict(list)
    class_counts: dict[int, list[ClassCounts]] = defaultdict(list)
    for segment in history.read_segments(start, end):
        segments[segment.device_id].append(segment)
        class_counts[segment.device_id].append(segment.digest.class_counts)
    for joint_counts in history.iter_joint_class_counts(start, end):
        class_counts[joint_counts.device_id].append(joint_counts.class_counts)
    statuses = []
    for name, device in site.devices.items():
        status = DeviceStatus(name, device.role, device.head, missing_at_restarts=loss_counts[device.id])
        _add_last_contact(status, site, store, now)
        if health := health_totals.get(device.id):
            _add_health(status, health, model_names)
            pending_ids = _find_pending_blob_ids(configs[name], health)
            status.pending = list(pending_ids)
            _add_notes(status, site, read_notes(store, device.id), pending_ids)
        if not status.silent:
            status.faults += describe_active_faults(history, name, segments[device.id], start, now)
        _add_readings(status, history, segments[device.id])
        _add_classes(status, [counts for counts in class_counts[device.id] if counts], class_names)
        statuses.append(status)
    return statuses


def _add_last_contact(status: DeviceStatus, site: Site, store: Store, now: int) -> None:
    device_id = site.devices[status.name].id
    last_time = max(
        store.get_latest_record_time(device_id, kind) or 0 for kind in (records.HEALTH, records.READINGS)
    )
    if not last_time:
        return
    status.last_contact, status.age_s = site.to_datetime(last_time), max(now - last_time, 0)
    status.silent = status.age_s > _SILENT_HOP_COUNT * site.hop_s + site.grace_s
    if status.silent:
        consequence = "; its nodes' area is stale" if status.role == "head" else ""
        status.faults.append(f"silent for {format_approximate_duration(status.age_s)}{consequence}")


def _add_health(status: DeviceStatus, health: Health, model_names: dict[int, str]) -> None:
    status.battery_v = health.battery_mv / 1000 or None
    if health.model_id != NO_MODEL:
        status.model = model_names.get(health.model_id, f"{health.model_id:08x}")
    status.readings_taken = health.sample_count
    status.radio_wakeups = health.wakeup_count
    status.restarts = health.run_number - 1
    status.dropped_records = health.dropped_record_count
    status.undated_lost = health.unsynchronised_loss_count
    status.failed_reads = health.failed_read_count
    status.rejected_frames = health.rejected_frame_count
    status.repeated_frames = health.repeated_frame_count


def _find_pending_blob_ids(config: DeviceConfig, health: Health) -> dict[str, int]:
    """Return the target ids that the device does not run yet, by blob kind."""
    return {
        blob_kind: target_id
        for blob_kind, target_id, running_id in (
            ("settings", config.settings_id, health.settings_id),
            ("model", config.model_id, health.model_id),
        )
        if target_id not in (KEEP_CURRENT, running_id)
    }


def _add_notes(status: DeviceStatus, site: Site, notes: list[Note], pending_ids: dict[str, int]) -> None:
    if crash := next((note for note in notes if note.text.startswith(_CRASH_PREFIX)), None):
        status.last_crash = (
            f"{site.to_datetime(crash.time):%Y-%m-%d %H:%M} {crash.text.removeprefix(_CRASH_PREFIX)}"
        )
    status.faults += [
        f"refused its {blob_kind}: {reason}"
        for blob_kind, blob_id in pending_ids.items()
        if (reason := find_rejection_reason(notes, blob_kind, blob_id))
    ]


def _add_readings(status: DeviceStatus, history: History, segments: list[SampleSegment]) -> None:
    status.clipped = sum(segment.digest.clipped_count for segment in segments)
    if not segments:
        return
    latest_segment = segments[-1]
    conversions = history.get_conversions(latest_segment.scheme)
    for (name, channel), conversion in zip(history.site.channels.items(), conversions, strict=True):
        if (
            conversion
            and (stats := latest_segment.digest.channel_stats[conversion.channel_index])[STAT_COUNT]
        ):
            status.latest[name] = round(conversion.convert_counts(stats[STAT_LAST]), channel.decimals)


def _add_classes(
    status: DeviceStatus, class_counts: list[ClassCounts], class_names: dict[int, list[str]]
) -> None:
    counts_by_name: Counter[str] = Counter()
    for counts in class_counts:
        for (model_id, class_code), count in counts.items():
            counts_by_name[get_class_name(class_names, model_id, class_code)] += count
    if not counts_by_name:
        return
    status.classes = dict(counts_by_name.most_common())
    status.novel_share, _ = _compute_novel_share(class_counts)
    # Compare the last quarter of the segments with the earlier ones.
    split_index = 3 * len(class_counts) // 4
    earlier_share, earlier_count = _compute_novel_share(class_counts[:split_index])
    recent_share, recent_count = _compute_novel_share(class_counts[split_index:])
    if recent_count < _MIN_NOVELTY_SAMPLE_COUNT:
        return
    if earlier_count >= _MIN_NOVELTY_SAMPLE_COUNT and recent_share >= 1.5 * earlier_share + 0.1:
        status.faults.append(
            f"novel input is rising ({earlier_share:.0%} to {recent_share:.0%}); consider retraining"
        )
    elif recent_share >= 0.5:
        status.faults.append(f"{recent_share:.0%} of its input is novel; consider retraining")


def _compute_novel_share(class_counts: list[ClassCounts]) -> tuple[float, int]:
    """Return the share of novel samples, and the total sample count."""
    sample_count = sum(count for counts in class_counts for count in counts.values())
    novel_count = sum(
        count for counts in class_counts for (_, class_code), count in counts.items() if is_novel(class_code)
    )
    return novel_count / max(sample_count, 1), sample_count
