"""Small kernels that exercise the port and the machine-code runner."""

from fuzzymote_math.port import micropython, ptr8, ptr16, ptr32


@micropython.viper
def load_signed_values(words: ptr32, half_words: ptr16, sign: int) -> int:
    small = ((words[0] & 0x3FFFFFFF) ^ 0x20000000) - 0x20000000
    large = (words[1] ^ sign) - sign
    half = (half_words[0] ^ 0x8000) - 0x8000
    words[2] = small >> 3
    words[3] = large >> 3
    words[4] = half >> 3
    return half_words[0] - half_words[1]


@micropython.viper
def divide_floored(remainder: ptr32, dividend: int, divisor: int) -> int:
    remainder[0] = dividend % divisor
    return dividend // divisor


@micropython.viper
def multiply_and_shift(left: int, right: int, shift: int) -> int:
    left *= right
    return left >> shift


@micropython.viper
def store_half_word(data: ptr8, offset: int, value: int) -> int:
    half = ptr16(int(data) + offset)
    half[0] = value
    return data[offset]


@micropython.viper
def run_countdown(step_count: int) -> int:
    while step_count:
        step_count -= 1
    return int(0x7FFFFFFF)  # noqa: RUF046, UP018 (viper needs the cast)
