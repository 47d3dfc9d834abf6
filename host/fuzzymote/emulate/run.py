"""One complete run of a site on virtual boards, stored in its site.db."""

import re
from dataclasses import dataclass

from fuzzymote.deploy.checks import check_device
from fuzzymote.emulate.lockstep import COMMISSIONING_S, Emulation
from fuzzymote.errors import FuzzymoteError
from fuzzymote.simulate.metrics import RunMetrics, compute_run_metrics
from fuzzymote.simulate.replay import ReplaySensors, load_replay
from fuzzymote.site.config import Site
from fuzzymote.site.history.window_models import refresh_window_models

_CRASH_PATTERN = re.compile(rb"fuzzymote crashed: (.*)|(Traceback(?s:.*))")
# `run_to` includes its end time, so subtracting this excludes the events at that time.
_EPSILON_S = 0.001


@dataclass(frozen=True)
class EmulationResult:
    """The metrics of a run, and the last crash report of each board that crashed."""

    metrics: RunMetrics
    crash_reports: dict[str, str]


def emulate_site(site: Site, duration_s: int, loss: float = 0, seed: int = 0) -> EmulationResult:
    """Run `site` for `duration_s`, from its recording's first reading or else from now.

    After commissioning, each radio frame is lost with probability `loss`, as determined by `seed`.
    """
    emulation, end_time_s = _create_emulation(site, duration_s, seed)
    with emulation:
        boards = emulation.boards
        for board in boards.values():
            board.sampling_end_time_s = end_time_s
        with emulation.store.open_transaction():
            emulation.run_to(min(emulation.now + COMMISSIONING_S, end_time_s) - _EPSILON_S)
            emulation.air.loss = loss
            emulation.run_to(end_time_s - _EPSILON_S)
            emulation.drain()
        refresh_window_models(site, emulation.store)
        wakeup_count = sum(
            board.radio.wakeup_count for name, board in boards.items() if site.devices[name].role == "node"
        )
        crash_reports = {
            name: " ".join(b"".join(matches[-1]).decode(errors="replace").split())
            for name, board in boards.items()
            if (matches := _CRASH_PATTERN.findall(board.output))
        }
        metrics = compute_run_metrics(site, emulation.store, wakeup_count=wakeup_count)
        return EmulationResult(metrics, crash_reports)


def _create_emulation(site: Site, duration_s: int, seed: int) -> tuple[Emulation, int]:
    """Return an emulation of the recording or the sensors of `site`, and the end time of sampling."""
    if site.recording_path.is_file():
        replay = load_replay(site)
        start_time_s = min(int(times[0]) for times, _ in replay.values())
        end_time_s = min(start_time_s + duration_s, max(int(times[-1]) + 1 for times, _ in replay.values()))
        recordings = {
            name: ReplaySensors(times[times < end_time_s], counts) for name, (times, counts) in replay.items()
        }
        return Emulation(site, start_time_s - COMMISSIONING_S, recordings, seed), end_time_s
    if not any(device.sensors for device in site.devices.values()):
        raise FuzzymoteError(
            f"{site.directory} has no recording and no device with sensors; add some to site.toml"
        )
    for name in site.devices:
        check_device(site, name)
    emulation = Emulation(site, seed=seed)
    return emulation, int(emulation.now) + duration_s
