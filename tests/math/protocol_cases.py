"""Seeded fuzzing of the protocol's parsers. Runs on CPython and, as a script, on MicroPython."""

import sys
from binascii import crc32

from fuzzymote_math.counts import MAX_COUNT, MISSING
from fuzzymote_math.protocol import frames, readings, records, serial_lines
from fuzzymote_math.protocol.centres import decode_centres
from fuzzymote_math.protocol.digest import Digest, decode_digest
from fuzzymote_math.protocol.request_handler import RequestHandler
from fuzzymote_math.protocol.varints import decode_varints, encode_varints

KEY = frames.HmacKey(bytes(range(32)))


class PortableRandom:
    """A random number generator that gives the same sequence on both interpreters."""

    def __init__(self, seed):
        self.state = seed + 1

    def draw_below(self, limit):
        self.state = self.state * 48271 % 2147483647
        return self.state % limit

    def draw_bytes(self, byte_count):
        return bytes([self.draw_below(256) for _ in range(byte_count)])

    def corrupt_bytes(self, data):
        data = bytearray(data)
        for _ in range(self.draw_below(4)):
            offset = self.draw_below(len(data) + 1)
            data = data[:offset] + self.draw_bytes(self.draw_below(3)) + data[offset + self.draw_below(3) :]
        return bytes(data[: self.draw_below(len(data) + 1)] if self.draw_below(8) == 0 else data)


class StubParent:
    def __init__(self):
        self.stored_headers = []

    def get_key(self, device_id):
        return KEY if device_id == 7 else None

    def store_records(self, device_id, new_records):
        self.stored_headers += [records.decode_header(record) for record in new_records]
        return True

    def read_blob_chunk(self, device_id, blob_id, offset):
        return blob_id % 100, b"x" * (offset % 100)

    def get_target_ids(self, device_id):
        return 2, 3

    def get_time_ms(self):
        return 4_000_000_000_123


def try_decode(decode, *arguments):
    try:
        return decode(*arguments)
    except ValueError:
        return None


def fuzz_decoders(seed, round_count):
    """Return a checksum of all results, and the number of accepted inputs. Only ValueError is caught."""
    rng, parent = PortableRandom(seed), StubParent()
    handler = RequestHandler(parent, rng.draw_bytes)
    checksum = accepted_count = 0
    ticket = bytes(4)
    for _ in range(round_count):
        channel_count, model_id = rng.draw_below(9), 6 * rng.draw_below(2)
        batch, samples, time_s = readings.Batch(1000, channel_count, model_id), [], 1000
        while rng.draw_below(12) or not samples:
            counts = [
                (MISSING, MAX_COUNT, -MAX_COUNT, rng.draw_below(900))[min(rng.draw_below(9), 3)]
                for _ in range(channel_count)
            ]
            samples.append(
                [time_s] + counts + ([rng.draw_below(32), rng.draw_below(101)] if model_id else [])
            )
            time_s += 1 + rng.draw_below(600)
            if batch.add_sample(samples[-1]):
                break
        assert len(batch.body) <= records.MAX_BODY_BYTES
        assert readings.decode_readings(1000, batch.body) == (channel_count, model_id, samples)
        digest = Digest(channel_count)
        digest.add_samples(model_id, samples)
        results = [try_decode(readings.decode_readings, 1000, rng.corrupt_bytes(batch.body))]
        summary = encode_varints(digest.to_values() + [3, 9] + [rng.draw_below(8001)] * channel_count)
        decoded = try_decode(
            lambda body: decode_digest(1000, decode_varints(body)), rng.corrupt_bytes(summary)
        )
        if decoded:
            decoded_digest, centre_values = decoded
            decoded = decoded_digest.to_values(), try_decode(decode_centres, centre_values, channel_count)
        results.append(decoded)

        packed = records.pack_records(records.encode_records(7, records.READINGS, 1000, 2, bytes(batch.body)))
        payload = rng.corrupt_bytes(packed)[: frames.MAX_PAYLOAD_BYTES]
        request = frames.sign_request(
            KEY, frames.REPORT + rng.draw_below(2), 7, rng.draw_bytes(4), ticket, payload
        )
        received = rng.corrupt_bytes(request)
        reply = handler.handle_request(received)
        assert (reply is not None) == (received == request)
        if reply:
            received = rng.corrupt_bytes(reply)
            reply_fields = frames.verify_reply(KEY, request, received)
            assert (reply_fields is not None) == (received == reply)
            if reply_fields:
                _, ticket, _, _, _ = reply_fields
            checksum = crc32(reply, checksum)
        # The two interpreters tolerate different base64 errors, so these results are not in the checksum.
        line = serial_lines.encode_line(serial_lines.END, request)
        assert serial_lines.decode_line(rng.draw_bytes(rng.draw_below(9)) + line) == (
            serial_lines.END,
            request,
        )
        kind, data = serial_lines.decode_line(rng.corrupt_bytes(line))
        assert len(kind) <= 1 and (data == request or not frames.has_valid_mac(KEY, data) or not data)
        accepted_count += sum(result is not None for result in results)
        checksum = crc32(repr([results, parent.stored_headers]).encode(), checksum)
        parent.stored_headers = []
    return checksum, accepted_count


if __name__ == "__main__":
    print(*fuzz_decoders(int(sys.argv[1]), int(sys.argv[2])))
