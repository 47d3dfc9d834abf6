"""The firmware on the unix port: its wake cycle beside a JSON baseline, its heap and its size."""

import json
import subprocess
import tempfile
from pathlib import Path

from fuzzymote.deploy.build.image import build_board_files
from fuzzymote.deploy.build.interpreter import find_micropython
from fuzzymote.deploy.build.linker import find_source_path
from fuzzymote.emulate.lockstep import COMMISSIONING_S, Emulation
from fuzzymote.site.config import Site
from fuzzymote.site.create import InitOptions, create_blank_site
from fuzzymote.site.device_config import build_device_configs
from fuzzymote.site.secrets import load_secrets
from tools.bench.timing import measure_command_s


def measure_metrics() -> dict[str, float]:
    """Measure a blank site of three boards, and one of 40 nodes."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        small = create_blank_site(Path(temporary_directory, "small"), InitOptions())
        large = create_blank_site(
            Path(temporary_directory, "large"), InitOptions(head_count=1, window="2m"), node_count=40
        )
        metrics = _measure_wake_cycle(small) | _measure_file_sizes(small) | _measure_heaps(large)
        return metrics | {"emulate_6h_seconds": measure_command_s("emulate", small.directory, repeat_count=1)}


def _find_first_device(site: Site, role: str) -> str:
    return next(name for name, device in site.devices.items() if device.role == role)


def _measure_wake_cycle(site: Site) -> dict[str, float]:
    """Time two channels, a sample a minute and a report an hour; take the minimum of many short runs."""
    roots = ":".join(
        str(find_source_path(package).parents[1]) for package in ("fuzzymote_firmware", "fuzzymote_math")
    )
    settings = build_device_configs(site, {})[_find_first_device(site, "node")].settings_json
    command = [str(find_micropython()), str(Path(__file__).with_name("wake_cycle.py"))]
    runs = json.loads(subprocess.check_output(command, input=settings, env={"MICROPYPATH": roots}))
    own, baseline = ({key: min(run[side][key] for run in runs) for key in runs[0][side]} for side in (0, 1))
    metrics = {f"wake_{key}": value for key, value in own.items()}
    metrics |= {f"wake_usual_{key}": value for key, value in baseline.items()}
    return metrics | {"wake_vs_usual": baseline["reading_us"] / own["reading_us"]}


def _measure_file_sizes(site: Site) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for role in ("node", "head"):
        name = _find_first_device(site, role)
        for arch in ("xtensawin", "rv32imc"):
            files = build_board_files(
                site, load_secrets(site), name, build_device_configs(site, {})[name], arch
            )
            metrics[f"{role}_mpy_bytes_{arch}"] = sum(
                len(data) for path, data in files.items() if path.endswith(".mpy")
            )
    return metrics


def _measure_heaps(site: Site) -> dict[str, float]:
    """Measure the heap in use between wakes, on the 64-bit port, for a head of 40 nodes and one node."""
    with Emulation(site) as network:
        network.run_for(COMMISSIONING_S + 2 * site.hop_s)
        return {
            f"{role}_heap_bytes": network.boards[_find_first_device(site, role)].heap_used()
            for role in ("node", "head")
        }
