"""The changes that a flash makes to a board's files, with a directory as its flash and real MicroPython."""

import subprocess
from hashlib import sha256
from itertools import count

import msgspec
import pytest

from fuzzymote.deploy.build.image import CODE_DIRECTORIES, add_main_hash
from fuzzymote.deploy.build.interpreter import find_micropython
from fuzzymote.deploy.flash import onboard
from fuzzymote.deploy.flash.board_probe import BoardInfo, check_board, check_space, plan_changes
from fuzzymote.deploy.flash.install import build_archive, build_onboard_script
from fuzzymote.errors import FuzzymoteError
from fuzzymote.hardware.boards import load_board

OLD_FILES = add_main_hash(
    {
        "lib/fuzzymote_firmware/core.mpy": b"old core",
        "lib/fuzzymote_firmware/same.mpy": b"same",
        "lib/fuzzymote_firmware/sensors/dht.mpy": b"old driver",
        "fuzzymote/identity.json": b'{"data": "old"}',
        "main.py": b"old = 1",
    }
)
NEW_FILES = add_main_hash(
    {
        "lib/fuzzymote_firmware/core.mpy": bytes(range(256)) * 40,
        "lib/fuzzymote_firmware/same.mpy": b"same",
        "lib/fuzzymote_math/empty.mpy": b"",
        "fuzzymote/identity.json": b'{"data": "new"}',
        "main.py": b"new = 1",
    }
)
USER_FILES = {"boot.py": b"# user", "lib/user.py": b"# user", "lib/fuzzymote_firmware/notes.txt": b"user"}

# Cuts the power just before the n-th change to the filesystem.
_POWER_CUT = """
import os as real, sys
class os:
    remaining_count = %d
    stat, listdir, statvfs = real.stat, real.listdir, real.statvfs
    uname = lambda: ['ESP32'] * 5
def add_power_cut(change):
    def call_change(*arguments):
        os.remaining_count -= 1
        if not os.remaining_count:
            raise SystemExit(9)
        change(*arguments)
    return call_change
os.rename, os.remove, os.mkdir = map(add_power_cut, (real.rename, real.remove, real.mkdir))
sys.modules["os"] = os
class machine:
    reset = sys.exit
sys.modules["machine"] = machine
"""


class DirectoryBoard:
    def __init__(self, path, files):
        self.path = path
        path.mkdir()
        for name, data in files.items():
            self.write_file(name, data)

    def write_file(self, name, data):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(data)

    def read_files(self):
        paths = (path for path in self.path.rglob("*") if path.is_file())
        return {path.relative_to(self.path).as_posix(): path.read_bytes() for path in paths}

    def run_code(self, code, power_cut_step=0):
        command = [find_micropython(), "-c", _POWER_CUT % power_cut_step + code]
        return subprocess.run(command, cwd=self.path, capture_output=True, text=True, timeout=20)

    def probe_changes(self, files):
        output = self.run_code(
            build_onboard_script(f"probe_board({list(CODE_DIRECTORIES)}, {list(files)})")
        ).stdout
        return plan_changes(
            msgspec.json.decode(output.removeprefix(onboard.RESULT_PREFIX), type=BoardInfo), files
        )

    def flash_files(self, files, power_cut_step=0, extra_bytes=b""):
        changes = self.probe_changes(files)
        if not changes.written:
            return 0
        archive = build_archive(changes)
        self.write_file(onboard.ARCHIVE_PATH, archive + extra_bytes)
        call = f"start_install({sha256(archive).hexdigest()!r}, {list(changes.renamed.items())})"
        return self.run_code(build_onboard_script(call), power_cut_step).returncode


def test_flash_removes_stale_modules_but_no_user_files(tmp_path):
    board = DirectoryBoard(tmp_path / "board", OLD_FILES | USER_FILES)
    assert "lib/fuzzymote_firmware/same.mpy" not in board.probe_changes(NEW_FILES).written
    assert board.flash_files(NEW_FILES) == 0
    assert board.read_files() == NEW_FILES | USER_FILES
    assert not board.probe_changes(NEW_FILES).written


def test_flash_renames_conflicting_user_files(tmp_path):
    user_files = {"main.py": b"first", "lib/fuzzymote_firmware/core.py": b"patched"}
    board = DirectoryBoard(tmp_path / "board", user_files)
    board.flash_files(OLD_FILES)
    board.write_file("main.py", OLD_FILES["main.py"] + b"  # edited")
    board.flash_files(NEW_FILES)
    assert board.read_files() == NEW_FILES | {
        "main_before_fuzzymote.py": b"first",
        "main_before_fuzzymote2.py": b"old = 1  # edited",
        "lib/fuzzymote_firmware/core_before_fuzzymote.py": b"patched",
    }


@pytest.mark.parametrize("recovery", ["boot", "flash"])
def test_power_cut_at_any_step_leaves_old_or_new_firmware(tmp_path, recovery):
    main_contents = set()
    for step in count(1):
        board = DirectoryBoard(tmp_path / str(step), OLD_FILES | USER_FILES)
        if board.flash_files(NEW_FILES, power_cut_step=step) == 0:
            break
        if recovery == "boot":
            assert board.run_code("exec(open('main.py').read())").returncode == 0
        else:
            board.flash_files(NEW_FILES)
        files = {path: data for path, data in board.read_files().items() if path[-4:] not in ("pack", "part")}
        assert files in (OLD_FILES | USER_FILES, NEW_FILES | USER_FILES)
        main_contents.add(files["main.py"])
    assert step > 8
    assert main_contents == ({b"old = 1", b"new = 1"} if recovery == "boot" else {b"new = 1"})


def test_damaged_archive_changes_no_files(tmp_path):
    board = DirectoryBoard(tmp_path / "board", OLD_FILES)
    assert board.flash_files(NEW_FILES, extra_bytes=b"!") == 1
    board.probe_changes(NEW_FILES)
    assert board.read_files() == OLD_FILES


def make_board_info(
    machine="Generic ESP32 module with ESP32", version=(1, 29, 0), mpy=11014, free_bytes=2_000_000
):
    return BoardInfo(machine, version, mpy, free_bytes, [], {}, "", "")


@pytest.mark.parametrize(
    ("name", "info"),
    [
        ("esp32", make_board_info()),
        ("s3", make_board_info("Generic ESP32S3 module with Octal-SPIRAM with ESP32-S3", (1, 30, 1))),
        ("c3", make_board_info("ESP32C3 module with ESP32C3", mpy=12038)),
        ("c6", make_board_info("ESP32C6 module with ESP32-C6", mpy=12038 | 1 << 16)),
    ],
)
def test_check_board_accepts_each_supported_chip(name, info):
    check_board(info, load_board(name), "n", "PORT")
    assert info.arch == load_board(name).arch


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        (make_board_info("ESP32C3 module with ESP32C3", mpy=12038), 'set devices.n.board = "c3"'),
        (make_board_info("Raspberry Pi Pico with RP2040", mpy=4870), "fuzzymote runs on ESP32-C3"),
        (make_board_info(version=(1, 22, 2), mpy=10758), "has MicroPython 1.22.2"),
        (make_board_info(version=(1, 27, 0)), "`esptool --port PORT write-flash 0x1000 FILE.bin`"),
        (make_board_info(version=(2, 0, 0), mpy=10247), "micropython.org/download/ESP32_GENERIC,"),
    ],
)
def test_unsupported_board_error_includes_remedy(info, expected):
    with pytest.raises(FuzzymoteError) as raised:
        check_board(info, load_board("esp32"), "n", "PORT")
    assert expected in str(raised.value)


def test_check_space_rejects_full_board():
    info = make_board_info(free_bytes=40_000)
    with pytest.raises(FuzzymoteError, match="has 40 kB free"):
        check_space(info, plan_changes(info, NEW_FILES), "PORT")
