"""Labels: a class for a time range of one device. They also apply to readings that arrive later."""

from collections.abc import Sequence

from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.store import Store
from fuzzymote.site.store.labels import Label

__all__ = ["Label", "add_labels", "clear_labels"]


def add_labels(store: Store, labels: Sequence[Label]) -> list[Label]:
    """Add `labels` to `store`, overwriting their ranges. Return the overwritten parts of other classes.

    A class name that differs from an existing one only in case or spacing takes the existing spelling.
    """
    overwritten_labels = []
    with store.open_transaction():
        spellings = {name.casefold(): name for name in store.get_label_class_names()}
        for label in labels:
            if not (class_name := " ".join(label.class_name.split())):
                raise FuzzymoteError(f"a label needs a class name, not {label.class_name!r}")
            class_name = spellings.setdefault(class_name.casefold(), class_name)
            removed_labels = clear_labels(store, label.device_id, label.start, label.end)
            overwritten_labels += [removed for removed in removed_labels if removed.class_name != class_name]
            store.insert_label(label._replace(class_name=class_name))
    return overwritten_labels


def clear_labels(
    store: Store, device_id: int, start: int, end: int, class_name: str | None = None
) -> list[Label]:
    """Remove the range from `start` to `end` from the labels of `device_id` in `store`.

    With `class_name`, only labels of that class are affected. Return the removed parts.
    """
    if end <= start:
        raise FuzzymoteError(f"a label must end after it starts; this one lasts {end - start} s")
    removed_labels = []
    with store.open_transaction():
        for label_id, label in store.find_overlapping_labels(device_id, start, end).items():
            if class_name is not None and label.class_name.casefold() != class_name.strip().casefold():
                continue
            store.delete_label(label_id)
            for remainder in (label._replace(end=start), label._replace(start=end)):
                if remainder.start < remainder.end:
                    store.insert_label(remainder)
            removed_labels.append(label._replace(start=max(label.start, start), end=min(label.end, end)))
    return removed_labels
