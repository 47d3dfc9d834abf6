"""Centres in a record: the weight, spread and coordinates of each, in kernel units."""

from fuzzymote_math.subfcm import ABSENT, CENTRE_COORDINATES, CENTRE_SPREAD, CENTRE_WEIGHT, MAX_CENTRES, ONE


def decode_centres(values: "list[int]", channel_count: int) -> "list[tuple[int, ...]]":
    """Split `values` into centres of `channel_count` coordinates that are valid input for the kernels.

    Raise ValueError if `values` is malformed.
    """
    width = CENTRE_COORDINATES + channel_count
    if len(values) % width or len(values) > MAX_CENTRES * width:
        raise ValueError("invalid centres length %d" % len(values))
    centres = [tuple(values[start : start + width]) for start in range(0, len(values), width)]
    for centre in centres:
        out_of_range = [value for value in centre[CENTRE_COORDINATES:] if value > ONE and value != ABSENT]
        if out_of_range or not 0 < centre[CENTRE_WEIGHT] < 1 << 27 or centre[CENTRE_SPREAD] > 0xFFFF:
            raise ValueError("invalid centre %s" % (centre,))
    return centres
