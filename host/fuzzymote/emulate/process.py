"""The MicroPython process of a virtual board, from one reset to the next."""

import fcntl
import os
import select
import signal
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

from fuzzymote.deploy.build.crosscompile import compile_module, get_host_arch
from fuzzymote.deploy.build.interpreter import find_micropython

_MOCK_SOURCE_DIRECTORY = Path(__file__).with_name("mocks")
_MAX_MESSAGE_BYTES = 65536
# More heap than the mocks need. They allocate the remainder as padding.
_MOCK_HEAP_BYTES = 80_000
# The fields utime and stime of /proc/PID/stat, counted from the field after the command name.
_CPU_TIME_FIELDS = slice(11, 13)


def compile_mocks(output_directory: Path) -> None:
    """Create `output_directory`, and write the .mpy file of each mock module to it."""
    output_directory.mkdir()
    for source_path in _MOCK_SOURCE_DIRECTORY.glob("[!_]*.py"):
        output_path = output_directory / f"{source_path.stem}.mpy"
        output_path.write_bytes(compile_module(source_path, get_host_arch()))


class BoardProcess:
    """A MicroPython process and its RPC socket. `on_output` receives everything that it prints."""

    def __init__(
        self, mock_directory: Path, flash_directory: Path, heap_bytes: int, on_output: Callable[[bytes], None]
    ) -> None:
        self._on_output = on_output
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self._is_connected = False
        stdin_reader, self._stdin_writer = os.pipe()
        self._output_reader, output_writer = os.pipe()
        script = f"import sys; sys.path[:] = [{str(mock_directory)!r}]; import startup"
        _, port = self._socket.getsockname()
        self._child = subprocess.Popen(
            [find_micropython(), "-X", f"heapsize={heap_bytes + _MOCK_HEAP_BYTES}", "-c", script, str(port)],
            stdin=stdin_reader,
            stdout=output_writer,
            stderr=output_writer,
            cwd=flash_directory,
            env={},
            start_new_session=True,
        )
        # However the emulator exits, the pipe's write end closes, and SIGIO then terminates the child.
        fcntl.fcntl(stdin_reader, fcntl.F_SETOWN, self._child.pid)
        fcntl.fcntl(stdin_reader, fcntl.F_SETFL, os.O_ASYNC)
        os.close(stdin_reader)
        os.close(output_writer)
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._poller.register(self._output_reader, select.POLLIN)

    @property
    def pid(self) -> int:
        """The process id."""
        return self._child.pid

    def read_cpu_time_s(self) -> float:
        """Return the CPU time that the process has used, which does not depend on the host's load."""
        _, _, fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")
        return sum(map(int, fields.split()[_CPU_TIME_FIELDS])) / os.sysconf("SC_CLK_TCK")

    def send_message(self, message: bytes) -> None:
        """Send `message` to the process."""
        self._socket.send(message)

    def receive_message(self, timeout_s: float) -> bytes | None:
        """Pass on any earlier output, then return the next message, or None after `timeout_s` of silence.

        Raise EOFError if the process has exited.
        """
        while events := dict(self._poller.poll(1000 * timeout_s)):
            if self._output_reader in events:
                if not (output := os.read(self._output_reader, _MAX_MESSAGE_BYTES)):
                    raise EOFError(f"MicroPython process {self.pid} has exited")
                self._on_output(output)
                continue
            message, sender_address = self._socket.recvfrom(_MAX_MESSAGE_BYTES)
            if not self._is_connected:
                self._socket.connect(sender_address)
                self._is_connected = True
            return message
        return None

    def send_interrupt(self) -> None:
        """Raise KeyboardInterrupt in the process."""
        self._child.send_signal(signal.SIGINT)

    def close(self) -> None:
        """Kill the process, and close its socket and pipes."""
        self._child.kill()
        self._child.wait()
        self._socket.close()
        os.close(self._stdin_writer)
        os.close(self._output_reader)
