from itertools import combinations
from random import Random

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fuzzymote.simulate.links import LINK_MODELS
from fuzzymote.simulate.medium import HOST
from fuzzymote.simulate.network import SimulatedNetwork
from fuzzymote.simulate.positions import compute_positions
from fuzzymote.simulate.radio_channel import RadioChannel
from fuzzymote.simulate.radio_medium import RadioMedium
from fuzzymote.simulate.timed_board import TimedBoard
from fuzzymote.simulate.timeline import Timeline
from fuzzymote.site.store import Store
from fuzzymote_firmware.links import limits
from fuzzymote_math.protocol import frames, serial_lines
from tests.host.simulate.sites import estimate_site, make_small_site

PARENTS = {"a": "head", "b": "head", "head": HOST, "c": "far", "far": HOST}
# "a" and "b" are out of each other's range, and "c" and "far" are out of range of the rest.
POSITIONS = {"a": (-100, 0), "b": (100, 0), "head": (0, 0), "c": (900, 0), "far": (950, 0)}


@pytest.mark.parametrize(
    ("link", "loss", "expected_timeout_ms"),
    [
        ("espnow", 0, limits.ESPNOW_REPLY_TIMEOUT_MS),
        ("espnow", 1, limits.UNACKNOWLEDGED_TIMEOUT_MS),
        ("wifi", 0, limits.UDP_REPLY_TIMEOUT_MS),
        ("wifi", 1, limits.UDP_REPLY_TIMEOUT_MS),
        ("serial", 0, limits.SERIAL_REPLY_TIMEOUT_MS),
        ("serial", 1, limits.SERIAL_REPLY_TIMEOUT_MS),
    ],
)
def test_timed_uplink_uses_firmware_timeouts(tmp_path, link, loss, expected_timeout_ms):
    site = make_small_site(tmp_path, 1, node={"link": link}, head={} if link == "espnow" else False)
    medium = RadioMedium(Timeline(1_000_000), 0, site)
    medium.is_timed, medium.loss = True, loss
    with Store(site, ":memory:") as store:
        uplink = SimulatedNetwork(site, store, medium, {}, 0, TimedBoard).boards["n0"].uplink
        uplink.send_frame(bytes(40))
    assert uplink.timeout_ms == expected_timeout_ms
    assert uplink.connect_timeout_ms == limits.CONNECT_TIMEOUT_MS


@pytest.mark.parametrize(("size_bytes", "measured_us"), [(1, 600), (250, 2500)])
def test_espnow_airtime_matches_published_measurements(size_bytes, measured_us):
    acknowledgement_us = 314
    airtime_us = LINK_MODELS["espnow"].compute_frame_us(size_bytes) - acknowledgement_us
    assert airtime_us == pytest.approx(measured_us, rel=0.1)


@pytest.mark.parametrize("size_bytes", [29, 100, 250])
def test_serial_frame_time_matches_encoded_line_length(size_bytes):
    character_count = len(serial_lines.encode_line(serial_lines.REQUEST, bytes(size_bytes)))
    expected_us = character_count * 10 / 115200 * 1e6
    assert LINK_MODELS["serial"].compute_frame_us(size_bytes) == pytest.approx(expected_us, rel=0.03)


def test_carrier_sense_defers_transmission_when_senders_are_in_range():
    channel = RadioChannel(PARENTS, {}, Random(0))
    first = channel.schedule_transmission("a", "head", 0, 0, 3000)
    second = channel.schedule_transmission("b", "head", 0, 1000, 3000)
    assert second.start_us > first.end_us
    assert not (first.is_corrupted or second.is_corrupted)


def test_hidden_nodes_collide_without_affecting_distant_cell():
    channel = RadioChannel(PARENTS, POSITIONS, Random(0))
    transmissions = [
        channel.schedule_transmission(name, PARENTS[name], 0, ready_us, 3000)
        for name, ready_us in (("a", 0), ("b", 900), ("c", 0))
    ]
    assert [transmission.is_corrupted for transmission in transmissions] == [True, True, False]
    assert max(transmission.start_us for transmission in transmissions) < transmissions[0].end_us


def test_receiver_captures_nearer_of_two_overlapping_senders():
    channel = RadioChannel(PARENTS, POSITIONS | {"a": (-20, 0), "b": (140, 0)}, Random(0))
    transmissions = [channel.schedule_transmission(name, "head", 0, 0, 3000) for name in "ab"]
    assert [transmission.is_corrupted for transmission in transmissions] == [False, True]


def test_collision_rate_is_one_in_32_when_two_senders_are_ready_together():
    channel, trial_count = RadioChannel(PARENTS, {}, Random(1)), 6000
    collision_count = 0
    for now_us in range(0, trial_count * 20_000, 20_000):
        channel.schedule_transmission("a", "head", now_us, now_us, 1000)
        collision_count += channel.schedule_transmission("b", "head", now_us, now_us, 1000).is_corrupted
    assert collision_count / trial_count == pytest.approx(1 / 32, rel=0.2)


@given(st.lists(st.tuples(st.integers(0, 20_000), st.integers(200, 3000)), max_size=30))
# The last sender draws the slot of a long frame, then defers to a shorter one that collided with it.
@example(
    [(785, 1448), (2311, 2275), (5157, 1033), (0, 246), (0, 550), (18, 239), (0, 266), (59, 200), (79, 344)]
)
def test_only_overlapping_frames_are_corrupted_when_all_senders_are_in_range(requests):
    channel = RadioChannel({f"n{index}": HOST for index in range(30)}, {}, Random(0))
    transmissions = [
        channel.schedule_transmission(f"n{index}", HOST, 0, ready_us, duration_us)
        for index, (ready_us, duration_us) in enumerate(requests)
    ]
    overlaps = [
        (first, second)
        for first, second in combinations(transmissions, 2)
        if first.start_us < second.end_us and second.start_us < first.end_us
    ]
    corrupted_senders = {
        transmission.sender_index for transmission in transmissions if transmission.is_corrupted
    }
    assert corrupted_senders == {transmission.sender_index for pair in overlaps for transmission in pair}
    assert all(abs(first.start_us - second.start_us) < 20 for first, second in overlaps)
    for transmission, (ready_us, _) in zip(transmissions, requests, strict=True):
        assert transmission.start_us > ready_us


def test_positions_are_in_metres_when_site_spans_date_line(tmp_path):
    site = make_small_site(
        tmp_path, 1, node={"lat": 60, "lon": 179.999}, head={"lat": 60.001, "lon": -179.999}
    )
    assert compute_positions(site)["n0"] == pytest.approx((-111.2, -111.2), rel=0.01)


@pytest.mark.parametrize(("link", "capacity"), [("espnow", 16), ("wifi", 6)])
def test_busy_head_drops_frames_beyond_queue_capacity(tmp_path, link, capacity):
    site = make_small_site(tmp_path, 1, node={"link": link}, head={"link": "wifi"})
    medium = RadioMedium(Timeline(1_000_000), 0, site)
    with Store(site, ":memory:") as store:
        network = SimulatedNetwork(site, store, medium, {}, 0, TimedBoard)
        network.commission_devices()
        head = network.boards["head"]
        head.start_timing()
        head.processor.add_time(1_000_000)
        head.run_device()
        frame = frames.sign_request(frames.HmacKey(b"k"), frames.REPORT, 2, bytes(4), bytes(4), bytes(231))
        for _ in range(2):
            for _ in range(20):
                head.downlink.enqueue_request(frame, lambda reply: None)
            assert len(head.downlink.receive_queue) == capacity
            medium.timeline.run_until(medium.timeline.now_ms + 2000)
            head.processor.add_time(1_000_000)
            head.run_device()
    assert medium.traffic["n0"].overflowed_count == 2 * (20 - capacity)


def test_frame_loss_lowers_both_delivery_ratios_without_losing_readings(tmp_path):
    estimate = estimate_site(make_small_site(tmp_path, 6, head={"link": "wifi"}), 48 * 3600, loss=0.2)
    assert estimate.node_to_head.ratio == pytest.approx(0.8, abs=0.05)
    assert estimate.to_host.ratio == pytest.approx(0.8, abs=0.05)
    assert estimate.readings_undelivered == 0


def test_wifi_node_reassociates_for_every_session_when_it_sleeps(tmp_path):
    sleeping, awake = (
        estimate_site(
            make_small_site(tmp_path, 1, head=False, node={"link": "wifi", "sleep": sleep}), 4 * 3600
        )
        for sleep in ("light", "none")
    )
    assert sleeping.window_delay_s.mean - awake.window_delay_s.mean == pytest.approx(1.55, abs=0.1)
    assert sleeping.node_to_head is None
    assert awake.devices["n0"].power.mean_ma == pytest.approx(100, rel=0.001)
