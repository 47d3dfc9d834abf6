"""The report on the demo recording, and on ten times as long a record."""

import struct
import tempfile
import time
from pathlib import Path

from fuzzymote.demo import data
from fuzzymote.report.page import write_report
from fuzzymote.site.config import Site, load_site
from fuzzymote.site.history.records import History
from fuzzymote.site.history.window_models import refresh_window_models
from fuzzymote.site.store import Store
from tools.bench.timing import measure_call_s, measure_command_s

_TIME_FIELD = slice(3, 7)


def _simulate_demo_site(site_directory: Path) -> Site:
    measure_command_s(
        "init", site_directory, "--replay", data.RECORDING, "--stations", data.STATIONS, repeat_count=1
    )
    measure_command_s("simulate", site_directory, repeat_count=1)
    return load_site(site_directory)


def _repeat_records(site: Site, store: Store, copy_count: int) -> None:
    """Extend the site's records to `copy_count` copies, each shifted by their total duration."""
    start, end = History(site, store).get_extent() or (0, 0)
    records = list(store.iter_stored_records())
    with store.open_transaction():
        for shift_s in range(end - start, copy_count * (end - start), end - start):
            for record in records:
                encoded = bytearray(record.data)
                encoded[_TIME_FIELD] = struct.pack("<I", record.time + shift_s)
                store.insert_record(
                    record._replace(
                        time=record.time + shift_s,
                        received_time=record.received_time + shift_s,
                        data=bytes(encoded),
                    )
                )
    # `collect` and `simulate` update the window models, so that is not part of a report's cost.
    refresh_window_models(site, store)


def measure_metrics() -> dict[str, float]:
    """Measure the time and size of the report, through the command and through Python."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        site = _simulate_demo_site(Path(temporary_directory) / "site")
        path = site.directory / "report.html"
        metrics = {"report_command_s": measure_command_s("report", site.directory, repeat_count=1)}
        with Store(site) as store:
            metrics["report_s"] = measure_call_s(lambda: write_report(site, store, path), repeat_count=2)
            metrics["report_mb"] = path.stat().st_size / 1e6
            _repeat_records(site, store, 10)
            start_time = time.process_time()
            write_report(site, store, path)
            metrics["report_10x_s"] = time.process_time() - start_time
            metrics["report_10x_mb"] = path.stat().st_size / 1e6
    return metrics | {"report_10x_ratio": metrics["report_10x_s"] / metrics["report_s"]}
