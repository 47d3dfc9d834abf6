"""The time that a board's work takes.

Kernel instructions are a fit to real counts on Xtensa, and bytecodes a fit to those that the firmware
executes; tests check both. The time per instruction and per bytecode is an estimate.
"""

from collections.abc import Iterable, Iterator, Sequence

from fuzzymote.simulate.storage import MemoryStorage
from fuzzymote_math.subfcm import MAX_CENTRES, Clusterer

# Estimates, none of them measured on a board.
CYCLES_PER_INSTRUCTION = 1.5
CYCLES_PER_BYTECODE = 400
FLASH_BLOCK_US = 60_000  # littlefs erases a 4 kB block and copies the file's tail to it, for each append
FLASH_ENTRY_US = 10_000  # a removal, or a file small enough to be inlined in its directory entry
FLASH_READ_US = 2000
_MAX_INLINE_FILE_BYTES = 128

# Bytecodes per firmware step, per frame sent or received, and per file read.
STEP_BYTECODE_COUNT = 450
FRAME_BYTECODE_COUNT = 550
_READ_BYTECODE_COUNT = 950


class Processor:
    """The time account of a CPU at `clock_mhz`, which is kept only while `is_timed`.

    `pending_us` is work that has been executed, but that virtual time has not yet reached.
    """

    def __init__(self, clock_mhz: int) -> None:
        self.pending_us = 0
        self.bytecode_us = CYCLES_PER_BYTECODE / clock_mhz
        self.instruction_us = CYCLES_PER_INSTRUCTION / clock_mhz
        self.is_timed = False

    def add_time(self, duration_us: float) -> None:
        """Account for work of `duration_us`."""
        if self.is_timed:
            self.pending_us += int(duration_us)

    def add_bytecodes(self, bytecode_count: int) -> None:
        """Account for the interpretation of `bytecode_count` bytecodes."""
        if self.is_timed:
            self.pending_us += int(bytecode_count * self.bytecode_us)


class TimedStorage(MemoryStorage):
    """A flash of `capacity_bytes`, whose operations take time on `processor`."""

    def __init__(self, processor: Processor, capacity_bytes: int) -> None:
        super().__init__(capacity_bytes)
        self._processor = processor

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        """Read `size` bytes from `offset` in the file `name`. An empty read takes no time."""
        if data := super().read(name, offset, size):
            self._processor.add_time(FLASH_READ_US)
            self._processor.add_bytecodes(_READ_BYTECODE_COUNT)
        return data

    def replace_file(self, name: str, data: bytes) -> None:
        """Write `data` to the file `name`, in the time of a block or of a directory entry."""
        self._processor.add_time(FLASH_BLOCK_US if len(data) > _MAX_INLINE_FILE_BYTES else FLASH_ENTRY_US)
        super().replace_file(name, data)

    def remove_file(self, name: str) -> None:
        """Remove the file `name`, which takes time if it exists."""
        if name in self.files:
            self._processor.add_time(FLASH_ENTRY_US)
        super().remove_file(name)


class TimedClusterer(Clusterer):
    """A `Clusterer` with the same results, whose work takes time on `processor`."""

    def __init__(self, processor: Processor, channel_count: int, capacity: int) -> None:
        super().__init__(channel_count, capacity)
        self._processor = processor
        self._point_us = int(_estimate_point_bytecodes(channel_count) * processor.bytecode_us)

    def clear_points(self) -> None:
        """Remove all points."""
        super().clear_points()
        self._added_point_count = 0

    def add_point(self, point: Sequence[int], weight: int = 1, spread: int = 0) -> bool:
        """Add `point` with its `weight` and `spread`. Return True if the points must now be reduced."""
        self._processor.pending_us += self._point_us
        self._added_point_count += 1
        return Clusterer.add_point(self, point, weight, spread)

    def summarise_points(self, max_centres: int = MAX_CENTRES, rounding: int = 128) -> Iterator[None]:
        """Summarise the points, with `max_centres` and `rounding` as in `Clusterer`.

        The cost depends on the result, so all the work comes first, and then as many yields as it made.
        """
        yield_count = sum(1 for _ in super().summarise_points(max_centres, rounding))
        instruction_count = _estimate_summary_instructions(
            self._added_point_count, len(super().get_centres()), self.channel_count
        )
        for _ in range(yield_count):
            self._processor.add_time(instruction_count * self._processor.instruction_us / yield_count)
            yield

    def get_centres(self) -> list[tuple[int, ...]]:
        """Return the centres, in a list whose iteration takes time."""
        bytecode_count = _estimate_centre_bytecodes(self.channel_count)
        return _TimedCentres(super().get_centres(), self._processor, bytecode_count)


class _TimedCentres(list[tuple[int, ...]]):
    """A list that takes time for each iteration: the drift check makes from two to over a hundred."""

    def __init__(
        self, centres: Iterable[tuple[int, ...]], processor: Processor, centre_bytecode_count: int
    ) -> None:
        super().__init__(centres)
        self._processor = processor
        self._centre_bytecode_count = centre_bytecode_count

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        self._processor.add_bytecodes(len(self) * self._centre_bytecode_count)
        return super().__iter__()


def _estimate_point_bytecodes(channel_count: int) -> int:
    """Return the bytecodes to decode, digest, scale and store one reading."""
    return 210 + 165 * channel_count


def _estimate_centre_bytecodes(channel_count: int) -> int:
    """Return the bytecodes that the drift check takes per centre and pass."""
    return 60 + 50 * channel_count


def _estimate_summary_instructions(point_count: int, centre_count: int, channel_count: int) -> int:
    """Return the kernel instructions of a summary: potentials of every pair, then seeds and sweeps."""
    pair_count = point_count * (point_count - 1) // 2
    return (
        pair_count * (55 + 18 * ((channel_count + 1) // 2))
        + point_count * centre_count * (200 + 37 * channel_count)
        + point_count * channel_count * 1300
    )
