"""Record bodies are lists of unsigned varints: seven bits to a byte, low bits first."""


def append_varint(body: bytearray, value: int) -> None:
    """Append the non-negative `value` to `body`."""
    while value > 127:
        body.append(value & 127 | 128)
        value >>= 7
    body.append(value)


def encode_varints(values: "list[int] | tuple[int, ...]") -> bytes:
    """Encode the non-negative `values` as consecutive varints."""
    body = bytearray()
    for value in values:
        append_varint(body, value)
    return bytes(body)


def decode_varints(body: "bytes | bytearray") -> "list[int]":
    """Decode all varints in `body`. Raise ValueError if one exceeds 49 bits or is truncated."""
    values: list[int] = []
    value = shift = 0
    for byte in body:
        if byte < 128:
            values.append(value | byte << shift)
            value = shift = 0
        elif shift < 42:
            value |= (byte & 127) << shift
            shift += 7
        else:
            raise ValueError("varint %d is too long" % len(values))
    if shift:
        raise ValueError("varint %d is truncated" % len(values))
    return values


def encode_zigzag(value: int) -> int:
    """Map the signed `value` to an unsigned one of similar magnitude: 0, -1, 1, -2 become 0, 1, 2, 3."""
    return value << 1 if value >= 0 else ~(value << 1)


def decode_zigzag(value: int) -> int:
    """Return the signed integer that `encode_zigzag` maps to `value`."""
    return ~(value >> 1) if value & 1 else value >> 1
