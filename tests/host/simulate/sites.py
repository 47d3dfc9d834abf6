"""Small sites, and runs of them, for the simulation's tests."""

from datetime import UTC, datetime

from fuzzymote.simulate.estimates import PowerSupply
from fuzzymote.simulate.run import run_timed_network
from fuzzymote.simulate.weather import generate_replay
from fuzzymote.site.config import parse_site
from fuzzymote.site.store import Store

QUANTITIES = ("temperature", "humidity", "wind_speed", "rain")


def make_small_site(
    site_directory, node_count=4, channel_count=2, node=None, head=None, drift=0.1, **network
):
    """Make a site of one head and `node_count` nodes, or with `head=False` of nodes alone.

    `node` and `head` are additional keys of their sections.
    """
    devices = {} if head is False else {"head": {"id": 1, "role": "head"} | (head or {})}
    parent = {"head": "head"} if devices else {}
    devices |= {f"n{index}": {"id": index + 2} | parent | (node or {}) for index in range(node_count)}
    document = {
        "epoch": datetime(2025, 1, 6, tzinfo=UTC),
        "channels": {name: {"quantity": name, "step": 0.1} for name in QUANTITIES[:channel_count]},
        "devices": devices,
        "network": network,
        "clustering": {"drift": drift},
    }
    return parse_site(site_directory, document)


def estimate_site(site, duration_s=0, loss=0.0, replay=None, prepare_store=lambda store: None, **supply):
    """Run `site` in memory on `replay`, or on `duration_s` of synthetic weather, and return its estimate."""
    replay = replay or generate_replay(site, duration_s, seed=0)
    with Store(site, ":memory:") as store, store.open_transaction():
        prepare_store(store)
        _, estimate = run_timed_network(site, store, replay, loss, seed=0, supply=PowerSupply(**supply))
    return estimate
