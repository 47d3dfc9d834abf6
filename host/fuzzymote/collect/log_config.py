"""The log of `collect`: one timestamped line on standard error for each record."""

import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_LINE_FORMAT = "%(asctime)s %(levelname)s %(message)s"
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%z"
# These bound the log when a fault is intermittent, as with a loose cable.
_MAX_REPEAT_COUNT = 10
_REPEAT_INTERVAL_S = 600
# systemd's journal reads a line's priority from a prefix such as <4>. See sd-daemon(3).
_JOURNAL_PRIORITIES = {
    logging.DEBUG: 7,
    logging.INFO: 6,
    logging.WARNING: 4,
    logging.ERROR: 3,
    logging.CRITICAL: 2,
}


class _StderrHandler(logging.Handler):
    """A handler that writes to the current `sys.stderr`, and limits the repeats of each message."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter(_LINE_FORMAT, _TIME_FORMAT))
        self._is_journal = _is_stderr_journal()
        self._message_counts = Counter[str]()
        self._interval_start_s = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        """Write `record`, unless its message has reached the repeat limit."""
        try:
            repeat_count = self._count_message(record.getMessage())
            if repeat_count > _MAX_REPEAT_COUNT:
                return
            line = self.format(record)
            if repeat_count == _MAX_REPEAT_COUNT:
                line += f" (repeats are omitted for up to {_REPEAT_INTERVAL_S} s)"
            if self._is_journal and (priority := _JOURNAL_PRIORITIES.get(record.levelno)):
                line = f"<{priority}>{line}"
            # The live table replaces sys.stderr with a stream that prints above the table.
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()
        except Exception:
            # A log that cannot be written, as on a full disk, must not stop the collector.
            self.handleError(record)

    def _count_message(self, message: str) -> int:
        if time.monotonic() - self._interval_start_s >= _REPEAT_INTERVAL_S:
            self._interval_start_s = time.monotonic()
            self._message_counts.clear()
        self._message_counts[message] += 1
        return self._message_counts[message]


def _is_stderr_journal() -> bool:
    """Return whether standard error is the stream that systemd names in JOURNAL_STREAM."""
    try:
        status = os.fstat(sys.stderr.fileno())
    except AttributeError, OSError, ValueError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"


@contextmanager
def log_to_stderr(level_name: str) -> Iterator[None]:
    """Write fuzzymote's log records at `level_name` and above to standard error, until the block ends."""
    logger, handler = logging.getLogger("fuzzymote"), _StderrHandler()
    previous_level = logger.level
    logger.setLevel(level_name.upper())
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
