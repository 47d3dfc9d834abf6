"""Installs a device's firmware, settings and key on a board, atomically."""

import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import msgspec

from fuzzymote.deploy.build.image import CODE_DIRECTORIES, SelfTest, get_data_directory, prepare_board_files
from fuzzymote.deploy.flash import onboard
from fuzzymote.deploy.flash.board_probe import (
    BoardInfo,
    FileChanges,
    check_board,
    check_space,
    format_micropython_steps,
    format_version,
    plan_changes,
)
from fuzzymote.deploy.flash.mpremote import MpremoteError, run_mpremote
from fuzzymote.deploy.flash.port import enter_repl, find_single_port, restart_board, wait_for_usb_port
from fuzzymote.errors import FuzzymoteError
from fuzzymote.site.config import Site
from fuzzymote.site.secrets import load_secrets
from fuzzymote.site.sensors import Sensor, load_device_board, parse_device_sensors
from fuzzymote_math.counts import MISSING

# mpremote transfers about 3 kB a second at 115200 baud; the timeout allows for a tenth of that.
_MIN_BYTES_PER_S = 300
_NO_RESPONSE_PATTERN = re.compile(r"ETIMEDOUT|ENODEV|OneWireError|no answer")


@dataclass(frozen=True)
class FlashResult:
    """What a flash changed, and the board's first sample. Field names are the keys of `flash --json`."""

    device: str
    port: str
    chip: str
    micropython: str
    written: list[str]
    removed: list[str]
    kept: dict[str, str]  # the user's conflicting files, and their new paths
    earlier_data: str  # the unchanged data directory of another device that the board was before
    free_heap: int
    readings: dict[str, float | None]  # the first sample, of the channels that the device measures
    faults: list[str]  # of its sensors


def flash_device(
    site: Site, name: str, port: str | None = None, log: Callable[[str], None] = lambda _: None
) -> FlashResult:
    """Flash device `name` of `site` at `port`, by default the only ESP32 on USB, and pass progress to `log`.

    Raise FuzzymoteError unless the board then passes its self-test. A sensor fault is only reported.
    """
    board = load_device_board(site, name)
    files = prepare_board_files(site, name, board.arch)
    sensors = parse_device_sensors(site, name)
    if board.native_usb and site.devices[name].sleep != "none":
        wait_for_usb_port(port, log)
    port = port or find_single_port()
    log(f"Connecting to {port}")
    if not enter_repl(port, log):
        raise FuzzymoteError(
            f"no MicroPython responds on {port}; if the board is new, {format_micropython_steps(board, port)}"
        )
    with tempfile.TemporaryDirectory() as private_directory:
        session = _FlashSession(port, Path(private_directory))
        try:
            info = session.probe_board(files)
            check_board(info, board, name, port)
            if info.arch != board.arch:
                files = prepare_board_files(site, name, info.arch)
            changes = plan_changes(info, files)
            check_space(info, changes, port)
            if changes.written:
                byte_count = sum(map(len, changes.written.values()))
                log(f"Installing {len(changes.written)} files, {byte_count / 1000:.0f} kB")
                session.apply_changes(changes)
            faults = session.find_sensor_faults(sensors)
        except (FuzzymoteError, KeyboardInterrupt) as error:
            # A board that was working must not stay stopped at its REPL.
            with suppress(FuzzymoteError):
                restart_board(port, wait_for_self_test=False)
            if isinstance(error, MpremoteError):
                raise FuzzymoteError(
                    f"the connection to {port} was lost ({error}); the board is undamaged, so check the "
                    "cable, stop any other program that uses the port, and flash again"
                ) from None
            raise
    log("Restarting")
    self_test = _check_self_test(restart_board(port), port)
    is_same_device = info.data_directory == get_data_directory(site, load_secrets(site), name)
    return FlashResult(
        device=name,
        port=port,
        chip=f"virtual {board.chip}" if info.is_virtual else board.chip,
        micropython=format_version(info.version),
        written=list(changes.written),
        removed=changes.stale,
        kept=changes.renamed,
        earlier_data="" if is_same_device else info.data_directory,
        free_heap=self_test.free,
        readings=_convert_first_sample(site, sensors, self_test),
        faults=faults or ["a sensor failed its first read"] * bool(self_test.failed_reads),
    )


def build_archive(changes: FileChanges) -> bytes:
    """Encode `changes` as the length of an installer script, that script, and the files that it extracts."""
    sizes = [(path, len(data)) for path, data in changes.written.items()]
    script = build_onboard_script(f"extract_archive({sizes!r}, {changes.stale!r})")
    installer = (onboard.INSTALLER_HEADER + script).encode()
    return b"%d\n" % len(installer) + installer + b"".join(changes.written.values())


def build_onboard_script(call: str) -> str:
    """Return the source of the `onboard` module, followed by the statement `call`."""
    return f"{Path(onboard.__file__).read_text(encoding='utf-8')}\n{call}\n"


class _FlashSession:
    """The mpremote calls of one flash. Data passes through private files, never through a command line."""

    def __init__(self, port: str, private_directory: Path) -> None:
        self._port, self._directory = port, private_directory

    def probe_board(self, files: dict[str, bytes]) -> BoardInfo:
        """Read the board's identity, and the hashes of its copies of `files`."""
        other_paths = [path for path in files if not path.startswith(CODE_DIRECTORIES)]
        return self._call_on_board(f"probe_board({list(CODE_DIRECTORIES)!r}, {other_paths!r})", BoardInfo)

    def apply_changes(self, changes: FileChanges) -> None:
        """Copy `changes` to the board as one archive, and extract it."""
        archive = build_archive(changes)
        prepare_script = build_onboard_script(f"make_parent_directories({onboard.ARCHIVE_PATH!r})")
        run_mpremote(
            self._port,
            *("run", self._write_file("prepare.py", prepare_script.encode())),
            *("+", "cp", "-f", self._write_file("archive", archive), f":{onboard.ARCHIVE_PATH}"),
            *(
                "+",
                "exec",
                f"start_install({sha256(archive).hexdigest()!r}, {list(changes.renamed.items())!r})",
            ),
            timeout_s=60 + len(archive) / _MIN_BYTES_PER_S,
        )

    def find_sensor_faults(self, sensors: list[Sensor]) -> list[str]:
        """Read each wired one of `sensors`, and describe its fault. The self-test only counts failures."""
        wired = {index: sensor for index, sensor in enumerate(sensors) if not sensor.kind.radio}
        try:
            faults = self._call_on_board(f"probe_sensors({list(wired)})", list[str]) if wired else []
        except MpremoteError as error:
            return [f"the sensor probe failed ({error})"]
        return [
            f"{sensor.key_path}, the {sensor.type}: "
            + ("no answer; check its wiring and pins" if _NO_RESPONSE_PATTERN.search(fault) else fault)
            for sensor, fault in zip(wired.values(), faults, strict=True)
            if fault
        ]

    def _call_on_board[Result](self, call: str, result_type: type[Result]) -> Result:
        output = run_mpremote(
            self._port, "run", self._write_file("call.py", build_onboard_script(call).encode())
        )
        try:
            result_line = output.rpartition(onboard.RESULT_PREFIX)[2].partition("\n")[0]
            return msgspec.json.decode(result_line, type=result_type)
        except msgspec.DecodeError as error:
            raise MpremoteError(f"the result of {call.partition('(')[0]} is malformed: {error}") from None

    def _write_file(self, name: str, data: bytes) -> Path:
        path = self._directory / name
        path.touch(mode=0o600)
        path.write_bytes(data)
        return path


def _check_self_test(self_test: SelfTest | None, port: str) -> SelfTest:
    if self_test is None:
        raise FuzzymoteError(
            f"the files are installed, but the board printed no self-test; to see why, run "
            f"`mpremote connect {port} repl` and press its reset button. Repeated restarts "
            "indicate an insufficient supply"
        )
    if self_test.failed:
        raise FuzzymoteError(
            f"the self-test failed: {', '.join(self_test.failed)} gave incorrect checksums, so the board "
            "will not run; install MicroPython's standard build, or try another board"
        )
    if self_test.error:
        raise FuzzymoteError(f"the files are installed, but the firmware cannot start: {self_test.error}")
    return self_test


def _convert_first_sample(site: Site, sensors: list[Sensor], self_test: SelfTest) -> dict[str, float | None]:
    measured_channels = {mapping.channel for sensor in sensors for mapping in sensor.mappings}
    return {
        name: None if count == MISSING else round(count * channel.step, channel.decimals)
        for (name, channel), count in zip(site.channels.items(), self_test.counts, strict=False)
        if name in measured_channels
    }
