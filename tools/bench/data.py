"""The location of the public data sets."""

from pathlib import Path


def find_shared_data() -> Path | None:
    """Return the directory ../shared/data beside the checkout, or None if it does not exist."""
    directory = Path(__file__).resolve().parents[3] / "shared" / "data"
    return directory if directory.is_dir() else None
