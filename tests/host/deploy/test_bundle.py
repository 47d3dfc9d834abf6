import json

from fuzzymote.site.scheme import build_scheme
from fuzzymote.site.secrets import load_secrets
from fuzzymote.site.store import Store
from tests.host.deploy.sites import make_site

DHT = '{ type = "dht22", pin = 4 }'


def test_bundle_is_private_with_only_its_device_key(fuzzymote, tmp_path):
    site, bundle = make_site(tmp_path / "site", DHT, 'board = "c3"'), tmp_path / "bundle"
    result = fuzzymote("flash", site.directory, "n", "--bundle", bundle)
    assert result.code == 0
    assert "holds the key of n" in result.err
    paths = [path for path in bundle.rglob("*") if path.is_file()]
    assert not any(path.stat().st_mode & 0o077 for path in [bundle, *paths])
    assert (bundle / ".gitignore").read_text().endswith("\n*\n")
    secrets, contents = load_secrets(site), b"".join(path.read_bytes() for path in paths)
    node_secret, head_secret = (secrets.derive_device_secret(site, name).hex() for name in ("n", "h"))
    assert node_secret.encode() in contents
    assert node_secret not in result.out + result.err
    assert head_secret.encode() not in contents
    assert secrets.site_key.encode() not in contents
    assert {path.read_bytes()[2] >> 2 for path in paths if path.suffix == ".mpy"} == {0, 11}  # bytecode, RV32
    assert json.loads((bundle / "package.json").read_text())["urls"][-1] == ["../main.py", "main.py"]
    with Store(site) as store:
        assert build_scheme(site).id in store.get_schemes()


def test_bundle_replaces_only_previous_bundle(fuzzymote, tmp_path):
    site, bundle = make_site(tmp_path / "site", DHT), tmp_path / "bundle"
    assert fuzzymote("flash", site.directory, "n", "--bundle", bundle).code == 0
    files = fuzzymote("flash", site.directory, "h", "--bundle", bundle, "--json").json["files"]
    actual_paths = {path.relative_to(bundle).as_posix() for path in bundle.rglob("*") if path.is_file()}
    assert actual_paths == {*files, "package.json", ".gitignore"}
    (bundle / "lib" / "user.py").write_text("# user")
    for output_path in (bundle, site.directory, site.directory / "site.toml"):
        result = fuzzymote("flash", site.directory, "n", "--bundle", output_path)
        assert result.code == 1
        assert "not a bundle's" in result.err
    assert (bundle / "lib" / "user.py").exists()


def test_bundle_is_not_written_when_site_is_invalid(fuzzymote, tmp_path):
    site = make_site(tmp_path / "site", DHT.replace("4", "6"))
    result = fuzzymote("flash", site.directory, "n", "--bundle", tmp_path / "bundle")
    assert result.code == 1
    assert "devices.n.sensors[0].pin" in result.err
    assert not (tmp_path / "bundle").exists()
