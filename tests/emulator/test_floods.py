"""Hops whose records exceed the heap, as a noisy sensor or a stolen node can cause."""

import pytest

from fuzzymote.site.history.records import History
from fuzzymote_firmware.storage.file_names import SPOOL_TEMPLATE
from fuzzymote_math.protocol import readings, records
from fuzzymote_math.protocol.varints import encode_varints
from tests.emulator.networks import HEAD, EmulatedNetwork, make_nodes
from tests.sites import START_S, make_site


def encode_readings(device_id, time_s, scheme_id, model_id=0, sample_count=1):
    batch = readings.Batch(time_s, 3, model_id)
    for sample_time_s in range(time_s, time_s + sample_count):
        batch.add_sample([sample_time_s, 2000, 500, 0] + [sample_time_s, 50] * bool(model_id))
    return records.encode_records(device_id, records.READINGS, time_s, scheme_id, bytes(batch.body))


def encode_summary(time_s, scheme_id):
    """Return a valid summary that needs as much heap as one record can."""
    class_counts = [value for model_id in range(60) for value in (model_id, 1, 1)]
    body = encode_varints([3, 1, 60, 1, 0, 0] + [0] * 18 + class_counts)
    return records.encode_records(2, records.SUMMARY, time_s, scheme_id, body)


def get_times_s(duration_s, step_s=1):
    return range(START_S, START_S + duration_s, step_s)


FLOODS = {
    "readings": lambda scheme_id: [
        encode_readings(device_id, time_s, scheme_id)
        for time_s in get_times_s(3000)
        for device_id in (2, 3, 4)
    ],
    "classes": lambda scheme_id: [
        encode_readings(2, time_s, scheme_id, 6, 20) for time_s in get_times_s(3000, 20)
    ],
    "summaries": lambda scheme_id: [encode_summary(time_s, scheme_id) for time_s in get_times_s(100)],
}


def inject_spool(network, name, encode_flood):
    """Write the records from `encode_flood(scheme_id)` to the spool of the device `name`, and restart it."""
    board, scheme_id = network.boards[name], History(network.site, network.store).scheme.id
    (data_directory,) = board.flash.glob("fuzzymote/data-*")
    board.power_cut()
    (data_directory / (SPOOL_TEMPLATE % (scheme_id, START_S))).write_bytes(
        records.pack_records([record for (record,) in encode_flood(scheme_id)])
    )
    board.power_on()


def count_stored_samples(network):
    return sum(
        segment.digest.sample_count for segment in History(network.site, network.store).read_segments()
    )


@pytest.mark.parametrize(
    ("flood", "sample_count"),
    [pytest.param("readings", 9000, marks=pytest.mark.long), ("classes", 3000), ("summaries", 100)],
)
def test_head_relays_records_that_exceed_clustering_capacity(tmp_path, flood, sample_count):
    site = make_site(tmp_path, {"h": HEAD | {"link": "wifi"}} | make_nodes(3), window="1h")
    with EmulatedNetwork(site) as network:
        network.run_to(START_S - 1)
        for name in ("n2", "n3", "n4"):
            network.boards[name].power_cut()
        inject_spool(network, "h", FLOODS[flood])
        network.run_to(START_S + 5400)
        network.assert_no_crash()
        assert count_stored_samples(network) == sample_count


@pytest.mark.long
def test_clustering_node_loses_no_samples_when_every_sample_is_urgent(tmp_path):
    devices = {"n": {"id": 2, "link": "wifi", "send": "centres"}}
    with EmulatedNetwork(make_site(tmp_path, devices, window="1h")) as network:
        network.weather["n"].end_time_s = 0
        network.run_to(START_S - 1)
        network.boards["n"].power_cut()
        network.run_to(START_S + 3700)
        inject_spool(
            network,
            "n",
            lambda scheme_id: [encode_readings(2, time_s, scheme_id) for time_s in get_times_s(3600)],
        )
        network.run_for(300)
        network.assert_no_crash()
        assert count_stored_samples(network) == 3600


def test_head_relays_spool_after_three_consecutive_crashes(tmp_path):
    with EmulatedNetwork(
        make_site(tmp_path, {"h": HEAD | {"link": "wifi"}} | make_nodes(1), window="1h")
    ) as network:
        network.weather["n2"].end_time_s = 0
        network.run_to(START_S - 1)
        inject_spool(
            network,
            "h",
            lambda scheme_id: [encode_readings(2, time_s, scheme_id) for time_s in get_times_s(50)],
        )
        for _ in range(3):
            network.run_for(120)
            assert count_stored_samples(network) == 0
            network.boards["h"].fail(MemoryError())
        network.run_for(120)
        assert count_stored_samples(network) == 50
