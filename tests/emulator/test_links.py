"""ESP-NOW, Wi-Fi and serial, on the board's own firmware."""

import socket
from random import Random

import pytest

from fuzzymote.site.config import load_site
from fuzzymote_firmware.links.limits import HEAD_PORT_OFFSET
from tests.emulator.networks import HEAD, EmulatedNetwork, make_nodes
from tests.sites import START_S, make_site


def start_network(site_directory, devices, **network_settings):
    settings = {"sample_period": "20s", "window": "2m", "forward_readings": True} | network_settings
    return EmulatedNetwork(make_site(site_directory, devices, **settings))


def test_espnow_and_serial_deliver_readings_within_chip_limits(tmp_path):
    with start_network(tmp_path, {"h": HEAD} | make_nodes(2)) as network:
        network.run_to(START_S + 300)
        network.assert_all_samples_stored()
        # The head has fetched its nodes' settings in full frames, which exceed its serial ring.
        assert b"#fz?" in network.boards["h"].output
        assert not network.air.limits_hit


@pytest.mark.parametrize("link", ["serial", "wifi"])
def test_node_reports_directly_to_host(tmp_path, link):
    with start_network(tmp_path, {"solo": {"id": 1, "link": link}}) as network:
        network.run_to(START_S + 300)
        network.assert_all_samples_stored()


@pytest.mark.parametrize("sleep", ["light", "deep"])
def test_nodes_rediscover_head_when_access_point_changes_channel(tmp_path, sleep):
    with start_network(tmp_path, {"h": HEAD | {"link": "wifi"}} | make_nodes(2, sleep=sleep)) as network:
        network.run_to(START_S + 130)
        assert len(network.read_readings()) == 12  # discovered on channel 6, though flashed with 1
        network.air.channel = 11
        network.run_to(START_S + 250)
        assert len(network.read_readings()) == 24
        # The new channel and the head's address are cached, so the next report needs no discovery.
        broadcast_count = network.air.broadcast_count
        network.assert_all_samples_stored()
        assert network.air.broadcast_count == broadcast_count


def test_nodes_discover_own_head_when_several_are_in_range(tmp_path):
    devices = {"h": HEAD, "g": {"id": 9, "role": "head"}} | make_nodes(1) | make_nodes(1, "g", 3)
    with start_network(tmp_path, devices) as network:
        network.run_to(START_S + 130)
        network.assert_all_samples_stored()
        assert network.read_status("h").rejected_frames == network.read_status("g").rejected_frames == 0


@pytest.mark.parametrize("medium_flag", ["access_point_up", "host_up"])
def test_wifi_outage_loses_no_samples(tmp_path, medium_flag):
    devices = {"h": HEAD | {"link": "wifi"}, "solo": {"id": 9, "link": "wifi"}}
    site = make_site(
        tmp_path,
        devices | make_nodes(1) | make_nodes(1, first_id=3, link="wifi"),
        window="2m",
        forward_readings=True,
    )
    with EmulatedNetwork(site) as network:
        network.run_to(START_S + 130)
        row_count = len(network.read_readings())
        setattr(network.air, medium_flag, False)
        network.run_for(400)
        assert len(network.read_readings()) == row_count
        setattr(network.air, medium_flag, True)
        network.run_for(150)
        network.assert_all_samples_stored()
        assert (network.air.limits_hit["ENOMEM"] > 0) == (medium_flag == "host_up")


def test_30_percent_frame_loss_loses_no_samples(tmp_path):
    with start_network(
        tmp_path, {"h": HEAD | {"link": "wifi"}} | make_nodes(2) | make_nodes(1, first_id=7, link="wifi")
    ) as network:
        network.run_to(START_S)
        network.air.loss = 0.3
        network.run_for(600)
        network.air.loss = 0
        network.run_for(150)
        network.assert_all_samples_stored()


def test_head_recovers_from_empty_datagram_and_full_queue(tmp_path):
    with start_network(tmp_path, {"h": HEAD} | make_nodes(1, link="wifi")) as network:
        network.run_to(START_S + 10)
        for data in [b"\x10" + bytes(30)] * 5 + [b""] * 3:
            network.boards["h"].radio.deliver_datagram(
                network.site.radio.port + HEAD_PORT_OFFSET, data, ("198.19.9.9", 9)
            )
        network.run_for(120)
        network.assert_all_samples_stored()
        assert network.air.limits_hit["datagram queue"] == 2
        assert network.read_status("h").rejected_frames == 5


def test_nodes_rediscover_head_after_its_power_cut(tmp_path):
    with start_network(tmp_path, {"h": HEAD} | make_nodes(2)) as network:
        network.run_to(START_S + 100)
        network.boards["h"].power_cut()
        network.run_for(200)
        network.boards["h"].power_on()
        network.run_for(150)
        network.assert_all_samples_stored()


def test_emulator_uses_only_loopback_when_site_names_host(tmp_path, monkeypatch):
    site = make_site(tmp_path, {"solo": {"id": 1, "link": "wifi"}}, window="2m")
    with (tmp_path / "site.toml").open("a") as file:
        file.write('\n[radio]\nhost = "collector.invalid"\n')
    monkeypatch.setattr(socket, "getaddrinfo", None)
    with EmulatedNetwork(load_site(site.directory)) as network:
        network.run_to(START_S + 130)
        network.assert_all_samples_stored()
        peer_ip, _ = network.boards["solo"].radio.host_socket.getpeername()
        assert peer_ip == "127.0.0.1"


def test_serial_noise_loses_no_samples(tmp_path):
    rng = Random(0)
    with start_network(tmp_path, {"solo": {"id": 1, "link": "serial"}}) as network:
        network.run_to(START_S)
        for _ in range(300):
            prefix = rng.choice([b"", b"#fz", b"#fz+", b"#fz<", b"#fz<GAEA"])
            noise = rng.randbytes(rng.randrange(300)).replace(b"\x03", b"")
            network.boards["solo"].type(prefix + noise + rng.choice([b"", b"\n", b"=\n"]))
            network.run_for(0.5)
        network.assert_all_samples_stored()
