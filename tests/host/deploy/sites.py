"""Small sites for the tests of sensors, checks and flashing."""

from fuzzymote.site.config import load_site
from fuzzymote.site.secrets import create_secrets_file

WEATHER = """
temperature = { quantity = "temperature", step = 0.01 }
humidity = { quantity = "humidity", step = 0.01 }
pressure = { quantity = "pressure", unit = "hPa", step = 0.0001 }
wind = { quantity = "wind_speed", step = 0.01 }
rain = { quantity = "rain", step = 0.0001 }
level = { range = [0, 100], step = 0.001 }
signal = { quantity = "rssi", step = 1 }
"""


def make_site(site_directory, sensors="", node="", channels=WEATHER, more="", network=""):
    """Write a site with head `h` and node `n`, which has `sensors` and the keys in `node`; append `more`."""
    site_directory.mkdir(exist_ok=True)
    (site_directory / "site.toml").write_text(
        f"epoch = 2025-01-01T00:00:00Z\n[network]\n{network}\n[channels]\n{channels}\n"
        '[devices.h]\nid = 1\nrole = "head"\n'
        f'[devices.n]\nid = 2\nhead = "h"\nsensors = [{sensors}]\n{node}\n{more}',
        encoding="utf-8",
    )
    if not (site_directory / "secrets.toml").exists():
        create_secrets_file(site_directory)
    return load_site(site_directory)
