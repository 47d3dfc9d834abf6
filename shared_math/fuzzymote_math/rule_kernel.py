"""Fixed-point rule inference: one kernel that reads a validated model without copying it.

Inputs are scaled to u in -2048..2047. A *row* is an offset and an even number of weights, all 16 bits and
stored plus 32768; its value is (weights . u) / 8192 - offset. A rule is a penalty, a share of the training
rows, one row per input that gives a whitened distance in 1/32 of a standard deviation, and one row per class
except the first that gives a score. Squared distances q are in 1/64.
"""

from fuzzymote_math.port import const, micropython, ptr8, ptr16, ptr32

# Indices in the workspace: the model's shape, then results, then tables. No value in it is negative.
_VARIABLE_COUNT = const(0)
_RULE_COUNT = const(1)
_CLASS_COUNT = const(2)
_RULES_OFFSET = const(3)  # bytes from the start of the model
_RULE_BYTES = const(4)
_SCORES_OFFSET = const(5)  # bytes from the start of a rule
_GAIN = const(6)  # a score of 1 is _GAIN / 8192 of log-odds
_NOVELTY = const(7)
WINNER = const(8)
CONFIDENCE = const(9)
NOVEL = const(10)
_U = const(11)  # u + 2048
_SUMS = const(27)  # 4 * (32768 + the running sum of u)
_TOTALS = const(44)  # weighted class scores, plus _SCORE_ZERO for each unit of weight; zero between calls
_CANDIDATES = const(60)  # up to 32 pairs of rule and q
SCALES = const(124)  # a scale record for each variable

# Indices in a scale record.
_SOURCE = const(0)
_LOW = const(1)  # plus 2**29
_SPAN = const(2)
_FILL = const(3)  # replaces a missing count; relative to the low count
_SHIFT = const(4)
_MULTIPLIER = const(5)
_SCALE_BYTES = const(24)

# Indices in a candidate.
_CANDIDATE_RULE = const(0)
_CANDIDATE_Q = const(1)
_CANDIDATE_BYTES = const(8)

_MIN_U = const(-2048)  # added, because it fits an immediate operand and 2048 does not
_MISSING = const(0x18000000)  # plus 2**29
_SCORE_ZERO = const(0x20000)
_DECAY_LENGTH = const(160)
# A rule whose q exceeds the winner's by this much fires at under 0.7% of it, and is skipped.
_CUTOFF = const(640)
_INFINITY = const(0x3FFF0000)


def build_decay_table() -> bytearray:
    """Tabulate 255 exp(-index / 32), with integers so that the table is identical on every runtime."""
    table = bytearray(_DECAY_LENGTH)
    value = 255 << 7
    for index in range(_DECAY_LENGTH):
        table[index] = (value + 64) >> 7
        value = (value * 31760 + 16384) >> 15
    return table


@micropython.viper
def infer_class(
    model: ptr16, dot: int, workspace: ptr32, counts: ptr32, decay: ptr8, hit_counts: ptr32
) -> int:
    """Return the class index that `model` gives `counts`, and increment the winning rule's `hit_counts`.

    WINNER, CONFIDENCE and NOVEL are written to `workspace`. `decay` comes from `build_decay_table`. The value
    of `dot` is ignored: it is an argument because only the first two get registers.
    """
    variable_count = workspace[_VARIABLE_COUNT]
    first_rule = int(model) + workspace[_RULES_OFFSET]
    missing_count = 0
    is_novel = 0
    q = 32768
    scale = ptr32(int(workspace) + 4 * SCALES)
    slot = ptr32(int(workspace))
    remaining = variable_count
    while remaining:
        dot = (counts[scale[_SOURCE]] & 0x3FFFFFFF) ^ 0x20000000
        span = scale[_SPAN]
        if dot == _MISSING:
            dot = scale[_FILL]
            missing_count += 1
        else:
            dot -= scale[_LOW]
            if dot < 0:
                if dot + (span >> 2) < 0:
                    is_novel = 1
                dot = 0
            elif dot > span:
                if dot - (span >> 2) > span:
                    is_novel = 1
                dot = span
        dot = ((dot >> scale[_SHIFT]) * scale[_MULTIPLIER] + 0x20000) >> 18
        slot[_U] = dot
        q += dot + _MIN_U
        slot[_SUMS] = q << 2
        slot = ptr32(int(slot) + 4)
        scale = ptr32(int(scale) + _SCALE_BYTES)
        remaining -= 1
    if variable_count & 1:
        slot[_U] = 2048
        slot[_SUMS] = q << 2
    # Locals are the cheapest thing to load, so the dot products below are unrolled over them.
    # `product + dot` compiles to a quarter fewer instructions than `dot += product`.
    u0 = workspace[_U] + _MIN_U
    u1 = workspace[_U + 1] + _MIN_U
    u2 = workspace[_U + 2] + _MIN_U
    u3 = workspace[_U + 3] + _MIN_U
    u4 = workspace[_U + 4] + _MIN_U
    u5 = workspace[_U + 5] + _MIN_U
    u6 = workspace[_U + 6] + _MIN_U
    u7 = workspace[_U + 7] + _MIN_U
    u8 = workspace[_U + 8] + _MIN_U
    u9 = workspace[_U + 9] + _MIN_U
    u10 = workspace[_U + 10] + _MIN_U
    u11 = workspace[_U + 11] + _MIN_U
    u12 = workspace[_U + 12] + _MIN_U
    u13 = workspace[_U + 13] + _MIN_U
    u14 = workspace[_U + 14] + _MIN_U
    u15 = workspace[_U + 15] + _MIN_U

    # Each row can only add to q, so a rule is skipped as soon as q reaches q_limit. Starting from the
    # previous winner skips the others sooner and cannot change the result.
    min_q = int(_INFINITY)
    q_limit = min_q
    winner = workspace[WINNER]
    rule = winner
    remaining = workspace[_RULE_COUNT]
    previous_winner = winner
    next_rule = 0
    slot = ptr32(int(workspace) + 4 * _CANDIDATES)
    while remaining:
        model = ptr16(first_rule + rule * workspace[_RULE_BYTES])
        q = model[0]
        model = ptr16(int(model) + 4)
        row = 0
        while q < q_limit:
            dot = model[1] * u0
            dot = model[2] * u1 + dot
            pairs = row >> 1
            if pairs:
                dot = model[3] * u2 + dot
                dot = model[4] * u3 + dot
                if pairs - 1:
                    dot = model[5] * u4 + dot
                    dot = model[6] * u5 + dot
                    if pairs - 2:
                        dot = model[7] * u6 + dot
                        dot = model[8] * u7 + dot
                        if pairs - 3:
                            dot = model[9] * u8 + dot
                            dot = model[10] * u9 + dot
                            if pairs - 4:
                                dot = model[11] * u10 + dot
                                dot = model[12] * u11 + dot
                                if pairs - 5:
                                    dot = model[13] * u12 + dot
                                    dot = model[14] * u13 + dot
                                    if pairs - 6:
                                        dot = model[15] * u14 + dot
                                        dot = model[16] * u15 + dot
            # The sum of u cancels the weights' bias; 163840 is its own bias, 4 * 32768, plus the offset's.
            dot = ((dot + 4096) >> 13) - model[0] - workspace[(row | 1) + _SUMS] + 163840
            q = ((dot * dot) >> 4) + q
            model = ptr16(int(model) + (pairs << 2) + 6)
            row += 1
            if row - variable_count:
                continue
            slot[_CANDIDATE_RULE] = rule
            slot[_CANDIDATE_Q] = q
            slot = ptr32(int(slot) + _CANDIDATE_BYTES)
            if q < min_q or (q == min_q and rule < winner):
                min_q = q
                winner = rule
                q_limit = q + _CUTOFF
            break
        if next_rule == previous_winner:
            next_rule += 1
        rule = next_rule
        next_rule += 1
        remaining -= 1

    class_count = workspace[_CLASS_COUNT]
    pairs = (variable_count - 1) >> 1
    score_bias = _SCORE_ZERO + 163840 - workspace[((variable_count - 1) | 1) + _SUMS]
    total_firing = 0
    while int(slot) - int(workspace) - 4 * _CANDIDATES:
        slot = ptr32(int(slot) - _CANDIDATE_BYTES)
        if slot[_CANDIDATE_Q] >= q_limit:
            continue
        weight = decay[(slot[_CANDIDATE_Q] - min_q) >> 2]
        total_firing += weight
        model = ptr16(first_rule + slot[_CANDIDATE_RULE] * workspace[_RULE_BYTES] + workspace[_SCORES_OFFSET])
        scale = ptr32(int(workspace))
        remaining = class_count - 1
        while remaining:
            dot = model[1] * u0
            dot = model[2] * u1 + dot
            if pairs:
                dot = model[3] * u2 + dot
                dot = model[4] * u3 + dot
                if pairs - 1:
                    dot = model[5] * u4 + dot
                    dot = model[6] * u5 + dot
                    if pairs - 2:
                        dot = model[7] * u6 + dot
                        dot = model[8] * u7 + dot
                        if pairs - 3:
                            dot = model[9] * u8 + dot
                            dot = model[10] * u9 + dot
                            if pairs - 4:
                                dot = model[11] * u10 + dot
                                dot = model[12] * u11 + dot
                                if pairs - 5:
                                    dot = model[13] * u12 + dot
                                    dot = model[14] * u13 + dot
                                    if pairs - 6:
                                        dot = model[15] * u14 + dot
                                        dot = model[16] * u15 + dot
            scale = ptr32(int(scale) + 4)
            scale[_TOTALS] = scale[_TOTALS] + (((dot + 4096) >> 13) + score_bias - model[0]) * weight
            model = ptr16(int(model) + (pairs << 2) + 6)
            remaining -= 1
    workspace[_TOTALS] = total_firing << 17  # _SCORE_ZERO: the first class's score is zero

    class_index = 0
    max_total = -1
    row = 0
    while row - class_count:
        dot = workspace[_TOTALS + row]
        if dot > max_total:
            class_index = row
            max_total = dot
        row += 1
    q = 0
    while row:
        row -= 1
        dot = ((max_total - workspace[_TOTALS + row]) // total_firing * workspace[_GAIN]) >> 8
        workspace[_TOTALS + row] = 0
        if dot < _DECAY_LENGTH:
            q += decay[dot]
    workspace[CONFIDENCE] = (25500 + (q >> 1)) // q

    # With a fill value among the inputs, the distance does not measure novelty.
    model = ptr16(first_rule + winner * workspace[_RULE_BYTES])
    if missing_count == variable_count or (missing_count == 0 and min_q - model[0] > workspace[_NOVELTY]):
        is_novel = 1
    workspace[NOVEL] = is_novel
    workspace[WINNER] = winner
    hit_counts[winner] = (hit_counts[winner] + 1) & 0x3FFFFFFF
    return class_index
