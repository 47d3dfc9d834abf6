"""The outbox's order, capacity and recovery from damage."""

from hypothesis import given
from hypothesis import strategies as st

from fuzzymote.simulate.storage import MemoryStorage
from fuzzymote_firmware.storage.outbox import Outbox
from fuzzymote_math.protocol import records


def make_note(time_s, body_bytes=100):
    return records.encode_records(1, records.NOTE, time_s, 2, b"x" * body_bytes)


def get_record_times(payload):
    return [records.get_time_s(record) for record in records.unpack_records(payload)]


def drain_outbox(outbox):
    sent_times = []
    while not outbox.is_empty():
        sent_times += get_record_times(payload := outbox.peek_payload())
        outbox.acknowledge_payload(payload)
    return sent_times


@given(
    st.lists(st.one_of(st.integers(1, 217), st.sampled_from(["peek", "acknowledge", "commit"])), max_size=150)
)
def test_records_are_sent_once_in_order(actions):
    outbox, queued_count, sent_times, payload = Outbox(MemoryStorage(), 64), 0, [], None
    for action in actions:
        if action == "peek":
            payload = outbox.peek_payload()
        elif action == "acknowledge" and payload is not None:
            sent_times += get_record_times(payload)
            outbox.acknowledge_payload(payload)
            payload = None
        elif action == "commit":
            outbox.commit_buffer()
        elif isinstance(action, int):
            outbox.buffer_records(make_note(queued_count, action))
            queued_count += 1
    assert (sent_times + drain_outbox(outbox), outbox.dropped_count) == (list(range(queued_count)), 0)


def test_acknowledging_empty_payload_keeps_records_queued_since():
    outbox = Outbox(MemoryStorage(), 4)
    empty_payload = outbox.peek_payload()
    outbox.write_records(make_note(1))
    outbox.acknowledge_payload(empty_payload)
    assert drain_outbox(outbox) == [1]


def test_overflow_drops_oldest_records_with_persistent_count():
    storage = MemoryStorage()
    outbox = Outbox(storage, 2)
    for time_s in range(200):
        outbox.buffer_records(make_note(time_s))
        outbox.commit_buffer()
    restarted = Outbox(storage, 2)
    assert 0 < restarted.dropped_count < 200
    assert drain_outbox(restarted) == list(range(restarted.dropped_count, 200))


def test_outbox_drops_oldest_records_when_flash_is_full():
    outbox = Outbox(MemoryStorage(3 * 4096), 64)
    for time_s in range(200):
        outbox.buffer_records(make_note(time_s))
    assert outbox.dropped_count
    assert drain_outbox(outbox) == list(range(outbox.dropped_count, 200))


def test_damaged_segment_does_not_block_later_segments():
    storage = MemoryStorage()
    storage.replace_file("o1", records.pack_records(make_note(1)) + b"\xff\x00\x00")
    storage.replace_file("o2", records.pack_records(make_note(2)))
    assert drain_outbox(Outbox(storage, 4)) == [1, 2]
