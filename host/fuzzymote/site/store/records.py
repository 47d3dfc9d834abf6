"""The tables of what devices sent: `records`, `unreadable`, and `runs`, a cache of the health records."""

from collections.abc import Iterator, Sequence
from itertools import groupby, starmap
from operator import itemgetter
from typing import NamedTuple

from fuzzymote.site.store.connection import Database
from fuzzymote_math.protocol.records import ALL_KINDS, CENTRES, CLASSES, SAMPLE_KINDS, WINDOW_KINDS

_CLOCK_FLOOR_RECORD_COUNT = 1000
# The index of a record's hop, for the hop length ?1. A CENTRES record has the end of its hop as its time.
_HOP_INDEX = f"(time - (kind = {CENTRES})) / ?1"


class StoredRecord(NamedTuple):
    """One part of a record, as it was received."""

    device_id: int
    kind: int
    time: int
    part_index: int
    variant: int  # distinguishes different records that have the same device, kind and time
    sender_id: int
    received_time: float
    data: bytes  # the header and the body


class RecordParts(NamedTuple):
    """The parts of one record that have been received. `sender_id` sent the first."""

    device_id: int
    kind: int
    time: int
    sender_id: int
    parts: list[bytes]


class HopArrival(NamedTuple):
    """The end of a hop, and the time at which its last samples or centres were received."""

    hop_end: int
    received_time: float


class Run(NamedTuple):
    """A device's period between two restarts: the times of its first and last health records."""

    device_id: int
    start_time: int
    last_time: int
    health_body: bytes  # of the last health record


def _format_kind_filter(kinds: Sequence[int]) -> str:
    return f"kind IN ({','.join(f'{kind:d}' for kind in kinds)})"


class RecordTables(Database):
    """Insertion and look-up of records. A range from `start` to `end` excludes `end`."""

    def insert_record(self, record: StoredRecord) -> bool:
        """Store `record`. Return False if it was stored already."""
        cursor = self._execute("INSERT OR IGNORE INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", record)
        return cursor.rowcount > 0

    def insert_unreadable_record(self, data: bytes, sender_id: int, received_time: float) -> None:
        """Store the invalid record `data`, received from `sender_id` at `received_time`, separately."""
        self._execute("INSERT OR IGNORE INTO unreadable VALUES (?, ?, ?)", (data, sender_id, received_time))

    def count_unreadable_records(self) -> int:
        """Return the number of invalid records received."""
        return int(self._fetch_value("SELECT count(*) FROM unreadable"))

    def iter_stored_records(self, kinds: Sequence[int] = ALL_KINDS) -> Iterator[StoredRecord]:
        """Yield the records of `kinds` in order of arrival."""
        rows = self._execute(
            f"""SELECT device, kind, time, part, variant, sender, received, record FROM records
                WHERE {_format_kind_filter(kinds)} ORDER BY id"""
        )
        return starmap(StoredRecord, rows)

    def iter_record_parts(
        self, kinds: Sequence[int], start: int, end: int, device_id: int = 0
    ) -> Iterator[RecordParts]:
        """Yield the records of `kinds` from `start` to `end` in time order; only `device_id`'s unless 0."""
        source = (
            f"records WHERE device = {device_id:d} AND"
            if device_id
            else "records INDEXED BY records_by_time WHERE"
        )
        rows = self._execute(
            f"""SELECT time, device, kind, variant, sender, record FROM {source}
                time >= ? AND time < ? AND {_format_kind_filter(kinds)}
                ORDER BY time, device, kind, variant""",
            (start, end),
        )
        for (time, record_device_id, kind, _), group in groupby(rows, key=itemgetter(0, 1, 2, 3)):
            _, _, _, _, sender_id, first_part = next(group)
            parts = [first_part, *[part for _, _, _, _, _, part in group]]  # noqa: B031
            yield RecordParts(record_device_id, kind, time, sender_id, parts)

    def get_record_parts(self, device_id: int, kind: int, time: int) -> list[bytes]:
        """Return the received parts of the record of `device_id` with `kind` and `time`."""
        rows = self._execute(
            "SELECT record FROM records WHERE device = ? AND kind = ? AND time = ?", (device_id, kind, time)
        )
        return [part for (part,) in rows]

    def get_latest_records(self, device_id: int, kind: int, limit: int) -> list[bytes]:
        """Return at most `limit` records of `device_id` with `kind`, newest first."""
        rows = self._execute(
            "SELECT record FROM records WHERE device = ? AND kind = ? ORDER BY time DESC LIMIT ?",
            (device_id, kind, limit),
        )
        return [record for (record,) in rows]

    def get_oldest_record_id(self) -> int:
        """Return the id of the first record to arrive, or 0. Ids are never reused."""
        return int(self._fetch_value("SELECT min(id) FROM records", default=0))

    def get_newest_record_id(self) -> int:
        """Return the id of the last record to arrive, or 0."""
        return int(self._fetch_value("SELECT max(id) FROM records", default=0))

    def get_latest_time(self) -> int | None:
        """Return the latest time of any record, or None if there are no records."""
        return self._fetch_time("SELECT max(time) FROM records")

    def get_latest_record_time(self, device_id: int, kind: int) -> int | None:
        """Return the latest time of the records of `device_id` with `kind`, or None."""
        return self._fetch_time(
            "SELECT max(time) FROM records WHERE device = ? AND kind = ?", device_id, kind
        )

    def find_first_record_time(self, start: int, end: int) -> int | None:
        """Return the earliest time of any record from `start` to `end`, or None."""
        return self._fetch_time("SELECT min(time) FROM records WHERE time >= ? AND time < ?", start, end)

    def find_first_changed_time(self, after_id: int) -> int | None:
        """Return the earliest time of the samples and classes that arrived after the record `after_id`."""
        kind_filter = _format_kind_filter((*SAMPLE_KINDS, CLASSES))
        return self._fetch_time(
            f"SELECT min(time) FROM records NOT INDEXED WHERE id > ? AND {kind_filter}", after_id
        )

    def get_sample_time_range(self) -> tuple[int, int] | None:
        """Return the times of the site's first and last records of samples, or None."""
        first, last = (
            self._fetch_time(
                f"""SELECT time FROM records INDEXED BY records_by_time
                    WHERE {_format_kind_filter(SAMPLE_KINDS)} ORDER BY time {order} LIMIT 1"""
            )
            for order in ("ASC", "DESC")
        )
        return None if first is None or last is None else (first, last)

    def get_device_sample_time_range(self, device_id: int, end: int) -> tuple[int, int] | None:
        """Return the times of the first and last records of samples of `device_id` before `end`, or None."""
        # A separate query for each kind and aggregate is a single seek in the unique index.
        statement = "SELECT {}(time) FROM records WHERE device = ? AND kind = ? AND time < ?"
        times = [
            time
            for kind in SAMPLE_KINDS
            for aggregate in ("min", "max")
            if (time := self._fetch_time(statement.format(aggregate), device_id, kind, end)) is not None
        ]
        return (min(times), max(times)) if times else None

    def get_changed_hop_indices(self, hop_s: int, after_id: int, last_id: int) -> list[int]:
        """Return the hops of length `hop_s` with samples or centres among the ids (`after_id`, `last_id`]."""
        rows = self._execute(
            f"""SELECT DISTINCT {_HOP_INDEX} FROM records
                WHERE id > ?2 AND id <= ?3 AND {_format_kind_filter(WINDOW_KINDS)}""",
            (hop_s, after_id, last_id),
        )
        return [hop_index for (hop_index,) in rows]

    def get_hop_arrivals(self, hop_s: int) -> list[HopArrival]:
        """Return an arrival for each hop of length `hop_s` that has samples or centres, in time order."""
        rows = self._execute(
            f"""SELECT ({_HOP_INDEX} + 1) * ?1 AS hop_end, max(received) FROM records
                WHERE {_format_kind_filter(WINDOW_KINDS)} GROUP BY hop_end ORDER BY hop_end""",
            (hop_s,),
        )
        return list(starmap(HopArrival, rows))

    def get_clock_floor(self, max_ahead_s: int) -> float:
        """Return the latest time that the newest records show to have passed, or 0.

        A record's own time is trusted up to `max_ahead_s` after its arrival.
        """
        rows = self._execute(
            "SELECT max(received, min(time, received + ?)) FROM records ORDER BY id DESC LIMIT ?",
            (max_ahead_s, _CLOCK_FLOOR_RECORD_COUNT),
        )
        return float(max((time for (time,) in rows), default=0))

    def save_run_health(self, device_id: int, run_number: int, time: int, health_body: bytes) -> None:
        """Store `health_body` for run `run_number` of `device_id`, unless that has one as late as `time`."""
        self._execute(
            """INSERT INTO runs VALUES (?1, ?2, ?3, ?3, ?4) ON CONFLICT DO UPDATE
               SET time = excluded.time, health = excluded.health WHERE excluded.time > time""",
            (device_id, run_number, time, health_body),
        )

    def iter_runs(self) -> Iterator[Run]:
        """Yield the runs of all devices, in order of their last health records."""
        return starmap(Run, self._execute("SELECT device, started, time, health FROM runs ORDER BY time"))

    def get_latest_runs(self, device_id: int, limit: int) -> list[Run]:
        """Return at most `limit` runs of `device_id`, newest first."""
        rows = self._execute(
            "SELECT device, started, time, health FROM runs WHERE device = ? ORDER BY time DESC LIMIT ?",
            (device_id, limit),
        )
        return list(starmap(Run, rows))

    def get_restarted_device_ids(self) -> list[int]:
        """Return the ids of the devices that have more than one run."""
        rows = self._execute("SELECT device FROM runs GROUP BY device HAVING count(*) > 1")
        return [device_id for (device_id,) in rows]

    def _fetch_time(self, statement: str, *parameters: int) -> int | None:
        time: int | None = self._fetch_value(statement, parameters)
        return time
