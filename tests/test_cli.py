"""The options and start-up cost of the command line."""

import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.sites import NetworkFixture, make_site

SLOW_IMPORTS = {"numba", "numpy", "pandas", "matplotlib", "sklearn", "scipy", "pyarrow"}


def test_version_flag_prints_project_version(fuzzymote):
    result = fuzzymote("--version")
    assert (result.code, result.out) == (0, f"fuzzymote {version('fuzzymote')}\n")


@pytest.mark.parametrize("command", ["--help", "status"])
def test_quick_command_imports_no_numerical_library(tmp_path, command):
    NetworkFixture(make_site(tmp_path), database_path=None).run_for(1300)
    arguments = [command, tmp_path] if command == "status" else [command]
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fuzzymote", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & SLOW_IMPORTS
