import subprocess

import pytest

from fuzzymote.deploy.build import interpreter
from fuzzymote.deploy.build.crosscompile import ARCHITECTURES, compile_module, get_host_arch
from fuzzymote.errors import FuzzymoteError


def test_compile_module_rebuilds_edited_source(tmp_path):
    source, compiled = tmp_path / "source" / "answer.py", tmp_path / "answer.mpy"
    source.parent.mkdir()
    for number in (41, 42):
        source.write_text(f"@micropython.viper\ndef get() -> int:\n    return {number}\n")
        compiled.write_bytes(compile_module(source, get_host_arch()))
        command = [interpreter.find_micropython(), "-c", "import answer; print(answer.get())"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == number
    for arch in ("xtensawin", "rv32imc"):
        assert ARCHITECTURES[compile_module(source, arch)[2] >> 2 & 15] == arch


def test_syntax_error_is_one_line_with_location(tmp_path):
    (tmp_path / "sensor.py").write_text("x = 1\ndef (:\n")
    with pytest.raises(FuzzymoteError, match=r"^[^\n]*sensor.py.*line 2 SyntaxError[^\n]*$"):
        compile_module(tmp_path / "sensor.py", "xtensawin")


@pytest.mark.parametrize(("version", "is_used"), [(interpreter.MICROPYTHON_VERSION, True), ("1.19", False)])
def test_micropython_on_path_is_used_only_when_version_matches(tmp_path, monkeypatch, version, is_used):
    program = tmp_path / "micropython"
    program.write_text(f"#!/bin/sh\necho {version}\n")
    program.chmod(0o700)
    installed = []
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(interpreter, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(interpreter, "_install_micropython", installed.append)
    assert (interpreter.find_micropython.__wrapped__() == program) == is_used
    assert bool(installed) != is_used
