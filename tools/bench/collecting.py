"""`collect` under load from 1,000 devices on loopback, and the commands that read what it stored."""

import tempfile
import time
from pathlib import Path

from fuzzymote.site.create import InitOptions, create_blank_site
from fuzzymote.site.store import Store
from fuzzymote_math.protocol.records import READINGS
from tools.load import LoadGenerator, find_free_port, run_collector_process

_DEVICE_COUNT = 1000
_FRAME_COUNT = 15_000


def _get_resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6


def measure_metrics() -> dict[str, float]:
    """Measure throughput. The sender shares the machine; each frame is on disk before its reply."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        columns = ["temperature", "humidity", "wind", "rain"]
        site = create_blank_site(Path(temporary_directory), InitOptions(head_count=0), columns, _DEVICE_COUNT)
        generator = LoadGenerator(site, port := find_free_port())
        with run_collector_process(site.directory, port) as process:
            generator.send_records(_FRAME_COUNT, 30)
            time.sleep(3)  # until the models' libraries have loaded
            early_mb, start_time = _get_resident_mb(process.pid), time.perf_counter()
            frame_count = generator.send_records(4 * _FRAME_COUNT, 40)
            duration_s, late_mb = time.perf_counter() - start_time, _get_resident_mb(process.pid)
        with Store(site) as store:
            stored = {(record.device_id, record.time) for record in store.iter_stored_records((READINGS,))}
    return {
        "collect_frames_per_s": frame_count / duration_s,
        "collect_frames_lost": len(generator.acknowledged - stored),
        "collect_frames_resent": generator.retransmission_count,
        "collect_mb_after_15k_frames": early_mb,
        "collect_mb_after_75k_frames": late_mb,
    }
