"""The rule engine: validates a model's bytes, then classifies with them without allocating."""

import struct
from array import array
from binascii import crc32

from fuzzymote_math import rule_kernel
from fuzzymote_math.counts import MAX_COUNT, MISSING
from fuzzymote_math.port import const

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from fuzzymote_math.features import Features

MAGIC = b"FZRB"
VERSION = const(1)
MAX_VARIABLES = const(16)
MAX_RULES = const(32)
MAX_CLASSES = const(16)
MAX_GAIN = const(4095)
# The maximum magnitude of a row for any input, so that 16 squares and 32 weighted scores fit 31 bits.
_MAX_DISTANCE = const(32000)
MAX_SCORE = const(131000)

# Magic, version, inputs, variables, rules, classes, unused, gain, novelty, text bytes, plan bytes, rows.
HEADER_FORMAT = "<4s6B4HI"
_HEADER_BYTES = const(22)
# Source, then low, high and fill counts. The rules follow, then decimals, text, plan and a CRC-32.
VARIABLE_FORMAT = "<H3i"
_VARIABLE_BYTES = const(14)


def get_row_lengths(variable_count: int, class_count: int) -> "list[int]":
    """Return the 16-bit words in each row of a rule: `variable_count` distances, `class_count` - 1 scores."""
    distance_lengths = [(row | 1) + 2 for row in range(variable_count)]
    return distance_lengths + [((variable_count - 1) | 1) + 2] * (class_count - 1)


def _check_field(name: str, value: object, is_valid: bool) -> None:
    if not is_valid:
        raise ValueError("damaged model: %s=%s" % (name, value))


class Classifier:
    """A runnable model from `fuzzymote train`. Raises ValueError if `blob` is not a valid model.

    `inputs`, `units` and `decimals` describe its readings, in order, and `classes` has its class names. Each
    classification sets `confidence` (0 to 100) and `novel`, and increments the winning rule's `hit_counts`.
    """

    def __init__(self, blob: "bytes | bytearray") -> None:
        # A memoryview could start at an odd address, from which a board cannot load words.
        if not isinstance(blob, (bytes, bytearray)):
            raise ValueError("not a model: %s" % type(blob))
        if len(blob) < _HEADER_BYTES or blob[:4] != MAGIC:
            raise ValueError("not a model: %d bytes, magic %r" % (len(blob), blob[:4]))
        (
            _,
            version,
            input_count,
            variable_count,
            rule_count,
            class_count,
            _,
            gain,
            novelty,
            text_bytes,
            plan_bytes,
            _,
        ) = struct.unpack_from(HEADER_FORMAT, blob)
        if version > VERSION:
            raise ValueError("model version %d is from a newer fuzzymote" % version)
        _check_field("version", version, version == VERSION)
        _check_field("variables", variable_count, 0 < variable_count <= MAX_VARIABLES)
        _check_field("gain", gain, 0 < gain <= MAX_GAIN)
        _check_field("rules", rule_count, 0 < rule_count <= MAX_RULES)
        _check_field("classes", class_count, 0 < class_count <= MAX_CLASSES)
        row_lengths = get_row_lengths(variable_count, class_count)
        rules_offset = _HEADER_BYTES + _VARIABLE_BYTES * variable_count
        rule_bytes = 4 + 2 * sum(row_lengths)
        decimals_offset = rules_offset + rule_count * rule_bytes
        plan_offset = decimals_offset + input_count + text_bytes
        crc_offset = plan_offset + plan_bytes
        _check_field("length", len(blob), len(blob) == crc_offset + 4)
        view = memoryview(blob)
        (crc,) = struct.unpack_from("<I", blob, crc_offset)
        _check_field("crc", crc, crc == crc32(view[:crc_offset]))

        decimals: tuple[int, ...] = struct.unpack_from("%db" % input_count, blob, decimals_offset)
        names = str(blob[decimals_offset + input_count : plan_offset], "utf-8").split("\0")
        _check_field("names", len(names), len(names) == 1 + 2 * input_count + class_count)
        _check_field("decimals", decimals, input_count > 0 and min(decimals) >= -30 and max(decimals) <= 30)
        self.decimals = decimals
        self.label = names[0]
        self.inputs = names[1 : 1 + input_count]
        self.units = names[1 + input_count : -class_count]
        self.classes = names[-class_count:]
        self.features: Features | None = None
        source_count = input_count
        if plan_bytes:
            # Imported here, so that a board without a plan does not need the module.
            from fuzzymote_math import features

            self.features = features.Features(bytes(view[plan_offset:crc_offset]))
            _check_field("inputs", input_count, self.features.input_count == input_count)
            source_count = self.features.feature_count

        scores_offset = 4 + 2 * sum(row_lengths[:variable_count])
        words = [
            variable_count,
            rule_count,
            class_count,
            rules_offset,
            rule_bytes,
            scores_offset,
            gain,
            novelty,
        ]
        words += [0] * (rule_kernel.SCALES - len(words))
        for offset in range(_HEADER_BYTES, rules_offset, _VARIABLE_BYTES):
            variable = struct.unpack_from(VARIABLE_FORMAT, blob, offset)
            source, low, high, fill = variable
            is_ordered = -MAX_COUNT <= low <= fill <= high <= MAX_COUNT and low < high
            _check_field("variable", variable, source < source_count and is_ordered)
            span, shift = high - low, 0
            while span >> shift > 16383:
                shift += 1
            multiplier = (4095 << 18) // (span >> shift)
            words += source, low + (1 << 29), span, fill - low, shift, multiplier
        for offset in range(rules_offset, decimals_offset, rule_bytes):
            offset += 4
            for row, length in enumerate(row_lengths):
                # Summed in quarters: the offset counts in full, and a weight at u = 2048 counts one quarter.
                magnitude, factor = 0, 4
                for word in struct.unpack_from("<%dH" % length, blob, offset):
                    magnitude += factor * abs(word - 32768)
                    factor = 1
                magnitude >>= 2
                limit = _MAX_DISTANCE if row < variable_count else MAX_SCORE
                _check_field("magnitude", magnitude, magnitude <= limit)
                offset += 2 * length

        self.blob = blob
        self.workspace = array("i", words)
        self.decay_table = rule_kernel.build_decay_table()
        self.hit_counts = array("i", [0] * rule_count)
        self.confidence = 0
        self.novel = False

    def classify(self, counts: "array[int]", time_s: int = 0) -> int:
        """Return the class index for `counts`, an array('i') of counts at `decimals`. MISSING is allowed.

        With a plan, `time_s` (any clock in seconds) lets a gap restart the windows.
        """
        if len(counts) < len(self.inputs):
            raise ValueError("too few inputs: %d of %d" % (len(counts), len(self.inputs)))
        if self.features:
            counts = self.features.push_sample(counts, time_s)
        workspace = self.workspace
        class_index = rule_kernel.infer_class(
            self.blob, 0, workspace, counts, self.decay_table, self.hit_counts
        )
        self.confidence = workspace[rule_kernel.CONFIDENCE]
        self.novel = workspace[rule_kernel.NOVEL] == 1
        return class_index

    def predict(self, readings: "Sequence[float | None]", time_s: int = 0) -> str:
        """Return the class name for `readings`, in physical units. None and NaN are missing.

        `time_s` is passed to `classify`.
        """
        if len(readings) != len(self.inputs):
            raise ValueError("expected %s; got %d readings" % (", ".join(self.inputs), len(readings)))
        counts = array("i")
        for value, decimals in zip(readings, self.decimals):
            if value is None or value != value:
                counts.append(MISSING)
            else:
                counts.append(round(max(-MAX_COUNT, min(MAX_COUNT, value * 10**decimals))))
        return self.classes[self.classify(counts, time_s)]
