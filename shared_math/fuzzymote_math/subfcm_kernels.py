"""The passes of weighted SUBFCM over records of points and centres, and their preallocated memory.

The code is shaped for viper: only the first two arguments get registers, so those are the two records
being compared, and the inner loops are unrolled by pairs of channels. Squared distances are computed as
|a|² + |b|² - 2 a·b. No stored value is negative.

A long pass starts at the byte `offset` of a point, does one time slice of work, and returns the next offset.
"""

from array import array

from fuzzymote_math.port import const, micropython, ptr16, ptr32

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

# With this scale, a squared distance over eight channels fits 30 bits, and a coordinate times the total
# mass of 2**18 fits 31.
ONE = const(8000)
ABSENT = const(0xFFFF)
MAX_WEIGHT = const(0x3FFFFFFF)
MAX_CENTRES = const(32)
# Sweep modes: fuzzy with exponent 2, fuzzy with tabulated powers, and nearest centre only.
FUZZY = const(0)
POWERED = const(1)
CRISP = const(2)

# Indices in a point's record, in words:
_NORM = const(0)
_WEIGHT = const(1)
_POTENTIAL = const(2)
_SEED_DISTANCE = const(3)  # Squared distance to the nearest seed.
# In half-words:
_SHARE = const(8)  # The weight, rescaled so that all shares sum to under 2**16.
_SPREAD = const(9)
_MEASURED = const(10)  # A bit for each channel that is not absent.
_X = const(12)  # Coordinates, padded with a zero to an even number.

# A centre's record has the same layout, except for these words:
_DISTANCE = const(2)  # To the current point; then that point's unscaled membership.
_CARRY = const(3)  # Twelve bits below _MASS.
_SQUARES_LOW = const(4)  # Until it is replaced by the spread.
_MASS = const(10)
_SQUARES_HIGH = const(11)
_SUMS = const(12)
_CENTRE_BYTES = const(80)

# Indices in `job`, the state that the passes share. A squared distance d below _CUTOFF indexes DECAY by
# (d >> _SHIFT) * _SLOPE >> 16.
_CHANNEL_COUNT = const(0)
_STRIDE = const(1)
_CUTOFF = const(2)
_SHIFT = const(3)
_SLOPE = const(4)
_POINTS_END = const(5)
_CENTRES_END = const(6)
_ANY_MEASURED = const(7)
_WEIGHT_BITS = const(8)
_RUNNING_WEIGHT = const(9)
_MODE = const(10)
_RADIUS = const(11)
_ACCEPT = const(12)
_REJECT = const(13)
_POTENTIAL_UNIT = const(14)  # The first seed's potential divided by the radius.
_OUTLIER = const(15)  # The byte offset of the outlier plus one, or 0 for none.

# The sweep limit once no centre moves by more than one unit, which rounding alone can sustain indefinitely.
_FINAL_SWEEPS = const(12)
_INFINITY = const(0x3FFFFFFF)
_SECOND_TABLE_OFFSET = const(2 * 258)
# The bytes of records that one time slice visits: a few milliseconds on a board.
_SLICE_BYTES = const(1 << 18)

# 2**14 * exp(-index / 64), computed with integers so that it is identical on every runtime.
DECAY = array("H", bytes(2 * 641))
value = 1 << 29
for index in range(641):
    DECAY[index] = value + (1 << 14) >> 15
    value -= (value >> 6) - (value >> 13) + (value >> 10) // 1541


@micropython.viper
def prepare_points(point: ptr16, donor: ptr16, job: ptr32, _: ptr16, offset: int) -> int:
    """Compute shares and norms from `offset` on, and impute absent coordinates from the nearest donor.

    `point` and `donor` are both passed as the point records. Return the next offset.
    """
    base = int(point)
    budget = _SLICE_BYTES // 4
    while offset ^ job[_POINTS_END] and budget > 0:
        point = ptr16(base + offset)
        offset += job[_STRIDE]
        # Rounding the running total loses no weight, however small each weight is.
        weight_before = job[_RUNNING_WEIGHT]
        weight_after = ptr32(point)[_WEIGHT] + weight_before
        job[_RUNNING_WEIGHT] = weight_after
        step = job[_WEIGHT_BITS] - 16
        point[_SHARE] = (
            (weight_after >> step) - (weight_before >> step)
            if step > 0
            else weight_after - weight_before << 0 - step
        )
        norm = 0
        channel = job[_CHANNEL_COUNT]
        while channel:
            channel -= 1
            if (job[_ANY_MEASURED] ^ point[_MEASURED]) >> channel & 1:
                min_distance = _INFINITY
                budget -= job[_POINTS_END]
                donor = ptr16(base + job[_POINTS_END])
                while int(donor) ^ base:
                    donor = ptr16(int(donor) - job[_STRIDE])
                    if donor[_MEASURED] >> channel & 1:
                        distance = 0
                        axis = job[_CHANNEL_COUNT]
                        while axis:
                            axis -= 1
                            if point[_MEASURED] >> axis & 1:
                                # A channel that the donor lacks must not count as a match.
                                step = ONE // 4
                                if donor[_MEASURED] >> axis & 1:
                                    step = point[axis + _X] - donor[axis + _X]
                                distance = step * step + distance
                        if distance <= min_distance:
                            min_distance = distance
                            point[channel + _X] = donor[channel + _X]
            step = point[channel + _X]
            norm = step * step + norm
        ptr32(point)[_NORM] = norm
        ptr32(point)[_SEED_DISTANCE] = _INFINITY
    return offset


@micropython.viper
def add_potentials(point: ptr16, other: ptr16, job: ptr32, decay: ptr16, offset: int) -> int:
    """Add the mutual potentials of each point from `offset` on and every earlier point (Chiu's equation 1).

    `point` and `other` are both passed as the point records. Return the next offset.
    """
    base = int(point)
    stride = job[_STRIDE]
    shift = job[_SHIFT]
    slope = job[_SLOPE]
    over_2 = job[_CHANNEL_COUNT] - 1 >> 1
    over_4 = over_2 >> 1
    budget = _SLICE_BYTES
    dot = 0
    while offset ^ job[_POINTS_END] and budget > 0:
        point = ptr16(base + offset)
        budget -= offset
        offset += stride
        norm = ptr32(point)[_NORM]
        limit = job[_CUTOFF] - norm
        potential = point[_SHARE] << 14
        other = ptr16(base)
        while int(point) ^ int(other):
            if over_2:
                dot = point[_X + 2] * other[_X + 2] + point[_X + 3] * other[_X + 3]
                if over_4:
                    dot = point[_X + 4] * other[_X + 4] + point[_X + 5] * other[_X + 5] + dot
                    if over_2 & 1:
                        dot = point[_X + 6] * other[_X + 6] + point[_X + 7] * other[_X + 7] + dot
            partial = (point[_X] * other[_X] + point[_X + 1] * other[_X + 1] + dot) * -2 + ptr32(other)[_NORM]
            if partial < limit:
                influence = decay[(partial + norm >> shift) * slope + 0x8000 >> 16]
                potential = other[_SHARE] * influence + potential
                ptr32(other)[_POTENTIAL] = point[_SHARE] * influence + ptr32(other)[_POTENTIAL]
            other = ptr16(int(other) + stride)
        ptr32(point)[_POTENTIAL] = potential
    return offset


@micropython.viper
def add_seed(point: ptr32, job: ptr32, centre: ptr16, decay: ptr16, seed: int) -> int:
    """Append the point at byte offset `seed` to the centres and subtract its potential, unless `seed` is -1.

    Return the offset of the next seed by Chiu's tests, or -1. Also store the outlier in `job`: of the points
    over half the radius from every seed, the one with the greatest weighted squared distance.
    """
    base = int(point)
    seed_potential = 0
    if seed >= 0:
        centre = ptr16(int(centre) + job[_CENTRES_END])
        job[_CENTRES_END] = job[_CENTRES_END] + _CENTRE_BYTES
        point = ptr32(base + seed)
        seed_potential = point[_POTENTIAL]
        axis = job[_STRIDE] >> 2
        while axis:
            axis -= 1
            ptr32(centre)[axis] = point[axis]
    seed = max_cost = -1
    max_potential = job[_REJECT]
    job[_OUTLIER] = offset = 0
    while offset ^ job[_POINTS_END]:
        point = ptr32(base + offset)
        if job[_CENTRES_END]:
            distance = point[_NORM] + ptr32(centre)[_NORM]
            axis = job[_CHANNEL_COUNT] + _X
            while axis ^ _X:
                axis -= 1
                distance = ptr16(point)[axis] * centre[axis] * -2 + distance
            if distance < job[_CUTOFF]:
                step = decay[(distance >> job[_SHIFT]) * job[_SLOPE] + 0x8000 >> 16]
                step = (
                    point[_POTENTIAL]
                    - (seed_potential >> 14) * step
                    - ((seed_potential & 0x3FFF) * step >> 14)
                )
                point[_POTENTIAL] = step if step > 0 else 0
            if distance < point[_SEED_DISTANCE]:
                point[_SEED_DISTANCE] = distance
        if point[_POTENTIAL] > max_potential:
            # Potentials and seed distances only decrease, so a point that fails this test need not be zeroed.
            step = job[_RADIUS] - point[_POTENTIAL] // job[_POTENTIAL_UNIT]
            if point[_POTENTIAL] > job[_ACCEPT] or step * step <= point[_SEED_DISTANCE]:
                max_potential = point[_POTENTIAL]
                seed = offset
        if job[_RADIUS] * job[_RADIUS] >> 2 < point[_SEED_DISTANCE]:
            step = point[_SEED_DISTANCE] >> job[_SHIFT] + 5
            step = (step if step < 0x3FFF else 0x3FFF) * (ptr16(point)[_SHARE] + 1)
            if step > max_cost:
                max_cost = step
                job[_OUTLIER] = offset + 1
        offset += job[_STRIDE]
    return seed


@micropython.viper
def sweep_points(point: ptr16, centre: ptr32, job: ptr32, powers: ptr16, offset: int) -> int:
    """Add the points from `offset` on to the centres' sums, and return the next offset.

    Each point is weighted by its memberships or, in CRISP mode, assigned to the nearest centre. `powers` is
    read in POWERED mode only.
    """
    base = int(point)
    start = int(centre)
    end = start + job[_CENTRES_END]
    mode = job[_MODE]
    over_2 = job[_CHANNEL_COUNT] - 1 >> 1
    over_4 = over_2 >> 1
    budget = _SLICE_BYTES
    dot = nearest = 0
    while offset == 0 and int(centre) ^ end:
        centre[_WEIGHT] = centre[_CARRY] = centre[_SQUARES_LOW] = centre[_MEASURED // 2] = 0
        stop = int(centre) + _CENTRE_BYTES
        centre = ptr32(int(centre) + 4 * _MASS)
        while int(centre) ^ stop:
            centre[0] = 0
            centre = ptr32(int(centre) + 4)
    while offset ^ job[_POINTS_END] and budget > 0:
        point = ptr16(base + offset)
        offset += job[_STRIDE]
        budget -= job[_CENTRES_END]
        # Divisors count in steps of 128, and one is added so that a point may lie on a centre.
        norm = point[_SPREAD] * point[_SPREAD] + ptr32(point)[_NORM] + 128
        min_distance = _INFINITY
        total = 0
        stop = end
        centre = ptr32(start)
        while int(centre) ^ end:
            if over_2:
                dot = point[_X + 2] * ptr16(centre)[_X + 2] + point[_X + 3] * ptr16(centre)[_X + 3]
                if over_4:
                    dot = point[_X + 4] * ptr16(centre)[_X + 4] + point[_X + 5] * ptr16(centre)[_X + 5] + dot
                    if over_2 & 1:
                        dot = (
                            point[_X + 6] * ptr16(centre)[_X + 6]
                            + point[_X + 7] * ptr16(centre)[_X + 7]
                            + dot
                        )
            value = (
                (point[_X] * ptr16(centre)[_X] + point[_X + 1] * ptr16(centre)[_X + 1] + dot) * -2
                + centre[_NORM]
                + norm
            )
            if mode:
                if value < min_distance:
                    min_distance = value
                    nearest = int(centre)
            else:
                value = 0x1FFFFFF // (value >> 7)
                total += value
            centre[_DISTANCE] = value
            centre = ptr32(int(centre) + _CENTRE_BYTES)
        share = point[_SHARE]
        if mode & CRISP:
            centre = ptr32(nearest)
            stop = nearest + _CENTRE_BYTES
            centre[_WEIGHT] = centre[_WEIGHT] + ptr32(point)[_WEIGHT]
            centre[_MEASURED // 2] = centre[_MEASURED // 2] | point[_MEASURED]
            min_distance -= 128
            centre[_SQUARES_HIGH] = (min_distance >> 15) * share + centre[_SQUARES_HIGH]
            centre[_SQUARES_LOW] = (min_distance & 0x7FFF) * share + centre[_SQUARES_LOW]
            centre[_DISTANCE] = scale = 1 << 15
        else:
            while mode and int(centre) ^ start:
                centre = ptr32(int(centre) - _CENTRE_BYTES)
                value = 0x3FFFFFFF // (centre[_DISTANCE] >> 7) * (min_distance >> 7) >> 15
                entry = ptr16((value >> 7) * 2 + int(powers))
                value = ((entry[1] - entry[0]) * (value & 127) >> 7) + entry[0]
                centre[_DISTANCE] = value
                total += value
            centre = ptr32(start)
            scale = 0x3FFFFFFF // total
        while int(centre) ^ stop:
            value = centre[_DISTANCE] * scale >> 15
            if mode & POWERED:
                entry = ptr16((value >> 7) * 2 + int(powers) + _SECOND_TABLE_OFFSET)
                value = ((entry[1] - entry[0]) * (value & 127) >> 7) + entry[0] >> 1
            else:
                value = value * value + 0x8000 >> 16
            # Fractional mass is carried to later points, so distant centres usually skip the sums.
            value = value * share + centre[_CARRY]
            centre[_CARRY] = value & 0xFFF
            mass = value >> 12
            if mass:
                centre[_MASS] = centre[_MASS] + mass
                centre[_SUMS] = point[_X] * mass + centre[_SUMS]
                centre[_SUMS + 1] = point[_X + 1] * mass + centre[_SUMS + 1]
                if over_2:
                    centre[_SUMS + 2] = point[_X + 2] * mass + centre[_SUMS + 2]
                    centre[_SUMS + 3] = point[_X + 3] * mass + centre[_SUMS + 3]
                    if over_4:
                        centre[_SUMS + 4] = point[_X + 4] * mass + centre[_SUMS + 4]
                        centre[_SUMS + 5] = point[_X + 5] * mass + centre[_SUMS + 5]
                        if over_2 & 1:
                            centre[_SUMS + 6] = point[_X + 6] * mass + centre[_SUMS + 6]
                            centre[_SUMS + 7] = point[_X + 7] * mass + centre[_SUMS + 7]
            centre = ptr32(int(centre) + _CENTRE_BYTES)
    return offset


@micropython.viper
def update_centres(centre: ptr32, job: ptr32, rounding: int) -> int:
    """Move the centres to their means, rounding up from 1 - `rounding`/256, unless `rounding` is negative.

    After a CRISP sweep, also compute their spreads. Return the square of the largest shift along a channel.
    """
    end = int(centre) + job[_CENTRES_END]
    max_shift = 0
    while int(centre) ^ end:
        mass = centre[_MASS]
        squares_high = centre[_SQUARES_HIGH]
        variance = centre[_SQUARES_LOW]
        if variance | squares_high:
            # A crisp sweep's mass is four times its shares.
            step = mass >> 2
            variance = variance // step + (squares_high // step << 15) + (squares_high % step << 15) // step
        if mass and rounding >= 0:
            norm = 0
            axis = job[_CHANNEL_COUNT]
            while axis:
                axis -= 1
                mean = ((mass * rounding >> 8) + centre[axis + _SUMS]) // mass
                step = ptr16(centre)[axis + _X] - mean
                ptr16(centre)[axis + _X] = mean
                norm = mean * mean + norm
                step *= step
                variance -= step
                if step > max_shift:
                    max_shift = step
            centre[_NORM] = norm
        if variance > 0:
            step = 1 << 15
            while step * step - step >= variance:
                step = variance // step + step >> 1
        else:
            step = 0
        ptr16(centre)[_SPREAD] = step
        centre = ptr32(int(centre) + _CENTRE_BYTES)
    return max_shift


class Workspace:
    """Preallocated records for `capacity` points of `channel_count` coordinates, and the passes over them.

    Long passes are generators that yield every few milliseconds.
    """

    def __init__(self, channel_count: int, capacity: int) -> None:
        if not 1 <= channel_count <= 8 or not 2 <= capacity <= 2048:
            raise ValueError("invalid size: %d channels, %d points" % (channel_count, capacity))
        stride = 2 * _X + (channel_count + 1) // 2 * 4
        self.channel_count = channel_count
        # Initialised from a range, because bytes would need the memory twice.
        self._points = array("H", range(stride // 2 * capacity))
        self._centres = array("H", bytes(_CENTRE_BYTES * MAX_CENTRES))
        self._job = array("i", [channel_count, stride] + [0] * 14)
        self.clear_points()

    def clear_points(self) -> None:
        """Remove all points and centres."""
        job = self._job
        self.total_weight = job[_POINTS_END] = job[_ANY_MEASURED] = job[_CENTRES_END] = 0

    def add_point(self, point: "Sequence[int]", weight: int = 1, spread: int = 0) -> bool:
        """Add a `point` that represents `weight` readings with the given `spread`.

        Return True if the workspace is now full, and must be reduced before the next point is added.
        """
        job, points = self._job, self._points
        start = job[_POINTS_END] >> 1
        if start == len(points):
            raise ValueError("full at %d points" % (job[_POINTS_END] // job[_STRIDE]))
        if spread < 0 or not 0 <= weight <= MAX_WEIGHT - self.total_weight:
            raise ValueError("invalid weight %d or spread %d" % (weight, spread))
        measured_mask = points[start + job[_STRIDE] // 2 - 1] = 0
        for axis in range(self.channel_count):
            value = point[axis]
            if value == ABSENT:
                value = 0
            else:
                measured_mask |= 1 << axis
            points[start + _X + axis] = value if 0 <= value < ONE else ONE * (value > 0)
        if measured_mask and weight:
            points[start + 2 * _WEIGHT] = weight & 0xFFFF
            points[start + 2 * _WEIGHT + 1] = weight >> 16
            points[start + _SPREAD] = spread if spread < ONE else ONE
            points[start + _MEASURED] = measured_mask
            job[_ANY_MEASURED] |= measured_mask
            job[_POINTS_END] += job[_STRIDE]
            self.total_weight += weight
        return job[_POINTS_END] >> 1 == len(points)

    def get_centres(self) -> "list[tuple[int, ...]]":
        """Return each non-empty centre as (weight, spread, *coordinates), by descending weight."""
        centres = []
        records = self._centres
        for start in range(0, self._job[_CENTRES_END] >> 1, _CENTRE_BYTES // 2):
            weight = _read_word(records, start + 2 * _WEIGHT)
            centre = [weight, records[start + _SPREAD]]
            for axis in range(self.channel_count):
                centre.append(
                    records[start + _X + axis] if records[start + _MEASURED] >> axis & 1 else ABSENT
                )
            if weight:
                centres.append(tuple(centre))
        return sorted(centres, reverse=True)

    def find_potentials(self, radius: int) -> "Iterator[None]":
        """Compute every point's potential for `radius`, in kernel units, and remove all centres."""
        job = self._job
        job[_WEIGHT_BITS] = get_bit_length(self.total_weight)
        job[_RUNNING_WEIGHT] = job[_CENTRES_END] = 0
        job[_RADIUS] = radius
        self._set_cutoff(1000)
        for kernel in prepare_points, add_potentials:
            offset = 0
            while offset < job[_POINTS_END]:
                offset = kernel(self._points, self._points, job, DECAY, offset)
                yield

    def find_seeds(
        self, squash: int, accept: int, reject: int, max_seeds: int, include_outliers: bool
    ) -> "Iterator[None]":
        """Choose up to `max_seeds` centres by Chiu's ratios `squash`, `accept` and `reject`, in thousandths.

        With `include_outliers`, continue with the points that are far from every seed.
        """
        job = self._job
        self._set_cutoff(squash)
        job[_REJECT] = 0
        job[_POTENTIAL_UNIT] = _INFINITY
        seed = add_seed(self._points, job, self._centres, DECAY, -1)
        first_potential = _read_word(self._points, seed // 2 + 2 * _POTENTIAL)
        job[_ACCEPT] = first_potential // 1000 * accept
        job[_REJECT] = first_potential // 1000 * reject
        job[_POTENTIAL_UNIT] = first_potential // job[_RADIUS] + 1
        remaining_count = max_seeds
        while seed >= 0 and remaining_count:
            remaining_count -= 1
            seed = add_seed(self._points, job, self._centres, DECAY, seed)
            if include_outliers and (seed < 0 or remaining_count <= MAX_CENTRES // 2):
                seed = job[_OUTLIER] - 1
            yield

    def refine_centres(
        self, mode: int, sweep_count: int, tolerance: int, rounding: int = 128, powers: "array[int]" = DECAY
    ) -> "Iterator[None]":
        """Sweep in `mode` up to `sweep_count` times, until no centre's squared shift exceeds `tolerance`.

        `rounding` is passed to `update_centres`, and `powers` to `sweep_points`.
        """
        points, centres, job = self._points, self._centres, self._job
        job[_MODE] = mode
        while sweep_count:
            sweep_count -= 1
            offset = 0
            while offset < job[_POINTS_END]:
                offset = sweep_points(points, centres, job, powers, offset)
                yield
            squared_shift = update_centres(centres, job, rounding)
            if squared_shift <= tolerance:
                break
            if squared_shift <= 1 and sweep_count > _FINAL_SWEEPS:
                sweep_count = _FINAL_SWEEPS

    def _set_cutoff(self, radius_thousandths: int) -> None:
        job = self._job
        radius = job[_RADIUS] * radius_thousandths // 1000
        job[_CUTOFF] = cutoff = radius * radius // 2 * 5
        job[_SHIFT] = shift = get_bit_length(cutoff >> 13)
        job[_SLOPE] = (640 << 16) // (cutoff >> shift)


def get_bit_length(value: int) -> int:
    """Return the number of bits in the non-negative `value`. MicroPython lacks int.bit_length."""
    bit_count = 0
    while value >> bit_count:
        bit_count += 1
    return bit_count


def _read_word(half_words: "array[int]", index: int) -> int:
    return half_words[index] | half_words[index + 1] << 16
