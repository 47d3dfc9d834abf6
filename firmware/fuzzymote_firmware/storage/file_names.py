"""The name of every file that the firmware reads or writes. These are a stored format: never change one.

A file whose name matches none of these exactly is neither read nor removed.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fuzzymote_firmware.hardware import Storage

# Written by `flash`, and relative to the root of the file system.
IDENTITY_PATH = "fuzzymote/identity.json"
SETTINGS_PATH = "fuzzymote/settings.json"
SELF_TEST_PATH = "fuzzymote/selftest.json"
SOURCES_PATH = "fuzzymote/sources.json"

# The remaining names are in the device's data directory.

ACTIVE_IDS_FILE = "running"  # the ids of the flashed settings, the active settings and the active model
CRASH_FILE = "crash"  # the cause of the last crash, until it has been reported
DROPPED_COUNT_FILE = "dropped"  # the number of records that the outbox has dropped
TEMPORARY_FILE = "_"  # the new contents of a file that is being replaced
UNSYNCHRONISED_FILE = "undated"  # samples taken before the clock was synchronised
UNUSED_TIME_FILE = "time"  # the earliest time that no record sent so far has used
WINDOW_STATE_FILE = "windows"  # a head's progress in closing windows

# Templates: one letter, then numbers separated by hyphens.
OUTBOX_SEGMENT_TEMPLATE = "o%d"  # sequence number
BLOB_TEMPLATE = "b%d"  # blob id
PARTIAL_BLOB_TEMPLATE = "p%d"  # blob id
SPOOL_TEMPLATE = "s%d-%d"  # scheme id, start of the hop
QUARANTINED_SPOOL_TEMPLATE = "s0%d-%d"  # the same, for a spool file that may have caused crashes


def iter_matching_files(storage: "Storage", *templates: str) -> "Iterator[tuple[str, tuple[int, ...]]]":
    """Yield the name and the numbers of each file in `storage` that one of `templates` formats exactly."""
    for name in storage.list_files():
        for template in templates:
            if name[0] != template[0]:
                continue
            try:
                numbers = tuple([int(digits) for digits in name[1:].split("-")])
                if template % numbers != name:
                    continue
            except (TypeError, ValueError):
                continue
            yield name, numbers
