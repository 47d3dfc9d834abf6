"""Validation of site.toml and secrets.toml."""

import pytest

from fuzzymote.site.config import load_site
from tests.sites import make_site


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("window =", "windw =", "unknown key network.windw; did you mean 'window'?"),
        ("[network]", "[netwrok]", "unknown key netwrok; did you mean 'network'?"),
        ('head = "h1"', 'haed = "h1"', "unknown key devices.a.haed; did you mean 'head'?"),
        ('head = "h1"', 'head = "h11"', "devices.a.head: 'h11' is not a head; did you mean 'h1'?"),
        ('"wifi"', '"wi-fi"', "devices.solo.link: 'wi-fi' is not valid; did you mean 'wifi'?"),
        (
            '"temperature"',
            '"temperatur"',
            "channels.t: unknown quantity 'temperatur'; did you mean 'temperature'?",
        ),
        ('"°C"', '"mm"', "channels.t: 'mm' is not a unit of temperature"),
        ("drift = 0", 'drift = "low"', "clustering.drift: expected float, got str"),
        ("drift = 0", "radius = 15", "clustering.radius: expected float <= 1"),
        ("id = 3", "id = 2", "devices.b.id is 2, as is that of a"),
        ('link = "wifi"', 'sleep = "deep"', "devices.solo.sleep: a sleeping board drops off USB"),
        ("id = 3", "", "devices.b: missing key id"),
        ("step = 0.01", "step = 0.25", "channels.t.step must be a power of ten"),
        ("[0, 40]", "[40, 0]", "channels.t needs range = [low, high]"),
        ("[0, 40]", "[0, inf]", "channels.t.range spans over"),
        ("[0, 40]", "[0, nan]", "channels.t needs range"),
        ("id = 3", "id = 3\nlat = 50", "devices.b needs both lat and lon"),
        ('"10m"', '"10 fortnights"', "network.window is '10 fortnights'"),
        ("drift = 0", "reject = 0.9", "clustering.reject (0.9) must not be above clustering.accept (0.5)"),
        ('"10m"', '"10m"\nhop = "7m"', "network.window (10m) must be 1 to 24 times network.hop (7m)"),
        ("[network]", "[network", "is not valid TOML"),
        ("epoch", "version = 2\nepoch", "upgrade fuzzymote"),
    ],
)
def test_site_file_error_names_key(tmp_path, fuzzymote, original, replacement, message):
    path = make_site(tmp_path).directory / "site.toml"
    path.write_text(path.read_text(encoding="utf-8").replace(original, replacement, 1), encoding="utf-8")
    result = fuzzymote("status", tmp_path)
    assert (result.code, message in result.err, result.err.count("\n")) == (1, True, 1), result.err


def test_site_file_accepts_byte_order_mark_with_crlf(tmp_path):
    site = make_site(tmp_path)
    path = tmp_path / "site.toml"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_site(tmp_path) == site


def test_secrets_file_error_omits_secret_values(tmp_path, fuzzymote):
    make_site(tmp_path)
    for text in (
        'site_key = "hunter2"',
        "site_key = hunter2",
        'site_key = "00"\nwifi_password = ["hunter2"]',
    ):
        (tmp_path / "secrets.toml").write_text(text)
        result = fuzzymote("collect", tmp_path, "--udp", "127.0.0.1:0", "--for", "1s")
        assert (result.code, "secrets.toml" in result.err, "hunter2" in result.err) == (1, True, False)
