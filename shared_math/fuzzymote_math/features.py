"""A plan's window features, computed one sample at a time in fixed point, identically on board and host.

Each input has its own history. Its first reading fills that history, a missing reading leaves it
unchanged (and makes the input's features MISSING), and a reading after a gap restarts it.
The history stores levels: 16-bit step counts from the input's centre. docs/methods/cpso.md gives the
format of a plan. To add a feature, add a row to KINDS and a branch to `advance`.
"""

# Viper has no `in`.
# ruff: noqa: SIM109

import struct
from array import array
from binascii import crc32

from fuzzymote_math.counts import MAX_COUNT, MISSING
from fuzzymote_math.port import const, micropython, ptr16, ptr32

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Sequence

VERSION = const(1)
MAX_INPUTS = const(16)
MAX_FEATURES = const(16)
MAX_WINDOW = const(256)
# Times are seconds modulo 2 ** 30, so this value as `gap_s` disables gap detection.
CLOCK_MASK = const(0x3FFFFFFF)
# A feature's value, in sixteenths of a level, is clamped to this before it is scaled to counts.
MAX_VALUE = const(1 << 21)

_BIAS = const(1 << 27)  # makes a count non-negative, and MISSING zero
_MIDDLE = const(32768)  # makes a level non-negative
_MOMENT_BIAS = const(0x3FFFFFFF)
_MAX_STATE = const(1 << 28)

_READING = const(0)
_DIFFERENCE = const(1)
_MEAN = const(2)
_SPREAD = const(3)
_SLOPE = const(4)
_HURST = const(5)
_MACD = const(6)
_VOLATILITY = const(7)
_DISTANCE = const(8)

# A row for each kind: its name, the minimum width of its sub-window (0 if it has none), the maximum of each
# parameter (the minimum is 1), and that of each word kept from sample to sample (the minimum is 0).
KINDS: "tuple[tuple[str, int, tuple[int, ...], tuple[int, ...]], ...]" = (
    ("reading", 0, (), ()),
    ("difference", 1, (), ()),
    ("mean", 1, (), ()),
    ("spread", 2, (), ()),
    ("slope", 2, (), ()),
    ("hurst", 8, (1 << 14,), ()),  # 2048 log2(width / 2)
    ("macd", 0, (), (_MAX_STATE, _MAX_STATE, 2 * _MAX_STATE)),
    ("volatility", 1, (8, 1 << 18, 1 << 18, 1024, 1024), (_MAX_STATE,)),  # shift, start, omega, alpha, beta
    ("distance", 0, (1 << 20, 1 << 20), ()),  # for every input: centre, standard deviation
)

# Indices in `Features.input_records`: two shared words, then a record for each input.
_GAP_S = const(0)
_ALL_INPUTS_BYTES = const(1)
_FIRST_INPUT = const(2)

# Indices in an input's record. Words that could be negative are biased, here and in a feature's record.
_CENTRE = const(0)
_STEP = const(1)
_DEPTH = const(2)
_HISTORY_OFFSET = const(3)  # in the state, in bytes
_NEXT_STATUS = const(4)  # the status that its next reading will have
_STATUS = const(5)
_COUNT = const(6)
_LEVEL = const(7)
_INPUT_BYTES = const(32)

# Indices in an input's history. The 16-bit slots follow, numbered from 1.
_NEWEST_SLOT = const(0)  # 0 if the history is empty
_NEWEST_TIME = const(1)

# Indices in a row of samples.
_ROW_RESTART = const(0)
_ROW_TIME = const(1)
_ROW_COUNTS = const(2)

# Statuses of an input.
_ABSENT = const(0)
_RUNNING = const(1)
_RESTORED = const(2)  # the running sums are not part of the state, and must be rebuilt
_FRESH = const(3)

# Indices in a feature's record.
_TOTAL = const(0)
_MOMENT = const(1)
_SQUARES_HIGH = const(2)
_SQUARES_LOW = const(3)
_STATE_OFFSET = const(4)  # in bytes
_RECORD_BYTES = const(5)
_KIND = const(6)
_INPUT = const(7)
_NEWEST = const(8)
_WIDTH = const(9)
_GAIN = const(10)
_OFFSET = const(11)
_PARAMETERS = const(12)


@micropython.viper
def advance(feature: ptr32, source: ptr32, state: ptr32, rows: ptr32, output: ptr32, row_count: int) -> int:
    """Update `state` with `row_count` `rows`, and write each row's features to `output`.

    A row is (restart flag, time, each count + _BIAS). `feature` and `source` are passed as
    `Features.feature_records` and `.input_records`; they come first so that they get registers.
    This is one function because a call between viper functions costs as much as a feature.
    """
    first_feature = feature
    gap_s = source[_GAP_S]
    first_source = int(source) + 4 * _FIRST_INPUT
    sources_end = first_source + source[_ALL_INPUTS_BYTES]
    while row_count:
        row_count -= 1
        restart = rows[_ROW_RESTART]
        time_s = rows[_ROW_TIME]
        rows = ptr32(int(rows) + 4 * _ROW_COUNTS)
        source = ptr32(first_source)
        while int(source) < sources_end:
            history = ptr32(int(state) + source[_HISTORY_OFFSET])
            if restart:
                history[_NEWEST_SLOT] = 0
            value = rows[0]
            rows = ptr32(int(rows) + 4)
            source[_COUNT] = value
            source[_STATUS] = _ABSENT
            if value:
                level = (value - source[_CENTRE] + (source[_STEP] >> 1)) // source[_STEP] + _MIDDLE
                if level < 1:
                    level = 1
                if level > 65535:
                    level = 65535
                source[_LEVEL] = level
                source[_STATUS] = source[_NEXT_STATUS]
                source[_NEXT_STATUS] = _RUNNING
                slots = ptr16(int(history) + 6)
                slot = history[_NEWEST_SLOT]
                if slot == 0 or ((time_s - history[_NEWEST_TIME]) & CLOCK_MASK) > gap_s:
                    source[_STATUS] = _FRESH
                    slot = source[_DEPTH]
                    while slot > 1:
                        slots[slot] = level
                        slot -= 1
                    slot = 2
                slot -= 1
                if slot == 0:
                    slot = source[_DEPTH]
                slots[slot] = level
                history[_NEWEST_SLOT] = slot
                history[_NEWEST_TIME] = time_s
            source = ptr32(int(source) + _INPUT_BYTES)

        feature = first_feature
        while feature[_RECORD_BYTES]:
            source = ptr32(first_source + feature[_INPUT])
            kind = feature[_KIND]
            status = source[_STATUS]
            count = source[_COUNT]
            if status != _ABSENT and kind != _READING:
                level = source[_LEVEL]
                width = feature[_WIDTH]
                feature_state = ptr32(int(state) + feature[_STATE_OFFSET])
                value = square = shift = total = 0
                if width:
                    # Advance the running sums by one sample, or rebuild them from the history.
                    history = ptr32(int(state) + source[_HISTORY_OFFSET])
                    slots = ptr16(int(history) + 6)
                    depth = source[_DEPTH]
                    newest = history[_NEWEST_SLOT] + feature[_NEWEST] - 1
                    if newest >= depth:
                        newest -= depth
                    age = 1
                    slot = newest + width
                    old = slots[slot + 1 if slot < depth else slot + 1 - depth] - _MIDDLE
                    if status != _RUNNING:
                        age = width
                        old = 0
                        feature[_TOTAL] = _BIAS
                        feature[_MOMENT] = _MOMENT_BIAS
                        feature[_SQUARES_HIGH] = feature[_SQUARES_LOW] = 0
                    while age:
                        age -= 1
                        slot = newest + age
                        new = slots[slot + 1 if slot < depth else slot + 1 - depth] - _MIDDLE
                        total = feature[_TOTAL] - _BIAS - old
                        feature[_MOMENT] = feature[_MOMENT] + ((width - 1) * (new + old) - 2 * total)
                        total += new
                        feature[_TOTAL] = total + _BIAS
                        new *= new
                        old *= old
                        feature[_SQUARES_HIGH] = feature[_SQUARES_HIGH] + (new >> 15) - (old >> 15)
                        feature[_SQUARES_LOW] = feature[_SQUARES_LOW] + (new & 32767) - (old & 32767)
                    value = (total * 16 + (width >> 1)) // width  # the mean

                # A branch sets `value`, or `square` and `shift` for a value of sqrt(square) << shift.
                if kind == _DIFFERENCE or kind == _VOLATILITY:
                    value = (level - _MIDDLE) * 16 - value
                if kind == _SLOPE:
                    remainder = feature[_MOMENT] - _MOMENT_BIAS
                    value = (remainder // width * 96 + remainder % width * 96 // width) // (width + 1)
                elif kind == _SPREAD or kind == _HURST:
                    # The squared deviations need 38 bits: high * 32768 + low.
                    new = total // width
                    remainder = total - new * width
                    old = new * new
                    low = feature[_SQUARES_LOW] - width * (old & 32767) - 2 * new * remainder
                    high = feature[_SQUARES_HIGH] - width * (old >> 15) + (low >> 15)
                    while high >> shift > 127:
                        shift += 2
                    low = ((low & 32767) << 8) - (remainder * remainder << 8) // width
                    square = (high << 23 - shift) + (low >> shift)
                    shift >>= 1
                    value = 0
                    if kind == _SPREAD:
                        square //= width
                    elif square == 0:
                        value = 8000  # one half
                    else:
                        # The range of the summed deviations, which cannot be kept as a running sum.
                        new = low = high = 0
                        age = width
                        while age:
                            age -= 1
                            newest += 1
                            if newest > depth:
                                newest -= depth
                            new += (slots[newest] - _MIDDLE) * width - total
                            if new < low:
                                low = new
                            if new > high:
                                high = new
                        # In 2048ths, `value` becomes 2 log2(range) - log2(square) - 14.
                        new = high - low
                        remainder = 2
                        while new:
                            log = 0
                            while new < 16384:
                                new <<= 1
                                log -= 1
                            age = 11
                            while age:  # each squaring gives one more bit
                                age -= 1
                                while new > 32767:
                                    new >>= 1
                                    log += 1
                                new = new * new >> 14
                                log += log
                            value += remainder * log
                            new = square
                            square = 0
                            remainder = -1
                        value = (value + (21 - 2 * shift << 11)) * 8000 // feature[_PARAMETERS] - 8000
                elif kind == _MACD:
                    level <<= 12
                    if status == _FRESH:
                        feature_state[0] = feature_state[1] = level
                        feature_state[2] = _MAX_STATE
                    new = feature_state[0] = feature_state[0] + (level - feature_state[0]) * 2 // 13
                    old = feature_state[1] = feature_state[1] + (level - feature_state[1]) * 2 // 27
                    value = new - old + _MAX_STATE
                    remainder = feature_state[2] = feature_state[2] + (value - feature_state[2]) // 5
                    value = value - remainder + 128 >> 8
                elif kind == _VOLATILITY:
                    shift = feature[_PARAMETERS] - 1
                    old = feature[_PARAMETERS + 1] if status == _FRESH else feature_state[0]
                    new = value >> shift
                    new = new * new if new < 16384 and new > -16384 else _MAX_STATE
                    low = feature[_PARAMETERS + 3]
                    high = feature[_PARAMETERS + 4]
                    square = (new >> 10) * low + (old >> 10) * high + feature[_PARAMETERS + 2]
                    square += (new & 1023) * low + (old & 1023) * high >> 10
                    if square > _MAX_STATE:
                        square = _MAX_STATE
                    feature_state[0] = square
                elif kind == _DISTANCE:
                    feature_state = ptr32(int(feature) + 4 * _PARAMETERS)
                    source = ptr32(first_source)
                    while int(source) < sources_end:
                        if source[_STATUS] == _ABSENT:
                            count = 0
                        new = (source[_LEVEL] * 16 - feature_state[0]) * 200 // feature_state[1]
                        square += new * new if new < 8000 and new > -8000 else 64_000_000
                        feature_state = ptr32(int(feature_state) + 8)
                        source = ptr32(int(source) + _INPUT_BYTES)

                if square:
                    remainder = 16384
                    value = 0
                    while remainder:
                        new = value + remainder
                        if new * new <= square:
                            value = new
                        remainder >>= 1
                    value <<= shift
                if value > MAX_VALUE:
                    value = MAX_VALUE
                if value < -MAX_VALUE:
                    value = -MAX_VALUE
                if count:
                    count = (value * feature[_GAIN] + 8 >> 4) + feature[_OFFSET]
            output[0] = count - _BIAS
            output = ptr32(int(output) + 4)
            feature = ptr32(int(feature) + feature[_RECORD_BYTES])
    return 0


class Features:
    """A stream transformer that computes the features of `plan`. Raises ValueError if `plan` is invalid.

    `state` contains everything that must survive deep sleep: save it, and pass it to `restore` on waking.
    """

    def __init__(self, plan: bytes) -> None:
        if len(plan) > 4096 or len(plan) & 3:
            raise ValueError("invalid plan length %d" % len(plan))
        # Reversed, so that each word is popped from the end.
        words: list[int] = list(struct.unpack("<%di" % (len(plan) >> 2), plan))
        words.reverse()

        def pop_word(low: int, high: int) -> int:
            if not words:
                raise ValueError("invalid plan length %d" % len(plan))
            word = words.pop()
            if not low <= word <= high:
                raise ValueError("invalid plan: %d is outside %d..%d" % (word, low, high))
            return word

        if (version := pop_word(1, CLOCK_MASK)) > VERSION:
            raise ValueError("plan version %d is newer than this fuzzymote" % version)
        self.step_ms = pop_word(0, CLOCK_MASK)
        gap_s = pop_word(1, CLOCK_MASK)
        self.input_count = input_count = pop_word(1, MAX_INPUTS)
        self.feature_count = pop_word(1, MAX_FEATURES)
        self.input_records = inputs = array("i", (gap_s, input_count * _INPUT_BYTES))
        for _ in range(input_count):
            centre = pop_word(-MAX_COUNT, MAX_COUNT) + _BIAS
            inputs.extend(array("i", (centre, pop_word(1, MAX_COUNT), 1, 0, _RUNNING, 0, 0, 0)))

        self.feature_records = records = array("i")
        # The byte offset and maximum of each word of the state that `restore` must check.
        self._state_limits: list[tuple[int, int]] = []
        state_bytes = 4
        for _ in range(self.feature_count):
            kind = pop_word(0, len(KINDS) - 1)
            _name, min_width, parameter_limits, state_limits = KINDS[kind]
            source = pop_word(0, input_count - 1) * _INPUT_BYTES
            newest = pop_word(0, MAX_WINDOW if min_width else 0)
            width = pop_word(min_width, MAX_WINDOW - newest if min_width else 0)
            gain = pop_word(1, 1000)
            max_offset = MAX_COUNT - gain * (MAX_VALUE >> 4)
            offset = pop_word(-max_offset, max_offset) + _BIAS
            if kind == _DISTANCE:
                parameter_limits *= input_count
            record_bytes = 4 * (_PARAMETERS + len(parameter_limits))
            records.extend(
                array("i", (0, 0, 0, 0, state_bytes, record_bytes, kind, source, newest, width, gain, offset))
            )
            for limit in parameter_limits:
                records.append(pop_word(1, limit))
            for limit in state_limits:
                self._state_limits.append((state_bytes, limit))
                state_bytes += 4
            depth_index = _FIRST_INPUT + (source >> 2) + _DEPTH
            inputs[depth_index] = max(inputs[depth_index], newest + width + 1)
        if words:
            raise ValueError("invalid plan length %d" % len(plan))
        records.extend(array("i", [0] * (_RECORD_BYTES + 1)))  # a length of zero terminates the records
        for start in range(_FIRST_INPUT, len(inputs), _INPUT_BYTES >> 2):
            inputs[start + _HISTORY_OFFSET] = state_bytes
            self._state_limits.append((state_bytes, inputs[start + _DEPTH]))
            self._state_limits.append((state_bytes + 4 * _NEWEST_TIME, CLOCK_MASK))
            state_bytes += 8 + (inputs[start + _DEPTH] + 1 >> 1) * 4

        self.state = bytearray(state_bytes)
        struct.pack_into("<I", self.state, 0, crc32(plan))
        self._row = array("i", [0] * (_ROW_COUNTS + input_count))
        self._output = array("i", [0] * self.feature_count)

    def push_sample(self, counts: "Sequence[int]", time_s: int = 0) -> "array[int]":
        """Return the features of the sample `counts`, in an array that the next call reuses.

        Allocates nothing. With `time_s` (any clock in seconds), a gap restarts the history, as on the host.
        """
        row = self._row
        row[_ROW_TIME] = time_s & CLOCK_MASK
        for index in range(self.input_count):
            count = counts[index]
            row[index + _ROW_COUNTS] = count + _BIAS if MISSING < count <= MAX_COUNT else 0
        advance(self.feature_records, self.input_records, self.state, row, self._output, 1)
        return self._output

    def reset_state(self) -> None:
        """Discard the history of every input."""
        for offset, _ in self._state_limits:
            struct.pack_into("<i", self.state, offset, 0)

    def restore(self, saved: "bytes | bytearray | memoryview") -> None:
        """Resume from `saved`, a copy of `state`. Raise ValueError, changing nothing, if it is invalid."""
        if len(saved) != len(self.state) or bytes(saved[:4]) != self.state[:4]:
            raise ValueError("invalid state: %d bytes, plan CRC %r" % (len(saved), bytes(saved[:4])))
        for offset, limit in self._state_limits:
            (word,) = struct.unpack_from("<i", saved, offset)
            if not 0 <= word <= limit:
                raise ValueError("invalid state: %d is outside 0..%d" % (word, limit))
        self.state[:] = saved
        for index in range(_FIRST_INPUT + _NEXT_STATUS, len(self.input_records), _INPUT_BYTES >> 2):
            self.input_records[index] = _RESTORED
