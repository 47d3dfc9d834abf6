"""The `labels` table. `fuzzymote.site.labels` keeps the labels of a device from overlapping."""

from itertools import starmap
from typing import NamedTuple

from fuzzymote.site.store.connection import Database


class Label(NamedTuple):
    """The class of one device's samples in a time range."""

    device_id: int
    class_name: str
    start: int
    end: int  # exclusive


class LabelTable(Database):
    """Insertion, deletion and look-up of labels."""

    def insert_label(self, label: Label) -> None:
        """Store `label`, without checking for overlaps."""
        self._execute("INSERT INTO labels VALUES (NULL, ?, ?, ?, ?)", label)

    def delete_label(self, label_id: int) -> None:
        """Delete the label `label_id`."""
        self._execute("DELETE FROM labels WHERE id = ?", (label_id,))

    def get_labels(self) -> list[Label]:
        """Return all labels, ordered by start and device."""
        rows = self._execute("SELECT device, class, start, end FROM labels ORDER BY start, device")
        return list(starmap(Label, rows))

    def get_label_class_names(self) -> list[str]:
        """Return the distinct class names of the labels."""
        return [class_name for (class_name,) in self._execute("SELECT DISTINCT class FROM labels")]

    def find_overlapping_labels(self, device_id: int, start: int, end: int) -> dict[int, Label]:
        """Return the labels of `device_id` that overlap the range from `start` to `end`, by label id."""
        rows = self._execute(
            "SELECT id, device, class, start, end FROM labels WHERE device = ? AND start < ? AND end > ?",
            (device_id, end, start),
        )
        return {label_id: Label(*fields) for label_id, *fields in rows}
