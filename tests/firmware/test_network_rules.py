"""The protocol's rules, on the real firmware and collector in virtual time."""

import msgspec
import pytest

from fuzzymote.simulate.medium import HOST, Medium
from fuzzymote.site.config import load_site
from fuzzymote.site.frames import clusters_frame, digest_frame, readings_frame
from fuzzymote.site.history.losses import count_restart_losses
from fuzzymote.site.history.records import History
from fuzzymote.site.history.status import read_site_status, sum_health_counters
from fuzzymote_math.protocol import records
from tests.sites import DEVICES, START_S, NetworkFixture, make_site


class PartitionedMedium(Medium):
    """Drops every frame to or from `partitioned_names`."""

    partitioned_names = ()

    def send_frame(self, sender, receiver, frame, deliver):
        if sender not in self.partitioned_names and receiver not in self.partitioned_names:
            super().send_frame(sender, receiver, frame, deliver)


def edit_site(site, old_text, new_text):
    path = site.directory / "site.toml"
    text = path.read_text(encoding="utf-8")
    assert old_text in text
    path.write_text(text.replace(old_text, new_text), encoding="utf-8")
    return load_site(site.directory)


def get_window_weights(network):
    return clusters_frame(network.site, network.store).groupby("end")["weight"].sum().tolist()


def count_digested_samples(network):
    return sum(
        segment.digest.sample_count for segment in History(network.site, network.store).read_segments()
    )


def test_head_sends_summaries_instead_of_readings_by_default(tmp_path):
    network = NetworkFixture(site := make_site(tmp_path))
    network.run_for(1800)
    network.drain_network()
    assert set(readings_frame(site, network.store)["station"]) == {"solo"}
    assert get_window_weights(network) == [30, 30, 30]
    digest = digest_frame(site, network.store).iloc[0]
    temperatures = [network.weather["a"].compute_counts(START_S + 60 * index)[0] / 100 for index in range(10)]
    assert digest["", "station"] == "a"
    expected = [
        min(temperatures),
        max(temperatures),
        temperatures[0],
        temperatures[-1],
        sum(temperatures) / 10,
    ]
    assert [digest["t", name] for name in ("min", "max", "first", "last", "mean")] == pytest.approx(expected)


@pytest.mark.parametrize("send", ["readings", "centres"])
def test_jump_reaches_host_within_one_sample_period_without_double_counting(tmp_path, send):
    network = NetworkFixture(site := make_site(tmp_path, DEVICES | {"a": DEVICES["a"] | {"send": send}}))
    network.run_for(200)
    network.weather["a"].temperature_offset = 500
    network.run_for(60)
    latest = readings_frame(site, network.store).iloc[-1]
    assert (latest["station"], site.to_site_time(latest["time"])) == ("a", START_S + 240)
    assert latest["t"] == network.weather["a"].compute_counts(START_S + 240)[0] / 100
    network.run_for(340)
    network.drain_network()
    assert get_window_weights(network) == [30]


def test_node_wakes_radio_once_per_hop(tmp_path):
    network = NetworkFixture(make_site(tmp_path))
    network.run_for(100)
    node = network.boards["a"].device
    initial_count = node.count_radio_wakeups()
    network.run_for(6000)
    assert node.count_radio_wakeups() - initial_count == 10


def test_sliding_windows_overlap(tmp_path):
    network = NetworkFixture(make_site(tmp_path, window="30m", hop="10m"))
    network.run_for(3000)
    network.drain_network()
    assert get_window_weights(network) == [30, 60, 90, 90, 90]


def test_head_omits_centres_when_they_have_not_drifted(tmp_path):
    network = NetworkFixture(make_site(tmp_path, clustering={"drift": 0.1}))
    for weather in network.weather.values():
        weather.compute_counts = lambda time_s, device_id=weather.device_id: [1000 * device_id, 500]
    network.run_for(600 * 14)
    network.drain_network()
    bodies = [record.body for record in History(network.site, network.store).iter_records((records.CENTRES,))]
    assert [len(body) > 2 for body in bodies] == [True] + [False] * 11 + [True, False]
    assert get_window_weights(network) == [30] * 14


def test_late_records_update_closed_windows(tmp_path):
    network = NetworkFixture(make_site(tmp_path), medium_type=PartitionedMedium)
    network.medium.partitioned_names = ("a",)
    network.run_for(1900)
    assert get_window_weights(network) == [20, 20, 20]
    network.medium.partitioned_names = ()
    network.run_for(500)
    network.drain_network()
    assert get_window_weights(network) == [30] * 4


@pytest.mark.parametrize("partitioned_name", [HOST, "h1"])
def test_forty_nodes_lose_no_samples_in_two_day_outage(tmp_path, partitioned_name):
    devices = {"h1": DEVICES["h1"]} | {f"n{number}": {"id": number, "head": "h1"} for number in range(2, 42)}
    site = make_site(tmp_path, devices, sample_period="5m", window="1h", forward_readings=True)
    network = NetworkFixture(site, medium_type=PartitionedMedium)
    network.medium.partitioned_names = (partitioned_name,)
    network.run_for(2 * 86400)
    daily_writes = {name: board.storage.write_count / 2 for name, board in network.boards.items()}
    network.medium.partitioned_names = ()
    network.drain_network()
    assert (
        count_digested_samples(network)
        == len(readings_frame(site, network.store))
        == network.sample_count
        == 40 * 576
    )
    # The daily flash budget in docs/reliability.md.
    assert daily_writes["n2"] <= 75
    assert daily_writes["h1"] <= 2500


def test_backlog_stays_on_nodes_when_head_outbox_is_nearly_full(tmp_path):
    network = NetworkFixture(make_site(tmp_path, forward_readings=True), medium_type=PartitionedMedium)
    network.boards["h1"].device.outbox._max_segment_count = 8
    network.medium.partitioned_names = (HOST,)
    network.run_for(86400)
    assert not network.boards["a"].device.outbox.is_empty()
    network.medium.partitioned_names = ()
    network.drain_network()
    assert count_digested_samples(network) == network.sample_count


def test_status_reports_dropped_records_when_outbox_overflows(tmp_path):
    network = NetworkFixture(make_site(tmp_path), medium_type=PartitionedMedium)
    network.boards["a"].device.outbox._max_segment_count = 1
    network.medium.partitioned_names = ("a",)
    network.run_for(86400)
    network.medium.partitioned_names = ()
    network.drain_network()
    dropped_counts = {
        device.name: device.dropped_records
        for device in read_site_status(network.site, network.store).devices
    }
    assert dropped_counts == {
        "h1": 0,
        "a": network.boards["a"].device.outbox.dropped_count,
        "b": 0,
        "solo": 0,
    }
    assert dropped_counts["a"] > 0


def test_timestamps_are_backfilled_when_clock_is_synchronised(tmp_path):
    network = NetworkFixture(site := make_site(tmp_path), medium_type=PartitionedMedium)
    network.run_for(630)
    network.medium.partitioned_names = ("solo",)
    network.boards["solo"].power_off()
    network.boards["solo"].power_on()
    network.run_for(3000)
    network.medium.partitioned_names = ()
    network.run_for(1000)
    stored = readings_frame(site, network.store).query("station == 'solo'")
    sample_log = network.weather["solo"].sample_log
    assert sum(timestamp is None for _, timestamp in sample_log) >= 50
    assert all(
        abs(site.to_site_time(row.time) - sample_log[int(row.serial)].true_time_s) <= 1
        for row in stored.itertuples()
    )
    assert set(range(70)) - set(stored["serial"]) == {10}


def test_samples_lost_in_power_cut_are_counted(tmp_path):
    network = NetworkFixture(make_site(tmp_path))
    network.run_for(600 + 330)
    network.boards["a"].power_off()
    network.run_for(120)
    network.boards["a"].power_on()
    network.run_for(1200)
    network.drain_network()
    # Six samples were still in RAM, and two were due while the node was off.
    assert network.sample_count - count_digested_samples(network) == 6
    assert count_restart_losses(History(network.site, network.store)) == {2: 8}
    assert sum_health_counters(network.store)[2].run_number == 2


def test_restarted_device_reuses_no_timestamp_when_parent_clock_is_behind(tmp_path):
    network = NetworkFixture(make_site(tmp_path))
    network.run_for(1230)
    network.network.collector.get_time_ms = lambda: network.timeline.now_ms - 900_000
    network.boards["solo"].power_off()
    network.boards["solo"].power_on()
    network.run_for(300)
    timestamps = [timestamp for _, timestamp in network.weather["solo"].sample_log if timestamp]
    assert len(timestamps) == len(set(timestamps)) > 24


def test_unsynchronised_head_does_not_spool_far_future_hops(tmp_path):
    network = NetworkFixture(make_site(tmp_path), medium_type=PartitionedMedium)
    network.run_for(700)
    network.medium.partitioned_names = (HOST,)
    network.boards["h1"].power_off()
    network.boards["h1"].power_on()
    head, scheme_id = network.boards["h1"].device, network.boards["a"].device.config.scheme_id
    for hop_index in range(70):
        head.store_records(
            2, records.encode_records(2, records.SUMMARY, 4_000_000_000 + 600 * hop_index, scheme_id, b"x")
        )
    network.medium.partitioned_names = ()
    network.run_for(1100)
    network.drain_network()
    assert set(readings_frame(network.site, network.store)["station"]) == {"solo"}
    assert count_digested_samples(network) == network.sample_count


def test_clustering_skips_empty_windows_including_heads_without_members(tmp_path):
    devices = DEVICES | {"idle": {"id": 5, "role": "head"}}
    network = NetworkFixture(make_site(tmp_path, devices, sample_period="30m", window="5m"))
    network.run_for(3700)
    network.drain_network()
    assert get_window_weights(network) == [3, 3, 3]


def test_replaced_board_rejoins_network(tmp_path):
    network = NetworkFixture(make_site(tmp_path))
    network.run_for(1210)
    network.boards["a"].power_off()
    network.boards["a"].storage.files.clear()
    network.boards["a"].power_on()
    network.run_for(1190)
    network.drain_network()
    assert count_digested_samples(network) == network.sample_count - 1


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("[0, 40]", "[-10, 50]"),
        ("step = 0.01", "step = 0.001"),
        ('"10m"', '"15m"'),
        ('"10m"', '"5m"'),
        ("clustered = false", ""),
    ],
)
def test_site_edit_reaches_devices_without_changing_stored_readings(tmp_path, old_text, new_text):
    network = NetworkFixture(site := make_site(tmp_path, forward_readings=True))
    network.run_for(1500)
    old_readings, old_clusters = readings_frame(site, network.store), clusters_frame(site, network.store)
    network.apply_site(site := edit_site(site, old_text, new_text))
    assert readings_frame(site, network.store).equals(old_readings)
    if site.hop_s == 600 and len(site.clustered_channels) == 2:
        assert clusters_frame(site, network.store)["t"].tolist() == pytest.approx(
            old_clusters["t"].tolist(), abs=0.1
        )
    network.run_for(3000)
    network.drain_network()
    assert not any(device.pending for device in read_site_status(site, network.store).devices)
    assert count_digested_samples(network) == sum(get_window_weights(network)) == network.sample_count


def test_stored_readings_are_converted_when_unit_changes(tmp_path):
    network = NetworkFixture(site := make_site(tmp_path))
    network.run_for(700)
    celsius = digest_frame(site, network.store)["t"]
    fahrenheit = digest_frame(edit_site(site, "°C", "°F"), network.store)["t"]
    for name in ("mean", "max"):
        assert fahrenheit[name].tolist() == pytest.approx((celsius[name] * 1.8 + 32).tolist())


def test_device_keeps_previous_settings_when_new_settings_fail(tmp_path):
    network = NetworkFixture(site := make_site(tmp_path))

    def open_sensors(settings):
        if settings["period"] == 30:
            raise ValueError("too fast")
        return network.weather["a"]

    network.boards["a"].open_sensors = open_sensors
    network.apply_site(site := edit_site(site, '"1m"', '"30s"'))
    network.run_for(2500)
    status = read_site_status(site, network.store).devices[1]
    assert (status.pending, status.faults) == (["settings"], ["refused its settings: too fast"])
    assert len(network.weather["a"].sample_log) == 42


def test_head_rejects_frames_of_revoked_node(tmp_path):
    network = NetworkFixture(site := make_site(tmp_path))
    network.apply_site(site := edit_site(site, "id = 2\n", "id = 2\ngeneration = 2\n"))
    network.run_for(2500)
    assert set(digest_frame(site, network.store)["", "station"]) == {"b", "solo"}
    assert sum_health_counters(network.store)[1].rejected_frame_count > 0


@pytest.mark.parametrize("stolen_name", ["a", "solo"])
def test_stolen_node_cannot_impersonate_another_device_or_head(tmp_path, stolen_name):
    network = NetworkFixture(make_site(tmp_path))
    device = network.boards[stolen_name].device
    device.outbox.buffer_records(
        records.encode_records(3, records.NOTE, START_S, device.config.scheme_id, b"crash: forged")
    )
    device.outbox.buffer_records(
        records.encode_records(device.id, records.CENTRES, START_S, device.config.scheme_id, b"\1\0")
    )
    device.outbox.buffer_records(
        records.encode_records(device.id, records.SUMMARY, START_S + 1, device.config.scheme_id, b"\xff" * 30)
    )
    network.run_for(1200)
    network.drain_network()
    kinds = (records.NOTE, records.SUMMARY)
    assert not list(History(network.site, network.store).iter_records(kinds))
    assert not [
        record for record in network.store.iter_stored_records((records.CENTRES,)) if record.device_id != 1
    ]
    assert get_window_weights(network) == [30, 30]


def test_keys_are_absent_from_database_status_and_settings(tmp_path):
    network = NetworkFixture(site := make_site(tmp_path), database_path=None)
    network.run_for(700)
    secrets = network.network.secrets
    exposed_bytes = b"".join(path.read_bytes() for path in tmp_path.glob("site.db*"))
    exposed_bytes += msgspec.json.encode(read_site_status(site, network.store)) + repr(secrets).encode()
    exposed_bytes += b"".join(
        config.settings_json for config in network.network.collector.device_configs.values()
    )
    keys = [
        bytes.fromhex(secrets.site_key),
        *(secrets.derive_device_secret(site, name) for name in site.devices),
    ]
    assert not any(key in exposed_bytes or key.hex().encode() in exposed_bytes for key in keys)
