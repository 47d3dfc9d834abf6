"""The simulation's speed, its scaling with nodes and days, and 100 fast nodes on one head."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from fuzzymote.demo.data import RECORDING, STATIONS
from fuzzymote.simulate.run import Simulation, simulate_site
from fuzzymote.site.config import Site
from fuzzymote.site.create import InitOptions, create_blank_site
from tools.bench.timing import measure_command_s

_CHANNELS = ("temperature", "humidity", "wind_speed", "rain")


def measure_metrics() -> dict[str, float]:
    """Time simulations of sites of several sizes."""
    with TemporaryDirectory() as name:
        directory = Path(name)
        small, large = (
            _create_site(directory / "small", 100, "5m"),
            _create_site(directory / "large", 1000, "5m"),
        )
        simulate_site(small, duration_s=3600)
        small_s, large_s = (
            min(_time_simulation(small, 86400)[0] for _ in range(2)),
            _time_simulation(large, 86400)[0],
        )
        single_head = _create_site(directory / "few", 30, "5m", head_count=1)
        short_s, long_s = (_time_simulation(single_head, days * 86400)[0] for days in (1, 10))
        plan = _time_simulation(_create_site(directory / "fast", 100, "1s", head_count=1), 3600)[1].plan
        measure_command_s(
            "init", directory / "demo", "--replay", RECORDING, "--stations", STATIONS, repeat_count=1
        )
        demo_s = measure_command_s("simulate", directory / "demo", repeat_count=1)
    assert plan.window_delay_s
    return {
        "simulate_demo_s": demo_s,
        "simulate_1000_nodes_day_s": large_s,
        "simulate_tenfold_nodes_cost": large_s / small_s,
        "simulate_tenfold_days_cost": long_s / short_s,
        "head_100_nodes_keeps_up": plan.keeps_up,
        "head_100_nodes_load_percent": 100 * plan.devices["head1"].load,
        "head_100_nodes_delay_beyond_grace_s": plan.window_delay_s.max - plan.grace_s,
    }


def _create_site(directory: Path, node_count: int, period: str, head_count: int | None = None) -> Site:
    """Create a site whose nodes name no sensors, and so measure every channel."""
    site = create_blank_site(
        directory,
        InitOptions(head_count=head_count or node_count // 50, timezone="UTC"),
        _CHANNELS,
        node_count,
    )
    devices = {name: structs.replace(device, sensors=()) for name, device in site.devices.items()}
    return replace(site, devices=devices, network=structs.replace(site.network, sample_period=period))


def _time_simulation(site: Site, duration_s: int) -> tuple[float, Simulation]:
    start = time.process_time()
    simulation = simulate_site(site, duration_s=duration_s)
    return time.process_time() - start, simulation
