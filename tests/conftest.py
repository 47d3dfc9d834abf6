import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fuzzymote import cli

NO_DATA_REASON = "the public data sets are not in ../shared/data"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Fail a test that skips in CI, unless it skips because the public data sets are absent."""
    report = yield
    if os.environ.get("CI") and report.skipped and NO_DATA_REASON not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"may not be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared_data():
    """The directory of the public data sets, which is beside the checkout and never in it."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip(NO_DATA_REASON)
    return directory


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def fuzzymote(capsys):
    """A function that runs the command line in this process: `fuzzymote("status", site, "--json").json`."""

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            cli.main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command
