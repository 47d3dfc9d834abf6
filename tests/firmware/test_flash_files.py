"""The files on a device's flash: those of earlier formats are read, and all others are left alone."""

import json
from pathlib import Path

import pytest

from fuzzymote.simulate.board import SimulatedBoard
from fuzzymote.simulate.medium import Medium
from fuzzymote.simulate.storage import MemoryStorage
from fuzzymote.simulate.timeline import Timeline
from fuzzymote_firmware.head.head import Head
from fuzzymote_firmware.node.node import Node
from fuzzymote_firmware.storage import file_names
from fuzzymote_math.protocol import records
from fuzzymote_math.protocol.frames import KEEP_CURRENT, HmacKey
from fuzzymote_math.protocol.request_handler import RequestHandler

# For each role: the files that the firmware of format 1 left after an outage, and what that firmware then
# booted with and sent in 30 minutes, health records excepted. Never regenerate it.
FORMAT_1 = json.loads((Path(__file__).with_name("formats") / "flash_v1.json").read_text(encoding="utf-8"))
DEVICE_TYPES = {"node": Node, "head": Head}
SECRET = bytes(32)
# Each starts like one of the firmware's own names.
FOREIGN_NAMES = [
    *("settings.bak", "s", "s1", "s1-", "s-1", "s1-2-3", "s1-2.txt", "s001-2", "s1-02", "s+1-2", "s1_0-2"),
    *("old", "o", "o01", "o-1", "o1-2", "o 7", "o²"),
    *("backup", "b", "b007", "photo", "p", "p1.tmp"),
]


class RecordingParent:
    """A parent that acknowledges and keeps every record, and names the targets in `target_ids`."""

    def __init__(self, timeline):
        self.timeline = timeline
        self.records = []
        self.target_ids = (KEEP_CURRENT, KEEP_CURRENT)

    def get_key(self, device_id):
        return HmacKey(SECRET)

    def store_records(self, device_id, new_records):
        self.records += new_records
        return True

    def get_target_ids(self, device_id):
        return self.target_ids

    def get_time_ms(self):
        return self.timeline.now_ms


def boot_device(role, files):
    """Boot the device of `role` in FORMAT_1 on `files`. Return its board and its parent."""
    stored = FORMAT_1[role]
    timeline = Timeline(stored["time_ms"])

    def create_device(board):
        return DEVICE_TYPES[role](board, (stored["device_id"], SECRET), stored["flashed_settings"].encode())

    board, parent = (
        SimulatedBoard(role, Medium(timeline, 0), create_device, None, "0"),
        RecordingParent(timeline),
    )
    handler = RequestHandler(parent, board.get_random_bytes)
    board.uplink.deliver_request = lambda frame, send_reply: send_reply(handler.handle_request(frame))
    for name, data in files.items():
        board.storage.replace_file(name, data)
    board.power_on()
    return board, parent


def load_format_1_files(role):
    return {name: bytes.fromhex(data) for name, data in FORMAT_1[role]["files"].items()}


def receive_records(parent):
    """Run for 30 minutes, and return all that `parent` has received except health records, in hexadecimal."""
    parent.timeline.run_until(parent.timeline.now_ms + 1_800_000)
    return [record.hex() for record in parent.records if records.get_kind(record) != records.HEALTH]


@pytest.mark.parametrize("role", DEVICE_TYPES)
def test_device_resumes_from_format_1_files(role):
    expected = FORMAT_1[role]
    board, parent = boot_device(role, load_format_1_files(role))
    assert receive_records(parent) == expected["records"]
    device = board.device
    assert (device.config.settings_id, device.config.model_id) == (
        expected["settings_id"],
        expected["model_id"],
    )
    assert device.outbox.dropped_count == expected["dropped_count"]
    assert device.sampler.unsynchronised_lost_count == expected["unsynchronised_lost_count"]


def test_format_1_files_cover_every_file_name():
    storage = MemoryStorage()
    storage.files.update(load_format_1_files("node") | load_format_1_files("head"))
    names = {
        file_names.ACTIVE_IDS_FILE,
        file_names.CRASH_FILE,
        file_names.DROPPED_COUNT_FILE,
        file_names.UNSYNCHRONISED_FILE,
        file_names.UNUSED_TIME_FILE,
        file_names.WINDOW_STATE_FILE,
    }
    for template in (
        file_names.OUTBOX_SEGMENT_TEMPLATE,
        file_names.BLOB_TEMPLATE,
        file_names.PARTIAL_BLOB_TEMPLATE,
        file_names.SPOOL_TEMPLATE,
    ):
        matches = {name for name, _ in file_names.iter_matching_files(storage, template)}
        assert matches
        names |= matches
    assert names == set(storage.list_files())


@pytest.mark.parametrize("role", DEVICE_TYPES)
def test_quarantined_spool_records_are_relayed_unchanged(role):
    files = load_format_1_files(role)
    (name,) = (name for name in files if name.startswith("s"))
    # As format 1 renames a spool file after the third consecutive crash.
    files["s0" + name[1:]] = spooled = files.pop(name)
    board, parent = boot_device(role, files)
    assert {record.hex() for record in records.unpack_records(spooled)} <= set(receive_records(parent))
    assert "s0" + name[1:] not in board.storage.list_files()


@pytest.mark.parametrize("role", DEVICE_TYPES)
def test_foreign_files_are_neither_sent_nor_removed(role):
    stored = FORMAT_1[role]
    # If one were read, this record would be sent, or would move the clock a year ahead.
    decoy = records.encode_records(stored["device_id"], records.NOTE, 365 * 86400, 0, b"foreign")
    foreign_files = dict.fromkeys(FOREIGN_NAMES, records.pack_records(decoy))
    board, parent = boot_device(role, load_format_1_files(role) | foreign_files)
    assert receive_records(parent) == stored["records"]
    # Any update removes unused blobs, even this one, which is refused because its settings are a model.
    parent.target_ids = (FORMAT_1["node"]["model_id"], KEEP_CURRENT)
    board.storage.replace_file(unused_blob := file_names.PARTIAL_BLOB_TEMPLATE % 42, b"x")
    receive_records(parent)
    assert unused_blob not in board.storage.list_files()
    assert {name: board.storage.read(name) for name in FOREIGN_NAMES} == foreign_files
