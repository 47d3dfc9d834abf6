import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
lazy from playwright.sync_api import sync_playwright

from tests.host.report.helpers import find_program, generate_weather, mask_hours, simulate_replay, wait_until


@pytest.fixture(scope="session")
def faulty_site(tmp_path_factory):
    """Station a has no fault. b freezes over its second noon and again at the end; c becomes silent."""
    frame = generate_weather()
    for start_hour, end_hour in ((32, 40), (90, 96)):
        is_frozen = mask_hours(frame, "b", start_hour, end_hour)
        for channel in ("temperature", "humidity", "wind"):
            frame.loc[is_frozen, channel] = frame.loc[is_frozen, channel].iloc[0]
    frame.loc[mask_hours(frame, "b", 90, 96), ["humidity", "wind"]] = 50, 7.3
    frame = frame[~mask_hours(frame, "c", 80, 96)]
    return simulate_replay(tmp_path_factory.mktemp("faulty_site"), frame)


# Playwright keeps an event loop running, which other test modules must not inherit.
@pytest.fixture(scope="module")
def browser():
    executable_path = find_program("chromium")
    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=executable_path, args=arguments)


@pytest.fixture
def page(browser):
    """A browser page that fails the test on a script error, a blocked resource or a dialog."""
    page, errors = browser.new_page(viewport={"width": 1100, "height": 800}), []

    def handle_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def handle_console_message(message):
        if message.type == "error" and "net::" not in message.text:
            errors.append(message.text)

    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("dialog", handle_dialog)
    page.on("console", handle_console_message)
    yield page
    page.close()
    assert not errors


class CollectorProcess:
    """`fuzzymote collect` in a subprocess, listening on loopback."""

    def __init__(self, site, flags):
        self._log_path = site.directory / "log.txt"
        arguments = ["collect", site.directory, "--udp", "127.0.0.1:0", *flags]
        with self._log_path.open("w") as log_file:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "fuzzymote", *arguments], stdout=log_file, stderr=log_file
            )

    @property
    def output(self):
        return self._log_path.read_text()

    @property
    def port(self):
        return int(self.wait_for_output(r"udp 127.0.0.1:(\d+)\n")[1])

    def wait_for_output(self, pattern):
        return wait_until(lambda: re.search(pattern, self.output))

    def stop_process(self):
        self.process.terminate()
        return self.process.wait(20)


@pytest.fixture
def collector_factory():
    with ExitStack() as stack:

        def start_collector(site, *flags):
            collector = CollectorProcess(site, flags)
            stack.callback(collector.stop_process)
            return collector

        yield start_collector
